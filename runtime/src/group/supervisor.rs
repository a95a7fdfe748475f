//! A group of workers of one type, started, called and stopped together.

use super::Batch;
use super::fan_out::{All, SendAll};
use super::pool::{Ordered, Pool};
use crate::call::{Core, Pending, Proxy, Spec, Spread, Ticket, View, Worker};
use crate::error::Result;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, slice};

/// Owns a group of workers, and derefs to their proxies.
///
/// Each is named after its spec and its index: `Env-0`, `Env-1`, and so on. Dropping the supervisor
/// shuts them down side by side, but for any whose proxy has been cloned and is still held.
///
/// ```
/// use procworker::{Supervisor, worker};
///
/// #[worker]
/// struct Env { #[worker(get)] position: i32 }
///
/// #[worker]
/// impl Env {
///     pub fn new(position: i32) -> Self { Self { position } }
///     pub fn step(&mut self, by: i32) -> i32 { self.position += by; self.position }
/// }
///
/// let envs = Supervisor::spawn([0, 10, 20].map(EnvProxy::new))?;
/// assert_eq!(envs.all().step(1)?, [1, 11, 21]);
/// envs[2].step(5)?;
/// assert_eq!(envs.send_all().position().recv_all()?, [1, 11, 26]);
/// assert_eq!(envs[2].handle().name(), "Env-2");
/// # Ok::<(), procworker::Error>(())
/// ```
pub struct Supervisor<W: Worker + ?Sized> {
    proxies: Vec<W::Proxy>,
    on_crash: OnCrash,
}

/// What one worker's crash does to the rest of its [`Supervisor`].
///
/// The others end as in [`Handle::restart`](crate::Handle::restart): an idle one is shut down, a
/// busy one is killed and its calls get `Stopped`.
///
/// ```
/// use procworker::{OnCrash, Supervisor, worker};
///
/// #[worker]
/// struct Rank(u32);
///
/// #[worker]
/// impl Rank {
///     pub fn new() -> Self { Self(0) }
///     pub fn step(&mut self) -> u32 { self.0 += 1; self.0 }
///     pub fn crash(&self) { std::process::exit(1) }
/// }
///
/// let ranks = Supervisor::spawn(vec![RankProxy::new(); 2])?.on_crash(OnCrash::RestartAll);
/// ranks.all().step()?;
/// ranks[0].crash().unwrap_err();
/// assert_eq!(ranks.all().step()?, [1, 1]);
/// # Ok::<(), procworker::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OnCrash {
    /// Nothing. The worker follows its own restart policy.
    #[default]
    Isolate,
    /// All are restarted, and whoever hears of the crash has heard of that too. Past the crashed
    /// worker's restart limit, or the default one if it has no policy, all are stopped.
    RestartAll,
    /// All are stopped, whatever their policies.
    StopAll,
}

impl<W: Worker + ?Sized> Supervisor<W> {
    /// Starts the workers side by side, and returns once all constructors have.
    ///
    /// # Errors
    /// The first failure to start, as in [`Spec::spawn`]. No worker is left then.
    pub fn spawn(specs: impl IntoIterator<Item = Spec<W>>) -> Result<Self> {
        let (group, started) = Self::launch(specs);
        started.recv_all().map(|_| group)
    }

    /// [`spawn`](Self::spawn) for async code. The workers begin to start at once.
    ///
    /// # Errors
    /// As `spawn`.
    pub fn start<S: IntoIterator<Item = Spec<W>>>(
        specs: S,
    ) -> impl Future<Output = Result<Self>> + Send + use<W, S> {
        let (group, started) = Self::launch(specs);
        async move {
            let Err(error) = started.await else { return Ok(group) };
            // Waiting here keeps the drop from blocking.
            group.each(Core::retire).await?;
            Err(error)
        }
    }

    fn launch(specs: impl IntoIterator<Item = Spec<W>>) -> (Self, Batch<()>) {
        let mut group = Self { proxies: Vec::new(), on_crash: OnCrash::Isolate };
        let mut started = Batch::new();
        for spec in specs {
            let (handle, constructor) = group.enlist(spec).launch();
            group.proxies.push(W::Proxy::from_handle(handle));
            started.push(constructor);
        }
        (group, started)
    }

    fn enlist(&self, mut spec: Spec<W>) -> Spec<W> {
        spec.options.index = self.len();
        let name = format!("{}-{}", spec.options.plan.name, self.len());
        spec.name(name)
    }

    /// Starts one more worker, and gives its index.
    ///
    /// # Errors
    /// As [`Spec::spawn`]. The group is then unchanged.
    pub fn add(&mut self, spec: Spec<W>) -> Result<usize> {
        self.proxies.push(self.enlist(spec).spawn()?);
        if self.on_crash != OnCrash::Isolate {
            self.link();
        }
        Ok(self.len() - 1)
    }

    /// Sets what a crash does to the rest of the group, from now on.
    #[must_use = "this gives the supervisor back, and dropping it stops the workers"]
    pub fn on_crash(mut self, what: OnCrash) -> Self {
        self.on_crash = what;
        self.link();
        self
    }

    fn link(&self) {
        let spread = match self.on_crash {
            OnCrash::Isolate => Spread::None,
            OnCrash::RestartAll => Spread::Restart,
            OnCrash::StopAll => Spread::Stop,
        };
        let group: Arc<[_]> = self.cores().map(Arc::downgrade).collect();
        self.cores().for_each(|core| core.join_group(spread, group.clone()));
    }

    /// Has the proxy's methods and getters. Each calls all workers, and gives `Result<Vec<T>>` in
    /// worker order as [`Batch::recv_all`] does.
    #[must_use = "this sends nothing until a method is called on it"]
    pub fn all(&self) -> View<W, All<'_, W::Proxy>> {
        W::view(All(&self.proxies))
    }

    /// As [`all`](Self::all), but each gives a [`Batch`] instead of blocking.
    #[must_use = "this sends nothing until a method is called on it"]
    pub fn send_all(&self) -> View<W, SendAll<'_, W::Proxy>> {
        W::view(SendAll(&self.proxies))
    }

    /// Uses the group as a pool: `call` sends each item to a free worker, and the outcomes come in
    /// input order.
    ///
    /// A worker has one item at a time. Items are read only as the outcomes are, and at most 256
    /// for each worker ahead of them, so the input may be endless.
    ///
    /// A crash costs only the item that caused it. The worker is replaced whatever its policy, only
    /// failed starts count against its restart limit, and an item that never ran goes to another
    /// worker, while [`watch`](Self::watch) tells of that crash. Once no worker can be started, the
    /// remaining items get that error. But an [`OnCrash`] other than `Isolate` spreads a crash
    /// here as anywhere.
    ///
    /// The iterator blocks, and an error does not name its item: `zip` the outcomes with the items.
    ///
    /// ```
    /// use procworker::{Supervisor, worker};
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
    /// let pool = Supervisor::spawn(vec![ParserProxy::new(); 2])?;
    /// let numbers = pool.map(["1", "x", "3"], |parser, text| parser.send().parse(text));
    /// assert_eq!(numbers.map(Result::ok).collect::<Vec<_>>(), [Some(1), None, Some(3)]);
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn map<I: IntoIterator<Item: Clone>, T: 'static>(
        &self,
        items: I,
        call: impl FnMut(&W::Proxy, I::Item) -> Pending<T>,
    ) -> impl Iterator<Item = Result<T>> {
        Ordered::new(Pool::new(&self.proxies, items.into_iter(), call))
    }

    /// As [`map`](Self::map), but each outcome comes as soon as it is ready, with its item's index.
    pub fn map_unordered<I: IntoIterator<Item: Clone>, T: 'static>(
        &self,
        items: I,
        call: impl FnMut(&W::Proxy, I::Item) -> Pending<T>,
    ) -> impl Iterator<Item = (usize, Result<T>)> {
        let mut pool = Pool::new(&self.proxies, items.into_iter(), call);
        std::iter::from_fn(move || pool.next_before(usize::MAX))
    }

    /// The worker with the fewest unanswered calls, for requests that come one by one, as a
    /// server's do. It never blocks.
    ///
    /// Calls that nobody waits for any more count too. A worker that is restarting is chosen only
    /// if none is running, and a dead one only if all are. Nothing is reserved, so two threads may
    /// choose the same one. Unlike [`map`](Self::map), this replaces no worker: give the specs a
    /// [`Restart`](crate::Restart) policy.
    ///
    /// # Panics
    /// If the group is empty.
    ///
    /// # Examples
    /// ```
    /// # #[procworker::worker] struct Math;
    /// # #[procworker::worker] impl Math { pub fn new() -> Self { Self } pub fn halve(&self, n: u32) -> u32 { n / 2 } }
    /// let pool = procworker::Supervisor::spawn(vec![MathProxy::new(); 2])?;
    /// pool[0].handle().kill();
    /// assert_eq!(pool.least_busy().halve(8)?, 4);
    /// # Ok::<(), procworker::Error>(())
    /// ```
    #[must_use]
    #[track_caller]
    pub fn least_busy(&self) -> &W::Proxy {
        let least = self.iter().min_by_key(|proxy| proxy.handle().load());
        least.expect("the group has no workers; give it a spec")
    }

    /// [`Handle::watch`](crate::Handle::watch) for the whole group.
    ///
    /// # Errors
    /// A failure of any worker that nobody has heard of, or else why the first dead one is dead.
    pub fn watch(&self) -> Result<()> {
        Core::watch(self.cores())
    }

    /// [Restarts](crate::Handle::restart) all workers side by side, also after a shutdown.
    ///
    /// # Errors
    /// The first failure to start, once all have been tried.
    pub fn restart(&self) -> Result<()> {
        self.each(Core::restart).recv_each().into_iter().collect()
    }

    /// [Shuts down](crate::Handle::shutdown) all workers side by side, with one grace for all.
    ///
    /// # Errors
    /// The first worker's that had to be forced or failed on the way, once all are gone.
    pub fn shutdown(&self, grace: Duration) -> Result<()> {
        self.stop(grace).recv_each().into_iter().collect()
    }

    /// Begins a [`shutdown`](Self::shutdown), without blocking. Each worker has its slot.
    pub fn stop(&self, grace: Duration) -> Batch<()> {
        self.each(|core| core.stop(grace))
    }

    fn each(&self, ask: impl Fn(&Arc<Core>) -> Ticket) -> Batch<()> {
        self.cores().map(ask).map(Pending::empty).collect()
    }

    fn cores(&self) -> impl Iterator<Item = &Arc<Core>> + Clone {
        self.iter().map(|proxy| proxy.handle().core())
    }
}

impl<W: Worker + ?Sized> Deref for Supervisor<W> {
    type Target = [W::Proxy];

    fn deref(&self) -> &[W::Proxy] {
        &self.proxies
    }
}

impl<'a, W: Worker + ?Sized> IntoIterator for &'a Supervisor<W> {
    type Item = &'a W::Proxy;
    type IntoIter = slice::Iter<'a, W::Proxy>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<W: Worker + ?Sized> Drop for Supervisor<W> {
    fn drop(&mut self) {
        self.iter().for_each(|proxy| proxy.handle().begin_release());
    }
}

impl<W: Worker + ?Sized> fmt::Debug for Supervisor<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { proxies, on_crash } = self;
        f.debug_struct("Supervisor").field("workers", proxies).field("on_crash", on_crash).finish()
    }
}
