//! Connects one node to all the others, with barriers, an inbox and flow control for broadcasts.

use super::circuit::{Address, Circuit, CircuitHandler, lane};
use super::node_id::NodeId;
use super::parcel::{LARGEST_MESSAGE, Parcel};
use super::proof::UNPROVED;
use super::protocol::{other_version, version};
use super::session::HANDSHAKE;
use crate::deadline::Deadline;
use crate::sync::lock;
use crate::wait::{SLEEPING, Signal};
use crate::wire::Packet;
use crate::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, ThreadId};
use std::time::Duration;

pub(super) struct Bus {
    pub(super) id: NodeId,
    on_loss: OnLoss,
    /// Set only in a star. If a leaf is lost while the hub has been silent for longer than this,
    /// the hub is reported as lost instead.
    hub_timeout: Option<Duration>,
    state: Mutex<BusState>,
    changed: Signal,
    delivered: Signal,
    handlers: Mutex<HashMap<String, BroadcastHandler>>,
}

/// Called with the index of a lost member and the cause. The group cannot go on without it.
type OnLoss = Box<dyn Fn(usize, &str) + Send + Sync>;

type BroadcastHandler = Arc<Mutex<dyn FnMut(NodeId, Packet) -> Result<()> + Send>>;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub(super) enum NodeStage {
    Absent,
    Running,
    Ready,
    /// Its function has returned, and all that it sent has been handled.
    Done,
    Gone,
}

#[derive(Serialize, Deserialize)]
pub(super) enum BusMessage {
    /// Sent after the version, and again whenever the stage changes.
    Status(NodeId, NodeStage),
    Broadcast(String),
    /// The weight of the broadcasts that were handled since the last such message.
    Handled(usize),
}

struct BusState {
    /// The stage of each *member*, a node of this node's own group, by index. It includes this one.
    members: Vec<NodeStage>,
    /// Every connected node, including those of attached groups, by circuit id.
    peers: HashMap<u64, Peer>,
    /// The parties that have ever sent us their status, and those that were turned away.
    met: HashMap<Address, Meeting>,
    inbox: VecDeque<Delivery>,
    dispatcher: Option<ThreadId>,
}

enum Meeting {
    Joined,
    /// The text describes the two versions.
    OtherVersion(String),
    OtherPassword,
}

struct Peer {
    circuit: Arc<Circuit>,
    status: Option<(NodeId, NodeStage)>,
    /// The weight of our broadcasts that it has not handled.
    unhandled: usize,
    /// The weight of its broadcasts that wait for our handlers.
    queued: usize,
    /// The weight of its broadcasts that we have handled but not yet acknowledged.
    to_ack: usize,
}

struct Delivery {
    circuit: u64,
    from: NodeId,
    name: String,
    packet: Packet,
    weight: usize,
}

/// A broadcast waits while a peer has the soft limit left to handle. One that must not wait goes on
/// until the hard limit, and then fails.
const SOFT_LIMIT: usize = 4 << 20;
const HARD_LIMIT: usize = 16 << 20;

/// This matches the time that a worker may take to start.
const JOIN_TIMEOUT: Duration = Duration::from_secs(60);

impl Bus {
    pub(super) fn new(
        id: NodeId,
        size: usize,
        hub_timeout: Option<Duration>,
        on_loss: impl Fn(usize, &str) + Send + Sync + 'static,
    ) -> Self {
        let mut members = vec![NodeStage::Absent; size];
        members[id.index] = NodeStage::Running;
        let state = BusState {
            members,
            peers: HashMap::new(),
            met: HashMap::new(),
            inbox: VecDeque::new(),
            dispatcher: None,
        };
        Self {
            id,
            on_loss: Box::new(on_loss),
            hub_timeout,
            state: Mutex::new(state),
            changed: Signal::default(),
            delivered: Signal::default(),
            handlers: Mutex::default(),
        }
    }

    pub(super) fn on_open(self: &Arc<Self>, circuit: &Arc<Circuit>) -> Box<dyn CircuitHandler> {
        circuit.send(lane(0), version());
        Box::new(PeerHandler { bus: self.clone(), circuit: circuit.clone(), is_new: true })
    }

    /// Includes a node of our own version in all that is sent from now on.
    fn add_peer(&self, circuit: &Arc<Circuit>) {
        let mut state = lock(&self.state);
        let peer =
            Peer { circuit: circuit.clone(), status: None, unhandled: 0, queued: 0, to_ack: 0 };
        peer.send(&BusMessage::Status(self.id, state.members[self.id.index]));
        state.peers.insert(circuit.id, peer);
    }

    pub(super) fn has_met(&self, party: Address) -> bool {
        lock(&self.state).met.contains_key(&party)
    }

    /// Waits until the whole group, and those of `others` that still run, have sent their status.
    ///
    /// # Errors
    /// `Protocol` if one of `others` has another version, and `Unreachable` if another password.
    pub(super) fn await_peers(&self, others: &[Address]) -> Result<()> {
        let absent =
            |state: &BusState| state.members.iter().position(|&stage| stage == NodeStage::Absent);
        let state = self.wait(Deadline::after(JOIN_TIMEOUT), |state| absent(state).is_none());
        if let Some(index) = absent(&state) {
            (self.on_loss)(index, "it did not join within a minute");
        }
        drop(state);
        let has_met_all =
            |state: &BusState| others.iter().all(|party| state.met.contains_key(party));
        let state = self.wait(Deadline::after(HANDSHAKE), has_met_all);
        let node = "a node that it was to attach to";
        for meeting in others.iter().filter_map(|party| state.met.get(party)) {
            match meeting {
                Meeting::Joined => {}
                Meeting::OtherVersion(difference) => {
                    let cause = format!("{node} {difference}; give both the same");
                    return Err(Error::new(ErrorKind::Protocol, cause));
                }
                Meeting::OtherPassword => {
                    let cause = format!("{node} cannot be trusted: {UNPROVED}");
                    return Err(Error::new(ErrorKind::Unreachable, cause));
                }
            }
        }
        if !has_met_all(&state) {
            drop(state);
            log::warn!("{} goes on without {node}", self.id);
        }
        Ok(())
    }

    /// Tells everyone that this node has come to `stage`, and waits until its group has.
    pub(super) fn advance(&self, stage: NodeStage) -> Result<()> {
        self.announce(lock(&self.state), stage);
        let have_all_come = |state: &BusState| state.members.iter().all(|&member| member >= stage);
        let state = self.wait(Deadline::Never, have_all_come);
        self.check_running(&state)
    }

    fn announce(&self, mut state: MutexGuard<'_, BusState>, stage: NodeStage) {
        if state.members[self.id.index] < stage {
            state.members[self.id.index] = stage;
            for peer in state.peers.values() {
                peer.send(&BusMessage::Status(self.id, stage));
            }
            self.changed.notify_all();
            self.delivered.notify_all();
        }
    }

    /// Returns once no node of the group needs this one any more.
    pub(super) fn finish(&self) {
        let is_flushed = |state: &BusState| state.peers.values().all(|peer| peer.unhandled == 0);
        self.announce(lock(&self.state), NodeStage::Ready);
        // Check and announce under one lock, or a handler's broadcast could get ahead of `Done` and
        // keep it from being sent.
        self.announce(self.wait(Deadline::Never, is_flushed), NodeStage::Done);
        _ = self.advance(NodeStage::Done);
        if self.hub_timeout.is_some() && self.id.index == 0 {
            // The hub routes between the leaves, so it stays until they are gone.
            let is_alone =
                |state: &BusState| state.members[1..].iter().all(|&leaf| leaf == NodeStage::Gone);
            drop(self.wait(Deadline::Never, is_alone));
        }
    }

    /// Ends [`dispatch`](Self::dispatch), and makes later calls fail with `Stopped`.
    pub(super) fn stop(&self) {
        lock(&self.state).members.fill(NodeStage::Gone);
        self.changed.notify_all();
        self.delivered.notify_all();
    }

    pub(super) fn register(
        &self,
        name: String,
        handler: impl FnMut(NodeId, Packet) -> Result<()> + Send + 'static,
    ) {
        // The earlier handler is the user's, so it is dropped with the lock released.
        let earlier = lock(&self.handlers).insert(name, Arc::new(Mutex::new(handler)));
        drop(earlier);
    }

    pub(super) fn broadcast(&self, name: &str, packet: Packet) -> Result<()> {
        let parcel = Arc::new(Parcel::new(&BusMessage::Broadcast(name.to_owned()), packet));
        let mut state = self.wait(Deadline::Never, |state| {
            state.peers.values().all(|peer| peer.unhandled < SOFT_LIMIT)
                || state.dispatcher == Some(thread::current().id())
                || matches!(state.members[self.id.index], NodeStage::Running | NodeStage::Gone)
        });
        self.check_running(&state)?;
        if state.peers.values().any(|peer| peer.unhandled >= HARD_LIMIT) {
            let cause = format!(
                "`{name}` was not broadcast: a node has 16 MiB still to handle, and waiting for it \
                 could deadlock; broadcast after `ready` and outside handlers, where it can wait"
            );
            return Err(Error::new(ErrorKind::TooLarge, cause));
        }
        let mut circuits = Vec::with_capacity(state.peers.len());
        for peer in state.peers.values_mut() {
            peer.unhandled += parcel.weight();
            circuits.push(peer.circuit.clone());
        }
        drop(state);
        for circuit in &circuits {
            circuit.send(lane(0), parcel.clone());
        }
        Ok(())
    }

    /// Runs the handlers until [`stop`](Self::stop).
    pub(super) fn dispatch(&self) {
        let mut state = lock(&self.state);
        state.dispatcher = Some(thread::current().id());
        loop {
            let delivery = match state.members[self.id.index] {
                NodeStage::Gone => break,
                NodeStage::Ready | NodeStage::Done => state.inbox.pop_front(),
                NodeStage::Absent | NodeStage::Running => None,
            };
            let Some(Delivery { circuit, from, name, packet, weight }) = delivery else {
                let seen = self.delivered.subscribe(SLEEPING);
                drop(state);
                self.delivered.sleep(seen, Deadline::Never);
                state = lock(&self.state);
                continue;
            };
            drop(state);
            self.handle(from, &name, packet);
            state = lock(&self.state);
            if let Some(peer) = state.peers.get_mut(&circuit) {
                peer.queued -= weight;
                peer.to_ack += weight;
                if peer.queued == 0 || peer.to_ack >= SOFT_LIMIT / 8 {
                    let handled = std::mem::take(&mut peer.to_ack);
                    peer.send(&BusMessage::Handled(handled));
                }
            }
        }
        drop(state);
        // A handler that broadcasts holds the bus, so drop the handlers to break the cycle.
        let handlers = std::mem::take(&mut *lock(&self.handlers));
        drop(handlers);
    }

    fn handle(&self, from: NodeId, name: &str, packet: Packet) {
        let handler = lock(&self.handlers).get(name).cloned();
        let run = |handler: BroadcastHandler| {
            catch_unwind(AssertUnwindSafe(|| lock(&handler)(from, packet)))
        };
        let fault = match handler.map(run) {
            Some(Ok(Ok(()))) => return,
            Some(Ok(Err(error))) => error.to_string(),
            Some(Err(_)) => "its handler panicked".to_owned(),
            None => "no handler has that name".to_owned(),
        };
        log::warn!("{} dropped {name:?} from {from}: {fault}", self.id);
    }

    fn check_running(&self, state: &BusState) -> Result<()> {
        match state.members[self.id.index] {
            NodeStage::Gone => Err(Error::new(ErrorKind::Stopped, "this node's run is over")),
            _ => Ok(()),
        }
    }

    fn wait(&self, limit: Deadline, until: impl Fn(&BusState) -> bool) -> MutexGuard<'_, BusState> {
        self.changed.lock_when(&self.state, limit, until)
    }
}

impl Peer {
    fn send(&self, message: &BusMessage) {
        self.circuit.send(lane(0), Parcel::bare(message));
    }
}

/// Handles the messages of one other node.
struct PeerHandler {
    bus: Arc<Bus>,
    circuit: Arc<Circuit>,
    is_new: bool,
}

impl CircuitHandler for PeerHandler {
    fn receive(&mut self, parcel: Parcel) -> Result<(), String> {
        if std::mem::take(&mut self.is_new) {
            let Some(difference) = other_version(parcel)? else {
                self.bus.add_peer(&self.circuit);
                return Ok(());
            };
            let meeting = Meeting::OtherVersion(difference.clone());
            let earlier = lock(&self.bus.state).met.insert(self.circuit.party, meeting);
            self.bus.changed.notify_all();
            // Such a node dials again and again, so only its first attempt is logged.
            if earlier.is_none() {
                log::warn!("{} turns away a node that {difference}", self.bus.id);
            }
            self.circuit.end(ErrorKind::Protocol, "the versions of procworker differ");
            return Ok(());
        } else if self.circuit.has_ended() {
            return Ok(());
        }
        let bus = &self.bus;
        let weight = parcel.weight();
        let (message, packet) = parcel.decode()?;
        let BusState { members, peers, met, inbox, .. } = &mut *lock(&bus.state);
        let peer =
            peers.get_mut(&self.circuit.id).expect("a peer stays until its circuit has ended");
        match message {
            BusMessage::Status(id, stage) => {
                peer.status = Some((id, stage));
                met.insert(peer.circuit.party, Meeting::Joined);
                if id.group == bus.id.group && id != bus.id {
                    let member = members.get_mut(id.index).ok_or("the group has no such node")?;
                    if stage > *member {
                        *member = stage;
                    }
                }
            }
            BusMessage::Handled(weight) => peer.unhandled = peer.unhandled.saturating_sub(weight),
            BusMessage::Broadcast(name) => {
                let (from, _) = peer.status.ok_or("its sender has not said who it is")?;
                peer.queued += weight;
                if peer.queued > HARD_LIMIT + Parcel::limit_for(LARGEST_MESSAGE) {
                    return Err("its sender does not wait for a full queue".into());
                }
                inbox.push_back(Delivery { circuit: self.circuit.id, from, name, packet, weight });
                bus.delivered.notify_all();
                return Ok(());
            }
        }
        bus.changed.notify_all();
        Ok(())
    }

    fn ended(self: Box<Self>, why: &Error) {
        let bus = &self.bus;
        let mut state = lock(&bus.state);
        let peer = state.peers.remove(&self.circuit.id);
        if why.cause() == UNPROVED {
            state.met.entry(self.circuit.party).or_insert(Meeting::OtherPassword);
        }
        bus.changed.notify_all();
        let Some((id, stage)) = peer.and_then(|peer| peer.status) else { return };
        let is_member = id.group == bus.id.group && id != bus.id && id.index < state.members.len();
        // A node shuts down only once it is done, but may do so before its `Done` has been sent.
        let has_left = stage >= NodeStage::Done || why.kind() == ErrorKind::Stopped;
        if has_left || state.members[bus.id.index] == NodeStage::Gone {
            if is_member {
                state.members[id.index] = NodeStage::Gone;
            }
        } else if is_member {
            let is_silent_hub = |peer: &Peer| {
                peer.status.is_some_and(|(other, _)| other == NodeId { index: 0, ..id })
                    && bus.hub_timeout.is_some_and(|limit| peer.circuit.silence() > Some(limit))
            };
            let lost = if state.peers.values().any(is_silent_hub) { 0 } else { id.index };
            (bus.on_loss)(lost, why.cause());
        } else {
            log::warn!("{} lost {id}: {why}", bus.id);
        }
    }
}

#[test]
fn mutated_messages_are_read_or_refused() {
    super::parcel::tests::decode_mutants(&[
        BusMessage::Status(NodeId { group: u64::MAX, index: 1 }, NodeStage::Ready),
        BusMessage::Broadcast("name".into()),
        BusMessage::Handled(SOFT_LIMIT),
    ]);
}

#[test]
fn a_node_of_a_later_version_is_turned_away_unread() {
    let bus = Arc::new(Bus::new(NodeId { group: 1, index: 0 }, 1, None, |_, _| ()));
    let circuit = super::circuit::tests::unacked_circuit();
    let mut handler = bus.on_open(&circuit);
    handler.receive(Parcel::bare(&"99.0")).unwrap();
    handler.receive(Parcel::bare(&[u64::MAX; 3])).unwrap();
    assert!(circuit.has_ended());
    let error = bus.await_peers(&[circuit.party]).unwrap_err();
    assert!(error.kind() == ErrorKind::Protocol && error.cause().contains("99.0"), "{error}");
}
