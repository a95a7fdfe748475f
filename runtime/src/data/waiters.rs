//! Lets those who wait for a range sleep, and take turns, across processes.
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

/// The head of a region. Any bytes are a valid value, and zeroes an empty one.
#[repr(C)]
pub(super) struct Waiters {
    /// It is notified whenever waiting may have become needless.
    changed: Signal,
    places: [Place; 64],
}

/// How often a waiter looks again unasked. A holder that dies wakes nobody.
const RECHECK: Duration = Duration::from_millis(50);
/// A place that has not been renewed for this long is vacant: its waiter is dead or frozen.
const LEASE: u64 = 4 * RECHECK.as_nanos() as u64;

/// One waiter's place in the line. Times are those of [`sys::clock`].
#[repr(C)]
struct Place {
    renewed: AtomicU64,
    /// When the wait began, which also tells whose place it is.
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
        self.places.iter().filter(|place| place.is_taken(now)).any(|place| {
            let access = if place.writes.load(Relaxed) == 0 { Access::Read } else { Access::Write };
            let range = place.start.load(Relaxed)..place.end.load(Relaxed);
            place.since.load(Relaxed) < since && wanted.excludes(&range, access)
        })
    }

    /// Takes or renews a place. If none is vacant, the waiter does without.
    pub(super) fn join(&self, wanted: &Hold, since: u64) {
        let now = sys::clock();
        let vacant = || self.places.iter().find(|place| !place.is_taken(now));
        if let Some(place) = self.place_of(since).or_else(vacant) {
            place.renewed.store(now, Relaxed);
            place.since.store(since, Relaxed);
            place.start.store(wanted.range.start, Relaxed);
            place.end.store(wanted.range.end, Relaxed);
            place.writes.store((wanted.access == Access::Write).into(), Relaxed);
        }
    }

    /// Gives up a place, and tells those who were letting its waiter go first.
    pub(super) fn leave(&self, since: u64) {
        if let Some(place) = self.place_of(since) {
            place.since.store(0, Relaxed);
            place.renewed.store(0, Relaxed);
            self.wake();
        }
    }

    fn place_of(&self, since: u64) -> Option<&Place> {
        self.places.iter().find(|place| place.since.load(Relaxed) == since)
    }
}

impl Place {
    fn is_taken(&self, now: u64) -> bool {
        self.renewed.load(Relaxed).abs_diff(now) < LEASE
    }
}
