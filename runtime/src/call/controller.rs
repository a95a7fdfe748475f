//! All that the library itself can ask of a worker, whatever its type.

use super::core::Core;
use super::options::{Args, Options};
use super::pending::Pending;
use super::state::{Awaited, Listener, State};
use super::ticket::{self, Ticket};
use crate::connection::{Connection, Key};
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::incident::Incident;
use crate::lifecycle::{AfterExit, LifecycleEvent, Milestone, Policy};
use crate::monitor::on_monitor_thread;
use crate::output::Console;
use crate::sys::Stack;
use crate::wire::{Frame, Message, Method, Packet};
use std::sync::{Arc, Weak};
use std::task::Wake;
use std::time::Duration;

/// The owner of a worker, which its handles share. Dropping it shuts the worker down.
pub(crate) struct Controller(pub(super) Arc<Core>);

/// A way to reach a worker that does not keep it alive.
#[derive(Clone)]
pub(crate) struct WeakController(Weak<Core>);

static START: Method = Method::named("start");
static STOP: Method = Method::named("stop");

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
        let submit = |state: &mut State| state.submit(method, self.options().timeout, frame);
        Pending::decoding(Ticket::slow(self.0.clone(), method, submit))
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
        let is_graceful = !state.lifecycle.never_started() && !self.options().kill_on_drop;
        drop(state);
        let grace = is_graceful.then_some(self.options().grace);
        self.end("its last proxy was dropped", grace, Milestone::Gone)
    }

    fn end(&self, cause: &str, grace: Option<Duration>, milestone: Milestone) -> Pending<()> {
        self.pending(&STOP, |state| {
            let key = state.wait_for(Awaited::Milestone(milestone));
            state.end(LifecycleEvent::Stop, stopped(&self.0, cause).into(), grace);
            key
        })
    }

    /// Begins a restart. The outcome is that of the new constructor.
    pub(crate) fn restart(&self) -> Pending<()> {
        static RESTART: Method = Method::named("restart");
        self.pending(&RESTART, |state| {
            let key = state.wait_for(Awaited::Milestone(Milestone::Started));
            self.restart_locked(state);
            key
        })
    }

    /// Restarts a worker that has crashed for good, and no other.
    pub(crate) fn revive(&self) {
        let mut state = self.0.lock();
        if state.lifecycle.why_dead().is_some() {
            self.restart_locked(&mut state);
        }
    }

    fn restart_locked(&self, state: &mut State) {
        let (cause, grace) =
            (stopped(&self.0, "it was restarted on request"), grace_if_idle(&self.0, state));
        state.unreported.lost_state = None;
        state.end(LifecycleEvent::Restart, cause.into(), grace);
    }

    /// Resolves once the worker runs, or with the reason why it never will.
    pub(crate) fn when_running(&self) -> Pending<()> {
        self.when(&START, Milestone::Started, |state| match state.lifecycle.why_over() {
            Some(cause) => Some(Err(cause.clone())),
            None => state.lifecycle.is_running().then_some(Ok(())),
        })
    }

    /// Resolves, never with an error, once the calls that the worker has now are out of the way.
    /// `None` if it has none.
    pub(crate) fn when_caught_up(&self) -> Option<Pending<()>> {
        let mut state = self.0.lock();
        state.pump();
        let connection = state.connection.as_ref().filter(|it| it.len() > 0)?;
        let count = connection.answered().wrapping_add(connection.len() as u32);
        let key = state.wait_for(Awaited::Answers(count));
        drop(state);
        Some(self.pending(&START, |_| key))
    }

    /// Resolves, never with an error, once the worker has ended for good.
    pub(crate) fn when_over(&self) -> Pending<()> {
        self.when(&STOP, Milestone::Over, |state| state.lifecycle.is_over().then_some(Ok(())))
    }

    fn when(
        &self,
        method: &'static Method,
        milestone: Milestone,
        known: impl FnOnce(&State) -> Option<Result<(), Incident>>,
    ) -> Pending<()> {
        self.pending(method, |state| {
            let key = state.wait_for(Awaited::Milestone(milestone));
            known(state).inspect(|outcome| state.announce(Awaited::Milestone(milestone), outcome));
            key
        })
    }

    /// Asks where the worker is.
    pub(crate) fn request_stack(&self) -> Pending<Stack> {
        static STACK_TRACE: Method = Method::named("stack_trace");
        Pending::decoding(Ticket::slow(self.0.clone(), &STACK_TRACE, |state| {
            let key = state.slots.open();
            if let Some(connection) = &mut state.connection {
                connection.request_stack(key, &mut state.slots);
            } else {
                let waiting = || stopped(&self.0, "it is waiting to be restarted").into();
                state
                    .slots
                    .resolve(key, Err(state.lifecycle.why_over().cloned().unwrap_or_else(waiting)));
            }
            key
        }))
    }

    /// Changes its policy and its listener as one. `change` runs under the worker's lock.
    pub(crate) fn supervise(
        &self,
        change: impl FnOnce(&mut Policy, &mut Option<Arc<dyn Listener>>),
    ) {
        let state = &mut *self.0.lock();
        change(&mut state.lifecycle.policy, &mut state.listener);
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
        let death =
            workers.clone().find_map(|it| Some((it, it.0.lock().lifecycle.why_dead()?.clone())));
        let unreported = workers.find_map(|it| {
            let mut state = it.0.lock();
            state.pump();
            state.keep_for_watch(None);
            Some((it, state.unreported.report_next()?))
        });
        let Some((worker, Incident { error, .. })) = unreported.or(death) else { return Ok(()) };
        Err(worker.console().into_iter().fold(error, |error, console| console.annotate(error)))
    }

    /// The less it is, the sooner a new call is likely to run.
    pub(crate) fn load(&self) -> impl Ord + use<> {
        let mut state = self.0.lock();
        state.pump();
        (state.lifecycle.why_over().is_some(), !state.lifecycle.is_running(), state.backlog())
    }

    pub(crate) fn is_running(&self) -> bool {
        self.0.lock().lifecycle.is_running()
    }

    /// Whether it has ended, and no restart follows unless one is asked for.
    pub(crate) fn is_over(&self) -> bool {
        self.0.lock().lifecycle.is_over()
    }

    /// Whether this process is a fork of the one that the worker belongs to.
    pub(crate) fn is_inherited(&self) -> bool {
        self.0.info.watch.is_inherited()
    }

    #[inline]
    pub(crate) fn options(&self) -> &Options {
        &self.0.info.options
    }

    pub(crate) fn console(&self) -> Option<&Console> {
        self.0.info.console.as_deref()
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
        }
        let gone = self.retire().ticket;
        self.0.lock().forget_args();
        if on_monitor_thread() {
            // It cannot wait for itself. The waker keeps the core until the worker is gone.
            let gone = Arc::new(KeepAlive(gone));
            gone.0.set_waker(gone.clone().into(), false);
        } else {
            gone.wait(Deadline::Never);
        }
    }
}

struct KeepAlive(Ticket);

impl Wake for KeepAlive {
    fn wake(self: Arc<Self>) {}
}

impl WeakController {
    /// Ends the worker's present life for the `crash` of another. To report either reports both.
    pub(crate) fn follow(&self, crash: &Incident, cause: &str, then: AfterExit) {
        let Some(core) = self.0.upgrade() else { return };
        let (cause, mut state) = (crash.reworded(|_| stopped(&core, cause)), core.lock());
        let grace = grace_if_idle(&core, &mut state);
        state.end(|request| LifecycleEvent::Follow(request, then), cause, grace);
    }
}

/// An idle worker gets to drop its struct. A busy one may be stuck, and is killed.
fn grace_if_idle(core: &Core, state: &mut State) -> Option<Duration> {
    state.pump();
    state.connection.as_ref().is_none_or(Connection::is_idle).then_some(core.info.options.grace)
}

fn stopped(core: &Core, cause: &str) -> Error {
    let name = core.info.options.launch.name.clone();
    Error::new(ErrorKind::Stopped, cause).with_worker(name).with_state_lost()
}
