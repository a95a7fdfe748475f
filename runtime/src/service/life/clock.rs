//! When the monitor looks at a life, and what does not count against its limits.

use crate::deadline::{Deadline, SuspensionDetector};
use crate::monitor::{Watch, Watched};
use crate::wire::CallNumber;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A life's place in the monitor.
pub(in crate::service) struct Alarm {
    pub(in crate::service) watch: Watch,
    /// The monitor holds this only weakly, so it is kept alive here.
    _watched: Arc<dyn Watched>,
    /// When the monitor has been asked to look next.
    pub(super) at: Deadline,
    /// When the monitor is to look next for the sake of a time limit. A running limit needs a look
    /// every so often, so that a suspension is noticed.
    pub(super) tick: Deadline,
    /// When the link is audited next. `Never` while no request has been sent since the last time.
    pub(super) audit: Deadline,
}

const AUDIT_EVERY: Duration = Duration::from_secs(1);

impl Alarm {
    pub(in crate::service) fn new(watched: Arc<dyn Watched>) -> Self {
        let watch = Watch::new(Arc::downgrade(&watched));
        Self {
            watch,
            _watched: watched,
            at: Deadline::Never,
            tick: Deadline::Never,
            audit: Deadline::Never,
        }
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

    /// Asks the monitor to come by `due`, in time for `limit`, and for an audit if the life
    /// `is_busy`. An earlier request stands.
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

/// The delays that are not the worker's fault, and so do not count against a limit. Each belongs to
/// the request that was first in flight at the time, or to `None` if there was none.
#[derive(Debug, Default)]
pub(super) struct Excuses {
    /// The request during which the console was told not to slow the worker's output down any more.
    pub(super) unthrottled: Option<Option<CallNumber>>,
    /// The request that has waited for the user's quota of descriptors, and until when it may.
    quota_wait: Option<(Option<CallNumber>, Deadline)>,
}

const LONGEST_QUOTA_WAIT: Duration = Duration::from_secs(15);

impl Excuses {
    /// Whether a wait for the quota of descriptors is still excused. The worker can overwrite the
    /// flag that tells of such a wait, so it is believed only for a while in each request.
    pub(super) fn believes_quota_wait(&mut self, request: Option<CallNumber>) -> bool {
        self.quota_wait.take_if(|(earlier, _)| *earlier != request);
        let (_, until) =
            self.quota_wait.get_or_insert((request, Deadline::after(LONGEST_QUOTA_WAIT)));
        !until.has_passed()
    }
}

/// Times the looks for something that gives no sign of itself. Each pause is as long as all before
/// it.
#[derive(Debug, Default)]
pub(super) struct Backoff {
    /// The request that was the first when the looking began, and when that was.
    since: Option<(Option<CallNumber>, Instant)>,
}

impl Backoff {
    const SHORTEST: Duration = Duration::from_millis(1);

    /// The time of the next look. The pauses start short again with each new `request`.
    pub(super) fn next(&mut self, request: Option<CallNumber>) -> Deadline {
        self.since.take_if(|(earlier, _)| *earlier != request);
        let (_, since) = self.since.get_or_insert_with(|| (request, Instant::now()));
        Deadline::after(since.elapsed().max(Self::SHORTEST))
    }
}
