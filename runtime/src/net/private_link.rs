//! The local connections between Zenoh and the [bridge](super::bridge), which no other user can use.
//!
//! They are sockets in a private directory where one can be made. Elsewhere they are TCP on a
//! loopback address of their own, and both ends check who owns the other: the bridge here, and Zenoh
//! in the [gate](super::gate).

use super::endpoint::{Endpoint, Scheme};
use crate::Result;
use crate::sys::net::{
    CAN_TELL_USERS, FileListener, HAS_SOCKET_FILES, LocalEndpoints, connect_to_file, is_own_user,
};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

/// Hands out the endpoints of private links.
pub(super) struct PrivateEndpoints {
    directory: Option<LocalEndpoints>,
    used: usize,
}

pub(super) enum PrivateListener {
    File(FileListener),
    Loopback(TcpListener),
}

/// A connection to a [`PrivateListener`], which may yet turn out to be another user's.
pub(super) enum Visitor {
    File(PrivateStream),
    Loopback(TcpStream),
}

pub(super) type PrivateStream = Box<dyn Duplex>;

pub(super) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// A loopback address that is unlikely to have another use, by which a private link is known.
const PRIVATE_IP: Ipv4Addr = Ipv4Addr::new(127, 112, 119, 1);

impl PrivateEndpoints {
    pub(super) fn create() -> Result<Self> {
        let directory = match HAS_SOCKET_FILES.then(LocalEndpoints::create).transpose() {
            Ok(directory) => directory,
            // A container may have no directory that it can write to.
            Err(_) if CAN_TELL_USERS => None,
            Err(error) => return Err(error),
        };
        Ok(Self { directory, used: 0 })
    }

    /// A new endpoint to listen on.
    pub(super) fn next(&mut self) -> Result<Endpoint> {
        self.used += 1;
        match &self.directory {
            Some(directory) => Endpoint::parse(&directory.endpoint(self.used)),
            None => Ok(Endpoint::tcp((PRIVATE_IP, 0).into())),
        }
    }
}

impl PrivateListener {
    /// Listens on `endpoint`, and gives it back with the port that was bound.
    pub(super) async fn bind(endpoint: Endpoint) -> io::Result<(Self, Endpoint)> {
        if endpoint.scheme == Scheme::Ipc {
            return Ok((Self::File(FileListener::bind(&endpoint.address)?), endpoint));
        }
        let listener = TcpListener::bind(&endpoint.address).await?;
        let endpoint = Endpoint::tcp(listener.local_addr()?);
        Ok((Self::Loopback(listener), endpoint))
    }

    pub(super) async fn accept(&self) -> io::Result<Visitor> {
        match self {
            Self::File(listener) => Ok(Visitor::File(Box::new(listener.accept().await?.0))),
            Self::Loopback(listener) => Ok(Visitor::Loopback(listener.accept().await?.0)),
        }
    }
}

impl Visitor {
    /// Fails unless the connection is this user's.
    pub(super) async fn admit(self) -> io::Result<PrivateStream> {
        match self {
            Self::File(stream) => Ok(stream),
            Self::Loopback(stream) => {
                check_caller(&stream).await?;
                stream.set_nodelay(true)?;
                Ok(Box::new(stream))
            }
        }
    }
}

/// Connects to Zenoh's private listener. If another user has taken its place, this never returns.
pub(super) async fn connect(endpoint: &Endpoint) -> io::Result<PrivateStream> {
    if endpoint.scheme == Scheme::Ipc {
        return Ok(Box::new(connect_to_file(&endpoint.address).await?));
    }
    let stream = TcpStream::connect(&endpoint.address).await?;
    stream.set_nodelay(true)?;
    // The other end has no owner until Zenoh has accepted it, and nothing tells us when that is.
    while !leads_to_own_user(&stream).await {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(Box::new(stream))
}

/// Fails unless a connection that has come in is this user's.
pub(super) async fn check_caller(stream: &TcpStream) -> io::Result<()> {
    // The caller speaks first. Wine knows the owner of a socket only once it has been used.
    stream.readable().await?;
    if leads_to_own_user(stream).await {
        Ok(())
    } else {
        Err(io::Error::other("it is not this user's"))
    }
}

async fn leads_to_own_user(stream: &TcpStream) -> bool {
    let (Ok(local), Ok(peer)) = (stream.local_addr(), stream.peer_addr()) else { return false };
    // The system may have to list all of its sockets.
    tokio::task::spawn_blocking(move || is_own_user(local, peer)).await.unwrap_or(false)
}

/// Whether `address` is that of a private link's listener.
pub(super) fn is_private(address: SocketAddr) -> bool {
    address.ip().to_canonical() == PRIVATE_IP
}
