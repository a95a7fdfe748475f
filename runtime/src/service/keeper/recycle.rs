//! When a healthy worker is replaced by a fresh one.

use crate::deadline::Deadline;
use std::time::{Duration, Instant};

/// A rule for [`Spec::recycle`](crate::Spec::recycle), which bounds what a library can leak.
///
/// A worker is replaced once it meets any of the conditions. That happens between calls and fails
/// none: the old worker is shut down, and calls go to the others or wait for the new one. A pool replaces
/// a quarter of its workers at a time, but at least one, and with a standby just one. `after_calls` does
/// not wait for its turn.
///
/// A [pinned](crate::Handle::pinned) worker is left alone until it is let go, even past `after_calls`.
/// So is a lone one whose objects or workers are in use.
///
/// It is for a pool, or for a worker that [saves its state](crate::Spec::save_every). That one saves
/// first, and stays if the save fails.
///
/// ```
/// use procworker::{Recycle, worker};
/// use std::time::Duration;
///
/// #[worker]
/// struct Leaky(u32);
///
/// #[worker]
/// impl Leaky {
///     pub fn new() -> Self { Self(0) }
///     pub fn leak(&mut self) -> u32 { self.0 += 1; self.0 }
/// }
///
/// let rule = Recycle::new().after_calls(2).above_memory(1 << 30).after(Duration::from_secs(3600));
/// let pool = LeakyProxy::new().pool(1).recycle(rule).spawn()?;
/// assert_eq!([pool.leak()?, pool.leak()?, pool.leak()?], [1, 2, 1]);
/// # Ok::<(), procworker::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Recycle {
    pub(crate) calls: Option<u64>,
    pub(crate) memory: Option<u64>,
    pub(crate) age: Option<Duration>,
}

impl Recycle {
    /// A rule with no condition yet.
    pub const fn new() -> Self {
        Self { calls: None, memory: None, age: None }
    }

    /// Lets a worker run at most this many calls. The first workers of a pool get fewer, each another
    /// number, so that they do not all reach it together.
    pub const fn after_calls(self, calls: u64) -> Self {
        Self { calls: Some(calls), ..self }
    }

    /// Replaces a worker that uses more than `bytes` of memory after a call.
    ///
    /// It counts what [`memory_limit`](crate::Spec::memory_limit) does, and so no code and no shared
    /// buffer. That is read at most once a millisecond. It needs a process.
    pub const fn above_memory(self, bytes: u64) -> Self {
        Self { memory: Some(bytes), ..self }
    }

    /// Replaces a worker once it is this old, whether it has had calls or not.
    pub const fn after(self, age: Duration) -> Self {
        Self { age: Some(age), ..self }
    }

    /// When a worker that starts `now` is old enough.
    pub(super) fn expiry(self, now: Instant) -> Deadline {
        self.age.map_or(Deadline::Never, |age| Deadline::counted_from(now, age))
    }
}
