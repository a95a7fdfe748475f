//! A life that is ending, and the way back from its crash.

use super::events::{Action, AfterExit, StopRequest, Transition};
use crate::connection::ExitOutcome;
use crate::deadline::Timer;
use crate::error::{Error, ErrorKind};
use crate::incident::Incident;
use crate::launch::Order;
use std::time::Duration;

/// A life on its way out, on request or after a crash.
#[derive(Debug)]
pub(super) struct Stopping {
    pub(super) stage: StopStage,
    /// It runs out when it is time for the next stage.
    pub(super) timer: Timer,
    pub(super) request: Option<(StopRequest, AfterExit)>,
    /// A stop that waits for the requested restart, so that the held calls can run. Its grace runs
    /// meanwhile.
    pub(super) deferred: Option<(StopRequest, Timer)>,
    /// Whether this life's constructor has returned.
    pub(super) has_started: bool,
    pub(super) recovery: Option<Recovery>,
    /// Once it has exited: the crash, and the pause before a restart if the policy grants one.
    pub(super) crash: Option<Incident>,
    pub(super) pause: Option<Duration>,
    /// Once it has exited: whether the state as of its last answer is saved.
    pub(super) is_saved: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum StopStage {
    /// It may finish its calls and drop its struct.
    Grace,
    Terminating,
    /// It is to send its stack and die.
    Tracing,
    Killing,
    /// It has crashed and is gone, and the listener is being told.
    Exited,
}

/// The way back from one crash, over as many failed starts as the policy allows.
#[derive(Debug)]
pub(super) struct Recovery {
    pub(super) crash: Incident,
    pub(super) first_failed_start: Option<Incident>,
}

impl Stopping {
    pub(super) fn then(&self) -> Option<AfterExit> {
        self.request.as_ref().map(|(_, then)| *then)
    }

    /// Whether a restart has been asked for that is to bring the saved state back.
    pub(super) fn is_to_restore(&self) -> bool {
        matches!(&self.request, Some((it, AfterExit::Restart)) if !it.cause.error.state_lost())
    }

    /// Whether the next life goes on where this one, which has exited, gave its last answer.
    pub(super) fn keeps_state(&self) -> bool {
        self.is_saved && (self.is_to_restore() || (self.request.is_none() && self.pause.is_some()))
    }

    /// Whether it was to go on like that, but a last call was not saved.
    pub(super) fn loses_state_unasked(&self) -> bool {
        self.is_to_restore() && self.has_started && !self.is_saved
    }

    /// How the shutdown went, if the exit is the end that was asked for. Otherwise it is a crash.
    pub(super) fn requested_end(&self, outcome: ExitOutcome) -> Option<Result<(), Error>> {
        let (request, _) = self.request.as_ref()?;
        match (outcome, self.stage, request.grace) {
            (ExitOutcome::Crashed, ..) | (ExitOutcome::Died, StopStage::Grace, _) => None,
            (ExitOutcome::Finished(dropped), StopStage::Grace, _) => Some(dropped),
            (_, _, None) => Some(Ok(())),
            (_, _, Some(grace)) => {
                let cause = format!("it had not shut down after {grace:?}, and was forced to");
                Some(Err(Error::new(ErrorKind::Timeout, cause).with_state_lost()))
            }
        }
    }

    pub(super) fn shorten_grace(&mut self, timer: Timer) {
        if self.stage == StopStage::Grace {
            self.timer = self.timer.min(timer);
        }
    }

    /// Moves on to `stage`, unless the stop is past it.
    pub(super) fn escalate(&mut self, stage: StopStage, out: &mut Transition) {
        let (order, time) = match stage {
            _ if stage <= self.stage => return,
            StopStage::Terminating => (Order::Terminate, Duration::from_secs(1)),
            StopStage::Tracing => (Order::TraceAndDie, Duration::from_millis(500)),
            // Only a process that is stuck in the kernel outlives being killed.
            _ => (Order::Kill, Duration::from_secs(30)),
        };
        (self.stage, self.timer) = (stage, Timer::new(out.now, time));
        out.actions.push(Action::Order(order));
    }
}

impl Recovery {
    pub(super) fn new(crash: Incident) -> Self {
        Self { crash, first_failed_start: None }
    }

    /// The first crash, with why no restart mended it.
    pub(super) fn give_up(self, failed_starts: u32) -> Incident {
        let Some(failure) = self.first_failed_start else { return self.crash };
        let (crash, first) = (self.crash.error.cause(), failure.error.cause());
        let cause = match failed_starts {
            ..=1 => format!("{crash}; then its restart failed with: {first}"),
            count => format!("{crash}; then {count} restarts failed, the first with: {first}"),
        };
        // If it was restarted for another worker's crash, its own failure is the failed start.
        let own = if self.crash.error.kind() == ErrorKind::Stopped { failure } else { self.crash };
        own.reworded(|error| error.with_cause(cause))
    }
}
