//! A lock between threads of any process, which its holder's death frees.

use crate::deadline::Deadline;
use crate::sys::Identity;
use crate::wait::{self, SLEEPING, Signal, SpinPolicy, Step, Wait};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

/// It lies in shared memory. Any bytes are valid, and any that name no living process are unlocked.
#[repr(C)]
pub(super) struct ProcessMutex {
    owner: AtomicU64,
    pub(super) released: Signal,
}

/// Dropping it unlocks the mutex, and is a `SeqCst` fence.
pub(super) struct Locked<'a>(&'a ProcessMutex);

/// How often a waiter looks without being woken, since a holder that dies wakes nobody.
pub(super) const RECHECK: Duration = Duration::from_millis(50);

impl ProcessMutex {
    /// `None` if `deadline` comes first. It is not asked for while the mutex is free.
    #[inline]
    pub(super) fn lock(&self, deadline: impl FnOnce() -> Deadline) -> Option<Locked<'_>> {
        let wait =
            || contend(&self.released, deadline(), RECHECK, |is_slow| self.try_lock(is_slow));
        self.try_lock(false).or_else(wait)
    }

    /// With `is_slow`, it asks the system whether the holder is still there.
    #[inline]
    pub(super) fn try_lock(&self, is_slow: bool) -> Option<Locked<'_>> {
        let (owner, own) = (self.owner.load(Relaxed), Identity::current());
        let is_free = owner == 0 || (is_slow && owner != own.0 && !Identity(owner).is_alive());
        (is_free && self.owner.compare_exchange(owner, own.0, Acquire, Relaxed).is_ok())
            .then(|| Locked(self))
    }
}

impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.owner.store(0, Release);
        self.0.released.notify_all();
    }
}

/// Repeats `attempt` until it gives something, or until `deadline`. It waits for `signal`, but never
/// for longer than `recheck`. The argument is true before each sleep and for the last attempt.
#[inline(never)]
pub(super) fn contend<T>(
    signal: &Signal,
    deadline: Deadline,
    recheck: Duration,
    attempt: impl FnMut(bool) -> Option<T>,
) -> Option<T> {
    let mut contender = Contender { signal, recheck, attempt };
    wait::block(&mut contender, SpinPolicy::ADAPTIVE, deadline)
        .or_else(|| (contender.attempt)(true))
}

struct Contender<'a, F> {
    signal: &'a Signal,
    recheck: Duration,
    attempt: F,
}

impl<T, F: FnMut(bool) -> Option<T>> Wait for Contender<'_, F> {
    type Output = T;

    fn look(&mut self) -> Step<T> {
        (self.attempt)(false).map_or(Step::Idle, Step::Done)
    }

    fn sleep(&mut self, deadline: Deadline) -> Step<T> {
        let seen = self.signal.subscribe(SLEEPING);
        (self.attempt)(true).map(Step::Done).unwrap_or_else(|| {
            self.signal.sleep(seen, deadline.min(Deadline::after(self.recheck)));
            Step::Idle
        })
    }
}
