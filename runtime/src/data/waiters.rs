//! Lets threads of any process sleep until a range is free, and take it in order of arrival.
//!
//! All of it lies in shared memory and is only a hint: damage here can delay a lock or make it
//! unfair, but can neither grant nor withhold one.

use super::holders::Hold;
use crate::deadline::Deadline;
use crate::sys;
use crate::sys::locks::Access;
use crate::wait::Signal;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// The header of a segment. Any bytes are a valid value, and zeroes are an empty one.
#[repr(C)]
pub(super) struct Waiters {
    /// It is notified whenever waiting may have become needless.
    changed: Signal,
    slots: [WaitSlot; 64],
}

/// How often a waiter retries without being woken, since a holder that dies wakes nobody.
const RECHECK: Duration = Duration::from_millis(50);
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
    /// Sleeps until `try_lock` gives something, which it must by `deadline`.
    pub(super) fn wait<T>(&self, deadline: Deadline, mut try_lock: impl FnMut() -> Option<T>) -> T {
        loop {
            if let Some(outcome) =
                self.changed.wait(deadline.min(Deadline::after(RECHECK)), &mut try_lock)
            {
                return outcome;
            }
        }
    }

    pub(super) fn wake(&self) {
        self.changed.notify_all();
    }

    /// Whether someone who has waited from before `since` would be kept out by `wanted`.
    pub(super) fn has_earlier(&self, wanted: &Hold, since: u64) -> bool {
        let now = sys::clock();
        self.slots.iter().filter(|slot| slot.is_taken(now)).any(|slot| {
            let access = if slot.writes.load(Relaxed) == 0 { Access::Read } else { Access::Write };
            let range = slot.start.load(Relaxed)..slot.end.load(Relaxed);
            slot.since.load(Relaxed) < since && wanted.excludes(&range, access)
        })
    }

    /// Takes or renews a slot. If none is vacant, the waiter goes without one.
    pub(super) fn join(&self, wanted: &Hold, since: u64) {
        let now = sys::clock();
        let vacant = || self.slots.iter().find(|slot| !slot.is_taken(now));
        if let Some(slot) = self.slot_of(since).or_else(vacant) {
            slot.renewed.store(now, Relaxed);
            slot.since.store(since, Relaxed);
            slot.start.store(wanted.range.start, Relaxed);
            slot.end.store(wanted.range.end, Relaxed);
            slot.writes.store((wanted.access == Access::Write).into(), Relaxed);
        }
    }

    /// Gives up a slot, and wakes the requests that were deferring to its waiter.
    pub(super) fn leave(&self, since: u64) {
        if let Some(slot) = self.slot_of(since) {
            slot.since.store(0, Relaxed);
            slot.renewed.store(0, Relaxed);
            self.wake();
        }
    }

    fn slot_of(&self, since: u64) -> Option<&WaitSlot> {
        self.slots.iter().find(|slot| slot.since.load(Relaxed) == since)
    }
}

impl WaitSlot {
    fn is_taken(&self, now: u64) -> bool {
        self.renewed.load(Relaxed).abs_diff(now) < LEASE
    }
}
