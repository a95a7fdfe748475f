//! A pipe that a child prints to, and that its parent reads without blocking.

use super::move_above_stdio;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// The reading end.
#[derive(Debug)]
pub(crate) struct Pipe(PipeReader);

impl Pipe {
    /// Also gives the writing end, which blocks as a program expects its stdout to.
    pub(crate) fn open() -> io::Result<(Self, OwnedFd)> {
        let (read, write) = nix::unistd::pipe2(OFlag::O_CLOEXEC)?;
        fcntl(&read, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok((Self(move_above_stdio(read)?.into()), move_above_stdio(write)?))
    }

    /// Appends all that is in the pipe now. True if it stopped for a writer that kept adding more.
    pub(crate) fn take_all(&self, bytes: &mut Vec<u8>) -> bool {
        // An empty pipe is an error to `read_to_end`, which keeps what it has read until then.
        let mut fill =
            |len| (&self.0).take(len as u64).read_to_end(bytes).is_ok_and(|read| read == len);
        fill(4096) && fill(fcntl(&self.0, FcntlArg::F_GETPIPE_SZ).unwrap_or(1 << 16) as usize)
    }
}

impl AsFd for Pipe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
