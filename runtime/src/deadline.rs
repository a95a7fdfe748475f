//! Moments on the monotonic clock that no duration can overflow, and limits that can be given time
//! back.

use std::time::{Duration, Instant};

/// When to give up. Later deadlines compare greater, and [`Deadline::Never`] greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Deadline {
    At(Instant),
    Never,
}

/// Longer limits count as none, which keeps every deadline within the kernel's time types.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

impl Deadline {
    pub(crate) fn now() -> Self {
        Self::At(Instant::now())
    }

    pub(crate) fn after(limit: Duration) -> Self {
        Self::counted_from(Instant::now(), limit)
    }

    pub(crate) fn counted_from(start: Instant, limit: Duration) -> Self {
        if limit < CENTURY { Self::At(start + limit) } else { Self::Never }
    }

    #[inline]
    pub(crate) fn has_passed(self) -> bool {
        self.left() == Some(Duration::ZERO)
    }

    /// The time that remains, or `None` if there is no limit.
    #[inline]
    pub(crate) fn left(self) -> Option<Duration> {
        match self {
            Self::At(moment) => Some(moment.saturating_duration_since(Instant::now())),
            Self::Never => None,
        }
    }
}

/// A time limit that is running.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timer {
    due: Deadline,
    limit: Duration,
}

impl Timer {
    pub(crate) const NEVER: Self = Self { due: Deadline::Never, limit: Duration::MAX };

    pub(crate) fn new(start: Instant, limit: Duration) -> Self {
        Self { due: Deadline::counted_from(start, limit), limit }
    }

    #[inline]
    pub(crate) fn due(&self) -> Deadline {
        self.due
    }

    /// What to say of a shutdown that this grace was too short for.
    pub(crate) fn explain_force(&self) -> String {
        format!("it had not shut down after {:?}, and was forced to", self.limit)
    }

    /// If the limit has run out by `now`, the time at which it began.
    pub(crate) fn expired(&self, now: Instant) -> Option<Instant> {
        match self.due {
            Deadline::At(due) if due <= now => Some(due - self.limit),
            _ => None,
        }
    }

    /// Gives the limit `lost` time back, but never more than its whole length from `now` on.
    pub(crate) fn postpone(&mut self, lost: Duration, now: Instant) {
        if let Deadline::At(due) = self.due {
            let latest = Deadline::counted_from(now, self.limit).max(self.due);
            self.due = Deadline::counted_from(due, lost).min(latest);
        }
    }

    /// Whichever of the two timers is due first.
    pub(crate) fn min(self, other: Self) -> Self {
        if other.due < self.due { other } else { self }
    }
}

/// Notices that this process has been suspended, as by Ctrl-Z, a debugger or a paused container.
///
/// No system tells of that without a signal handler. So while a time limit runs, the thread that
/// keeps it wakes every so often, and a wake-up that comes far too late is taken for a suspension.
#[derive(Debug)]
pub(crate) struct SuspensionDetector {
    /// When the process was last seen to run.
    seen: Instant,
}

impl SuspensionDetector {
    const TICK: Duration = Duration::from_millis(200);
    const TOO_LATE: Duration = Duration::from_millis(100);

    pub(crate) fn new(now: Instant) -> Self {
        Self { seen: now }
    }

    /// When to wake next for a limit that is `due`, if the last look was at `seen`.
    pub(crate) fn tick(seen: Instant, due: Deadline) -> Deadline {
        if due == Deadline::Never { due } else { due.min(Deadline::At(seen + Self::TICK)) }
    }

    pub(crate) fn seen(&self) -> Instant {
        self.seen
    }

    /// For how long the process may have been suspended since the last look, if the next was meant
    /// to come at `wake_at`.
    pub(crate) fn look(&mut self, now: Instant, wake_at: Deadline) -> Duration {
        let seen = std::mem::replace(&mut self.seen, now);
        match wake_at {
            Deadline::At(moment) if now > moment.max(seen) + Self::TOO_LATE => {
                (now - seen).min(now - moment + Self::TICK)
            }
            _ => Duration::ZERO,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_extremes_neither_overflow_nor_wait() {
        assert!(Deadline::after(Duration::ZERO).has_passed());
        assert_eq!(Deadline::after(Duration::MAX), Deadline::Never);
        assert!(Deadline::after(CENTURY / 2) < Deadline::Never);
        assert!(!Deadline::Never.has_passed());
    }

    #[test]
    fn a_timer_gets_back_what_it_lost_and_no_more_than_its_limit() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let postponed = |lost, now| {
            let mut timer = Timer::new(start, Duration::from_secs(10));
            timer.postpone(lost, at(now));
            timer.due()
        };
        assert_eq!(postponed(Duration::from_secs(60), 64), Deadline::At(at(70)));
        assert_eq!(postponed(Duration::from_secs(60), 1), Deadline::At(at(11)));
        assert_eq!(postponed(Duration::MAX, 12), Deadline::At(at(22)));
    }

    #[test]
    fn only_a_wake_up_that_is_far_too_late_is_a_suspension() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let mut detector = SuspensionDetector::new(start);
        assert_eq!(detector.look(at(1000), Deadline::Never), Duration::ZERO);
        let tick = SuspensionDetector::tick(detector.seen(), Deadline::At(at(5000)));
        assert_eq!(tick, Deadline::At(at(1200)));
        assert_eq!(detector.look(at(1250), tick), Duration::ZERO);
        assert_eq!(detector.look(at(9250), Deadline::At(at(1450))), Duration::from_secs(8));
        assert_eq!(detector.look(at(9260), Deadline::At(at(1450))), Duration::ZERO);
    }
}
