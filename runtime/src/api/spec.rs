//! The recipe for a worker, with its options.

use super::handle::Handle;
use super::pending::Pending;
use super::setters::shared_setters;
use super::worker::{Dispatch, Proxy, Worker};
use crate::controller::{Controller, Target, Templates};
use crate::error::{Error, Result};
use crate::launch::{InThread, Source};
use crate::serve::{Recipe, host};
use crate::service::{Args, Options};
use crate::sys::Cpus;
use crate::wire::{self, Codec, Message, Method, Packet};
use serde::Serialize;
use std::convert::identity;
use std::fmt;
use std::marker::PhantomData;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// How to build and run a worker. Each spawn and each restart builds from it anew.
///
/// A generated constructor such as `EnvProxy::new(40)` gives one, and so do
/// [`from_fn`](Self::from_fn) and [`from_value`](Self::from_value).
///
/// ```
/// use procworker::{Restart, Spec, worker};
/// use std::time::Duration;
///
/// #[worker]
/// struct Greeter(String);
///
/// #[worker]
/// impl Greeter {
///     pub fn greet(&self) -> String { format!("{}, {}", self.0, std::env::var("WHO").unwrap()) }
/// }
///
/// let spec = Spec::from_fn("hello".to_string(), Greeter)
///     .name("greeter")
///     .env("WHO", "world")
///     .timeout(Duration::from_secs(60))
///     .restart(Restart::on_crash());
/// let one = spec.spawn()?;
/// let other = spec.start();
/// assert_eq!(one.greet()?, "hello, world");
/// assert_ne!(one.handle().pid(), other.recv()?.handle().pid());
/// # Ok::<(), procworker::Error>(())
/// ```
#[must_use = "nothing runs until `spawn` is called"]
pub struct Spec<W: ?Sized> {
    pub(crate) options: Options,
    pub(super) args: Args,
    /// Encodes the arguments in another codec, if they are those of a generated constructor.
    recode: Option<Recode>,
    worker: PhantomData<fn(&W)>,
}

/// Turns a packet of the first codec into one of the second.
type Recode = fn(Packet, Codec, Codec) -> Result<Packet>;

impl<W: Worker + ?Sized> Spec<W> {
    /// The spec of a generated constructor, whose arguments are an `A`. `args` may hold a borrow
    /// where `A` has the owned value.
    pub(crate) fn from_constructor<A: Message>(
        constructor: &'static Method,
        args: &impl Serialize,
    ) -> Self {
        let mut spec = Self::from_own_recipe(Self::generated_recipe(), args);
        if cfg!(feature = "net") {
            spec.recode = Some(|packet, from, to| {
                wire::encode(to, &wire::decode::<A>(from, packet)?, usize::MAX)
            });
        }
        spec.options.launch.constructor = Some(constructor);
        spec
    }

    /// Builds the worker by the generated constructor that the first request names.
    pub(crate) fn generated_recipe() -> Recipe {
        Recipe::new(identity::<()>, identity::<()>, |_, _, call| {
            host::<W::Executor, W>(
                || W::construct(call.method(), call),
                W::dispatch,
                W::after_fork(),
            )
        })
    }

    /// For a worker that is the `S` which `build` returns.
    pub(crate) fn from_builder<A: Message, S: 'static>(args: A, build: fn(A) -> S) -> Self
    where
        W: Dispatch<S>,
    {
        let recipe = Recipe::new(build, identity::<()>, |build, _, call| {
            host::<W::Executor, S>(
                || Ok(Box::new(build(call.args()?))),
                <W as Dispatch<S>>::dispatch,
                W::after_fork(),
            )
        });
        Self::from_own_recipe(recipe, &args)
    }

    fn from_own_recipe<A: Serialize + ?Sized>(recipe: Recipe, args: &A) -> Self {
        let options = Options::new(W::NAME, Source::Recipe(recipe), W::CODEC);
        Self::from_options(Options { methods: W::methods, ..options }, args)
    }

    /// Starts a worker, and returns once its constructor has.
    ///
    /// # Errors
    /// `Spawn` or `Config` if it cannot be started as specified. `Failed`, `Panicked`, `Died` or
    /// `Timeout` if its constructor does not give a value; no restart policy tries that again.
    pub fn spawn(&self) -> Result<W::Proxy> {
        self.start().recv()
    }

    /// Begins a [`spawn`](Self::spawn), without waiting for the constructor. It returns once the
    /// system has made the process.
    pub fn start(&self) -> Pending<W::Proxy> {
        let (handle, started) = self.launch();
        started.map(move |()| W::Proxy::from_handle(handle))
    }
}

impl<W: Worker> Spec<W> {
    /// Builds the worker by calling `build(args)` in it.
    ///
    /// `build` is a function, or a closure that captures nothing.
    pub fn from_fn<A: Message>(args: A, build: fn(A) -> W) -> Self {
        let recipe = Recipe::new(build, identity::<()>, |build, _, call| {
            host::<W::Executor, W>(
                || Ok(Box::new(build(call.args()?))),
                W::dispatch,
                W::after_fork(),
            )
        });
        Self::from_own_recipe(recipe, &args)
    }

    /// Gives each worker a copy of `value`.
    pub fn from_value(value: W) -> Self
    where
        W: Message,
    {
        Self::from_fn(value, identity)
    }
}

impl<W: ?Sized> Spec<W> {
    pub(crate) fn from_recipe<A: Serialize + ?Sized>(
        name: &str,
        recipe: Recipe,
        codec: Codec,
        args: &A,
    ) -> Self {
        Self::from_options(Options::new(name, Source::Recipe(recipe), codec), args)
    }

    /// If `args` cannot be encoded, each spawn fails with that error.
    pub(crate) fn from_options<A: Serialize + ?Sized>(options: Options, args: &A) -> Self {
        Self {
            args: wire::encode(options.launch.settings.codec, args, usize::MAX).map(Arc::new),
            options,
            recode: None,
            worker: PhantomData,
        }
    }

    /// Has all of the worker's messages use `codec`, the constructor's arguments included.
    #[cfg(feature = "net")]
    pub(crate) fn with_codec(mut self, codec: Codec) -> Self {
        let before = std::mem::replace(&mut self.options.launch.settings.codec, codec);
        // Only compact arguments need it, since the other codecs write the same bytes as each
        // other.
        if let Some(recode) = self.recode.filter(|_| before == Codec::Compact) {
            let recoded =
                self.args.and_then(|args| recode(Arc::unwrap_or_clone(args), before, codec));
            self.args = recoded.map(Arc::new);
        }
        self
    }

    /// Gives the handle at once, beside the wait for the constructor.
    pub(crate) fn launch(&self) -> (Handle<W>, Pending<()>) {
        let mut options = self.options.clone();
        Templates::install(&mut options);
        let (controller, started) = Controller::start(options, self.args.clone());
        (Handle::new(Target::new(controller), None), Pending::empty(started))
    }

    /// Makes every spawn fail with `Config`.
    pub(crate) fn refuse(&mut self, cause: impl Into<String>) {
        self.args = Err(Error::config(cause));
    }

    pub(crate) fn with(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(&mut self.options);
        self
    }

    shared_setters! {
        /// Names the worker in errors, in output and in `ps`. The default is the type's name.
        pub fn name;

        /// Sets a variable in the worker's process, beside those that it inherits from this one.
        pub fn env;

        /// Kills the worker if any call runs for longer than `limit`. The default is no limit.
        ///
        /// A call's time starts when it reaches the head of the queue, and runs whether or not
        /// anyone waits. `#[worker(timeout)]` and `with_timeout` outrank this.
        ///
        /// Time for which the program was suspended does not count, although a suspension of less than 300 ms
        /// may go unnoticed. If the limit runs out after the worker has had to wait for a slow logger or
        /// terminal, it starts once more, and the worker waits for those no more.
        pub fn timeout;

        /// Kills the worker if its constructor has not returned within `limit`. The default is 60 s.
        pub fn start_timeout;

        /// Sets what happens after a crash. The default is [`Restart::never`](crate::Restart::never).
        pub fn restart;

        /// Ends the worker once it uses more than `bytes` of memory. That is a crash, whose error
        /// has [`hit_memory_limit`](crate::Error::hit_memory_limit).
        ///
        /// The pages of its heap and stacks that it has touched count, in memory or in swap. Address
        /// space that is only reserved does not, nor do code, mapped files and shared buffers. Each
        /// process that it starts may use as much again. A message that is larger than the limit
        /// gives `TooLarge`.
        ///
        /// What the allocator keeps of freed memory counts too, and on Linux so do the page tables. If a
        /// process that it has started passes the limit, the worker is killed with all of them.
        pub fn memory_limit;

        /// Sets what becomes of the worker's stdout and stderr. The default is
        /// [`Output::Inherit`](crate::Output::Inherit).
        pub fn output;

        /// Sets whether the worker's `log` records go to this process's logger, and with the feature
        /// `tracing` its events to the subscriber. The default is true; a worker that installs its
        /// own logger needs false.
        ///
        /// The worker sends what passes this process's maximum level, and follows a change of it.
        ///
        /// A record keeps its level, target, place and key-value pairs, of which any but a number or a `bool`
        /// arrives as text. Its message gets `[name]: ` in front. It is safe from the worker's death once the
        /// macro has returned. A call that is running follows a new level about a second late. A slow or
        /// blocked logger is treated as a slow stdout is under `Output::Prefix`. A fork that the worker's own
        /// code makes writes its records to stderr.
        ///
        /// A `tracing` event goes to the subscriber of the thread that spawned the worker, or else to the
        /// global one. The worker's own spans are not sent, but each event gains their fields, up to 16 KiB for
        /// each, and the field `procworker` with the worker's name.
        pub fn forward_logs;
    }

    /// Gives the worker none of this process's variables, and forgets those set by
    /// [`env`](Self::env) so far. Windows keeps `SystemRoot`. A program that needs
    /// `LD_LIBRARY_PATH` must be given that again.
    ///
    /// ```
    /// let task = procworker::Task::new((), |()| std::env::var("PATH").is_ok());
    /// assert!(!task.env_clear().spawn()?.join()?);
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn env_clear(self) -> Self {
        self.with(|options| {
            options.launch.env.clear();
            options.launch.env_clear = true;
        })
    }

    /// Keeps the worker to these CPUs, numbered from 0 to 1,023. Each worker of a pool may use all of
    /// them, and a remote worker's are its host's.
    ///
    /// A spawn fails with `Config` for an empty list, for a CPU that the worker may not use, and on
    /// any system but Linux and Windows.
    ///
    /// ```
    /// let task = procworker::Task::new((), |()| ()).cpus([]);
    /// assert_eq!(task.spawn().unwrap_err().kind(), procworker::ErrorKind::Config);
    /// ```
    pub fn cpus(mut self, cpus: impl IntoIterator<Item = usize>) -> Self {
        match Cpus::new(cpus) {
            Ok(cpus) if cpus.iter().next().is_some() => {
                self.options.launch.settings.cpus = Some(cpus)
            }
            Ok(_) => self.refuse("`cpus` needs at least one CPU"),
            Err(cpu) => self.refuse(format!("`cpus` has {cpu}; each must be below {}", Cpus::MOST)),
        }
        self
    }

    /// Sets the worker's working directory. A relative one is taken from this process's at the
    /// spawn, and stays the same across restarts.
    pub fn current_dir(self, dir: impl Into<PathBuf>) -> Self {
        self.with(|options| options.launch.current_dir = Some(dir.into()))
    }

    /// Gives the worker this long to finish when its last proxy is dropped. The default is 5 s.
    pub fn grace(self, limit: Duration) -> Self {
        self.with(|options| options.grace = limit)
    }

    /// Refuses arguments and results that encode to more than `bytes`. The default is 1 GiB.
    pub fn max_message(self, bytes: usize) -> Self {
        self.with(|options| options.launch.settings.max_message = bytes)
    }

    /// Runs the worker on a thread of this process, behind the same API: for a debugger, for
    /// example.
    ///
    /// A segfault then ends the whole program, and all such workers share a C library's globals.
    /// A thread cannot be killed, so an overrun or a forced stop abandons it. `env`, `env_clear`,
    /// `current_dir`, `memory_limit`, `output`, `sandbox`, `template` and `Recycle::above_memory` are refused.
    pub fn in_thread(self) -> Self {
        self.with(|options| options.launcher = Arc::new(InThread::new()))
    }
}

impl<W: ?Sized> Clone for Spec<W> {
    fn clone(&self) -> Self {
        Self {
            options: self.options.clone(),
            args: self.args.clone(),
            recode: self.recode,
            worker: PhantomData,
        }
    }
}

impl<W: ?Sized> fmt::Debug for Spec<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Options { launch, launcher, timeout, restart, .. } = &self.options;
        // The values of variables are left out: they are where secrets are kept.
        f.debug_struct("Spec")
            .field("name", &launch.name)
            .field("runs", launcher)
            .field("timeout", timeout)
            .field("restart", restart)
            .field("pool", &self.options.service.pool)
            .field("output", &launch.output)
            .finish_non_exhaustive()
    }
}
