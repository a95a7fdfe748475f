//! Speaks TLS in Zenoh's place, and passes the plain bytes to and from it over private links.
//!
//! Zenoh's own TLS link has a data race, and always trusts the public authorities. It sends the same
//! bytes inside TLS as its other links send bare, so a Zenoh router cannot tell the difference.

use super::endpoint::Endpoint;
use super::exchange::spawn;
use super::network::NetworkConfig;
use super::private_link::{self, PrivateEndpoints, PrivateListener, PrivateStream, check_caller};
use super::session::MAX_HANDSHAKES;
use super::tls::{Connection, Credentials};
use crate::sync::lock;
use crate::sys::net::listen_on;
use crate::sys::refused;
use crate::{Error, Result};
use rustls::pki_types::ServerName;
use std::collections::HashMap;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Handle};
use tokio::sync::{OwnedSemaphorePermit, RwLock, Semaphore, oneshot};
use tokio::time::{sleep, timeout};
use zenoh_util::net::{get_ipv4_ipaddrs, get_ipv6_ipaddrs};

/// The `tls://` endpoints of one session. One thread serves all of their connections, so no two
/// threads share one. Dropping it frees the endpoints.
pub(super) struct Bridge {
    shared: Arc<Shared>,
    runtime: Handle,
    /// The listeners that wait for [`Self::serve`].
    bound: Vec<TcpListener>,
    private: PrivateEndpoints,
    /// Dropping the sender stops the thread.
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

struct Shared {
    credentials: Arc<Credentials>,
    /// True if neither a password nor a certificate is asked of those who connect.
    admits_only_own_user: bool,
    /// The time that a handshake or a single write may take.
    patience: Duration,
    handshakes: Arc<Semaphore>,
    /// Each open connection holds this for reading, so a writer waits for them all.
    in_use: RwLock<()>,
    /// Why the last connection to each address ended. Zenoh sees only that its link has closed.
    failures: Mutex<HashMap<String, String>>,
}

/// The pause after a failed `accept`, which fails again at once while no descriptor is free.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Zenoh's largest batch, and its length.
const BUFFER: usize = (1 << 16) + 2;

impl Bridge {
    pub(super) fn start(settings: &NetworkConfig) -> Result<Self> {
        let shared = Arc::new(Shared {
            credentials: Arc::new(Credentials::read(settings).map_err(Error::config)?),
            admits_only_own_user: settings.admits_only_own_user() && !settings.is_mutual(),
            patience: settings.handshake_limit(),
            handshakes: Arc::new(Semaphore::new(MAX_HANDSHAKES)),
            in_use: RwLock::new(()),
            failures: Mutex::default(),
        });
        let private = PrivateEndpoints::create()?;
        let runtime = Builder::new_current_thread()
            .thread_name("procworker-tls")
            .enable_all()
            .build()
            .map_err(refused("setting up TLS"))?;
        let handle = runtime.handle().clone();
        let (stop, stopped) = oneshot::channel();
        let connections = shared.clone();
        let limit = settings.closing_limit();
        let thread = spawn("procworker-tls", move || {
            runtime.block_on(async {
                _ = stopped.await;
                // What Zenoh sent last, as it closed, is still on its way.
                _ = timeout(limit, connections.in_use.write()).await;
            });
            // This closes every socket, and does not wait for a name that is being looked up.
            runtime.shutdown_background();
        })?;
        let thread = Some((stop, thread));
        Ok(Self { shared, runtime: handle, bound: Vec::new(), private, thread })
    }

    /// Binds `endpoint`, and returns the endpoints at which others reach it.
    pub(super) fn listen(&mut self, endpoint: &Endpoint) -> io::Result<Vec<Endpoint>> {
        let address = endpoint.address.to_socket_addrs()?.next();
        let _context = self.runtime.enter();
        let listener = listen_on(address.ok_or(io::ErrorKind::AddrNotAvailable)?)?;
        let bound = listener.local_addr()?;
        self.bound.push(listener);
        if !bound.ip().is_unspecified() {
            return Ok(vec![endpoint.with_port(bound.port())]);
        }
        let interfaces = match bound {
            SocketAddr::V4(_) => get_ipv4_ipaddrs(None, false),
            SocketAddr::V6(_) => get_ipv6_ipaddrs(None, false),
        };
        Ok(interfaces.into_iter().map(|ip| Endpoint::tls((ip, bound.port()).into())).collect())
    }

    /// An endpoint for Zenoh to listen on, to be passed to [`Self::serve`] once it does.
    pub(super) fn private_endpoint(&mut self) -> Result<Endpoint> {
        self.private.next()
    }

    /// Begins to accept connections, and passes each on to Zenoh's listener at `zenoh`.
    pub(super) fn serve(&mut self, zenoh: &Endpoint) {
        for listener in self.bound.drain(..) {
            self.runtime.spawn(self.shared.clone().accept_all(listener, zenoh.clone()));
        }
    }

    /// Returns the endpoint that Zenoh must connect to in order to reach `target`.
    pub(super) fn route_to(&mut self, target: &Endpoint) -> Result<Endpoint> {
        let name = ServerName::try_from(target.host().to_owned()).map_err(|_| {
            Error::config(format!("no certificate can name {target}; give a host name or address"))
        })?;
        let binding = PrivateListener::bind(self.private.next()?);
        let (listener, endpoint) =
            self.runtime.block_on(binding).map_err(refused("setting up TLS"))?;
        self.runtime.spawn(self.shared.clone().dial_for_all(listener, target.clone(), name));
        Ok(endpoint)
    }

    /// Why the last connection to `target` failed or ended.
    pub(super) fn failure(&self, target: &Endpoint) -> Option<String> {
        lock(&self.shared.failures).get(&target.address).cloned()
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}

impl Shared {
    async fn accept_all(self: Arc<Self>, listener: TcpListener, zenoh: Endpoint) {
        loop {
            let Ok((socket, peer)) = listener.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let Ok(turn) = self.handshakes.clone().try_acquire_owned() else { continue };
            let this = self.clone();
            let zenoh = zenoh.clone();
            tokio::spawn(async move {
                let opening = timeout(this.patience, this.admit(socket, &zenoh, turn));
                let report = |error: &io::Error| log::debug!("TLS from {peer} has ended: {error}");
                match opening.await.unwrap_or_else(|_| Err(no_answer())) {
                    Ok((connection, private)) => this.carry(connection, private, report).await,
                    Err(error) => report(&error),
                }
            });
        }
    }

    async fn admit(
        &self,
        socket: TcpStream,
        zenoh: &Endpoint,
        _turn: OwnedSemaphorePermit,
    ) -> io::Result<(Connection, PrivateStream)> {
        if self.admits_only_own_user {
            check_caller(&socket).await?;
        }
        socket.set_nodelay(true)?;
        let connection = self.credentials.accept(socket).await?;
        Ok((connection, private_link::connect(zenoh).await?))
    }

    /// Makes a connection to `target` for each one that Zenoh makes to `listener`.
    async fn dial_for_all(
        self: Arc<Self>,
        listener: PrivateListener,
        target: Endpoint,
        name: ServerName<'static>,
    ) {
        loop {
            let Ok(visitor) = listener.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let this = self.clone();
            let address = target.address.clone();
            let name = name.clone();
            tokio::spawn(async move {
                let Ok(Ok(private)) = timeout(this.patience, visitor.admit()).await else { return };
                let opening = timeout(this.patience, this.dial(&address, name));
                let report = |error: &io::Error| {
                    log::debug!("TLS to {address} has ended: {error}");
                    lock(&this.failures).insert(address.clone(), error.to_string());
                };
                match opening.await.unwrap_or_else(|_| Err(no_answer())) {
                    Ok(connection) => this.carry(connection, private, report).await,
                    Err(error) => report(&error),
                }
            });
        }
    }

    async fn dial(&self, address: &str, name: ServerName<'static>) -> io::Result<Connection> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        self.credentials.connect(socket, name).await
    }

    /// Passes bytes both ways until either side closes or the peer's certificate expires.
    async fn carry(
        &self,
        Connection { stream, peer }: Connection,
        private: PrivateStream,
        report: impl Fn(&io::Error),
    ) {
        let _in_use = self.in_use.read().await;
        let address = stream.get_ref().0.peer_addr();
        let (from_peer, to_peer) = tokio::io::split(stream);
        let (from_zenoh, to_zenoh) = tokio::io::split(private);
        let mut inward = pin!(self.forward(from_peer, to_zenoh, report));
        let mut outward = pin!(self.forward(from_zenoh, to_peer, |_| ()));
        // To close a socket that has unread bytes would reset it, and lose what we have sent. So
        // when one direction ends, the other is given time to end too.
        let both = async {
            tokio::select! {
                () = &mut inward => timeout(self.patience, outward).await,
                () = &mut outward => timeout(self.patience, inward).await,
            }
        };
        tokio::select! {
            _ = both => {}
            () = peer.expired() => {
                let address = address.map_or("a peer".to_owned(), |address| address.to_string());
                log::warn!("closing the connection to {address}: its certificate has expired");
            }
        }
    }

    /// Copies until `from` ends, and then closes `to`. `report` is told why, before `to` can notice.
    async fn forward(
        &self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
        report: impl Fn(&io::Error),
    ) {
        let mut buffer = Vec::with_capacity(BUFFER);
        let end = loop {
            buffer.clear();
            match from.read_buf(&mut buffer).await {
                Ok(1..) => {}
                Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => break error,
                _ => break io::Error::other("it closed the connection"),
            }
            let writing = async { to.write_all(&buffer).await.and(to.flush().await) };
            // If `to` has closed, the other direction will see that. Until then we read on.
            if timeout(self.patience, writing).await.is_err() {
                return;
            }
        };
        report(&end);
        _ = timeout(self.patience, to.shutdown()).await;
    }
}

fn no_answer() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "it did not answer")
}
