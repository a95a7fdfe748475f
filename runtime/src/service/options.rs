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

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub(crate) launch: LaunchConfig,
    pub(crate) launcher: Arc<dyn Launcher>,
    /// There is one if lives may be forks.
    pub(crate) forker: Option<Arc<dyn Forker>>,
    /// That of its lives or the model for theirs, once it has been spawned and if they need any.
    pub(crate) console: Option<Arc<Console>>,
    pub(crate) template_console: Option<Arc<Console>>,
    pub(crate) restart: Restart,
    /// Whether it is there for one call, as a task is.
    pub(crate) is_task: bool,
    pub(crate) timeout: Option<Duration>,
    pub(crate) start_timeout: Duration,
    pub(crate) grace: Duration,
    pub(crate) on_drop: OnDrop,
    /// Whether a restart can be asked for, beside those of the policy.
    pub(crate) restartable: bool,
    /// The worker's place among those that were started with it.
    pub(crate) index: usize,
    pub(crate) forward_logs: bool,
    pub(crate) service: ServiceOptions,
    /// Lists its methods, for calls that come from other processes.
    pub(crate) methods: fn() -> Vec<&'static Method>,
    /// The one of them that restores a saved state, once it has been spawned.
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

    /// Those of the template that its lives are forked from. Call it on the thread that spawns them.
    pub(crate) fn for_template(&mut self) -> Self {
        self.fix_surroundings();
        let mut template = self.for_another_worker();
        template.launch.settings.lineage = Lineage::Template;
        template.launch.settings.recycle_above = None;
        template.restart = Restart::on_crash();
        template.methods = Vec::new;
        // No call fails for its crash, so this is the only word of that.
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

    /// Those of a lone worker that is forked from one of its lives.
    pub(crate) fn for_fork(&self) -> Self {
        let mut fork = self.for_another_worker();
        if self.service.pool.is_some() {
            let ServiceOptions { bounds, observer, .. } = fork.service;
            fork.service = ServiceOptions { bounds, observer, ..ServiceOptions::default() };
            fork.launch.settings.recycle_above = None;
        }
        fork
    }

    /// The same, without what belongs to this service alone.
    fn for_another_worker(&self) -> Self {
        let console =
            self.console.as_ref().map(|console| console.sibling(self.launch.name.clone()));
        let mut other = Self { forker: None, console, template_console: None, ..self.clone() };
        other.launch.settings.id = 0;
        other
    }

    /// The user's, or else for a pool one that logs its crashes.
    fn observer(&self) -> Option<Observer> {
        self.service.observer.clone().or_else(|| self.service.pool.map(|_| Observer::logging()))
    }

    /// Settles all that is open until the spawn. Gives the arguments, or why it cannot be.
    pub(super) fn prepare(&mut self, args: Args) -> Args {
        self.fix_surroundings();
        // One that stands for another worker, as a passed proxy does, has the id of that.
        if self.launch.settings.id == 0 {
            self.launch.settings.id = unique_number();
        }
        if let Some(policy) = &mut self.launch.sandbox {
            policy.longest_stall = self.timeout.unwrap_or(self.start_timeout);
        }
        let has_printer = self.console.as_deref().map(Console::prepare).transpose();
        let args = has_printer.and(args).and_then(|args| self.check_args(args));
        let args = args.and_then(|args| self.prepare_saving().map(|()| args));
        if args.is_err() {
            // One life is enough to fail with that.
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
        // A call that is in a ring cannot be kept from running, or go to a worker that comes free.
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
            // It gets no terminal, and none of its lines may pass for the parent's.
            launch.output = Output::Prefix;
        } else if launch.output == Output::Inherit && !launcher.shares_output() {
            // The nearest thing to inheriting is to print its lines as they are.
            launch.output = Output::Prefix;
            is_named = false;
        }
        let forward_logs = self.forward_logs && !launcher.shares_logger();
        Console::open(launch.name.clone(), launch.output, is_named, forward_logs)
    }

    /// Makes each restart like the first start, whichever thread performs it and wherever the
    /// process has moved since. It does nothing the second time.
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

    /// Finds out whether its type saves its state, and whether the other options fit that.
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
