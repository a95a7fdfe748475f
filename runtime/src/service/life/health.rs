//! How a life ends: the steps of a shutdown, and the cause of an exit.

use crate::deadline::{Deadline, Timer};
use crate::error::{Error, ErrorKind, Result};
use crate::launch::{Exit, Force, LazyLink};
use crate::wire::Fault;
use std::time::{Duration, Instant};

/// How far a life is on its way to its end, and why.
#[derive(Debug)]
pub(super) struct Health {
    /// False once the life takes no more requests.
    pub(super) is_sound: bool,
    /// False once the life has failed or is gone. That moment counts as its death, so any later
    /// answer is ignored.
    pub(super) answers_count: bool,
    step: Step,
    /// Runs out when it is time for the next step.
    timer: Timer,
    /// The grace of the first order to end the life, where `Some(None)` is a kill. An end by force
    /// is an error only if that order had a grace.
    ordered: Option<Option<Timer>>,
    failure: Option<Failure>,
    /// The answer to the request to stop.
    pub(super) dropped: Option<Result<()>>,
}

/// The steps by which a life is ended, in their order.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Step {
    Living,
    /// The worker may finish its calls and drop its struct.
    Grace,
    Terminating,
    /// The worker has been told to send its stack and die.
    Tracing,
    Killing,
}

/// Why a life that is still there cannot go on.
#[derive(Debug)]
pub(super) enum Failure {
    /// A limit has passed.
    Overrun(Error),
    /// Its start has failed, a panic is to be a crash, or it has broken the protocol.
    Broken(Error),
    /// A panic is to be undone.
    Undoing(Error),
}

/// How a life has ended.
pub(super) enum Cause {
    Ordered(Result<()>),
    Crashed(Error),
    Undone(Error),
}

impl Health {
    pub(super) fn new() -> Self {
        Self {
            is_sound: true,
            answers_count: true,
            step: Step::Living,
            timer: Timer::NEVER,
            ordered: None,
            failure: None,
            dropped: None,
        }
    }

    pub(super) fn is_ordered_to_end(&self) -> bool {
        self.ordered.is_some()
    }

    /// Ends the life within `grace`, or with none at once. Of several orders, the one that ends it
    /// soonest holds.
    pub(super) fn order_end(&mut self, grace: Option<Timer>, link: &mut LazyLink) {
        self.ordered.get_or_insert(grace);
        match grace {
            Some(grace) if self.step <= Step::Grace => {
                self.step = Step::Grace;
                self.timer = self.timer.min(grace);
            }
            Some(_) => {}
            None => self.escalate(Step::Killing, link),
        }
    }

    /// Ends a life that cannot go on. After an overrun it is first asked for its stack.
    pub(super) fn fail(&mut self, failure: Failure, link: &mut LazyLink) {
        let step =
            if matches!(failure, Failure::Overrun(_)) { Step::Tracing } else { Step::Killing };
        self.failure.get_or_insert(failure);
        self.answers_count = false;
        self.escalate(step, link);
    }

    /// Moves on to `step`, unless the life has got that far already.
    fn escalate(&mut self, step: Step, link: &mut LazyLink) {
        let (order, time) = match step {
            _ if step <= self.step => return,
            Step::Terminating => (Force::Terminate, Duration::from_secs(1)),
            Step::Tracing => (Force::TraceAndDie, Duration::from_millis(500)),
            // Only a process that is stuck in the kernel outlives being killed.
            _ => (Force::Kill, Duration::from_secs(30)),
        };
        self.step = step;
        self.timer = Timer::new(Instant::now(), time);
        self.is_sound = false;
        link.force(order);
    }

    /// Takes the next step, if its time has come. Gives an exit for a life that outlives them all.
    pub(super) fn advance(&mut self, now: Instant, link: &mut LazyLink) -> Option<Exit> {
        self.timer.expired(now)?;
        match self.step {
            Step::Killing => {
                let cause = "it is stuck in the kernel, and was left there";
                return Some(Exit::new(Fault::new(ErrorKind::Died, cause), None));
            }
            Step::Grace => self.escalate(Step::Terminating, link),
            _ => self.escalate(Step::Killing, link),
        }
        None
    }

    pub(super) fn due(&self) -> Deadline {
        self.timer.due()
    }

    /// The time that the life has to finish by itself, if it is being shut down.
    pub(super) fn grace(&self) -> Timer {
        if self.step == Step::Grace { self.timer } else { Timer::NEVER }
    }

    pub(super) fn postpone(&mut self, lost: Duration, now: Instant) {
        self.timer.postpone(lost, now);
    }

    /// Decides what `exit` means. The caller has to add the worker's name to the error.
    pub(super) fn explain(&mut self, exit: Exit) -> Cause {
        let Exit { fault, was_dying, .. } = exit;
        self.answers_count = false;
        self.timer = Timer::NEVER;
        match (self.failure.take(), fault) {
            // The worker was dying when its limit passed, so that death is the real cause.
            (Some(Failure::Overrun(_)), fault) if was_dying => Cause::Crashed(fault.into()),
            (Some(Failure::Overrun(error)), Fault { stack: Some(stack), .. }) => {
                Cause::Crashed(error.with_backtrace(|| stack.render()))
            }
            (Some(Failure::Overrun(error) | Failure::Broken(error)), _) => Cause::Crashed(error),
            (Some(Failure::Undoing(error)), _) => Cause::Undone(error),
            (None, fault) => self.explain_sound(fault),
        }
    }

    /// As [`Self::explain`], for a life that had not failed before its exit.
    fn explain_sound(&mut self, fault: Fault) -> Cause {
        let is_clean = fault.signal.is_none() && fault.exit_code.is_none_or(|code| code == 0);
        match (self.ordered, self.dropped.take().filter(|_| is_clean)) {
            // It has dropped its struct and exited by itself, as it was ordered to.
            (Some(_), Some(dropped)) if self.step == Step::Grace => Cause::Ordered(dropped),
            // We have used no force, so it has died of something else.
            _ if self.step <= Step::Grace => Cause::Crashed(fault.into()),
            // It had a grace, and outlasted it.
            (Some(Some(grace)), _) => {
                let forced = Error::new(ErrorKind::Timeout, grace.explain_force());
                Cause::Ordered(Err(forced.with_state_lost()))
            }
            // It was killed on request.
            _ => Cause::Ordered(Ok(())),
        }
    }
}
