//! A pipe that a child prints to, and that its parent reads without blocking.

use super::{Resource, flavor, move_above_stdio};
use crate::sys::Notifier;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use std::io::{self, PipeReader, Read};

/// The reading end.
#[derive(Debug)]
pub(crate) struct OutputPipe(PipeReader);

impl OutputPipe {
    /// Also gives the writing end, which blocks as a program expects its stdout to. `notifier` is
    /// told of whatever is written after [`Self::take_all`] has emptied the pipe.
    pub(crate) fn open(notifier: &Notifier) -> io::Result<(Self, Resource)> {
        let (read, write) = io::pipe()?;
        let (read, write) = (move_above_stdio(read)?, move_above_stdio(write)?);
        fcntl(&read, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        notifier.reactor.add(&read, notifier.token)?;
        Ok((Self(read.into()), write))
    }

    /// Appends all that is in the pipe now. True if it stopped for a writer that kept adding more.
    pub(crate) fn take_all(&mut self, bytes: &mut Vec<u8>) -> bool {
        // An empty pipe is an error to `read_to_end`, which keeps what it has read until then.
        let mut fill =
            |len| (&self.0).take(len as u64).read_to_end(bytes).is_ok_and(|read| read == len);
        fill(4096) && fill(flavor::pipe_capacity(&self.0))
    }
}
