//! A connection between two parties that delivers every parcel once and in order, or else ends.
//!
//! Zenoh drops what it cannot deliver and silently reconnects. A circuit numbers its bytes to
//! detect a gap, and never resends or resumes, so nothing arrives twice. A *window* limits the
//! unacknowledged bytes, so that Zenoh's queues do not fill up. Each side sends heartbeats, and
//! ends the circuit when the other has been silent for the *lease*.
//!
//! Each parcel is sent in a numbered *lane*, and order is kept only within a lane. Lanes take turns
//! to send one *piece*, the body of a datagram, so a huge parcel delays no other lane.

use super::network::LEASES;
use super::parcel::{Parcel, ParcelQueue, ParcelReader};
use crate::deadline::Deadline;
use crate::sync::lock;
use crate::wait::Signal;
use crate::{Error, ErrorKind};
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

/// A party's random name on the network.
pub(super) type Address = u64;

/// Which of a circuit's two parties this one is.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub(super) enum Side {
    /// It has opened the circuit, and dials until the other answers.
    Dialling,
    Dialled,
}

pub(super) struct Circuit {
    pub(super) id: u64,
    pub(super) party: Address,
    pub(super) side: Side,
    config: CircuitConfig,
    outgoing: Mutex<SendState>,
    has_room: Signal,
    incoming: Mutex<RecvState>,
    heartbeat: Mutex<Heartbeat>,
    /// The weight of the parcels that are not yet sent in full.
    backlog: AtomicUsize,
    /// How many of our bytes the party has acknowledged, and how many of its bytes we received.
    acked: AtomicU64,
    received: AtomicU64,
    owes_ack: AtomicBool,
    end: OnceLock<Error>,
}

/// What an exchange supplies to each of its circuits.
pub(super) struct CircuitConfig {
    pub(super) from: Address,
    pub(super) lease: Duration,
    /// The greatest weight of a parcel that we accept.
    pub(super) limit: usize,
    /// The most bytes that may be sent but not yet acknowledged.
    pub(super) window: usize,
    pub(super) transmit: Box<dyn Fn(Vec<u8>) + Send + Sync>,
    /// Wakes the thread that calls [`Circuit::drive`].
    pub(super) signal: Arc<Signal>,
}

/// Handles the parcels of one circuit. It must not block, as all circuits share its threads.
pub(super) trait CircuitHandler: Send {
    /// An `Err` says how the parcel is malformed, and ends the circuit.
    fn receive(&mut self, parcel: Parcel) -> Result<(), String>;
    fn ended(self: Box<Self>, why: &Error);

    /// Until the party is trusted, it may send only small parcels.
    fn is_trusted(&self) -> bool {
        true
    }
}

/// What starts every datagram.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct DatagramHeader {
    pub(super) from: Address,
    pub(super) circuit: u64,
    lease_ms: u64,
    sent: u64,
    received: u64,
    pub(super) kind: DatagramKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum DatagramKind {
    /// The heartbeat of the side that opens (*dials*) the circuit, until it gets an answer.
    Dial,
    Heartbeat,
    Piece {
        lane: u64,
        wants_ack: bool,
    },
    /// The cause follows as text.
    End(ErrorKind),
}

#[derive(Default)]
struct SendState {
    urgent: ParcelQueue,
    /// The other lanes that have something to send, in the order of their turns.
    lanes: VecDeque<(u64, ParcelQueue)>,
    sent: u64,
    /// The value of `sent` when we last asked for an acknowledgement.
    ack_requested: u64,
}

#[derive(Default)]
struct RecvState {
    /// The lanes that are in the middle of a parcel.
    lanes: HashMap<u64, ParcelReader>,
    handler: Option<Box<dyn CircuitHandler>>,
}

struct Heartbeat {
    /// `None` until a dialled party answers.
    last_heard: Option<Instant>,
    next_beat: Instant,
    /// The shorter of the two sides' leases. Four heartbeats are sent within it.
    shorter_lease: Duration,
}

/// Only this many lanes take turns at once, which bounds the receiver's unfinished parcels.
const MAX_ACTIVE_LANES: usize = 1024;

/// The lane that goes before all others.
pub(super) const URGENT: u64 = 0;

/// A piece fits in one of Zenoh's batches, and a window fits in Zenoh's queue of 16 batches.
const MAX_PIECE: usize = 48_000;
pub(super) const WINDOW: usize = 512 << 10;

/// Above this weight in one lane, `await_room` blocks. In the urgent lane, the circuit ends.
const LANE_LIMIT: usize = 16 << 20;

/// The greatest weight of a parcel from a party that is not trusted yet.
const STRANGERS_LIMIT: usize = 64 << 10;

/// Maps `number` to a lane of its own, which is never [`URGENT`].
pub(super) fn lane(number: u64) -> u64 {
    number.saturating_add(1)
}

impl DatagramHeader {
    pub(super) fn split(datagram: &[u8]) -> Option<(Self, &[u8])> {
        postcard::take_from_bytes(datagram).ok()
    }
}

impl Circuit {
    pub(super) fn new(id: u64, party: Address, config: CircuitConfig, side: Side) -> Self {
        let now = Instant::now();
        let last_heard = (side == Side::Dialled).then_some(now);
        let heartbeat = Heartbeat { last_heard, next_beat: now, shorter_lease: config.lease };
        Self {
            id,
            party,
            side,
            config,
            outgoing: Mutex::default(),
            has_room: Signal::default(),
            incoming: Mutex::default(),
            heartbeat: Mutex::new(heartbeat),
            backlog: AtomicUsize::new(0),
            acked: AtomicU64::new(0),
            received: AtomicU64::new(0),
            owes_ack: AtomicBool::new(false),
            end: OnceLock::new(),
        }
    }

    /// Queues `parcel`. On an idle circuit this thread sends the first piece, to save a wake-up.
    pub(super) fn send(&self, lane: u64, parcel: impl Into<Arc<Parcel>>) {
        let parcel = parcel.into();
        let mut outgoing = lock(&self.outgoing);
        if self.end.get().is_some() {
            return;
        } else if outgoing.urgent.weight > LANE_LIMIT {
            // Senders never wait for room in the urgent lane, so this is its only bound.
            return self.end(ErrorKind::Unreachable, "one side has stopped taking messages");
        }
        let was_idle = self.backlog.fetch_add(parcel.weight(), SeqCst) == 0;
        outgoing.queue(lane).push(parcel);
        if was_idle {
            self.send_piece(&mut outgoing);
        }
        if self.backlog() > 0 {
            self.config.signal.notify_all();
        }
    }

    /// Blocks while `lane` holds more than [`LANE_LIMIT`].
    pub(super) fn await_room(&self, lane: u64) {
        if self.backlog() <= LANE_LIMIT {
            return;
        }
        let is_full =
            |(number, queue): &(u64, ParcelQueue)| *number == lane && queue.weight > LANE_LIMIT;
        let has_room = |outgoing: &SendState| !outgoing.lanes.iter().any(is_full);
        drop(self.has_room.lock_when(&self.outgoing, Deadline::Never, has_room));
    }

    /// How many ordinary lanes have something to send.
    pub(super) fn busy_lanes(&self) -> usize {
        lock(&self.outgoing).lanes.len()
    }

    fn backlog(&self) -> usize {
        self.backlog.load(SeqCst)
    }

    /// The time since the party was last heard from, or `None` if it has not answered yet.
    pub(super) fn silence(&self) -> Option<Duration> {
        lock(&self.heartbeat).last_heard.map(|at| at.elapsed())
    }

    /// Ends the circuit. [`Self::drive`] drops what is unsent, and tells the party and the handler.
    pub(super) fn end(&self, kind: ErrorKind, cause: impl Into<String>) {
        _ = self.end.set(Error::new(kind, cause));
        self.config.signal.notify_all();
    }

    pub(super) fn has_ended(&self) -> bool {
        self.end.get().is_some()
    }

    /// Processes one datagram. The first one calls `make_handler`.
    pub(super) fn receive(
        &self,
        header: &DatagramHeader,
        mut body: &[u8],
        make_handler: impl FnOnce() -> Box<dyn CircuitHandler>,
    ) {
        let RecvState { lanes, handler } = &mut *lock(&self.incoming);
        let expected = self.received.load(SeqCst);
        if let DatagramKind::End(kind) = header.kind {
            return self.end(kind, String::from_utf8_lossy(body));
        } else if self.has_ended() || header.sent < expected {
            return;
        } else if header.sent > expected {
            return self.end(ErrorKind::Unreachable, "the network lost part of the conversation");
        }
        self.renew_lease(Duration::from_millis(header.lease_ms));
        if self.acked.fetch_max(header.received, SeqCst) < header.received && self.backlog() > 0 {
            self.config.signal.notify_all();
        }

        let handler = handler.get_or_insert_with(make_handler);
        let DatagramKind::Piece { lane, wants_ack } = header.kind else { return };
        self.received.store(expected + cost(body.len()), SeqCst);
        if wants_ack {
            self.owes_ack.store(true, SeqCst);
            self.config.signal.notify_all();
        }
        let reader_for = |handler: &dyn CircuitHandler| {
            let limit = if handler.is_trusted() { self.config.limit } else { STRANGERS_LIMIT };
            ParcelReader::new(limit)
        };
        let mut deliver = || {
            let reader = lanes.entry(lane).or_insert_with(|| reader_for(&**handler));
            while let Some(parcel) = reader.read(&mut body)? {
                let was_trusted = handler.is_trusted();
                handler.receive(parcel)?;
                if !was_trusted {
                    *reader = reader_for(&**handler);
                }
            }
            if reader.is_empty() {
                lanes.remove(&lane);
            } else if lanes.len() > MAX_ACTIVE_LANES + 1 {
                return Err("too many others are unfinished".to_owned());
            }
            Ok(())
        };
        if let Err(fault) = deliver() {
            log::warn!("ending a connection that sent a malformed message: {fault}");
            self.end(ErrorKind::Protocol, format!("a message was malformed: {fault}"));
        }
    }

    /// Sends what is due and checks the lease. Returns when to call again, or `None` once ended.
    pub(super) fn drive(&self) -> Option<Instant> {
        let now = Instant::now();
        let lease = self.config.lease;
        let mut heartbeat = lock(&self.heartbeat);
        let expiry = heartbeat.last_heard.map(|at| at + lease);
        let beat_is_due = heartbeat.next_beat <= now;
        if beat_is_due {
            heartbeat.next_beat = now + heartbeat.shorter_lease / 4;
        }
        let next = expiry.map_or(heartbeat.next_beat, |expiry| expiry.min(heartbeat.next_beat));
        drop(heartbeat);
        if expiry.is_some_and(|expiry| expiry <= now) {
            self.end(ErrorKind::Unreachable, format!("nothing got through for {lease:?}"));
        }

        let mut outgoing = lock(&self.outgoing);
        if let Some(why) = self.end.get() {
            let mut datagram = self.start_datagram(&outgoing, DatagramKind::End(why.kind()), 0);
            datagram.extend(why.cause().bytes().take(MAX_PIECE));
            *outgoing = SendState::default();
            self.has_room.notify_all();
            drop(outgoing);
            let incoming = std::mem::take(&mut *lock(&self.incoming));
            if let Some(handler) = incoming.handler {
                handler.ended(why);
            }
            (self.config.transmit)(datagram);
            return None;
        } else if self.send_piece(&mut outgoing) {
            return Some(now);
        } else if beat_is_due || self.owes_ack.load(SeqCst) {
            let kind = if expiry.is_some() { DatagramKind::Heartbeat } else { DatagramKind::Dial };
            (self.config.transmit)(self.start_datagram(&outgoing, kind, 0));
        }
        Some(next)
    }

    fn renew_lease(&self, their_lease: Duration) {
        let mut heartbeat = lock(&self.heartbeat);
        let now = Instant::now();
        let shorter = their_lease.clamp(*LEASES.start(), self.config.lease);
        if heartbeat.last_heard.replace(now).is_none() || shorter < heartbeat.shorter_lease {
            heartbeat.next_beat = now;
            heartbeat.shorter_lease = shorter;
            self.config.signal.notify_all();
        }
    }

    /// Sends one piece. Returns false if there is nothing to send, or no room in the window.
    fn send_piece(&self, outgoing: &mut SendState) -> bool {
        let in_flight = outgoing.sent.saturating_sub(self.acked.load(SeqCst));
        let ordinary = outgoing.lanes.front().map(|(lane, _)| *lane);
        let next = if outgoing.urgent.is_empty() { ordinary } else { Some(URGENT) };
        let Some(lane) = next.filter(|_| in_flight < self.config.window as u64) else {
            return false;
        };
        let quarter = self.config.window / 4;
        let size = MAX_PIECE.min(quarter);
        let wants_ack = outgoing.sent - outgoing.ack_requested >= quarter as u64;
        if wants_ack {
            outgoing.ack_requested = outgoing.sent;
        }
        let kind = DatagramKind::Piece { lane, wants_ack };
        let mut datagram = self.start_datagram(outgoing, kind, self.backlog().min(size));
        let start = datagram.len();
        let finished = outgoing.queue(lane).fill(&mut datagram, start + size);
        if finished > 0 && self.backlog.fetch_sub(finished, SeqCst) > LANE_LIMIT {
            self.has_room.notify_all();
        }
        outgoing.sent += cost(datagram.len() - start);
        if lane != URGENT {
            outgoing.end_turn();
        }
        (self.config.transmit)(datagram);
        true
    }

    fn start_datagram(&self, outgoing: &SendState, kind: DatagramKind, body: usize) -> Vec<u8> {
        self.owes_ack.store(false, SeqCst);
        let header = DatagramHeader {
            from: self.config.from,
            circuit: self.id,
            lease_ms: self.config.lease.as_millis() as u64,
            sent: outgoing.sent,
            received: self.received.load(SeqCst),
            kind,
        };
        postcard::to_extend(&header, Vec::with_capacity(64 + body)).expect("numbers always encode")
    }
}

impl Side {
    pub(super) fn other(self) -> Self {
        match self {
            Self::Dialling => Self::Dialled,
            Self::Dialled => Self::Dialling,
        }
    }
}

impl SendState {
    fn queue(&mut self, lane: u64) -> &mut ParcelQueue {
        if lane == URGENT {
            return &mut self.urgent;
        }
        let place =
            self.lanes.iter().position(|(number, _)| *number == lane).unwrap_or_else(|| {
                self.lanes.push_back((lane, ParcelQueue::default()));
                self.lanes.len() - 1
            });
        &mut self.lanes[place].1
    }

    fn end_turn(&mut self) {
        if let Some(lane) = self.lanes.pop_front().filter(|(_, queue)| !queue.is_empty()) {
            self.lanes.insert(self.lanes.len().min(MAX_ACTIVE_LANES - 1), lane);
        }
    }
}

/// How much of the window a piece of this length takes, including our header and Zenoh's.
fn cost(length: usize) -> u64 {
    length as u64 + 128
}

#[cfg(test)]
pub(super) mod tests;
