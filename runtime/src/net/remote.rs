//! A connection to hosts, and the choice of one for each worker.

use super::circuit::{Circuit, CircuitHandler, WINDOW};
use super::exchange::{Exchange, ExchangeConfig, PartyRole};
use super::network::Network;
use super::parcel::{LARGEST_MESSAGE, Parcel};
use super::protocol::{ForkTicket, HostInfo, HostMessage, other_version};
use super::session::HANDSHAKE;
use super::tunnel::{Destination, Inbound, Mailbox, Tunnel};
use crate::api::interface_of;
use crate::deadline::Deadline;
use crate::launch::{LaunchConfig, Launcher, Link, LinkEvent};
use crate::monitor::Watch;
use crate::sync::lock;
use crate::wait::Signal;
use crate::wire::{Codec, Corruption, Fault, Frame, Interface, Kind, Method, Packet};
use crate::{Error, ErrorKind, Result, Spec, Worker};
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::{Arc, Mutex};

/// A connection to one or more [`Host`](super::Host)s, for [`Spec::on`].
///
/// It stays open while a clone of it, or a spec or worker that uses it, exists. Hosts that appear
/// or come back later are used too.
///
/// ```
/// use procworker::net::{Host, Network, Remote};
/// # #[procworker::worker] struct Env;
/// # #[procworker::worker] impl Env { pub fn new() -> Self { Self } }
///
/// let start = || Host::new(Network::new().listen("tcp://127.0.0.1:0")).offer::<Env>().start();
/// let one = start()?;
/// let other = start()?;
/// let network = Network::new().connect(&one.endpoints()[0]).connect(&other.endpoints()[0]);
/// let remote = Remote::connect(network)?;
///
/// let envs = procworker::Supervisor::spawn(vec![EnvProxy::new().on(&remote); 4])?;
/// assert!(remote.hosts().iter().map(|host| host.workers).eq([2, 2]));
/// # Ok::<(), procworker::Error>(())
/// ```
#[derive(Clone)]
pub struct Remote {
    table: Arc<HostTable>,
    _exchange: Arc<Exchange>,
}

/// What a [`Remote`] knows of one host.
///
/// ```
/// use procworker::net::{Host, Network, Remote};
/// # #[procworker::worker] struct Env;
/// # #[procworker::worker] impl Env { pub fn new() -> Self { Self } }
///
/// let host = Host::new(Network::new().listen("tcp://127.0.0.1:0")).offer::<Env>().max_workers(8).start()?;
/// let remote = Remote::connect(Network::new().connect(&host.endpoints()[0]))?;
/// let status = remote.hosts().remove(0);
/// assert_eq!(status.offers, ["Env"]);
/// assert_eq!((status.workers, status.max_workers), (0, 8));
/// # Ok::<(), procworker::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostStatus {
    /// The names of the types that it offers.
    pub offers: Vec<String>,
    /// How many workers it runs, for this remote and others.
    pub workers: usize,
    /// How many it may run.
    pub max_workers: usize,
}

#[derive(Default)]
struct HostTable {
    state: Mutex<RemoteState>,
    changed: Signal,
}

#[derive(Default)]
struct RemoteState {
    /// Keyed by circuit id.
    hosts: BTreeMap<u64, HostEntry>,
    next_worker: u64,
    last_loss: Option<Error>,
}

struct HostEntry {
    circuit: Arc<Circuit>,
    /// Describes the mismatch if the host has another version. Its later parcels are then ignored.
    other_version: Option<String>,
    info: Option<HostInfo>,
    /// Our workers, each until the host reports its exit.
    workers: HashMap<u64, Arc<Mailbox>>,
    /// How many workers the host runs for other remotes.
    others: usize,
}

impl Remote {
    /// Connects, and returns once the hosts behind the endpoints have said what they offer. It waits for
    /// the offers for at most 5 s.
    ///
    /// Behind a router there may be none yet, and that is no error.
    ///
    /// # Errors
    /// [`Unreachable`](ErrorKind::Unreachable) if an endpoint does not answer or refuses us,
    /// [`Protocol`](ErrorKind::Protocol) if every host has another minor version of procworker, and
    /// [`Config`](ErrorKind::Config) if `network` makes no sense.
    pub fn connect(network: Network) -> Result<Self> {
        let settings = network.0;
        settings.check_has_endpoint().map_err(Error::config)?;
        let table = Arc::new(HostTable::default());
        let shared = table.clone();
        let exchange = Exchange::open(ExchangeConfig {
            settings,
            role: PartyRole::Remote,
            limit: Parcel::limit_for(LARGEST_MESSAGE),
            window: WINDOW,
            on_open: Box::new(move |circuit| shared.on_open(circuit)),
        })?;

        let state = table.changed.lock_when(&table.state, Deadline::after(HANDSHAKE), |state| {
            state.usable().count() + state.other_versions().count() >= exchange.hosts
        });
        if exchange.hosts > 0 && state.usable().next().is_none() {
            return Err(state.none_reachable());
        }
        drop(state);
        Ok(Self { table, _exchange: Arc::new(exchange) })
    }

    /// The hosts that can be reached now.
    #[must_use]
    pub fn hosts(&self) -> Vec<HostStatus> {
        let status = |(host, info): (&HostEntry, &HostInfo)| HostStatus {
            offers: info.offers.iter().map(|offer| offer.name.clone()).collect(),
            workers: host.load(),
            max_workers: info.max_workers,
        };
        lock(&self.table.state).usable().map(status).collect()
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Remote").field("hosts", &self.hosts()).finish()
    }
}

impl<W: Worker + ?Sized> Spec<W> {
    /// Runs the worker on the least loaded host of `remote` that offers its type. A restart chooses
    /// again, unless it is a fork: that is on the host of its origin. [`Host`](super::Host) has an example.
    ///
    /// Hosts whose build has every method are preferred. A standby is placed as a worker is: it counts
    /// against `max_workers`, and may share its worker's host, and so its fate. About 1 MiB of calls are
    /// sent ahead of the running one, and the rest wait here. Under `Output::Inherit` this process prints
    /// the worker's output, a whole line at a time.
    ///
    /// Starting fails with [`Unreachable`](ErrorKind::Unreachable) if there is no such host or all
    /// are full, with [`Protocol`](ErrorKind::Protocol) if their build lacks the constructor, and with
    /// [`Config`](ErrorKind::Config) for `from_fn`, `from_value`, `program`, `env`, `env_clear` and `current_dir`.
    pub fn on(mut self, remote: &Remote) -> Self {
        let interface = interface_of::<W>();
        self.options.launcher = Arc::new(RemoteLauncher { remote: remote.clone(), interface });
        self.with_codec(Codec::BetweenBuilds)
    }
}

struct RemoteLauncher {
    remote: Remote,
    interface: Interface,
}

impl fmt::Debug for RemoteLauncher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.remote.fmt(f)
    }
}

impl Launcher for RemoteLauncher {
    fn launch(&self, config: &LaunchConfig, watch: Watch) -> Result<Box<dyn Link>> {
        self.start(config, None, watch)
    }

    fn can_fork(&self) -> bool {
        let state = lock(&self.remote.table.state);
        let offers_it =
            |info: &&HostInfo| info.offers.iter().any(|offer| offer.name == self.interface.name);
        state.usable().map(|(_, info)| info).filter(offers_it).all(|info| info.can_fork)
    }

    fn adopt(&self, reply: Packet, config: &LaunchConfig, watch: Watch) -> Result<Box<dyn Link>> {
        let damaged = |_| Error::new(ErrorKind::Protocol, "its host has answered with no fork");
        self.start(config, Some(postcard::from_bytes(&reply.bytes).map_err(damaged)?), watch)
    }

    fn shares_output(&self) -> bool {
        false
    }
}

impl RemoteLauncher {
    fn start(
        &self,
        config: &LaunchConfig,
        fork: Option<ForkTicket>,
        watch: Watch,
    ) -> Result<Box<dyn Link>> {
        let refuse = |option| {
            Error::config(format!("a host takes no {option}; pass the values to a constructor"))
        };
        let constructor =
            config.constructor.ok_or_else(|| refuse("`from_fn`, `from_value` or `program`"))?;
        let options = [
            ("`env`", !config.env.is_empty()),
            ("`env_clear`", config.env_clear),
            ("`current_dir`", config.current_dir.is_some()),
        ];
        if let Some((option, _)) = options.into_iter().find(|(_, used)| *used) {
            return Err(refuse(option));
        }
        let mailbox = Arc::new(Mailbox::new(watch, config.settings.max_message));
        let mut state = lock(&self.remote.table.state);
        let destination = state.choose(&self.interface, constructor, fork)?;
        let id = state.next_worker;
        state.next_worker += 1;
        let host = state.hosts.get_mut(&destination.circuit.id).expect("it was chosen");
        host.workers.insert(id, mailbox.clone());
        drop(state);
        Ok(Box::new(Tunnel::open(destination, id, mailbox, &self.interface.name, config)))
    }
}

impl RemoteState {
    fn usable(&self) -> impl Iterator<Item = (&HostEntry, &HostInfo)> {
        let open = self.hosts.values().filter(|host| !host.circuit.has_ended());
        open.filter_map(|host| Some((host, host.info.as_ref()?)))
    }

    fn other_versions(&self) -> impl Iterator<Item = Error> {
        let differences = self.hosts.values().filter_map(|host| host.other_version.as_ref());
        differences
            .map(|difference| Error::new(ErrorKind::Protocol, format!("a host {difference}")))
    }

    /// Chooses among the hosts that can start `wanted`: one that has most of its methods, and of those the
    /// least loaded. For a `fork`, only the host that has its process will do.
    fn choose(
        &self,
        wanted: &Interface,
        constructor: &Method,
        fork: Option<ForkTicket>,
    ) -> Result<Destination> {
        const PLACE: &str = "the host";
        let mut mismatch = None;
        let mut suitable = Vec::new();
        for (host, info) in self.usable() {
            let Some(offer) = info.offers.iter().find(|offer| offer.name == wanted.name) else {
                continue;
            };
            if fork.as_ref().is_some_and(|fork| fork.circuit != host.circuit.id) {
                continue;
            }
            let destination =
                wanted.find_constructor(constructor, offer, PLACE).and_then(|constructor| {
                    Ok(Destination {
                        circuit: host.circuit.clone(),
                        max_message: info.max_message,
                        constructor,
                        methods: wanted.translate(offer, PLACE)?,
                        fork: fork.as_ref().map(|fork| fork.number),
                    })
                });
            // A host that looks full is not skipped: our count may be stale, so the host decides.
            let load = host.load() as f64 / info.max_workers as f64;
            match destination {
                Ok(destination) => suitable.push((destination, load)),
                Err(error) => mismatch = Some(error),
            }
        }

        // The bits of floats that are not negative have the order of their values.
        let rank =
            |(destination, load): &(Destination, f64)| (destination.methods.gaps(), load.to_bits());
        if let Some((destination, _)) = suitable.into_iter().min_by_key(rank) {
            Ok(destination)
        } else if fork.is_some() {
            Err(Error::new(ErrorKind::Unreachable, "the host of its origin was lost"))
        } else if let Some(mismatch) = mismatch {
            Err(mismatch)
        } else if self.usable().next().is_none() {
            Err(self.none_reachable())
        } else if let Some(error) = self.other_versions().next() {
            Err(error)
        } else {
            Err(Error::new(ErrorKind::Unreachable, format!("no host offers `{}`", wanted.name)))
        }
    }

    fn none_reachable(&self) -> Error {
        if let Some(error) = self.other_versions().next() {
            return error;
        }
        match &self.last_loss {
            Some(why) => Error::new(why.kind(), format!("no host is left: {why}")),
            None => Error::new(ErrorKind::Unreachable, "no host has answered"),
        }
    }
}

impl HostEntry {
    fn load(&self) -> usize {
        self.others.saturating_add(self.workers.len())
    }
}

impl HostTable {
    fn on_open(self: &Arc<Self>, circuit: &Arc<Circuit>) -> Box<dyn CircuitHandler> {
        let entry = HostEntry {
            circuit: circuit.clone(),
            other_version: None,
            info: None,
            workers: HashMap::new(),
            others: 0,
        };
        lock(&self.state).hosts.insert(circuit.id, entry);
        Box::new(PeerHandler { table: self.clone(), circuit: circuit.id, is_new: true })
    }
}

/// Handles the messages of one host.
struct PeerHandler {
    table: Arc<HostTable>,
    circuit: u64,
    is_new: bool,
}

impl CircuitHandler for PeerHandler {
    fn receive(&mut self, parcel: Parcel) -> Result<(), String> {
        let mut state = lock(&self.table.state);
        let host =
            state.hosts.get_mut(&self.circuit).expect("a host stays until its circuit has ended");
        if std::mem::take(&mut self.is_new) {
            host.other_version = other_version(parcel)?;
            self.table.changed.notify_all();
            return Ok(());
        } else if host.other_version.is_some() {
            return Ok(());
        }
        let (message, packet) = parcel.decode()?;
        let unknown = "it is about a worker that does not run";
        match message {
            HostMessage::Welcome(info) => {
                host.info = Some(info);
                self.table.changed.notify_all();
            }
            HostMessage::Load(others) => host.others = others,
            HostMessage::Frame(id, header) => {
                let frame = Frame::from_parts(header, packet);
                let mailbox = match host.workers.get(&id) {
                    Some(mailbox) => mailbox.clone(),
                    // The host sends this frame from another thread than the exit, so it may come after.
                    None if frame.kind == Kind::Withdrawn => return Ok(()),
                    None => return Err(unknown.into()),
                };
                // Copying a piece takes too long to hold up the other hosts for.
                drop(state);
                mailbox.push_frame(frame).map_err(|Corruption(sign)| sign)?;
            }
            HostMessage::Print(id, stream) => {
                host.workers.get(&id).ok_or(unknown)?.push(Inbound::Lines(stream, packet))
            }
            HostMessage::Event(id, event @ LinkEvent::Exit(_)) => {
                host.workers.remove(&id).ok_or(unknown)?.push_event(event)
            }
            // The host sends this event from another thread than the exit, so it may come after.
            HostMessage::Event(id, LinkEvent::NoStack(_)) if !host.workers.contains_key(&id) => {}
            HostMessage::Event(id, event) => {
                host.workers.get(&id).ok_or(unknown)?.push_event(event)
            }
        }
        Ok(())
    }

    fn ended(self: Box<Self>, why: &Error) {
        let mut state = lock(&self.table.state);
        let kind =
            if why.kind() == ErrorKind::Protocol { why.kind() } else { ErrorKind::Unreachable };
        state.last_loss = Some(Error::new(kind, why.cause()));
        let fault = Fault::new(kind, format!("its host was lost: {why}"));
        let Some(host) = state.hosts.remove(&self.circuit) else { return };
        Mailbox::end_all(&Vec::from_iter(host.workers.into_values()), &fault);
    }
}

#[test]
fn a_later_version_is_named_whatever_else_it_says() {
    let table = Arc::new(HostTable::default());
    let mut handler = table.on_open(&super::circuit::tests::unacked_circuit());
    handler.receive(Parcel::bare(&"99.0")).unwrap();
    handler.receive(Parcel::bare(&[u64::MAX; 3])).unwrap();
    let error = lock(&table.state).none_reachable();
    assert_eq!(error.kind(), ErrorKind::Protocol);
    assert!(error.to_string().contains("a host has procworker 99.0"), "{error}");
}
