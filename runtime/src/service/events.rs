//! Delivers what happens to workers to the user's observer, on a thread of its own.

use crate::error::Error;
use crate::output::Loggers;
use crate::sync::lock;
use crate::sys::thread::{self, Role};
use crate::text::OneLine;
use std::collections::VecDeque;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

/// Something that has happened to one worker. It displays as a line for a log.
///
/// [`Spec::on_event`](crate::Spec::on_event) has an example.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event {
    /// The worker's name. Those of a pool end with their index.
    pub worker: String,
    /// The process that it is about. `None` in a thread, on another host, or if none was made.
    pub pid: Option<u32>,
    /// What has happened.
    pub kind: EventKind,
}

/// What has happened to a worker. [`Spec::on_event`](crate::Spec::on_event) has an example.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum EventKind {
    /// Its constructor has returned, for the first time or after a restart.
    Started,
    /// It died, overran a limit, or failed to start.
    Crashed(Error),
    /// It has ended as planned, and another takes its place: under the spec's
    /// [`Recycle`](crate::Recycle), for a [`reload`](crate::Handle::reload), or to undo a panic.
    Recycled,
    /// Its restart policy allows no further start for now. One that saves its state, or is a pool's, is
    /// tried again later.
    GaveUp(Error),
    /// It has ended on request, or because its pool has shrunk.
    Stopped,
}

/// The function that gets a service's events.
#[derive(Clone)]
pub(crate) struct Observer {
    pub(crate) callback: Arc<dyn Fn(&Event) + Send + Sync>,
    /// Which events it is to get. No thread is started for the others.
    pub(crate) wants: fn(&EventKind) -> bool,
}

/// An observer that falls this many events behind loses the oldest.
const MOST_WAITING: usize = 1 << 16;

/// The events of one spawn that its observer has yet to get.
pub(super) struct EventQueue {
    observer: Observer,
    /// The role of the thread that spawned the worker, which gives the observer's thread the user's
    /// signal mask.
    role: Role,
    backlog: Mutex<Backlog>,
}

#[derive(Default)]
struct Backlog {
    events: VecDeque<Event>,
    has_thread: bool,
}

impl Observer {
    /// An observer that logs each crash as a warning, to the loggers of this thread.
    pub(super) fn logging() -> Self {
        let loggers = Loggers::current();
        let callback =
            Arc::new(move |event: &Event| loggers.warn(&event.worker, &event.to_string()));
        Self { callback, wants: |kind| matches!(kind, EventKind::Crashed(_)) }
    }
}

impl EventQueue {
    pub(super) fn new(observer: Observer) -> Arc<Self> {
        Arc::new(Self { observer, role: Role::like_this_thread(), backlog: Mutex::default() })
    }

    /// Queues an event, and never blocks. If no thread can be started, the event waits until the
    /// next one comes.
    pub(super) fn push(self: &Arc<Self>, event: Event) {
        if !(self.observer.wants)(&event.kind) {
            return;
        }
        let mut backlog = lock(&self.backlog);
        if backlog.events.len() == MOST_WAITING {
            backlog.events.pop_front();
        }
        backlog.events.push_back(event);
        if !backlog.has_thread {
            let queue = self.clone();
            let thread = thread::spawn("procworker-events", self.role, move || queue.deliver());
            backlog.has_thread = thread.is_ok();
        }
    }

    /// Calls the observer until no event is left. The thread then ends, so a quiet worker has none.
    fn deliver(&self) {
        let next = || {
            let mut backlog = lock(&self.backlog);
            backlog.has_thread = !backlog.events.is_empty();
            backlog.events.pop_front()
        };
        while let Some(event) = next() {
            let _ = catch_unwind(AssertUnwindSafe(|| (self.observer.callback)(&event)));
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let worker = OneLine(&self.worker);
        match &self.kind {
            EventKind::Started => write!(f, "{worker} started"),
            EventKind::Crashed(error) => write!(f, "{error}"),
            EventKind::Recycled => write!(f, "{worker} was recycled"),
            EventKind::GaveUp(error) => write!(f, "{worker} has no restart left: {error}"),
            EventKind::Stopped => write!(f, "{worker} stopped"),
        }?;
        if let Some(pid) = self.pid {
            write!(f, " (process {pid})")?;
        }
        Ok(())
    }
}

impl fmt::Debug for Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Observer")
    }
}
