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

/// How hard one attempt at a lock tries.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effort {
    /// It looks only at memory, which is cheap enough to spin on.
    Quick,
    /// It also asks the system whether the processes that are in the way are still there.
    Thorough,
}

/// How often a waiter looks without being woken, since a holder that dies wakes nobody.
pub(super) const RECHECK: Duration = Duration::from_millis(50);

impl ProcessMutex {
    /// `None` if the deadline comes first. `deadline` is called only if the mutex is held.
    #[inline]
    pub(super) fn lock(&self, deadline: impl FnOnce() -> Deadline) -> Option<Locked<'_>> {
        let wait = || contend(&self.released, deadline(), RECHECK, |effort| self.try_lock(effort));
        self.try_lock(Effort::Quick).or_else(wait)
    }

    #[inline]
    pub(super) fn try_lock(&self, effort: Effort) -> Option<Locked<'_>> {
        let owner = self.owner.load(Relaxed);
        let own = Identity::current();
        let is_free = owner == 0
            || (effort == Effort::Thorough && owner != own.0 && !Identity(owner).is_alive());
        if is_free && self.owner.compare_exchange(owner, own.0, Acquire, Relaxed).is_ok() {
            Some(Locked(self))
        } else {
            None
        }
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
/// for longer than `recheck`. The attempt before each sleep is thorough, and so is the last one.
#[inline(never)]
pub(super) fn contend<T>(
    signal: &Signal,
    deadline: Deadline,
    recheck: Duration,
    attempt: impl FnMut(Effort) -> Option<T>,
) -> Option<T> {
    let mut contender = Contender { signal, recheck, attempt };
    wait::block(&mut contender, SpinPolicy::ADAPTIVE, deadline)
        .or_else(|| (contender.attempt)(Effort::Thorough))
}

struct Contender<'a, F> {
    signal: &'a Signal,
    recheck: Duration,
    attempt: F,
}

impl<T, F: FnMut(Effort) -> Option<T>> Wait for Contender<'_, F> {
    type Output = T;

    fn look(&mut self) -> Step<T> {
        (self.attempt)(Effort::Quick).map_or(Step::Idle, Step::Done)
    }

    fn sleep(&mut self, deadline: Deadline) -> Step<T> {
        let seen = self.signal.subscribe(SLEEPING);
        if let Some(value) = (self.attempt)(Effort::Thorough) {
            return Step::Done(value);
        }
        self.signal.sleep(seen, deadline.min(Deadline::after(self.recheck)));
        Step::Idle
    }
}
