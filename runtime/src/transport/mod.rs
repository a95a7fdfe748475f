//! Frames between a caller and its worker, over two rings in shared memory and one socket.

mod bell;
mod caller;
mod flag;
#[cfg(fuzzing)]
pub(crate) mod fuzz;
mod mail;
mod patience;
mod pieces;
mod region;
mod ring;
mod route;
#[cfg(test)]
mod tests;
mod worker;

use crate::error::ErrorKind;
use crate::wire::Fault;

pub(crate) use bell::{Bell, Interest, Seat};
pub(crate) use caller::CallerEnd;
pub(crate) use patience::Patience;
pub(crate) use region::Region;
pub(crate) use worker::{Ended, Replies, Requests, WorkerEnd};

/// The outcome of one attempt that does not block.
#[derive(Debug)]
pub(crate) enum Step<T> {
    /// Nothing can be done until the other side acts.
    Idle,
    /// Some data moved, and there is more to do.
    Moved,
    Done(T),
}

/// The shared memory holds something that the other side would never have written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Damage(pub(crate) &'static str);

impl From<Damage> for Fault {
    fn from(Damage(sign): Damage) -> Self {
        let cause = format!(
            "the memory shared with the worker was corrupted ({sign}); look for a stray write in it"
        );
        Self::new(ErrorKind::Protocol, cause)
    }
}
