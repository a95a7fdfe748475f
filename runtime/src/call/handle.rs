//! Control over one worker, apart from its methods.

use super::controller::Controller;
use super::core::Core;
use super::pending::Pending;
use super::pin::Pin;
use super::state::{Request, Stats};
use super::ticket::Ticket;
use crate::deadline::Deadline;
use crate::error::Result;
use crate::line::Line;
use crate::serve::Settings;
use crate::wire::{self, Frame, Message, Method, SpareFrame};
use serde::Serialize;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

/// Watches, restarts and stops a worker. `proxy.handle()` gives it.
///
/// A clone keeps the worker alive as a proxy does. Dropping the last of them is a
/// [`shutdown`](Self::shutdown) with the grace of [`Spec::grace`](crate::Spec::grace). The handle of
/// a [pool](crate::Spec::pool) acts on all its workers.
///
/// ```
/// use procworker::{ErrorKind, worker};
/// use std::time::Duration;
///
/// #[worker]
/// struct Sim;
///
/// #[worker]
/// impl Sim {
///     pub fn new() -> Self { Self }
///     pub fn ping(&self) {}
///     pub fn fail(&self) { panic!("no licence") }
/// }
///
/// let sim = SimProxy::new().spawn()?;
/// let handle = sim.handle();
/// sim.send().fail().detach();
/// sim.ping()?;
/// assert_eq!(handle.watch().unwrap_err().kind(), ErrorKind::Panicked);
///
/// handle.kill();
/// assert_eq!((handle.is_alive(), handle.pid()), (false, None));
/// assert_eq!(sim.ping().unwrap_err().kind(), ErrorKind::Stopped);
///
/// handle.restart()?;
/// assert_eq!(handle.restarts(), 1);
/// handle.shutdown(Duration::from_secs(60))?;
/// # Ok::<(), procworker::Error>(())
/// ```
pub struct Handle<W: ?Sized> {
    /// It comes first, so that its worker is let go before the last handle waits for the queue.
    pin: Option<Arc<Pin>>,
    pub(super) controller: Arc<Controller>,
    /// The limit of `with_timeout`.
    limit: Option<Duration>,
    worker: PhantomData<fn(&W)>,
}

impl<W: ?Sized> Handle<W> {
    pub(super) fn new(controller: Controller) -> Self {
        Self { pin: None, controller: Arc::new(controller), limit: None, worker: PhantomData }
    }

    #[inline]
    pub(crate) fn controller(&self) -> &Controller {
        &self.controller
    }

    pub(crate) fn limited(&self, limit: Duration) -> Self {
        Self { limit: Some(limit), ..self.clone() }
    }

    /// Begins what dropping this handle will do, so that many can share one wait.
    pub(crate) fn begin_release(&self) {
        if Arc::strong_count(&self.controller) == 1 && !self.controller.is_inherited() {
            self.controller.retire().detach();
        }
    }

    /// The name that its errors and its output carry.
    #[must_use]
    pub fn name(&self) -> &str {
        &self.controller.options().launch.name
    }

    /// Its process. `None` in a thread, on another host, while no process runs, or for a pool.
    /// A [pinned](Self::pinned) proxy has that of its one life.
    #[must_use]
    pub fn pid(&self) -> Option<u32> {
        let state = self.controller.0.lock();
        let index =
            self.pin.as_ref().map_or((!state.is_pool()).then_some(0), |it| it.grant.living());
        state.members[index?].connection.as_ref()?.pid()
    }

    /// Whether it is starting or running, as far as is known.
    #[must_use]
    pub fn is_alive(&self) -> bool {
        self.controller.0.lock().members.iter().any(|member| member.connection.is_some())
    }

    /// How many workers and calls it has now, and how many calls and crashes it has had.
    ///
    /// ```
    /// # #[procworker::worker] struct Math;
    /// # #[procworker::worker] impl Math { pub fn new() -> Self { Self } pub fn halve(&self, n: u32) -> u32 { n / 2 } }
    /// let pool = MathProxy::new().pool(2).spawn()?;
    /// pool.halve(8)?;
    /// let stats = pool.handle().stats();
    /// assert_eq!((stats.workers, stats.busy, stats.queued, stats.calls, stats.crashes), (2, 0, 0, 1, 0));
    /// # Ok::<(), procworker::Error>(())
    /// ```
    #[must_use]
    pub fn stats(&self) -> Stats {
        self.controller.0.lock().stats()
    }

    /// Gives a [pool](crate::Spec::pool) this many workers from now on, and lifts its `grow_to`.
    ///
    /// It never blocks: new workers start in the background, and busy ones finish before they go.
    ///
    /// ```
    /// # #[procworker::worker] struct Math;
    /// # #[procworker::worker] impl Math { pub fn new() -> Self { Self } }
    /// let pool = MathProxy::new().pool(1).spawn()?;
    /// pool.handle().resize(3)?;
    /// assert_eq!(pool.handle().stats().workers, 3);
    /// # Ok::<(), procworker::Error>(())
    /// ```
    ///
    /// # Errors
    /// `Config` for no workers, or if this is no pool.
    pub fn resize(&self, workers: usize) -> Result<()> {
        self.controller.0.lock().resize(workers)
    }

    /// Tells of failures that no caller has heard of. It never blocks.
    ///
    /// # Errors
    /// Once each, oldest first: the failure of a detached call, and a crash that no call reported.
    /// Up to 1,024 are kept. After those, for as long as the worker stays dead, what killed it.
    /// A kill, a shutdown or a cancelled call that did not run is no failure. A pool counts as dead
    /// while none of its workers can start.
    pub fn watch(&self) -> Result<()> {
        Controller::watch([self.controller()].into_iter())
    }

    /// Kills it and the processes it started, and returns once it is gone.
    ///
    /// Its calls get `Stopped`, and no policy restarts it. A thread is abandoned instead.
    pub fn kill(&self) {
        self.controller.kill().wait(Duration::MAX);
    }

    /// Builds it anew from its spec, also after a death or a shutdown, and waits for that.
    ///
    /// An idle worker is shut down first, so its `Drop` runs. A busy one is killed, and its calls
    /// get `Stopped`; call [`shutdown`](Self::shutdown) first to let them finish. The restart
    /// policy's count begins again.
    ///
    /// # Errors
    /// As [`Spec::spawn`](crate::Spec::spawn). The worker is then dead, but a pool keeps trying.
    pub fn restart(&self) -> Result<()> {
        self.controller.restart().recv()
    }

    /// How many times it has been restarted, on request, by a policy or by recycling.
    #[must_use]
    pub fn restarts(&self) -> u32 {
        self.controller.0.lock().restarts()
    }

    /// Lets its queued calls finish and its `Drop` run, and returns once it is gone.
    ///
    /// After `grace` it is asked to end (by SIGTERM, on Unix), and one second later killed.
    /// The processes that it started go with it.
    ///
    /// # Errors
    /// `Timeout` if it had to be forced, or its failure if it crashed or panicked on the way.
    pub fn shutdown(&self, grace: Duration) -> Result<()> {
        self.stop(grace).recv()
    }

    /// Begins a [`shutdown`](Self::shutdown), without blocking.
    pub fn stop(&self, grace: Duration) -> Pending<()> {
        self.controller.stop(grace)
    }

    /// Where its main thread is now, with symbols.
    ///
    /// On Unix it is asked by SIGURG, so a blocking call in C code may return `EINTR`. Except on
    /// Linux, do not ask while it may be loading a library, which can deadlock the worker.
    ///
    /// # Errors
    /// `Timeout` if it is frozen or blocks the signal, `Config` in a thread, and otherwise why it
    /// is not running.
    pub fn stack_trace(&self) -> Result<String> {
        self.controller.stack_trace()
    }

    /// What it has printed so far, over all its restarts, if its [`Output`](crate::Output) collects.
    ///
    /// The newest 8 MiB are kept. If there was more, the first line says how many were dropped.
    #[must_use]
    pub fn output(&self) -> Vec<Line> {
        self.controller.output()
    }

    #[inline]
    pub(crate) fn send<A: Serialize + ?Sized, T: Message>(
        &self,
        method: &'static Method,
        args: &A,
    ) -> Pending<T> {
        Pending::decoding(self.submit(
            self.controller.0.clone(),
            &mut SpareFrame::take(),
            method,
            args,
        ))
    }

    #[inline]
    pub(crate) fn call<A: Serialize + ?Sized, T: Message>(
        &self,
        method: &'static Method,
        args: &A,
    ) -> Result<T> {
        let frame = &mut *SpareFrame::take();
        let mut ticket = self.submit(&*self.controller.0, frame, method, args);
        let outcome =
            ticket.take(&mut frame.packet, Deadline::Never).expect("there is no deadline");
        ticket.decode(outcome, |codec| wire::decode_from(codec, &mut frame.packet))
    }

    #[inline]
    fn submit<C: Deref<Target = Core>, A: Serialize + ?Sized>(
        &self,
        core: C,
        frame: &mut Frame,
        method: &'static Method,
        args: &A,
    ) -> Ticket<C> {
        let options = self.controller.options();
        let Settings { codec, max_message, .. } = options.launch.settings;
        frame.method = method.id;
        let encoded = wire::encode_into(&mut frame.packet, codec, args, max_message);
        let limit = self.limit.or(method.timeout).or(options.timeout);
        let (pin, span) = (self.pin.as_ref().map(|pin| &*pin.grant), core.current_span());
        Ticket::send(core, &mut Request { method, limit, pin, span }, encoded.map(|()| frame))
    }

    /// A handle that is tied to one life of one worker, once the outcome has come.
    pub(super) fn pin(&self) -> (Self, Pending<()>) {
        let (pin, granted) = self.controller.pin(self.pin.as_ref());
        (Self { pin: Some(pin), ..self.clone() }, granted)
    }
}

impl<W: ?Sized> Clone for Handle<W> {
    fn clone(&self) -> Self {
        let (pin, controller) = (self.pin.clone(), self.controller.clone());
        Self { pin, controller, limit: self.limit, worker: PhantomData }
    }
}

impl<W: ?Sized> fmt::Debug for Handle<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("name", &self.name()).field("pid", &self.pid()).finish()
    }
}
