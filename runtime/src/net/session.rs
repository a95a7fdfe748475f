//! Opens a Zenoh session with safe settings; no other file calls Zenoh.
//!
//! Opening or closing a session panics on the thread of a single-threaded Tokio runtime, so only
//! the exchange's own thread does either. Any thread may send.

use super::endpoint::{Endpoint, Scheme};
use super::network::NetworkConfig;
use crate::sys::net::{HAS_SOCKET_FILES, Secret, is_other_file, make_private, stop_lingering};
use crate::{Error, ErrorKind, Result};
use serde_json::json;
use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;
use zenoh::Wait;
use zenoh::internal::runtime::{Runtime, RuntimeBuilder, ZRuntime};
use zenoh::liveliness::LivelinessToken;
use zenoh::qos::CongestionControl;
use zenoh::sample::{Locality, SampleKind};
use zenoh::session::WeakSession;

pub(super) type ZenohKey = zenoh::key_expr::KeyExpr<'static>;

/// An open session; dropping it closes it.
pub(super) struct ZenohSession {
    runtime: Runtime,
    session: zenoh::Session,
    token: Option<LivelinessToken>,
    lease: Duration,
    /// The endpoints that it listens on, with the ports that were actually bound.
    pub(super) endpoints: Vec<String>,
}

/// The sending side of a [`ZenohSession`]. It is a weak reference, so any thread may drop it.
#[derive(Clone)]
pub(super) struct SessionSender(WeakSession);

/// A Zenoh *peer* may listen and have many connections, but no traffic is routed between two peers.
/// A *client* has one connection, and the other end of it routes for the client.
#[derive(Clone, Copy, PartialEq)]
enum ZenohMode {
    Peer,
    Client,
}

/// The time allowed for setting up a connection. Zenoh is given the lease if that is longer.
pub(super) const HANDSHAKE: Duration = Duration::from_secs(5);

/// Zenoh closes a connection that comes while so many are being set up. Its own 100 is too few for
/// a job whose processes all start at once. This leaves a host half of the usual 1,024 descriptors.
const MAX_HANDSHAKES: usize = 500;

impl ZenohSession {
    pub(super) fn open(settings: &NetworkConfig) -> Result<Self> {
        if !settings.listen.is_empty() || settings.connect.len() != 1 {
            return Self::start(settings, ZenohMode::Peer);
        }
        // Zenoh gives the cause of a failed connection only in peer mode, so retry in that mode.
        let explain = |error| Self::start(settings, ZenohMode::Peer).err().unwrap_or(error);
        Self::start(settings, ZenohMode::Client).map_err(explain)
    }

    fn start(settings: &NetworkConfig, mode: ZenohMode) -> Result<Self> {
        let (listen, connect) = settings.check()?;
        if !HAS_SOCKET_FILES && listen.iter().chain(&connect).any(|it| it.scheme == Scheme::Ipc) {
            return Err(Error::config("this system has no `ipc://`; write `tcp://127.0.0.1:port`"));
        }
        let socket_files = || listen.iter().filter(|endpoint| endpoint.scheme == Scheme::Ipc);
        // Zenoh would delete any file that is at the path of a socket.
        if let Some(endpoint) = socket_files().find(|it| is_other_file(&it.address)) {
            let cause = format!("cannot listen on {endpoint}: that file exists and is no socket");
            return Err(Error::config(cause));
        }

        // Zenoh reads the passwords that it accepts from a file.
        let entry = |(user, secret): &(String, String)| Secret::new(&format!("{user}:{secret}\n"));
        let dictionary = settings.password.as_ref().map(entry).transpose().map_err(failed)?;
        let config =
            config(settings, mode, &listen, &connect, dictionary.as_ref().map(Secret::path))?;
        // `zenoh::open` would log the whole configuration, password included.
        let building = RuntimeBuilder::new(config).build();
        let runtime = ZRuntime::Application.block_in_place(building).map_err(failed)?;
        let session = zenoh::session::init(runtime.clone().into()).wait().map_err(failed)?;
        let mut session =
            Self { runtime, session, token: None, lease: settings.lease, endpoints: Vec::new() };
        session.stop_lingering()?;
        // Zenoh listens and connects in one future. Connecting may be slow, so the socket files are
        // made private between polls, as soon as they exist.
        let (mut runtime, mut secured) = (session.runtime.clone(), None);
        let mut starting = pin!(runtime.start());
        let started = ZRuntime::Application.block_in_place(poll_fn(|context| {
            let progress = starting.as_mut().poll(context);
            if secured.is_none() && !session.runtime.get_locators().is_empty() {
                secured = Some(socket_files().try_for_each(|it| make_private(&it.address)));
            }
            progress
        }));

        let locators = session.runtime.get_locators();
        if let Err(error) = started {
            // Zenoh records its locators once it listens, so if it has none, listening failed.
            return Err(if locators.is_empty() && !listen.is_empty() {
                let cause = format!("cannot listen on {}: {}", list(&listen), strip_paths(&error));
                Error::config(cause)
            } else {
                refused(&connect, &strip_paths(&error))
            });
        }
        secured.transpose().map_err(failed)?;
        let endpoints = locators.iter().filter_map(|it| Endpoint::parse(it.as_str()).ok());
        session.endpoints = endpoints.map(|endpoint| endpoint.to_string()).collect();
        Ok(session)
    }

    /// Clears the `SO_LINGER` that Zenoh sets. With it, closing a link to a frozen host would block
    /// one of the few threads that serve all links for ten seconds.
    fn stop_lingering(&self) -> Result<()> {
        let info = self.session.info();
        let listener = info.link_events_listener().callback(|event| {
            let ends = [event.link().src(), event.link().dst()];
            let ends = ends.map(|locator| locator.address().as_str().parse());
            if let (SampleKind::Put, [Ok(local), Ok(remote)]) = (event.kind(), ends) {
                stop_lingering(local, remote);
            }
        });
        listener.background().wait().map_err(failed)
    }

    /// How many of its connections lead to something other than a router.
    pub(super) fn peers(&self) -> usize {
        self.session.info().peers_zid().wait().count()
    }

    pub(super) fn has_router(&self) -> bool {
        self.session.info().routers_zid().wait().next().is_some()
    }

    pub(super) fn sender(&self) -> SessionSender {
        SessionSender(self.session.downgrade())
    }

    /// Calls `receive`, which must not block, with everything that is sent to `key`.
    pub(super) fn receive(
        &self,
        key: ZenohKey,
        receive: impl Fn(&[u8]) + Send + Sync + 'static,
    ) -> Result<()> {
        let subscriber = self.session.declare_subscriber(key);
        let subscriber = subscriber.callback(move |sample| receive(&sample.payload().to_bytes()));
        subscriber.background().wait().map_err(failed)
    }

    /// Makes `key` visible to every session that watches for it and can reach this one.
    pub(super) fn announce(&mut self, key: ZenohKey) -> Result<()> {
        self.token = Some(self.session.liveliness().declare_token(key).wait().map_err(failed)?);
        Ok(())
    }

    /// Calls `changed` when a key that matches `pattern` is announced (true) or disappears (false).
    pub(super) fn watch(
        &self,
        pattern: ZenohKey,
        changed: impl Fn(&str, bool) + Send + Sync + 'static,
    ) -> Result<()> {
        let liveliness = self.session.liveliness();
        let subscriber =
            liveliness.declare_subscriber(pattern).history(true).callback(move |sample| {
                changed(sample.key_expr().as_str(), sample.kind() == SampleKind::Put)
            });
        subscriber.background().wait().map_err(failed)
    }

    /// The announced keys that match `pattern` now. Only a client is sure to learn of them all.
    pub(super) fn announced(&self, pattern: ZenohKey) -> Result<Vec<String>> {
        let replies = self.session.liveliness().get(pattern).timeout(HANDSHAKE).wait();
        let samples = replies.map_err(failed)?.into_iter().flat_map(|reply| reply.into_result());
        Ok(samples.map(|sample| sample.key_expr().to_string()).collect())
    }
}

impl Drop for ZenohSession {
    fn drop(&mut self) {
        let limit = self.lease.min(HANDSHAKE);
        let closed = self.session.close().timeout(limit).wait();
        if let Err(error) = closed.and(self.runtime.close().timeout(limit).wait()) {
            log::debug!("the network session did not close cleanly: {error}");
        }
    }
}

impl SessionSender {
    /// Queues `bytes`. It waits only while the link's queue is full, for half a lease at most.
    pub(super) fn send(&self, key: &ZenohKey, bytes: Vec<u8>) {
        let put = self.0.put(key, bytes).allowed_destination(Locality::Remote);
        // Errors are ignored: Zenoh does not report every loss, so the receiver must detect them.
        _ = put.congestion_control(CongestionControl::Block).wait();
    }
}

pub(super) fn key(text: String) -> ZenohKey {
    ZenohKey::try_from(text).expect("our keys hold only words and hexadecimal digits")
}

fn config(
    settings: &NetworkConfig,
    mode: ZenohMode,
    listen: &[Endpoint],
    connect: &[Endpoint],
    dictionary: Option<String>,
) -> Result<zenoh::Config> {
    let listen: Vec<_> = listen.iter().map(Endpoint::for_zenoh).collect();
    let connect: Vec<_> = connect.iter().map(Endpoint::for_dialling).collect();
    let (lease, handshake) = (settings.lease, settings.lease.max(HANDSHAKE).as_millis());
    let (user, password) = settings.password.clone().unzip();
    let (certificate, key) = settings.identity.clone().unzip();
    let config = json!({
        "mode": if mode == ZenohMode::Client { "client" } else { "peer" },
        "listen": { "endpoints": listen },
        // Try once and report failure: by default, a peer with a wrong password opens anyway.
        "connect": {
            "endpoints": connect, "timeout_ms": 0, "exit_on_failure": true,
            "retry": { "period_init_ms": 100, "period_max_ms": 1000 },
        },
        "open": { "return_conditions": { "connect_scouted": false } },
        "scouting": {
            "multicast": { "enabled": false },
            // Routers need gossip to learn the topology, but we never connect to what it names.
            "gossip": { "target": ["router"], "autoconnect": [] },
        },
        "transport": {
            "unicast": {
                "open_timeout": handshake, "accept_timeout": handshake,
                "accept_pending": MAX_HANDSHAKES,
            },
            "auth": {
                "usrpwd": { "user": user, "password": password, "dictionary_file": dictionary },
            },
            "link": {
                "tx": {
                    "lease": lease.as_millis(),
                    // Room for a circuit's whole window, so that a frozen party blocks no sender.
                    "queue": {
                        "size": { "data": 16 },
                        "congestion_control": {
                            "block": { "wait_before_close": lease.as_micros() / 2 },
                        },
                    },
                },
                // Circuits cut everything into pieces far smaller than this.
                "rx": { "max_message_size": 1 << 20 },
                "tls": {
                    "root_ca_certificate": settings.authority, "enable_mtls": settings.is_mutual(),
                    "listen_certificate": certificate, "listen_private_key": key,
                    "connect_certificate": certificate, "connect_private_key": key,
                },
            },
        },
    });
    // The parser's own message would quote the password.
    zenoh::Config::from_json5(&config.to_string())
        .map_err(|_| Error::config("Zenoh does not accept these endpoints"))
}

fn failed(error: impl ToString) -> Error {
    Error::new(ErrorKind::Unreachable, format!("cannot join the network: {}", strip_paths(&error)))
}

fn refused(endpoints: &[Endpoint], why: &str) -> Error {
    let why = match why {
        _ if why.contains("Received a close message") => "it refused us",
        _ if why.contains("Unable to connect to any") => "it did not answer",
        _ => why.split(": TransportLinkUnicast").next().unwrap_or(why),
    };
    let hint = if why.contains("os error") && !why.contains("reset") {
        "check that a host or router listens there"
    } else if why.contains("invalid dns name") {
        "TLS needs a host name, or an IP address with no scope id"
    } else {
        "check that both sides have the same password and trust each other's certificates"
    };
    let cause = format!("cannot connect to {}: {why}; {hint}", list(endpoints));
    Error::new(ErrorKind::Unreachable, cause)
}

fn list(endpoints: &[Endpoint]) -> String {
    endpoints.iter().map(Endpoint::to_string).collect::<Vec<_>>().join(" and ")
}

/// Zenoh's message without its references to source files, which read ` at /path/file.rs:12.`.
fn strip_paths(error: &impl ToString) -> String {
    let mut text = error.to_string();
    while let Some((start, line)) =
        text.find(".rs:").and_then(|file| Some((text[..file].rfind(" at ")?, file + 4)))
    {
        let rest = text[line..].trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        text = format!("{}{rest}", &text[..start]);
    }
    text
}
