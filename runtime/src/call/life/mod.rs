//! A worker's life as its caller sees it: one enum, and the transitions between its states.
//!
//! ```text
//!            ┌──────────── Resting ◄───────────┐
//!            ▼                                 │ a crash, within the policy
//! ──► Starting ──► Running ──► Ending ─────────┼──► Dead      a crash, past it
//!            ▲                                 ├──► Stopped   on request
//!            └─────────────────────────────────┘ a restart on request
//! ```
//!
//! `flow` moves calls and answers, `ending` takes a worker down, and `aftermath` decides what
//! follows. They know the worker only as a [`Link`], so they are tested without a process.

mod aftermath;
mod ending;
mod flow;
#[cfg(test)]
mod tests;

pub(super) use aftermath::Burial;
pub(crate) use aftermath::Spread;
pub(super) use ending::{Request, Then};

use super::queue::{Call, Queue, Role};
use super::restart::Budget;
use super::slots::{Key, Occasion, Slots};
use super::spec::Options;
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::launch::{Link, News, Order, Watch, refused};
use crate::wire::{Frame, Method, Packet};
use aftermath::Recovery;
use ending::Ending;
use std::sync::Arc;
use std::time::Duration;

#[derive(Debug)]
enum Life {
    /// The constructor runs. Calls are held.
    Starting,
    Running,
    /// The worker is on its way out, and its exit is awaited.
    Ending(Box<Ending>),
    /// It will be started again at this time. Calls are held.
    Resting(Deadline),
    /// It was ended on request. Calls get this error.
    Stopped(Error),
    /// It crashed for good. Calls and `watch` get this error.
    Dead(Error),
}

/// All that is known of one worker, across its restarts.
pub(super) struct State {
    life: Life,
    /// There is one while the worker is starting, running or ending.
    link: Option<Box<dyn Link>>,
    queue: Queue,
    pub(super) slots: Slots,
    options: Arc<Options>,
    /// The constructor's arguments, for as long as another start may need them.
    args: Result<Arc<Packet>>,
    watch: Watch,
    /// When the monitor has been asked to look next.
    alarm: Deadline,
    next_audit: Deadline,
    stack_due: Deadline,
    /// A crash that the next call fails with, unless somebody has heard of it by then.
    lost: Option<Error>,
    /// The crash that the worker is being brought back from, unasked.
    recovery: Option<Recovery>,
    budget: Budget,
    /// How many times a constructor has returned.
    starts: u32,
    /// How many pools are using the worker, each of which needs it replaced after a crash.
    pub(super) pools: usize,
    pub(super) spread: Spread,
}

/// How long a worker gets to answer a request for its stack.
const STACK_PATIENCE: Duration = Duration::from_secs(2);

impl State {
    pub(super) fn new(options: Arc<Options>, args: Result<Arc<Packet>>, watch: Watch) -> Self {
        Self {
            life: Life::Starting,
            link: None,
            queue: Queue::new(),
            slots: Slots::new(),
            options,
            args,
            watch,
            alarm: Deadline::Never,
            next_audit: Deadline::Never,
            stack_due: Deadline::Never,
            lost: None,
            recovery: None,
            budget: Budget::default(),
            starts: 0,
            pools: 0,
            spread: Spread::None,
        }
    }

    /// Launches a worker, for someone who asked for that.
    pub(super) fn start(&mut self) {
        if let Some(burial) = self.try_start() {
            self.bury(burial);
        }
    }

    /// Launches a worker and sends it its constructor's arguments. A failure is to be buried.
    fn try_start(&mut self) -> Option<Burial> {
        static FROM_FN: Method = Method::named("from_fn");
        self.life = Life::Starting;
        match self.launch() {
            Ok((link, args)) => {
                self.link = Some(link);
                let method = self.options.plan.constructor.unwrap_or(&FROM_FN);
                let limit = Some(self.options.start_timeout);
                self.transmit(
                    Call { role: Role::Constructor, method, limit },
                    Frame::call(method.id, args),
                );
                None
            }
            Err(error) => Some(self.judge(Some(error), true, None)),
        }
    }

    fn launch(&mut self) -> Result<(Box<dyn Link>, Packet)> {
        // Each start gets an error of its own, since an error remembers being heard.
        let args = self.args.clone().map_err(|error| Error::new(error.kind(), error.cause()))?;
        if !self.options.restartable && !self.options.restart.on_crash {
            self.forget_args();
        }
        self.watch.start().map_err(refused("starting the monitor thread"))?;
        Ok((
            self.options.launcher.launch(&self.options.plan, self.watch)?,
            Arc::unwrap_or_clone(args),
        ))
    }

    /// Closes the pipes and channels among the arguments, whose other ends may wait for that.
    pub(super) fn forget_args(&mut self) {
        self.args = Err(Error::new(ErrorKind::Stopped, "it has ended for good"));
    }

    /// The worker has ended, and no restart follows unless one is asked for.
    fn come_to_rest(&mut self, life: Life) {
        self.life = life;
        if !self.options.restartable {
            self.forget_args();
        }
        self.slots.announce(Occasion::Over, &Ok(Packet::default()));
    }

    fn on_started(&mut self) {
        self.starts += 1;
        self.recovery = None;
        if matches!(self.life, Life::Starting) {
            self.life = Life::Running;
            self.release_held();
            self.slots.announce(Occasion::Started, &Ok(Packet::default()));
        }
    }

    /// The monitor's round: reads what has come, and acts on what is overdue. If the worker has
    /// ended, the result must be passed to [`Self::bury`].
    pub(super) fn attend(&mut self) -> Option<Burial> {
        self.alarm = Deadline::Never;
        if self.next_audit.has_passed() {
            self.next_audit = Deadline::Never;
            self.link.iter_mut().for_each(|link| link.audit());
        }
        while let Some(news) = self.link.as_mut().and_then(|link| link.news()) {
            match news {
                News::Stack(stack) => {
                    let mut packet = Packet::default();
                    *packet.bytes = postcard::to_stdvec(&stack).expect("a stack is plain data");
                    self.answer_stack(&Ok(packet));
                }
                News::Exit(exit) => {
                    while self.pump() {}
                    return Some(self.on_exit(exit));
                }
            }
        }
        self.pump_or_come_back();
        if self.stack_due.has_passed() {
            let cause = format!("it gave no stack within {STACK_PATIENCE:?}");
            self.answer_stack(&Err(self.error(ErrorKind::Timeout, cause)));
        }
        if self.call_due().has_passed() {
            self.on_overrun();
        }
        match self.life {
            Life::Resting(until) if until.has_passed() => self.try_start(),
            Life::Ending(ref ending) if ending.due.has_passed() => self.escalate(),
            _ => None,
        }
    }

    /// The earliest time at which [`Self::attend`] has something to do.
    #[inline]
    fn next_due(&self) -> Deadline {
        let life = match &self.life {
            Life::Resting(until) => *until,
            Life::Ending(ending) => ending.due,
            _ => Deadline::Never,
        };
        life.min(self.call_due()).min(self.next_audit).min(self.stack_due)
    }

    #[inline]
    fn call_due(&self) -> Deadline {
        match &self.life {
            Life::Ending(ending) if !ending.is_graceful() => Deadline::Never,
            _ => self.queue.due(),
        }
    }

    /// Asks where the worker is. The slot gets an encoded stack.
    pub(super) fn request_stack(&mut self) -> Key {
        let key = self.slots.open_for(Occasion::Stack);
        let asked = match (&mut self.link, &self.life) {
            (_, Life::Stopped(error) | Life::Dead(error)) => Err(error.clone()),
            (Some(link), _) => link.order(Order::Trace).map_err(|error| self.named(error)),
            (None, _) => Err(self.error(ErrorKind::Stopped, "it is waiting to be restarted")),
        };
        match asked {
            Ok(()) => self.stack_due = self.stack_due.min(Deadline::after(STACK_PATIENCE)),
            Err(error) => self.answer_stack(&Err(error)),
        }
        key
    }

    fn answer_stack(&mut self, outcome: &Result<Packet>) {
        self.stack_due = Deadline::Never;
        self.slots.announce(Occasion::Stack, outcome);
    }

    /// Opens a slot for the worker to be running, or to be past running.
    pub(super) fn await_running(&mut self) -> Key {
        let key = self.slots.open_for(Occasion::Started);
        let outcome = match &self.life {
            Life::Running => Some(Ok(Packet::default())),
            Life::Stopped(error) | Life::Dead(error) => Some(Err(error.clone())),
            Life::Ending(ending) => ending.stop_cause().cloned().map(Err),
            Life::Starting | Life::Resting(_) => None,
        };
        outcome.inspect(|outcome| self.slots.announce(Occasion::Started, outcome));
        key
    }

    /// Opens a slot for the worker to have ended with no restart to follow.
    pub(super) fn await_over(&mut self) -> Key {
        let key = self.slots.open_for(Occasion::Over);
        if matches!(self.life, Life::Stopped(_) | Life::Dead(_)) {
            self.slots.announce(Occasion::Over, &Ok(Packet::default()));
        }
        key
    }

    /// The next failure that nobody has heard of.
    pub(super) fn next_unheard(&mut self) -> Option<Error> {
        self.pump();
        self.slots.next_unheard()
    }

    /// Why the worker is dead, if it is.
    pub(super) fn cause_of_death(&self) -> Option<Error> {
        if let Life::Dead(error) = &self.life { Some(error.clone()) } else { None }
    }

    pub(super) fn pid(&self) -> Option<u32> {
        self.link.as_ref()?.pid()
    }

    pub(super) fn is_alive(&self) -> bool {
        matches!(self.life, Life::Starting | Life::Running | Life::Ending(_))
    }

    /// Whether a call could run, now or after a restart that is under way.
    fn has_a_future(&self) -> bool {
        match &self.life {
            Life::Stopped(_) | Life::Dead(_) => false,
            Life::Ending(ending) => ending.stop_cause().is_none(),
            _ => true,
        }
    }

    pub(super) fn is_running(&self) -> bool {
        matches!(self.life, Life::Running)
    }

    /// Orders workers by how soon a new call is likely to run.
    pub(super) fn load(&mut self) -> impl Ord + use<> {
        self.pump();
        (!self.has_a_future(), !self.is_running(), self.queue.backlog())
    }

    fn is_constructing(&self) -> bool {
        self.queue.first().is_some_and(|call| call.role == Role::Constructor)
    }

    /// Whether no constructor has returned yet, so that nobody has had the worker.
    pub(super) fn is_unborn(&self) -> bool {
        self.starts == 0
    }

    pub(super) fn restarts(&self) -> u32 {
        self.starts.saturating_sub(1)
    }

    fn error(&self, kind: ErrorKind, cause: impl Into<String>) -> Error {
        self.named(Error::new(kind, cause))
    }

    fn named(&self, error: Error) -> Error {
        error.with_worker(self.options.plan.name.clone())
    }
}
