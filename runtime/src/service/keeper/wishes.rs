//! What a stop, a restart or a reload means for the seats and their lives.

use super::milestones::Milestones;
use super::orders::{LifeId, Milestone, Order, Role, View, Wish};
use super::plan::{Plan, State};
use super::roster::Roster;
use super::shutdown::Shutdown;
use super::standby::Standby;
use super::tenant::Reason;
use crate::deadline::{Deadline, Timer};
use crate::incident::Incident;
use crate::service::EventKind;
use std::time::Duration;

/// Takes the first step of one wish. The decisions that follow take the rest.
///
/// The service begins to wait for a wish's milestone only after these orders. So a `Reach` among them
/// answers earlier wishes, and never this one.
pub(super) struct Granter<'a> {
    pub(super) roster: &'a mut Roster,
    pub(super) standby: Option<&'a mut Standby>,
    pub(super) shutdown: &'a mut Shutdown,
    pub(super) milestones: &'a mut Milestones,
    pub(super) plan: &'a Plan,
    pub(super) view: &'a View<'a>,
}

impl Granter<'_> {
    /// Grants a wish about the whole service, and gives the milestone at which it is fulfilled.
    pub(super) fn grant(mut self, wish: Wish) -> Milestone {
        let is_open = !self.shutdown.is_closed();
        let is_down = self.roster.why_down().is_some();
        match wish {
            Wish::Restart(cause) => {
                self.restart(&cause);
                return Milestone::Started;
            }
            Wish::Reload => {
                self.reload();
                return Milestone::Reloaded;
            }
            Wish::Stop(cause, grace) => self.stop(cause, grace),
            Wish::Revive if is_open && is_down => self.revive(),
            Wish::FollowRestart(cause) if is_open && !is_down => self.follow_restart(&cause),
            Wish::FollowStop(cause) if is_open && !is_down => self.follow_stop(cause),
            Wish::Revive | Wish::FollowRestart(_) | Wish::FollowStop(_) => {}
        }
        // Of these wishes only a stop is waited for, so the others need no milestone of their own.
        Milestone::ShutDown
    }

    /// Grants a wish that is made through a pin on one `life` of a pool. The pool stays open or closed.
    pub(super) fn grant_for(mut self, life: LifeId, wish: Wish) -> Milestone {
        // A life that lingers has lost its seat to its replacement already.
        let seat = self.roster.seat_of(life);
        match wish {
            Wish::Stop(cause, grace) => {
                let grace = grace.map(|grace| Timer::new(self.view.now, grace));
                self.roster.end(life, Reason::Restart, &cause, grace);
                Milestone::Ended(life)
            }
            Wish::Restart(cause) => {
                self.milestones.awaits_start = true;
                if let Some(seat) = seat {
                    self.restart_seat(seat);
                }
                self.roster.end_now(life, Reason::Restart, &cause, self.plan, self.view);
                Milestone::Started
            }
            Wish::Reload => {
                // The standby is as old as the life whose place it would take.
                self.discard_standby();
                self.milestones.awaits_reload = true;
                if let Some(seat) = seat {
                    self.reload_seat(seat);
                }
                Milestone::Reloaded
            }
            Wish::Revive | Wish::FollowRestart(_) | Wish::FollowStop(_) => self.grant(wish),
        }
    }

    fn stop(&mut self, cause: Incident, grace: Option<Duration>) {
        let was_open = !self.shutdown.is_closed();
        let serves_queue = self.view.waiting > 0 && grace.is_some();
        for seat in &mut self.roster.seats {
            seat.is_awaited = false;
            seat.is_reloading = false;
            let awaits_restart = was_open && seat.life.is_none() && seat.down.is_none();
            if !awaits_restart {
                continue;
            }
            // Queued calls need the restart now, without its pause. If there are none, the worker
            // just stays stopped.
            seat.launch_at = Deadline::At(self.view.now);
            if !serves_queue {
                self.roster.orders.push(Order::Report {
                    number: seat.number,
                    role: Role::Worker,
                    life: None,
                    kind: EventKind::Stopped,
                });
            }
        }
        // Before the spawn has succeeded, no worker has anything to finish.
        let grace = grace.filter(|_| self.milestones.has_opened);
        let grace = grace.map(|grace| Timer::new(self.view.now, grace));
        self.shutdown.begin(self.roster, cause, grace);
    }

    fn restart(&mut self, cause: &Incident) {
        if self.queue_counts_on_state() {
            self.roster.orders.push(Order::FailQueue(cause.clone()));
        }
        self.roster.orders.push(Order::StartAfresh);
        self.reopen();
        self.milestones.awaits_start = true;
        for seat in 0..self.roster.seats.len() {
            self.restart_seat(seat);
        }
        for life in self.roster.lives() {
            let tenant = &mut self.roster.tenants[life];
            // A life that gets a saved state is not fresh, even if it is only starting.
            let is_fresh =
                tenant.is_starting() && self.plan.starts_alike && self.plan.state != State::Saved;
            if is_fresh {
                // The life is to stay, so a shutdown that this restart overtakes must not wait for
                // it.
                tenant.holds_up_shutdown = false;
            } else {
                self.roster.end_now(life, Reason::Restart, cause, self.plan, self.view);
            }
        }
    }

    fn restart_seat(&mut self, index: usize) {
        let seat = &mut self.roster.seats[index];
        seat.reset(self.view.now);
        seat.is_awaited = true;
    }

    /// Whether the calls that wait were made for a state that some life has built up.
    fn queue_counts_on_state(&self) -> bool {
        let mut tenants = self.roster.tenants.iter().map(|(_, tenant)| tenant);
        match self.plan.state {
            State::Saved => true,
            State::Unsaved => {
                tenants.any(|tenant| tenant.role == Role::Worker && tenant.has_started)
            }
            State::Interchangeable | State::OneCall => false,
        }
    }

    fn reload(&mut self) {
        self.reopen();
        self.milestones.awaits_reload = true;
        for seat in 0..self.roster.seats.len() {
            self.reload_seat(seat);
        }
        if self.roster.seats.iter().all(|seat| seat.life.is_none()) {
            self.forget_unsaved_state();
        }
    }

    fn reload_seat(&mut self, index: usize) {
        let seat = &mut self.roster.seats[index];
        match seat.life {
            Some(life) => self.roster.tenants[life].is_stale = true,
            None => seat.reset(self.view.now),
        }
        seat.is_reloading = true;
        seat.persists = true;
    }

    fn revive(&mut self) {
        for seat in &mut self.roster.seats {
            seat.revive(self.plan, self.view.now);
        }
        self.forget_unsaved_state();
    }

    fn follow_restart(&mut self, cause: &Incident) {
        for index in 0..self.roster.seats.len() {
            let seat = &mut self.roster.seats[index];
            seat.recover_from(cause);
            // A life that is still starting has no state from before the crash, and so stays.
            let started = seat.life.filter(|life| self.roster.tenants[*life].has_started);
            if cause.error.state_lost() {
                if started.is_some() || self.plan.state == State::Saved {
                    self.roster.orders.push(Order::FailQueue(cause.clone()));
                }
                self.roster.orders.push(Order::LoseState(cause.clone()));
            }
            if let Some(life) = started {
                self.roster.end_now(life, Reason::Follow, cause, self.plan, self.view);
            }
        }
    }

    /// Stops the worker for a crash in its group. An idle worker gets to drop its struct. A busy
    /// one may be waiting for the worker that has crashed, and is killed.
    fn follow_stop(&mut self, cause: Incident) {
        let is_busy = self.roster.lives().into_iter().any(|life| self.view.load_of(life).is_busy);
        let grace = if is_busy { None } else { Some(self.plan.grace) };
        self.stop(cause, grace);
    }

    /// Takes calls again, and has the standby built anew.
    fn reopen(&mut self) {
        self.shutdown.cause = None;
        self.discard_standby();
    }

    fn discard_standby(&mut self) {
        if let Some(standby) = &mut self.standby {
            standby.discard(self.roster);
        }
    }

    /// Drops the news of any loss. Whoever asks for a new life of a worker that does not save
    /// expects it to be empty.
    fn forget_unsaved_state(&mut self) {
        if self.plan.state == State::Unsaved {
            self.roster.orders.push(Order::StartAfresh);
        }
    }
}
