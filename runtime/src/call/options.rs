//! A spec without its type.

use super::service_options::ServiceOptions;
use crate::error::{Error, ErrorKind, Result};
use crate::launch::{InChild, LaunchConfig, Launcher};
use crate::lifecycle::Policy;
use crate::output::{Console, Output};
use crate::serve::{Recipe, Settings};
use crate::sys::Scheduling;
use crate::wire::{Codec, Levels, Method, Packet};
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub(crate) launch: LaunchConfig,
    pub(crate) launcher: Arc<dyn Launcher>,
    /// The policy that it starts with.
    pub(crate) policy: Policy,
    pub(crate) timeout: Option<Duration>,
    pub(crate) start_timeout: Duration,
    pub(crate) grace: Duration,
    /// Dropping the last handle gives no grace.
    pub(crate) kill_on_drop: bool,
    /// Whether a restart can be asked for, beside those of the policy.
    pub(crate) restartable: bool,
    /// The worker's place among those that were started with it.
    pub(crate) index: usize,
    pub(super) forward_logs: bool,
    pub(crate) service: ServiceOptions,
    /// Lists its methods, for calls that come from other processes.
    pub(super) methods: fn() -> Vec<&'static Method>,
    /// The one of them that restores a saved state, once it has been spawned.
    pub(super) restore: Option<&'static Method>,
}

/// A constructor's arguments, or why there are none to start with.
pub(super) type Args = Result<Arc<Packet>>;

impl Options {
    pub(super) fn new(name: &str, recipe: Recipe, codec: Codec) -> Self {
        let launch = LaunchConfig {
            name: name.into(),
            settings: Settings {
                recipe,
                id: 0,
                codec,
                max_message: 1 << 30,
                end_on_panic: false,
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
            scheduling: None,
            output: Output::Inherit,
            is_relayed: false,
            sink: None,
        };
        Self {
            launch,
            launcher: Arc::new(InChild),
            policy: Policy::default(),
            timeout: None,
            start_timeout: Duration::from_secs(60),
            grace: Duration::from_secs(5),
            kill_on_drop: false,
            restartable: true,
            index: 0,
            forward_logs: true,
            service: ServiceOptions::default(),
            methods: Vec::new,
            restore: None,
        }
    }

    /// Makes the console of one worker, if it needs any, and has the worker send its logs.
    pub(super) fn open_console(&mut self) -> Result<Option<Arc<Console>>> {
        let Self { launch, launcher, .. } = self;
        let mut is_named = true;
        if launch.output == Output::Inherit && !launcher.shares_output() {
            // The nearest thing to inheriting is to print its lines as they are.
            (launch.output, is_named) = (Output::Prefix, false);
        }
        let forward_logs = self.forward_logs && !launcher.shares_logger();
        let console = Console::open(launch.name.clone(), launch.output, is_named, forward_logs)?;
        if let Some(console) = &console {
            launch.settings.logs = console.levels;
        }
        Ok(console)
    }

    /// Makes each restart like the first start, whichever thread performs it and wherever the
    /// process has moved since.
    pub(super) fn fix_surroundings(&mut self) {
        self.launch.scheduling.get_or_insert_with(Scheduling::of_this_thread);
        if let Some(dir) = self.launch.current_dir.as_mut().filter(|dir| !dir.has_root())
            && let Ok(whole) = std::path::absolute(&*dir)
        {
            *dir = whole;
        }
    }

    /// Finds out whether its type saves its state, and whether the other options fit that.
    pub(super) fn prepare_saving(&mut self) -> Result<()> {
        let find = |id| (self.methods)().into_iter().find(|method| method.id == id);
        self.restore = find(Method::RESTORE);
        if find(Method::SAVE).is_some() != self.saves() {
            return Err(Error::config(
                "a `cfg` has removed its `save` or its `restore`; give both the same",
            ));
        }
        self.launch.settings.save_every =
            self.restore.map(|_| self.service.save_every.unwrap_or_default());
        self.service.check(self.saves(), self.policy.restart.on_crash)
    }

    #[inline]
    pub(super) fn saves(&self) -> bool {
        self.restore.is_some()
    }

    /// Arguments are encoded before `max_message` can be set, so they are checked only here.
    pub(super) fn check_size(&self, args: Arc<Packet>) -> Args {
        let (size, limit) = (args.size(), self.launch.settings.max_message);
        if size <= limit {
            return Ok(args);
        }
        let cause = format!("its arguments take {size} bytes; raise `max_message` from {limit}");
        Err(Error::new(ErrorKind::TooLarge, cause))
    }
}
