//! A group of workers of one type, started, called and stopped together.

use super::batch::Batch;
use super::crashes::{GroupPolicy, OnCrash};
use super::fan_out::{All, SendAll};
use super::map::{Ordered, Unordered};
use crate::api::{Handle, Pending, Proxy, Spec, View, Worker};
use crate::controller::Controller;
use crate::error::Result;
use std::ops::Deref;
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
    policy: GroupPolicy,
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

    /// [`spawn`](Self::spawn) for async code. It launches the workers at once, as [`Spec::start`]
    /// does, and the future waits for their constructors.
    ///
    /// # Errors
    /// As `spawn`.
    pub fn start<S: IntoIterator<Item = Spec<W>>>(
        specs: S,
    ) -> impl Future<Output = Result<Self>> + Send + use<W, S> {
        let (group, started) = Self::launch(specs);
        async move {
            let Err(error) = started.await else { return Ok(group) };
            // The workers are awaited here, so that dropping the group does not block the executor.
            group.each(Handle::retire).await?;
            Err(error)
        }
    }

    fn launch(specs: impl IntoIterator<Item = Spec<W>>) -> (Self, Batch<()>) {
        let mut group = Self { proxies: Vec::new(), policy: GroupPolicy::default() };
        let mut started = Batch::new();
        for spec in specs {
            let (handle, constructor) = group.numbered(spec).launch();
            group.proxies.push(W::Proxy::from_handle(handle));
            started.push(constructor);
        }
        (group, started)
    }

    /// Gives `spec` the name and the index of the group's next worker.
    fn numbered(&self, mut spec: Spec<W>) -> Spec<W> {
        if spec.options.service.pool.is_some() {
            spec.refuse("a `Supervisor` takes no `pool`; use one or the other");
        }
        spec.options.index = self.len();
        let name = format!("{}-{}", spec.options.launch.name, self.len());
        spec.name(name)
    }

    /// Starts one more worker, and gives its index.
    ///
    /// # Errors
    /// As [`Spec::spawn`]. The group is then unchanged.
    pub fn add(&mut self, spec: Spec<W>) -> Result<usize> {
        self.proxies.push(self.numbered(spec).spawn()?);
        if self.policy.on_crash != OnCrash::Isolate {
            self.policy.link(self.controllers());
        }
        Ok(self.len() - 1)
    }

    /// Sets what a crash does to the rest of the group, from now on.
    #[must_use = "this gives the supervisor back, and dropping it stops the workers"]
    pub fn on_crash(mut self, what: OnCrash) -> Self {
        self.policy.on_crash = what;
        self.policy.link(self.controllers());
        self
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

    /// Works through `items`: `call` sends each item to a free worker, and the outcomes come in
    /// input order.
    ///
    /// A worker has one item at a time, and gets none before it has finished the calls that it had
    /// when the map began. Items are read only as the outcomes are: at most 256 for each worker
    /// ahead of them, and none while 64 MiB of outcomes wait. So the input may be endless.
    ///
    /// A crash costs only the item that caused it. The worker is replaced whatever its policy, only
    /// failed starts count against its restart limit, and an item that never ran goes to another
    /// worker, while [`watch`](Self::watch) tells of that crash. Once no worker can be started, the
    /// remaining items get that error. But an [`OnCrash`] other than `Isolate` spreads a crash
    /// here as anywhere.
    ///
    /// A worker that saves its state keeps an item that it had not begun for its next life, and a
    /// death between two items counts against its limit.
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
        Ordered::new(Unordered::new(&self.proxies, &self.policy, items.into_iter(), call))
    }

    /// As [`map`](Self::map), but each outcome comes as soon as it is ready, with its item's index.
    pub fn map_unordered<I: IntoIterator<Item: Clone>, T: 'static>(
        &self,
        items: I,
        call: impl FnMut(&W::Proxy, I::Item) -> Pending<T>,
    ) -> impl Iterator<Item = (usize, Result<T>)> {
        let mut map = Unordered::new(&self.proxies, &self.policy, items.into_iter(), call);
        std::iter::from_fn(move || map.next_before(usize::MAX))
    }

    /// [`Handle::watch`](crate::Handle::watch) for the whole group.
    ///
    /// # Errors
    /// A failure of any worker that nobody has heard of, or else why the first dead one is dead.
    pub fn watch(&self) -> Result<()> {
        Controller::watch(self.controllers())
    }

    /// [Restarts](crate::Handle::restart) all workers side by side, also after a shutdown.
    ///
    /// # Errors
    /// The first failure to start, once all have been tried.
    pub fn restart(&self) -> Result<()> {
        self.each(Handle::begin_restart).recv_each().into_iter().collect()
    }

    /// [Shuts down](crate::Handle::shutdown) all workers side by side, with one grace for all.
    ///
    /// The error of the first worker that had to be forced or failed on the way, once all are gone.
    pub fn shutdown(&self, grace: Duration) -> Result<()> {
        self.stop(grace).recv_each().into_iter().collect()
    }

    /// Begins a [`shutdown`](Self::shutdown), without blocking. Each worker has its slot.
    pub fn stop(&self, grace: Duration) -> Batch<()> {
        self.each(|worker| worker.stop(grace))
    }

    fn each(&self, ask: impl Fn(&Handle<W>) -> Pending<()>) -> Batch<()> {
        self.iter().map(|proxy| ask(proxy.handle())).collect()
    }

    fn controllers(&self) -> impl Iterator<Item = &Controller> + Clone {
        self.iter().map(|proxy| proxy.handle().controller())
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
        // All shutdowns begin before the first proxy is dropped, so that they run side by side.
        for proxy in &self.proxies {
            proxy.handle().begin_release();
        }
    }
}

impl<W: Worker + ?Sized> fmt::Debug for Supervisor<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Supervisor")
            .field("workers", &self.proxies)
            .field("on_crash", &self.policy.on_crash)
            .finish()
    }
}
