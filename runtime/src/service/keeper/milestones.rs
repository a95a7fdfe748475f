//! Tells a spawn, a restart or a reload when its workers are there.

use super::orders::{Milestone, Order};
use super::plan::Plan;
use super::roster::Roster;
use crate::incident::Incident;

/// The milestones that are being waited for. Each seat knows whether it holds one of them up.
#[derive(Clone, Debug)]
pub(super) struct Milestones {
    /// Whether a spawn or a restart waits for its workers.
    pub(super) awaits_start: bool,
    pub(super) awaits_reload: bool,
    /// Whether the spawn has succeeded.
    pub(super) has_opened: bool,
}

impl Milestones {
    /// A new service's spawn is waiting for its workers.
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

    /// Fails the milestones that are waited for, because the service is closed. A pin can ask for a
    /// restart or a reload even then.
    pub(super) fn refuse(&self, roster: &mut Roster, cause: &Incident) {
        if self.awaits_start {
            roster.orders.push(Order::Reach(Milestone::Started, Err(cause.clone())));
        }
        if self.awaits_reload {
            roster.orders.push(Order::Reach(Milestone::Reloaded, Err(cause.clone())));
        }
    }

    /// Takes note of an order. Any rule may fail a milestone, so we learn from the orders that a
    /// wait is over.
    pub(super) fn on_order(&mut self, order: &Order) {
        match order {
            Order::Reach(Milestone::Started, _) => self.awaits_start = false,
            Order::Reach(Milestone::Reloaded, _) => self.awaits_reload = false,
            _ => {}
        }
    }
}
