//! When a worker that crashed is started again.

use crate::deadline::Deadline;
use crate::error::Error;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// A policy for [`Spec::restart`](crate::Spec::restart).
///
/// A crash is a death or an overrun. The calls that it catches fail and are never sent again. Later
/// calls wait for the new worker, once your code has taken the crash's error. If the worker [saves
/// its state](crate::Spec::save_every), only the running call fails, and a panic is undone too.
///
/// Past the limit, calls fail at once. A worker that saves its state starts again when the limit has
/// room. Any other stays dead, until [`Handle::restart`](crate::Handle::restart) or
/// [`reload`](crate::Handle::reload).
///
/// ```
/// use procworker::{Restart, worker};
/// use std::time::Duration;
///
/// #[worker]
/// struct Sim(u32);
///
/// #[worker]
/// impl Sim {
///     pub fn new() -> Self { Self(0) }
///     pub fn step(&mut self) -> u32 { self.0 += 1; self.0 }
///     pub fn diverge(&self) { panic!("NaN") }
/// }
///
/// let policy = Restart::on_crash().or_panic().limit(3, Duration::from_secs(60));
/// let sim = SimProxy::new().restart(policy).spawn()?;
/// sim.step()?;
/// assert!(sim.diverge().unwrap_err().state_lost());
/// assert_eq!(sim.step()?, 1);
/// # Ok::<(), procworker::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Restart {
    pub(crate) on_crash: bool,
    pub(crate) on_panic: bool,
    count: u32,
    window: Duration,
    first: Duration,
    longest: Duration,
}

impl Restart {
    /// A worker that crashes stays dead. This is the default.
    pub const fn never() -> Self {
        Self { on_crash: false, ..Self::on_crash() }
    }

    /// Restarts up to 5 times in 60 s, after a pause that doubles from 10 ms to at most 1 s.
    pub const fn on_crash() -> Self {
        Self {
            on_crash: true,
            on_panic: false,
            count: 5,
            window: Duration::from_secs(60),
            first: Duration::from_millis(10),
            longest: Duration::from_secs(1),
        }
    }

    /// Makes a panic a crash too, for a worker whose state cannot be trusted after one.
    pub const fn or_panic(self) -> Self {
        Self { on_panic: true, ..self }
    }

    /// Allows `count` restarts within any `window`. A restart whose constructor fails counts,
    /// and `count` of those in a row are the end, however long they take. The last error then names
    /// both the crash and the first start that failed.
    pub const fn limit(self, count: u32, window: Duration) -> Self {
        Self { count, window, ..self }
    }

    /// Rewords the `last` crash of a worker to say that it is past this limit.
    pub(super) fn explain_limit(self, last: Error) -> Error {
        let Self { on_crash: true, count, window, .. } = self else { return last };
        let cause = format!(
            "it is past its restart limit; the last crash: {}; `Restart::limit` can allow more \
             than {count} restart(s) in {window:?}",
            last.cause()
        );
        last.with_cause(cause)
    }

    /// Pauses for `first` before a restart, doubled for each earlier one in the window, up to
    /// `longest`.
    pub const fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self { first, longest, ..self }
    }

    /// The pause before a start that is tried although the limit is used up.
    pub(super) fn longest_pause(self) -> Duration {
        self.longest.max(Self::on_crash().first)
    }

    /// Whether this many failed starts in a row have just used the limit up.
    pub(super) fn is_used_up_by(self, failed_starts: u32) -> bool {
        failed_starts == self.count.max(1)
    }

    /// Whether the failed starts in a row have used the limit up, just now or earlier.
    pub(super) fn is_past(self, budget: &Budget) -> bool {
        budget.failed_starts >= self.count
    }

    /// The pause before a restart that follows this many `earlier` ones.
    fn pause_after(self, earlier: u32) -> Duration {
        self.first.saturating_mul(2u32.saturating_pow(earlier)).min(self.longest)
    }

    /// How many restarts the policy allows, and within what time.
    #[cfg(test)]
    pub(super) fn allowance(self) -> (u32, Duration) {
        (self.count, self.window)
    }

    /// This policy if it restarts at all, and otherwise [`Self::on_crash`].
    pub(crate) fn or_on_crash(self) -> Self {
        if self.on_crash { self } else { Self::on_crash() }
    }
}

impl Default for Restart {
    fn default() -> Self {
        Self::never()
    }
}

/// Counts the attempts to bring something back, against the limit of a [`Restart`].
#[derive(Clone, Debug, Default)]
pub(crate) struct Budget {
    /// The times of the restarts within the window, oldest first.
    recent: VecDeque<Instant>,
    /// How many starts have failed in a row.
    failed_starts: u32,
}

impl Budget {
    /// Counts a restart and gives the pause before it, or `None` if `policy` allows none.
    pub(crate) fn spend(&mut self, policy: Restart, now: Instant) -> Option<Duration> {
        while self.recent.front().is_some_and(|&then| now - then >= policy.window) {
            self.recent.pop_front();
        }
        let earlier = u32::try_from(self.recent.len()).ok();
        let earlier = earlier.filter(|&earlier| policy.on_crash && earlier < policy.count)?;
        self.recent.push_back(now);
        Some(policy.pause_after(earlier))
    }

    /// As [`Self::spend`], for the restart after a failed start. Failed starts in a row are limited
    /// too, since slow ones would otherwise age out of the window and go on for ever.
    pub(super) fn spend_on_failed_start(
        &mut self,
        policy: Restart,
        now: Instant,
    ) -> Option<Duration> {
        self.failed_starts = self.failed_starts.saturating_add(1);
        if self.failed_starts < policy.count { self.spend(policy, now) } else { None }
    }

    /// Counts a failed start that is tried again whatever the limit, and gives the pause before that.
    pub(super) fn persist(&mut self, policy: Restart) -> Duration {
        let earlier = self.failed_starts;
        self.failed_starts = earlier.saturating_add(1);
        if policy.is_past(self) { policy.longest_pause() } else { policy.pause_after(earlier) }
    }

    /// Counts the first restart that the limit will have room for, and gives its time.
    pub(super) fn rest(&mut self, policy: Restart, now: Instant) -> Deadline {
        let room_at = if self.recent.len() < policy.count as usize {
            // It is the row of failed starts that has used the limit up.
            Deadline::counted_from(now, policy.longest_pause())
        } else if let Some(oldest) = self.recent.pop_front() {
            // The limit has room once its oldest restart leaves the window. After a slow start that
            // has happened already, but the new restart still counts from now.
            Deadline::counted_from(oldest, policy.window).max(Deadline::At(now))
        } else {
            Deadline::Never
        };
        if let Deadline::At(moment) = room_at {
            self.recent.push_back(moment);
        }
        room_at
    }

    pub(super) fn start_succeeded(&mut self) {
        self.failed_starts = 0;
    }

    /// How many starts have failed in a row.
    pub(super) fn failed_starts(&self) -> u32 {
        self.failed_starts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_until_the_limit_and_old_restarts_are_forgotten() {
        let ms = Duration::from_millis;
        let start = Instant::now();
        let policy = Restart::on_crash().limit(4, ms(1000)).backoff(ms(10), ms(50));
        let mut budget = Budget::default();
        let pauses = [0, 1, 2, 3, 4, 1002].map(|at| budget.spend(policy, start + ms(at)));
        assert_eq!(
            pauses,
            [Some(10), Some(20), Some(40), Some(50), None, Some(20)].map(|n| n.map(ms))
        );
    }

    #[test]
    fn extreme_durations_do_not_overflow() {
        let policy =
            Restart::on_crash().limit(99, Duration::MAX).backoff(Duration::MAX, Duration::MAX);
        let mut budget = Budget::default();
        assert!((0..99).all(|_| budget.spend(policy, Instant::now()) == Some(Duration::MAX)));
        assert_eq!(budget.spend(policy, Instant::now()), None);
    }
}
