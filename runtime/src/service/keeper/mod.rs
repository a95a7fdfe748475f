//! Decides which lives should exist.
//!
//! The keeper is pure: it does no I/O, takes no lock and reads no clock. Requests and events change what
//! it knows. Then [`Keeper::decide`] compares the [`Plan`] with a [`View`] of the lives, the queue and the
//! time, and leaves [`Order`]s for the service to carry out.
//!
//! Each worker has a *seat*, which outlasts its lives and counts its crashes. A life, with or without a
//! seat, is a *tenant*. The rules that work on them are one to a file:
//!
//! | File | Decides |
//! |---|---|
//! | `sizing` | how many seats there are |
//! | `replacing` | when a life is recycled or reloaded |
//! | `exits` | what follows the end of a life |
//! | `standby` | when a spare is built |
//! | `shutdown` | when the lives of a closed service end |

mod exits;
mod orders;
mod plan;
mod recycle;
mod replacing;
mod restart;
mod roster;
mod seat;
mod shutdown;
mod sizing;
mod standby;
mod tenant;
#[cfg(test)]
mod tests;

pub(crate) use orders::{
    Ending, Intake, LifeId, Load, Milestone, Notice, Order, Resend, Role, View,
};
pub(crate) use plan::{Plan, Policy, State};
pub use recycle::Recycle;
#[cfg(feature = "vec-env")]
pub(crate) use restart::Budget;
pub use restart::Restart;

use super::{EventKind, Outcome};
use crate::deadline::{Deadline, Timer};
use crate::incident::Incident;
use exits::Exit;
use replacing::Replacer;
use roster::Roster;
use shutdown::Shutdown;
use sizing::Sizer;
use standby::Standby;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tenant::{Reason, Stage};

#[derive(Clone, Debug)]
pub(crate) struct Keeper {
    pub(crate) plan: Plan,
    roster: Roster,
    sizer: Sizer,
    standby: Option<Standby>,
    shutdown: Shutdown,
    /// Whether a spawn or a restart waits for its workers, and whether a reload does.
    is_starting: bool,
    is_reloading: bool,
    /// Whether the spawn has succeeded.
    has_opened: bool,
    restarts: u32,
}

/// What the user, or a group, can ask of the keeper.
#[derive(Clone, Debug)]
pub(crate) enum Wish {
    /// Ends the lives after the queued calls and within this grace, or with none at once.
    Stop(Incident, Option<Duration>),
    /// Replaces them with fresh ones now.
    Restart(Incident),
    /// Replaces them in turn, at the cost of no call.
    Reload,
    /// Starts a worker that is down for its crashes, and no other. It keeps its saved state.
    Revive,
    /// Restarts or stops a worker for a crash in its group, unless it is down or closed.
    FollowRestart(Incident),
    FollowStop(Incident),
}

/// What the service has to know between two decisions.
#[derive(Clone, Debug, Default)]
pub(crate) struct Outlook {
    /// Why new calls fail.
    pub(crate) refusal: Option<Incident>,
    /// How many waiting calls can expect a worker that does not exist yet.
    pub(crate) headroom: usize,
    /// Whether a change in the queue's length can change the keeper's mind.
    pub(crate) follows_queue: bool,
    /// Whether some life is on its way to taking calls.
    pub(crate) expects_life: bool,
}

impl Keeper {
    /// The first decision launches the first lives.
    pub(crate) fn new(name: Arc<str>, plan: Plan) -> Self {
        Self {
            standby: plan.has_spare.then(Standby::default),
            plan,
            roster: Roster::new(name),
            sizer: Sizer::default(),
            shutdown: Shutdown::default(),
            is_starting: true,
            is_reloading: false,
            has_opened: false,
            restarts: 0,
        }
    }

    /// The orders so far.
    pub(crate) fn take_orders(&mut self) -> Vec<Order> {
        let orders = std::mem::take(&mut self.roster.orders);
        for order in &orders {
            match order {
                Order::Reach(Milestone::Started, _) => self.is_starting = false,
                Order::Reach(Milestone::Reloaded, _) => self.is_reloading = false,
                _ => {}
            }
        }
        orders
    }

    /// Brings the lives in line with the plan. It must run after each wish and event, and by
    /// [`Self::due`].
    pub(crate) fn decide(&mut self, view: &View<'_>) -> Outlook {
        self.roster.due = Deadline::Never;
        self.close_if_done(view);
        let is_served = self.shutdown.advance(&mut self.roster, &self.plan, view);
        let is_open = !self.shutdown.is_closed();
        if is_open {
            self.sizer.shrink(&mut self.roster, &self.plan, view);
            self.sizer.grow(&mut self.roster, &self.plan, view, self.is_starting);
        }
        let down = self.roster.why_down().cloned();
        if let Some(standby) = self.standby.as_mut().filter(|_| !is_open || down.is_some()) {
            standby.discard(&mut self.roster);
        }
        if is_served {
            let standby = self.standby.as_mut().filter(|_| is_open);
            Replacer { roster: &mut self.roster, standby, plan: &self.plan, view }.run();
            self.roster.orders.extend(down.map(Order::FailQueue));
        }
        self.fill_seats(is_served, view);
        if let Some(standby) = self.standby.as_mut().filter(|_| is_open && self.has_opened) {
            standby.build(&mut self.roster, view);
        }
        // While a pool has seats too many, the first lives to come free are to go.
        let is_crowded = is_open && self.roster.seats.len() > self.plan.max;
        for life in self.roster.lives() {
            let intake =
                self.roster.tenants[life].wanted_intake(&self.plan, &(view.load)(life), view);
            self.roster.admit(life, if is_crowded { Intake::NONE } else { intake });
        }
        self.announce(is_served, view);
        self.outlook()
    }

    /// A task ends with its call.
    fn close_if_done(&mut self, view: &View<'_>) {
        let is_done = |(life, tenant): (LifeId, &tenant::Tenant)| {
            tenant.is_serving() && tenant.is_spent(&(view.load)(life))
        };
        if self.plan.state == State::OneCall && self.roster.tenants.iter().any(is_done) {
            self.stop(self.roster.stopped("it has finished"), Some(self.plan.grace), view);
        }
    }

    /// Gives each vacant seat its next life, when the time for that has come.
    fn fill_seats(&mut self, is_served: bool, view: &View<'_>) {
        for index in 0..self.roster.seats.len() {
            let seat = &mut self.roster.seats[index];
            let owes_drop = std::mem::take(&mut seat.owes_drop);
            if seat.life.is_some() || !(is_served || owes_drop) {
                continue;
            }
            let (number, launch_at, is_down) = (seat.number, seat.launch_at, seat.down.is_some());
            // A standby that is ready saves the pause too.
            let is_ready = |standby: &Standby| standby.is_ready(&self.roster) && !is_down;
            if !self.standby.as_ref().is_some_and(is_ready)
                && !self.roster.has_come(launch_at, view)
            {
                continue;
            }
            let promoted = self.standby.as_mut().and_then(|spare| spare.promote(&mut self.roster));
            let life = promoted.unwrap_or_else(|| self.roster.launch(number, Role::Worker));
            self.roster.tenants[life].holds_up_shutdown = self.shutdown.is_closed();
            let seat = &mut self.roster.seats[index];
            seat.number = self.roster.tenants[life].number;
            seat.on_launched(life, &self.plan, view.now);
            if !is_served {
                self.shutdown.advance(&mut self.roster, &self.plan, view);
            }
        }
    }

    fn announce(&mut self, is_served: bool, view: &View<'_>) {
        let seats = &self.roster.seats;
        let has_started = seats.len() >= self.plan.min && !seats.iter().any(|seat| seat.is_awaited);
        if self.is_starting && has_started {
            self.roster.orders.push(Order::Reach(Milestone::Started, Ok(())));
            if !std::mem::replace(&mut self.has_opened, true) && self.standby.is_some() {
                self.roster.due = Deadline::At(view.now);
            }
        }
        if self.is_reloading && !self.roster.seats.iter().any(|seat| seat.is_reloading) {
            self.roster.orders.push(Order::Reach(Milestone::Reloaded, Ok(())));
        }
        self.shutdown.announce(&mut self.roster, is_served);
    }

    fn outlook(&self) -> Outlook {
        let Self { roster, plan, sizer, shutdown, .. } = self;
        let may_grow = !shutdown.is_closed() && sizer.may_grow(roster, plan);
        let is_coming = |seat: &seat::Seat| {
            seat.down.is_none()
                && roster
                    .tenant_of(seat)
                    .is_none_or(|tenant| tenant.is_starting() || tenant.is_ending())
        };
        let is_draining =
            |(_, tenant): (_, &tenant::Tenant)| matches!(tenant.stage, Stage::Draining(1..));
        Outlook {
            refusal: shutdown.cause.as_ref().or(roster.why_down()).cloned(),
            headroom: sizer.headroom(roster, plan),
            follows_queue: may_grow
                || shutdown.is_closed()
                || roster.tenants.iter().any(is_draining),
            expects_life: may_grow || roster.seats.iter().any(is_coming),
        }
    }

    /// Takes a wish about all lives, or about the `only` one that a pin has.
    pub(crate) fn on_wish(
        &mut self,
        wish: Wish,
        only: Option<LifeId>,
        view: &View<'_>,
    ) -> Milestone {
        // The life of a lone worker stands for all of it.
        let only = only.filter(|_| self.plan.is_interchangeable());
        let is_in_service = !self.shutdown.is_closed() && self.roster.why_down().is_none();
        match (wish, only) {
            (Wish::Stop(cause, grace), Some(life)) => {
                let grace = grace.map(|grace| Timer::new(view.now, grace));
                self.roster.end(life, Reason::Restart, &cause, grace);
                return Milestone::Ended(life);
            }
            (Wish::Stop(cause, grace), None) => self.stop(cause, grace, view),
            (Wish::Restart(cause), only) => {
                self.restart(&cause, only, view);
                return Milestone::Started;
            }
            (Wish::Reload, only) => {
                self.reload(only, view.now);
                return Milestone::Reloaded;
            }
            (Wish::Revive, _) if self.why_dead().is_some() => {
                self.roster.seats.iter_mut().for_each(|seat| seat.reset(view.now));
                self.forget_unsaved_state();
            }
            (Wish::FollowRestart(cause), _) if is_in_service => self.follow(&cause, view),
            (Wish::FollowStop(cause), _) if is_in_service => {
                let is_busy = self.roster.lives().into_iter().any(|life| (view.load)(life).is_busy);
                self.stop(cause, (!is_busy).then_some(self.plan.grace), view);
            }
            (Wish::Revive | Wish::FollowRestart(_) | Wish::FollowStop(_), _) => {}
        }
        Milestone::ShutDown
    }

    fn stop(&mut self, cause: Incident, grace: Option<Duration>, view: &View<'_>) {
        let was_open = !self.shutdown.is_closed();
        for seat in &mut self.roster.seats {
            seat.is_awaited = false;
            seat.is_reloading = false;
            if seat.life.is_some() || seat.down.is_some() || !was_open {
                continue;
            }
            // It is waiting to be restarted. Queued calls need that now, and otherwise nobody does.
            seat.launch_at = Deadline::At(view.now);
            if view.waiting == 0 || grace.is_none() {
                let (number, kind) = (seat.number, EventKind::Stopped);
                self.roster.orders.push(Order::Report {
                    number,
                    role: Role::Worker,
                    life: None,
                    kind,
                });
            }
        }
        self.is_starting = false;
        self.is_reloading = false;
        // A worker that nobody has had yet has nothing to finish.
        let grace = grace.filter(|_| self.has_opened).map(|grace| Timer::new(view.now, grace));
        self.shutdown.begin(&mut self.roster, cause, grace);
    }

    fn restart(&mut self, cause: &Incident, only: Option<LifeId>, view: &View<'_>) {
        let is_saved = self.plan.state == State::Saved;
        let is_in_use = self
            .roster
            .tenants
            .iter()
            .any(|(_, tenant)| tenant.role == Role::Worker && tenant.has_started);
        if is_saved || (self.plan.state == State::Unsaved && is_in_use) {
            // Those calls count on the state.
            self.roster.orders.push(Order::FailQueue(cause.clone()));
        }
        self.roster.orders.push(Order::StartAfresh);
        self.reopen(only);
        self.is_starting = true;
        for seat in self.roster.seats.iter_mut().filter(|seat| only.is_none() || seat.life == only)
        {
            seat.reset(view.now);
            seat.is_awaited = true;
        }
        for life in only.map_or_else(|| self.roster.lives(), |life| vec![life]) {
            let tenant = &self.roster.tenants[life];
            // A life that is starting is as fresh as the next would be, unless it gets a saved state.
            if !tenant.is_starting() || is_saved {
                self.roster.end_now(life, Reason::Restart, cause, &self.plan, view);
            }
        }
    }

    fn reload(&mut self, only: Option<LifeId>, now: Instant) {
        self.reopen(only);
        self.is_reloading = true;
        for seat in self.roster.seats.iter_mut().filter(|seat| only.is_none() || seat.life == only)
        {
            match seat.life {
                Some(life) => self.roster.tenants[life].is_stale = true,
                None => seat.reset(now),
            }
            seat.is_reloading = true;
            seat.persists = true;
        }
        if self.roster.seats.iter().all(|seat| seat.life.is_none()) {
            self.forget_unsaved_state();
        }
    }

    /// Takes calls again, and has the standby built anew, unless a wish is about `only` one life.
    fn reopen(&mut self, only: Option<LifeId>) {
        if only.is_none() {
            self.shutdown.cause = None;
            self.standby.iter_mut().for_each(|standby| standby.discard(&mut self.roster));
        }
    }

    /// Whoever asks for a new life of a worker that does not save expects it to be empty.
    fn forget_unsaved_state(&mut self) {
        if self.plan.state == State::Unsaved {
            self.roster.orders.push(Order::StartAfresh);
        }
    }

    fn follow(&mut self, cause: &Incident, view: &View<'_>) {
        for index in 0..self.roster.seats.len() {
            let seat = &mut self.roster.seats[index];
            seat.recover_from(cause);
            let started = seat.life.filter(|life| self.roster.tenants[*life].has_started);
            if cause.error.state_lost() {
                if started.is_some() || self.plan.state == State::Saved {
                    self.roster.orders.push(Order::FailQueue(cause.clone()));
                }
                self.roster.orders.push(Order::LoseState(cause.clone()));
            }
            if let Some(life) = started {
                self.roster.end_now(life, Reason::Follow, cause, &self.plan, view);
            }
        }
    }

    /// Takes note that a life has answered the requests of its start.
    pub(crate) fn on_started(&mut self, life: LifeId, now: Instant) {
        let tenant = &mut self.roster.tenants[life];
        tenant.has_started = true;
        let is_wanted = tenant.is_starting();
        if is_wanted {
            tenant.stage = Stage::Serving;
        }
        let tenant = tenant.clone();
        self.roster.report(life, &tenant, EventKind::Started);
        let Some(index) = self.roster.seat_of(life) else {
            return self.standby.iter_mut().for_each(Standby::on_started);
        };
        let seat = &mut self.roster.seats[index];
        self.restarts += u32::from(!seat.is_new);
        seat.is_new = false;
        if !is_wanted {
            return;
        }
        let starts_with_others = seat.is_awaited || seat.is_reloading;
        seat.is_reloading &= tenant.is_stale;
        seat.on_started();
        let tenant = &mut self.roster.tenants[life];
        tenant.most_calls = self.plan.allowance(starts_with_others.then_some(index));
        tenant.expiry = self.plan.recycle.expiry(now);
        self.standby.iter_mut().for_each(Standby::on_worker_started);
    }

    /// Takes the outcome of a save that no caller waits for. A life whose save fails is not replaced
    /// before its next call.
    pub(crate) fn on_saved(&mut self, life: LifeId, outcome: Outcome, view: &View<'_>) {
        let seat = self.roster.seat_of(life);
        let tenant = &mut self.roster.tenants[life];
        let (Stage::Saving, Some(seat)) = (&tenant.stage, seat) else { return };
        let Err(failure) = outcome else { return tenant.stage = Stage::Saved };
        tenant.fewest_calls = (view.load)(life).completed + 1;
        tenant.most_calls = tenant.most_calls.max(tenant.fewest_calls);
        replacing::call_off(&mut self.roster, seat, life, failure);
    }

    /// Takes note that a life is gone.
    pub(crate) fn on_exit(&mut self, life: LifeId, ending: Ending, view: &View<'_>) {
        let seat = self.roster.seat_of(life);
        let tenant = self.roster.tenants.remove(life);
        let Self { roster, shutdown, plan, .. } = self;
        if let Some(standby) = self.standby.as_mut().filter(|_| tenant.role == Role::Standby) {
            match &ending {
                Ending::Crashed(crash) => {
                    standby.on_crash(roster, (life, &tenant), crash, plan, view.now)
                }
                _ => roster.report(life, &tenant, EventKind::Stopped),
            }
            let cause = roster.stopped("its standby has ended");
            return roster.orders.push(Order::Bury { life, cause, resend: Resend::Nothing });
        }
        // A pool keeps trying only once it has opened. Before that, no worker of it is left.
        let fails_spawn = !self.has_opened && !shutdown.is_closed() && plan.is_interchangeable();
        let failure = match &ending {
            Ending::Crashed(failure) if fails_spawn && !tenant.has_started => Some(failure.clone()),
            _ => None,
        };
        Exit { life, tenant, seat, roster, shutdown, plan, view }.settle(ending);
        if let Some(failure) = failure {
            self.shutdown.begin(&mut self.roster, failure, None);
            self.is_starting = false;
        }
    }

    /// Gives the grace of a shutdown `lost` time back.
    pub(crate) fn postpone(&mut self, lost: Duration, now: Instant) {
        self.shutdown.postpone(lost, now);
    }

    /// When it has to decide again, even if nothing happens.
    pub(crate) fn due(&self) -> Deadline {
        self.roster.due
    }

    /// Why no call can run, unless that was asked for.
    pub(crate) fn why_dead(&self) -> Option<&Incident> {
        self.roster.why_down().filter(|_| !self.shutdown.is_closed())
    }

    /// Whether there is no life, and none comes unless the user asks.
    pub(crate) fn is_over(&self, waiting: usize) -> bool {
        let is_closed = self.shutdown.is_closed() && waiting == 0;
        let is_given_up = self.roster.seats.iter().all(seat::Seat::is_given_up);
        self.roster.tenants.is_empty() && (is_closed || is_given_up)
    }

    /// The lives that have a seat.
    pub(crate) fn seated(&self) -> impl Iterator<Item = LifeId> {
        self.roster.seats.iter().filter_map(|seat| seat.life)
    }

    /// How many lives have started in a seat that had had one before.
    pub(crate) fn restarts(&self) -> u32 {
        self.restarts
    }
}
