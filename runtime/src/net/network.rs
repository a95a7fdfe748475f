//! The options with which a process joins the network: endpoints, credentials and the lease.

use super::endpoint::{Endpoint, Scheme, without_secrets};
use super::session::HANDSHAKE;
use crate::sys::net::CAN_TELL_USERS;
use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

/// Where to listen, whom to connect to, and how to prove who you are.
///
/// Nothing listens or multicasts unless told to. With neither a password nor certificates, it talks
/// only to the same user on the same machine. Mistakes give a
/// [`Config`](crate::ErrorKind::Config) error on first use. `Debug` leaves the password out.
///
/// ```
/// use procworker::ErrorKind;
/// use procworker::net::{Network, Remote};
///
/// let network = Network::new().connect("127.0.0.1:7447").password("trainer", "sesame");
/// assert!(!format!("{network:?}").contains("sesame"));
/// assert_eq!(Remote::connect(network).unwrap_err().kind(), ErrorKind::Config); // no `tcp://`
/// ```
#[derive(Clone, PartialEq, Eq)]
#[must_use]
pub struct Network(pub(super) NetworkConfig);

/// A separate type, so that the public [`Network`] has no `Serialize` that reveals the password.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct NetworkConfig {
    pub(super) listen: Vec<String>,
    pub(super) connect: Vec<String>,
    pub(super) password: Option<(String, String)>,
    pub(super) authority: Option<PathBuf>,
    /// A certificate and its key.
    pub(super) identity: Option<(PathBuf, PathBuf)>,
    pub(super) lease: Duration,
    insecure: bool,
}

/// The endpoints of a [`NetworkConfig`] that has been checked.
#[derive(Debug)]
pub(super) struct Endpoints {
    pub(super) listen: Vec<Endpoint>,
    pub(super) connect: Vec<Endpoint>,
}

/// The PEM files for `tls://` endpoints.
///
/// They are read for each connection, so a renewed certificate needs no restart. A connection closes
/// when the other side's certificate expires. While the files make no sense, as when a new certificate
/// lies beside the old key, the earlier ones stay in use.
///
/// The side that connects checks the other's certificate against the endpoint's host name. Both
/// sides trust only the authority that is given here. With none, the side that connects trusts the
/// public web authorities.
///
/// ```
/// use procworker::net::{Network, Remote, Tls};
///
/// let tls = Tls::mutual("no-such-ca.pem", "client.pem", "client.key");
/// let error = Remote::connect(Network::new().connect("tls://localhost:7447").tls(tls));
/// assert!(error.unwrap_err().to_string().contains("cannot read `no-such-ca.pem`"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Tls {
    authority: Option<PathBuf>,
    identity: Option<(PathBuf, PathBuf)>,
}

pub(super) const LEASES: RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(24 * 3600);

/// Zenoh reads the user and password from a pipe, and both must fit in the smallest pipe buffer.
const LONGEST_CREDENTIAL: usize = 1024;

impl Network {
    /// No endpoints, no credentials and a lease of 3 seconds.
    pub fn new() -> Self {
        Self(NetworkConfig {
            listen: Vec::new(),
            connect: Vec::new(),
            password: None,
            authority: None,
            identity: None,
            lease: Duration::from_secs(3),
            insecure: false,
        })
    }

    /// Also listens on `tcp://host:port`, `tls://host:port` or `ipc://path`. Port 0 takes any free
    /// one. Zenoh's spelling, such as `tcp/host:port`, works too.
    ///
    /// An IPv6 address goes in brackets, as in `tls://[::1]:7447`. The path of an `ipc://` endpoint may
    /// have 107 bytes, or 103 on macOS and FreeBSD, and its file has the mode 0600. A host that a signal
    /// ends leaves that and `path.lock` behind, and the next host on that path takes them over.
    pub fn listen(mut self, endpoint: impl Into<String>) -> Self {
        self.0.listen.push(endpoint.into());
        self
    }

    /// Also connects to a host or a Zenoh router. It must answer at the start; after that, a lost
    /// connection is made again as soon as it can be.
    pub fn connect(mut self, endpoint: impl Into<String>) -> Self {
        self.0.connect.push(endpoint.into());
        self
    }

    /// Demands this user and password of whoever connects, and gives them when connecting.
    ///
    /// Hosts, remotes and nodes also prove the password to each other, whichever of them connected.
    /// Only one that listens nowhere and connects by `tls://` alone asks for no such proof, since a
    /// certificate tells it who answers.
    ///
    /// The password is never sent, but only [`tls`](Self::tls) encrypts the traffic.
    ///
    /// The user and the secret may each have 1 to 1,024 bytes. The secret stays out of errors, logs,
    /// command lines and files.
    pub fn password(mut self, user: impl Into<String>, secret: impl Into<String>) -> Self {
        self.0.password = Some((user.into(), secret.into()));
        self
    }

    /// Sets the certificates for `tls://` endpoints.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.0.authority = tls.authority;
        self.0.identity = tls.identity;
        self
    }

    /// Sets how long the other side may be silent before it counts as lost, from 100 ms to a day.
    ///
    /// A long call or a slow handler does not count as silence: a separate thread sends heartbeats.
    ///
    /// Setting a connection up may take 5 s, or the lease if that is longer.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.0.lease = lease;
        self
    }

    /// Talks to anybody, on any machine and as any user, where no password or certificate says who
    /// that is. A password is then still demanded of whoever connects, but not of whoever answers.
    pub fn insecure(mut self) -> Self {
        self.0.insecure = true;
        self
    }
}

impl Default for Network {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let NetworkConfig { listen, connect, password, authority, identity, lease, insecure } =
            &self.0;
        let shown = |endpoints: &[String]| -> Vec<_> {
            endpoints.iter().map(|text| without_secrets(text)).collect()
        };
        f.debug_struct("Network")
            .field("listen", &shown(listen))
            .field("connect", &shown(connect))
            .field("user", &password.as_ref().map(|(user, _)| user))
            .field("authority", authority)
            .field("identity", identity)
            .field("lease", lease)
            .field("insecure", insecure)
            .finish_non_exhaustive()
    }
}

impl Tls {
    /// For either side: shows `certificate`, and demands one that `authority` has signed.
    pub fn mutual(
        authority: impl Into<PathBuf>,
        certificate: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> Self {
        Self { authority: Some(authority.into()), ..Self::server(certificate, key) }
    }

    /// For a listener that shows `certificate` and asks for none. Add a password to keep others out.
    pub fn server(certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { authority: None, identity: Some((certificate.into(), key.into())) }
    }

    /// For connecting without a certificate, to a listener whose certificate `authority` signed.
    pub fn client(authority: impl Into<PathBuf>) -> Self {
        Self { authority: Some(authority.into()), identity: None }
    }
}

impl NetworkConfig {
    pub(super) fn is_mutual(&self) -> bool {
        self.authority.is_some() && self.identity.is_some()
    }

    /// Whether a link that no certificate vouches for must lead to this user on this machine.
    pub(super) fn admits_only_own_user(&self) -> bool {
        self.password.is_none() && !self.insecure
    }

    /// Whether every other party must prove that it has our password.
    ///
    /// A certificate shows who answers at a `tls://` endpoint. If that is a router, it decides whom
    /// it lets in, and may give each a password of its own.
    pub(super) fn demands_proof(&self) -> bool {
        let is_tls = |text: &String| Endpoint::parse(text).is_ok_and(|to| to.scheme == Scheme::Tls);
        let knows_who_answers = self.listen.is_empty() && self.connect.iter().all(is_tls);
        !knows_who_answers && !self.insecure
    }

    /// The time allowed for setting up a connection.
    pub(super) fn handshake_limit(&self) -> Duration {
        self.lease.max(HANDSHAKE)
    }

    /// The time allowed for each step of closing in order.
    pub(super) fn closing_limit(&self) -> Duration {
        self.lease.min(HANDSHAKE)
    }

    pub(super) fn check_has_endpoint(&self) -> Result<(), String> {
        if self.listen.is_empty() && self.connect.is_empty() {
            return Err("the network has no endpoint; call `listen` or `connect`".into());
        }
        Ok(())
    }

    /// Checks every option, and parses the endpoints.
    pub(super) fn check(&self) -> Result<Endpoints> {
        let parse = |all: &[String]| -> Result<Vec<_>> {
            all.iter().map(|text| Endpoint::parse(text)).collect()
        };
        let listen = parse(&self.listen)?;
        let connect = parse(&self.connect)?;
        match self.find_mistake(&listen, &connect) {
            Some(mistake) => Err(Error::config(mistake)),
            None => Ok(Endpoints { listen, connect }),
        }
    }

    fn find_mistake(&self, listen: &[Endpoint], connect: &[Endpoint]) -> Option<String> {
        if !LEASES.contains(&self.lease) {
            return Some(format!("a lease of {:?} is not between 100 ms and a day", self.lease));
        }
        if let Some((user, secret)) = &self.password {
            // Zenoh reads `user:password` lines and trims both halves.
            let is_valid = |text: &str| {
                (1..=LONGEST_CREDENTIAL).contains(&text.len())
                    && text == text.trim()
                    && !text.contains(char::is_control)
            };
            let rule = "must not be empty, be over 1024 bytes, start or end with a space, \
                        or hold a line break or other control character";
            if !is_valid(user) || user.contains(':') {
                return Some(format!("the user name {rule}, or a `:`"));
            } else if !is_valid(secret) {
                return Some(format!("the password {rule}"));
            }
        }

        let identity = self.identity.iter().flat_map(|(certificate, key)| [certificate, key]);
        for path in self.authority.iter().chain(identity) {
            if let Err(error) = std::fs::File::open(path) {
                return Some(format!("cannot read `{}`: {error}", path.display()));
            } else if listen.iter().chain(connect).all(|endpoint| endpoint.scheme != Scheme::Tls) {
                return Some("certificates are set, but no endpoint starts with `tls://`".into());
            }
        }

        let mistake = listen.iter().find_map(|endpoint| self.find_listening_mistake(endpoint));
        mistake.or_else(|| connect.iter().find_map(|endpoint| self.find_dialling_mistake(endpoint)))
    }

    fn find_listening_mistake(&self, endpoint: &Endpoint) -> Option<String> {
        let is_tls = endpoint.scheme == Scheme::Tls;
        if is_tls && self.identity.is_none() {
            Some(format!("{endpoint} needs a certificate: use `Tls::mutual` or `Tls::server`"))
        } else if (is_tls && self.is_mutual()) || self.is_safe_without_certificate(endpoint) {
            None
        } else {
            Some(format!(
                "anyone who can reach {endpoint} would be let in: \
                 set a password, use `tls://` with `Tls::mutual`, or say `.insecure()`"
            ))
        }
    }

    fn find_dialling_mistake(&self, endpoint: &Endpoint) -> Option<String> {
        let is_safe = endpoint.scheme == Scheme::Tls || self.is_safe_without_certificate(endpoint);
        (!is_safe).then(|| {
            format!(
                "whoever answers at {endpoint} would be trusted: \
                 set a password, use `tls://`, or say `.insecure()`"
            )
        })
    }

    fn is_safe_without_certificate(&self, endpoint: &Endpoint) -> bool {
        !self.admits_only_own_user()
            || endpoint.scheme == Scheme::Ipc
            || (CAN_TELL_USERS && endpoint.is_local())
    }
}

#[test]
fn a_password_or_saying_insecure_allows_any_address() {
    // `check` opens nothing.
    let listening = Network::new().listen("tcp://0.0.0.0:7447");
    for exposed in [listening, Network::new().connect("tcp://192.0.2.1:7447")] {
        let error = exposed.0.check().unwrap_err();
        assert!(error.cause().contains("set a password"), "{error}");
        exposed.clone().password("a", "b").0.check().unwrap();
        exposed.insecure().0.check().unwrap();
    }
}
