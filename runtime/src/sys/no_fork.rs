//! Stands in for `linux/fork/` on the systems where a worker cannot fork safely.
//!
//! Windows has no fork. The libraries of macOS do not work in one, and FreeBSD cannot give one a position of
//! its own in an open file.

use super::{Control, Process, Resource, Takeover};
use std::io;

pub(crate) fn is_possible() -> bool {
    false
}

/// What a process can fork from. There is none here.
pub(crate) enum Origin {}

/// Which side of a fork this process is.
#[expect(dead_code, reason = "nothing forks here")]
pub(crate) enum Side {
    Origin([Control; 2]),
    Fork(Takeover),
}

const IMPOSSIBLE: &str = "a fork is not safe on this system";

impl Origin {
    pub(crate) fn template(_checks_descriptors: bool) -> Result<Self, String> {
        Err(IMPOSSIBLE.into())
    }

    pub(crate) fn worker(_checks_descriptors: bool) -> Result<Self, String> {
        Err(IMPOSSIBLE.into())
    }

    pub(crate) fn fork(&mut self) -> io::Result<Side> {
        match *self {}
    }

    pub(crate) fn inherit(self) -> io::Result<()> {
        match self {}
    }
}

pub(crate) fn adopt(_parent: Control, _confined_origin: Option<u32>) -> io::Result<Process> {
    Err(io::Error::other(IMPOSSIBLE))
}

pub(crate) fn redirect_output(_streams: [Resource; 2]) -> io::Result<()> {
    Err(io::Error::other(IMPOSSIBLE))
}

pub(crate) fn exit(_code: i32) -> ! {
    unreachable!("{IMPOSSIBLE}")
}

#[cfg(feature = "tokio")]
pub(crate) fn renewing_sockets<T>(start: impl FnOnce() -> T) -> T {
    start()
}
