//! One node's circuits to all the others: its barriers, its inbox, and the credit that bounds it.

use super::LARGEST_MESSAGE;
use super::circuit::{Address, Circuit, Listener, lane};
use super::node_id::NodeId;
use super::parcel::Parcel;
use super::protocol::{other_version, version};
use super::session::HANDSHAKE;
use crate::deadline::Deadline;
use crate::sync::lock;
use crate::wait::{SLEEPING, Signal};
use crate::wire::Packet;
use crate::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, ThreadId};
use std::time::Duration;

pub(super) struct Bus {
    pub(super) id: NodeId,
    on_loss: OnLoss,
    /// In a star, how long the hub must be silent to take the blame for the loss of a leaf.
    suspicion: Option<Duration>,
    state: Mutex<State>,
    changed: Signal,
    delivered: Signal,
    handlers: Mutex<HashMap<String, Handler>>,
}

/// Told of a member that was lost, and how. The group cannot go on without it.
type OnLoss = Box<dyn Fn(usize, &str) + Send + Sync>;

type Handler = Arc<Mutex<dyn FnMut(NodeId, Packet) -> Result<()> + Send>>;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub(super) enum Stage {
    Unmet,
    Running,
    Ready,
    /// Its function has returned, and all that it sent has been handled.
    Done,
    Gone,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Note {
    /// Follows the version, and comes again with every change.
    Status(NodeId, Stage),
    Broadcast(String),
    /// The weight of the broadcasts that were handled since the last such note.
    Handled(usize),
}

struct State {
    /// By index, with this node among them.
    members: Vec<Stage>,
    /// By circuit.
    peers: HashMap<u64, Peer>,
    met: HashSet<Address>,
    inbox: VecDeque<Letter>,
    dispatcher: Option<ThreadId>,
}

struct Peer {
    circuit: Arc<Circuit>,
    status: Option<(NodeId, Stage)>,
    /// The weight of our broadcasts that it has not handled.
    unhandled: usize,
    /// The weight of its broadcasts that we have not handled, and have but not said so.
    queued: usize,
    owed: usize,
}

struct Letter {
    circuit: u64,
    from: NodeId,
    name: String,
    packet: Packet,
    weight: usize,
}

/// How much a peer may have left to handle before a broadcast waits, or fails if it may not.
const QUEUE: usize = 4 << 20;
const LONGEST_QUEUE: usize = 16 << 20;

/// As long as a worker may take to start.
const MEETING: Duration = Duration::from_secs(60);

impl Bus {
    pub(super) fn new(
        id: NodeId,
        size: usize,
        suspicion: Option<Duration>,
        on_loss: impl Fn(usize, &str) + Send + Sync + 'static,
    ) -> Self {
        let mut members = vec![Stage::Unmet; size];
        members[id.index] = Stage::Running;
        let (peers, met, inbox) = Default::default();
        Self {
            id,
            on_loss: Box::new(on_loss),
            suspicion,
            state: Mutex::new(State { members, peers, met, inbox, dispatcher: None }),
            changed: Signal::default(),
            delivered: Signal::default(),
            handlers: Mutex::default(),
        }
    }

    pub(super) fn greet(self: &Arc<Self>, circuit: &Arc<Circuit>) -> Box<dyn Listener> {
        let mut state = lock(&self.state);
        let peer =
            Peer { circuit: circuit.clone(), status: None, unhandled: 0, queued: 0, owed: 0 };
        circuit.send(lane(0), version());
        peer.tell(&Note::Status(self.id, state.members[self.id.index]));
        state.peers.insert(circuit.id, peer);
        Box::new(PeerHandler { bus: self.clone(), circuit: circuit.clone(), is_new: true })
    }

    /// Returns once the whole group, and those of `others` that still run, hear this node.
    pub(super) fn meet(&self, others: &[Address]) {
        let unmet = |state: &State| state.members.iter().position(|&stage| stage == Stage::Unmet);
        let state = self.wait(Deadline::after(MEETING), |state| unmet(state).is_none());
        if let Some(index) = unmet(&state) {
            (self.on_loss)(index, "it did not join within a minute");
        }
        drop(state);
        let met_all = |state: &State| others.iter().all(|other| state.met.contains(other));
        if !met_all(&self.wait(Deadline::after(HANDSHAKE), met_all)) {
            log::warn!("{} goes on without a node that it was to attach to", self.id);
        }
    }

    /// Tells everyone that this node has come to `stage`, and waits until its group has.
    pub(super) fn advance(&self, stage: Stage) -> Result<()> {
        self.announce(lock(&self.state), stage);
        let state = self.wait(Deadline::Never, |state| state.members.iter().all(|&it| it >= stage));
        self.check_running(&state)
    }

    fn announce(&self, mut state: MutexGuard<'_, State>, stage: Stage) {
        if state.members[self.id.index] < stage {
            state.members[self.id.index] = stage;
            state.peers.values().for_each(|peer| peer.tell(&Note::Status(self.id, stage)));
            self.changed.notify_all();
            self.delivered.notify_all();
        }
    }

    /// Returns once no node of the group needs this one any more.
    pub(super) fn finish(&self) {
        let is_flushed = |state: &State| state.peers.values().all(|peer| peer.unhandled == 0);
        self.announce(lock(&self.state), Stage::Ready);
        // Under one lock, or a handler could queue a broadcast ahead and keep `Done` from leaving.
        self.announce(self.wait(Deadline::Never, is_flushed), Stage::Done);
        _ = self.advance(Stage::Done);
        if self.suspicion.is_some() && self.id.index == 0 {
            // The leaves still hear each other through the hub.
            drop(
                self.wait(Deadline::Never, |it| {
                    it.members[1..].iter().all(|&it| it == Stage::Gone)
                }),
            );
        }
    }

    /// Ends [`dispatch`](Self::dispatch), and fails what is called later.
    pub(super) fn stop(&self) {
        lock(&self.state).members.fill(Stage::Gone);
        self.changed.notify_all();
        self.delivered.notify_all();
    }

    pub(super) fn register(
        &self,
        name: String,
        handler: impl FnMut(NodeId, Packet) -> Result<()> + Send + 'static,
    ) {
        let earlier = lock(&self.handlers).insert(name, Arc::new(Mutex::new(handler)));
        drop(earlier);
    }

    pub(super) fn broadcast(&self, name: &str, packet: Packet) -> Result<()> {
        let parcel = Arc::new(Parcel::new(&Note::Broadcast(name.to_owned()), packet));
        let mut state = self.wait(Deadline::Never, |state| {
            state.peers.values().all(|peer| peer.unhandled < QUEUE)
                || state.dispatcher == Some(thread::current().id())
                || matches!(state.members[self.id.index], Stage::Running | Stage::Gone)
        });
        self.check_running(&state)?;
        if state.peers.values().any(|peer| peer.unhandled >= LONGEST_QUEUE) {
            let cause = format!(
                "`{name}` was not broadcast: a node has 16 MiB still to handle, and waiting for it \
                 could deadlock; broadcast after `ready` and outside handlers, where it can wait"
            );
            return Err(Error::new(ErrorKind::TooLarge, cause));
        }
        let circuits = state.peers.values_mut().map(|peer| {
            peer.unhandled += parcel.weight();
            peer.circuit.clone()
        });
        let circuits: Vec<_> = circuits.collect();
        drop(state);
        circuits.iter().for_each(|circuit| circuit.send(lane(0), parcel.clone()));
        Ok(())
    }

    /// Runs the handlers until [`stop`](Self::stop).
    pub(super) fn dispatch(&self) {
        let mut state = lock(&self.state);
        state.dispatcher = Some(thread::current().id());
        loop {
            let letter = match state.members[self.id.index] {
                Stage::Gone => break,
                Stage::Ready | Stage::Done => state.inbox.pop_front(),
                Stage::Unmet | Stage::Running => None,
            };
            let Some(Letter { circuit, from, name, packet, weight }) = letter else {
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
                (peer.queued, peer.owed) = (peer.queued - weight, peer.owed + weight);
                if peer.queued == 0 || peer.owed >= QUEUE / 8 {
                    let handled = std::mem::take(&mut peer.owed);
                    peer.tell(&Note::Handled(handled));
                }
            }
        }
        drop(state);
        // A handler that broadcasts holds the bus that holds it.
        let handlers = std::mem::take(&mut *lock(&self.handlers));
        drop(handlers);
    }

    fn handle(&self, from: NodeId, name: &str, packet: Packet) {
        let handler = lock(&self.handlers).get(name).cloned();
        let run =
            |handler: Handler| catch_unwind(AssertUnwindSafe(|| lock(&handler)(from, packet)));
        let fault = match handler.map(run) {
            Some(Ok(Ok(()))) => return,
            Some(Ok(Err(error))) => error.to_string(),
            Some(Err(_)) => "its handler panicked".to_owned(),
            None => "no handler has that name".to_owned(),
        };
        log::warn!("{} dropped {name:?} from {from}: {fault}", self.id);
    }

    fn check_running(&self, state: &State) -> Result<()> {
        match state.members[self.id.index] {
            Stage::Gone => Err(Error::new(ErrorKind::Stopped, "this node's run is over")),
            _ => Ok(()),
        }
    }

    fn wait(&self, deadline: Deadline, holds: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        self.changed.lock_when(&self.state, deadline, holds)
    }
}

impl Peer {
    fn tell(&self, note: &Note) {
        self.circuit.send(lane(0), Parcel::bare(note));
    }
}

/// Hears one other node.
struct PeerHandler {
    bus: Arc<Bus>,
    circuit: Arc<Circuit>,
    is_new: bool,
}

impl Listener for PeerHandler {
    fn receive(&mut self, parcel: Parcel) -> Result<(), String> {
        if std::mem::take(&mut self.is_new) {
            if let Some(difference) = other_version(parcel)? {
                log::warn!("{} turns away a node that {difference}", self.bus.id);
                self.circuit.end(ErrorKind::Protocol, "the versions of procworker differ");
            }
            return Ok(());
        } else if self.circuit.has_ended() {
            return Ok(());
        }
        let (bus, weight, (note, packet)) = (&self.bus, parcel.weight(), parcel.open()?);
        let State { members, peers, met, inbox, .. } = &mut *lock(&bus.state);
        let peer =
            peers.get_mut(&self.circuit.id).expect("a peer stays until its circuit has ended");
        match note {
            Note::Status(id, stage) => {
                peer.status = Some((id, stage));
                met.insert(peer.circuit.party);
                if id.group == bus.id.group && id != bus.id {
                    let member = members.get_mut(id.index).ok_or("the group has no such node")?;
                    *member = if stage > *member { stage } else { *member };
                }
            }
            Note::Handled(weight) => peer.unhandled = peer.unhandled.saturating_sub(weight),
            Note::Broadcast(name) => {
                let (from, _) = peer.status.ok_or("its sender has not said who it is")?;
                peer.queued += weight;
                if peer.queued > LONGEST_QUEUE + Parcel::limit_for(LARGEST_MESSAGE) {
                    return Err("its sender does not wait for a full queue".into());
                }
                inbox.push_back(Letter { circuit: self.circuit.id, from, name, packet, weight });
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
        bus.changed.notify_all();
        let Some((id, stage)) = peer.and_then(|peer| peer.status) else { return };
        let is_member = id.group == bus.id.group && id != bus.id && id.index < state.members.len();
        // A node shuts down only once it is done, but may do so before that news has left.
        let has_left = stage >= Stage::Done || why.kind() == ErrorKind::Stopped;
        if has_left || state.members[bus.id.index] == Stage::Gone {
            if is_member {
                state.members[id.index] = Stage::Gone;
            }
        } else if is_member {
            let is_silent_hub = |peer: &Peer| {
                peer.status.is_some_and(|(it, _)| it == NodeId { index: 0, ..id })
                    && bus.suspicion.is_some_and(|limit| peer.circuit.silence() > Some(limit))
            };
            let culprit = if state.peers.values().any(is_silent_hub) { 0 } else { id.index };
            (bus.on_loss)(culprit, why.cause());
        } else {
            log::warn!("{} lost {id}: {why}", bus.id);
        }
    }
}

#[test]
fn mutated_notes_are_read_or_refused() {
    super::parcel::tests::open_mutants(&[
        Note::Status(NodeId { group: u64::MAX, index: 1 }, Stage::Ready),
        Note::Broadcast("name".into()),
        Note::Handled(QUEUE),
    ]);
}

#[test]
fn a_node_of_a_later_version_is_turned_away_unread() {
    let bus = Arc::new(Bus::new(NodeId { group: 1, index: 0 }, 1, None, |_, _| ()));
    let circuit = super::circuit::tests::unheard();
    let mut handler = bus.greet(&circuit);
    handler.receive(Parcel::bare(&"99.0")).unwrap();
    handler.receive(Parcel::bare(&[u64::MAX; 3])).unwrap();
    assert!(circuit.has_ended());
}
