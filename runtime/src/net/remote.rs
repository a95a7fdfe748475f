//! A connection to hosts, and the choice of one for each worker.

use super::LARGEST_MESSAGE;
use super::circuit::{Circuit, Listener, WINDOW};
use super::exchange::{Exchange, Options, Role};
use super::network::Network;
use super::parcel::Parcel;
use super::protocol::{Interface, Report, Terms, other_version};
use super::session::HANDSHAKE;
use super::tunnel::{Item, Mailbox, Tunnel};
use crate::deadline::Deadline;
use crate::launch::{Exit, LaunchConfig, Launcher, Link, LinkEvent};
use crate::monitor::Watch;
use crate::sync::lock;
use crate::wait::Signal;
use crate::wire::{Fault, Frame};
use crate::{Error, ErrorKind, Result, Spec, Worker};
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::{Arc, Mutex};

/// A connection to one or more [`Host`](super::Host)s, for [`Spec::on`].
///
/// It stays open as long as a clone of it, or a spec or worker that uses it, is there. Hosts that
/// appear or come back later are used too.
///
/// ```
/// use procworker::net::{Host, Network, Remote};
/// # #[procworker::worker] struct Env;
/// # #[procworker::worker] impl Env { pub fn new() -> Self { Self } }
///
/// let start = || Host::new(Network::new().listen("tcp://127.0.0.1:0")).offer::<Env>().start();
/// let (one, other) = (start()?, start()?);
/// let network = Network::new().connect(&one.endpoints()[0]).connect(&other.endpoints()[0]);
/// let remote = Remote::connect(network)?;
///
/// let envs = procworker::Supervisor::spawn(vec![EnvProxy::new().on(&remote); 4])?;
/// assert!(remote.hosts().iter().map(|host| host.workers).eq([2, 2]));
/// # Ok::<(), procworker::Error>(())
/// ```
#[derive(Clone)]
pub struct Remote {
    fleet: Arc<Fleet>,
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
struct Fleet {
    state: Mutex<State>,
    changed: Signal,
}

#[derive(Default)]
struct State {
    /// By circuit.
    hosts: BTreeMap<u64, Entry>,
    next_worker: u64,
    last_loss: Option<Error>,
}

struct Entry {
    circuit: Arc<Circuit>,
    /// How its version differs, if it does. Then nothing else that it says is read.
    other_version: Option<String>,
    terms: Option<Terms>,
    /// Ours until the host has reported their exit, and how many others have.
    workers: HashMap<u64, Arc<Mailbox>>,
    others: usize,
}

impl Remote {
    /// Connects, and returns once the hosts behind the endpoints have said what they offer.
    ///
    /// Behind a router there may be none yet, and that is no error.
    ///
    /// # Errors
    /// [`Unreachable`](ErrorKind::Unreachable) if an endpoint does not answer or refuses us,
    /// [`Protocol`](ErrorKind::Protocol) if every host has another minor version of procworker, and
    /// [`Config`](ErrorKind::Config) if `network` makes no sense.
    pub fn connect(network: Network) -> Result<Self> {
        let (settings, fleet) = (network.0, Arc::new(Fleet::default()));
        settings.check_has_endpoint().map_err(|mistake| Error::new(ErrorKind::Config, mistake))?;
        let (greeter, limit) = (fleet.clone(), Parcel::limit_for(LARGEST_MESSAGE));
        let greet = Box::new(move |circuit: &_| greeter.greet(circuit));
        let exchange =
            Exchange::open(Options { settings, role: Role::Remote, limit, window: WINDOW, greet })?;

        let state = fleet.changed.lock_when(&fleet.state, Deadline::after(HANDSHAKE), |state| {
            state.usable().count() + state.other_versions().count() >= exchange.hosts
        });
        if exchange.hosts > 0 && state.usable().next().is_none() {
            return Err(state.none_reachable());
        }
        drop(state);
        Ok(Self { fleet, _exchange: Arc::new(exchange) })
    }

    /// The hosts that can be reached now.
    #[must_use]
    pub fn hosts(&self) -> Vec<HostStatus> {
        let status = |(host, terms): (&Entry, &Terms)| HostStatus {
            offers: terms.offers.iter().map(|offer| offer.name.clone()).collect(),
            workers: host.load(),
            max_workers: terms.max_workers,
        };
        lock(&self.fleet.state).usable().map(status).collect()
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Remote").field("hosts", &self.hosts()).finish()
    }
}

impl<W: Worker + ?Sized> Spec<W> {
    /// Runs the worker on the least loaded host of `remote` that offers its type. A restart chooses
    /// again. [`Host`](super::Host) has an example.
    ///
    /// Starting fails with [`Unreachable`](ErrorKind::Unreachable) if there is no such host or all
    /// are full, with [`Protocol`](ErrorKind::Protocol) if their methods differ from ours, and with
    /// [`Config`](ErrorKind::Config) for `from_fn`, `from_value`, `env` and `current_dir`.
    pub fn on(mut self, remote: &Remote) -> Self {
        let interface = Interface::of::<W>();
        self.options.launcher = Arc::new(OnHost { remote: remote.clone(), interface });
        self
    }
}

struct OnHost {
    remote: Remote,
    interface: Interface,
}

impl fmt::Debug for OnHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.remote.fmt(f)
    }
}

impl Launcher for OnHost {
    fn launch(&self, config: &LaunchConfig, watch: Watch) -> Result<Box<dyn Link>> {
        let options = [
            ("`from_fn` or `from_value`", config.constructor.is_none()),
            ("`env`", !config.env.is_empty()),
            ("`current_dir`", config.current_dir.is_some()),
        ];
        if let Some((option, _)) = options.into_iter().find(|(_, used)| *used) {
            let cause = format!("a host takes no {option}; pass the values to a constructor");
            return Err(Error::new(ErrorKind::Config, cause));
        }
        let mailbox = Arc::new(Mailbox::new(watch));
        let mut state = lock(&self.remote.fleet.state);
        let (circuit, max_message) = state.choose(&self.interface)?;
        let id = state.next_worker;
        state.next_worker += 1;
        state
            .hosts
            .get_mut(&circuit.id)
            .expect("it was chosen")
            .workers
            .insert(id, mailbox.clone());
        drop(state);
        Ok(Box::new(Tunnel::open(circuit, id, mailbox, max_message, &self.interface.name, config)))
    }

    fn shares_output(&self) -> bool {
        false
    }
}

impl State {
    fn usable(&self) -> impl Iterator<Item = (&Entry, &Terms)> {
        let open = self.hosts.values().filter(|host| !host.circuit.has_ended());
        open.filter_map(|host| Some((host, host.terms.as_ref()?)))
    }

    fn other_versions(&self) -> impl Iterator<Item = Error> {
        let differences = self.hosts.values().filter_map(|host| host.other_version.as_ref());
        differences.map(|it| Error::new(ErrorKind::Protocol, format!("a host {it}")))
    }

    /// The circuit to the best host, and its largest message.
    fn choose(&self, wanted: &Interface) -> Result<(Arc<Circuit>, usize)> {
        let (name, mut mismatch) = (&wanted.name, None);
        let fit = self.usable().filter(|(_, terms)| {
            let Some(offer) = terms.offers.iter().find(|it| it.name == *name) else { return false };
            wanted.difference(offer).map(|difference| mismatch = Some(difference)).is_none()
        });
        // Whether even the best is full is for it to say: our count of others may be stale.
        let share =
            |(host, terms): &(&Entry, &Terms)| host.load() as f64 / terms.max_workers as f64;
        match (fit.min_by(|a, b| share(a).total_cmp(&share(b))), mismatch) {
            (Some((host, terms)), _) => Ok((host.circuit.clone(), terms.max_message)),
            (None, Some(difference)) => {
                let cause = format!("the host runs another build of `{name}`: {difference}");
                Err(Error::new(ErrorKind::Protocol, cause))
            }
            _ if self.usable().next().is_none() => Err(self.none_reachable()),
            _ => Err(self.other_versions().next().unwrap_or_else(|| {
                Error::new(ErrorKind::Unreachable, format!("no host offers `{name}`"))
            })),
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

impl Entry {
    fn load(&self) -> usize {
        self.others.saturating_add(self.workers.len())
    }
}

impl Fleet {
    fn greet(self: &Arc<Self>, circuit: &Arc<Circuit>) -> Box<dyn Listener> {
        let entry = Entry {
            circuit: circuit.clone(),
            other_version: None,
            terms: None,
            workers: HashMap::new(),
            others: 0,
        };
        lock(&self.state).hosts.insert(circuit.id, entry);
        Box::new(PeerHandler { fleet: self.clone(), circuit: circuit.id, is_new: true })
    }
}

/// Hears one host.
struct PeerHandler {
    fleet: Arc<Fleet>,
    circuit: u64,
    is_new: bool,
}

impl Listener for PeerHandler {
    fn receive(&mut self, parcel: Parcel) -> Result<(), String> {
        let mut state = lock(&self.fleet.state);
        let host =
            state.hosts.get_mut(&self.circuit).expect("a host stays until its circuit has ended");
        if std::mem::take(&mut self.is_new) {
            host.other_version = other_version(parcel)?;
            self.fleet.changed.notify_all();
            return Ok(());
        } else if host.other_version.is_some() {
            return Ok(());
        }
        let (report, packet) = parcel.open()?;
        let unknown = "it is about a worker that does not run";
        match report {
            Report::Welcome(terms) => {
                host.terms = Some(terms);
                self.fleet.changed.notify_all();
            }
            Report::Load(others) => host.others = others,
            Report::Frame(id, kind) => {
                host.workers.get(&id).ok_or(unknown)?.post(Item::Frame(Frame::new(kind, packet)))
            }
            Report::Print(id, stream) => {
                host.workers.get(&id).ok_or(unknown)?.post(Item::Lines(stream, packet))
            }
            Report::Event(id, event @ LinkEvent::Exit(_)) => {
                host.workers.remove(&id).ok_or(unknown)?.tell(event)
            }
            Report::Event(id, event) => host.workers.get(&id).ok_or(unknown)?.tell(event),
        }
        Ok(())
    }

    fn ended(self: Box<Self>, why: &Error) {
        let mut state = lock(&self.fleet.state);
        let kind =
            if why.kind() == ErrorKind::Protocol { why.kind() } else { ErrorKind::Unreachable };
        state.last_loss = Some(Error::new(kind, why.cause()));
        let fault = Fault::new(kind, format!("its host was lost: {why}"));
        for mailbox in
            state.hosts.remove(&self.circuit).into_iter().flat_map(|it| it.workers.into_values())
        {
            mailbox.tell(LinkEvent::Exit(Exit { fault: fault.clone(), taken: None }));
        }
    }
}

#[test]
fn a_later_version_is_named_whatever_else_it_says() {
    let (fleet, circuit) = (Arc::new(Fleet::default()), super::circuit::tests::unheard());
    let mut handler = fleet.greet(&circuit);
    handler.receive(Parcel::bare(&"99.0")).unwrap();
    handler.receive(Parcel::bare(&[u64::MAX; 3])).unwrap();
    let error = lock(&fleet.state).none_reachable();
    assert_eq!(error.kind(), ErrorKind::Protocol);
    assert!(error.to_string().contains("a host has procworker 99.0"), "{error}");
}
