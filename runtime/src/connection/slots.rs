//! Where each outcome waits for its caller, and who is to be woken when it comes.

use super::buffer::ItemBuffer;
use crate::error::{Error, ErrorKind};
use crate::incident::Incident;
use crate::output::Span;
use crate::wire::Packet;
use std::mem;
use std::sync::Arc;
use std::task::Waker;

/// A slot for each outcome that is awaited. They outlive a connection, as its outcomes must.
///
/// A key is reused only after its outcome has come and its caller has left, so no reply can reach
/// another call.
#[derive(Debug)]
pub(crate) struct Slots {
    slots: Vec<Slot>,
    free: Vec<Key>,
    /// The serial number of the slot that was opened last.
    serial: Serial,
    /// The threads that sleep for a slot. Several may share one, beside its own waiter.
    sleepers: Vec<(Key, Waiter)>,
    /// How many waiters, sleepers included, need the monitor.
    need_monitor: usize,
    /// Wakers run the user's code, so they are woken only once the lock is released.
    pub(crate) to_wake: Vec<Waker>,
    /// The failures of calls whose caller had left.
    pub(crate) unclaimed: Vec<Incident>,
    /// The spans of such calls, which nothing else may hold any more.
    pub(crate) left_spans: Vec<Arc<Span>>,
}

pub(crate) type Key = usize;
/// Unlike a key, it is never reused. It counts from 1, in the order in which calls were sent.
pub(crate) type Serial = u64;
/// If a call has succeeded, its value is in a packet that is passed beside this.
pub(crate) type Outcome = Result<(), Incident>;

/// A slot that is freed goes back to the default, except that its packet keeps its capacity.
#[derive(Debug, Default)]
struct Slot {
    is_done: bool,
    is_abandoned: bool,
    failure: Option<Incident>,
    waiter: Option<Waiter>,
    span: Option<Arc<Span>>,
    serial: Serial,
    /// The index of the worker that had the call last, in a pool.
    member: usize,
    /// The reply, or the room for a later one.
    packet: Packet,
    /// For a method that streams: the slot of its items, until the stream has opened.
    follower: Option<Key>,
    /// In that slot, from then on. They come before its outcome.
    items: Option<Box<ItemBuffer>>,
}

/// Free slots keep their packets' room for small replies. Past this many, all are dropped.
const MOST_FREE: usize = 4096;
const SMALL_REPLY: usize = 256;

#[derive(Debug)]
pub(crate) struct Waiter {
    pub(crate) waker: Waker,
    /// True if it will not read the ring itself, so the monitor has to wake for replies.
    pub(crate) needs_monitor: bool,
}

impl Slots {
    pub(crate) fn new() -> Self {
        // A call that has to sleep is not to allocate.
        let (sleepers, to_wake) = (Vec::with_capacity(1), Vec::with_capacity(1));
        let (slots, free, unclaimed, left_spans) = Default::default();
        Self { slots, free, serial: 0, sleepers, need_monitor: 0, to_wake, unclaimed, left_spans }
    }

    #[inline]
    pub(crate) fn open(&mut self) -> Key {
        let key = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Slot::default());
            self.slots.len() - 1
        });
        self.serial += 1;
        self.slots[key].serial = self.serial;
        key
    }

    #[inline]
    pub(crate) fn serial(&self, key: Key) -> Serial {
        self.slots[key].serial
    }

    #[inline]
    pub(crate) fn member(&self, key: Key) -> usize {
        self.slots[key].member
    }

    #[inline]
    pub(crate) fn set_member(&mut self, key: Key, member: usize) {
        self.slots[key].member = member;
    }

    /// The span in which the call was sent. It is let go when the outcome comes.
    pub(crate) fn span(&mut self, key: Key) -> &mut Option<Arc<Span>> {
        &mut self.slots[key].span
    }

    /// Resolves a slot with the value in `packet`, which gets other room in exchange.
    #[inline]
    pub(crate) fn reply(&mut self, key: Key, packet: &mut Packet) {
        let slot = &mut self.slots[key];
        mem::swap(&mut slot.packet, packet);
        slot.is_done = true;
        if slot.is_abandoned
            || slot.waiter.is_some()
            || slot.span.is_some()
            || slot.follower.is_some()
            || !self.sleepers.is_empty()
        {
            self.finish(key);
        }
    }

    pub(crate) fn resolve(&mut self, key: Key, outcome: Outcome) {
        let slot = &mut self.slots[key];
        assert!(!slot.is_done, "a call resolves once");
        (slot.is_done, slot.failure) = (true, outcome.err());
        self.finish(key);
    }

    /// Wakes those who wait for a slot that is done, or frees it if its caller has left.
    #[inline(never)]
    fn finish(&mut self, key: Key) {
        if let Some(follower) = self.slots[key].follower.take() {
            let unopened = || Error::new(ErrorKind::Protocol, "a stream ended before it began");
            let has_failed = self.slots[key].failure.is_some();
            self.resolve(follower, if has_failed { Ok(()) } else { Err(unopened().into()) });
        }
        self.wake(key);
        let span = self.slots[key].span.take();
        if mem::take(&mut self.slots[key].is_abandoned) {
            self.left_spans.extend(span);
            self.abandon(key);
        }
    }

    fn wake(&mut self, key: Key) {
        let waiter = self.slots[key].waiter.take();
        let sleepers = self.sleepers.extract_if(.., |(awaited, _)| *awaited == key);
        for waiter in sleepers.map(|(_, sleeper)| sleeper).chain(waiter) {
            self.need_monitor -= usize::from(waiter.needs_monitor);
            self.to_wake.push(waiter.waker);
        }
    }

    #[inline]
    pub(crate) fn is_done(&self, key: Key) -> bool {
        self.slots[key].is_done
    }

    /// Whether there is an outcome or an item to be taken.
    #[inline]
    pub(crate) fn is_ready(&self, key: Key) -> bool {
        let slot = &self.slots[key];
        slot.is_done || slot.items.as_ref().is_some_and(|items| !items.is_empty())
    }

    pub(crate) fn failure(&self, key: Key) -> Option<Incident> {
        self.slots[key].failure.clone()
    }

    /// Frees a slot whose outcome has come, and moves its value to `packet`.
    #[inline]
    pub(crate) fn take(&mut self, key: Key, packet: &mut Packet) -> Outcome {
        let slot = &mut self.slots[key];
        packet.clear_to(SMALL_REPLY);
        mem::swap(&mut slot.packet, packet);
        slot.is_done = false;
        let outcome = slot.failure.take().map_or(Ok(()), Err);
        self.free.push(key);
        if self.free.len() > MOST_FREE {
            self.shrink();
        }
        outcome
    }

    #[cold]
    fn shrink(&mut self) {
        if self.free.len() == self.slots.len() {
            (self.slots, self.free) = Default::default();
        }
    }

    /// Gives up on a slot. Gives its waiter, to be dropped outside the lock.
    pub(crate) fn abandon(&mut self, key: Key) -> Option<Waiter> {
        self.slots[key].items = None;
        if self.is_done(key) {
            let failure = self.take(key, &mut Packet::default()).err();
            self.unclaimed.extend(failure);
            return None;
        }
        self.slots[key].is_abandoned = true;
        self.replace_waiter(key, None)
    }

    /// Gives the waiter before, to be dropped outside the lock. If the outcome is there, the new
    /// one is woken at once.
    pub(crate) fn set_waiter(&mut self, key: Key, waiter: Waiter) -> Option<Waiter> {
        if self.is_ready(key) {
            self.to_wake.push(waiter.waker);
            return None;
        }
        self.need_monitor += usize::from(waiter.needs_monitor);
        self.replace_waiter(key, Some(waiter))
    }

    fn replace_waiter(&mut self, key: Key, waiter: Option<Waiter>) -> Option<Waiter> {
        let before = mem::replace(&mut self.slots[key].waiter, waiter)?;
        self.need_monitor -= usize::from(before.needs_monitor);
        Some(before)
    }

    pub(crate) fn add_sleeper(&mut self, key: Key, sleeper: Waiter) {
        self.need_monitor += usize::from(sleeper.needs_monitor);
        self.sleepers.push((key, sleeper));
    }

    pub(crate) fn remove_sleeper(&mut self, waker: &Waker) {
        let found = self.sleepers.extract_if(.., |(_, it)| it.waker.data() == waker.data());
        self.need_monitor -= found.filter(|(_, sleeper)| sleeper.needs_monitor).count();
    }

    /// True if there is nothing for the monitor, for `watch` or to wake.
    #[inline]
    pub(crate) fn has_nothing_pending(&self) -> bool {
        self.need_monitor | self.to_wake.len() | self.unclaimed.len() | self.left_spans.len() == 0
    }

    /// False if every waiter reads the ring itself, so the monitor need not wake for replies.
    #[inline]
    pub(crate) fn needs_monitor(&self) -> bool {
        self.need_monitor > 0
    }
}

/// A call that streams has two slots. The first resolves when the stream opens, or fails to. Its
/// *follower* gets the items, and resolves when the stream ends.
impl Slots {
    pub(crate) fn set_follower(&mut self, key: Key, follower: Option<Key>) {
        self.slots[key].follower = follower;
    }

    /// Resolves `key`, and gives its follower, which stands for the call from now on.
    pub(crate) fn open_stream(&mut self, key: Key) -> Option<Key> {
        let first = &mut self.slots[key];
        let (follower, serial, member) = (first.follower.take()?, first.serial, first.member);
        let span = first.span.take();
        let slot = &mut self.slots[follower];
        (slot.serial, slot.member, slot.span) = (serial, member, span);
        slot.items = (!slot.is_abandoned).then(Box::default);
        self.resolve(key, Ok(()));
        Some(follower)
    }

    pub(crate) fn is_abandoned(&self, key: Key) -> bool {
        self.slots[key].is_abandoned
    }

    /// The weight of the items that wait in a slot.
    #[inline]
    pub(crate) fn buffered(&self, key: Key) -> u64 {
        self.slots[key].items.as_ref().map_or(0, |items| items.weight)
    }

    #[inline]
    pub(crate) fn push_item(&mut self, key: Key, item: &mut Packet) {
        let slot = &mut self.slots[key];
        slot.items.iter_mut().for_each(|items| items.push(item));
        if slot.waiter.is_some() || !self.sleepers.is_empty() {
            self.wake(key);
        }
    }

    /// Moves all items of a slot to `all`, which is empty. False if there are none.
    pub(crate) fn take_items(&mut self, key: Key, all: &mut ItemBuffer) -> bool {
        let items = self.slots[key].items.as_deref_mut().filter(|items| !items.is_empty());
        items.map(|items| mem::swap(items, all)).is_some()
    }

    /// Moves the next item of a slot that is ready to `packet`. If none is left it gives the
    /// outcome, and frees the slot.
    #[inline]
    pub(crate) fn take_item(&mut self, key: Key, packet: &mut Packet) -> Option<Outcome> {
        if self.slots[key].items.as_mut().is_some_and(|items| items.pop(packet)) {
            return None;
        }
        self.slots[key].items = None;
        Some(self.take(key, packet))
    }
}
