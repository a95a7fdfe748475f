//! A loopback port that is kept for one server.

use super::move_above_stdio;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, SockaddrIn, sockopt};
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsRawFd, OwnedFd};

/// A socket that is bound and never listens. While it is open the kernel gives its port to nobody
/// who asks for a free one, yet a server that names the port and sets `SO_REUSEADDR` can have it.
#[derive(Debug)]
pub(crate) struct Port {
    _socket: OwnedFd,
    pub(crate) address: SocketAddrV4,
}

#[cfg(not(target_vendor = "apple"))]
const FLAGS: SockFlag = SockFlag::SOCK_CLOEXEC;
#[cfg(target_vendor = "apple")]
const FLAGS: SockFlag = SockFlag::empty();

/// BSD lets a server share a port only with a socket that is bound to another address.
const BOUND_TO: Ipv4Addr =
    if cfg!(target_os = "linux") { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED };

impl Port {
    pub(crate) fn reserve() -> io::Result<Self> {
        let socket = socket::socket(AddressFamily::Inet, SockType::Stream, FLAGS, None)?;
        fcntl(&socket, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        let socket = move_above_stdio(socket)?;
        socket::bind(socket.as_raw_fd(), &SockaddrIn::from(SocketAddrV4::new(BOUND_TO, 0)))?;
        // The option is set last, so that the bind could not share a port with another reservation.
        socket::setsockopt(&socket, sockopt::ReuseAddr, &true)?;
        let port = socket::getsockname::<SockaddrIn>(socket.as_raw_fd())?.port();
        Ok(Self { _socket: socket, address: SocketAddrV4::new(Ipv4Addr::LOCALHOST, port) })
    }
}
