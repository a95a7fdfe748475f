//! A spec without its type.

use super::events::{Event, EventKind, Observer};
use super::keeper::{Plan, Policy, Restart, State};
use super::service_options::ServiceOptions;
use crate::error::{Error, ErrorKind, Result};
use crate::launch::{Forker, InChild, LaunchConfig, Launcher, Source};
use crate::output::{Console, Output};
use crate::serve::{Lineage, OnPanic, Settings};
use crate::sys::{Scheduling, unique_number};
use crate::wire::{Codec, Levels, Method, Packet};
use std::sync::Arc;
use std::time::Duration;

/// All that a spec says, but for the constructor's arguments. A spawn completes it with [`Self::prepare`].
#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub(crate) launch: LaunchConfig,
    pub(crate) launcher: Arc<dyn Launcher>,
    /// What gets each life's process, if the lives are forks.
    pub(crate) forker: Option<Arc<dyn Forker>>,
    /// The console of the lives. In a pool it is the model for each life's own. It is `None` before the
    /// spawn, and if no output or log is passed on.
    pub(crate) console: Option<Arc<Console>>,
    /// The console of the template, whose lines count as the worker's.
    pub(crate) template_console: Option<Arc<Console>>,
    pub(crate) restart: Restart,
    /// Whether the worker is there for one call, as a task is.
    pub(crate) is_task: bool,
    pub(crate) timeout: Option<Duration>,
    pub(crate) start_timeout: Duration,
    pub(crate) grace: Duration,
    pub(crate) on_drop: OnDrop,
    /// Whether the user can ask for a restart. If not, the constructor's arguments are dropped as
    /// soon as the policy cannot need them.
    pub(crate) restartable: bool,
    /// The worker's place among those that were started with it.
    pub(crate) index: usize,
    pub(crate) forward_logs: bool,
    pub(crate) service: ServiceOptions,
    /// Lists the worker's methods, for calls that come from other processes.
    pub(crate) methods: fn() -> Vec<&'static Method>,
    /// The method that restores a saved state, if the type has one. It is looked up at the spawn.
    pub(crate) restore: Option<&'static Method>,
}

/// What dropping the last handle does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum OnDrop {
    /// Shuts the workers down within their grace, and waits until they are gone.
    ShutDown,
    /// Begins that shutdown, but does not wait. This is for a worker that may be waiting for us.
    BeginShutdown,
    /// Kills the workers, and waits until they are gone.
    Kill,
}

/// A constructor's arguments, or why there are none to start with.
pub(crate) type Args = Result<Arc<Packet>>;

impl Options {
    pub(crate) fn new(name: &str, source: Source, codec: Codec) -> Self {
        let launch = LaunchConfig {
            name: name.into(),
            source,
            settings: Settings {
                lineage: Lineage::Plain,
                id: 0,
                life: 0,
                codec,
                max_message: 1 << 30,
                is_confined: false,
                on_panic: OnPanic::GoOn,
                is_standby: false,
                logs: Levels::default(),
                cpus: None,
                recycle_above: None,
                save_every: None,
            },
            constructor: None,
            env: Vec::new(),
            env_clear: false,
            current_dir: None,
            memory_limit: None,
            sandbox: None,
            scheduling: None,
            output: Output::Inherit,
            is_relayed: false,
            sink: None,
        };
        Self {
            launch,
            launcher: Arc::new(InChild),
            forker: None,
            console: None,
            template_console: None,
            restart: Restart::never(),
            is_task: false,
            timeout: None,
            start_timeout: Duration::from_secs(60),
            grace: Duration::from_secs(5),
            on_drop: OnDrop::ShutDown,
            restartable: true,
            index: 0,
            forward_logs: true,
            service: ServiceOptions::default(),
            methods: Vec::new,
            restore: None,
        }
    }

    /// The options of the template that these lives are to be forked from. Call it on the thread
    /// that spawns them.
    pub(crate) fn for_template(&mut self) -> Self {
        self.fix_surroundings();
        let mut template = self.for_another_worker();
        template.launch.settings.lineage = Lineage::Template;
        template.launch.settings.recycle_above = None;
        template.restart = Restart::on_crash();
        template.methods = Vec::new;
        // No call fails when a template crashes, so the observer is the only one to hear of that.
        let observer = self.observer().map(|Observer { callback, .. }| Observer {
            callback: Arc::new(move |event| {
                callback(&Event { worker: format!("{} template", event.worker), ..event.clone() })
            }),
            wants: |kind| matches!(kind, EventKind::Crashed(_)),
        });
        template.service = ServiceOptions { observer, ..ServiceOptions::default() };
        self.template_console = template.console.clone();
        template
    }

    /// The options of a lone worker that is forked from one of these lives.
    pub(crate) fn for_fork(&self) -> Self {
        let mut fork = self.for_another_worker();
        if self.service.pool.is_some() {
            let ServiceOptions { bounds, observer, .. } = fork.service;
            fork.service = ServiceOptions { bounds, observer, ..ServiceOptions::default() };
            fork.launch.settings.recycle_above = None;
        }
        fork
    }

    /// A copy without what belongs to this service alone: its id, its consoles and its forker.
    fn for_another_worker(&self) -> Self {
        let console =
            self.console.as_ref().map(|console| console.sibling(self.launch.name.clone()));
        let mut other = Self { forker: None, console, template_console: None, ..self.clone() };
        other.launch.settings.id = 0;
        other
    }

    /// The user's observer. A pool that has none gets one that logs its crashes.
    fn observer(&self) -> Option<Observer> {
        self.service.observer.clone().or_else(|| self.service.pool.map(|_| Observer::logging()))
    }

    /// Completes and checks the options at a spawn. Gives `args` back, or the reason why the spawn
    /// must fail.
    pub(super) fn prepare(&mut self, args: Args) -> Args {
        self.fix_surroundings();
        // A service that stands for another worker, as that of a passed proxy does, has that
        // worker's id already.
        if self.launch.settings.id == 0 {
            self.launch.settings.id = unique_number();
        }
        if let Some(policy) = &mut self.launch.sandbox {
            policy.longest_stall = self.timeout.unwrap_or(self.start_timeout);
        }
        let args = self.check(args);
        if args.is_err() {
            // One life is enough to report the error, so a pool is not made.
            self.service =
                ServiceOptions { observer: self.service.observer.take(), ..Default::default() };
        }
        self.service.observer = self.observer();
        let saves_each_call = self.launch.settings.save_every == Some(Duration::ZERO);
        self.launch.settings.on_panic = match self.restart {
            Restart { on_panic: true, .. } => OnPanic::Crash,
            Restart { on_crash: true, .. } if saves_each_call => OnPanic::Undo,
            _ => OnPanic::GoOn,
        };
        args
    }

    /// Gives `args` back, unless they or the options rule a spawn out.
    fn check(&mut self, args: Args) -> Args {
        if let Some(console) = &self.console {
            console.prepare()?;
        }
        let args = self.check_args(args?)?;
        self.prepare_saving()?;
        Ok(args)
    }

    /// What the options mean for the keeper.
    pub(super) fn plan(&self) -> Plan {
        let ServiceOptions { pool, growth, recycle, has_standby, .. } = self.service;
        let min = pool.unwrap_or(1);
        let state = match pool {
            Some(_) => State::Interchangeable,
            None if self.is_task => State::OneCall,
            None if self.saves() => State::Saved,
            None => State::Unsaved,
        };
        // Calls stay in the queue where they may have to go to another life. Once a call is in a
        // ring, it can neither move to a worker that comes free nor be held back for a recycling.
        let depth = if pool.is_some() || recycle.is_some() { 1 } else { usize::MAX };
        let restart = if pool.is_some() { self.restart.or_on_crash() } else { self.restart };
        Plan {
            min,
            max: growth.map_or(min, |growth| growth.most),
            idle: growth.map_or(Duration::MAX, |growth| growth.idle),
            has_spare: has_standby,
            depth,
            starts_alike: self.forker.is_none() && self.launch.source.program().is_none(),
            recycle: recycle.unwrap_or_default(),
            policy: Policy { restart, always_replace: pool.is_some(), never_rests: false },
            state,
            grace: self.grace,
        }
    }

    /// Makes the console of one worker, if it needs any.
    fn open_console(&mut self) -> Option<Arc<Console>> {
        let Self { launch, launcher, .. } = self;
        let mut is_named = true;
        if launch.output == Output::Inherit && launch.sandbox.is_some() {
            // A confined worker gets no terminal, and none of its lines may pass for the parent's.
            launch.output = Output::Prefix;
        } else if launch.output == Output::Inherit && !launcher.shares_output() {
            // A remote worker cannot inherit our output. The nearest thing is to print its lines as
            // they are.
            launch.output = Output::Prefix;
            is_named = false;
        }
        let forward_logs = self.forward_logs && !launcher.shares_logger();
        Console::open(launch.name.clone(), launch.output, is_named, forward_logs)
    }

    /// Records the console, the scheduling and the directory of the spawning thread. So each
    /// restart is like the first start, whichever thread performs it and wherever the process has
    /// moved since. A second call changes nothing.
    fn fix_surroundings(&mut self) {
        if self.console.is_none() {
            self.console = self.open_console();
        }
        self.launch.scheduling.get_or_insert_with(Scheduling::of_this_thread);
        if let Some(dir) = self.launch.current_dir.as_mut().filter(|dir| !dir.has_root())
            && let Ok(whole) = std::path::absolute(&*dir)
        {
            *dir = whole;
        }
    }

    /// Finds out whether the worker's type saves its state, and checks that the other options fit
    /// that.
    fn prepare_saving(&mut self) -> Result<()> {
        let find = |id| (self.methods)().into_iter().find(|method| method.id == id);
        self.restore = find(Method::RESTORE);
        if find(Method::SAVE).is_some() != self.saves() {
            return Err(Error::config(
                "a `cfg` has removed its `save` or its `restore`; give both the same",
            ));
        }
        self.launch.settings.save_every =
            self.restore.map(|_| self.service.save_every.unwrap_or_default());
        self.service.check(self.saves(), self.restart.on_crash)
    }

    #[inline]
    pub(crate) fn saves(&self) -> bool {
        self.restore.is_some()
    }

    /// The time limit of a save that no caller waits for.
    pub(super) fn save_limit(&self) -> Duration {
        self.timeout.unwrap_or(self.start_timeout)
    }

    /// Arguments are encoded before `max_message` or a sandbox can be set, so they are checked only here.
    fn check_args(&self, args: Arc<Packet>) -> Args {
        if self.launch.sandbox.is_some() {
            args.check_fit_for_sandbox()?;
        }
        let size = args.size();
        let limit = self.launch.settings.max_message;
        if size <= limit {
            return Ok(args);
        }
        let cause = format!("its arguments take {size} bytes; raise `max_message` from {limit}");
        Err(Error::new(ErrorKind::TooLarge, cause))
    }
}
