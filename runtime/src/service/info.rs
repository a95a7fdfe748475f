//! The facts about a service that never change, and the names, consoles and errors that follow from them.

use super::events::{Event, EventKind, EventQueue};
use super::keeper::{Plan, Role};
use super::options::Options;
use super::verbosity::Verbosity;
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::incident::Incident;
use crate::output::Console;
use crate::sync::lock;
use crate::wire::{self, Audience, Codec, Method, Packet};
use serde::de::DeserializeOwned;
use std::sync::{Arc, Mutex};

/// What never changes about a service, and so needs none of its lock.
pub(crate) struct Info {
    pub(crate) options: Options,
    /// The console of the lives. In a pool it is the model for each life's own.
    pub(crate) console: Option<Arc<Console>>,
    pub(super) verbosity: Verbosity,
    /// The audience of the calls that any life may take.
    pub(crate) audience: Audience,
    /// The most memory that an answer may decode to.
    room: usize,
    /// The console of each number so far, if the lives are numbered, as in a pool.
    numbered: Option<Mutex<Vec<Arc<Console>>>>,
    events: Option<Arc<EventQueue>>,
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

    pub(super) fn name_of(&self, number: usize) -> Arc<str> {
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

    /// Waits until what a life has printed and logged has got out. `number` gives the life's
    /// number, and is called only in a pool.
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

    /// The consoles of all its lives, and that of their template.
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

    /// Adds what the present life has printed to an `error` that has no output yet. A pool's errors
    /// get none here, since no one life is the present one.
    pub(crate) fn with_output(&self, error: Error) -> Error {
        match &self.console {
            Some(console) if error.worker() == Some(console.name()) => console.annotate(error),
            _ => error,
        }
    }

    /// An error about this worker that arose in the caller.
    pub(crate) fn error(&self, kind: ErrorKind, cause: impl Into<String>) -> Error {
        Error::new(kind, cause).with_worker(self.name().clone())
    }

    /// The failure for the calls that a stop, a kill or a restart cuts off.
    pub(crate) fn stopped(&self, cause: &str) -> Incident {
        let error = self.error(ErrorKind::Stopped, cause).with_state_lost();
        match &self.console {
            Some(console) => console.annotate_stop(error).into(),
            None => error.into(),
        }
    }

    /// Adds the worker, its output and the method to an error that arose in the caller.
    #[cold]
    pub(crate) fn blame(&self, method: &'static Method, error: Error) -> Error {
        self.with_output(error.with_worker(self.name().clone()).with_method(method.name))
    }

    /// Tells the observer, if there is one, what has happened to the life with this `number`.
    pub(super) fn report(&self, number: usize, role: Role, pid: Option<u32>, kind: EventKind) {
        if let Some(events) = &self.events {
            events.push(Event { worker: self.title_of(number, role), pid, kind });
        }
    }
}
