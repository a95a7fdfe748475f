//! Lets those who wait for a range sleep, and take turns, across processes.
//!
//! All of it lies in shared memory and is only a hint: damage here can delay a lock or make it
//! unfair, but can neither grant nor withhold one.

use super::holders::Hold;
use crate::sys::locks::Access;
use crate::sys::{self, futex};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

/// The head of a region. Any bytes are a valid value, and zeroes an empty one.
#[repr(C)]
pub(super) struct Waiters {
    /// Moves on whenever waiting may have become needless. Its lowest bit is [`ASLEEP`].
    turn: AtomicU32,
    places: [Place; 64],
}

const ASLEEP: u32 = 1;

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
    /// To be read before trying a lock, and given to [`Waiters::sleep`] if that fails.
    pub(super) fn turn(&self) -> u32 {
        self.turn.load(SeqCst)
    }

    /// Sleeps for a while, unless there has been a [`Waiters::wake`] since `turn` was read.
    pub(super) fn sleep(&self, turn: u32, limit: Option<Duration>) {
        if self.turn.fetch_or(ASLEEP, SeqCst) | ASLEEP == turn | ASLEEP {
            futex::wait(&self.turn, turn | ASLEEP, Some(limit.unwrap_or(RECHECK).min(RECHECK)));
        }
    }

    pub(super) fn wake(&self) {
        let next = |turn: u32| (turn | ASLEEP).wrapping_add(1);
        if self.turn.update(SeqCst, SeqCst, next) & ASLEEP != 0 {
            futex::wake(&self.turn);
        }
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
