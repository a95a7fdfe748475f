//! Messages that are more than bytes: buffers, descriptors, functions and channels.

mod atomics;
mod channel;
mod fd;
mod func;
mod guard;
mod holders;
mod pointer;
mod queue;
mod rows;
mod segment;
mod shared;
mod waiters;

pub(crate) use atomics::Atomics;
pub use channel::{IntoIter, Iter, Receiver, Sender, channel, self_describing_channel};
pub use fd::Fd;
pub use func::Func;
pub use guard::{ReadGuard, WriteGuard};
pub(crate) use pointer::Pointer;
pub(crate) use rows::{LentRows, Rows};
pub use shared::Shared;

use crate::error::{Error, ErrorKind};
use std::io;

/// The error for a system call that failed while we tried to do `what`.
#[cold]
fn cannot(what: &str, error: io::Error) -> Error {
    let is_size = error.kind() == io::ErrorKind::OutOfMemory;
    let kind = if is_size { ErrorKind::TooLarge } else { ErrorKind::Config };
    Error::new(kind, format!("cannot {what}: {}", crate::sys::explain(&error)))
}
