//! Keeps one more life built, which takes the next seat that is vacant.

use super::orders::{Ending, LifeId, Milestone, Order, Resend, Role, View};
use super::plan::Plan;
use super::restart::Budget;
use super::roster::Roster;
use super::tenant::{Reason, Stage, Tenant};
use crate::deadline::Deadline;
use crate::error::Error;
use crate::incident::Incident;
use crate::service::EventKind;
use std::time::Instant;

/// The spare life of a plan that has one. No call fails for its crash, and no listener hears of
/// that.
#[derive(Clone, Debug, Default)]
pub(super) struct Standby {
    life: Option<LifeId>,
    /// When the next standby is launched. `None` means as soon as it is needed, and `Never` that it
    /// has been given up.
    launch_at: Option<Deadline>,
    budget: Budget,
    /// Whether a standby has crashed, and none has started since.
    is_recovering: bool,
}

impl Standby {
    /// Launches a standby if there is none. That waits until some worker serves, so as not to slow
    /// that worker's start.
    pub(super) fn build(&mut self, roster: &mut Roster, view: &View<'_>) {
        let is_wanted = self.life.is_none() && roster.absent() < roster.seats.len();
        if is_wanted && self.launch_at.is_none_or(|moment| roster.has_come(moment, view)) {
            self.launch_at = None;
            self.life = Some(roster.launch(roster.free_number(), Role::Standby));
        }
    }

    pub(super) fn is_ready(&self, roster: &Roster) -> bool {
        self.life.is_some_and(|life| roster.tenants[life].is_serving())
    }

    /// As [`Self::is_ready`], for a planned replacement. Since that waits for the standby, one that
    /// was given up is tried again.
    pub(super) fn insist(&mut self, roster: &Roster, plan: &Plan, view: &View<'_>) -> bool {
        if self.launch_at == Some(Deadline::Never) {
            let pause = plan.policy.restart.longest_pause();
            self.launch_at = Some(Deadline::counted_from(view.now, pause));
        }
        self.is_ready(roster)
    }

    /// Makes the standby a worker, whether it is ready or still starting.
    pub(super) fn promote(&mut self, roster: &mut Roster) -> Option<LifeId> {
        let life = self.life.take()?;
        let tenant = &mut roster.tenants[life];
        tenant.role = Role::Worker;
        tenant.stage = Stage::Starting;
        tenant.has_started = false;
        roster.orders.push(Order::Promote(life));
        Some(life)
    }

    /// Each start of a worker gives a standby that was given up a new chance.
    pub(super) fn on_worker_started(&mut self) {
        if self.life.is_none() {
            *self = Self::default();
        }
    }

    pub(super) fn on_started(&mut self) {
        self.budget.start_succeeded();
        self.is_recovering = false;
    }

    /// Kills the standby, and forgets its crashes.
    pub(super) fn discard(&mut self, roster: &mut Roster) {
        if let Some(life) = std::mem::take(self).life {
            roster.end(life, Reason::Stop, &roster.stopped("it is not needed any more"), None);
        }
    }

    /// Takes note that a standby is gone: the present one, or one that was discarded.
    pub(super) fn on_exit(
        &mut self,
        roster: &mut Roster,
        life: LifeId,
        tenant: &Tenant,
        ending: &Ending,
        plan: &Plan,
        now: Instant,
    ) {
        match ending {
            Ending::Crashed(crash) => self.on_crash(roster, life, tenant, crash, plan, now),
            _ => roster.report(life, tenant, EventKind::Stopped),
        }
        let cause = roster.stopped("its standby has ended");
        roster.orders.push(Order::Bury { life, cause, resend: Resend::Nothing });
    }

    fn on_crash(
        &mut self,
        roster: &mut Roster,
        life: LifeId,
        tenant: &Tenant,
        crash: &Incident,
        plan: &Plan,
        now: Instant,
    ) {
        roster.report(life, tenant, EventKind::Crashed(crash.error.clone()));
        // `watch` tells of the first crash only. The failed starts that follow it are told
        // together, if they use the limit up.
        if !self.is_recovering {
            self.is_recovering = true;
            roster.orders.push(Order::KeepForWatch(crash.clone()));
        }
        // A standby that was discarded needs no successor.
        if self.life != Some(life) {
            return;
        }
        self.life = None;
        let restart = plan.policy.restart.or_on_crash();
        let had_given_up = self.budget.failed_starts() > 0 && restart.is_past(&self.budget);
        let pause = if tenant.has_started {
            self.budget.spend(restart, now)
        } else {
            // A reload waits for the standby, and so fails with it.
            roster.orders.push(Order::Reach(Milestone::Reloaded, Err(crash.clone())));
            self.budget.spend_on_failed_start(restart, now)
        };
        self.launch_at =
            Some(pause.map_or(Deadline::Never, |pause| Deadline::counted_from(now, pause)));
        if pause.is_none() && !had_given_up {
            let cause =
                format!("{}; there is no standby until the next restart", crash.error.cause());
            let error: Error = crash.error.clone().with_cause(cause);
            roster.orders.push(Order::KeepForWatch(error.clone().into()));
            roster.report(life, tenant, EventKind::GaveUp(error));
        }
    }
}
