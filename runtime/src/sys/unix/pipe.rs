//! A pipe that a child prints to, and that its parent reads without blocking.

use super::{Resource, flavor, move_above_stdio, retry};
use crate::sys::Notifier;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::io::{self, PipeReader, Read};
use std::os::fd::AsFd;

/// The reading end.
#[derive(Debug)]
pub(crate) struct OutputPipe {
    reader: PipeReader,
    notifier: Notifier,
}

impl OutputPipe {
    /// Also gives the writing end, which blocks as a program expects its stdout to. `notifier` is
    /// told of whatever is written after [`Self::take_all`] has emptied the pipe.
    pub(crate) fn open(notifier: Notifier) -> io::Result<(Self, Resource)> {
        let (read, write) = io::pipe()?;
        let read = move_above_stdio(read)?;
        let write = move_above_stdio(write)?;
        fcntl(&read, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let pipe = Self { reader: read.into(), notifier };
        pipe.unmute()?;
        Ok((pipe, write))
    }

    /// Keeps writes from reaching the notifier.
    pub(crate) fn mute(&self) {
        self.notifier.reactor.remove(&self.reader);
    }

    /// Undoes [`Self::mute`]. The notifier is told of what is in the pipe already.
    pub(crate) fn unmute(&self) -> io::Result<()> {
        self.notifier.reactor.add(&self.reader, self.notifier.token)
    }

    /// Which of the `pipes` may have something to read. It takes one system call for both.
    pub(crate) fn poll(pipes: [&Self; 2]) -> [bool; 2] {
        let mut polled = pipes.map(|pipe| PollFd::new(pipe.reader.as_fd(), PollFlags::POLLIN));
        let has_failed = retry(|| poll(&mut polled, PollTimeout::ZERO)).is_err();
        polled.map(|pipe| has_failed || pipe.any() != Some(false))
    }

    /// Appends all that is in the pipe now. True if it stopped for a writer that kept adding more.
    pub(crate) fn take_all(&mut self, bytes: &mut Vec<u8>) -> bool {
        // Most output is a line or two, and a read that comes short has emptied the pipe.
        let mut first = [0; 1024];
        let len = retry(|| nix::unistd::read(&self.reader, &mut first)).unwrap_or(0);
        bytes.extend_from_slice(&first[..len]);
        if len < first.len() {
            return false;
        }
        // An empty pipe is an error to `read_to_end`, which keeps what it has read until then.
        let capacity = flavor::pipe_capacity(&self.reader);
        (&self.reader).take(capacity as u64).read_to_end(bytes).is_ok_and(|read| read == capacity)
    }
}
