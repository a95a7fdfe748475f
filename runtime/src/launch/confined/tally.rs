//! What a parent knows of the requests to a sandbox without asking the worker.

use crate::deadline::Deadline;
use crate::wire::CallNumber;
use std::time::Duration;

#[derive(Debug)]
pub(super) struct Tally {
    /// The numbers of the latest request that has been sent, that has been answered, and that has been withdrawn.
    pub(super) sent: CallNumber,
    pub(super) answered: CallNumber,
    pub(super) withdrawn: CallNumber,
    /// The latest request during which the worker may have printed.
    pub(super) noisy: CallNumber,
    longest_stall: Duration,
    /// When a stall that has begun is too long.
    stall_ends: Option<Deadline>,
}

impl Tally {
    pub(super) fn new(longest_stall: Duration) -> Self {
        Self { sent: 0, answered: 0, withdrawn: 0, noisy: 0, longest_stall, stall_ends: None }
    }

    /// Whether the next answer can be passed on as it is.
    pub(super) fn is_plain(&self) -> bool {
        self.noisy <= self.answered && self.stall_ends.is_none()
    }

    /// When the worker has stalled for too long. It stalls while it leaves something unread and owes no answer,
    /// since then no call can be sent, and no limit runs.
    pub(super) fn follow_stall(&mut self, has_unsent: bool) -> Deadline {
        if !has_unsent || self.answered < self.sent {
            self.stall_ends = None;
            return Deadline::Never;
        }
        *self.stall_ends.get_or_insert_with(|| Deadline::after(self.longest_stall))
    }
}
