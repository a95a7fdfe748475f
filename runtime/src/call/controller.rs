//! All that the library itself can ask of a worker, whatever its type.

use super::core::Core;
use super::options::{Args, Options};
use super::pending::Pending;
use super::pin::Pin;
use super::request::Request;
use super::state::{Awaited, Listener, State};
use super::ticket::{self, Ticket};
use crate::connection::Key;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::incident::Incident;
use crate::lifecycle::{AfterExit, Lifecycle, LifecycleEvent, Milestone, Policy};
use crate::line::Line;
use crate::monitor::on_monitor_thread;
use crate::output::Console;
use crate::sys::Stack;
use crate::wire::{Frame, Message, Method, Packet};
use std::sync::{Arc, Weak};
use std::task::Wake;
use std::time::Duration;

/// The owner of a worker or a pool, which its handles share. Dropping it shuts the workers down.
///
/// In a process that holds a proxy of another's worker it owns nothing, and has no members.
///
/// Groups and tasks have only lone workers, and what only they ask for is about the first member.
pub(crate) struct Controller(pub(super) Arc<Core>);

/// A way to reach a worker that does not keep it alive.
#[derive(Clone)]
pub(crate) struct WeakController(Weak<Core>);

static START: Method = Method::named("start");
static STOP: Method = Method::named("stop");
const RESTARTED: &str = "it was restarted on request";

impl Controller {
    /// Launches a worker, and also gives the wait for its constructor.
    pub(super) fn start(options: Options, args: Args) -> (Self, Pending<()>) {
        let (core, started) = Core::start(options, args);
        let controller = Self(core);
        let started = controller.pending(&START, |_| started);
        (controller, started)
    }

    fn pending(
        &self,
        method: &'static Method,
        open: impl FnOnce(&mut State) -> Key,
    ) -> Pending<()> {
        Pending::empty(Ticket::slow(self.0.clone(), method, open))
    }

    /// Sends a call that has no arguments. It never blocks, however much is unsent.
    pub(crate) fn send_now<T: Message>(&self, method: &'static Method) -> Pending<T> {
        let frame = &mut Frame::call(method.id, Packet::default());
        let span = self.0.current_span();
        let request = &mut Request { span, ..Request::new(method, self.options().timeout) };
        let submit = |state: &mut State| state.submit_now(request, frame);
        let ticket = Ticket::slow(self.0.clone(), method, submit);
        Pending::decoding(ticket.holding(request.span.take()))
    }

    /// Begins a shutdown. The outcome tells how it went.
    pub(crate) fn stop(&self, grace: Duration) -> Pending<()> {
        self.end("it was shut down", Some(grace), Milestone::ShutDown)
    }

    /// Kills the worker. The outcome, never an error, comes once it is gone.
    pub(crate) fn kill(&self) -> Pending<()> {
        self.end("it was killed on request", None, Milestone::Gone)
    }

    /// Begins the shutdown that dropping this calls for.
    pub(crate) fn retire(&self) -> Pending<()> {
        let mut state = self.0.lock();
        state.pump();
        // A worker that nobody has had yet has nothing to finish.
        let is_graceful = !state.never_started() && !self.options().kill_on_drop;
        drop(state);
        let grace = is_graceful.then_some(self.options().grace);
        self.end("its last proxy was dropped", grace, Milestone::Gone)
    }

    fn end(&self, cause: &str, grace: Option<Duration>, milestone: Milestone) -> Pending<()> {
        self.pending(&STOP, |state| {
            let key = state.wait_for(Awaited::Milestone(milestone));
            state.stop(state.stopped(cause), grace);
            key
        })
    }

    /// Begins a restart. The outcome is that of the new constructor.
    pub(crate) fn restart(&self) -> Pending<()> {
        static RESTART: Method = Method::named("restart");
        self.pending(&RESTART, |state| {
            let key = state.wait_for(Awaited::Milestone(Milestone::Started));
            state.restart_afresh(state.stopped(RESTARTED));
            key
        })
    }

    /// Restarts a worker that has crashed for good, and no other. It keeps its saved state.
    pub(crate) fn revive(&self) {
        let mut state = self.0.lock();
        if state.why_dead().is_some() {
            let cause = state.stopped(RESTARTED);
            state.restart(cause);
        }
    }

    /// Resolves once the worker runs, or with the reason why it never will.
    pub(crate) fn when_running(&self) -> Pending<()> {
        self.when(&START, Milestone::Started, |lifecycle| match lifecycle.why_over() {
            Some(cause) => Some(Err(cause.clone())),
            None => lifecycle.is_running().then_some(Ok(())),
        })
    }

    /// Resolves, never with an error, once the calls that the worker has now are out of the way.
    /// `None` if it has none.
    pub(crate) fn when_caught_up(&self) -> Option<Pending<()>> {
        let mut state = self.0.lock();
        state.pump();
        let connection = state.lone().connection.as_ref().filter(|it| it.len() > 0)?;
        let count = connection.answered() + connection.len() as u64;
        let key = state.wait_for(Awaited::Answers(count));
        drop(state);
        Some(self.pending(&START, |_| key))
    }

    /// Resolves, never with an error, once the worker has ended for good.
    pub(crate) fn when_over(&self) -> Pending<()> {
        self.when(&STOP, Milestone::Over, |lifecycle| lifecycle.is_over().then_some(Ok(())))
    }

    fn when(
        &self,
        method: &'static Method,
        milestone: Milestone,
        known: impl FnOnce(&Lifecycle) -> Option<Result<(), Incident>>,
    ) -> Pending<()> {
        self.pending(method, |state| {
            let key = state.wait_for(Awaited::Milestone(milestone));
            known(&state.lone().lifecycle)
                .inspect(|outcome| state.announce(Awaited::Milestone(milestone), outcome));
            key
        })
    }

    /// Asks where the member at `index` is.
    pub(crate) fn request_stack(&self, index: usize) -> Pending<Stack> {
        static STACK_TRACE: Method = Method::named("stack_trace");
        Pending::decoding(Ticket::slow(self.0.clone(), &STACK_TRACE, |state| {
            let key = state.slots.open();
            if let Some(connection) = &mut state.members[index].connection {
                connection.request_stack(key, &mut state.slots);
            } else {
                let why_over = state.members[index].lifecycle.why_over().cloned();
                let cause =
                    why_over.unwrap_or_else(|| state.stopped("it is waiting to be restarted"));
                state.slots.resolve(key, Err(cause));
            }
            key
        }))
    }

    /// Where the worker is, or where each worker of a pool is.
    pub(super) fn stack_trace(&self) -> Result<String> {
        let state = self.0.lock();
        let living = state.members.iter().enumerate().filter(|(_, it)| it.connection.is_some());
        let living = living.filter(|_| state.is_pool()).map(|(index, it)| (index, it.name.clone()));
        let living = Vec::from_iter(living);
        drop(state);
        if living.is_empty() {
            return self.request_stack(0).recv().map(Stack::render);
        }
        let asked = Vec::from_iter(living.iter().map(|(index, _)| self.request_stack(*index)));
        let stacks = Vec::from_iter(asked.into_iter().map(|it| it.recv().map(Stack::render)));
        if stacks.iter().all(Result::is_err) {
            return stacks.into_iter().collect();
        }
        let show = |((_, name), stack): (&(_, Arc<str>), Result<String>)| {
            format!(
                "{name}:\n{}",
                stack.unwrap_or_else(|error| format!("      {}\n", error.cause()))
            )
        };
        Ok(living.iter().zip(stacks).map(show).collect())
    }

    /// Changes its policy and its listener as one. `change` runs under the worker's lock.
    pub(crate) fn supervise(
        &self,
        change: impl FnOnce(&mut Policy, &mut Option<Arc<dyn Listener>>),
    ) {
        let state = &mut *self.0.lock();
        change(&mut state.members[0].lifecycle.policy, &mut state.listener);
    }

    pub(crate) fn downgrade(&self) -> WeakController {
        WeakController(Arc::downgrade(&self.0))
    }

    /// Leaves to `watch` a failure that was taken and will not be passed on.
    pub(crate) fn keep_for_watch(&self, error: Error) {
        self.0.lock().keep_for_watch(Some(error.into()));
    }

    /// What `watch` says of `workers`. One that stays dead does not hide the failures of others.
    pub(crate) fn watch<'a>(mut workers: impl Iterator<Item = &'a Self> + Clone) -> Result<()> {
        // Deaths are looked for first, so that one which comes in between is not told out of turn.
        let death = workers.clone().find_map(|it| Some((it, it.0.lock().why_dead()?.clone())));
        let unreported = workers.find_map(|it| {
            let mut state = it.0.lock();
            state.pump();
            state.keep_for_watch(None);
            Some((it, state.unreported.report_next()?))
        });
        let Some((worker, Incident { error, .. })) = unreported.or(death) else { return Ok(()) };
        Err(worker.0.with_output(error))
    }

    /// The less it is, the sooner a new call is likely to run.
    pub(crate) fn load(&self) -> impl Ord + use<> {
        let mut state = self.0.lock();
        state.pump();
        let lifecycle = &state.members[0].lifecycle;
        (lifecycle.why_over().is_some(), !lifecycle.is_running(), state.backlog())
    }

    pub(crate) fn is_running(&self) -> bool {
        self.0.lock().lone().lifecycle.is_running()
    }

    /// Whether it has ended, and no restart follows unless one is asked for.
    pub(crate) fn is_over(&self) -> bool {
        self.0.lock().lone().lifecycle.is_over()
    }

    /// Whether this process is a fork of the one that the worker belongs to.
    pub(crate) fn is_inherited(&self) -> bool {
        self.0.info.watch.is_inherited()
    }

    #[inline]
    pub(crate) fn options(&self) -> &Options {
        &self.0.info.options
    }

    /// That of a lone worker.
    pub(crate) fn console(&self) -> Option<&Console> {
        self.0.info.console.as_deref()
    }

    /// What all its workers have printed.
    pub(super) fn output(&self) -> Vec<Line> {
        let consoles =
            Vec::from_iter(self.0.lock().serving().iter().filter_map(|it| it.console.clone()));
        Console::lines(consoles.iter().map(|console| &**console))
    }

    /// Asks for one life of one worker, unless the asker `has` one. The outcome comes once the pin has it.
    pub(super) fn pin(&self, has: Option<&Arc<Pin>>) -> (Arc<Pin>, Pending<()>) {
        static PINNED: Method = Method::named("pinned");
        let mut state = self.0.lock();
        let (key, pin) = if let Some(pin) = has {
            let key = state.slots.open();
            state.slots.resolve(key, pin.grant.end.get().cloned().map_or(Ok(()), Err));
            (key, pin.clone())
        } else {
            let (key, grant) = state.pin(&PINNED);
            (key, Arc::new(Pin { core: self.0.clone(), grant }))
        };
        drop(state);
        (pin, self.pending(&PINNED, |_| key))
    }

    /// Adds the worker and the method to an error that arose on this side.
    pub(crate) fn blame(&self, method: &'static Method, error: Error) -> Error {
        ticket::blame(&self.0, method, error)
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        if self.is_inherited() {
            // The worker is the parent's, and so are the resources that a drop would close.
            return std::mem::forget(self.0.clone());
        } else if self.0.info.borrowed.is_some() {
            return;
        }
        let gone = self.retire().ticket;
        let mut state = self.0.lock();
        // The calls that have not begun may need another life.
        if !state.has_unbegun_calls() {
            state.forget_args();
        }
        drop(state);
        if on_monitor_thread() {
            // It cannot wait for itself. The waker keeps the core until the worker is gone.
            let gone = Arc::new(KeepAlive(gone));
            gone.0.set_waker(gone.clone().into(), false);
        } else {
            gone.wait(Deadline::Never);
            self.0.lock().forget_args();
        }
    }
}

struct KeepAlive(Ticket);

impl Wake for KeepAlive {
    fn wake(self: Arc<Self>) {}
}

impl WeakController {
    /// Ends the worker's present life for the `crash` of another. To report either reports both, unless
    /// only one of the two loses state.
    pub(crate) fn follow(&self, crash: &Incident, cause: &str, then: AfterExit) {
        let Some(core) = self.0.upgrade() else { return };
        let mut state = core.lock();
        state.pump();
        let own = state.stopped(cause);
        let keeps_state = then == AfterExit::Restart && state.would_keep_state();
        let own = if keeps_state { own.reworded(Error::with_state_kept) } else { own };
        let is_alike = own.error.state_lost() == crash.error.state_lost();
        let cause = if is_alike { crash.reworded(|_| own.error) } else { own };
        state.end_now(0, |request| LifecycleEvent::Follow(request, then), cause);
    }
}
