//! When the monitor looks at a life, and what does not count against its limits.

use crate::deadline::{Deadline, SuspensionDetector};
use crate::monitor::{Watch, Watched};
use crate::wire::CallNumber;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A life's place in the monitor.
pub(in crate::service) struct Alarm {
    pub(in crate::service) watch: Watch,
    _watched: Arc<dyn Watched>,
    /// When the monitor has been asked to look next.
    pub(super) at: Deadline,
    /// When it is to look next for the sake of a time limit, which needs a look every so often.
    pub(super) tick: Deadline,
    /// When the link is audited next. `Never` while no request has been sent since the last time.
    pub(super) audit: Deadline,
}

const AUDIT_EVERY: Duration = Duration::from_secs(1);

impl Alarm {
    pub(in crate::service) fn new(watched: Arc<dyn Watched>) -> Self {
        let watch = Watch::new(Arc::downgrade(&watched));
        let never = Deadline::Never;
        Self { watch, _watched: watched, at: never, tick: never, audit: never }
    }

    /// Takes note that the monitor has come. True if an audit is due.
    pub(super) fn ring(&mut self, now: Instant) -> bool {
        self.at = Deadline::Never;
        self.tick = Deadline::Never;
        let is_audit_due = self.audit <= Deadline::At(now);
        if is_audit_due {
            self.audit = Deadline::Never;
        }
        is_audit_due
    }

    /// Has the monitor come by `due`, in time for a `limit`, and for an audit if the life `is_busy`.
    pub(super) fn set(&mut self, due: Deadline, limit: Deadline, is_busy: bool) {
        if limit < self.tick {
            self.tick = self.tick.min(SuspensionDetector::tick(Instant::now(), limit));
        }
        if is_busy && self.audit == Deadline::Never {
            self.audit = Deadline::after(AUDIT_EVERY);
        }
        let due = due.min(self.tick).min(self.audit);
        if due < self.at {
            self.at = due;
            self.watch.fire_at(due);
        }
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        self.watch.cancel();
    }
}

/// What has held a request up that is not the worker's fault. Each is known by that request's number.
#[derive(Debug, Default)]
pub(super) struct Excuses {
    /// The request for which the console was told to hold the worker up no more.
    pub(super) unthrottled: Option<Option<CallNumber>>,
    /// The request that has waited for the user's quota of descriptors, and until when it may.
    quota_wait: Option<(Option<CallNumber>, Deadline)>,
}

const LONGEST_QUOTA_WAIT: Duration = Duration::from_secs(15);

impl Excuses {
    /// The worker can overwrite the sign of such a wait, so it is believed only for so long in one call.
    pub(super) fn believes_quota_wait(&mut self, request: Option<CallNumber>) -> bool {
        self.quota_wait.take_if(|(earlier, _)| *earlier != request);
        let (_, until) =
            self.quota_wait.get_or_insert((request, Deadline::after(LONGEST_QUOTA_WAIT)));
        !until.has_passed()
    }
}

/// Looks for something that gives no sign of itself, ever less often.
#[derive(Debug, Default)]
pub(super) struct Poll {
    /// The request that was the first when the looking began, and when that was.
    since: Option<(Option<CallNumber>, Instant)>,
}

impl Poll {
    const SHORTEST: Duration = Duration::from_millis(1);

    /// The time of the next look. It begins anew with each `request`.
    pub(super) fn next(&mut self, request: Option<CallNumber>) -> Deadline {
        self.since.take_if(|(earlier, _)| *earlier != request);
        let (_, since) = self.since.get_or_insert_with(|| (request, Instant::now()));
        Deadline::after(since.elapsed().max(Self::SHORTEST))
    }
}
