//! Control over one worker, apart from its methods.

use super::controller::Controller;
use super::pending::Pending;
use super::target::{PINNED, RELOAD, RESTART, STACK_TRACE, STOP, Target};
use crate::error::Result;
use crate::line::Line;
use crate::loan::Passed;
use crate::monitor::on_monitor_thread;
use crate::service::{SAVE, Stats, Status, Ticket, WorkerStats};
use crate::wire::{HandleRequest, Message, Method};
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

/// Watches, restarts and stops a worker. `proxy.handle()` gives it.
///
/// A clone keeps the worker alive as a proxy does. Dropping the last of them is a
/// [`shutdown`](Self::shutdown) with the grace of [`Spec::grace`](crate::Spec::grace). The handle of
/// a [pool](crate::Spec::pool) acts on all its workers, and that of a
/// [pinned](Self::pinned) proxy on its one life.
///
/// In a process that was sent the proxy, each method asks the process that spawned the worker, and
/// [`watch`](Self::watch), [`resize`](Self::resize) and the getters wait for its answer. If that process
/// is gone, the getters describe no worker: no pid, no output, and counts of zero.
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
    pub(crate) target: Target,
    /// The limit of `with_timeout`.
    pub(super) limit: Option<Duration>,
    worker: PhantomData<fn(&W)>,
}

impl<W: ?Sized> Handle<W> {
    pub(super) fn new(target: Target, limit: Option<Duration>) -> Self {
        Self { target, limit, worker: PhantomData }
    }

    #[inline]
    pub(crate) fn controller(&self) -> &Controller {
        &self.target.controller
    }

    pub(crate) fn limited(&self, limit: Duration) -> Self {
        Self::new(self.target.clone(), Some(limit))
    }

    /// Begins what dropping this handle will do, so that many can share one wait.
    pub(crate) fn begin_release(&self) {
        if Arc::strong_count(&self.target.controller) == 1 && !self.controller().is_inherited() {
            self.controller().retire().detach();
        }
    }

    /// The name that its errors and its output carry.
    #[must_use]
    pub fn name(&self) -> &str {
        &self.controller().options().launch.name
    }

    /// Its process. `None` in a thread, on another host, while no process runs, or for a pool.
    /// A [pinned](Self::pinned) proxy has that of its one life.
    #[must_use]
    pub fn pid(&self) -> Option<u32> {
        self.status().pid
    }

    /// Whether it is starting or running, as far as is known.
    #[must_use]
    pub fn is_alive(&self) -> bool {
        self.status().is_alive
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
        self.status().stats
    }

    /// Each of its processes or threads, a standby included, with what it uses of the machine.
    ///
    /// It asks the system about each, which takes some milliseconds for a process of a gigabyte.
    ///
    /// ```
    /// # #[procworker::worker] struct Math;
    /// # #[procworker::worker] impl Math { pub fn new() -> Self { Self } pub fn halve(&self, n: u32) -> u32 { n / 2 } }
    /// let pool = MathProxy::new().pool(2).spawn()?;
    /// pool.halve(8)?;
    /// let workers = pool.handle().workers();
    /// assert!(workers.iter().map(|worker| &worker.name).eq(["Math-0", "Math-1"]));
    /// assert_eq!(workers.iter().map(|worker| worker.calls).sum::<u64>(), 1);
    /// # Ok::<(), procworker::Error>(())
    /// ```
    #[must_use]
    pub fn workers(&self) -> Vec<WorkerStats> {
        static WORKERS: Method = Method::named("workers");
        self.hear_owner(&WORKERS, HandleRequest::Workers)
            .map_or_else(|| self.target.workers(), Result::unwrap_or_default)
    }

    /// Gives a [pool](crate::Spec::pool) this many workers from now on, and lifts its `grow_to`.
    ///
    /// It waits for no worker: new ones start in the background, and busy ones finish before they go.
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
        static RESIZE: Method = Method::named("resize");
        self.hear_owner(&RESIZE, HandleRequest::Resize(workers))
            .unwrap_or_else(|| self.target.resize(workers))
    }

    /// Tells of failures that no caller has heard of. It waits for no worker.
    ///
    /// # Errors
    /// Once each, oldest first: the failure of a detached call, and a crash that no call reported.
    /// Up to 1,024 are kept. After those, for as long as the worker stays dead, what killed it.
    /// A kill, a shutdown or a cancelled call that did not run is no failure. A pool counts as dead
    /// while none of its workers can start.
    pub fn watch(&self) -> Result<()> {
        static WATCH: Method = Method::named("watch");
        self.target.watch()?;
        self.hear_owner(&WATCH, HandleRequest::Watch).unwrap_or(Ok(()))
    }

    /// Kills it and the processes it started, and returns once it is gone.
    ///
    /// Its calls get `Stopped`, and no policy restarts it. A thread is abandoned instead.
    pub fn kill(&self) {
        let gone = self
            .ask_owner(&STOP, HandleRequest::Kill)
            .map_or_else(|| self.target.kill(), Pending::empty);
        gone.wait(Duration::MAX);
    }

    /// [Saves its state](crate::Spec::save_every) now, after the calls that have been sent so far.
    ///
    /// The request waits in the queue as a call does, under the spec's time limit, and can fail as
    /// one does. It fails with `Config` if the worker's type saves no state.
    ///
    /// ```
    /// # use procworker::{Restart, worker};
    /// # #[worker] struct Sim(u64);
    /// # #[worker] impl Sim {
    /// #     pub fn new() -> Self { Self(0) }
    /// #     pub fn step(&mut self) -> u64 { self.0 += 1; self.0 }
    /// #     pub fn crash(&mut self) { std::process::exit(1) }
    /// #     #[worker(save)] fn save(&self) -> u64 { self.0 }
    /// #     #[worker(restore)] fn restore(&mut self, steps: u64) { self.0 = steps }
    /// # }
    /// let sim = SimProxy::new().restart(Restart::on_crash()).save_every(std::time::Duration::MAX).spawn()?;
    /// sim.step()?;
    /// sim.handle().save().recv()?;
    /// assert!(!sim.crash().unwrap_err().state_lost());
    /// assert_eq!(sim.step()?, 2);
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn save(&self) -> Pending<()> {
        self.ask_owner(&SAVE, HandleRequest::Save(self.limit))
            .map_or_else(|| self.target.save(self.limit), Pending::empty)
    }

    /// Builds it anew from its spec, also after a death or a shutdown, and waits for that.
    ///
    /// A saved state is dropped, so this is the way out of a bad one. A standby and a template are built
    /// anew too.
    ///
    /// An idle worker is shut down first, so its `Drop` runs. A busy one is killed, and its calls
    /// get `Stopped`; call [`shutdown`](Self::shutdown) first to let them finish. The restart
    /// policy's count begins again.
    ///
    /// # Errors
    /// As [`Spec::spawn`](crate::Spec::spawn). The worker is then dead, but a pool keeps trying.
    pub fn restart(&self) -> Result<()> {
        self.ask_owner(&RESTART, HandleRequest::Restart)
            .map_or_else(|| self.target.restart(), Pending::empty)
            .recv()
    }

    /// Replaces each of its workers in turn, at the cost of no call, and starts one that is down.
    ///
    /// A saved state is kept. A lone worker that saves none first runs the calls that were sent before,
    /// and the next is empty. A pool replaces a few workers at a time, and keeps one serving. With a
    /// [`standby`](crate::Spec::standby), each new worker is built before the old one ends. A
    /// [`template`](crate::Spec::template) is built anew, and the new workers are forks of that.
    ///
    /// The outcome comes once all are replaced. It is the error of the first that fails to start, which
    /// is tried again all the same, or of a save that fails. It is `Busy` for a lone worker that is
    /// pinned, or has given out the proxy of a worker that it spawned. In a pool, such a worker takes no
    /// more calls, and lives on beside its replacement until those are dropped.
    ///
    /// ```
    /// # #[procworker::worker] struct Math;
    /// # #[procworker::worker] impl Math { pub fn new() -> Self { Self } pub fn halve(&self, n: u32) -> u32 { n / 2 } }
    /// let pool = MathProxy::new().pool(2).spawn()?;
    /// let calls = [8, 6, 4].map(|n| pool.send().halve(n));
    /// pool.handle().reload().recv()?;
    /// assert_eq!(procworker::recv_all(calls)?, [4, 3, 2]);
    /// assert_eq!(pool.handle().stats().recycled, 2);
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn reload(&self) -> Pending<()> {
        self.ask_owner(&RELOAD, HandleRequest::Reload)
            .map_or_else(|| self.target.reload(), Pending::empty)
    }

    /// How many times it has been restarted: on request, by a policy, or as planned.
    #[must_use]
    pub fn restarts(&self) -> u32 {
        self.status().restarts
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
        self.ask_owner(&STOP, HandleRequest::Stop(grace))
            .map_or_else(|| self.target.stop(grace), Pending::empty)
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
        self.hear_owner(&STACK_TRACE, HandleRequest::StackTrace)
            .unwrap_or_else(|| self.target.stack_trace())
    }

    /// What it has printed so far, over all its restarts, if its [`Output`](crate::Output) collects.
    ///
    /// The newest 8 MiB are kept. If there was more, the first line says how many were dropped.
    #[must_use]
    pub fn output(&self) -> Vec<Line> {
        static OUTPUT: Method = Method::named("output");
        self.hear_owner(&OUTPUT, HandleRequest::Output)
            .map_or_else(|| Target::output([&self.target]), Result::unwrap_or_default)
    }

    /// Passes `order` on, if it is another process that owns the worker.
    fn ask_owner(&self, method: &'static Method, order: HandleRequest) -> Option<Ticket> {
        self.controller().borrowed.as_ref()?;
        Some(Ticket::ask_owner(self.target.core().clone(), method, self.target.object_id(), &order))
    }

    /// As [`Self::ask_owner`], and it waits for the answer.
    fn hear_owner<T: Message>(
        &self,
        method: &'static Method,
        order: HandleRequest,
    ) -> Option<Result<T>> {
        self.ask_owner(method, order).map(|ticket| Pending::decoding(ticket).recv())
    }

    /// As [`Self::ask_owner`], for an `order` that is answered with a loan.
    pub(super) fn ask_owner_for_handle(
        &self,
        method: &'static Method,
        order: HandleRequest,
    ) -> Option<Pending<Self>>
    where
        W: 'static,
    {
        let limit = self.limit;
        Some(Pending::with(self.ask_owner(method, order)?, move |ticket, packet| {
            Ok(Self::new(ticket.decode::<Passed>(packet)?.into_any_target()?, limit))
        }))
    }

    fn status(&self) -> Status {
        static STATS: Method = Method::named("stats");
        self.hear_owner(&STATS, HandleRequest::Status)
            .map_or_else(|| self.target.status(), Result::unwrap_or_default)
    }

    /// A handle that is tied to one life of one worker.
    pub(super) fn pin(&self) -> Pending<Self>
    where
        W: 'static,
    {
        let limit = self.limit;
        let is_tied = self.target.import().is_some();
        if !is_tied && let Some(pinned) = self.ask_owner_for_handle(&PINNED, HandleRequest::Pin) {
            return pinned;
        }
        let (target, granted) = self.target.pinned();
        granted.map(move |()| Self::new(target.granted(), limit))
    }
}

impl<W: ?Sized> Clone for Handle<W> {
    fn clone(&self) -> Self {
        Self::new(self.target.clone(), self.limit)
    }
}

impl<W: ?Sized> Drop for Handle<W> {
    /// A holder may be gone before its loan is. This is then the last handle to all appearances, so
    /// it must be the one that shuts the worker down.
    #[inline]
    fn drop(&mut self) {
        let controller = &self.target.controller;
        let may_be_last = (2..=1 + controller.loans.len()).contains(&Arc::strong_count(controller));
        if may_be_last && !controller.is_inherited() && !on_monitor_thread() {
            controller.loans.collect();
        }
    }
}

impl<W: ?Sized> fmt::Debug for Handle<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("Handle");
        shown.field("name", &self.name());
        match self.controller().borrowed {
            // Only the owner knows the pid, and printing must not wait for that.
            Some(_) => shown.finish_non_exhaustive(),
            None => shown.field("pid", &self.pid()).finish(),
        }
    }
}
