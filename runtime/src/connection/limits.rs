//! The time limits of one life: when they are due, and what does not count against them.

use super::{Connection, Health};
use crate::deadline::{Deadline, Timer};
use std::time::{Duration, Instant};

const AUDIT_EVERY: Duration = Duration::from_secs(1);
const LONGEST_QUOTA_WAIT: Duration = Duration::from_secs(15);

impl Connection {
    /// The worker can overwrite the sign of that, so it is believed only for so long in one call.
    pub(super) fn has_waited_for_quota(&mut self) -> bool {
        if !self.link.get().is_some_and(|link| link.was_held_up()) {
            return false;
        }
        let call = self.calls.answered();
        self.quota_wait.take_if(|(answered, _)| *answered != call);
        !self
            .quota_wait
            .get_or_insert_with(|| (call, Deadline::after(LONGEST_QUOTA_WAIT)))
            .1
            .has_passed()
    }

    /// If the console has held the worker up at any time `since`, it does so no more until the
    /// present call ends, and this gives true.
    pub(crate) fn unthrottle(&mut self, since: Instant) -> bool {
        let was_held_up = self.console.as_ref().is_some_and(|console| console.unthrottle(since));
        if was_held_up {
            self.unthrottled_at = Some(self.calls.answered());
        }
        was_held_up
    }

    /// Gives its limits `lost` time back.
    pub(crate) fn postpone(&mut self, lost: Duration, now: Instant) {
        self.calls.timer.postpone(lost, now);
        self.link.postpone(lost, now);
    }

    /// When [`Self::read_events`] or [`Self::check`] has something to do, apart from the [`Self::timer`].
    pub(crate) fn schedule(&mut self) -> Deadline {
        if self.next_audit == Deadline::Never && self.calls.len() > 0 {
            self.next_audit = Deadline::after(AUDIT_EVERY);
        }
        let has_begun = |number| self.link.get().is_some_and(|link| link.has_begun(number));
        let tidy_at = self.copies.tidy(self.calls.answered(), has_begun);
        self.next_audit.min(self.stack_due).min(self.flow.spill_at).min(tidy_at)
    }

    /// True if the monitor need do no more than look in by `alarm`, as between plain calls.
    #[inline]
    pub(crate) fn is_covered_by(&self, alarm: &Deadline) -> bool {
        (self.next_audit != Deadline::Never || self.len() == 0)
            && self.unsent() == 0
            && self.stack_requests.is_empty()
            && self.is_stream_undisturbed()
            && self.copies.are_short()
            && (!self.calls.has_limits()
                || (!self.has_limit_behind() && *alarm < self.calls.timer.due()))
    }

    /// The limit of the present call.
    pub(crate) fn timer(&self) -> Timer {
        match self.health {
            Health::Sound if self.link.get().is_some() && !self.waits_for_reader() => {
                self.calls.timer
            }
            _ => Timer::NEVER,
        }
    }

    /// Whether answers must be read even if nobody waits, so that a later call's clock starts.
    #[inline]
    pub(crate) fn has_limit_behind(&self) -> bool {
        self.calls.has_limit_behind()
    }
}
