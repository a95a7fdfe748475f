//! Makes descriptors that are close-on-exec from the start.

use crate::sys::unix::move_above_stdio;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socketpair};
use std::io::{self, PipeReader};
use std::os::fd::{AsRawFd, OwnedFd};

/// The flags for `recvmsg`. Another process that has the socket can make it a blocking one.
pub(in crate::sys) const RECEIVING: libc::c_int = libc::MSG_CMSG_CLOEXEC | libc::MSG_DONTWAIT;

/// Linux loses no descriptor on its way, so a socket needs nothing to hold it.
#[derive(Clone, Debug, Default)]
pub(in crate::sys) struct Anchor(());

impl Anchor {
    pub(in crate::sys) fn of(_socket: &OwnedFd) -> Self {
        Self(())
    }
}

pub(in crate::sys) fn close_on_exec(received: OwnedFd) -> OwnedFd {
    received
}

/// Whether both stand for one opening of a file. False if the kernel does not tell.
pub(in crate::sys) fn is_duplicate(one: &OwnedFd, other: &OwnedFd) -> bool {
    /// This command came with Linux 6.10. The libc crate lacks both constants.
    const F_DUPFD_QUERY: libc::c_int = 1027;
    const KCMP_FILE: libc::c_long = 0;
    let one = one.as_raw_fd();
    let other = other.as_raw_fd();
    // SAFETY: the command takes an integer, and changes nothing.
    let answer = unsafe { libc::fcntl(one, F_DUPFD_QUERY, other) };
    if answer >= 0 {
        return answer == 1;
    }
    let [own, one, other] = [nix::unistd::gettid().as_raw(), one, other].map(libc::c_long::from);
    // SAFETY: the call takes integers, and changes nothing.
    unsafe { libc::syscall(libc::SYS_kcmp, own, own, KCMP_FILE, one, other) == 0 }
}

/// A pair of sockets that keep the boundaries of messages, and show the end of file.
pub(in crate::sys) fn message_sockets() -> io::Result<[OwnedFd; 2]> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let (one, other) = socketpair(AddressFamily::Unix, SockType::SeqPacket, None, flags)?;
    Ok([move_above_stdio(one)?, move_above_stdio(other)?])
}

/// The most that the pipe holds, which its writer may have changed.
pub(in crate::sys) fn pipe_capacity(pipe: &PipeReader) -> usize {
    fcntl(pipe, FcntlArg::F_GETPIPE_SZ).unwrap_or(1 << 16) as usize
}
