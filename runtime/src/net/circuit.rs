//! An ordered conversation between two parties that loses nothing, or else ends.
//!
//! Zenoh drops what it cannot deliver and reconnects unasked. A circuit numbers its bytes, so it
//! notices a gap, and it never resends or resumes, so nothing arrives twice. Its window keeps
//! Zenoh's queues from filling up, and heartbeats hold both sides to the lease.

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

pub(super) struct Circuit {
    pub(super) id: u64,
    pub(super) party: Address,
    config: CircuitConfig,
    outgoing: Mutex<Outgoing>,
    has_room: Signal,
    incoming: Mutex<Incoming>,
    heartbeat: Mutex<Heartbeat>,
    /// The weight of the parcels that are not yet sent in full.
    backlog: AtomicUsize,
    /// How far the party has confirmed our bytes, and we have received its own.
    confirmed: AtomicU64,
    received: AtomicU64,
    owes_report: AtomicBool,
    end: OnceLock<Error>,
}

/// What a circuit needs of its exchange.
pub(super) struct CircuitConfig {
    pub(super) from: Address,
    pub(super) lease: Duration,
    /// The greatest weight of a parcel that we accept.
    pub(super) limit: usize,
    /// How much we may have sent that is not confirmed.
    pub(super) window: usize,
    pub(super) transmit: Box<dyn Fn(Vec<u8>) + Send + Sync>,
    /// Wakes the thread that calls [`Circuit::drive`].
    pub(super) signal: Arc<Signal>,
}

/// Hears one circuit. It runs on threads that all circuits share, so it must not block.
pub(super) trait Listener: Send {
    /// An `Err` says how the parcel is malformed, and ends the circuit.
    fn receive(&mut self, parcel: Parcel) -> Result<(), String>;
    fn ended(self: Box<Self>, why: &Error);
}

/// What starts every datagram.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Header {
    pub(super) from: Address,
    pub(super) circuit: u64,
    lease_ms: u64,
    sent: u64,
    received: u64,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Kind {
    /// The heartbeat of a dialler that has had no answer yet.
    Dial,
    Beat,
    Piece {
        lane: u64,
        wants_report: bool,
    },
    /// The cause follows as text.
    End(ErrorKind),
}

#[derive(Default)]
struct Outgoing {
    urgent: ParcelQueue,
    /// The other lanes that have something to send, in the order of their turns.
    lanes: VecDeque<(u64, ParcelQueue)>,
    sent: u64,
    /// What `sent` was when we last asked for a report.
    asked: u64,
}

#[derive(Default)]
struct Incoming {
    /// The lanes that are in the middle of a parcel.
    lanes: HashMap<u64, ParcelReader>,
    listener: Option<Box<dyn Listener>>,
}

struct Heartbeat {
    /// `None` until a dialled party answers.
    heard: Option<Instant>,
    next_beat: Instant,
    shorter_lease: Duration,
}

/// Parcels keep their order within a lane. Lanes take turns, so a huge parcel delays no other.
/// Only this many do at once, which bounds the unfinished parcels that the receiver must hold.
const MOST_TURNS: usize = 1024;

/// The lane that goes before all others.
pub(super) const URGENT: u64 = 0;

/// One piece fits one of Zenoh's batches, and a window fits its queue of 16.
const PIECE: usize = 48_000;
pub(super) const WINDOW: usize = 512 << 10;

const CROWDED: usize = 16 << 20;

/// The ordinary lane of this `number` alone.
pub(super) fn lane(number: u64) -> u64 {
    number.saturating_add(1)
}

impl Header {
    pub(super) fn split(datagram: &[u8]) -> Option<(Self, &[u8])> {
        postcard::take_from_bytes(datagram).ok()
    }
}

impl Circuit {
    /// A circuit that dials `party` until it answers, or else one that `party` has dialled.
    pub(super) fn new(id: u64, party: Address, config: CircuitConfig, dials: bool) -> Self {
        let now = Instant::now();
        let heartbeat = Heartbeat {
            heard: (!dials).then_some(now),
            next_beat: now,
            shorter_lease: config.lease,
        };
        Self {
            id,
            party,
            config,
            outgoing: Mutex::default(),
            has_room: Signal::default(),
            incoming: Mutex::default(),
            heartbeat: Mutex::new(heartbeat),
            backlog: AtomicUsize::new(0),
            confirmed: AtomicU64::new(0),
            received: AtomicU64::new(0),
            owes_report: AtomicBool::new(false),
            end: OnceLock::new(),
        }
    }

    /// Queues `parcel`. A small one leaves at once, which saves waking a thread.
    pub(super) fn send(&self, lane: u64, parcel: impl Into<Arc<Parcel>>) {
        let parcel = parcel.into();
        let mut outgoing = lock(&self.outgoing);
        if self.end.get().is_some() {
            return;
        } else if outgoing.urgent.weight > CROWDED {
            // Nobody waits for room in that lane, so nothing else bounds it.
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

    /// Waits while much is queued in `lane`.
    pub(super) fn await_room(&self, lane: u64) {
        if self.backlog() <= CROWDED {
            return;
        }
        let is_crowded = |(it, queue): &(u64, ParcelQueue)| *it == lane && queue.weight > CROWDED;
        let has_room = |outgoing: &Outgoing| !outgoing.lanes.iter().any(is_crowded);
        drop(self.has_room.lock_when(&self.outgoing, Deadline::Never, has_room));
    }

    /// How many ordinary lanes have something to send.
    pub(super) fn busy_lanes(&self) -> usize {
        lock(&self.outgoing).lanes.len()
    }

    fn backlog(&self) -> usize {
        self.backlog.load(SeqCst)
    }

    /// How long ago the party was last heard, if it ever was.
    pub(super) fn silence(&self) -> Option<Duration> {
        lock(&self.heartbeat).heard.map(|heard| heard.elapsed())
    }

    /// Drops what is unsent, and has [`Self::drive`] tell the party and the listener.
    pub(super) fn end(&self, kind: ErrorKind, cause: impl Into<String>) {
        _ = self.end.set(Error::new(kind, cause));
        self.config.signal.notify_all();
    }

    pub(super) fn has_ended(&self) -> bool {
        self.end.get().is_some()
    }

    /// Takes in one datagram. The first has `listen` make the listener.
    pub(super) fn receive(
        &self,
        header: &Header,
        mut body: &[u8],
        listen: impl FnOnce() -> Box<dyn Listener>,
    ) {
        let Incoming { lanes, listener } = &mut *lock(&self.incoming);
        let expected = self.received.load(SeqCst);
        if let Kind::End(kind) = header.kind {
            return self.end(kind, String::from_utf8_lossy(body));
        } else if self.has_ended() || header.sent < expected {
            return;
        } else if header.sent > expected {
            return self.end(ErrorKind::Unreachable, "the network lost part of the conversation");
        }
        self.note_sign_of_life(Duration::from_millis(header.lease_ms));
        if self.confirmed.fetch_max(header.received, SeqCst) < header.received && self.backlog() > 0
        {
            self.config.signal.notify_all();
        }

        let listener = listener.get_or_insert_with(listen);
        let Kind::Piece { lane, wants_report } = header.kind else { return };
        self.received.store(expected + cost(body.len()), SeqCst);
        if wants_report {
            self.owes_report.store(true, SeqCst);
            self.config.signal.notify_all();
        }
        let mut deliver = || {
            let reader = lanes.entry(lane).or_insert_with(|| ParcelReader::new(self.config.limit));
            while let Some(parcel) = reader.read(&mut body)? {
                listener.receive(parcel)?;
            }
            if reader.is_empty() {
                lanes.remove(&lane);
            } else if lanes.len() > MOST_TURNS + 1 {
                return Err("too many others are unfinished".to_owned());
            }
            Ok(())
        };
        if let Err(fault) = deliver() {
            log::warn!("ending a connection that sent a malformed message: {fault}");
            self.end(ErrorKind::Protocol, format!("a message was malformed: {fault}"));
        }
    }

    /// Does what is due, and says when more will be. `None` means that the circuit is over.
    pub(super) fn drive(&self) -> Option<Instant> {
        let (now, lease) = (Instant::now(), self.config.lease);
        let mut heartbeat = lock(&self.heartbeat);
        let expiry = heartbeat.heard.map(|heard| heard + lease);
        let beats = heartbeat.next_beat <= now;
        if beats {
            heartbeat.next_beat = now + heartbeat.shorter_lease / 4;
        }
        let next = expiry.map_or(heartbeat.next_beat, |expiry| expiry.min(heartbeat.next_beat));
        drop(heartbeat);
        if expiry.is_some_and(|expiry| expiry <= now) {
            self.end(ErrorKind::Unreachable, format!("nothing got through for {lease:?}"));
        }

        let mut outgoing = lock(&self.outgoing);
        if let Some(why) = self.end.get() {
            let mut datagram = self.start_datagram(&outgoing, Kind::End(why.kind()), 0);
            datagram.extend(why.cause().bytes().take(PIECE));
            *outgoing = Outgoing::default();
            self.has_room.notify_all();
            drop(outgoing);
            let incoming = std::mem::take(&mut *lock(&self.incoming));
            incoming.listener.into_iter().for_each(|listener| listener.ended(why));
            (self.config.transmit)(datagram);
            return None;
        } else if self.send_piece(&mut outgoing) {
            return Some(now);
        } else if beats || self.owes_report.load(SeqCst) {
            let kind = if expiry.is_some() { Kind::Beat } else { Kind::Dial };
            (self.config.transmit)(self.start_datagram(&outgoing, kind, 0));
        }
        Some(next)
    }

    fn note_sign_of_life(&self, their_lease: Duration) {
        let mut heartbeat = lock(&self.heartbeat);
        let (now, shorter) =
            (Instant::now(), their_lease.clamp(*LEASES.start(), self.config.lease));
        if heartbeat.heard.replace(now).is_none() || shorter < heartbeat.shorter_lease {
            (heartbeat.next_beat, heartbeat.shorter_lease) = (now, shorter);
            self.config.signal.notify_all();
        }
    }

    /// False if there is nothing to send, or no room in the window.
    fn send_piece(&self, outgoing: &mut Outgoing) -> bool {
        let in_flight = outgoing.sent.saturating_sub(self.confirmed.load(SeqCst));
        let ordinary = outgoing.lanes.front().map(|(lane, _)| *lane);
        let next = if outgoing.urgent.is_empty() { ordinary } else { Some(URGENT) };
        let Some(lane) = next.filter(|_| in_flight < self.config.window as u64) else {
            return false;
        };
        let quarter = self.config.window / 4;
        let (size, wants_report) =
            (PIECE.min(quarter), outgoing.sent - outgoing.asked >= quarter as u64);
        if wants_report {
            outgoing.asked = outgoing.sent;
        }
        let kind = Kind::Piece { lane, wants_report };
        let mut datagram = self.start_datagram(outgoing, kind, self.backlog().min(size));
        let start = datagram.len();
        let finished = outgoing.queue(lane).cut(&mut datagram, start + size);
        if finished > 0 && self.backlog.fetch_sub(finished, SeqCst) > CROWDED {
            self.has_room.notify_all();
        }
        outgoing.sent += cost(datagram.len() - start);
        if lane != URGENT {
            outgoing.end_turn();
        }
        (self.config.transmit)(datagram);
        true
    }

    fn start_datagram(&self, outgoing: &Outgoing, kind: Kind, body: usize) -> Vec<u8> {
        self.owes_report.store(false, SeqCst);
        let received = self.received.load(SeqCst);
        let (from, lease_ms) = (self.config.from, self.config.lease.as_millis() as u64);
        let header =
            Header { from, circuit: self.id, lease_ms, sent: outgoing.sent, received, kind };
        postcard::to_extend(&header, Vec::with_capacity(64 + body)).expect("numbers always encode")
    }
}

impl Outgoing {
    fn queue(&mut self, lane: u64) -> &mut ParcelQueue {
        if lane == URGENT {
            return &mut self.urgent;
        }
        let place = self.lanes.iter().position(|(it, _)| *it == lane).unwrap_or_else(|| {
            self.lanes.push_back((lane, ParcelQueue::default()));
            self.lanes.len() - 1
        });
        &mut self.lanes[place].1
    }

    fn end_turn(&mut self) {
        if let Some(lane) = self.lanes.pop_front().filter(|(_, queue)| !queue.is_empty()) {
            self.lanes.insert(self.lanes.len().min(MOST_TURNS - 1), lane);
        }
    }
}

/// What a piece of this length takes of the window, with our header and Zenoh's.
fn cost(length: usize) -> u64 {
    length as u64 + 128
}

#[cfg(test)]
pub(super) mod tests;
