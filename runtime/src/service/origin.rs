//! Launches the lives of one service, names them, and tells the observer of them.

use super::core::Core;
use super::events::{Event, EventKind, EventQueue};
use super::keeper::{LifeId, Plan, Role};
use super::life::{Alarm, Birth, Imports, Life, SAVE};
use super::options::{Args, Options};
use super::verbosity::Verbosity;
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::helpers::Job;
use crate::incident::Incident;
use crate::launch::{LaunchConfig, LazyLink, Peer};
use crate::output::{Console, Transcript};
use crate::sync::lock;
use crate::sys::unique_number;
use crate::wire::{self, Audience, Codec, Frame, Kind, Levels, Method, Packet};
use serde::de::DeserializeOwned;
use std::sync::{Arc, Mutex, Weak};

/// What is needed to make another life.
pub(super) struct Origin {
    pub(super) info: Arc<Info>,
    /// The constructor's arguments, for as long as another start may need them.
    pub(super) args: Args,
    /// The most verbose records that a life is to send.
    pub(super) levels: Levels,
    core: Weak<Core>,
    /// The thread in `spawn` runs the first launch itself, which saves starting a helper.
    pub(super) first_launch: FirstLaunch,
}

pub(super) enum FirstLaunch {
    Awaited,
    Ready(Arc<Job>),
    Taken,
}

/// What never changes about a service, and so needs none of its lock.
pub(crate) struct Info {
    pub(crate) options: Options,
    /// That of all lives, or the model for theirs.
    pub(crate) console: Option<Arc<Console>>,
    pub(super) verbosity: Verbosity,
    /// That of the calls which any of its lives may take.
    pub(crate) audience: Audience,
    /// The most memory that an answer may decode to.
    room: usize,
    /// If each life is named after its number: the console for each number so far.
    numbered: Option<Mutex<Vec<Arc<Console>>>>,
    events: Option<Arc<EventQueue>>,
}

impl Origin {
    pub(super) fn new(info: Arc<Info>, args: Args, core: Weak<Core>) -> Self {
        let levels = info.verbosity.refresh(info.console.as_deref()).unwrap_or_default();
        Self { info, args, levels, core, first_launch: FirstLaunch::Awaited }
    }

    /// Begins a launch, and has the life run its constructor, or what a fork runs in place of that.
    pub(super) fn launch(&mut self, id: LifeId, number: usize, role: Role, plan: &Plan) -> Life {
        static FROM_FN: Method = Method::named("from_fn");
        static AFTER_FORK: Method = Method::named("after_fork");
        let options = &self.info.options;
        let transcribe = |console| Arc::new(Transcript::new(console, plan.callers()));
        let transcript = self.info.console_of(number).map(transcribe);
        let sink = transcript.clone().map(|transcript| transcript as _);
        let mut config =
            LaunchConfig { name: self.info.name_of(number), sink, ..options.launch.clone() };
        config.settings.is_standby = role == Role::Standby;
        config.settings.logs = self.levels;
        // A service that can have only one life may have named it ahead.
        if config.settings.life == 0 {
            config.settings.life = unique_number();
        }
        let alarm = Alarm::new(Core::watch_of(self.core.clone(), id));
        let imports = Imports::new(
            self.core.clone(),
            id,
            self.info.audience,
            alarm.watch,
            config.settings.is_confined,
        );
        let forker = options.forker.clone().zip(self.args.as_ref().ok());
        let forking = forker.and_then(|(forker, args)| forker.next(args));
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
            // An owner may have several lives.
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

    /// Has a life restore `state` after its constructor, or else save for the first time. A standby that
    /// does neither is asked all the same, since that answer is what starts it as a worker.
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

    /// Closes the pipes and channels among the arguments, whose other ends may wait for that.
    pub(super) fn forget_args(&mut self) {
        self.args = Err(Error::new(ErrorKind::Stopped, "it has ended for good"));
    }
}

impl Info {
    pub(super) fn new(options: Options, plan: &Plan) -> Self {
        let console = options.console.clone();
        let events = options.service.observer.clone().map(EventQueue::new);
        let verbosity = Verbosity::new(console.as_deref());
        let numbered = plan.numbers_lives().then(Mutex::default);
        let audience = Audience::unique();
        let room = options.launch.settings.format(audience).room();
        Self { options, console, verbosity, audience, room, numbered, events }
    }

    pub(crate) fn name(&self) -> &Arc<str> {
        &self.options.launch.name
    }

    fn name_of(&self, number: usize) -> Arc<str> {
        match self.numbered {
            Some(_) => format!("{}-{number}", self.name()).into(),
            None => self.name().clone(),
        }
    }

    /// The name by which the user hears of a life. A standby's process has the plain one.
    pub(super) fn title_of(&self, number: usize, role: Role) -> String {
        let suffix = if role == Role::Standby { " standby" } else { "" };
        format!("{}{suffix}", self.name_of(number))
    }

    pub(crate) fn console_of(&self, number: usize) -> Option<Arc<Console>> {
        let model = self.console.as_ref()?;
        let Some(numbered) = &self.numbered else { return Some(model.clone()) };
        let mut consoles = lock(numbered);
        for missing in consoles.len()..=number {
            consoles.push(model.sibling(self.name_of(missing)));
        }
        Some(consoles[number].clone())
    }

    /// Lets what a life has printed and logged get out. `number` is asked only if that matters.
    #[inline(always)]
    pub(super) fn flush(&self, number: impl FnOnce() -> usize, deadline: Deadline) {
        if !self.verbosity.uses_printer() {
            return;
        }
        match (&self.console, &self.numbered) {
            (None, _) => {}
            (Some(shared), None) => shared.flush(deadline),
            (Some(_), Some(_)) => self.flush_numbered(number(), deadline),
        }
    }

    #[inline(never)]
    fn flush_numbered(&self, number: usize, deadline: Deadline) {
        if let Some(console) = self.console_of(number) {
            console.flush(deadline);
        }
    }

    pub(crate) fn consoles(&self) -> Vec<Arc<Console>> {
        let mut consoles = match &self.numbered {
            Some(numbered) => lock(numbered).clone(),
            None => Vec::from_iter(self.console.clone()),
        };
        consoles.extend(self.options.template_console.clone());
        consoles
    }

    /// Decodes a value or an item that a call of `method` gave.
    #[inline]
    pub(crate) fn decode<T: DeserializeOwned>(
        &self,
        method: &'static Method,
        codec: Codec,
        packet: &mut Packet,
    ) -> Result<T> {
        wire::decode_within(codec, packet, self.room)
            .map_err(|error| self.blame(method, error).with_may_have_run(true))
    }

    /// Adds what the present life has printed to an `error` that has no output yet. A pool has no such life.
    pub(crate) fn with_output(&self, error: Error) -> Error {
        match &self.console {
            Some(console) if error.worker() == Some(console.name()) => console.annotate(error),
            _ => error,
        }
    }

    /// An error that arose on this side.
    pub(crate) fn error(&self, kind: ErrorKind, cause: impl Into<String>) -> Error {
        Error::new(kind, cause).with_worker(self.name().clone())
    }

    /// The failure of what is cut off on request.
    pub(crate) fn stopped(&self, cause: &str) -> Incident {
        let error = self.error(ErrorKind::Stopped, cause).with_state_lost();
        match &self.console {
            Some(console) => console.annotate_stop(error).into(),
            None => error.into(),
        }
    }

    /// Adds the worker, its output and the method to an error that arose on this side.
    #[cold]
    pub(crate) fn blame(&self, method: &'static Method, error: Error) -> Error {
        self.with_output(error.with_worker(self.name().clone()).with_method(method.name))
    }

    pub(super) fn report(&self, number: usize, role: Role, pid: Option<u32>, kind: EventKind) {
        if let Some(events) = &self.events {
            events.push(Event { worker: self.title_of(number, role), pid, kind });
        }
    }
}
