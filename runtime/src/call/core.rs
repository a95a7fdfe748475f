//! One worker's state behind its lock, shared by its handles, its tickets and the monitor.

pub(crate) use super::life::Spread;
use super::life::{Request, State, Then};
use super::queue::{Call, Role};
use super::slots::{Key, Occasion};
use super::spec::Options;
use super::ticket::Ticket;
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::launch::{Console, Watch, Watched, on_monitor_thread};
use crate::sync::lock;
use crate::wire::{Method, Packet};
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

/// A worker, whatever its type.
pub(crate) struct Core {
    state: Mutex<State>,
    pub(super) options: Arc<Options>,
    watch: Watch,
    /// Who shares its crashes, itself included.
    group: Mutex<Arc<[Weak<Core>]>>,
    /// Keeps it alive through a shutdown that nobody could wait for.
    lingering: Mutex<Option<Arc<Core>>>,
}

/// The locked state. Releasing it tends to the state, and wakes whoever has got an outcome.
pub(super) struct Guard<'a>(Option<MutexGuard<'a, State>>);

static START: Method = Method::named("start");
static STOP: Method = Method::named("stop");

impl Core {
    /// Launches a worker. The ticket resolves when its constructor has returned.
    pub(super) fn start(options: Options) -> (Arc<Self>, Ticket) {
        let mut options = options.with_console();
        let (args, options) = (options.take_args(), Arc::new(options));
        let core = Arc::new_cyclic(|core: &Weak<Self>| {
            let watch = Watch::new(core.clone());
            let state = Mutex::new(State::new(options.clone(), args, watch));
            Self { state, options, watch, group: Mutex::default(), lingering: Mutex::default() }
        });
        let started = core.ticket(&START, |state| {
            let key = state.slots.open_for(Occasion::Started);
            state.start();
            key
        });
        (core, started)
    }

    #[inline]
    pub(super) fn lock(&self) -> Guard<'_> {
        Guard(Some(lock(&self.state)))
    }

    #[inline]
    fn ticket(
        self: &Arc<Self>,
        method: &'static Method,
        open: impl FnOnce(&mut State) -> Key,
    ) -> Ticket {
        let key = open(&mut self.lock());
        Ticket::new(self.clone(), key, method).slow()
    }

    /// Sends a call. It blocks while too much is unsent.
    #[inline]
    pub(super) fn send(
        self: &Arc<Self>,
        method: &'static Method,
        limit: Option<Duration>,
        args: Result<Packet>,
    ) -> Ticket {
        let mut state = self.lock();
        while args.is_ok() && !state.has_room() {
            let room = state.slots.open_for(Occasion::Room);
            drop(state);
            Ticket::new(self.clone(), room, method).wait(Deadline::Never);
            state = self.lock();
        }
        let key = state.slots.open();
        match args {
            Ok(packet) => state.submit(Call { role: Role::Method(key), method, limit }, packet),
            Err(error) => state.slots.resolve(key, Err(self.blame(error, method))),
        }
        drop(state);
        Ticket::new(self.clone(), key, method)
    }

    /// Sends a task's one call, which has no arguments. See [`Role::Job`].
    pub(crate) fn send_job(self: &Arc<Self>, method: &'static Method) -> Ticket {
        self.ticket(method, |state| {
            let key = state.slots.open();
            let call = Call {
                role: Role::Job { key, has_run: false },
                method,
                limit: self.options.timeout,
            };
            state.submit(call, Packet::default());
            key
        })
    }

    /// Begins a shutdown. The ticket tells how it went.
    pub(crate) fn stop(self: &Arc<Self>, grace: Duration) -> Ticket {
        self.end("it was shut down", Some(grace), Occasion::ShutDown)
    }

    /// Kills the worker. The ticket resolves, never with an error, once it is gone.
    pub(crate) fn kill(self: &Arc<Self>) -> Ticket {
        self.end("it was killed on request", None, Occasion::Gone)
    }

    /// Begins the shutdown that dropping the last handle calls for.
    pub(crate) fn retire(self: &Arc<Self>) -> Ticket {
        // A worker that nobody has had yet has nothing to finish.
        let grace = Some(self.options.grace).filter(|_| {
            let mut state = self.lock();
            state.pump();
            !state.is_unborn() && !self.options.kill_on_drop
        });
        self.end("its last proxy was dropped", grace, Occasion::Gone)
    }

    fn end(self: &Arc<Self>, cause: &str, grace: Option<Duration>, occasion: Occasion) -> Ticket {
        let cause = Error::new(ErrorKind::Stopped, cause).with_worker(self.name().clone());
        self.ticket(&STOP, |state| {
            let key = state.slots.open_for(occasion);
            state.end(Request { cause: cause.with_state_lost(), then: Then::Stop, grace });
            if !state.is_alive() {
                state.slots.announce(occasion, &Ok(Packet::default()));
            }
            key
        })
    }

    /// Shuts down as the last handle goes, and waits for that wherever waiting is possible.
    pub(super) fn release(self: &Arc<Self>) {
        if self.is_inherited() {
            // The worker is the parent's, and so are the descriptors that a drop would close.
            return std::mem::forget(self.clone());
        }
        let gone = self.retire();
        self.lock().forget_args();
        if !on_monitor_thread() {
            gone.wait(Deadline::Never);
        } else if !gone.is_ready() {
            *lock(&self.lingering) = Some(self.clone());
        }
    }

    /// Begins a restart. The ticket resolves when the new constructor has returned.
    pub(crate) fn restart(self: &Arc<Self>) -> Ticket {
        static RESTART: Method = Method::named("restart");
        self.ticket(&RESTART, |state| {
            let key = state.slots.open_for(Occasion::Started);
            state.restart();
            key
        })
    }

    /// Asks where the worker is. The ticket gets an encoded stack.
    pub(crate) fn request_stack(self: &Arc<Self>) -> Ticket {
        static STACK_TRACE: Method = Method::named("stack_trace");
        self.ticket(&STACK_TRACE, State::request_stack)
    }

    /// Makes its crashes spread to `group`.
    pub(crate) fn join_group(&self, spread: Spread, group: Arc<[Weak<Core>]>) {
        *lock(&self.group) = group;
        self.lock().spread = spread;
    }

    /// Until [`Self::leave_pool`] it is replaced after each crash, and now if it is dead.
    pub(crate) fn join_pool(&self) {
        let mut state = self.lock();
        state.pools += 1;
        if state.cause_of_death().is_some() && state.spread == Spread::None {
            state.restart();
        }
    }

    pub(crate) fn leave_pool(&self) {
        self.lock().pools -= 1;
    }

    /// Leaves to `watch` a failure that was taken and will not be passed on.
    pub(crate) fn keep_for_watch(&self, error: Error) {
        self.lock().slots.keep_for_watch(error.unheard());
    }

    pub(crate) fn is_running(&self) -> bool {
        self.lock().is_running()
    }

    /// The ticket resolves once the worker runs, or with the reason why it never will.
    pub(crate) fn running(self: &Arc<Self>) -> Ticket {
        self.ticket(&START, State::await_running)
    }

    /// The ticket resolves, never with an error, once the worker has ended for good.
    pub(crate) fn over(self: &Arc<Self>) -> Ticket {
        self.ticket(&STOP, State::await_over)
    }

    /// What `watch` says of `cores`. One that stays dead does not hide the news of the others.
    pub(crate) fn watch<'a>(mut cores: impl Iterator<Item = &'a Arc<Self>> + Clone) -> Result<()> {
        // Deaths are looked for first, so that one which comes in between is not told out of turn.
        let death = cores.clone().find_map(|core| Some((core, core.lock().cause_of_death()?)));
        let news = cores.find_map(|core| Some((core, core.lock().next_unheard()?)));
        let Some((core, error)) = news.or(death) else { return Ok(()) };
        Err(core.annotate(error))
    }

    #[inline]
    pub(crate) fn console(&self) -> Option<&Console> {
        self.options.console.as_deref()
    }

    /// Lets what the worker has printed and logged get out, before its caller hears what followed.
    /// The lock must not be held.
    #[inline]
    pub(crate) fn settle(&self, deadline: Deadline) {
        if let Some(console) = self.console() {
            console.settle(deadline);
        }
    }

    /// Adds the collected output to an error that is about to be told.
    #[cold]
    pub(super) fn annotate(&self, error: Error) -> Error {
        self.console().into_iter().fold(error, |error, console| console.annotate(error))
    }

    /// Whether this process is a fork of the one that the worker belongs to.
    pub(crate) fn is_inherited(&self) -> bool {
        self.watch.is_inherited()
    }

    pub(crate) fn name(&self) -> &Arc<str> {
        &self.options.plan.name
    }

    /// Its place in its supervisor.
    pub(crate) fn index(&self) -> usize {
        self.options.index
    }

    /// Adds the worker and the method to an error that arose on this side.
    pub(crate) fn blame(&self, error: Error, method: &'static Method) -> Error {
        error.with_worker(self.name().clone()).with_method(method.name)
    }
}

impl Watched for Core {
    fn attend(&self) {
        let mut state = self.lock();
        let Some(burial) = state.attend() else { return };
        if let Some((crash, then)) = burial.contagion() {
            drop(state);
            let group = lock(&self.group).clone();
            let others =
                group.iter().filter_map(Weak::upgrade).filter(|core| !std::ptr::eq(&**core, self));
            others.for_each(|core| core.lock().follow(crash, then));
            state = self.lock();
        }
        state.bury(burial);
        drop(state);
        if !self.lock().is_alive() {
            lock(&self.lingering).take();
        }
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        self.watch.cancel();
    }
}

impl Deref for Guard<'_> {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        self.0.as_ref().expect("held until the drop")
    }
}

impl DerefMut for Guard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut State {
        self.0.as_mut().expect("held until the drop")
    }
}

impl Drop for Guard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.tend();
        if let Some(woken) = self.slots.take_woken() {
            self.0 = None;
            woken.wake();
        }
    }
}
