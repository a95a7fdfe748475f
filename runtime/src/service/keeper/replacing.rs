//! Planned replacements: a recycling or a reload. They cost no call.
//!
//! ```text
//! Serving ─► Draining ─► Saving ─► Saved ─► Ending       its seat then gets the next life
//!    └─────► Lingering ───────────────────► Ending       its seat has the next life already
//! ```

use super::orders::{LifeId, Milestone, Order, View};
use super::plan::{Plan, State};
use super::roster::Roster;
use super::standby::Standby;
use super::tenant::{Reason, Stage};
use crate::deadline::{Deadline, Timer};
use crate::error::ErrorKind;
use crate::incident::Incident;
use crate::service::Serial;

/// One pass over the lives that are due to be replaced, or are on their way out.
pub(super) struct Replacer<'a> {
    pub(super) roster: &'a mut Roster,
    pub(super) standby: Option<&'a mut Standby>,
    pub(super) plan: &'a Plan,
    pub(super) view: &'a View<'a>,
}

/// The order in which lives are looked at.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    /// The life has run all its calls and goes in any case. It comes first, so that the lives which
    /// can wait count it as absent.
    Spent,
    Idle,
    /// A busy life comes last, so that one long call does not hold up the whole round.
    Busy,
}

/// At most one worker in this many is replaced at a time.
const SHARE_AT_A_TIME: usize = 4;

impl Replacer<'_> {
    pub(super) fn run(mut self) {
        let mut absent = self.roster.absent();
        let mut seats = Vec::from_iter(0..self.roster.seats.len());
        seats.sort_by_key(|seat| self.turn_of(*seat));
        for seat in seats {
            let Some(life) = self.roster.seats[seat].life else { continue };
            if self.roster.tenants[life].is_serving() && self.takes_turn(seat, life, absent) {
                self.roster.tenants[life].stage = Stage::Draining(self.last_call_for(life));
                absent += 1;
            }
            self.advance(seat, life);
        }
        // A life that lingers ends once nothing of it is in use.
        for life in self.roster.lives() {
            let load = self.view.load_of(life);
            if let Stage::Lingering(reason) = self.roster.tenants[life].stage
                && !load.is_busy
                && !load.is_in_use()
            {
                self.end(life, reason);
            }
        }
    }

    fn turn_of(&self, seat: usize) -> Turn {
        let Some(life) = self.roster.seats[seat].life else { return Turn::Idle };
        let load = self.view.load_of(life);
        if self.roster.tenants[life].is_spent(&load) {
            Turn::Spent
        } else if load.is_busy {
            Turn::Busy
        } else {
            Turn::Idle
        }
    }

    /// Whether the replacement of a serving life begins now. `absent` seats have no serving life
    /// already.
    fn takes_turn(&mut self, seat: usize, life: LifeId, absent: usize) -> bool {
        let load = self.view.load_of(life);
        // Whatever is decided now, the keeper has to look again when the life comes of age.
        self.roster.has_come(self.roster.tenants[life].expiry, self.view);
        if load.is_in_use() && !self.plan.is_interchangeable() {
            self.spare_for_its_users(seat, life);
            return false;
        }
        let tenant = &self.roster.tenants[life];
        if load.is_pinned && !tenant.is_stale {
            return false;
        }
        // `after_calls` does not wait for other seats, or for a standby.
        if tenant.is_spent(&load) {
            return true;
        }
        if !tenant.is_due(&load, self.view) {
            return false;
        }
        match &mut self.standby {
            Some(standby) => absent == 0 && standby.insist(self.roster, self.plan, self.view),
            None => absent < (self.roster.seats.len() / SHARE_AT_A_TIME).max(1),
        }
    }

    /// The last call that `life` has to run before it is replaced, or 0 for none. If it has a state
    /// that the next life will lack, it runs all calls that were made so far, since those count on
    /// that state.
    fn last_call_for(&self, life: LifeId) -> Serial {
        let has_state = self.plan.state == State::Unsaved && self.view.load_of(life).uses > 0;
        if has_state { self.view.newest } else { 0 }
    }

    /// Takes the next step with a life whose replacement has begun.
    fn advance(&mut self, seat: usize, life: LifeId) {
        let load = self.view.load_of(life);
        let last_call = match self.roster.tenants[life].stage {
            Stage::Draining(last_call) => last_call,
            Stage::Saved => 0,
            _ => return,
        };
        let has_saved = matches!(self.roster.tenants[life].stage, Stage::Saved);
        let must_save = self.plan.state == State::Saved && !has_saved;
        let has_calls = load.is_busy || self.view.oldest.is_some_and(|oldest| oldest <= last_call);
        if load.is_in_use() && self.plan.is_interchangeable() {
            self.roster.tenants[life].stage = Stage::Lingering(Reason::Replace);
            self.roster.seats[seat].life = None;
            self.roster.seats[seat].launch_at = Deadline::At(self.view.now);
        } else if load.is_in_use() {
            self.spare_for_its_users(seat, life);
        } else if has_calls {
            // There is nothing to do yet. The life's last answer has the keeper decide again.
        } else if must_save {
            self.roster.tenants[life].stage = Stage::Saving;
            self.roster.orders.push(Order::Save(life));
        } else {
            self.end(life, Reason::Replace);
        }
    }

    /// Lets a lone worker that is in use stay. A recycling waits until it is no longer in use, and
    /// a reload fails.
    fn spare_for_its_users(&mut self, seat: usize, life: LifeId) {
        const CAUSE: &str = "it cannot be reloaded while it is pinned, or while others use its objects or a \
                             worker that it has spawned; drop those proxies first";
        let refusal = self.roster.error(ErrorKind::Busy, CAUSE).into();
        call_off(self.roster, seat, life, refusal);
    }

    fn end(&mut self, life: LifeId, reason: Reason) {
        let cause =
            if reason == Reason::Replace { "it was recycled" } else { "its pool has shrunk" };
        let grace = Timer::new(self.view.now, self.plan.grace);
        self.roster.end(life, reason, &self.roster.stopped(cause), Some(grace));
    }
}

/// Has a life go on serving after all. A reload that was to replace it fails with `cause`.
pub(super) fn call_off(roster: &mut Roster, seat: usize, life: LifeId, cause: Incident) {
    let tenant = &mut roster.tenants[life];
    tenant.stage = Stage::Serving;
    if tenant.is_stale {
        tenant.is_stale = false;
        // The life is to stay, so a shutdown that the reload has overtaken must not wait for it.
        tenant.holds_up_shutdown = false;
        roster.seats[seat].is_reloading = false;
        roster.seats[seat].persists = false;
        roster.orders.push(Order::Reach(Milestone::Reloaded, Err(cause)));
    }
}
