//! A pair of stream sockets, for a few bytes and for the news that one side is gone.

use super::control::NO_SIGPIPE;
use super::{Resource, move_above_stdio, retry};
use crate::sys::Notifier;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{self, MsgFlags};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

/// One end. It is open for as long as any process has it, or a message to one holds it.
#[derive(Debug)]
pub(crate) struct Stream(Arc<Resource>);

impl Stream {
    pub(crate) fn pair() -> io::Result<[Self; 2]> {
        let (one, other) = UnixStream::pair()?;
        let adopt = |socket: UnixStream| {
            socket.set_nonblocking(true)?;
            move_above_stdio(socket).map(|socket| Self(socket.into()))
        };
        Ok([adopt(one)?, adopt(other)?])
    }

    /// Sends at most 512 bytes, or loses them if there is no room. Safe in a signal handler.
    pub(crate) fn send(&self, bytes: &[u8]) {
        let _ = retry(|| socket::send(self.0.as_raw_fd(), bytes, NO_SIGPIPE));
    }

    /// How many bytes it has put in `buffer`, which is 0 once the other end is gone and all that it
    /// sent has been taken. `None` if nothing has come.
    pub(crate) fn receive(&self, buffer: &mut [u8]) -> Option<usize> {
        self.read(buffer, MsgFlags::empty())
    }

    /// What [`Self::receive`] would give. It takes nothing, and may overwrite `buffer`.
    pub(crate) fn peek(&self, buffer: &mut [u8]) -> Option<usize> {
        self.read(buffer, MsgFlags::MSG_PEEK)
    }

    fn read(&self, buffer: &mut [u8], flags: MsgFlags) -> Option<usize> {
        match retry(|| socket::recv(self.0.as_raw_fd(), buffer, flags)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
            outcome => Some(outcome.unwrap_or(0)),
        }
    }

    /// Whether the other end is gone. It takes nothing that was sent.
    pub(crate) fn is_closed(&self) -> bool {
        let mut socket = [PollFd::new(self.as_fd(), PollFlags::POLLIN)];
        let _ = retry(|| poll(&mut socket, PollTimeout::ZERO));
        let has = |flag| socket[0].revents().is_some_and(|events| events.contains(flag));
        // Older versions of gVisor show the end only as input, and so only once all else is taken.
        let peek = || socket::recv(self.0.as_raw_fd(), &mut [0], MsgFlags::MSG_PEEK);
        has(PollFlags::POLLHUP)
            || (has(PollFlags::POLLIN) && matches!(peek(), Ok(0) | Err(Errno::ECONNRESET)))
    }

    /// Blocks until [`Self::receive`] has something, for at most `limit`. It may return sooner.
    pub(crate) fn wait(&self, limit: Duration) {
        wait_readable(self.as_fd(), limit);
    }

    /// Tells `notifier` when something comes after [`Self::receive`] or [`Self::peek`] has given `None`.
    pub(crate) fn watch(&self, notifier: &Notifier) -> io::Result<()> {
        notifier.reactor.add(self, notifier.token)
    }

    /// Undoes [`Self::watch`], which closing this end does not while there are copies of it.
    pub(crate) fn unwatch(&self, notifier: &Notifier) {
        notifier.reactor.remove(self);
    }
}

impl From<Arc<Resource>> for Stream {
    fn from(socket: Arc<Resource>) -> Self {
        Self(socket)
    }
}

impl AsRef<Arc<Resource>> for Stream {
    fn as_ref(&self) -> &Arc<Resource> {
        &self.0
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Blocks until `fd` has input or its other end is closed, for at most `limit`. True if it is seen to.
pub(in crate::sys) fn wait_readable(fd: BorrowedFd<'_>, limit: Duration) -> bool {
    // `poll` counts whole milliseconds. Rounding up would overshoot a short limit many times over.
    match PollTimeout::try_from(limit).unwrap_or(PollTimeout::MAX) {
        PollTimeout::ZERO => {
            std::thread::sleep(limit.min(Duration::from_micros(50)));
            false
        }
        limit => poll(&mut [PollFd::new(fd, PollFlags::POLLIN)], limit) == Ok(1),
    }
}
