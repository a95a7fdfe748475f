//! Unix sockets that keep message boundaries and carry descriptors.

use super::{move_above_stdio, retry};
use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::socket::{self, AddressFamily, ControlMessage, MsgFlags, SockFlag, SockType};
use std::io::{self, IoSlice};
use std::mem;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

/// One end of a connected pair. Sending never raises SIGPIPE.
#[derive(Debug)]
pub(crate) struct Socket(pub(crate) OwnedFd);

/// Whether a call may block. One that may not fails with `WouldBlock` instead.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Wait {
    Yes,
    No,
}

/// What [`Socket::receive`] got.
#[derive(Debug)]
pub(crate) struct Received {
    /// The bytes written to the buffer. Zero once the other end is closed.
    pub(crate) len: usize,
    /// Fewer than were sent, if this process has run out of descriptors.
    pub(crate) fds: Vec<OwnedFd>,
}

/// The kernel's `SCM_MAX_FD`.
const MAX_FDS: usize = 253;

impl Socket {
    pub(crate) fn pair() -> io::Result<(Self, Self)> {
        let (family, flags) = (AddressFamily::Unix, SockFlag::SOCK_CLOEXEC);
        let (one, other) = socket::socketpair(family, SockType::SeqPacket, None, flags)?;
        Ok((Self(move_above_stdio(one)?), Self(move_above_stdio(other)?)))
    }

    /// Sends one message, whole or not at all. Without `fds` it is safe in a signal handler.
    pub(crate) fn send(&self, bytes: &[u8], fds: &[BorrowedFd<'_>], wait: Wait) -> io::Result<()> {
        let (socket, flags) = (self.0.as_raw_fd(), wait.flags() | MsgFlags::MSG_NOSIGNAL);
        if fds.is_empty() {
            return retry(|| socket::send(socket, bytes, flags)).map(drop);
        }
        let fds: Vec<RawFd> = fds.iter().map(AsRawFd::as_raw_fd).collect();
        let (data, rights) = ([IoSlice::new(bytes)], [ControlMessage::ScmRights(&fds)]);
        retry(|| socket::sendmsg::<()>(socket, &data, &rights, flags, None)).map(drop)
    }

    /// Receives one message. What does not fit in `buffer` is dropped.
    // Not through nix, which leaks the descriptors that did arrive when some did not.
    pub(crate) fn receive(&self, buffer: &mut [u8], wait: Wait) -> io::Result<Received> {
        let mut data = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        let mut control = [0u64; MAX_FDS / 2 + 4];
        // SAFETY: zeroes are a valid, empty `msghdr`.
        let mut header: libc::msghdr = unsafe { mem::zeroed() };
        (header.msg_iov, header.msg_iovlen) = (&raw mut data, 1);
        header.msg_control = control.as_mut_ptr().cast();
        header.msg_controllen = size_of_val(&control) as _;
        let flags = (wait.flags() | MsgFlags::MSG_CMSG_CLOEXEC).bits();
        let mut was_reset = false;
        let len = retry(|| {
            // SAFETY: the header points to live buffers of the lengths that it states.
            match Errno::result(unsafe { libc::recvmsg(self.0.as_raw_fd(), &mut header, flags) }) {
                // The peer closed with messages unread. Linux says so once, before the peer's own
                // data. gVisor says so for good, after that data.
                Err(Errno::ECONNRESET) if !mem::replace(&mut was_reset, true) => Err(Errno::EINTR),
                Err(Errno::ECONNRESET) => Ok(None),
                outcome => outcome.map(Some),
            }
        })?;
        let Some(len) = len else { return Ok(Received { len: 0, fds: Vec::new() }) };
        // SAFETY: `recvmsg` has just filled the header.
        let fds = unsafe { take_rights(&header) };
        Ok(Received {
            len: len as usize,
            fds: fds.into_iter().map_while(|fd| move_above_stdio(fd).ok()).collect(),
        })
    }

    /// Sleeps until there is something to receive, for at most `limit`. A signal may end it sooner.
    pub(crate) fn wait_readable(&self, limit: Option<Duration>) -> io::Result<()> {
        let mut socket = [PollFd::new(self.as_fd(), PollFlags::POLLIN)];
        match ppoll(&mut socket, limit.map(Into::into), None) {
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// The process that made the pair.
    pub(crate) fn maker(&self) -> io::Result<u32> {
        Ok(socket::getsockopt(&self.0, socket::sockopt::PeerCredentials)?.pid() as u32)
    }
}

impl From<OwnedFd> for Socket {
    fn from(fd: OwnedFd) -> Self {
        Self(fd)
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Wait {
    fn flags(self) -> MsgFlags {
        if self == Self::Yes { MsgFlags::empty() } else { MsgFlags::MSG_DONTWAIT }
    }
}

/// Whether a failed send may succeed once the other end has read what waits for it.
pub(crate) fn is_congestion(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::ETOOMANYREFS | libc::ENOBUFS))
}

/// # Safety
/// `recvmsg` must have filled `header`, and its descriptors must not have been taken yet.
unsafe fn take_rights(header: &libc::msghdr) -> Vec<OwnedFd> {
    // SAFETY: the kernel wrote a whole control message or none, and a socket of ours gets no other
    // kind beside it. The descriptors in it are new, so nobody else owns them.
    unsafe {
        let message = libc::CMSG_FIRSTHDR(header);
        if message.is_null() || (*message).cmsg_type != libc::SCM_RIGHTS {
            return Vec::new();
        }
        #[allow(clippy::unnecessary_cast, reason = "musl's length is a `u32`")]
        let len = (*message).cmsg_len as usize;
        let count = (len - libc::CMSG_LEN(0) as usize) / size_of::<RawFd>();
        let first = libc::CMSG_DATA(message).cast::<RawFd>();
        (0..count).map(|index| OwnedFd::from_raw_fd(first.add(index).read_unaligned())).collect()
    }
}
