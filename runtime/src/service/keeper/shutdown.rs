//! A shutdown: the queue is worked off, and then the lives are ended, all within one grace.

use super::orders::{Milestone, Order, View};
use super::plan::Plan;
use super::roster::Roster;
use super::tenant::Reason;
use crate::deadline::{SuspensionDetector, Timer};
use crate::error::ErrorKind;
use crate::incident::Incident;
use crate::service::Outcome;
use std::time::{Duration, Instant};

/// Whether the service has been closed, and how far that has got.
#[derive(Clone, Debug, Default)]
pub(super) struct Shutdown {
    /// Why it takes no calls, from a stop until a restart or a reload.
    pub(super) cause: Option<Incident>,
    /// `None` to kill.
    grace: Option<Timer>,
    /// The first failure, while the end has yet to be announced.
    outcome: Option<Outcome>,
}

impl Shutdown {
    pub(super) fn is_closed(&self) -> bool {
        self.cause.is_some()
    }

    /// Of several requests, the shortest grace holds.
    pub(super) fn begin(&mut self, roster: &mut Roster, cause: Incident, grace: Option<Timer>) {
        self.grace = match self.cause {
            Some(_) if self.outcome.is_some() => {
                self.grace.zip(grace).map(|(old, new)| old.min(new))
            }
            _ => grace,
        };
        for milestone in [Milestone::Started, Milestone::Reloaded] {
            roster.orders.push(Order::Reach(milestone, Err(cause.clone())));
        }
        for life in roster.lives() {
            if roster.tenants[life].is_ending() {
                roster.end(life, Reason::Stop, &cause, self.grace);
            }
        }
        self.cause = Some(cause);
        self.outcome.get_or_insert(Ok(()));
    }

    /// Whether calls may still be given to a life.
    pub(super) fn has_time(&self, view: &View<'_>) -> bool {
        !self.is_closed() || self.grace.is_some_and(|grace| grace.expired(view.now).is_none())
    }

    /// Ends the lives, unless the queue still needs them. True if it does, or the service is open.
    pub(super) fn advance(&mut self, roster: &mut Roster, plan: &Plan, view: &View<'_>) -> bool {
        let Some(cause) = self.cause.clone() else { return true };
        for (_, tenant) in &mut roster.tenants {
            tenant.holds_up_shutdown = true;
        }
        if let Some(grace) = self.grace.filter(|_| view.waiting > 0) {
            if self.has_time(view) {
                roster.due = roster.due.min(SuspensionDetector::tick(view.now, grace.due()));
                return true;
            }
            let forced = roster.error(ErrorKind::Timeout, &grace.explain_force());
            self.note(Err(forced.with_state_lost().into()));
        }
        roster.orders.push(Order::FailQueue(cause.clone()));
        for life in roster.lives() {
            let tenant = &roster.tenants[life];
            // A pool's worker that has had no call has nothing to finish. A lone one's `Drop` may
            // have a restored state to write.
            let is_needless = tenant.is_starting() && plan.is_interchangeable();
            if !tenant.is_ending() {
                roster.end(life, Reason::Stop, &cause, self.grace.filter(|_| !is_needless));
            }
        }
        false
    }

    /// Keeps the first failure.
    pub(super) fn note(&mut self, outcome: Outcome) {
        if let Some(kept @ Ok(())) = &mut self.outcome {
            *kept = outcome;
        }
    }

    /// Announces the end, if that has come. The queue `is_served` if lives are kept for it.
    pub(super) fn announce(&mut self, roster: &mut Roster, is_served: bool) {
        let has_lives = roster.tenants.iter().any(|(_, tenant)| tenant.holds_up_shutdown);
        let is_over = !has_lives && !(self.is_closed() && is_served);
        if let Some(outcome) = self.outcome.take_if(|_| is_over) {
            roster.orders.push(Order::Reach(Milestone::ShutDown, outcome));
        }
    }

    /// Gives the grace `lost` time back.
    pub(super) fn postpone(&mut self, lost: Duration, now: Instant) {
        if let Some(grace) = &mut self.grace {
            grace.postpone(lost, now);
        }
    }
}
