//! The seats and the lives, and the orders that change them.

use super::orders::{Intake, LifeId, Order, Role, View};
use super::plan::Plan;
use super::seat::Seat;
use super::tenant::{Reason, Stage, Tenant};
use crate::deadline::{Deadline, Timer};
use crate::error::{Error, ErrorKind};
use crate::incident::Incident;
use crate::service::EventKind;
use slab::Slab;
use std::sync::Arc;

/// What every rule of the keeper works on.
#[derive(Clone, Debug)]
pub(super) struct Roster {
    pub(super) seats: Vec<Seat>,
    /// Every life. A standby has no seat, and nor has a life that is on its way out of a pool.
    pub(super) tenants: Slab<Tenant>,
    pub(super) orders: Vec<Order>,
    /// When the keeper has to decide again, even if nothing happens.
    pub(super) due: Deadline,
    name: Arc<str>,
}

impl Roster {
    pub(super) fn new(name: Arc<str>) -> Self {
        Self {
            seats: Vec::new(),
            tenants: Slab::new(),
            orders: Vec::new(),
            due: Deadline::Never,
            name,
        }
    }

    pub(super) fn lives(&self) -> Vec<LifeId> {
        self.tenants.iter().map(|(life, _)| life).collect()
    }

    /// The index of the seat that `life` has.
    pub(super) fn seat_of(&self, life: LifeId) -> Option<usize> {
        self.seats.iter().position(|seat| seat.life == Some(life))
    }

    pub(super) fn tenant_of(&self, seat: &Seat) -> Option<&Tenant> {
        seat.life.map(|life| &self.tenants[life])
    }

    pub(super) fn is_serving(&self, seat: &Seat) -> bool {
        self.tenant_of(seat).is_some_and(Tenant::is_serving)
    }

    /// Whether `seat` is between two lives, and calls can wait for the next.
    pub(super) fn expects_life(&self, seat: &Seat) -> bool {
        let is_passing = |tenant: &Tenant| tenant.is_starting() || tenant.is_ending();
        seat.down.is_none() && self.tenant_of(seat).is_none_or(is_passing)
    }

    /// How many seats have no life that takes calls.
    pub(super) fn absent(&self) -> usize {
        self.seats.iter().filter(|seat| !self.is_serving(seat)).count()
    }

    /// If every seat is down, the cause of the first.
    pub(super) fn why_down(&self) -> Option<&Incident> {
        let first = self.seats.first()?.down.as_ref()?;
        self.seats.iter().all(|seat| seat.down.is_some()).then_some(first)
    }

    /// The lowest number that no seat and no life has.
    pub(super) fn free_number(&self) -> usize {
        let of_seats = self.seats.iter().map(|seat| seat.number);
        let of_lives = self.tenants.iter().map(|(_, tenant)| tenant.number);
        let mut is_taken = vec![false; self.seats.len() + self.tenants.len() + 1];
        for number in of_seats.chain(of_lives) {
            if let Some(place) = is_taken.get_mut(number) {
                *place = true;
            }
        }
        is_taken.iter().position(|is_taken| !is_taken).expect("there are more places than numbers")
    }

    /// True if `moment` has come. If not, the keeper decides again when it does.
    pub(super) fn has_come(&mut self, moment: Deadline, view: &View<'_>) -> bool {
        let has_come = moment <= Deadline::At(view.now);
        if !has_come {
            self.due = self.due.min(moment);
        }
        has_come
    }

    pub(super) fn launch(&mut self, number: usize, role: Role) -> LifeId {
        let life = self.tenants.insert(Tenant::new(number, role));
        self.orders.push(Order::Launch { life, number, role });
        life
    }

    /// Orders a life to end. If it has been ordered to already, the shorter grace holds.
    pub(super) fn end(
        &mut self,
        life: LifeId,
        reason: Reason,
        cause: &Incident,
        grace: Option<Timer>,
    ) {
        let tenant = &mut self.tenants[life];
        // A standby gets no grace. Its `Drop` would run, and could overwrite what the worker's
        // `Drop` writes.
        let grace = if tenant.role == Role::Standby { None } else { grace };
        // The first reason stays. Only a fresh start outranks it, since that makes up for whatever
        // state is lost.
        if !tenant.is_ending() || reason == Reason::Restart {
            tenant.stage = Stage::Ending(reason, cause.clone());
        }
        self.admit(life, Intake::NONE);
        self.orders.push(Order::End(life, grace));
    }

    /// As [`Self::end`], without waiting for any call. An idle life gets to drop its struct. A busy
    /// one may be stuck, and is killed.
    pub(super) fn end_now(
        &mut self,
        life: LifeId,
        reason: Reason,
        cause: &Incident,
        plan: &Plan,
        view: &View<'_>,
    ) {
        let is_idle = !view.load_of(life).is_busy;
        let grace = is_idle.then(|| Timer::new(view.now, plan.grace));
        self.end(life, reason, cause, grace);
    }

    /// Orders a life to take these calls, unless that is its order already.
    pub(super) fn admit(&mut self, life: LifeId, intake: Intake) {
        let tenant = &mut self.tenants[life];
        if tenant.intake != intake {
            tenant.intake = intake;
            self.orders.push(Order::SetIntake(life, intake));
        }
    }

    /// Tells the observer about `life`, which is or was `tenant`.
    pub(super) fn report(&mut self, life: LifeId, tenant: &Tenant, kind: EventKind) {
        let Tenant { number, role, .. } = *tenant;
        self.orders.push(Order::Report { number, role, life: Some(life), kind });
    }

    /// An error of the keeper's own.
    pub(super) fn error(&self, kind: ErrorKind, cause: &str) -> Error {
        Error::new(kind, cause).with_worker(self.name.clone())
    }

    /// The cause for ending a life that has no calls left.
    pub(super) fn stopped(&self, cause: &str) -> Incident {
        self.error(ErrorKind::Stopped, cause).into()
    }
}
