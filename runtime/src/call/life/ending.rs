//! Taking a worker down, on request or after a crash, one rung at a time.

use super::{Burial, Life, Recovery, State};
use crate::call::queue::{Call, Role};
use crate::call::restart::Budget;
use crate::call::slots::Occasion;
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::launch::{Exit, Order};
use crate::wire::{Fault, Frame, Kind, Method, Packet};
use std::time::Duration;

/// How far a worker is on its way out, and why.
#[derive(Debug)]
pub(super) struct Ending {
    pub(super) rung: Rung,
    /// When it is time for the next rung.
    pub(super) due: Deadline,
    pub(super) request: Option<Request>,
    /// A shutdown that waits for the restart under way, so that the held calls can run.
    pub(super) next: Option<Request>,
    /// A crash that was found on this side, such as an overrun.
    pub(super) crash: Option<Error>,
    /// How the struct's `Drop` went.
    pub(super) farewell: Option<Result<Packet>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rung {
    /// It may finish its queue and drop its struct.
    Grace,
    Terminated,
    /// It is to send its stack and die.
    Tracing,
    Killed,
}

/// A wish to end a worker.
#[derive(Debug)]
pub(in crate::call) struct Request {
    /// What the calls that it cuts off are told.
    pub(in crate::call) cause: Error,
    pub(in crate::call) then: Then,
    /// `None` kills at once.
    pub(in crate::call) grace: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::call) enum Then {
    Stop,
    Restart,
}

impl Ending {
    pub(super) fn new() -> Box<Self> {
        let due = Deadline::Never;
        Box::new(Self {
            rung: Rung::Grace,
            due,
            request: None,
            next: None,
            crash: None,
            farewell: None,
        })
    }

    /// Whether the worker still runs its calls.
    #[inline]
    pub(super) fn is_graceful(&self) -> bool {
        self.rung == Rung::Grace
    }

    /// Why no worker will follow this one, if that was asked for.
    pub(super) fn stop_cause(&self) -> Option<&Error> {
        let request = self
            .next
            .as_ref()
            .or(self.request.as_ref())
            .filter(|request| request.then == Then::Stop)?;
        Some(&request.cause)
    }
}

impl Rung {
    /// The order that it begins with, and how long it lasts.
    fn terms(self) -> Option<(Order, Duration)> {
        match self {
            Self::Grace => None,
            Self::Terminated => Some((Order::Terminate, Duration::from_secs(1))),
            Self::Tracing => Some((Order::TraceAndDie, Duration::from_millis(500))),
            // Only a process that is stuck in the kernel outlives SIGKILL.
            Self::Killed => Some((Order::Kill, Duration::from_secs(30))),
        }
    }
}

impl State {
    /// Begins to end the worker. The latest request says what follows; the shortest grace holds.
    pub(in crate::call) fn end(&mut self, request: Request) {
        // Calls that wait for a restart are queued calls too, which a shutdown lets finish.
        if request.then == Then::Stop && request.grace.is_some() && self.queue.held_weight() > 0 {
            match &mut self.life {
                Life::Resting(_) => self.start(),
                Life::Ending(ending) if ending.request.is_some() => {
                    ending.next = Some(request);
                    return;
                }
                _ => {}
            }
        }
        self.end_now(request);
    }

    pub(super) fn end_now(&mut self, mut request: Request) {
        static DROP: Method = Method::named("drop");
        let grace = request.grace;
        if !self.is_alive() {
            return match request.then {
                Then::Stop => self.stay_stopped(request.cause),
                Then::Restart => self.start(),
            };
        }
        if !matches!(self.life, Life::Ending(_)) && grace.is_some() {
            self.release_held();
            let farewell = Call { role: Role::Farewell, method: &DROP, limit: None };
            self.transmit(farewell, Frame::new(Kind::Stop, Packet::default()));
        }
        if request.then == Then::Stop {
            self.refuse_held(&request.cause);
        }
        let ending = self.ending();
        if let Some(earlier) = &ending.request {
            // Whether it counts as forced is up to the request that began it.
            request.grace = earlier.grace;
        }
        (ending.request, ending.next) = (Some(request), None);
        match grace {
            Some(grace) if ending.is_graceful() => {
                ending.due = ending.due.min(Deadline::after(grace))
            }
            Some(_) => {}
            None => self.climb(Rung::Killed),
        }
    }

    /// Replaces the worker with a fresh one, on request.
    pub(in crate::call) fn restart(&mut self) {
        (self.lost, self.recovery, self.budget) = (None, None, Budget::default());
        let cause = self.error(ErrorKind::Stopped, "it was restarted on request");
        self.replace(cause.with_state_lost(), Then::Restart);
    }

    /// Shares the fate of another worker of the group.
    pub(in crate::call) fn follow(&mut self, crash: &Error, then: Then) {
        if !self.has_a_future() {
            return;
        }
        let fate = if then == Then::Restart { "restarted" } else { "stopped" };
        let cause = self.named(crash.consequence(format!("its group was {fate}, because {crash}")));
        if then == Then::Restart {
            self.note_loss(&cause);
            self.recovery.get_or_insert_with(|| Recovery::new(cause.clone()));
            if matches!(self.life, Life::Resting(_)) {
                return;
            }
        }
        self.replace(cause, then);
    }

    /// An idle worker gets to drop its struct. A busy one may be stuck, and is killed.
    fn replace(&mut self, cause: Error, then: Then) {
        if then == Then::Restart && matches!(self.life, Life::Starting) {
            return;
        }
        self.pump();
        let idle = self.queue.first().is_none_or(|call| call.role == Role::Farewell);
        self.end(Request { cause, then, grace: idle.then_some(self.options.grace) });
    }

    pub(super) fn on_overrun(&mut self) {
        let Some(&Call { role, method, limit: Some(limit) }) = self.queue.first() else { return };
        let cause = match role {
            Role::Constructor => {
                format!("it was not ready within its `start_timeout` of {limit:?}")
            }
            _ => format!("the call overran its limit of {limit:?}"),
        };
        self.ending().crash = Some(self.error(ErrorKind::Timeout, cause).with_method(method.name));
        self.climb(Rung::Tracing);
    }

    /// Kills a worker that cannot go on.
    pub(super) fn doom(&mut self, crash: Error) {
        self.ending().crash = Some(crash);
        self.climb(Rung::Killed);
    }

    pub(super) fn on_farewell(&mut self, outcome: Result<Packet>) {
        self.ending().farewell = Some(outcome);
    }

    /// The present rung has run out.
    pub(super) fn escalate(&mut self) -> Option<Burial> {
        match self.ending().rung {
            Rung::Grace => self.climb(Rung::Terminated),
            Rung::Terminated | Rung::Tracing => self.climb(Rung::Killed),
            Rung::Killed => {
                let fault =
                    Fault::new(ErrorKind::Died, "it is stuck in the kernel, and was left there");
                return Some(self.on_exit(Exit { fault, taken: None }));
            }
        }
        None
    }

    fn climb(&mut self, rung: Rung) {
        let ending = self.ending();
        let Some((order, time)) = rung.terms().filter(|_| rung > ending.rung) else { return };
        (ending.rung, ending.due) = (rung, Deadline::after(time));
        if self.link.as_mut().is_some_and(|link| link.order(order).is_err()) {
            self.climb(Rung::Killed);
        }
    }

    /// Moves to [`Life::Ending`], unless the worker is there already.
    pub(super) fn ending(&mut self) -> &mut Ending {
        if !matches!(self.life, Life::Ending(_)) {
            self.life = Life::Ending(Ending::new());
        }
        let Life::Ending(ending) = &mut self.life else { unreachable!() };
        ending
    }

    pub(super) fn stay_stopped(&mut self, cause: Error) {
        self.refuse_held(&cause);
        self.recovery = None;
        self.come_to_rest(Life::Stopped(cause));
    }

    /// Fails all that waits for a worker which will not come.
    pub(super) fn refuse_held(&mut self, cause: &Error) {
        for (call, _) in self.queue.take_held() {
            self.fail_unsent(call, cause);
        }
        self.slots.announce(Occasion::Started, &Err(cause.clone()));
    }
}
