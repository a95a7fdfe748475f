//! Runs workers for other machines.

use super::LARGEST_MESSAGE;
use super::circuit::{Circuit, Listener, URGENT, WINDOW};
use super::exchange::{Exchange, Options, Role, spawn};
use super::network::Network;
use super::parcel::Parcel;
use super::protocol::{Command, Interface, RemoteOrder, Report, Start, Terms, version};
use super::relay::Relay;
use crate::deadline::Deadline;
use crate::launch::{Exit, LaunchConfig, LinkEvent};
use crate::sync::lock;
use crate::sys::stack::Stack;
use crate::wait::Signal;
use crate::wire::Frame;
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
    terms: Terms,
    /// For each offer, the config that a `Start` fills in.
    configs: Vec<LaunchConfig>,
}

/// A running [`Host`]. Dropping it kills its workers and frees its endpoints.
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
    service: Arc<Service>,
    exchange: Exchange,
}

struct Service {
    host: Host,
    /// By circuit. A lost client stays until its workers are gone.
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
        let (max_workers, max_message) = (256, LARGEST_MESSAGE);
        let terms = Terms { max_workers, max_message, offers: Vec::new() };
        Self { network, terms, configs: Vec::new() }
    }

    /// Lets remotes start `W` through its constructors.
    pub fn offer<W: Worker + ?Sized>(mut self) -> Self {
        let spec = Spec::<W>::from_recipe(W::NAME, Spec::<W>::generated_recipe(), W::CODEC, &());
        self.configs.push(spec.options.launch);
        self.terms.offers.push(Interface::of::<W>());
        self
    }

    /// Sets how many workers may run at once, for all remotes together. The default is 256.
    ///
    /// A new worker goes to the host that uses the smallest share of its limit.
    pub fn max_workers(mut self, workers: usize) -> Self {
        self.terms.max_workers = workers;
        self
    }

    /// Sets the size of the largest arguments or result, up to the default of 1 GiB.
    pub fn max_message(mut self, bytes: usize) -> Self {
        self.terms.max_message = bytes;
        self
    }

    /// Begins to serve, in the background.
    ///
    /// # Errors
    /// [`Config`](ErrorKind::Config) if an option makes no sense or an endpoint is in use, and
    /// [`Unreachable`](ErrorKind::Unreachable) if one to connect to does not let us in.
    pub fn start(self) -> Result<HostHandle> {
        self.check().map_err(|mistake| Error::new(ErrorKind::Config, mistake))?;
        let (settings, limit) = (self.network.0.clone(), Parcel::limit_for(self.terms.max_message));
        let service =
            Arc::new(Service { host: self, clients: Mutex::default(), changed: Signal::default() });
        let greeter = service.clone();
        let greet = Box::new(move |circuit: &_| greeter.greet(circuit));
        let exchange =
            Exchange::open(Options { settings, role: Role::Host, limit, window: WINDOW, greet })?;
        // Only this build can name a worker's frames. Loading the symbols now keeps errors prompt.
        spawn("procworker-symbols", || Stack::current().render())?;
        Ok(HostHandle { service, exchange })
    }

    fn check(&self) -> Result<(), String> {
        let Terms { max_workers, max_message, offers, .. } = &self.terms;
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
        let Start { offer, name, max_message, end_on_panic, memory_limit, output, logs } = start;
        let Some(index) = self.terms.offers.iter().position(|it| it.name == offer) else {
            return Err(Error::new(
                ErrorKind::Unreachable,
                format!("the host does not offer `{offer}`"),
            ));
        };
        let mut config =
            LaunchConfig { name: name.into(), memory_limit, output, ..self.configs[index].clone() };
        config.settings.max_message = max_message.min(self.terms.max_message);
        (config.settings.end_on_panic, config.settings.logs) = (end_on_panic, logs);
        Ok(config)
    }
}

impl HostHandle {
    /// Where it listens, with the ports that it got.
    #[must_use]
    pub fn endpoints(&self) -> &[String] {
        &self.exchange.endpoints
    }

    /// How many workers it runs.
    #[must_use]
    pub fn workers(&self) -> usize {
        count(&lock(&self.service.clients))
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
        self.exchange.close();
        // Only a process that is stuck in the kernel outlives SIGKILL.
        let deadline = Deadline::after(Duration::from_secs(30));
        let Service { clients, changed, .. } = &*self.service;
        drop(changed.lock_when(clients, deadline, |clients| count(clients) == 0));
    }
}

impl Service {
    fn greet(self: &Arc<Self>, circuit: &Arc<Circuit>) -> Box<dyn Listener> {
        let mut clients = lock(&self.clients);
        circuit.send(URGENT, version());
        circuit.send(URGENT, Parcel::bare(&Report::Load(count(&clients))));
        circuit.send(URGENT, Parcel::bare(&Report::Welcome(self.host.terms.clone())));
        clients.insert(circuit.id, Client { circuit: circuit.clone(), workers: HashMap::new() });
        Box::new(PeerHandler { service: self.clone(), circuit: circuit.clone() })
    }

    fn launch(self: &Arc<Self>, circuit: &Arc<Circuit>, id: u64, start: Start) -> Result<()> {
        let (config, limit) = (self.host.config(start)?, self.host.terms.max_workers);
        let mut clients = lock(&self.clients);
        if count(&clients) >= limit {
            let cause = format!("the host has reached its `max_workers` of {limit}");
            return Err(Error::new(ErrorKind::Unreachable, cause));
        } else if circuit.busy_lanes() / 2 > limit {
            let cause = "the host has yet to deliver the last words of too many earlier workers";
            return Err(Error::new(ErrorKind::Unreachable, cause));
        }
        let (service, client) = (self.clone(), circuit.id);
        let relay = Relay::start(config, circuit.clone(), id, move || {
            let mut clients = lock(&service.clients);
            clients.get_mut(&client).and_then(|client| client.workers.remove(&id));
            service.note_change(&mut clients, client);
        })?;
        let client = Client { circuit: circuit.clone(), workers: HashMap::new() };
        clients.entry(circuit.id).or_insert(client).workers.insert(id, relay);
        self.note_change(&mut clients, circuit.id);
        Ok(())
    }

    /// Tells all clients but the one whose workers have changed.
    fn note_change(&self, clients: &mut HashMap<u64, Client>, cause: u64) {
        clients.retain(|_, client| !(client.circuit.has_ended() && client.workers.is_empty()));
        let total = count(clients);
        for client in clients.values().filter(|client| client.circuit.id != cause) {
            client.circuit.send(URGENT, Parcel::bare(&Report::Load(total - client.workers.len())));
        }
        self.changed.notify_all();
    }
}

fn count(clients: &HashMap<u64, Client>) -> usize {
    clients.values().map(|client| client.workers.len()).sum()
}

/// Hears one remote.
struct PeerHandler {
    service: Arc<Service>,
    circuit: Arc<Circuit>,
}

impl Listener for PeerHandler {
    fn receive(&mut self, parcel: Parcel) -> Result<(), String> {
        let (command, packet) = parcel.open()?;
        let id = Command::worker(&command);
        let clients = lock(&self.service.clients);
        let relay =
            clients.get(&self.circuit.id).and_then(|client| client.workers.get(&id)).cloned();
        drop(clients);
        match (command, relay) {
            (Command::Start(..), Some(_)) => return Err("it starts a worker that runs".into()),
            (Command::Start(_, start), None) => {
                if let Err(error) = self.service.launch(&self.circuit, id, start) {
                    let exit = LinkEvent::Exit(Exit { fault: error.into(), taken: Some(0) });
                    self.circuit.send(URGENT, Parcel::bare(&Report::Event(id, exit)));
                }
            }
            (Command::Frame(_, kind, method), Some(relay)) => {
                relay.send(Frame { kind, method, packet })?
            }
            (Command::Order(_, order), Some(relay)) => relay.order(order),
            (Command::Audit(_), Some(relay)) => relay.audit(),
            (Command::Hold(_, is_held), Some(relay)) => relay.hold(is_held),
            // The news of its exit is on the way.
            (_, None) => {}
        }
        Ok(())
    }

    fn ended(self: Box<Self>, why: &Error) {
        let mut clients = lock(&self.service.clients);
        let workers = clients.get(&self.circuit.id).into_iter().flat_map(|it| it.workers.values());
        let orphans: Vec<_> = workers.cloned().collect();
        self.service.note_change(&mut clients, self.circuit.id);
        drop(clients);
        if !orphans.is_empty() {
            log::warn!("killing the {} worker(s) of a remote: {why}", orphans.len());
        }
        orphans.iter().for_each(|relay| relay.order(RemoteOrder::Kill));
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Terms { max_workers, max_message, offers, .. } = &self.terms;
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
