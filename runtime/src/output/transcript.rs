//! Keeps what one life has printed for its errors, so that none of them shows what another has.

use super::console::Console;
use super::history::OutputHistory;
use super::pipes::Sink;
use crate::error::Error;
use crate::line::OutputStream;
use crate::monitor::Watch;
use crate::sync::lock;
use std::sync::{Arc, Mutex};

/// The sink of one life. It passes everything on to the worker's console.
#[derive(Debug)]
pub(crate) struct Transcript {
    pub(crate) console: Arc<Console>,
    /// `None` unless output is collected.
    recent: Option<Arc<Mutex<Recent>>>,
    callers: Callers,
}

/// Whose calls a life serves, which decides what an error may show.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Callers {
    /// Each call may be that of a stranger to the others, as in a pool.
    Strangers,
    /// Its calls build on each other.
    Owner,
    /// It ends after one call, as a task does.
    Single,
}

#[derive(Debug)]
pub(super) struct Recent {
    /// Since the life began, or if calls are separated since the last one ended.
    pub(super) running: OutputHistory,
    /// That of the call which ended last, if calls are separated.
    ended: OutputHistory,
}

impl Transcript {
    pub(crate) fn new(console: Arc<Console>, callers: Callers) -> Self {
        let recent = console.collects().then(|| {
            let running = OutputHistory::for_errors();
            Arc::new(Mutex::new(Recent { running, ended: OutputHistory::for_errors() }))
        });
        Self { console, recent, callers }
    }

    /// Takes note that this life is the one that takes the worker's calls from now on.
    pub(crate) fn begin_work(&self) {
        self.console.follow(self.recent.clone().filter(|_| !self.separates_calls()));
    }

    /// Adds the output to an `error` with which the life has just answered, and which may be its end.
    pub(crate) fn annotate_answer(&self, error: Error, is_fatal: bool) -> Error {
        let Some(recent) = &self.recent else { return error };
        let name = self.console.name();
        match self.callers {
            Callers::Strangers => lock(recent).ended.attach_to(error, name),
            Callers::Owner if !is_fatal => lock(recent).running.attach_to(error, name),
            _ => Recent::attach_to_end(recent.clone(), error, name.clone()),
        }
    }

    /// Adds the output to the `error` of the life's exit, unless that was an answer.
    pub(crate) fn annotate_exit(&self, error: Error) -> Error {
        match &self.recent {
            Some(recent) => lock(recent).running.attach_to(error, self.console.name()),
            None => error,
        }
    }
}

impl Recent {
    /// Gives the `error` of a life that is about to end all that it prints until then.
    pub(super) fn attach_to_end(recent: Arc<Mutex<Self>>, error: Error, worker: Arc<str>) -> Error {
        error.with_output(move |most| lock(&recent).running.own_lines(&worker, most))
    }
}

impl Sink for Transcript {
    fn print(&self, stream: OutputStream, text: &str) {
        let text = Arc::from(text);
        if let Some(recent) = &self.recent {
            lock(recent).running.push(stream, Arc::clone(&text));
        }
        self.console.print(stream, text);
    }

    fn is_full(&self, watch: Watch) -> bool {
        self.console.is_full(watch)
    }

    fn separates_calls(&self) -> bool {
        self.callers == Callers::Strangers
    }

    fn end_call(&self) {
        if let Some(recent) = self.recent.as_ref().filter(|_| self.separates_calls()) {
            let recent = &mut *lock(recent);
            recent.ended = std::mem::replace(&mut recent.running, OutputHistory::for_errors());
        }
    }
}
