//! Messages that are more than bytes: buffers, files, functions and channels.

mod atomics;
mod bound;
mod channel;
mod end;
mod fd;
mod func;
mod guard;
mod inbox;
mod log;
mod mutex;
mod pointer;
mod queue;
mod ranges;
mod resource;
mod rows;
mod sealed;
mod segment;
mod shared;
mod waiters;

pub(crate) use atomics::Atomics;
pub use channel::{
    IntoIter, Iter, Receiver, Sender, channel, self_describing_channel, sync_channel,
};
pub use fd::Fd;
pub use func::Func;
pub use guard::{ReadGuard, WriteGuard};
pub(crate) use inbox::Inbox;
pub(crate) use pointer::Pointer;
pub(crate) use queue::{AUDIT, PacketQueue, WeakQueue, WhenFull};
pub(crate) use resource::Identified;
pub(crate) use rows::{LentRows, Rows};
pub use sealed::Sealed;
pub use shared::Shared;

use crate::error::{Error, ErrorKind};
use std::io;

/// What a range of shared memory is wanted for.
#[derive(Clone, Copy, PartialEq)]
enum Access {
    Read,
    Write,
}

/// The error for a system call that failed while we tried to do `what`.
#[cold]
fn cannot(what: &str, error: io::Error) -> Error {
    let is_size = matches!(error.kind(), io::ErrorKind::OutOfMemory | io::ErrorKind::FileTooLarge);
    let kind = if is_size { ErrorKind::TooLarge } else { ErrorKind::Config };
    Error::new(kind, format!("cannot {what}: {}", crate::sys::explain(&error)))
}

/// A hash that tells words which were written together from a stray write.
#[inline]
fn checksum<const N: usize>(words: [u64; N]) -> u64 {
    let mix =
        |hash: u64, word: u64| (hash.rotate_left(26) ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    words.into_iter().fold(1, mix)
}
