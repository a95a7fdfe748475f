//! A loopback port that is kept for one server.

use socket2::{Domain, Socket, Type};
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};

/// A socket that is bound to every address and never listens. While it is open Windows gives its port
/// to nobody who asks for a free one, yet a server that names the port and one address can have it.
#[derive(Debug)]
pub(crate) struct Port {
    _socket: Socket,
    pub(crate) address: SocketAddrV4,
}

impl Port {
    pub(crate) fn reserve() -> io::Result<Self> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.bind(&SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0).into())?;
        let bound = socket.local_addr()?.as_socket().ok_or(io::ErrorKind::AddrNotAvailable)?;
        Ok(Self { _socket: socket, address: SocketAddrV4::new(Ipv4Addr::LOCALHOST, bound.port()) })
    }
}
