//! Frames between a caller and its worker, over two rings in shared memory and a `Control`.

mod attachments;
mod buffers;
mod caller;
mod control;
mod frames;
#[cfg(fuzzing)]
pub(crate) mod fuzz;
mod moderation;
mod region;
mod reply_signal;
mod ring;
#[cfg(all(any(test, fuzzing), feature = "sandbox", target_os = "linux", not(procworker_posix)))]
pub(crate) mod rogue;
mod route;
#[cfg(test)]
mod tests;
mod worker;

pub(crate) use caller::CallerEnd;
pub(crate) use control::Screen;
pub(crate) use frames::SLACK;
pub(crate) use region::{CELLS, Region};
pub(crate) use reply_signal::{ANSWER, NEEDS_REQUESTS, ReplySignal, WaitPermit};
#[cfg(feature = "net")]
pub(crate) use ring::MAX_CHUNK;
pub(crate) use worker::{CancelFlag, Ended, Replies, Requests, WorkerEnd};
