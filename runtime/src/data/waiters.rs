//! Lets threads of any process that wait for a range take it in order of arrival.
//!
//! All of it lies in shared memory and is only a hint: damage here can delay a lock or make it
//! unfair, but can neither grant nor withhold one.

use super::mutex::RECHECK;
use super::ranges::Hold;
use crate::sys;
use crate::wait::Signal;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Any bytes are a valid value, and zeroes are an empty one.
#[repr(C)]
pub(super) struct Waiters {
    /// It is notified whenever waiting may have become needless.
    pub(super) changed: Signal,
    /// One bit for each slot that may be taken.
    taken: AtomicU64,
    slots: [WaitSlot; 64],
}

/// A slot that has not been renewed for this long is vacant: its waiter is dead or frozen.
const LEASE: u64 = 4 * RECHECK.as_nanos() as u64;

/// One waiter's request. Times are those of [`sys::clock`].
#[repr(C)]
struct WaitSlot {
    renewed: AtomicU64,
    /// When the wait began, which also identifies the waiter.
    since: AtomicU64,
    start: AtomicU64,
    end: AtomicU64,
    writes: AtomicU64,
}

impl Waiters {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.taken.load(Relaxed) == 0
    }

    /// Whether someone who has waited from before `since` would be kept out by `wanted`.
    pub(super) fn has_earlier(&self, wanted: &Hold, since: u64) -> bool {
        let now = sys::clock();
        self.listed().any(|(index, slot)| {
            if !slot.is_taken(now) {
                self.taken.fetch_and(!(1 << index), Relaxed);
                return false;
            }
            let range = slot.start.load(Relaxed)..slot.end.load(Relaxed);
            slot.since.load(Relaxed) < since
                && wanted.excludes(&range, slot.writes.load(Relaxed) != 0)
        })
    }

    /// Takes or renews a slot. If none is vacant, the waiter goes without one.
    pub(super) fn join(&self, wanted: &Hold, since: u64) {
        let now = sys::clock();
        let vacant = || self.slots.iter().enumerate().find(|(_, slot)| !slot.is_taken(now));
        if let Some((index, slot)) = self.slot_of(since).or_else(vacant) {
            slot.renewed.store(now, Relaxed);
            slot.since.store(since, Relaxed);
            slot.start.store(wanted.range.start, Relaxed);
            slot.end.store(wanted.range.end, Relaxed);
            slot.writes.store(wanted.writes.into(), Relaxed);
            self.taken.fetch_or(1 << index, Release);
        }
    }

    /// Gives up a slot, and wakes the requests that were deferring to its waiter.
    pub(super) fn leave(&self, since: u64) {
        if let Some((index, slot)) = self.slot_of(since) {
            self.taken.fetch_and(!(1 << index), Relaxed);
            slot.since.store(0, Relaxed);
            slot.renewed.store(0, Relaxed);
            self.changed.notify_all();
        }
    }

    fn slot_of(&self, since: u64) -> Option<(usize, &WaitSlot)> {
        self.listed().find(|(_, slot)| slot.since.load(Relaxed) == since)
    }

    fn listed(&self) -> impl Iterator<Item = (usize, &WaitSlot)> {
        let taken = self.taken.load(Acquire);
        self.slots.iter().enumerate().filter(move |(index, _)| taken >> index & 1 == 1)
    }
}

impl WaitSlot {
    fn is_taken(&self, now: u64) -> bool {
        self.renewed.load(Relaxed).abs_diff(now) < LEASE
    }
}
