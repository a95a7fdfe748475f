//! A Zenoh session with safe settings: the only file that names Zenoh.
//!
//! Opening and closing panic on the thread of a single-threaded Tokio runtime, so only the
//! exchange's own thread does them. Sending works anywhere.

use super::endpoint::{Endpoint, Scheme};
use super::network::Settings;
use crate::{Error, ErrorKind, Result, sys};
use serde_json::json;
use std::fs;
use std::future::poll_fn;
use std::io::{self, PipeReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::pin::pin;
use std::time::Duration;
use zenoh::Wait;
use zenoh::internal::runtime::{Runtime, RuntimeBuilder, ZRuntime};
use zenoh::liveliness::LivelinessToken;
use zenoh::qos::CongestionControl;
use zenoh::sample::{Locality, SampleKind};
use zenoh::session::WeakSession;

pub(super) type Key = zenoh::key_expr::KeyExpr<'static>;

/// An open session; dropping it closes it.
pub(super) struct Session {
    runtime: Runtime,
    session: zenoh::Session,
    token: Option<LivelinessToken>,
    lease: Duration,
    /// Where it listens, with the ports that it got.
    pub(super) endpoints: Vec<String>,
}

/// The sending side of a [`Session`]. It is weak, so it may be dropped on any thread.
#[derive(Clone)]
pub(super) struct Sender(WeakSession);

/// A peer may listen and have many connections, but nobody routes between two peers. A client has
/// one connection, and whoever is there routes for it.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Peer,
    Client,
}

/// How long a connection may take to be set up, if the lease is shorter.
pub(super) const HANDSHAKE: Duration = Duration::from_secs(5);

impl Session {
    pub(super) fn open(settings: &Settings) -> Result<Self> {
        if !settings.listen.is_empty() || settings.connect.len() != 1 {
            return Self::start(settings, Mode::Peer);
        }
        // Zenoh tells only a peer why it could not connect.
        let explain = |error| Self::start(settings, Mode::Peer).err().unwrap_or(error);
        Self::start(settings, Mode::Client).map_err(explain)
    }

    fn start(settings: &Settings, mode: Mode) -> Result<Self> {
        let (listen, connect) = settings.check()?;
        let files = || listen.iter().filter(|endpoint| endpoint.scheme == Scheme::Ipc);
        // Zenoh deletes whatever is in its way.
        let is_in_the_way = |endpoint: &&Endpoint| {
            fs::symlink_metadata(&endpoint.address).is_ok_and(|it| !it.file_type().is_socket())
        };
        if let Some(endpoint) = files().find(is_in_the_way) {
            let cause = format!("cannot listen on {endpoint}: that file exists and is no socket");
            return Err(Error::new(ErrorKind::Config, cause));
        }

        let dictionary = dictionary(settings).map_err(failed)?;
        let config = config(settings, mode, &listen, &connect, &dictionary)?;
        // `zenoh::open` would log the whole configuration, password included.
        let building = RuntimeBuilder::new(config).build();
        let runtime = ZRuntime::Application.block_in_place(building).map_err(failed)?;
        let session = zenoh::session::init(runtime.clone().into()).wait().map_err(failed)?;
        let mut session =
            Self { runtime, session, token: None, lease: settings.lease, endpoints: Vec::new() };
        session.stop_lingering()?;
        // Zenoh listens and connects in one step, and the files must not wait for a slow connection.
        let (mut runtime, mut secured) = (session.runtime.clone(), None);
        let mut starting = pin!(runtime.start());
        let started = ZRuntime::Application.block_in_place(poll_fn(|context| {
            let progress = starting.as_mut().poll(context);
            if secured.is_none() && !session.runtime.get_locators().is_empty() {
                secured = Some(files().try_for_each(make_private));
            }
            progress
        }));

        let locators = session.runtime.get_locators();
        if let Err(error) = started {
            // Zenoh notes its locators between listening and connecting.
            return Err(if locators.is_empty() && !listen.is_empty() {
                let cause = format!("cannot listen on {}: {}", list(&listen), tidy(&error));
                Error::new(ErrorKind::Config, cause)
            } else {
                refused(&connect, &tidy(&error))
            });
        }
        secured.transpose().map_err(failed)?;
        let endpoints = locators.iter().filter_map(|it| Endpoint::parse(it.as_str()).ok());
        session.endpoints = endpoints.map(|endpoint| endpoint.to_string()).collect();
        Ok(session)
    }

    /// Zenoh sets `SO_LINGER`, so closing a link to a frozen host would hold one of the few threads
    /// that serve all links for ten seconds.
    fn stop_lingering(&self) -> Result<()> {
        let info = self.session.info();
        let listener = info.link_events_listener().callback(|event| {
            let ends = [event.link().src(), event.link().dst()];
            let ends = ends.map(|locator| locator.address().as_str().parse());
            if let (SampleKind::Put, [Ok(local), Ok(remote)]) = (event.kind(), ends) {
                sys::foreign::stop_lingering(local, remote);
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

    pub(super) fn sender(&self) -> Sender {
        Sender(self.session.downgrade())
    }

    /// Calls `receive`, which must not block, with everything that is sent to `key`.
    pub(super) fn receive(
        &self,
        key: Key,
        receive: impl Fn(&[u8]) + Send + Sync + 'static,
    ) -> Result<()> {
        let subscriber = self.session.declare_subscriber(key);
        let subscriber = subscriber.callback(move |sample| receive(&sample.payload().to_bytes()));
        subscriber.background().wait().map_err(failed)
    }

    /// Shows `key` to all who watch for it, as long as they can reach this session.
    pub(super) fn announce(&mut self, key: Key) -> Result<()> {
        self.token = Some(self.session.liveliness().declare_token(key).wait().map_err(failed)?);
        Ok(())
    }

    /// Tells `changed` of each announced key that matches `pattern`, and whether it is still there.
    pub(super) fn watch(
        &self,
        pattern: Key,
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
    pub(super) fn announced(&self, pattern: Key) -> Result<Vec<String>> {
        let replies = self.session.liveliness().get(pattern).timeout(HANDSHAKE).wait();
        let samples = replies.map_err(failed)?.into_iter().flat_map(|reply| reply.into_result());
        Ok(samples.map(|sample| sample.key_expr().to_string()).collect())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let limit = self.lease.min(HANDSHAKE);
        let closed = self.session.close().timeout(limit).wait();
        if let Err(error) = closed.and(self.runtime.close().timeout(limit).wait()) {
            log::debug!("the network session did not close cleanly: {error}");
        }
    }
}

impl Sender {
    /// Queues `bytes`. It waits only while the link's queue is full, for half a lease at most.
    pub(super) fn send(&self, key: &Key, bytes: Vec<u8>) {
        let put = self.0.put(key, bytes).allowed_destination(Locality::Remote);
        // Zenoh does not report every loss, so the receiver has to notice them all anyway.
        _ = put.congestion_control(CongestionControl::Block).wait();
    }
}

pub(super) fn key(text: String) -> Key {
    Key::try_from(text).expect("our keys hold only words and hexadecimal digits")
}

fn config(
    settings: &Settings,
    mode: Mode,
    listen: &[Endpoint],
    connect: &[Endpoint],
    dictionary: &PipeReader,
) -> Result<zenoh::Config> {
    let spell = |all: &[Endpoint]| all.iter().map(Endpoint::for_zenoh).collect::<Vec<_>>();
    let (lease, handshake) = (settings.lease, settings.lease.max(HANDSHAKE).as_millis());
    let (user, password) = settings.password.clone().unzip();
    let dictionary = user.as_ref().map(|_| format!("/proc/self/fd/{}", dictionary.as_raw_fd()));
    let (certificate, key) = settings.identity.clone().unzip();
    let config = json!({
        "mode": if mode == Mode::Client { "client" } else { "peer" },
        "listen": { "endpoints": spell(listen) },
        // One attempt whose failure counts: by default a peer with a wrong password opens happily.
        "connect": {
            "endpoints": spell(connect), "timeout_ms": 0, "exit_on_failure": true,
            "retry": { "period_init_ms": 100, "period_max_ms": 1000 },
        },
        "open": { "return_conditions": { "connect_scouted": false } },
        "scouting": {
            "multicast": { "enabled": false },
            // Routers want to hear who is connected to whom, but we dial nobody on hearsay.
            "gossip": { "target": ["router"], "autoconnect": [] },
        },
        "transport": {
            "unicast": { "open_timeout": handshake, "accept_timeout": handshake },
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
        .map_err(|_| Error::new(ErrorKind::Config, "Zenoh does not accept these endpoints"))
}

/// Keeps other users from a socket file, and our children from holding its lock.
fn make_private(Endpoint { address, .. }: &Endpoint) -> io::Result<()> {
    sys::foreign::keep_from_children(Path::new(&format!("{address}.lock")));
    fs::set_permissions(address, fs::Permissions::from_mode(0o600))
}

/// Zenoh reads the passwords that it accepts from a file. A pipe keeps them off the disk.
fn dictionary(settings: &Settings) -> io::Result<PipeReader> {
    let (reader, mut writer) = io::pipe()?;
    if let Some((user, secret)) = &settings.password {
        writeln!(writer, "{user}:{secret}")?;
    }
    Ok(reader)
}

fn failed(error: impl ToString) -> Error {
    Error::new(ErrorKind::Unreachable, format!("cannot join the network: {}", tidy(&error)))
}

fn refused(endpoints: &[Endpoint], why: &str) -> Error {
    let why = match why {
        _ if why.contains("Received a close message") => "it refused us",
        _ if why.contains("Unable to connect to any") => "it did not answer",
        _ => why.split(": TransportLinkUnicast").next().unwrap_or(why),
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
fn tidy(error: &impl ToString) -> String {
    let mut text = error.to_string();
    while let Some((start, line)) =
        text.find(".rs:").and_then(|file| Some((text[..file].rfind(" at ")?, file + 4)))
    {
        let rest = text[line..].trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        text = format!("{}{rest}", &text[..start]);
    }
    text
}
