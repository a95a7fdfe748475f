//! Keeps the records of a service's calls, hands out their outcomes, and wakes whoever waits for one.

use super::agenda::{Agenda, Chore};
use super::record::{CallId, History, Outcome, Record, Request, Serial, Stage, Waiter};
use crate::deadline::Deadline;
use crate::error::ErrorKind;
use crate::wire::{Extras, Packet};
use std::mem;
use std::ops::{Index, IndexMut};
use std::task::Waker;

/// The records, by id. An id is reused only after the outcome has come and the caller has left, so
/// no reply can reach another call.
#[derive(Debug)]
pub(super) struct Records {
    records: Vec<Record>,
    free: Vec<CallId>,
    /// The serial number of the latest call.
    pub(super) serial: Serial,
    /// The threads that sleep, each with its call. Several may sleep for one call, beside that
    /// record's own waiter.
    sleepers: Vec<(CallId, Waiter)>,
    /// How many waiters, sleepers included, need the monitor.
    need_monitor: usize,
    /// How many calls have got `Busy`.
    pub(super) refused: u64,
    /// The service's agenda. It is kept here because every change to a service passes through its
    /// records.
    pub(super) agenda: Agenda,
}

/// The most free records that are kept. The memory of a larger burst is given back.
const MOST_KEPT: usize = 4096;
/// The most bytes of capacity that a packet keeps between two calls.
pub(super) const SMALL_PACKET: usize = 256;

impl Records {
    pub(super) fn new() -> Self {
        Self {
            records: Vec::new(),
            free: Vec::new(),
            serial: 0,
            // With room for one, even a call that has to sleep allocates nothing.
            sleepers: Vec::with_capacity(1),
            need_monitor: 0,
            refused: 0,
            agenda: Agenda::new(),
        }
    }

    #[inline]
    pub(super) fn open(&mut self, request: &Request<'_>) -> CallId {
        let id = self.free.pop().unwrap_or_else(|| self.add());
        self.serial += 1;
        let record = &mut self.records[id];
        record.serial = self.serial;
        record.stage = Stage::Waiting;
        record.method = request.method;
        record.errand = request.errand.clone();
        record.terms = request.terms;
        record.target = None;
        record.expiry = Deadline::Never;
        record.history = History::default();
        if request.span.is_some() {
            record.span.clone_from(&request.span);
        }
        id
    }

    #[inline(never)]
    fn add(&mut self) -> CallId {
        self.records.push(Record::unused());
        self.records.len() - 1
    }

    /// Whether no record is in use.
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.free.len() == self.records.len()
    }

    /// Whether the call that had this id and this serial number still has no outcome.
    pub(super) fn is_open(&self, (id, serial): (CallId, Serial)) -> bool {
        let record = self.records.get(id).filter(|record| record.serial == serial);
        record.is_some_and(|record| !matches!(record.stage, Stage::Free | Stage::Done))
    }

    /// `None` once the record has been given back.
    pub(super) fn stage_of(&self, id: CallId) -> Option<Stage> {
        Some(self.records.get(id)?.stage)
    }

    /// Ends a call with the value in `packet`. That gets the record's old buffer in exchange,
    /// empty.
    #[inline]
    pub(super) fn reply(&mut self, id: CallId, packet: &mut Packet) {
        let record = &mut self.records[id];
        mem::swap(&mut record.packet, packet);
        record.stage = Stage::Done;
        let is_watched = record.waiter.is_some() || !self.sleepers.is_empty();
        if is_watched || record.history.is_abandoned || record.span.is_some() {
            self.finish(id);
        }
        // The old buffer may hold the arguments, and among them a pipe whose other end waits for it
        // to close.
        packet.clear();
    }

    /// Ends a call that has no value.
    pub(super) fn resolve(&mut self, id: CallId, outcome: Outcome) {
        let record = &mut self.records[id];
        assert!(!matches!(record.stage, Stage::Done | Stage::Free), "a call resolves once");
        record.stage = Stage::Done;
        record.failure = outcome.err();
        record.packet.clear_to(SMALL_PACKET);
        let is_refused = record.failure.as_ref().is_some_and(|failure| {
            failure.error.kind() == ErrorKind::Busy && failure.error.is_before_turn()
        });
        self.refused += u64::from(is_refused);
        self.finish(id);
    }

    /// Wakes those who wait for a call that is done, or frees its record if its caller has left.
    #[inline(never)]
    fn finish(&mut self, id: CallId) {
        self.wake(id);
        let span = self.records[id].span.take();
        if self.records[id].history.is_abandoned {
            self.agenda.spans.extend(span);
            self.abandon(id);
        }
    }

    /// Wakes those who wait for a call, if there are any.
    #[inline]
    pub(super) fn wake(&mut self, id: CallId) {
        if self.records[id].waiter.is_some() || !self.sleepers.is_empty() {
            self.wake_each(id);
        }
    }

    #[inline(never)]
    fn wake_each(&mut self, id: CallId) {
        let waiter = self.records[id].waiter.take();
        let sleepers = self.sleepers.extract_if(.., |(awaited, _)| *awaited == id);
        for waiter in sleepers.map(|(_, sleeper)| sleeper).chain(waiter) {
            self.need_monitor -= usize::from(waiter.needs_monitor());
            self.agenda.wake(waiter.waker);
        }
    }

    /// Frees the record of a call that is done, and moves its value to `packet`.
    #[inline]
    pub(super) fn take(&mut self, id: CallId, packet: &mut Packet) -> Outcome {
        let record = &mut self.records[id];
        packet.clear_to(SMALL_PACKET);
        mem::swap(&mut record.packet, packet);
        record.stage = Stage::Free;
        let outcome = record.failure.take().map_or(Ok(()), Err);
        self.free.push(id);
        if self.free.len() > MOST_KEPT && self.free.len() == self.records.len() {
            self.shrink();
        }
        outcome
    }

    /// Takes the objects and resources out of a call's value, if that has come.
    pub(super) fn take_value(&mut self, id: CallId) -> Option<Box<Extras>> {
        let record = &mut self.records[id];
        record.packet.extras.take_if(|_| record.stage == Stage::Done)
    }

    /// Gives back the room of a burst, as far as the records that are still in use allow.
    #[cold]
    pub(super) fn shrink(&mut self) {
        if self.free.len() <= MOST_KEPT.max(self.records.len() / 2) {
            return;
        }
        let is_in_use = |record: &Record| record.stage != Stage::Free;
        let len = self.records.iter().rposition(is_in_use).map_or(0, |last| last + 1);
        self.records.truncate(len);
        self.records.shrink_to_fit();
        // The lowest ids are used first, so that the highest can go next time.
        self.free = (0..len).rev().filter(|id| !is_in_use(&self.records[*id])).collect();
    }

    /// Takes note that a call's caller has left. Gives its waiter, to be dropped outside the lock.
    pub(super) fn abandon(&mut self, id: CallId) -> Option<Waiter> {
        let record = &mut self.records[id];
        if record.stage == Stage::Done {
            record.stream = None;
            let failure = self.take(id, &mut Packet::default()).err();
            self.agenda.unclaimed.extend(failure);
            if !self.agenda.unclaimed.is_empty() || !self.agenda.spans.is_empty() {
                self.agenda.mark(Chore::Leftovers);
            }
            return None;
        }
        record.history.is_abandoned = true;
        if let Some(stream) = &mut record.stream {
            stream.discard();
        }
        self.replace_waiter(id, None)
    }

    /// Sets the call's waiter, and gives the previous one, which must be dropped outside the lock.
    /// If the call is ready, the new waiter is woken at once instead.
    pub(super) fn set_waiter(&mut self, id: CallId, waiter: Waiter) -> Option<Waiter> {
        if self.records[id].is_ready() {
            self.agenda.wake(waiter.waker);
            return None;
        }
        self.count_in(id, &waiter);
        self.replace_waiter(id, Some(waiter))
    }

    fn replace_waiter(&mut self, id: CallId, waiter: Option<Waiter>) -> Option<Waiter> {
        let before = mem::replace(&mut self.records[id].waiter, waiter)?;
        self.need_monitor -= usize::from(before.needs_monitor());
        Some(before)
    }

    pub(super) fn add_sleeper(&mut self, id: CallId, sleeper: Waiter) {
        self.count_in(id, &sleeper);
        self.sleepers.push((id, sleeper));
    }

    /// Counts a new waiter, and has the monitor watch the call's life if the waiter needs that. A
    /// queued call has no life yet, but while calls are queued the monitor watches every life.
    fn count_in(&mut self, id: CallId, waiter: &Waiter) {
        self.need_monitor += usize::from(waiter.needs_monitor());
        if let Stage::Sent { life, .. } = self.records[id].stage
            && waiter.needs_monitor()
        {
            self.agenda.touch(life);
        }
    }

    pub(super) fn remove_sleeper(&mut self, waker: &Waker) {
        let found =
            self.sleepers.extract_if(.., |(_, sleeper)| sleeper.waker.data() == waker.data());
        self.need_monitor -= found.filter(|(_, sleeper)| sleeper.needs_monitor()).count();
    }

    /// False if every waiter reads its link itself, so the monitor need not wake for replies.
    #[inline]
    pub(super) fn needs_monitor(&self) -> bool {
        self.need_monitor > 0
    }
}

impl Index<CallId> for Records {
    type Output = Record;

    #[inline]
    fn index(&self, id: CallId) -> &Record {
        &self.records[id]
    }
}

impl IndexMut<CallId> for Records {
    #[inline]
    fn index_mut(&mut self, id: CallId) -> &mut Record {
        &mut self.records[id]
    }
}
