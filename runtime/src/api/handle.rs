//! Control over one worker, apart from its methods.

use super::pending::Pending;
use crate::controller::{Controller, Owner, PINNED, RELOAD, RESTART, STACK_TRACE, STOP, Target};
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
/// [pinned](Self::pinned) proxy on its one life. The handle of an [`object`](crate::object) acts on the
/// whole process that the object lives in, so to end only the object, drop its proxy.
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

    /// Begins the shutdown that dropping this handle would, if it is the last. So many workers can
    /// end side by side.
    pub(crate) fn begin_release(&self) {
        if Arc::strong_count(&self.target.controller) == 1 && !self.controller().is_inherited() {
            self.retire().detach();
        }
    }

    /// Begins the shutdown that dropping the last handle calls for. The outcome is never an error.
    pub(crate) fn retire(&self) -> Pending<()> {
        Pending::empty(self.controller().retire())
    }

    /// Begins a [`kill`](Self::kill), without blocking.
    pub(crate) fn begin_kill(&self) -> Pending<()> {
        self.order(&STOP, &HandleRequest::Kill, Owner::kill)
    }

    /// Begins a [`restart`](Self::restart), without blocking.
    pub(crate) fn begin_restart(&self) -> Pending<()> {
        self.order(&RESTART, &HandleRequest::Restart, Owner::restart)
    }

    /// The name that the worker's errors and output carry.
    #[must_use]
    pub fn name(&self) -> &str {
        &self.controller().options().launch.name
    }

    /// The id of the worker's process. `None` in a thread, on another host, while no process runs,
    /// or for a pool. A [pinned](Self::pinned) proxy has that of its one life.
    #[must_use]
    pub fn pid(&self) -> Option<u32> {
        self.status().pid
    }

    /// Whether the worker is starting or running, as far as is known.
    #[must_use]
    pub fn is_alive(&self) -> bool {
        self.status().is_alive
    }

    /// How many workers and calls there are now, and how many calls and crashes there have been.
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

    /// Each process or thread behind this handle, a standby included, with what it uses of the
    /// machine.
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
        self.ask(&WORKERS, &HandleRequest::Workers, |owner| Ok(owner.workers())).unwrap_or_default()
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
        self.ask(&RESIZE, &HandleRequest::Resize(workers), |owner| owner.resize(workers))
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
        // A holder has failures of its own, such as the death of the owner, and these come first.
        Owner(&self.target).watch()?;
        self.ask(&WATCH, &HandleRequest::Watch, |_| Ok(()))
    }

    /// Kills the worker and the processes that it started, and returns once it is gone.
    ///
    /// Its calls get `Stopped`, and no policy restarts it. A thread is abandoned instead.
    pub fn kill(&self) {
        self.begin_kill().wait(Duration::MAX);
    }

    /// [Saves the worker's state](crate::Spec::save_every) now, after the calls that have been sent
    /// so far.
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
        self.order(&SAVE, &HandleRequest::Save(self.limit), |owner| owner.save(self.limit))
    }

    /// Builds the worker anew from its spec, also after a death or a shutdown, and waits for that.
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
        self.begin_restart().recv()
    }

    /// Replaces each worker in turn, at the cost of no call, and starts one that is down.
    ///
    /// A saved state is kept. A lone worker that saves none first runs the calls that were sent before,
    /// and the next is empty. A pool replaces a few workers at a time, and keeps one serving. With a
    /// [`standby`](crate::Spec::standby), each new worker is built before the old one ends. A
    /// [`template`](crate::Spec::template) is built anew, and the new workers are forks of that.
    ///
    /// The outcome comes once all are replaced. It is the error of the first that fails to start, which
    /// is tried again all the same, or of a save that fails. It is `Busy` for a lone worker that is
    /// pinned, or has given out an object or the proxy of a worker that it spawned. In a pool, such a worker
    /// takes no more calls, and lives on beside its replacement until those are dropped.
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
        self.order(&RELOAD, &HandleRequest::Reload, Owner::reload)
    }

    /// How many times the worker has been restarted: on request, by a policy, or as planned.
    #[must_use]
    pub fn restarts(&self) -> u32 {
        self.status().restarts
    }

    /// Lets the worker finish its queued calls and run its `Drop`, and returns once it is gone.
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
        self.order(&STOP, &HandleRequest::Stop(grace), |owner| owner.stop(grace))
    }

    /// Where the worker's main thread is now, with symbols.
    ///
    /// On Unix it is asked by SIGURG, so a blocking call in C code may return `EINTR`. Except on
    /// Linux, do not ask while it may be loading a library, which can deadlock the worker.
    ///
    /// # Errors
    /// `Timeout` if it is frozen or blocks the signal, or gives no stack within 2 s. A remote worker
    /// has 30 s. `Config` in a thread, and otherwise why it is not running.
    pub fn stack_trace(&self) -> Result<String> {
        self.ask(&STACK_TRACE, &HandleRequest::StackTrace, Owner::stack_trace)
    }

    /// What the worker has printed so far, over all its restarts, if its [`Output`](crate::Output)
    /// collects.
    ///
    /// The newest 8 MiB are kept. If there was more, the first line says how many were dropped.
    #[must_use]
    pub fn output(&self) -> Vec<Line> {
        static OUTPUT: Method = Method::named("output");
        self.ask(&OUTPUT, &HandleRequest::Output, |owner| Ok(owner.output())).unwrap_or_default()
    }

    fn status(&self) -> Status {
        static STATS: Method = Method::named("stats");
        self.ask(&STATS, &HandleRequest::Status, |owner| Ok(owner.status())).unwrap_or_default()
    }

    /// A handle that is tied to one life of one worker.
    pub(super) fn pin(&self) -> Pending<Self>
    where
        W: 'static,
    {
        // An object is tied to its life already, so its holder need not ask the owner.
        if self.controller().is_borrowed && self.target.import().is_none() {
            return self.ask_for_loan(&PINNED, &HandleRequest::Pin);
        }
        let limit = self.limit;
        let (target, granted) = Owner(&self.target).pin();
        Pending::empty(granted).map(move |()| Self::new(target.granted(), limit))
    }

    /// Begins an operation: by running `here` if this process owns the worker, and otherwise by sending
    /// `request` to the process that does.
    fn order<'a>(
        &'a self,
        method: &'static Method,
        request: &HandleRequest,
        here: impl FnOnce(Owner<'a>) -> Ticket,
    ) -> Pending<()> {
        if self.controller().is_borrowed {
            Pending::empty(self.send_to_owner(method, request))
        } else {
            Pending::empty(here(Owner(&self.target)))
        }
    }

    /// As [`Self::order`], for an operation that gives a value. It waits for the owner's answer.
    fn ask<'a, T: Message>(
        &'a self,
        method: &'static Method,
        request: &HandleRequest,
        here: impl FnOnce(Owner<'a>) -> Result<T>,
    ) -> Result<T> {
        if self.controller().is_borrowed {
            Pending::decoding(self.send_to_owner(method, request)).recv()
        } else {
            here(Owner(&self.target))
        }
    }

    /// Sends the owner a `request` that it answers with a new loan, and gives the handle of that.
    pub(super) fn ask_for_loan(
        &self,
        method: &'static Method,
        request: &HandleRequest,
    ) -> Pending<Self>
    where
        W: 'static,
    {
        let limit = self.limit;
        Pending::with(self.send_to_owner(method, request), move |ticket, packet| {
            let passed: Passed = ticket.decode(packet)?;
            Ok(Self::new(passed.into_any_target()?, limit))
        })
    }

    fn send_to_owner(&self, method: &'static Method, request: &HandleRequest) -> Ticket {
        Ticket::ask_owner(self.target.core().clone(), method, self.target.object_id(), request)
    }
}

impl<W: ?Sized> Clone for Handle<W> {
    fn clone(&self) -> Self {
        Self::new(self.target.clone(), self.limit)
    }
}

impl<W: ?Sized> Drop for Handle<W> {
    /// A loan holds the controller for a moment after its last holder has gone. To the user this
    /// handle is then the last, and its drop has to shut the worker down. So it first waits for
    /// such loans to end.
    #[inline]
    fn drop(&mut self) {
        let controller = &self.target.controller;
        // True if all other references, of which there is at least one, could belong to loans.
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
        if self.controller().is_borrowed {
            // Only the owner knows the pid, and printing must not wait for its answer.
            return shown.finish_non_exhaustive();
        }
        shown.field("pid", &self.pid()).finish()
    }
}
