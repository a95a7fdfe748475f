//! Tells a spawn, a restart or a reload when its workers are there.

use super::orders::{Milestone, Order};
use super::plan::Plan;
use super::roster::Roster;
use crate::incident::Incident;

/// What is being waited for. Each seat knows whether it is a part of that.
#[derive(Clone, Debug)]
pub(super) struct Milestones {
    /// Whether a spawn or a restart waits for its workers.
    pub(super) awaits_start: bool,
    pub(super) awaits_reload: bool,
    /// Whether the spawn has succeeded.
    pub(super) has_opened: bool,
}

impl Milestones {
    /// At first the spawn waits.
    pub(super) fn new() -> Self {
        Self { awaits_start: true, awaits_reload: false, has_opened: false }
    }

    /// Announces each milestone that no seat holds up any more.
    pub(super) fn announce(&mut self, roster: &mut Roster, plan: &Plan) {
        let has_all_seats = roster.seats.len() >= plan.min;
        let have_all_started = !roster.seats.iter().any(|seat| seat.is_awaited);
        if self.awaits_start && has_all_seats && have_all_started {
            roster.orders.push(Order::Reach(Milestone::Started, Ok(())));
            self.has_opened = true;
        }
        if self.awaits_reload && !roster.seats.iter().any(|seat| seat.is_reloading) {
            roster.orders.push(Order::Reach(Milestone::Reloaded, Ok(())));
        }
    }

    /// Fails what is waited for. Through a pin, that can be asked even of a pool that is closed.
    pub(super) fn refuse(&self, roster: &mut Roster, cause: &Incident) {
        if self.awaits_start {
            roster.orders.push(Order::Reach(Milestone::Started, Err(cause.clone())));
        }
        if self.awaits_reload {
            roster.orders.push(Order::Reach(Milestone::Reloaded, Err(cause.clone())));
        }
    }

    /// Any rule may fail a milestone. So it is from the orders that we learn that a wait is over.
    pub(super) fn on_order(&mut self, order: &Order) {
        match order {
            Order::Reach(Milestone::Started, _) => self.awaits_start = false,
            Order::Reach(Milestone::Reloaded, _) => self.awaits_reload = false,
            _ => {}
        }
    }
}
