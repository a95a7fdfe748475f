//! The options of a spec that make it fit for a server: a pool, a bounded queue, and events.

use super::spec::Spec;
use crate::service::{Event, Growth, Observer, Recycle};
use std::sync::Arc;
use std::time::Duration;

impl<W: ?Sized> Spec<W> {
    /// Runs this many workers behind one proxy, with one queue of calls.
    ///
    /// Calls begin in the order sent, each on a worker that is free. A crash fails only the call
    /// that was running, and the worker is replaced whatever the [`restart`](Self::restart) policy.
    /// Only failed starts count against that policy's limit. While no worker can start, calls fail
    /// with that cause and the pool keeps trying. Without an [observer](Self::on_event), each crash
    /// is logged as a warning.
    ///
    /// A call that a dying worker had not begun goes to another. If that happens to it 17 times more than
    /// there are workers, it fails with the last crash. A worker that died while idle is replaced after the
    /// policy's backoff. A worker counts as unable to start once it has used up the policy's limit, or has
    /// been failing for a second.
    ///
    /// The workers are named `Parser-0`, `Parser-1` and so on. They are interchangeable, so a call
    /// cannot rely on the state that another has left, unless both are [pinned](crate::Handle::pinned).
    ///
    /// A spawn fails with `Config` for no workers, for a type that saves its state, and in a
    /// [`Supervisor`](crate::Supervisor).
    ///
    /// ```
    /// use procworker::worker;
    ///
    /// #[worker]
    /// struct Parser;
    ///
    /// #[worker]
    /// impl Parser {
    ///     pub fn new() -> Self { Self }
    ///     pub fn parse(&self, text: &str) -> u32 { text.parse().unwrap_or_else(|_| std::process::exit(1)) }
    /// }
    ///
    /// let parser = ParserProxy::new().pool(2).max_queue(64).spawn()?;
    /// let calls = ["1", "x", "3"].map(|text| parser.send().parse(text));
    /// assert_eq!(calls.map(|call| call.recv().ok()), [Some(1), None, Some(3)]);
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn pool(self, workers: usize) -> Self {
        self.with(|options| options.service.pool = Some(workers))
    }

    /// Lets a [`pool`](Self::pool) grow to `most` workers while calls wait. Those beyond its size
    /// are shut down once they have been `idle` for that long, or up to an eighth longer.
    ///
    /// A spawn fails with `Config` without a pool, or if `most` is below its size.
    ///
    /// ```
    /// # #[procworker::worker] struct Desk;
    /// # #[procworker::worker] impl Desk { pub fn new() -> Self { Self } pub fn hang(&self) { loop { std::thread::park() } } pub fn ping(&self) {} }
    /// # use {procworker::ErrorKind, std::time::Duration};
    /// let desks = DeskProxy::new().pool(1).grow_to(2, Duration::from_secs(60)).spawn()?;
    /// desks.send().hang().detach();
    /// desks.ping()?;
    /// assert_eq!(desks.handle().stats().workers, 2);
    /// desks.handle().kill();
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn grow_to(self, most: usize, idle: Duration) -> Self {
        self.with(|options| options.service.growth = Some(Growth { most, idle }))
    }

    /// Lets this many calls wait for their turn, and fails any more at once with `Busy`.
    ///
    /// A `send` then never blocks: while 64 MiB of arguments wait, it gives `Busy` too. The default
    /// is no bound. A call that waits for a restart counts. One that is running does not, and nor does
    /// one for which a pool can still [grow](Self::grow_to).
    ///
    /// ```
    /// use procworker::{ErrorKind, Receiver, channel, worker};
    ///
    /// #[worker]
    /// struct Desk;
    ///
    /// #[worker]
    /// impl Desk {
    ///     pub fn new() -> Self { Self }
    ///     pub fn wait(&self, until: Receiver<()>) { _ = until.recv() }
    ///     pub fn ping(&self) {}
    /// }
    ///
    /// let desk = DeskProxy::new().max_queue(1).spawn()?;
    /// let (done, until) = channel()?;
    /// let _running = desk.send().wait(until);
    /// let waiting = desk.send().ping();
    /// assert_eq!(desk.ping().unwrap_err().kind(), ErrorKind::Busy);
    /// done.send(())?;
    /// waiting.recv()?;
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn max_queue(self, calls: usize) -> Self {
        self.with(|options| options.service.bounds.max_queue = Some(calls))
    }

    /// Fails a call with `Busy` if it has not begun within `limit` of being sent. It then never runs.
    ///
    /// ```
    /// # #[procworker::worker] struct Desk;
    /// # #[procworker::worker] impl Desk { pub fn new() -> Self { Self } pub fn hang(&self) { loop { std::thread::park() } } pub fn ping(&self) {} }
    /// # use {procworker::ErrorKind, std::time::Duration};
    /// let desk = DeskProxy::new().queue_timeout(Duration::from_secs(1)).spawn()?;
    /// desk.send().hang().detach();
    /// assert_eq!(desk.ping().unwrap_err().kind(), ErrorKind::Busy);
    /// desk.handle().kill();
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn queue_timeout(self, limit: Duration) -> Self {
        self.with(|options| options.service.bounds.queue_timeout = Some(limit))
    }

    /// Kills a worker whose call has not returned within `limit` of being
    /// [cancelled](crate::Pending::cancel). By default it is never killed for that.
    ///
    /// The call gets `Cancelled` with `may_have_run()`. In all else this is a crash like an overrun.
    ///
    /// ```
    /// # #[procworker::worker] struct Desk;
    /// # #[procworker::worker] impl Desk { pub fn new() -> Self { Self } pub fn hang(&self) { loop { std::thread::park() } } pub fn ping(&self) {} }
    /// # use {procworker::ErrorKind, std::time::Duration};
    /// let desk = DeskProxy::new().cancel_grace(Duration::from_millis(10)).spawn()?;
    /// let call = desk.send().hang();
    /// call.cancel();
    /// assert_eq!(call.recv().unwrap_err().kind(), ErrorKind::Cancelled);
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn cancel_grace(self, limit: Duration) -> Self {
        self.with(|options| options.service.bounds.cancel_grace = Some(limit))
    }

    /// Replaces the workers of a [`pool`](Self::pool), or one that [saves its
    /// state](Self::save_every), by this rule. See [`Recycle`].
    ///
    /// A spawn fails with `Config` for any other worker, and for a count or an age of zero. A rule
    /// with no condition replaces nothing.
    pub fn recycle(self, when: Recycle) -> Self {
        self.with(|options| {
            options.service.recycle = Some(when);
            options.launch.settings.recycle_above = when.memory;
        })
    }

    /// Calls `observer` with each start, crash and stop, in place of any set before.
    ///
    /// It gets each worker's events in order, on a background thread. So it may block or panic,
    /// and delays nothing but its later events; nor does a shutdown wait for it. So a program that
    /// must log the last events before it exits has to wait for them itself. If more than 65,536 events
    /// wait, the oldest are dropped.
    ///
    /// The observer does not count as hearing of a crash, which a call or `watch` still reports.
    ///
    /// ```
    /// use procworker::{EventKind, Task};
    ///
    /// let (sender, events) = std::sync::mpsc::channel();
    /// let task = Task::<()>::new((), |()| std::process::exit(3));
    /// let _task = task.on_event(move |event| _ = sender.send(event.clone())).spawn()?;
    /// assert!(matches!(events.recv().unwrap().kind, EventKind::Started));
    /// let crash = events.recv().unwrap();
    /// assert!(matches!(crash.kind, EventKind::Crashed(error) if error.exit_code() == Some(3)));
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn on_event(self, observer: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        let observer = Observer { callback: Arc::new(observer), wants: |_| true };
        self.with(|options| options.service.observer = Some(observer))
    }
}
