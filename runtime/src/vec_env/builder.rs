//! The builder of a `VecEnv`, which holds its options and starts its processes.

use super::columns::OpResults;
use super::interrupt::Interrupt;
use super::shard::Shard;
use super::shards::Shards;
use super::time_limit::TimeLimit;
use super::tracker::Tracker;
use super::worker::{Attributes, BUILD, EnvWorker, FaultResult, Product, SPACES, Spaces};
use super::{Autoreset, Environment, Fallible, VecEnv};
use crate::api::{Pending, Spec, in_interpreter, shared_setters};
use crate::error::{Error, Result};
use crate::service::{Options, Restart};
use crate::wire::{Codec, Message};
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::{any, fmt, thread};

/// How to run a [`VecEnv`]. [`VecEnv::new`] gives one.
///
/// ```
#[doc = include_str!("counter.txt")]
/// let builder = VecEnv::new(4, (), |_, ()| Counter { stride: 1 }).name("counter");
/// let envs = builder.workers(2).restart(procworker::Restart::never()).spawn()?;
/// assert_eq!(envs.pid(0), envs.pid(1));
/// assert_ne!(envs.pid(1), envs.pid(2));
/// # Ok::<(), procworker::Error>(())
/// ```
// There is no `in_thread`: a thread that overruns cannot be killed, and could go on writing rows.
#[must_use = "nothing runs until `spawn` is called"]
pub struct Builder<E: Environment> {
    spec: Spec<EnvWorker<E>>,
    count: usize,
    workers: Option<usize>,
    autoreset: Autoreset,
    max_episode_steps: Option<u64>,
    variables: Vec<(OsString, Arc<ValueOfWorker>)>,
    interrupt: Interrupt,
}

type ValueOfWorker = dyn Fn(usize) -> OsString + Send + Sync;

impl<E: Environment> VecEnv<E> {
    /// Describes `count` environments, each made by `build(index, args)` in its process.
    ///
    /// `build` is a function, or a closure that captures nothing. `args` may be any message: it is
    /// sent in the self-describing codec, and decoded anew for each build.
    ///
    /// ```
    #[doc = include_str!("counter.txt")]
    /// let envs = VecEnv::new(8, vec![1, 10], |index, strides| Counter { stride: strides[index % 2] })
    ///     .workers(2)
    ///     .timeout(std::time::Duration::from_secs(60))
    ///     .spawn()?;
    /// assert_eq!((envs.count(), envs.action_space()), (8, &Space::discrete(256)));
    /// assert_ne!(envs.pid(3), envs.pid(4));
    /// # Ok::<(), procworker::Error>(())
    /// ```
    #[expect(clippy::new_ret_no_self, reason = "like a proxy's `new`, it gives a recipe")]
    pub fn new<A: Message>(count: usize, args: A, build: fn(usize, A) -> E) -> Builder<E> {
        Builder::new(count, args, build)
    }

    /// As [`new`](Self::new), for a `build` that can fail.
    ///
    /// The error of a first build fails the spawn. That of a rebuild is a failure of the environment.
    ///
    /// ```
    #[doc = include_str!("counter.txt")]
    /// let build = |_, stride: String| Ok(Counter { stride: stride.parse()? });
    /// let error = VecEnv::try_new(1, "wide".to_owned(), build).spawn().unwrap_err();
    /// assert!(error.to_string().ends_with("environment 0: invalid digit found in string"));
    /// ```
    pub fn try_new<A: Message>(
        count: usize,
        args: A,
        build: fn(usize, A) -> Fallible<E>,
    ) -> Builder<E> {
        Builder::new(count, args, build)
    }
}

impl<E: Environment> Builder<E> {
    fn new<A: Message, P: Product<E>>(count: usize, args: A, build: fn(usize, A) -> P) -> Self {
        // The default name is the environment's type, without its path, its parameters or a `Box`.
        let path = any::type_name::<E>().split('<').find(|path| !path.ends_with("::Box"));
        let name = path.and_then(|path| path.rsplit("::").next()).unwrap_or_default();
        let name = name.trim_end_matches('>');
        let mut spec = EnvWorker::spec(name, args, build).restart(Restart::on_crash());
        spec.options.launch.settings.codec = Codec::Compact;
        Self {
            spec,
            count,
            workers: None,
            autoreset: Autoreset::default(),
            max_episode_steps: None,
            variables: Vec::new(),
            interrupt: Interrupt::default(),
        }
    }

    /// Sets what follows the end of an episode. The default is [`Autoreset::NextStep`].
    pub fn autoreset(self, mode: Autoreset) -> Self {
        Self { autoreset: mode, ..self }
    }

    /// Truncates each episode at this many steps, as Gymnasium's `TimeLimit` does. The default is no limit.
    ///
    /// ```
    #[doc = include_str!("counter.txt")]
    /// let mut envs = VecEnv::new(1, (), |_, ()| Counter { stride: 1 }).max_episode_steps(2).spawn()?;
    /// envs.reset(None)?;
    /// assert!(!envs.step(&[1])?[0].truncated && envs.step(&[1])?[0].truncated);
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn max_episode_steps(self, steps: u64) -> Self {
        Self { max_episode_steps: Some(steps), ..self }
    }

    /// Uses this many processes, or one for each environment if that is fewer.
    ///
    /// The default is one for each core. Each takes a run of neighbouring environments and steps
    /// them in turn, so a crash costs the episodes of that run.
    pub fn workers(self, count: usize) -> Self {
        Self { workers: Some(count), ..self }
    }

    shared_setters! {
        /// Kills a process that takes longer than `limit` over its part of a `step`, a `reset` or a
        /// `call`, or over one environment of a `send`. That is a crash. The default is no limit.
        pub fn timeout;

        /// Kills a process that takes longer than `limit` to build or rebuild its environments. The
        /// default is 60 s.
        pub fn start_timeout;

        /// Sets when to give up. The default is [`Restart::on_crash`].
        ///
        /// The policy's limit holds for the crashes of each process. It also holds for the rebuilds
        /// in a row of each environment, which follow an `Err` or a panic with no pause, and for the
        /// steps of one environment that fail in a row. Under [`Restart::never`] the first failure fails
        /// its step.
        pub fn restart;

        /// Names the processes `name-0`, `name-1` and so on. The default is the environment's type.
        pub fn name;

        /// As [`Spec::env`], for each process.
        pub fn env;

        /// As [`Spec::memory_limit`], for each process.
        pub fn memory_limit;

        /// As [`Spec::output`], for each process. Collected lines come with the error of a crash.
        pub fn output;
    }

    fn with(self, change: impl FnOnce(&mut Options)) -> Self {
        Self { spec: self.spec.with(change), ..self }
    }

    /// Sends actions, infos and the values of [`VecEnv::call`] in the self-describing codec, for
    /// types such as untagged enums and `serde_json::Value`.
    pub fn self_describing(self) -> Self {
        self.with(|options| options.launch.settings.codec = Codec::SelfDescribing)
    }

    /// Sets a variable to `value(worker)` in each process, counted from 0. It outranks
    /// [`env`](Self::env), and a process that is restarted has the same value again.
    ///
    /// ```
    #[doc = include_str!("counter.txt")]
    /// let builder = VecEnv::new(3, (), |_, ()| Counter { stride: 1 }).workers(3);
    /// let mut envs = builder.env_each("CUDA_VISIBLE_DEVICES", |worker| (worker % 2).to_string()).spawn()?;
    /// let gpus = envs.call(&[0, 1, 2], (), |_, ()| std::env::var("CUDA_VISIBLE_DEVICES").unwrap())?;
    /// assert_eq!(gpus, ["0", "1", "0"]);
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn env_each<V: Into<OsString>>(
        mut self,
        key: impl Into<OsString>,
        value: impl Fn(usize) -> V + Send + Sync + 'static,
    ) -> Self {
        self.variables.push((key.into(), Arc::new(move |worker| value(worker).into())));
        self
    }

    /// Starts the processes side by side, and returns once every environment is built.
    ///
    /// # Errors
    /// `Config` if there are no workers, no environments or more than memory can hold, if the
    /// spaces differ, or if a [`Space::dict`](super::Space::dict) does not fit the environment's
    /// `Element`. Otherwise as [`Spec::spawn`]: a first build that fails is not tried again.
    pub fn spawn(&self) -> Result<VecEnv<E>> {
        let cores = || thread::available_parallelism().map_or(1, usize::from);
        let workers = self.workers.unwrap_or_else(cores).min(self.count);
        if workers == 0 {
            let cause = "a `VecEnv` needs at least one environment and one worker";
            return Err(Error::config(cause));
        }
        if self.max_episode_steps == Some(0) {
            return Err(Error::config("`max_episode_steps` is 0; an episode needs at least one"));
        }
        Tracker::<E>::check_count(self.count)?;
        let (shards, started): (Vec<_>, Vec<_>) =
            (0..workers).map(|index| self.launch(index, workers)).unzip();
        self.interrupt.recv_all(started)?;
        let built = build(&shards, self.interrupt);
        if built.is_err() {
            // The other processes may be in the midst of a long build, which nobody is waiting for.
            for shard in &shards {
                shard.handle.kill();
            }
        }
        let spaces = built?;
        let width = spaces.observation.size();
        let policy = self.spec.options.restart;
        let time_limit = self.max_episode_steps.map(TimeLimit::new);
        let tracker = Tracker::new(self.count, width, policy, self.autoreset, time_limit)?;
        Ok(VecEnv { shards: Shards::new(shards, self.interrupt), tracker, spaces })
    }

    fn launch(&self, index: usize, workers: usize) -> (Shard<E>, Pending<()>) {
        let mut spec = self.spec.clone().name(format!("{}-{index}", self.spec.options.launch.name));
        spec.options.index = index;
        for (key, value) in &self.variables {
            spec = spec.env(key, value(index));
        }
        let (handle, started) = spec.launch();
        // The environments that do not divide evenly go to the first processes, one to each.
        let first = |index: usize| index * (self.count / workers) + index.min(self.count % workers);
        (Shard::new(handle, first(index)..first(index + 1), spec.options.start_timeout), started)
    }
}

/// Has each long wait of these environments end with `Cancelled` once `is_due` says so.
pub fn interrupt_when<E: Environment>(builder: Builder<E>, is_due: fn() -> bool) -> Builder<E> {
    Builder { interrupt: Interrupt(Some(is_due)), ..builder }
}

/// As [`in_interpreter`], for each process.
pub fn envs_in_interpreter<E: Environment>(
    builder: Builder<E>,
    path: PathBuf,
    args: Vec<OsString>,
) -> Builder<E> {
    Builder { spec: in_interpreter(builder.spec, path, args), ..builder }
}

/// Builds all environments, and gives the spaces that they agree on.
fn build<E: Environment>(shards: &[Shard<E>], interrupt: Interrupt) -> Result<Spaces> {
    let build = |shard: &Shard<E>| -> Pending<OpResults<E::Info>> {
        let each = Vec::from_iter(shard.ids.clone().map(|id| (id, Attributes::new())));
        shard.build_handle().send(&BUILD, &(None::<()>, each))
    };
    interrupt.recv_all(shards.iter().map(build).collect())?;
    let mut each = shards.iter().map(|shard| {
        let spaces: FaultResult<Spaces> = shard.build_handle().call(&SPACES, &shard.ids)?;
        spaces.map_err(|fault| shard.error(*fault, &BUILD))
    });
    let first = each.next().expect("there is a worker")?;
    for other in each {
        first.check_same(&other?)?;
    }
    Ok(first)
}

impl<E: Environment> Clone for Builder<E> {
    fn clone(&self) -> Self {
        Self { spec: self.spec.clone(), variables: self.variables.clone(), ..*self }
    }
}

impl<E: Environment> fmt::Debug for Builder<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("count", &self.count)
            .field("workers", &self.workers)
            .field("autoreset", &self.autoreset)
            .field("spec", &self.spec)
            .finish_non_exhaustive()
    }
}
