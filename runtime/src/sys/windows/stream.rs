//! A pipe for a few bytes, and for the news that one side is gone.

use super::Resource;
use super::pipe::{self, Purpose, Readiness};
use crate::sync::lock;
use crate::sys::Notifier;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// One end. It is open for as long as any process has it, or a message to one holds it.
#[derive(Debug)]
pub(crate) struct Stream {
    pipe: Arc<Resource>,
    readiness: Mutex<Option<Readiness>>,
}

impl Stream {
    pub(crate) fn pair() -> io::Result<[Self; 2]> {
        Ok(pipe::pair(Purpose::Bytes)?.map(|pipe| Arc::new(pipe).into()))
    }

    /// Sends at most 512 bytes, or loses them if there is no room.
    pub(crate) fn send(&self, bytes: &[u8]) {
        let _ = pipe::write(&self.pipe, bytes);
    }

    /// How many bytes it has put in `buffer`, which is 0 once the other end is gone and all that it
    /// sent has been taken. `None` if nothing has come.
    pub(crate) fn receive(&self, buffer: &mut [u8]) -> Option<usize> {
        pipe::read(&self.pipe, buffer).or_else(|| self.arm())
    }

    /// What [`Self::receive`] would give. It takes nothing.
    pub(crate) fn peek(&self, buffer: &mut [u8]) -> Option<usize> {
        match pipe::waiting(&self.pipe) {
            Some(0) => self.arm(),
            waiting => Some(waiting.unwrap_or(0).min(buffer.len())),
        }
    }

    fn arm(&self) -> Option<usize> {
        if let Some(readiness) = &mut *lock(&self.readiness) {
            readiness.arm();
        }
        None
    }

    /// Whether the other end is gone. It takes nothing that was sent.
    pub(crate) fn is_closed(&self) -> bool {
        pipe::is_closed(&self.pipe)
    }

    /// Blocks until [`Self::receive`] has something, for at most `limit`. It may return sooner.
    pub(crate) fn wait(&self, limit: Duration) {
        pipe::wait_readable(&self.pipe, limit);
    }

    /// Tells `notifier` when something comes after [`Self::receive`] or [`Self::peek`] has given `None`.
    pub(crate) fn watch(&self, notifier: &Notifier) -> io::Result<()> {
        *lock(&self.readiness) = Some(Readiness::new(self.pipe.clone(), notifier)?);
        Ok(())
    }

    /// Undoes [`Self::watch`].
    pub(crate) fn unwatch(&self, _: &Notifier) {
        *lock(&self.readiness) = None;
    }
}

impl From<Arc<Resource>> for Stream {
    fn from(pipe: Arc<Resource>) -> Self {
        Self { pipe, readiness: Mutex::default() }
    }
}

impl AsRef<Arc<Resource>> for Stream {
    fn as_ref(&self) -> &Arc<Resource> {
        &self.pipe
    }
}
