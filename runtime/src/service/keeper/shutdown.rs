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
    /// Why the service takes no calls, from a stop until a restart or a reload.
    pub(super) cause: Option<Incident>,
    /// The time that the queue and the lives have left. With none, the lives are killed.
    grace: Option<Timer>,
    /// The outcome so far, which is the first failure if there was any. It is `None` once the end
    /// has been announced.
    outcome: Option<Outcome>,
}

/// How far a service is from its end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Phase {
    Open,
    /// The service takes no new calls, but keeps its lives for the calls that wait.
    WorkingOff,
    /// No call waits, and each life has been ordered to end.
    Ending,
}

impl Shutdown {
    pub(super) fn is_closed(&self) -> bool {
        self.cause.is_some()
    }

    /// Closes the service for this `cause`. Of several requests, the one with the shortest grace
    /// holds.
    pub(super) fn begin(&mut self, roster: &mut Roster, cause: Incident, grace: Option<Timer>) {
        let is_under_way = self.is_closed() && self.outcome.is_some();
        self.grace = match (self.grace, grace) {
            _ if !is_under_way => grace,
            (Some(old), Some(new)) => Some(old.min(new)),
            _ => None,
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

    /// Ends the lives, unless the queue still needs them.
    pub(super) fn advance(&mut self, roster: &mut Roster, plan: &Plan, view: &View<'_>) -> Phase {
        let Some(cause) = self.cause.clone() else { return Phase::Open };
        for (_, tenant) in &mut roster.tenants {
            tenant.holds_up_shutdown = true;
        }
        if view.waiting > 0
            && let Some(grace) = self.grace
        {
            if self.has_time(view) {
                roster.due = roster.due.min(SuspensionDetector::tick(view.now, grace.due()));
                return Phase::WorkingOff;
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
            let grace = if is_needless { None } else { self.grace };
            if !tenant.is_ending() {
                roster.end(life, Reason::Stop, &cause, grace);
            }
        }
        Phase::Ending
    }

    /// Adds `outcome` to that of the shutdown, which keeps the first failure.
    pub(super) fn note(&mut self, outcome: Outcome) {
        if let Some(kept @ Ok(())) = &mut self.outcome {
            *kept = outcome;
        }
    }

    /// Announces the end, if that has come.
    pub(super) fn announce(&mut self, roster: &mut Roster, phase: Phase) {
        let has_lives = roster.tenants.iter().any(|(_, tenant)| tenant.holds_up_shutdown);
        let is_over = !has_lives && phase != Phase::WorkingOff;
        if is_over && let Some(outcome) = self.outcome.take() {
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
