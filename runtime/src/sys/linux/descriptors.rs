//! Makes descriptors that are close-on-exec from the start, so that spawns need not wait for that.

use crate::sys::unix::move_above_stdio;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socketpair};
use std::io::{self, PipeReader};
use std::os::fd::OwnedFd;

/// The flags for `recvmsg`.
pub(in crate::sys) const RECEIVING: libc::c_int = libc::MSG_CMSG_CLOEXEC;

/// Linux loses no descriptor on its way, so a socket needs nothing to hold it.
#[derive(Clone, Debug, Default)]
pub(in crate::sys) struct Anchor(());

impl Anchor {
    pub(in crate::sys) fn new(_sockets: &[&OwnedFd]) -> Self {
        Self(())
    }
}

pub(in crate::sys) fn between_spawns<T>(make: impl FnOnce() -> T) -> T {
    make()
}

pub(in crate::sys) fn close_on_exec(received: OwnedFd) -> OwnedFd {
    received
}

/// These show the end of file.
pub(in crate::sys) fn message_sockets() -> io::Result<[OwnedFd; 2]> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let (one, other) = socketpair(AddressFamily::Unix, SockType::SeqPacket, None, flags)?;
    Ok([move_above_stdio(one)?, move_above_stdio(other)?])
}

/// The most that the pipe holds, which its writer may have changed.
pub(in crate::sys) fn pipe_capacity(pipe: &PipeReader) -> usize {
    fcntl(pipe, FcntlArg::F_GETPIPE_SZ).unwrap_or(1 << 16) as usize
}
