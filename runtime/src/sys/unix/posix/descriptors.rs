//! Makes descriptors where they cannot be marked close-on-exec in the same call.

use crate::sync::lock;
use crate::sys::ProcessLocal;
use crate::sys::unix::{Control, move_above_stdio};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::socket::{setsockopt, sockopt};
use std::collections::BTreeMap;
use std::io::{self, PipeReader};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixDatagram;
use std::sync::{Arc, Mutex, Weak};

/// The flags for `recvmsg`.
pub(in crate::sys::unix) const RECEIVING: nix::libc::c_int = 0;

/// Keeps macOS from shutting down the sockets that wait in others to be received.
///
/// Its collector of unreachable sockets looks only inside those that are themselves being sent, and
/// takes all else that no process has open for garbage. So this sends them, to a socket that nobody
/// reads.
#[derive(Clone, Debug, Default)]
pub(in crate::sys::unix) struct Anchor {
    unread: Option<Arc<OwnedFd>>,
}

impl Anchor {
    /// It holds nothing if this process has no descriptors left.
    pub(in crate::sys::unix) fn new(sockets: &[&OwnedFd]) -> Self {
        let send = |[sender, unread]: [OwnedFd; 2]| {
            Control::unanchored(sender.into()).send(&[0], sockets).map(|()| unread.into())
        };
        Self { unread: message_sockets().and_then(send).ok() }
    }

    /// The anchor that all holders of `socket` share, so that many messages with it cost one
    /// descriptor. Each must drop it before the socket.
    pub(in crate::sys::unix) fn of(socket: &OwnedFd) -> Self {
        static ANCHORS: ProcessLocal<Mutex<BTreeMap<RawFd, Weak<OwnedFd>>>> = ProcessLocal::new();
        let mut anchors = lock(ANCHORS.get());
        let known = anchors.entry(socket.as_raw_fd()).or_default();
        let unread = known.upgrade().or_else(|| Self::new(&[socket]).unread);
        *known = unread.as_ref().map_or(Weak::new(), Arc::downgrade);
        Self { unread }
    }
}

/// Marks a descriptor that has just been received.
pub(in crate::sys::unix) fn close_on_exec(fd: OwnedFd) -> OwnedFd {
    let _ = fcntl(&fd, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC));
    fd
}

/// POSIX has no way to tell whether two descriptors stand for one opening of a file.
pub(in crate::sys::unix) fn is_duplicate(_: &OwnedFd, _: &OwnedFd) -> bool {
    false
}

/// Datagram sockets, since macOS has no others that keep boundaries. They show no end of file.
pub(in crate::sys::unix) fn message_sockets() -> io::Result<[OwnedFd; 2]> {
    /// By default macOS and FreeBSD hold only one or two short messages.
    const BUFFER: usize = 256 << 10;
    let (one, other) = UnixDatagram::pair()?;
    let adopt = |socket: UnixDatagram| {
        socket.set_nonblocking(true)?;
        setsockopt(&socket, sockopt::SndBuf, &BUFFER)?;
        setsockopt(&socket, sockopt::RcvBuf, &BUFFER)?;
        move_above_stdio(socket)
    };
    Ok([adopt(one)?, adopt(other)?])
}

/// The most that a pipe holds.
pub(in crate::sys::unix) fn pipe_capacity(_: &PipeReader) -> usize {
    64 << 10
}
