//! Launches the lives of one service, and gives each the requests of its start.

use super::core::Core;
use super::info::Info;
use super::keeper::{LifeId, Plan, Role};
use super::life::{Alarm, Birth, Imports, Life, SAVE, Trust};
use super::options::Args;
use crate::error::{Error, ErrorKind};
use crate::helpers::Job;
use crate::launch::{LaunchConfig, LazyLink, Peer};
use crate::output::Transcript;
use crate::sys::unique_number;
use crate::wire::{Audience, Frame, Kind, Levels, Method, Packet};
use std::sync::{Arc, Weak};

/// What is needed to make another life.
pub(super) struct Factory {
    info: Arc<Info>,
    /// The constructor's arguments, for as long as another start may need them.
    pub(super) args: Args,
    /// The most verbose records that a life is to send.
    pub(super) levels: Levels,
    core: Weak<Core>,
    /// The thread in `spawn` runs the first launch itself, which saves starting a helper.
    pub(super) first_launch: FirstLaunch,
}

/// The hand-over of the first launch to the thread in `spawn`.
pub(super) enum FirstLaunch {
    /// The keeper has not ordered a launch yet.
    Awaited,
    Ready(Arc<Job>),
    /// All further launches go to a helper.
    Taken,
}

impl Factory {
    pub(super) fn new(info: Arc<Info>, args: Args, core: Weak<Core>) -> Self {
        let levels = info.verbosity.refresh(info.console.as_deref()).unwrap_or_default();
        Self { info, args, levels, core, first_launch: FirstLaunch::Awaited }
    }

    /// Begins a launch. The life's first request is its constructor, or for a fork its
    /// `after_fork`.
    pub(super) fn launch(&mut self, id: LifeId, number: usize, role: Role, plan: &Plan) -> Life {
        static FROM_FN: Method = Method::named("from_fn");
        static AFTER_FORK: Method = Method::named("after_fork");
        let options = &self.info.options;
        let console = self.info.console_of(number);
        let transcript = console.map(|console| Arc::new(Transcript::new(console, plan.callers())));
        let sink = transcript.clone().map(|transcript| transcript as _);
        let mut config =
            LaunchConfig { name: self.info.name_of(number), sink, ..options.launch.clone() };
        config.settings.is_standby = role == Role::Standby;
        config.settings.logs = self.levels;
        // A guest's service has only one life, and has chosen its number already.
        if config.settings.life == 0 {
            config.settings.life = unique_number();
        }
        let alarm = Alarm::new(Core::watch_of(self.core.clone(), id));
        let imports = Imports::new(
            self.core.clone(),
            id,
            self.info.audience,
            alarm.watch,
            Trust::of(&config.settings),
        );
        let forking = match (&options.forker, &self.args) {
            (Some(forker), Ok(args)) => forker.clone().next(args),
            _ => None,
        };
        let is_fork = forking.is_some();
        let (mut link, launch) =
            LazyLink::new(options.launcher.clone(), config.clone(), forking, alarm.watch);
        match (&self.args, &self.first_launch) {
            (Err(error), _) => link.fail(error.clone()),
            (Ok(_), FirstLaunch::Awaited) => self.first_launch = FirstLaunch::Ready(launch),
            (Ok(_), _) => link.offload(launch),
        }
        let peer = options.launcher.peer();
        let audience = match peer {
            Peer::Worker => self.info.audience.of_life(config.settings.life),
            // The owner may pass a call on to any of several lives.
            Peer::Owner => Audience::ANYONE,
        };
        let mut life = Life::new(Birth {
            id,
            number,
            role,
            link,
            alarm,
            imports,
            audience,
            launcher: &*options.launcher,
            transcript,
            config: &config,
            plan,
        });
        let (method, args) = if is_fork {
            (&AFTER_FORK, Packet::default())
        } else {
            // An owner has built its worker already. Its link answers this request by itself.
            let method = config.constructor.filter(|_| peer == Peer::Worker).unwrap_or(&FROM_FN);
            (method, self.args.clone().map(Packet::sharing).unwrap_or_default())
        };
        life.own.start_with(method, Frame::call(method.id, args), options.start_timeout);
        if !options.restartable && !options.restart.on_crash {
            self.forget_args();
        }
        life
    }

    /// Makes a life a worker. After its constructor it restores `state`, or else saves for the
    /// first time.
    ///
    /// A promoted standby is asked to save even if its type saves nothing, since it needs some
    /// answer by which to count as started.
    pub(super) fn begin_work(&self, life: &mut Life, state: Option<Packet>) {
        let options = &self.info.options;
        let was_standby = std::mem::replace(&mut life.role, Role::Worker) == Role::Standby;
        if let Some(transcript) = &life.transcript {
            transcript.begin_work();
        }
        if let Some((restore, state)) = options.restore.zip(state) {
            life.own.start_with(restore, Frame::call(restore.id, state), options.start_timeout);
        } else if options.saves() || was_standby {
            life.own.start_with(
                &SAVE,
                Frame::new(Kind::Save, Packet::default()),
                options.start_timeout,
            );
        }
    }

    /// Drops the constructor's arguments. That closes any pipes and channels among them, whose
    /// other ends may be waiting for it.
    pub(super) fn forget_args(&mut self) {
        self.args = Err(Error::new(ErrorKind::Stopped, "it has ended for good"));
    }
}
