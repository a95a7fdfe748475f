//! How far a worker in a sandbox has got, as its parent knows that without asking it.

use crate::deadline::Deadline;
use crate::wire::CallNumber;
use std::time::{Duration, Instant};

#[derive(Debug)]
pub(super) struct Progress {
    /// The latest request that has been sent.
    pub(super) sent: CallNumber,
    /// The latest request that has been answered.
    pub(super) answered: CallNumber,
    /// The latest request that has been withdrawn.
    pub(super) withdrawn: CallNumber,
    /// The latest request before whose answer the worker may have printed.
    pub(super) noisy: CallNumber,
    longest_stall: Duration,
    /// The total of the stalls that have ended since the latest request.
    stalled: Duration,
    /// When the present stall began.
    stalls_since: Option<Instant>,
}

impl Progress {
    pub(super) fn new(longest_stall: Duration) -> Self {
        Self {
            sent: 0,
            answered: 0,
            withdrawn: 0,
            noisy: 0,
            longest_stall,
            stalled: Duration::ZERO,
            stalls_since: None,
        }
    }

    #[inline]
    pub(super) fn on_request(&mut self) {
        self.sent += 1;
        self.stalled = Duration::ZERO;
    }

    /// Takes note that the worker is about to print. That may be for any request that it has, or for the next.
    pub(super) fn on_print(&mut self) {
        self.noisy = self.sent.max(self.answered + 1);
    }

    #[inline]
    pub(super) fn owes_answer(&self) -> bool {
        self.answered < self.sent
    }

    /// Whether the worker has been built, and neither a print nor a stall has to be followed up.
    pub(super) fn is_plain(&self) -> bool {
        self.answered > 0 && self.noisy <= self.answered && self.stalls_since.is_none()
    }

    /// Gives the time at which the worker will have stalled for too long. It *stalls* while it leaves something
    /// unread and owes no answer, since then no call can be sent, and no limit runs.
    pub(super) fn follow_stall(&mut self, has_unsent: bool) -> Deadline {
        if !has_unsent || self.owes_answer() {
            if let Some(since) = self.stalls_since.take() {
                self.stalled += since.elapsed();
            }
            return Deadline::Never;
        }
        let since = *self.stalls_since.get_or_insert_with(Instant::now);
        Deadline::counted_from(since, self.longest_stall.saturating_sub(self.stalled))
    }
}

#[test]
fn stalls_add_up_until_the_next_request() {
    let longest = Duration::from_secs(3600);
    let mut progress = Progress::new(longest);
    progress.stalls_since = Some(Instant::now());
    progress.stalled = longest;
    assert_eq!(progress.follow_stall(false), Deadline::Never);
    assert!(progress.follow_stall(true).has_passed());
    progress.follow_stall(false);
    progress.on_request();
    assert_eq!(progress.follow_stall(true), Deadline::Never);
    progress.answered = 1;
    assert!(!progress.follow_stall(true).has_passed());
}
