//! What `net` needs from the system. Zenoh has no socket files on Windows.

use crate::error::Result;
use std::io;
use std::net::SocketAddr;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

pub(crate) use super::owner::is_own_user;
pub(crate) use super::secret::Secret;

/// Whether [`is_own_user`] can ever say yes.
pub(crate) const CAN_TELL_USERS: bool = true;

/// Whether Zenoh has socket files here, and the most bytes in the path of one.
pub(crate) const HAS_SOCKET_FILES: bool = false;
pub(crate) const LONGEST_SOCKET_PATH: usize = 107;

/// Where the nodes of a group on this machine listen.
pub(crate) struct LocalEndpoints;

impl LocalEndpoints {
    pub(crate) fn create() -> Result<Self> {
        Ok(Self)
    }

    pub(crate) fn endpoint(&self, _index: usize) -> String {
        "tcp://127.0.0.1:0".into()
    }
}

/// Listens with the backlog that Zenoh has. `SO_REUSEADDR` would let others take the port over.
pub(crate) fn listen_on(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.bind(address)?;
    socket.listen(1024)
}

/// Windows has no list of a process's sockets, so Zenoh's `SO_LINGER` stays.
pub(crate) fn stop_lingering(_local: SocketAddr, _remote: SocketAddr) {}

// No endpoint has a path here, so the rest is never reached.

pub(crate) enum FileListener {}

impl FileListener {
    pub(crate) fn bind(_path: &str) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) async fn accept(&self) -> io::Result<(TcpStream, ())> {
        match *self {}
    }
}

pub(crate) async fn connect_to_file(_path: &str) -> io::Result<TcpStream> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) fn is_own_file(_path: &str) -> bool {
    false
}

pub(crate) fn is_other_file(_path: &str) -> bool {
    false
}

pub(crate) fn make_private(_path: &str) -> io::Result<()> {
    Ok(())
}
