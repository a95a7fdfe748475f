//! Where each outcome waits for its caller, and who is to be woken when it comes.

use crate::incident::Incident;
use crate::wire::Packet;
use slab::Slab;
use std::mem;
use std::task::Waker;

/// A slot for each outcome that is awaited. They outlive a connection, as its outcomes must.
///
/// A key is reused only after its outcome has come and its caller has left, so no reply can reach
/// another call.
#[derive(Debug)]
pub(crate) struct Slots {
    slots: Slab<Slot>,
    /// The threads that sleep for a slot. Several may share one, beside its own waiter.
    sleepers: Vec<(Key, Waiter)>,
    /// How many waiters, sleepers included, need the monitor.
    need_monitor: usize,
    /// Wakers run the user's code, so they are woken only once the lock is released.
    pub(crate) to_wake: Vec<Waker>,
    /// The failures of calls whose caller had left.
    pub(crate) unclaimed: Vec<Incident>,
}

pub(crate) type Key = usize;
pub(crate) type Outcome = Result<Packet, Incident>;

#[derive(Debug)]
enum Slot {
    Open(Option<Waiter>),
    Abandoned,
    Done(Outcome),
}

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
        Self { slots: Slab::new(), sleepers, need_monitor: 0, to_wake, unclaimed: Vec::new() }
    }

    #[inline]
    pub(crate) fn open(&mut self) -> Key {
        self.slots.insert(Slot::Open(None))
    }

    #[inline]
    pub(crate) fn resolve(&mut self, key: Key, outcome: Outcome) {
        match &mut self.slots[key] {
            slot @ Slot::Open(None) if self.sleepers.is_empty() => *slot = Slot::Done(outcome),
            _ => self.resolve_and_wake(key, outcome),
        }
    }

    #[inline(never)]
    fn resolve_and_wake(&mut self, key: Key, outcome: Outcome) {
        let waiter = match mem::replace(&mut self.slots[key], Slot::Done(outcome)) {
            Slot::Open(waiter) => waiter,
            Slot::Abandoned => self.abandon(key),
            Slot::Done(_) => unreachable!("a call resolves once"),
        };
        let sleepers = self.sleepers.extract_if(.., |(awaited, _)| *awaited == key);
        for waiter in sleepers.map(|(_, sleeper)| sleeper).chain(waiter) {
            self.need_monitor -= usize::from(waiter.needs_monitor);
            self.to_wake.push(waiter.waker);
        }
    }

    /// The outcome, if it has come.
    #[inline]
    pub(crate) fn get(&self, key: Key) -> Option<&Outcome> {
        if let Slot::Done(outcome) = &self.slots[key] { Some(outcome) } else { None }
    }

    /// Frees a slot whose outcome has come.
    #[inline]
    pub(crate) fn take(&mut self, key: Key) -> Outcome {
        let Slot::Done(outcome) = self.slots.remove(key) else { unreachable!("the slot is done") };
        if self.slots.capacity() > 4096 && self.slots.is_empty() {
            self.slots = Slab::new();
        }
        outcome
    }

    /// Gives up on a slot. Gives its waiter, to be dropped outside the lock.
    pub(crate) fn abandon(&mut self, key: Key) -> Option<Waiter> {
        if self.get(key).is_some() {
            let failure = self.take(key).err();
            self.unclaimed.extend(failure);
            return None;
        }
        let waiter = self.set_waiter(key, None);
        self.slots[key] = Slot::Abandoned;
        waiter
    }

    /// Gives the waiter before, to be dropped outside the lock. If the outcome is there, the new
    /// one is woken at once.
    pub(crate) fn set_waiter(&mut self, key: Key, waiter: Option<Waiter>) -> Option<Waiter> {
        let Slot::Open(present) = &mut self.slots[key] else {
            self.to_wake.extend(waiter.map(|waiter| waiter.waker));
            return None;
        };
        let count = |waiter: &Option<Waiter>| waiter.iter().filter(|it| it.needs_monitor).count();
        self.need_monitor = self.need_monitor + count(&waiter) - count(present);
        mem::replace(present, waiter)
    }

    pub(crate) fn add_sleeper(&mut self, key: Key, sleeper: Waiter) {
        self.need_monitor += usize::from(sleeper.needs_monitor);
        self.sleepers.push((key, sleeper));
    }

    pub(crate) fn remove_sleeper(&mut self, waker: &Waker) {
        let found = self.sleepers.extract_if(.., |(_, it)| it.waker.data() == waker.data());
        self.need_monitor -= found.filter(|(_, sleeper)| sleeper.needs_monitor).count();
    }

    /// False if every waiter reads the ring itself, so the monitor need not wake for replies.
    #[inline]
    pub(crate) fn needs_monitor(&self) -> bool {
        self.need_monitor > 0
    }
}
