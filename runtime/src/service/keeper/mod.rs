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
//! | `wishes` | what a stop, a restart or a reload sets in motion |
//! | `sizing` | how many seats there are |
//! | `replacing` | when a life is recycled or reloaded |
//! | `exits` | what follows the end of a life |
//! | `standby` | when a spare is built |
//! | `shutdown` | when the lives of a closed service end |
//! | `milestones` | when a spawn, a restart or a reload is done |

mod exits;
mod milestones;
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
mod wishes;

pub(crate) use orders::{
    Ending, Intake, LifeId, Load, Milestone, Notice, Order, Outlook, Resend, Role, View, Wish,
};
pub(crate) use plan::{Plan, Policy, State};
pub use recycle::Recycle;
pub(crate) use restart::Budget;
pub use restart::Restart;

use super::{EventKind, Outcome};
use crate::deadline::Deadline;
use crate::incident::Incident;
use exits::Aftermath;
use milestones::Milestones;
use replacing::Replacer;
use roster::Roster;
use seat::Seat;
use shutdown::{Phase, Shutdown};
use sizing::Sizer;
use standby::Standby;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tenant::{Stage, Tenant};
use wishes::Granter;

#[derive(Clone, Debug)]
pub(crate) struct Keeper {
    pub(crate) plan: Plan,
    roster: Roster,
    sizer: Sizer,
    standby: Option<Standby>,
    shutdown: Shutdown,
    milestones: Milestones,
    restarts: u32,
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
            milestones: Milestones::new(),
            restarts: 0,
        }
    }

    /// Takes the orders that have been given since this was last called.
    pub(crate) fn take_orders(&mut self) -> Vec<Order> {
        let orders = std::mem::take(&mut self.roster.orders);
        for order in &orders {
            self.milestones.on_order(order);
        }
        orders
    }

    /// Brings the lives in line with the plan. It must run after each wish and event, and by
    /// [`Self::due`].
    pub(crate) fn decide(&mut self, view: &View<'_>) -> Outlook {
        self.roster.due = Deadline::Never;
        self.close_if_done(view);
        let phase = self.shutdown.advance(&mut self.roster, &self.plan, view);
        match phase {
            Phase::Open => self.keep_open(view),
            Phase::WorkingOff => {
                self.discard_standby();
                self.serve(view);
            }
            Phase::Ending => {
                self.discard_standby();
                self.launch_for_drop(view);
            }
        }
        self.set_intakes(phase, view);
        self.announce(phase, view);
        self.outlook()
    }

    /// Stops a task's service once its one call has ended.
    fn close_if_done(&mut self, view: &View<'_>) {
        let is_done = |(life, tenant): (LifeId, &Tenant)| {
            tenant.is_serving() && tenant.is_spent(&view.load_of(life))
        };
        if self.plan.state == State::OneCall && self.roster.tenants.iter().any(is_done) {
            let cause = self.roster.stopped("it has finished");
            self.on_wish(Wish::Stop(cause, Some(self.plan.grace)), None, view);
        }
    }

    /// The decision for an open service. Only such a one changes its size and has a standby.
    fn keep_open(&mut self, view: &View<'_>) {
        self.sizer.shrink(&mut self.roster, &self.plan, view);
        self.sizer.grow(&mut self.roster, &self.plan, &self.milestones, view);
        if self.roster.why_down().is_some() {
            self.discard_standby();
        }
        self.serve(view);
        if self.milestones.has_opened
            && let Some(standby) = &mut self.standby
        {
            standby.build(&mut self.roster, view);
        }
    }

    fn discard_standby(&mut self) {
        if let Some(standby) = &mut self.standby {
            standby.discard(&mut self.roster);
        }
    }

    /// Keeps a fit life in each seat, for the calls that wait or may come.
    fn serve(&mut self, view: &View<'_>) {
        // No standby is built for a closed service, so a replacement must not wait for one.
        let standby = if self.shutdown.is_closed() { None } else { self.standby.as_mut() };
        Replacer { roster: &mut self.roster, standby, plan: &self.plan, view }.run();
        if let Some(cause) = self.roster.why_down().cloned() {
            self.roster.orders.push(Order::FailQueue(cause));
        }
        for index in 0..self.roster.seats.len() {
            // The life that the seat gets for the queue will run the struct's `Drop` too.
            self.roster.seats[index].owes_drop = false;
            self.fill_seat(index, view);
        }
    }

    /// Gives each seat that still owes the struct's `Drop` a life, and ends that at once.
    fn launch_for_drop(&mut self, view: &View<'_>) {
        for index in 0..self.roster.seats.len() {
            if std::mem::take(&mut self.roster.seats[index].owes_drop) {
                self.fill_seat(index, view);
                self.shutdown.advance(&mut self.roster, &self.plan, view);
            }
        }
    }

    /// Gives a vacant seat its next life, if the time for that has come.
    fn fill_seat(&mut self, index: usize, view: &View<'_>) {
        let seat = &self.roster.seats[index];
        if seat.life.is_some() {
            return;
        }
        let Seat { number, launch_at, .. } = *seat;
        let is_spare_ready =
            self.standby.as_ref().is_some_and(|standby| standby.is_ready(&self.roster));
        // A standby that is ready takes over at once, without the pause before a restart.
        let skips_pause = is_spare_ready && seat.down.is_none();
        if !skips_pause && !self.roster.has_come(launch_at, view) {
            return;
        }
        let promoted = self.standby.as_mut().and_then(|standby| standby.promote(&mut self.roster));
        let life = promoted.unwrap_or_else(|| self.roster.launch(number, Role::Worker));
        let tenant = &mut self.roster.tenants[life];
        tenant.holds_up_shutdown = self.shutdown.is_closed();
        let seat = &mut self.roster.seats[index];
        seat.number = tenant.number;
        seat.on_launched(life, &self.plan, view.now);
    }

    /// Tells each life which calls it may take.
    fn set_intakes(&mut self, phase: Phase, view: &View<'_>) {
        // While a pool has too many seats, no life takes a call. So the first lives to come free
        // are idle, and can go.
        let is_crowded = phase == Phase::Open && self.roster.seats.len() > self.plan.max;
        for life in self.roster.lives() {
            let intake = if is_crowded {
                Intake::NONE
            } else {
                self.roster.tenants[life].wanted_intake(&self.plan, &view.load_of(life), view)
            };
            self.roster.admit(life, intake);
        }
    }

    /// Announces the milestones that have been reached, or cannot be reached any more.
    fn announce(&mut self, phase: Phase, view: &View<'_>) {
        let had_opened = self.milestones.has_opened;
        match &self.shutdown.cause {
            Some(cause) => self.milestones.refuse(&mut self.roster, cause),
            None => self.milestones.announce(&mut self.roster, &self.plan),
        }
        // The spawn does not wait for the standby's launch, which is left to the next decision.
        if self.milestones.has_opened && !had_opened && self.standby.is_some() {
            self.roster.due = Deadline::At(view.now);
        }
        self.shutdown.announce(&mut self.roster, phase);
    }

    fn outlook(&self) -> Outlook {
        let Self { roster, plan, sizer, shutdown, .. } = self;
        let may_grow = !shutdown.is_closed() && sizer.may_grow(roster, plan);
        let awaits_last_call = roster.tenants.iter().any(|(_, tenant)| tenant.awaits_last_call());
        Outlook {
            refusal: shutdown.cause.as_ref().or(roster.why_down()).cloned(),
            headroom: sizer.headroom(roster, plan),
            follows_queue: may_grow || shutdown.is_closed() || awaits_last_call,
            expects_life: may_grow || roster.seats.iter().any(|seat| roster.expects_life(seat)),
        }
    }

    /// Takes a wish about all lives, or about the `only` one that a pin has. Gives the milestone at
    /// which the wish is fulfilled.
    pub(crate) fn on_wish(
        &mut self,
        wish: Wish,
        only: Option<LifeId>,
        view: &View<'_>,
    ) -> Milestone {
        let Self { roster, standby, shutdown, milestones, plan, .. } = self;
        let granter =
            Granter { roster, standby: standby.as_mut(), shutdown, milestones, plan, view };
        match only {
            Some(life) if plan.is_interchangeable() => granter.grant_for(life, wish),
            // The life of a lone worker stands for all of it.
            _ => granter.grant(wish),
        }
    }

    /// Takes note that a life has answered the requests of its start.
    pub(crate) fn on_started(&mut self, life: LifeId, now: Instant) {
        let tenant = &mut self.roster.tenants[life];
        tenant.has_started = true;
        // The life may have been ordered to end while it was starting.
        let is_wanted = tenant.is_starting();
        if is_wanted {
            tenant.stage = Stage::Serving;
        }
        let tenant = tenant.clone();
        self.roster.report(life, &tenant, EventKind::Started);
        let Some(index) = self.roster.seat_of(life) else {
            // A life without a seat is a standby, or a worker whose pool has shrunk.
            if tenant.role == Role::Standby
                && is_wanted
                && let Some(standby) = &mut self.standby
            {
                standby.on_started();
            }
            return;
        };
        let seat = &mut self.roster.seats[index];
        if !seat.is_new {
            self.restarts += 1;
        }
        seat.is_new = false;
        if is_wanted {
            self.begin_service(index, life, now);
        }
    }

    /// Sets the bounds of a life that has started in the seat with this index.
    fn begin_service(&mut self, index: usize, life: LifeId, now: Instant) {
        let seat = &mut self.roster.seats[index];
        let tenant = &mut self.roster.tenants[life];
        let starts_with_others = seat.is_awaited || seat.is_reloading;
        tenant.most_calls = self.plan.allowance(starts_with_others.then_some(index));
        tenant.expiry = self.plan.recycle.expiry(now);
        if !tenant.is_stale {
            seat.is_reloading = false;
        }
        seat.on_started();
        if let Some(standby) = &mut self.standby {
            standby.on_worker_started();
        }
    }

    /// Takes the outcome of a save that no caller waits for. A life whose save fails is not replaced
    /// before its next call.
    pub(crate) fn on_saved(&mut self, life: LifeId, outcome: Outcome, view: &View<'_>) {
        let Some(seat) = self.roster.seat_of(life) else { return };
        let tenant = &mut self.roster.tenants[life];
        if !matches!(tenant.stage, Stage::Saving) {
            return;
        }
        match outcome {
            Ok(()) => tenant.stage = Stage::Saved,
            Err(failure) => {
                tenant.fewest_calls = view.load_of(life).completed + 1;
                tenant.most_calls = tenant.most_calls.max(tenant.fewest_calls);
                replacing::call_off(&mut self.roster, seat, life, failure);
            }
        }
    }

    /// Takes note that a life is gone.
    pub(crate) fn on_exit(&mut self, life: LifeId, ending: Ending, view: &View<'_>) {
        let Self { roster, standby, shutdown, milestones, plan, .. } = self;
        let seat = roster.seat_of(life);
        let tenant = roster.tenants.remove(life);
        if tenant.role == Role::Standby
            && let Some(standby) = standby
        {
            return standby.on_exit(roster, life, &tenant, &ending, plan, view.now);
        }
        // A pool retries failed starts only once it has been spawned. Before that, one failed start
        // fails the spawn and ends all its workers.
        let is_spawning = !milestones.has_opened && !shutdown.is_closed();
        let fails_spawn = is_spawning && plan.is_interchangeable() && !tenant.has_started;
        Aftermath { life, tenant, seat, roster, shutdown, plan, view }.decide(&ending);
        if fails_spawn && let Ending::Crashed(failure) = ending {
            shutdown.begin(roster, failure, None);
        }
    }

    /// Gives the grace of a shutdown `lost` time back.
    pub(crate) fn postpone(&mut self, lost: Duration, now: Instant) {
        self.shutdown.postpone(lost, now);
    }

    /// When the keeper has to decide again, even if nothing happens.
    pub(crate) fn due(&self) -> Deadline {
        self.roster.due
    }

    /// The failure that keeps all calls from running. `None` if they can run, or the user has
    /// stopped the service.
    pub(crate) fn why_dead(&self) -> Option<&Incident> {
        self.roster.why_down().filter(|_| !self.shutdown.is_closed())
    }

    /// Whether there is no life, and none comes unless the user asks.
    pub(crate) fn is_over(&self, waiting: usize) -> bool {
        let is_closed = self.shutdown.is_closed() && waiting == 0;
        let is_given_up = self.roster.seats.iter().all(Seat::is_given_up);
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
