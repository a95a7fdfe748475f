//! What becomes of the calls that wait behind a stream.
//!
//! A life takes no other call until its stream has ended, and a stream is never cut for another
//! call's sake. So once the reader has stopped, the rest of the stream is buffered. When no more
//! can be buffered, the other calls go on waiting. They get `Busy` only if they would wait for
//! ever, or have waited too long.

use super::blockers::Blockers;
use super::calls::Calls;
use super::deadlocks::CallbackWaits;
use super::keeper::LifeId;
use super::life::Life;
use super::lives::Lives;
use super::record::{CallId, Record, Stage};
use super::stream::Party;
use super::waits::Waits;
use crate::deadline::Deadline;
use crate::launch::Peer;
use crate::wire::Withdrawal;
use std::time::{Duration, Instant};

/// How long a reader may pause before the rest of its stream is buffered.
const PATIENCE: Duration = Duration::from_millis(100);
/// How long a reader may pause before the calls behind its stream get `Busy`.
const LONGEST_STALL: Duration = Duration::from_secs(30);

/// How badly a stream holds up the calls behind it, from least to worst.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Jam {
    /// It may yet end by itself.
    Moving,
    /// It is full, and its reader waits for another call.
    Deadlocked,
    /// It is full, and its reader has stopped for too long.
    Stalled,
}

/// One pass over the streams of a service.
pub(super) struct Relief<'a> {
    pub(super) calls: &'a mut Calls,
    pub(super) lives: &'a mut Lives,
    /// A stream holds up a wait for a free life just as it does a call in the queue.
    pub(super) waits: &'a mut Waits,
    pub(super) callback_waits: &'a CallbackWaits,
    /// Whether the calls in the queue can expect a life that is not there yet.
    pub(super) expects_life: bool,
}

impl Relief<'_> {
    /// Buffers or refuses as much as is due, and gives the time for the next pass.
    pub(super) fn run(mut self, now: Instant) -> Deadline {
        let is_queue_held = self.is_queue_held();
        let mut next = Deadline::Never;
        // The queue is jammed only as badly as the stream that is nearest to moving.
        let mut queue_jam = None;
        let mut in_queues_way = Vec::new();
        for (life, id) in streams(self.lives) {
            let holds_queue = is_queue_held && !self.lives[life].door.is_reserved();
            if self.lives[life].peer() == Peer::Owner {
                // The owner's own service does all of this.
                continue;
            } else if !holds_queue && !self.lives[life].has_any_behind() {
                self.calls.stream(id).end_stall();
                continue;
            }
            next = Deadline::counted_from(now, PATIENCE);
            let jam = self.relieve(life, id, now);
            self.free_calls_of(life, id, jam);
            if holds_queue {
                queue_jam = Some(queue_jam.filter(|other| *other < jam).unwrap_or(jam));
                in_queues_way.push(id);
            }
        }
        self.free_queue(queue_jam.unwrap_or(Jam::Moving), &in_queues_way);
        next
    }

    /// Whether the queue waits for streams alone. It does not while any life will come free by
    /// itself.
    fn is_queue_held(&self) -> bool {
        let is_stuck = |life: &Life| {
            life.calling_thread(&self.calls.records)
                .is_some_and(|thread| self.callback_waits.has(thread))
        };
        let will_come_free = self
            .lives
            .iter()
            .any(|life| life.door.admits_any() && life.streams.is_empty() && !is_stuck(life));
        let is_wanted = self.waits.wants_turn() || !self.calls.dispatcher.queue.is_empty();
        is_wanted && !will_come_free && !self.expects_life
    }

    /// Lets the rest of a stream that holds calls up be buffered, if the time for that has come.
    /// Gives how jammed the stream is.
    fn relieve(&mut self, life: LifeId, id: CallId, now: Instant) -> Jam {
        let is_reader_waiting = self.calls.with_blockers(id, Blockers::any_open);
        let is_cancelled = self.calls.records[id].history.is_cancelled;
        let stream = self.calls.stream(id);
        let stall = stream.stalled_for(now);
        if let Some(credit) = stream.credit_for_spill() {
            if is_reader_waiting || stall >= PATIENCE {
                self.lives[life].sent_call(id, &mut self.calls.records).credit(credit);
            }
            Jam::Moving
        } else if !stream.is_full() || is_cancelled {
            Jam::Moving
        } else if stall >= LONGEST_STALL {
            Jam::Stalled
        } else if is_reader_waiting {
            Jam::Deadlocked
        } else {
            Jam::Moving
        }
    }

    /// Fails the calls that only `life` can take, as far as its jammed `stream` leaves them no
    /// hope.
    fn free_calls_of(&mut self, life: LifeId, stream: CallId, jam: Jam) {
        if jam == Jam::Moving {
            return;
        }
        let is_here = |record: &Record| match record.stage {
            Stage::Sent { life: taker, .. } => taker == life,
            _ => record.target == Some(life),
        };
        let own = self.calls.with_blockers(stream, |blockers, records| {
            blockers.take(records, |id| is_here(&records[id]))
        });
        for id in own {
            self.calls.withdraw(id, Withdrawal::BehindOwnStream, self.lives);
        }
        if jam == Jam::Stalled {
            self.calls.withdraw_all_behind(life, Withdrawal::BehindStalledStream, self.lives);
        }
    }

    /// As [`Self::free_calls_of`], for the calls in the queue, which wait for any of `streams` to
    /// end.
    fn free_queue(&mut self, jam: Jam, streams: &[CallId]) {
        if jam == Jam::Moving {
            return;
        }
        let turns = Vec::from_iter(self.waits.turns());
        for &stream in streams {
            let own = self.calls.with_blockers(stream, |blockers, records| {
                blockers.take(records, |id| records[id].is_in_queue() || turns.contains(&id))
            });
            for id in own {
                self.refuse(id, Withdrawal::BehindOwnStream);
            }
        }
        if jam == Jam::Stalled {
            while let Some((_, &id)) = self.calls.dispatcher.queue.first() {
                self.refuse(id, Withdrawal::BehindStalledStream);
            }
            for id in Vec::from_iter(self.waits.turns()) {
                self.refuse(id, Withdrawal::BehindStalledStream);
            }
        }
    }

    /// Fails a call in the queue, or a wait for a life to come free.
    fn refuse(&mut self, id: CallId, why: Withdrawal) {
        if self.calls.records[id].is_in_queue() {
            self.calls.withdraw(id, why, self.lives);
        } else {
            self.waits.remove(id);
            self.calls.fail_withdrawn(id, why);
        }
    }
}

/// The open streams that `party` was the last to read. The stream of the call `awaited` itself is
/// left out.
pub(super) fn read_by(party: Party, awaited: CallId, calls: &Calls, lives: &Lives) -> Vec<CallId> {
    let is_read_by_party = |id: &CallId| {
        let stream = calls.records[*id].stream.as_ref();
        *id != awaited && stream.is_some_and(|stream| stream.reader == Some(party))
    };
    streams(lives).into_iter().map(|(_, id)| id).filter(is_read_by_party).collect()
}

/// Each open stream, with its life.
fn streams(lives: &Lives) -> Vec<(LifeId, CallId)> {
    lives.iter().flat_map(|life| life.streams.iter().map(|id| (life.id, *id))).collect()
}
