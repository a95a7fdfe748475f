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
use crate::service::EventKind;

/// The end of one life, which has been taken off the roster.
pub(super) struct Aftermath<'a> {
    pub(super) life: LifeId,
    pub(super) tenant: Tenant,
    /// The index of the seat that the life had.
    pub(super) seat: Option<usize>,
    pub(super) roster: &'a mut Roster,
    pub(super) shutdown: &'a mut Shutdown,
    pub(super) plan: &'a Plan,
    pub(super) view: &'a View<'a>,
}

/// What becomes of the calls that a life leaves behind.
struct Burial {
    /// The calls that are not sent again fail with this.
    cause: Incident,
    resend: Resend,
}

impl Burial {
    fn failing_all(cause: Incident) -> Self {
        Self { cause, resend: Resend::Nothing }
    }
}

impl Aftermath<'_> {
    /// Gives all orders that follow from the `ending`. The life is buried last, so that the earlier
    /// orders can still name it.
    pub(super) fn decide(mut self, ending: &Ending) {
        let now = Deadline::At(self.view.now);
        if let Some(seat) = self.seat() {
            seat.life = None;
            seat.launch_at = now;
        }
        let Burial { cause, resend } = match ending {
            Ending::Ordered(_) => self.on_obeyed(),
            Ending::Undone(panic) => self.on_undone(panic),
            Ending::Crashed(crash) => self.on_crash(crash),
        };
        let outcome = match ending {
            Ending::Ordered(outcome) => outcome.clone(),
            Ending::Undone(_) => Ok(()),
            Ending::Crashed(_) => Err(cause.clone()),
        };
        if self.tenant.holds_up_shutdown {
            self.shutdown.note(outcome.clone());
        }
        self.roster.orders.push(Order::Bury { life: self.life, cause, resend });
        self.roster.orders.push(Order::Reach(Milestone::Ended(self.life), outcome));
    }

    /// For a life that has ended as it was ordered to.
    fn on_obeyed(&mut self) -> Burial {
        let Stage::Ending(reason, cause) = self.tenant.stage.clone() else {
            unreachable!("only the keeper orders a life to end");
        };
        let burial = self.on_ordered_end(reason, &cause, &cause);
        self.report_end(reason);
        burial
    }

    /// For a life that was ordered to end. `given` is the cause that came with the order. `actual`
    /// is what its calls are told, which differs if it has crashed or panicked on the way.
    fn on_ordered_end(&mut self, reason: Reason, given: &Incident, actual: &Incident) -> Burial {
        if reason == Reason::Replace
            && let Some(seat) = self.seat()
        {
            seat.persists = true;
        }
        let has_state = self.plan.state == State::Saved && self.tenant.has_started;
        let was_to_keep_state = !given.error.state_lost();
        if has_state && was_to_keep_state {
            if self.view.is_saved {
                return self.hand_state_on(actual);
            }
            // The cause told of no loss of state, and the user may have heard it already. So the
            // loss is made a new incident, which nobody has heard of.
            return self.hand_state_on(&actual.error.clone().into());
        }
        let cause = actual.reworded(Error::with_state_lost);
        if has_state && reason == Reason::Stop && !self.view.is_saved {
            // A later reload would bring an older state back, and calls may be waiting for such a
            // reload already. So the loss has to be told.
            return self.lose_state(cause);
        }
        if self.plan.is_interchangeable() && self.shutdown.has_time(self.view) {
            return Burial { cause, resend: Resend::Unbegun };
        }
        Burial::failing_all(cause)
    }

    /// For a life that was ended to undo a panic. The next life gets the state from before that call.
    fn on_undone(&mut self, panic: &Incident) -> Burial {
        if let Stage::Ending(reason, given) = self.tenant.stage.clone() {
            let is_state_wanted = match reason {
                Reason::Stop => self.shutdown.has_time(self.view),
                _ => !given.error.state_lost(),
            };
            if !is_state_wanted {
                self.report_end(reason);
                return self.on_ordered_end(reason, &given, panic);
            }
        }
        self.report(EventKind::Recycled);
        let is_closed = self.shutdown.is_closed();
        if let Some(seat) = self.seat() {
            seat.persists = true;
            // The struct's `Drop` has not run, and needs a life with the state from before the panic.
            seat.owes_drop = is_closed;
        }
        self.hand_state_on(panic)
    }

    fn on_crash(&mut self, crash: &Incident) -> Burial {
        let burial = match self.tenant.stage.clone() {
            Stage::Ending(reason, given) if reason != Reason::Stop => {
                self.on_ordered_end(reason, &given, crash)
            }
            // The life was on its way out of a pool, and needs no successor.
            _ if self.seat.is_none() => {
                Burial { cause: crash.reworded(Error::with_state_lost), resend: Resend::Unbegun }
            }
            _ if !self.tenant.has_started => return self.on_failed_start(crash),
            _ if self.shutdown.is_closed() => self.on_crash_in_shutdown(crash),
            _ => return self.on_crash_in_service(crash),
        };
        self.report(EventKind::Crashed(burial.cause.error.clone()));
        if self.shutdown.is_closed() {
            self.report(EventKind::Stopped);
        }
        self.roster.orders.push(Order::KeepForWatch(burial.cause.clone()));
        burial
    }

    /// For a crash while the queue is being worked off. The grace bounds the restarts that this
    /// needs, so none counts against the limit.
    fn on_crash_in_shutdown(&mut self, crash: &Incident) -> Burial {
        let may_restart = self.plan.policy.restart.on_crash && self.plan.state != State::OneCall;
        let has_time = self.shutdown.has_time(self.view);
        let verdict = if may_restart && has_time { Verdict::Restart } else { Verdict::GiveUp };
        self.dispose_of_calls(crash, verdict)
    }

    /// For the ordinary crash of a life that had started, in a service that is open.
    fn on_crash_in_service(&mut self, crash: &Incident) -> Burial {
        let Self { plan, view, .. } = *self;
        let verdict = self.own_seat().after_crash(plan, crash, view);
        let Burial { cause, resend } = self.dispose_of_calls(crash, verdict);
        self.own_seat().recover_from(&cause);
        self.report(EventKind::Crashed(cause.error.clone()));
        // A task's call is sent again, so a crash that is retried is no failure of it.
        if resend != Resend::Everything {
            self.roster.orders.push(Order::KeepForWatch(cause.clone()));
        }
        if verdict == Verdict::Restart {
            self.roster.orders.push(Order::Notify(Notice::Restarting(cause.clone())));
            return Burial { cause, resend };
        }
        self.give_up(cause.reworded(|error| plan.policy.restart.explain_limit(error)));
        self.roster.orders.push(Order::Notify(Notice::GaveUp(cause.clone())));
        Burial::failing_all(cause)
    }

    /// For a life that has ended before it had answered the requests of its start.
    fn on_failed_start(&mut self, failure: &Incident) -> Burial {
        let index = self.seat.expect("only a life with a seat is restarted");
        let seat = &mut self.roster.seats[index];
        let verdict = seat.after_failed_start(self.plan, self.shutdown, self.view.now);
        // A seat that never had a worker had no state, and a saved state waits for the next try.
        let keeps_state = seat.is_new || (self.view.is_saved && verdict != Verdict::GiveUp);
        let failure =
            if keeps_state { failure.clone() } else { failure.reworded(Error::with_state_lost) };
        let is_first = seat.note_failed_start(&failure);
        let fails_start = std::mem::take(&mut seat.is_awaited);
        // A reload does not wait for a stale life, but for the next, if one is coming.
        let awaits_next = self.tenant.is_stale && verdict == Verdict::Restart;
        let fails_reload = seat.is_reloading && !awaits_next;
        self.report(EventKind::Crashed(failure.error.clone()));
        if is_first {
            self.roster.orders.push(Order::KeepForWatch(failure.clone()));
        }
        if fails_start {
            self.roster.orders.push(Order::Reach(Milestone::Started, Err(failure.clone())));
        }
        if fails_reload {
            self.roster.orders.push(Order::Reach(Milestone::Reloaded, Err(failure.clone())));
        }
        if verdict == Verdict::Restart {
            self.go_on_trying(&failure);
        } else if self.shutdown.is_closed() {
            self.report(EventKind::Stopped);
            self.roster.orders.push(Order::FailQueue(failure.clone()));
        } else {
            let down = self.own_seat().explain_failed_starts(&failure);
            self.give_up(down);
            // A listener hears only of the starts in which the policy had a say.
            if !is_first {
                self.roster.orders.push(Order::Notify(Notice::GaveUp(failure.clone())));
            }
        }
        Burial::failing_all(failure)
    }

    /// For a failed start that is tried again. A seat that never gives up counts as down once this
    /// has gone on for too long, so that calls fail instead of waiting for ever.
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

    /// Marks the seat as down, so that calls fail with this cause.
    fn give_up(&mut self, down: Incident) {
        self.report(EventKind::GaveUp(down.error.clone()));
        self.own_seat().down = Some(down);
    }

    /// Decides what a crash means for the calls, by the kind of state that the life had.
    fn dispose_of_calls(&mut self, crash: &Incident, verdict: Verdict) -> Burial {
        let comes_back = verdict != Verdict::GiveUp;
        let lost = crash.reworded(Error::with_state_lost);
        match self.plan.state {
            State::Interchangeable if comes_back => Burial { cause: lost, resend: Resend::Unbegun },
            State::OneCall if comes_back => Burial { cause: lost, resend: Resend::Everything },
            State::Saved if comes_back => self.hand_state_on(crash),
            State::Unsaved => self.lose_state(lost),
            State::Saved if !self.view.is_saved => self.lose_state(lost),
            _ => {
                self.roster.orders.push(Order::FailQueue(lost.clone()));
                Burial::failing_all(lost)
            }
        }
    }

    /// For a worker that saves, and whose next life is to go on where this one last answered.
    fn hand_state_on(&mut self, cause: &Incident) -> Burial {
        if self.view.is_saved {
            return Burial {
                cause: cause.reworded(Error::with_state_kept),
                resend: Resend::Unbegun,
            };
        }
        self.lose_state(cause.reworded(Error::with_state_lost))
    }

    /// Tells of a loss of state. The queued calls count on that state, and so fail too.
    fn lose_state(&mut self, lost: Incident) -> Burial {
        self.roster.orders.push(Order::FailQueue(lost.clone()));
        self.roster.orders.push(Order::LoseState(lost.clone()));
        Burial::failing_all(lost)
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
