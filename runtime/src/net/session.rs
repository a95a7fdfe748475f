//! Opens a Zenoh session with safe settings; only this file and the gate call Zenoh.
//!
//! Opening or closing a session panics on the thread of a single-threaded Tokio runtime, so only
//! the exchange's own thread does either. Any thread may send.

use super::bridge::Bridge;
use super::circuit::Address;
use super::endpoint::{Endpoint, Scheme};
use super::gate::Gate;
use super::network::{Endpoints, NetworkConfig};
use super::plan::{Plan, route_to};
use crate::sys::net::{HAS_SOCKET_FILES, Secret, is_other_file, make_private, stop_lingering};
use crate::{Error, ErrorKind, Result};
use serde_json::json;
use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;
use tokio::task::JoinSet;
use zenoh::Wait;
use zenoh::config::Locator;
use zenoh::internal::runtime::{Runtime, RuntimeBuilder, ZRuntime};
use zenoh::liveliness::LivelinessToken;
use zenoh::qos::CongestionControl;
use zenoh::sample::{Locality, SampleKind};
use zenoh::session::{WeakSession, ZenohId};

pub(super) type ZenohKey = zenoh::key_expr::KeyExpr<'static>;

/// An open session; dropping it closes it.
pub(super) struct ZenohSession {
    runtime: Runtime,
    session: zenoh::Session,
    token: Option<LivelinessToken>,
    settings: NetworkConfig,
    /// `None` until there is a `tls://` endpoint.
    bridge: Option<Bridge>,
    /// The tasks of [`Self::connect`].
    connectors: JoinSet<()>,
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

/// The time allowed for setting up a connection, unless the lease is longer.
pub(super) const HANDSHAKE: Duration = Duration::from_secs(5);

/// Zenoh closes a connection that comes while so many are being set up. Its own 100 is too few for
/// a job whose processes all start at once. This leaves a host half of the usual 1,024 descriptors.
pub(super) const MAX_HANDSHAKES: usize = 500;

impl ZenohSession {
    /// Opens the session of the party at `address`.
    pub(super) fn open(settings: &NetworkConfig, address: Address) -> Result<Self> {
        let start = |mode| Self::start(settings, address, mode);
        if !settings.listen.is_empty() || settings.connect.len() != 1 {
            return start(ZenohMode::Peer);
        }
        // Zenoh gives the cause of a failed connection only in peer mode, so retry in that mode.
        start(ZenohMode::Client).map_err(|error| start(ZenohMode::Peer).err().unwrap_or(error))
    }

    fn start(settings: &NetworkConfig, address: Address, mode: ZenohMode) -> Result<Self> {
        let Endpoints { listen, connect } = settings.check()?;
        check_socket_files(&listen, &connect)?;
        let mut bridge = None;
        let plan = Plan::new(settings, &listen, &connect, &mut bridge)?;
        let runtime = build_runtime(settings, address, mode, &plan)?;
        let checks_all = settings.admits_only_own_user();
        let gate = Gate::install(&runtime.clone().into(), checks_all, &plan.listen, &connect);
        let mut session = Self {
            session: zenoh::session::init(runtime.clone().into()).wait().map_err(failed)?,
            runtime,
            token: None,
            settings: settings.clone(),
            bridge,
            connectors: JoinSet::new(),
            endpoints: Vec::new(),
        };
        session.stop_lingering()?;

        // Zenoh listens and connects in one future. Connecting may be slow, so what has to follow
        // listening is done between polls.
        let mut runtime = session.runtime.clone();
        let mut starting = pin!(runtime.start());
        let mut listening = None;
        let started = ZRuntime::Application.block_in_place(poll_fn(|context| {
            let progress = starting.as_mut().poll(context);
            // Zenoh records its locators once it listens on them all.
            if listening.is_none() && !session.runtime.get_locators().is_empty() {
                listening = Some(session.on_listening(&plan));
            }
            progress
        }));

        if let Some(endpoint) = gate.refused() {
            let cause = format!(
                "cannot connect to {endpoint}: what answers there is not this user's; \
                 give both sides a password, or have both say `.insecure()`"
            );
            return Err(Error::new(ErrorKind::Unreachable, cause));
        }
        match started {
            Ok(()) => listening.transpose().map(|_| session),
            Err(error) if listening.is_none() && !listen.is_empty() => {
                Err(cannot_listen(&listen, &strip_paths(&error)))
            }
            Err(error) => {
                let bridge = session.bridge.as_ref();
                let failure = connect.iter().find_map(|target| bridge?.failure(target));
                Err(refused(&connect, &failure.unwrap_or_else(|| strip_paths(&error))))
            }
        }
    }

    /// Makes the socket files private, lets the bridge serve, and notes the endpoints.
    fn on_listening(&mut self, plan: &Plan) -> Result<()> {
        for endpoint in plan.listen.iter().filter(|endpoint| endpoint.scheme == Scheme::Ipc) {
            make_private(&endpoint.address).map_err(failed)?;
        }
        for locator in self.runtime.get_locators() {
            let Ok(endpoint) = Endpoint::parse(locator.as_str()) else { continue };
            match &mut self.bridge {
                Some(bridge) if plan.is_for_bridge(&endpoint) => bridge.serve(&endpoint),
                _ => self.endpoints.push(endpoint.to_string()),
            }
        }
        self.endpoints.extend(plan.bridged.iter().map(Endpoint::to_string));
        Ok(())
    }

    /// Also connects to the party at `address`, in the background, and again whenever that is lost.
    pub(super) fn connect(&mut self, address: Address, endpoint: &str) -> Result<()> {
        let mut settings = self.settings.clone();
        settings.connect = vec![endpoint.to_owned()];
        let targets = settings.check()?.connect;
        let route = route_to(&targets[0], &settings, &mut self.bridge)?;
        let locators = [route.for_zenoh().parse::<Locator>().map_err(failed)?];
        let id = zenoh_id(address)?.into();
        let runtime = self.runtime.clone();
        let connector = async move {
            const SHORTEST: Duration = Duration::from_millis(250);
            let mut pause = SHORTEST;
            loop {
                // This does nothing while there is a link, whichever side has made it.
                let is_connected = runtime.connect_peer(&id, &locators).await;
                pause =
                    if is_connected { SHORTEST } else { Duration::from_secs(60).min(2 * pause) };
                tokio::time::sleep(pause).await;
            }
        };
        self.connectors.spawn_on(connector, &ZRuntime::Net);
        Ok(())
    }

    /// Clears the `SO_LINGER` that Zenoh sets. With it, closing a link to a frozen host would block
    /// one of the few threads that serve all links for ten seconds.
    fn stop_lingering(&self) -> Result<()> {
        let info = self.session.info();
        let listener = info.link_events_listener().callback(|event| {
            let local = event.link().src().address().as_str().parse();
            let remote = event.link().dst().address().as_str().parse();
            if let (SampleKind::Put, Ok(local), Ok(remote)) = (event.kind(), local, remote) {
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
        self.connectors.abort_all();
        let limit = self.settings.closing_limit();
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

fn check_socket_files(listen: &[Endpoint], connect: &[Endpoint]) -> Result<()> {
    let is_file = |endpoint: &&Endpoint| endpoint.scheme == Scheme::Ipc;
    if !HAS_SOCKET_FILES && listen.iter().chain(connect).any(|endpoint| is_file(&endpoint)) {
        return Err(Error::config("this system has no `ipc://`; write `tcp://127.0.0.1:port`"));
    }
    // Zenoh would delete any file that is at the path of a socket.
    match listen.iter().filter(is_file).find(|endpoint| is_other_file(&endpoint.address)) {
        Some(endpoint) => Err(Error::config(format!(
            "cannot listen on {endpoint}: that file exists and is no socket"
        ))),
        None => Ok(()),
    }
}

fn build_runtime(
    settings: &NetworkConfig,
    address: Address,
    mode: ZenohMode,
    plan: &Plan,
) -> Result<Runtime> {
    // A listener reads the passwords that it accepts from a path.
    let accepted = settings.password.as_ref().filter(|_| !plan.listen.is_empty());
    let entry = |(user, secret): &(String, String)| Secret::new(&format!("{user}:{secret}\n"));
    let dictionary = accepted.map(entry).transpose().map_err(failed)?;
    let path = dictionary.as_ref().map(Secret::path);
    let config = config(settings, zenoh_id(address)?, mode, plan, path)?;
    // `zenoh::open` would log the whole configuration, password included.
    ZRuntime::Application.block_in_place(RuntimeBuilder::new(config).build()).map_err(failed)
}

/// Zenoh knows a party's session by the party's address, so an announcement is enough to dial it.
fn zenoh_id(address: Address) -> Result<ZenohId> {
    format!("{address:x}").parse().map_err(failed)
}

pub(super) fn key(text: String) -> ZenohKey {
    ZenohKey::try_from(text).expect("our keys hold only words and hexadecimal digits")
}

fn config(
    settings: &NetworkConfig,
    id: ZenohId,
    mode: ZenohMode,
    plan: &Plan,
    dictionary: Option<String>,
) -> Result<zenoh::Config> {
    let listen: Vec<_> = plan.listen.iter().map(Endpoint::for_zenoh).collect();
    let connect: Vec<_> = plan.connect.iter().map(Endpoint::for_zenoh).collect();
    let lease = settings.lease;
    let handshake = settings.handshake_limit().as_millis();
    let (user, password) = settings.password.clone().unzip();
    let config = json!({
        "id": id.to_string(),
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

pub(super) fn cannot_listen(endpoints: &[Endpoint], why: &str) -> Error {
    Error::config(format!("cannot listen on {}: {why}", list(endpoints)))
}

fn refused(endpoints: &[Endpoint], why: &str) -> Error {
    let why = if why.contains("Received a close message") {
        "it refused us"
    } else if why.contains("Unable to connect to any") {
        "it did not answer"
    } else {
        why.split(": TransportLinkUnicast").next().unwrap_or(why)
    };
    let hint = if why.contains("os error") && !why.contains("reset") {
        "check that a host or router listens there"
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
    while let Some(extension) = text.find(".rs:")
        && let Some(start) = text[..extension].rfind(" at ")
    {
        let line = &text[extension + ".rs:".len()..];
        let rest = line.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        text = format!("{}{rest}", &text[..start]);
    }
    text
}
