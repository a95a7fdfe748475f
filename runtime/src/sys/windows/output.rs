//! A pipe that a child prints to, and that its parent reads without blocking.

use super::Resource;
use super::pipe::{self, Purpose, Readiness};
use crate::sys::Notifier;
use std::io;
use std::sync::Arc;

/// The reading end.
#[derive(Debug)]
pub(crate) struct OutputPipe {
    pipe: Arc<Resource>,
    readiness: Readiness,
}

/// Twice what the pipe holds. A larger write than that has not returned yet.
const MOST_AT_ONCE: usize = 128 << 10;

impl OutputPipe {
    /// Also gives the writing end. `notifier` is told of whatever is written after
    /// [`Self::take_all`] has emptied the pipe.
    pub(crate) fn open(notifier: Notifier) -> io::Result<(Self, Resource)> {
        let [read, write] = pipe::pair(Purpose::Output)?;
        let pipe = Arc::new(read);
        Ok((Self { readiness: Readiness::new(pipe.clone(), &notifier)?, pipe }, write))
    }

    /// Does nothing: a wait that has begun cannot be taken back.
    pub(crate) fn mute(&self) {}

    pub(crate) fn unmute(&self) -> io::Result<()> {
        Ok(())
    }

    /// Which of the `pipes` may have something to read. Only a read can tell.
    pub(crate) fn poll(_pipes: [&Self; 2]) -> [bool; 2] {
        [true; 2]
    }

    /// Appends all that is in the pipe now. True if it stopped for a writer that kept adding more.
    pub(crate) fn take_all(&mut self, bytes: &mut Vec<u8>) -> bool {
        let mut buffer = [0; 16 << 10];
        let most = bytes.len() + MOST_AT_ONCE;
        while bytes.len() < most {
            match pipe::read(&self.pipe, &mut buffer) {
                Some(0) => return false,
                Some(len) => bytes.extend(&buffer[..len]),
                None => {
                    self.readiness.arm();
                    return false;
                }
            }
        }
        true
    }
}
