//! A loopback port that is kept for one server.

use super::move_above_stdio;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, SockaddrIn, sockopt};
use std::io;
use std::net::SocketAddrV4;
use std::os::fd::{AsRawFd, OwnedFd};

/// A socket that is bound and never listens. While it is open the kernel gives its port to nobody
/// who asks for a free one, yet a server that names the port and sets `SO_REUSEADDR` can have it.
#[derive(Debug)]
pub(crate) struct Port {
    _socket: OwnedFd,
    pub(crate) address: SocketAddrV4,
}

impl Port {
    pub(crate) fn reserve() -> io::Result<Self> {
        let (family, flags) = (AddressFamily::Inet, SockFlag::SOCK_CLOEXEC);
        let socket = move_above_stdio(socket::socket(family, SockType::Stream, flags, None)?)?;
        socket::bind(socket.as_raw_fd(), &SockaddrIn::new(127, 0, 0, 1, 0))?;
        // Only now, so that the bind could not share a port with another reservation.
        socket::setsockopt(&socket, sockopt::ReuseAddr, &true)?;
        let address = socket::getsockname::<SockaddrIn>(socket.as_raw_fd())?.into();
        Ok(Self { _socket: socket, address })
    }
}
