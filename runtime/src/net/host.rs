//! Runs workers for other machines.

use super::circuit::{Circuit, CircuitHandler, URGENT, WINDOW};
use super::exchange::{Exchange, ExchangeConfig, PartyRole, spawn};
use super::network::Network;
use super::nursery::Nursery;
use super::parcel::{LARGEST_MESSAGE, Parcel};
use super::protocol::{Command, HostInfo, HostMessage, RemoteOrder, Start, version};
use super::relay::{Caller, Relay};
use crate::api::interface_of;
use crate::deadline::Deadline;
use crate::launch::{Exit, InChild, LaunchConfig, Launcher, LinkEvent};
use crate::monitor::on_monitor_thread;
use crate::sync::lock;
use crate::sys::Stack;
use crate::wait::Signal;
use crate::wire::{Codec, Frame};
use crate::{Error, ErrorKind, Result, Spec, Worker};
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Offers worker types to every [`Remote`](super::Remote) that its network lets in.
///
/// Each worker runs in a child process of the host, built by one of the type's own constructors.
/// When a remote is lost, its workers are killed.
///
/// It takes up to 1,000 connections, of which 500 may be in the midst of being set up. A TLS connection
/// takes three descriptors at each end. A malformed message ends only the conversation that it came in.
///
/// ```
/// use procworker::net::{Host, Network, Remote};
/// use procworker::worker;
///
/// #[worker]
/// struct Counter(u64);
///
/// #[worker]
/// impl Counter {
///     pub fn new(start: u64) -> Self { Self(start) }
///     pub fn next(&mut self) -> u64 { self.0 += 1; self.0 }
/// }
///
/// let host = Host::new(Network::new().listen("tcp://127.0.0.1:0")).offer::<Counter>().start()?;
///
/// let remote = Remote::connect(Network::new().connect(&host.endpoints()[0]))?;
/// let counter = CounterProxy::new(41).on(&remote).spawn()?;
/// assert_eq!((counter.next()?, host.workers()), (42, 1));
/// # Ok::<(), procworker::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "nothing is served until `start` is called"]
pub struct Host {
    network: Network,
    info: HostInfo,
    /// The launch config of each offer, in the same order. A `Start` fills in the rest.
    configs: Vec<LaunchConfig>,
}

/// A running [`Host`]. Dropping it kills its workers and frees its endpoints.
///
/// The drop returns once both are done. Only in a waker that the library's own thread calls does it
/// return at once, and leave them to the background.
///
/// ```
/// use procworker::net::{Host, Network};
/// # #[procworker::worker] struct Env;
/// # #[procworker::worker] impl Env { pub fn new() -> Self { Self } }
///
/// let host = Host::new(Network::new().listen("tcp://127.0.0.1:0")).offer::<Env>().start()?;
/// assert!(host.endpoints()[0].starts_with("tcp://127.0.0.1:"));
/// assert_eq!(host.workers(), 0);
/// # Ok::<(), procworker::Error>(())
/// ```
#[must_use = "the host serves only until this is dropped"]
pub struct HostHandle {
    state: Arc<HostState>,
    exchange: Exchange,
}

struct HostState {
    host: Host,
    /// Keyed by circuit id. A lost client stays until its workers have exited.
    clients: Mutex<HashMap<u64, Client>>,
    changed: Signal,
}

struct Client {
    circuit: Arc<Circuit>,
    workers: HashMap<u64, Arc<Relay>>,
}

impl Host {
    /// A host that offers nothing yet.
    pub fn new(network: Network) -> Self {
        let info = HostInfo {
            max_workers: 256,
            max_message: LARGEST_MESSAGE,
            can_fork: InChild.can_fork(),
            offers: Vec::new(),
        };
        Self { network, info, configs: Vec::new() }
    }

    /// Lets remotes start `W` through its constructors.
    pub fn offer<W: Worker + ?Sized>(mut self) -> Self {
        let recipe = Spec::<W>::generated_recipe();
        let spec = Spec::<W>::from_recipe(W::NAME, recipe, Codec::BetweenBuilds, &());
        self.configs.push(spec.options.launch);
        self.info.offers.push(interface_of::<W>());
        self
    }

    /// Sets how many workers may run at once, for all remotes together. A template counts as one. The
    /// default is 256.
    ///
    /// A new worker goes to the host that uses the smallest share of its limit.
    pub fn max_workers(mut self, workers: usize) -> Self {
        self.info.max_workers = workers;
        self
    }

    /// Sets the size of the largest arguments or result, up to the default of 1 GiB.
    ///
    /// The choice of a host ignores this, so give all hosts the same.
    pub fn max_message(mut self, bytes: usize) -> Self {
        self.info.max_message = bytes;
        self
    }

    /// Begins to serve, in the background.
    ///
    /// # Errors
    /// [`Config`](ErrorKind::Config) if an option makes no sense or an endpoint is in use, and
    /// [`Unreachable`](ErrorKind::Unreachable) if one to connect to does not let us in.
    pub fn start(self) -> Result<HostHandle> {
        self.check().map_err(Error::config)?;
        let settings = self.network.0.clone();
        let limit = Parcel::limit_for(self.info.max_message);
        let state =
            Arc::new(HostState { host: self, clients: Mutex::default(), changed: Signal::new() });
        let shared = state.clone();
        let exchange = Exchange::open(ExchangeConfig {
            settings,
            role: PartyRole::Host,
            limit,
            window: WINDOW,
            on_open: Box::new(move |circuit| shared.on_open(circuit)),
        })?;
        // Only this build can resolve a worker's stack. Load the symbols now, so errors come fast.
        spawn("procworker-symbols", || Stack::current().render())?;
        Ok(HostHandle { state, exchange })
    }

    fn check(&self) -> Result<(), String> {
        let HostInfo { max_workers, max_message, offers, .. } = &self.info;
        let is_taken = |name| offers.iter().filter(|offer| offer.name == name).count() > 1;
        if offers.is_empty() {
            Err("the host offers nothing; call `offer`".into())
        } else if let Some(offer) = offers.iter().find(|offer| is_taken(offer.name.as_str())) {
            Err(format!("the host offers two types named `{}`", offer.name))
        } else if *max_workers == 0 || *max_message > LARGEST_MESSAGE {
            Err("`max_workers` must be at least 1, and `max_message` at most 1 GiB".into())
        } else {
            self.network.0.check_has_endpoint()
        }
    }

    fn config(&self, start: Start) -> Result<LaunchConfig> {
        let Start {
            offer,
            lineage,
            fork: _,
            name,
            life,
            max_message,
            on_panic,
            memory_limit,
            sandbox,
            output,
            separates_calls: _,
            logs,
            cpus,
            recycle_above,
            save_every,
        } = start;
        let Some(index) = self.info.offers.iter().position(|offered| offered.name == offer) else {
            let cause = format!("the host does not offer `{offer}`");
            return Err(Error::new(ErrorKind::Unreachable, cause));
        };
        let mut config =
            LaunchConfig { name: name.into(), memory_limit, output, ..self.configs[index].clone() };
        config.settings.max_message = max_message.min(self.info.max_message);
        config.settings.is_confined = sandbox.is_some();
        config.sandbox = sandbox;
        config.settings.lineage = lineage;
        config.settings.life = life;
        config.settings.on_panic = on_panic;
        config.settings.logs = logs;
        config.settings.cpus = cpus;
        config.settings.recycle_above = recycle_above;
        config.settings.save_every = save_every;
        Ok(config)
    }
}

impl HostHandle {
    /// The endpoints that it listens on, with the ports that were actually bound.
    #[must_use]
    pub fn endpoints(&self) -> &[String] {
        &self.exchange.endpoints
    }

    /// How many workers it runs.
    #[must_use]
    pub fn workers(&self) -> usize {
        count_workers(&lock(&self.state.clients))
    }

    /// Serves until the process ends.
    pub fn wait(&self) -> ! {
        loop {
            std::thread::park();
        }
    }
}

impl Drop for HostHandle {
    fn drop(&mut self) {
        // Only the monitor can see the workers exit, and a fork has none of the host's threads.
        // The exchange's own drop does what is left to do, without waiting.
        if on_monitor_thread() || self.exchange.is_inherited() {
            return;
        }
        self.exchange.close();
        // Only a process that is stuck in the kernel outlives a kill.
        let deadline = Deadline::after(Duration::from_secs(30));
        let HostState { clients, changed, .. } = &*self.state;
        drop(changed.lock_when(clients, deadline, |clients| count_workers(clients) == 0));
    }
}

impl HostState {
    fn on_open(self: &Arc<Self>, circuit: &Arc<Circuit>) -> Box<dyn CircuitHandler> {
        let mut clients = lock(&self.clients);
        circuit.send(URGENT, version());
        circuit.send(URGENT, Parcel::bare(&HostMessage::Load(count_workers(&clients))));
        circuit.send(URGENT, Parcel::bare(&HostMessage::Welcome(self.host.info.clone())));
        clients.insert(circuit.id, Client { circuit: circuit.clone(), workers: HashMap::new() });
        let nursery = Arc::new(Nursery::new(circuit.id, self.host.info.max_workers));
        Box::new(PeerHandler { state: self.clone(), circuit: circuit.clone(), nursery })
    }

    fn launch(self: &Arc<Self>, peer: &PeerHandler, id: u64, start: Start) -> Result<()> {
        let PeerHandler { circuit, nursery, .. } = peer;
        let separates_calls = start.separates_calls;
        let launcher = match start.fork {
            Some(number) => nursery.take(number)?,
            None => Arc::new(InChild),
        };
        let config = self.host.config(start)?;
        let limit = self.host.info.max_workers;
        let mut clients = lock(&self.clients);
        if count_workers(&clients) >= limit {
            let cause = format!("the host has reached its `max_workers` of {limit}");
            return Err(Error::new(ErrorKind::Unreachable, cause));
        } else if circuit.busy_lanes() / 2 > limit {
            let cause = "the host has yet to deliver the last words of too many earlier workers";
            return Err(Error::new(ErrorKind::Unreachable, cause));
        }
        let state = self.clone();
        let client = circuit.id;
        let caller =
            Caller { circuit: circuit.clone(), id, separates_calls, nursery: nursery.clone() };
        let relay = Relay::start(launcher, config, caller, move || {
            let mut clients = lock(&state.clients);
            if let Some(client) = clients.get_mut(&client) {
                client.workers.remove(&id);
            }
            state.publish_load(&mut clients, client);
        })?;
        let client = Client { circuit: circuit.clone(), workers: HashMap::new() };
        clients.entry(circuit.id).or_insert(client).workers.insert(id, relay);
        self.publish_load(&mut clients, circuit.id);
        Ok(())
    }

    /// Forgets lost clients that have no workers, and sends the load to every client but the one whose circuit
    /// has the id `cause`.
    fn publish_load(&self, clients: &mut HashMap<u64, Client>, cause: u64) {
        clients.retain(|_, client| !(client.circuit.has_ended() && client.workers.is_empty()));
        let total = count_workers(clients);
        for client in clients.values().filter(|client| client.circuit.id != cause) {
            let load = HostMessage::Load(total - client.workers.len());
            client.circuit.send(URGENT, Parcel::bare(&load));
        }
        self.changed.notify_all();
    }
}

fn count_workers(clients: &HashMap<u64, Client>) -> usize {
    clients.values().map(|client| client.workers.len()).sum()
}

/// Handles the commands of one remote.
struct PeerHandler {
    state: Arc<HostState>,
    circuit: Arc<Circuit>,
    nursery: Arc<Nursery>,
}

impl CircuitHandler for PeerHandler {
    fn receive(&mut self, parcel: Parcel) -> Result<(), String> {
        let (command, packet) = parcel.decode()?;
        let id = Command::worker(&command);
        let clients = lock(&self.state.clients);
        let relay =
            clients.get(&self.circuit.id).and_then(|client| client.workers.get(&id)).cloned();
        drop(clients);
        match (command, relay) {
            (Command::Start(..), Some(_)) => return Err("it starts a worker that runs".into()),
            (Command::Start(_, start), None) => {
                if let Err(error) = self.state.launch(self, id, start) {
                    let exit = LinkEvent::Exit(Exit::new(error.into(), Some(0)));
                    self.circuit.send(URGENT, Parcel::bare(&HostMessage::Event(id, exit)));
                }
            }
            (Command::Frame(_, header), Some(relay)) => {
                relay.send(Frame::from_parts(header, packet))?
            }
            (Command::Force(_, order), Some(relay)) => relay.force(order),
            (Command::Audit(_), Some(relay)) => relay.audit(),
            (Command::Pause(_, is_paused), Some(relay)) => relay.set_paused(is_paused),
            (Command::Levels(_, levels), Some(relay)) => relay.set_levels(levels),
            // The worker has exited, and the remote has yet to receive that event.
            (_, None) => {}
        }
        Ok(())
    }

    fn ended(self: Box<Self>, why: &Error) {
        let mut clients = lock(&self.state.clients);
        let orphans: Vec<_> = match clients.get(&self.circuit.id) {
            Some(client) => client.workers.values().cloned().collect(),
            None => Vec::new(),
        };
        self.state.publish_load(&mut clients, self.circuit.id);
        drop(clients);
        if !orphans.is_empty() {
            log::warn!("killing the {} worker(s) of a remote: {why}", orphans.len());
        }
        for relay in &orphans {
            relay.force(RemoteOrder::Kill);
        }
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let HostInfo { max_workers, max_message, offers, .. } = &self.info;
        f.debug_struct("Host")
            .field("network", &self.network)
            .field("offers", &offers.iter().map(|offer| &offer.name).collect::<Vec<_>>())
            .field("max_workers", max_workers)
            .field("max_message", max_message)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for HostHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostHandle")
            .field("endpoints", &self.endpoints())
            .field("workers", &self.workers())
            .finish()
    }
}
