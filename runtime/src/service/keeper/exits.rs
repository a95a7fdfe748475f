//! What follows the end of a worker's life: for its calls, for its state, and for its seat.

use super::orders::{Ending, LifeId, Milestone, Notice, Order, Resend, View};
use super::plan::{Plan, State};
use super::roster::Roster;
use super::seat::{Seat, Verdict};
use super::shutdown::Shutdown;
use super::tenant::{Reason, Stage, Tenant};
use crate::deadline::Deadline;
use crate::error::Error;
use crate::incident::Incident;
use crate::service::{EventKind, Outcome};

/// The end of one life, which has been taken off the roster.
pub(super) struct Exit<'a> {
    pub(super) life: LifeId,
    pub(super) tenant: Tenant,
    /// The index of the seat that it had.
    pub(super) seat: Option<usize>,
    pub(super) roster: &'a mut Roster,
    pub(super) shutdown: &'a mut Shutdown,
    pub(super) plan: &'a Plan,
    pub(super) view: &'a View<'a>,
}

impl Exit<'_> {
    /// Gives the orders. The life is buried last, so that the others can still name it.
    pub(super) fn settle(mut self, ending: Ending) {
        let now = Deadline::At(self.view.now);
        if let Some(seat) = self.seat() {
            seat.life = None;
            seat.launch_at = now;
        }
        let ordered = match &self.tenant.stage {
            Stage::Ending(reason, cause) => Some((*reason, cause.clone())),
            _ => None,
        };
        let (cause, resend, outcome) = match (ending, ordered) {
            (Ending::Ordered(outcome), Some((reason, cause))) => {
                let (cause, resend) = self.on_ordered_end(reason, &cause, &cause);
                self.report_end(reason);
                (cause, resend, outcome)
            }
            (Ending::Ordered(_), None) => unreachable!("only the keeper orders a life to end"),
            (Ending::Undone(panic), ordered) => {
                let (cause, resend) = self.on_undone(&panic, ordered);
                (cause, resend, Ok(()))
            }
            (Ending::Crashed(crash), ordered) => {
                let (crash, resend) = self.on_crash(&crash, ordered);
                (crash.clone(), resend, Err(crash))
            }
        };
        self.bury(cause, resend, outcome);
    }

    fn bury(self, cause: Incident, resend: Resend, outcome: Outcome) {
        if self.tenant.holds_up_shutdown {
            self.shutdown.note(outcome.clone());
        }
        self.roster.orders.push(Order::Bury { life: self.life, cause, resend });
        self.roster.orders.push(Order::Reach(Milestone::Ended(self.life), outcome));
    }

    /// For a life that was ordered to end with the cause `given`. Its calls hear of `actual`.
    fn on_ordered_end(
        &mut self,
        reason: Reason,
        given: &Incident,
        actual: &Incident,
    ) -> (Incident, Resend) {
        if reason == Reason::Replace
            && let Some(seat) = self.seat()
        {
            seat.persists = true;
        }
        let has_state = self.plan.state == State::Saved && self.tenant.has_started;
        let was_to_keep_state = !given.error.state_lost();
        if has_state && was_to_keep_state && self.view.is_saved {
            return self.hand_state_on(actual);
        } else if has_state && was_to_keep_state {
            // The cause has told of no loss, and may have been heard. So this is news of its own.
            return self.hand_state_on(&actual.error.clone().into());
        }
        let cause = actual.reworded(Error::with_state_lost);
        if has_state && reason == Reason::Stop && !self.view.is_saved {
            // A reload would bring an older state back.
            self.roster.orders.push(Order::LoseState(cause.clone()));
        }
        let resends = self.plan.is_interchangeable() && self.shutdown.has_time(self.view);
        (cause, if resends { Resend::Unbegun } else { Resend::Nothing })
    }

    fn on_undone(
        &mut self,
        panic: &Incident,
        ordered: Option<(Reason, Incident)>,
    ) -> (Incident, Resend) {
        let is_closed = self.shutdown.is_closed();
        let is_kept = match &ordered {
            Some((Reason::Stop, _)) => self.shutdown.has_time(self.view),
            Some((_, given)) => !given.error.state_lost(),
            None => true,
        };
        if let Some((reason, given)) = ordered.filter(|_| !is_kept) {
            self.report_end(reason);
            return self.on_ordered_end(reason, &given, panic);
        }
        self.report(EventKind::Recycled);
        if let Some(seat) = self.seat() {
            seat.persists = true;
            // The struct's `Drop` has not run, and needs a life with the state from before the panic.
            seat.owes_drop = is_closed;
        }
        self.hand_state_on(panic)
    }

    fn on_crash(
        &mut self,
        crash: &Incident,
        ordered: Option<(Reason, Incident)>,
    ) -> (Incident, Resend) {
        let (crash, resend) = match ordered {
            Some((reason, given)) if reason != Reason::Stop => {
                self.on_ordered_end(reason, &given, crash)
            }
            _ if self.seat.is_none() => (crash.reworded(Error::with_state_lost), Resend::Unbegun),
            _ if !self.tenant.has_started => return self.on_failed_start(crash),
            _ if self.shutdown.is_closed() => self.on_crash_in_shutdown(crash),
            _ => return self.on_crash_in_service(crash),
        };
        self.report(EventKind::Crashed(crash.error.clone()));
        if self.shutdown.is_closed() {
            self.report(EventKind::Stopped);
        }
        self.roster.orders.push(Order::KeepForWatch(crash.clone()));
        (crash, resend)
    }

    /// The grace bounds the restarts that the rest of the queue needs, so none is counted.
    fn on_crash_in_shutdown(&mut self, crash: &Incident) -> (Incident, Resend) {
        let restarts = self.plan.policy.restart.on_crash && self.shutdown.has_time(self.view);
        self.dispose_of_calls(crash, restarts && self.plan.state != State::OneCall)
    }

    fn on_crash_in_service(&mut self, crash: &Incident) -> (Incident, Resend) {
        let Self { plan, view, .. } = *self;
        let must_count =
            !crash.error.may_have_run() && (plan.is_interchangeable() || view.is_saved);
        let verdict = self.own_seat().after_crash(plan, must_count, view.now);
        let (crash, mut resend) = self.dispose_of_calls(crash, verdict != Verdict::GiveUp);
        self.own_seat().recover_from(&crash);
        self.report(EventKind::Crashed(crash.error.clone()));
        if resend != Resend::Everything {
            self.roster.orders.push(Order::KeepForWatch(crash.clone()));
        }
        if verdict == Verdict::Restart {
            self.roster.orders.push(Order::Notify(Notice::Restarting(crash.clone())));
        } else {
            resend = Resend::Nothing;
            let down = crash.reworded(|error| plan.policy.restart.explain_limit(error));
            self.give_up(down, Some(&crash));
        }
        (crash, resend)
    }

    fn on_failed_start(&mut self, failure: &Incident) -> (Incident, Resend) {
        let Self { plan, view, .. } = *self;
        let is_closed = self.shutdown.is_closed();
        let is_stale = self.tenant.is_stale;
        let seat = self.own_seat();
        let verdict = seat.after_failed_start(plan, is_closed, view.now);
        let keeps_state = seat.is_new || (view.is_saved && verdict != Verdict::GiveUp);
        let failure =
            if keeps_state { failure.clone() } else { failure.reworded(Error::with_state_lost) };
        let is_first = seat.note_failed_start(&failure);
        let awaited = [
            (Milestone::Started, std::mem::take(&mut seat.is_awaited)),
            (Milestone::Reloaded, seat.is_reloading && !is_stale),
        ];
        self.report(EventKind::Crashed(failure.error.clone()));
        if is_first {
            self.roster.orders.push(Order::KeepForWatch(failure.clone()));
        }
        for (milestone, _) in awaited.into_iter().filter(|(_, is_awaited)| *is_awaited) {
            self.roster.orders.push(Order::Reach(milestone, Err(failure.clone())));
        }
        if verdict == Verdict::Restart {
            self.go_on_trying(&failure);
        } else if is_closed {
            self.report(EventKind::Stopped);
            self.roster.orders.push(Order::FailQueue(failure.clone()));
        } else {
            let down = self.own_seat().explain_failed_starts(&failure);
            self.give_up(down, (!is_first).then_some(&failure));
        }
        (failure, Resend::Nothing)
    }

    /// Calls do not wait for a seat that keeps trying, once that has gone on for too long.
    fn go_on_trying(&mut self, failure: &Incident) {
        let Self { plan, view, .. } = *self;
        let seat = self.own_seat();
        seat.recover_from(failure);
        if !seat.keeps_trying(plan) {
            return;
        }
        let is_used_up = seat.has_just_used_up_limit(plan);
        if is_used_up || seat.down.is_some() || seat.has_been_failing_for_long(view.now) {
            let what = match plan.state {
                State::Interchangeable => "no worker of its pool can start",
                _ => "its replacement cannot start",
            };
            let cause = format!("{what}: {}", failure.error.cause());
            seat.down = Some(failure.error.clone().with_cause(cause).into());
        }
        if is_used_up {
            self.report(EventKind::GaveUp(failure.error.clone()));
        }
    }

    /// Has calls fail with `down`. A listener hears of `crash`, if the policy had a say in that.
    fn give_up(&mut self, down: Incident, crash: Option<&Incident>) {
        self.report(EventKind::GaveUp(down.error.clone()));
        self.own_seat().down = Some(down);
        self.roster.orders.extend(crash.map(|crash| Order::Notify(Notice::GaveUp(crash.clone()))));
    }

    /// What a crash means for the calls, if the worker `comes_back` or not.
    fn dispose_of_calls(&mut self, crash: &Incident, comes_back: bool) -> (Incident, Resend) {
        let lost = crash.reworded(Error::with_state_lost);
        match self.plan.state {
            State::Interchangeable if comes_back => (lost, Resend::Unbegun),
            State::OneCall if comes_back => (lost, Resend::Everything),
            State::Saved if comes_back => self.hand_state_on(crash),
            State::Unsaved => (self.lose_state(lost), Resend::Nothing),
            State::Saved if !self.view.is_saved => (self.lose_state(lost), Resend::Nothing),
            _ => {
                self.roster.orders.push(Order::FailQueue(lost.clone()));
                (lost, Resend::Nothing)
            }
        }
    }

    /// For a worker that saves, and whose next life is to go on where this one last answered.
    fn hand_state_on(&mut self, cause: &Incident) -> (Incident, Resend) {
        if self.view.is_saved {
            return (cause.reworded(Error::with_state_kept), Resend::Unbegun);
        }
        (self.lose_state(cause.reworded(Error::with_state_lost)), Resend::Nothing)
    }

    /// The calls that wait count on the state, and so fail with it.
    fn lose_state(&mut self, lost: Incident) -> Incident {
        self.roster.orders.push(Order::FailQueue(lost.clone()));
        self.roster.orders.push(Order::LoseState(lost.clone()));
        lost
    }

    fn report_end(&mut self, reason: Reason) {
        let is_recycled = reason == Reason::Replace && self.shutdown.has_time(self.view);
        self.report(if is_recycled { EventKind::Recycled } else { EventKind::Stopped });
    }

    fn report(&mut self, kind: EventKind) {
        self.roster.report(self.life, &self.tenant, kind);
    }

    fn seat(&mut self) -> Option<&mut Seat> {
        Some(&mut self.roster.seats[self.seat?])
    }

    fn own_seat(&mut self) -> &mut Seat {
        self.seat().expect("only a life with a seat is restarted")
    }
}
