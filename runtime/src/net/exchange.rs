//! Holds the session and the circuits of one party, and runs the thread that drives them.
//!
//! A party announces `procworker/ROLE/ADDRESS/ENDPOINT` and receives at `procworker/to/ADDRESS`.

use super::circuit::{
    Address, Circuit, CircuitConfig, CircuitHandler, DatagramHeader, DatagramKind, Side,
};
use super::network::NetworkConfig;
use super::proof::{Password, Prover};
use super::session::{SessionSender, ZenohSession, key};
use crate::deadline::Deadline;
use crate::sync::lock;
use crate::sys::{self, Generation, thread};
use crate::wait::{SLEEPING, Signal};
use crate::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// A party's presence on the network. Dropping it ends every circuit with `Stopped` and closes the
/// session, in the background.
pub(super) struct Exchange {
    table: Arc<CircuitTable>,
    thread: Option<JoinHandle<()>>,
    generation: Generation,
    newcomers: mpsc::Sender<Announcement>,
    /// The endpoints that it listens on.
    pub(super) endpoints: Vec<String>,
    /// How many hosts a remote found when it opened, and so should wait for.
    pub(super) hosts: usize,
}

/// A party's address and the endpoint that it listens on, which is empty if there is none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Announcement {
    pub(super) party: Address,
    pub(super) endpoint: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum PartyRole {
    /// Waits to be dialled.
    Host,
    /// Dials every host.
    Remote,
    /// Dials every node whose address is greater.
    Node,
}

/// Makes the handler of a circuit that has just opened. It must not block.
pub(super) type OnOpen = Box<dyn Fn(&Arc<Circuit>) -> Box<dyn CircuitHandler> + Send + Sync>;

pub(super) struct ExchangeConfig {
    pub(super) settings: NetworkConfig,
    pub(super) role: PartyRole,
    /// The greatest weight of a parcel that it accepts.
    pub(super) limit: usize,
    pub(super) window: usize,
    pub(super) on_open: OnOpen,
}

struct CircuitTable {
    address: Address,
    role: PartyRole,
    lease: Duration,
    limit: usize,
    window: usize,
    prover: Arc<Prover>,
    sender: SessionSender,
    /// Wakes the thread in [`Self::drive`].
    signal: Arc<Signal>,
    circuits: Mutex<HashMap<u64, Arc<Circuit>>>,
    /// The announced parties that we dial, each with the earliest time for the next attempt.
    to_dial: Mutex<HashMap<Address, Instant>>,
    is_closing: AtomicBool,
}

/// The window through a router. Its queues are short, and while the queue to a frozen party is
/// full, the router serves nobody who waits behind that party.
const ROUTED_WINDOW: usize = 96 << 10;

/// This matches Zenoh's limit on connections.
const MAX_CIRCUITS: usize = 1000;

impl Exchange {
    pub(super) fn open(config: ExchangeConfig) -> Result<Self> {
        let (result, opened) = mpsc::channel();
        let (newcomers, to_connect) = mpsc::channel();
        let thread = spawn("procworker-net", move || match CircuitTable::open(config) {
            Ok((table, mut session)) => {
                let hosts = if table.role == PartyRole::Remote { count_hosts(&session) } else { 0 };
                _ = result.send(Ok((table.clone(), session.endpoints.clone(), hosts)));
                table.drive(&mut session, &to_connect);
            }
            Err(error) => _ = result.send(Err(error)),
        })?;
        let (table, endpoints, hosts) = opened.recv().map_err(|_| panicked())??;
        Ok(Self {
            table,
            thread: Some(thread),
            generation: Generation::current(),
            newcomers,
            endpoints,
            hosts,
        })
    }

    pub(super) fn address(&self) -> Address {
        self.table.address
    }

    /// Also connects to a party that listens, in the background.
    pub(super) fn connect(&self, announcement: Announcement) {
        _ = self.newcomers.send(announcement);
        self.table.signal.notify_all();
    }

    /// Whether this process is a fork of the one that opened it.
    pub(super) fn is_inherited(&self) -> bool {
        !self.generation.is_current()
    }

    /// Closes, and returns once the endpoints are free.
    pub(super) fn close(&mut self) {
        self.start_closing();
        if let Some(thread) = self.thread.take() {
            _ = thread.join();
        }
    }

    fn start_closing(&self) {
        self.table.is_closing.store(true, SeqCst);
        self.table.signal.notify_all();
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if self.is_inherited() {
            // A fork does not have the thread, and the thread's id may be another's by now.
            return std::mem::forget(self.thread.take());
        }
        self.start_closing();
    }
}

impl CircuitTable {
    fn open(config: ExchangeConfig) -> Result<(Arc<Self>, ZenohSession)> {
        let ExchangeConfig { settings, role, limit, window, on_open } = config;
        let address = sys::unique_number();
        let mut session = ZenohSession::open(&settings, address)?;
        let (own, watched) = match role {
            PartyRole::Host => ("host", "remote"),
            PartyRole::Remote => ("remote", "host"),
            PartyRole::Node => ("node", "node"),
        };
        let secret = settings.password.as_ref().map(|(_user, secret)| secret);
        let password = secret.map(|secret| Password::new(secret, settings.demands_proof()));
        let table = Arc::new(Self {
            address,
            role,
            lease: settings.lease,
            limit,
            window: if session.has_router() { window.min(ROUTED_WINDOW) } else { window },
            prover: Arc::new(Prover::new(address, role, password, on_open)),
            sender: session.sender(),
            signal: Arc::default(),
            circuits: Mutex::default(),
            to_dial: Mutex::default(),
            is_closing: AtomicBool::new(false),
        });
        // Subscribe before announcing, so that no reply to the announcement is missed.
        let receiver = table.clone();
        let watcher = table.clone();
        let inbox = key(format!("procworker/to/{address:x}"));
        session.receive(inbox, move |datagram| receiver.receive(datagram))?;
        session.watch(key(format!("procworker/{watched}/*/*")), move |key, is_present| {
            let Some(Announcement { party, .. }) = parse_announcement(key) else { return };
            watcher.on_announcement(party, is_present);
        })?;
        let endpoint = session.endpoints.first().map_or("", String::as_str);
        let endpoint: String = endpoint.bytes().map(|byte| format!("{byte:02x}")).collect();
        session.announce(key(format!("procworker/{own}/{address:x}/x{endpoint}")))?;
        Ok((table, session))
    }

    fn on_announcement(&self, party: Address, is_present: bool) {
        let role = self.role;
        if !is_present {
            lock(&self.to_dial).remove(&party);
            // A node keeps an answered circuit until the lease expires, so that if a member died,
            // its `Parallel` reports the real cause first.
            for circuit in self.circuits() {
                if circuit.party == party
                    && (role != PartyRole::Node || circuit.silence().is_none())
                {
                    circuit.end(ErrorKind::Unreachable, "the connection was lost");
                }
            }
        } else if role == PartyRole::Remote || (role == PartyRole::Node && self.address < party) {
            lock(&self.to_dial).insert(party, Instant::now());
            self.signal.notify_all();
        }
    }

    fn receive(&self, datagram: &[u8]) {
        let Some((header, body)) = DatagramHeader::split(datagram) else {
            return log::warn!("ignoring a malformed datagram of {} bytes", datagram.len());
        };
        let mut circuits = lock(&self.circuits);
        let accepts = header.kind == DatagramKind::Dial && self.role != PartyRole::Remote;
        if accepts && circuits.len() < MAX_CIRCUITS && !self.is_closing.load(SeqCst) {
            let accept = || self.new_circuit(header.circuit, header.from, Side::Dialled);
            circuits.entry(header.circuit).or_insert_with(accept);
            self.signal.notify_all();
        }
        let circuit =
            circuits.get(&header.circuit).filter(|circuit| circuit.party == header.from).cloned();
        drop(circuits);
        if let Some(circuit) = circuit {
            circuit.receive(&header, body, || self.prover.greet(&circuit));
        }
    }

    fn drive(&self, session: &mut ZenohSession, to_connect: &mpsc::Receiver<Announcement>) {
        loop {
            let seen = self.signal.subscribe(SLEEPING);
            for Announcement { party, endpoint } in to_connect.try_iter() {
                if let Err(error) = session.connect(party, &endpoint) {
                    log::warn!("not connecting to a node that has just attached: {error}");
                }
            }
            let is_closing = self.is_closing.load(SeqCst);
            let mut next = if is_closing { None } else { self.dial() };
            for circuit in self.circuits() {
                if is_closing {
                    circuit.end(ErrorKind::Stopped, "it has shut down");
                }
                let due = circuit.drive().unwrap_or_else(|| {
                    lock(&self.circuits).remove(&circuit.id);
                    Instant::now()
                });
                next = Some(next.map_or(due, |next| next.min(due)));
            }
            match next.map_or(Deadline::Never, Deadline::At) {
                Deadline::Never if is_closing => return,
                next if next.has_passed() => {}
                next => self.signal.sleep(seen, next),
            }
        }
    }

    /// Dials each party in `to_dial` that has no circuit. Returns when the next delayed one is due.
    fn dial(&self) -> Option<Instant> {
        let mut to_dial = lock(&self.to_dial);
        let mut circuits = lock(&self.circuits);
        let connected: HashSet<_> = circuits.values().map(|circuit| circuit.party).collect();
        let now = Instant::now();
        let mut delayed = Vec::new();
        for (&party, earliest) in to_dial.iter_mut() {
            if connected.contains(&party) {
                continue;
            } else if now < *earliest {
                delayed.push(*earliest);
                continue;
            }
            // A party that ends every circuit at once must not make us spin.
            *earliest = now + Duration::from_millis(250);
            let id = sys::unique_number();
            circuits.insert(id, self.new_circuit(id, party, Side::Dialling));
        }
        delayed.into_iter().min()
    }

    fn new_circuit(&self, id: u64, party: Address, side: Side) -> Arc<Circuit> {
        let sender = self.sender.clone();
        let inbox = key(format!("procworker/to/{party:x}"));
        let config = CircuitConfig {
            from: self.address,
            lease: self.lease,
            limit: self.limit,
            window: self.window,
            transmit: Box::new(move |datagram| sender.send(&inbox, datagram)),
            signal: self.signal.clone(),
        };
        Arc::new(Circuit::new(id, party, config, side))
    }

    fn circuits(&self) -> Vec<Arc<Circuit>> {
        lock(&self.circuits).values().cloned().collect()
    }
}

fn count_hosts(session: &ZenohSession) -> usize {
    let announced = session.announced(key("procworker/host/*/*".into()));
    announced.map_or(0, |keys| keys.len()).max(session.peers())
}

/// The nodes that can be reached through the one endpoint of `settings`, and where each listens.
pub(super) fn find_nodes(settings: NetworkConfig) -> Result<Vec<Announcement>> {
    let find = move || {
        let session = ZenohSession::open(&settings, sys::unique_number())?;
        session.announced(key("procworker/node/*/*".into()))
    };
    let keys = spawn("procworker-net", find)?.join().map_err(|_| panicked())??;
    Ok(keys.iter().filter_map(|key| parse_announcement(key)).collect())
}

fn parse_announcement(key: &str) -> Option<Announcement> {
    let mut words = key.split('/').skip(2);
    let party = Address::from_str_radix(words.next()?, 16).ok()?;
    let digits = words.next()?.strip_prefix('x')?;
    let bytes = (0..digits.len()).step_by(2);
    let bytes = bytes.map(|at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok());
    let endpoint = String::from_utf8(bytes.collect::<Option<_>>()?).ok()?;
    Some(Announcement { party, endpoint })
}

pub(super) fn spawn<T: Send + 'static>(
    name: &str,
    run: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    thread::spawn(name, thread::Role::Background, run).map_err(sys::refused("starting a thread"))
}

fn panicked() -> Error {
    Error::new(ErrorKind::Spawn, "Zenoh panicked while it was starting")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::parcel::tests::TestRng;

    #[test]
    fn mutated_announcements_are_read_or_ignored() {
        let key = "procworker/node/1f/x6970633a2f2f61";
        let expected = Announcement { party: 31, endpoint: "ipc://a".into() };
        assert_eq!(parse_announcement(key), Some(expected));
        let mut rng = TestRng::new(4);
        let mutants = (0..20_000).map(|_| rng.mutate(key.into()));
        let read = mutants
            .filter_map(|mutant| parse_announcement(&String::from_utf8_lossy(&mutant)))
            .count();
        assert!((1..20_000).contains(&read));
    }
}
