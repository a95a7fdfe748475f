//! The place of one worker across its lives, and whether it gets another after a crash.

use super::orders::{LifeId, View};
use super::plan::Plan;
use super::restart::Budget;
use super::shutdown::Shutdown;
use crate::deadline::Deadline;
use crate::error::ErrorKind;
use crate::incident::Incident;
use std::time::{Duration, Instant};

/// A lone worker has one seat, and a pool one for each of its workers.
#[derive(Clone, Debug)]
pub(super) struct Seat {
    /// The number after which the seat's lives are named.
    pub(super) number: usize,
    pub(super) life: Option<LifeId>,
    /// When the seat gets its next life, while it has none. `Never` once it has been given up.
    pub(super) launch_at: Deadline,
    /// The cause, while the seat is *down*: no call can wait for its next life.
    pub(super) down: Option<Incident>,
    /// Whether none of its lives has started yet.
    pub(super) is_new: bool,
    /// Whether its next life is a planned one, whose start is tried again for ever.
    pub(super) persists: bool,
    /// Whether a spawn or a restart waits for its next life.
    pub(super) is_awaited: bool,
    /// Whether a reload waits for that life.
    pub(super) is_reloading: bool,
    /// Whether it needs another life although the service is closed, only to run the struct's `Drop`.
    pub(super) owes_drop: bool,
    /// Since when none of its lives has been seen to be used.
    pub(super) idle_since: Instant,
    /// How many uses its life had had by then.
    pub(super) uses_seen: u64,
    /// When the first of a row of starts was launched.
    trying_since: Option<Instant>,
    budget: Budget,
    /// The crash from which the seat is recovering. A start that the user has asked for has none,
    /// and so no policy repeats it.
    recovery: Option<Recovery>,
}

/// What follows a crash or a failed start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    /// Another life comes soon, and calls may wait for it.
    Restart,
    /// Another life comes when the limit has room. Until then calls fail.
    Rest,
    GiveUp,
}

/// The way back from one crash, over as many failed starts as the policy allows.
#[derive(Clone, Debug)]
struct Recovery {
    crash: Incident,
    first_failed_start: Option<Incident>,
}

/// A seat whose starts have been failing for this long counts as down, whatever its limit allows.
pub(super) const DOWN_AFTER: Duration = Duration::from_secs(1);

impl Seat {
    pub(super) fn new(number: usize, now: Instant) -> Self {
        Self {
            number,
            life: None,
            launch_at: Deadline::At(now),
            down: None,
            is_new: true,
            persists: false,
            is_awaited: false,
            is_reloading: false,
            owes_drop: false,
            idle_since: now,
            uses_seen: 0,
            trying_since: None,
            budget: Budget::default(),
            recovery: None,
        }
    }

    /// Whether it has no life, and gets none unless the user asks.
    pub(super) fn is_given_up(&self) -> bool {
        self.life.is_none() && self.launch_at == Deadline::Never
    }

    /// Whether a failed start is tried again whatever the limit.
    pub(super) fn keeps_trying(&self, plan: &Plan) -> bool {
        self.persists || plan.is_interchangeable()
    }

    /// Forgets its crashes, and has its next life come at once.
    pub(super) fn reset(&mut self, now: Instant) {
        self.launch_at = Deadline::At(now);
        self.down = None;
        self.persists = false;
        self.trying_since = None;
        self.budget = Budget::default();
        self.recovery = None;
    }

    /// As [`Self::reset`], but if this start fails too, a seat that was to be tried again still is.
    pub(super) fn revive(&mut self, plan: &Plan, now: Instant) {
        let persists = self.persists;
        let recovery = self.recovery.take();
        self.reset(now);
        self.persists = persists;
        if plan.rests()
            && let Some(Recovery { crash, .. }) = recovery
        {
            self.recover_from(&crash);
        }
    }

    pub(super) fn on_launched(&mut self, life: LifeId, plan: &Plan, now: Instant) {
        self.life = Some(life);
        self.uses_seen = 0;
        self.trying_since.get_or_insert(now);
        if !self.keeps_trying(plan) {
            // The seat's rest is over, so calls can wait for this life.
            self.down = None;
        }
    }

    pub(super) fn on_started(&mut self) {
        self.down = None;
        self.persists = self.is_reloading;
        self.is_awaited = false;
        self.trying_since = None;
        self.budget.start_succeeded();
        self.recovery = None;
    }

    /// Leaves the start that follows `crash` to the policy.
    pub(super) fn recover_from(&mut self, crash: &Incident) {
        self.recovery.get_or_insert(Recovery { crash: crash.clone(), first_failed_start: None });
    }

    /// Decides what follows a life that had started, and has died of `crash`.
    pub(super) fn after_crash(
        &mut self,
        plan: &Plan,
        crash: &Incident,
        view: &View<'_>,
    ) -> Verdict {
        let restart = plan.policy.restart;
        let now = view.now;
        let resends_calls = plan.is_interchangeable() || view.is_saved;
        // A restart is free only if the crash has used a call up. Otherwise free restarts could
        // follow each other for ever.
        let fails_a_call = crash.error.may_have_run() || !resends_calls;
        let is_free = self.persists || (plan.policy.always_replace && fails_a_call);
        let pause = if is_free {
            Some(Duration::ZERO)
        } else if plan.is_interchangeable() {
            // A pool never gives up. Past the limit it only slows down.
            Some(self.budget.spend(restart, now).unwrap_or(restart.longest_pause()))
        } else {
            self.budget.spend(restart, now)
        };
        self.schedule(plan, pause, now)
    }

    /// Decides what follows a life that never started. In a closed service the policy retries
    /// nothing.
    pub(super) fn after_failed_start(
        &mut self,
        plan: &Plan,
        shutdown: &Shutdown,
        now: Instant,
    ) -> Verdict {
        let pause = if self.keeps_trying(plan) {
            Some(self.budget.persist(plan.policy.restart.or_on_crash()))
        } else if self.recovery.is_some() && !shutdown.is_closed() {
            self.budget.spend_on_failed_start(plan.policy.restart, now)
        } else {
            self.launch_at = Deadline::Never;
            return Verdict::GiveUp;
        };
        self.schedule(plan, pause, now)
    }

    /// Sets the time of the next launch. `pause` is `None` if the limit allows no restart now.
    fn schedule(&mut self, plan: &Plan, pause: Option<Duration>, now: Instant) -> Verdict {
        match pause {
            Some(pause) => {
                self.launch_at = Deadline::counted_from(now, pause);
                Verdict::Restart
            }
            None if plan.rests() => {
                self.launch_at = self.budget.rest(plan.policy.restart, now);
                Verdict::Rest
            }
            None => {
                self.launch_at = Deadline::Never;
                Verdict::GiveUp
            }
        }
    }

    /// Takes note of a failed start. True if it is the first thing to go wrong, and follows no
    /// crash.
    pub(super) fn note_failed_start(&mut self, failure: &Incident) -> bool {
        let Some(recovery) = &mut self.recovery else { return true };
        recovery.first_failed_start.get_or_insert(failure.clone());
        false
    }

    /// For a seat that keeps trying: whether the latest failed start has used the limit up.
    pub(super) fn has_just_used_up_limit(&self, plan: &Plan) -> bool {
        plan.policy.restart.or_on_crash().is_used_up_by(self.budget.failed_starts())
    }

    pub(super) fn has_been_failing_for_long(&self, now: Instant) -> bool {
        self.trying_since.is_some_and(|since| now - since >= DOWN_AFTER)
    }

    /// The cause with which the seat stays down after the failed start `last`. It tells of the
    /// first crash, and why no restart mended that.
    pub(super) fn explain_failed_starts(&self, last: &Incident) -> Incident {
        let Some(Recovery { crash, first_failed_start: Some(failure) }) = &self.recovery else {
            return last.clone();
        };
        let first = failure.error.cause();
        let then = match self.budget.failed_starts() {
            ..=1 => format!("then its restart failed with: {first}"),
            count => format!("then {count} restarts failed, the first with: {first}"),
        };
        let cause = format!("{}; {then}", crash.error.cause());
        // If the worker was restarted for another's crash, then its own failure is the failed
        // start.
        let own = if crash.error.kind() == ErrorKind::Stopped { failure } else { crash };
        own.reworded(|error| {
            let error = error.with_cause(cause);
            if last.error.state_lost() { error.with_state_lost() } else { error.with_state_kept() }
        })
    }
}
