//! Routes one worker's output and log records to its history and its outbox, across restarts.

use super::history::OutputHistory;
use super::mode::Output;
use super::outbox::{Item, Outbox};
use super::printer::Printer;
use super::records::Loggers;
use super::span::Span;
use super::transcript::Recent;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::line::{Line, OutputStream};
use crate::monitor::Watch;
use crate::sync::lock;
use crate::sys::refused;
use crate::text::OneLine;
use crate::wire::Levels;
use std::sync::{Arc, Mutex};
use std::time::Instant;

/// Receives a worker's lines and records from any kind of link, and knows nothing of pipes.
#[derive(Debug)]
pub(crate) struct Console {
    name: Arc<str>,
    history: Option<Mutex<OutputHistory>>,
    /// What the life that takes the calls has printed. In a pool there is none.
    recent: Mutex<Option<Arc<Mutex<Recent>>>>,
    prints: bool,
    is_named: bool,
    forwards_logs: bool,
    outbox: Arc<Outbox>,
    printer: Arc<Printer>,
}

impl Console {
    /// `None` if nothing is captured or forwarded. Printed lines begin with the `name` if it
    /// `is_named`.
    ///
    /// It must be called on the user's thread, whose output capture and subscriber it takes on.
    pub(crate) fn open(
        name: Arc<str>,
        mode: Output,
        is_named: bool,
        forwards_logs: bool,
    ) -> Option<Arc<Self>> {
        if !forwards_logs && !mode.is_captured() {
            return None;
        }
        let printer = Printer::of_this_thread();
        let prefix = prefix(&name, is_named);
        Some(Arc::new(Self {
            outbox: Outbox::new(name.clone(), prefix, Loggers::current(), printer.stalls.clone()),
            name,
            history: mode.is_collected().then(|| OutputHistory::new().into()),
            recent: Mutex::default(),
            prints: mode.is_prefixed(),
            is_named,
            forwards_logs,
            printer,
        }))
    }

    /// An empty console like this one, for another worker. Any thread may make it.
    pub(crate) fn sibling(&self, name: Arc<str>) -> Arc<Self> {
        Arc::new(Self {
            outbox: self.outbox.sibling(name.clone(), prefix(&name, self.is_named)),
            name,
            history: self.collects().then(|| OutputHistory::new().into()),
            recent: Mutex::default(),
            printer: self.printer.clone(),
            ..*self
        })
    }

    /// The most verbose records that the worker is to send now. From here on the printer runs, if there is
    /// anything for it to do.
    pub(crate) fn prepare(&self) -> Result<Levels> {
        let levels =
            if self.forwards_logs { self.outbox.loggers.levels() } else { Levels::default() };
        if self.prints || levels != Levels::default() {
            self.printer.start().map_err(refused("starting the thread that relays its output"))?;
        }
        Ok(levels)
    }

    pub(crate) fn name(&self) -> &Arc<str> {
        &self.name
    }

    /// Whether it prints lines, beside the records that it may log.
    pub(crate) fn prints(&self) -> bool {
        self.prints
    }

    pub(super) fn collects(&self) -> bool {
        self.history.is_some()
    }

    /// Takes note that another life takes the worker's calls.
    pub(super) fn follow(&self, recent: Option<Arc<Mutex<Recent>>>) {
        *lock(&self.recent) = recent;
        self.throttle();
    }

    /// If the worker has had to wait for the printer at any time `since`, it need not from now on,
    /// and this gives true.
    pub(crate) fn unthrottle(&self, since: Instant) -> bool {
        self.outbox.unthrottle(since)
    }

    /// Undoes [`Self::unthrottle`].
    pub(crate) fn throttle(&self) {
        self.outbox.throttle();
    }

    pub(super) fn print(&self, stream: OutputStream, text: Arc<str>) {
        if let Some(history) = &self.history {
            lock(history).push(stream, text.clone());
        }
        if self.prints {
            self.enqueue(Item::Lines(stream, text));
        }
    }

    pub(super) fn is_full(&self, watch: Watch) -> bool {
        self.outbox.is_busy() && self.outbox.is_full(watch)
    }

    /// Takes the bytes of a `Kind::Log` frame.
    pub(crate) fn log(&self, record: &[u8], span: Option<Arc<Span>>) {
        self.enqueue(Item::Record(record.into(), span));
    }

    /// The span that a call which is sent now is to keep open. There is none while the printer is
    /// stuck, since it could close none.
    pub(crate) fn current_span(&self) -> Option<Arc<Span>> {
        if self.outbox.is_stuck() { None } else { Span::current() }
    }

    /// Has the printer let go of `span`.
    pub(crate) fn close(&self, span: Arc<Span>) {
        self.enqueue(Item::Close(span));
    }

    /// Waits until what has come so far is printed and logged, unless the printer is stuck.
    #[inline]
    pub(crate) fn flush(&self, deadline: Deadline) {
        if self.outbox.is_busy() {
            self.outbox.flush(deadline);
        }
    }

    /// The collected lines of `consoles`, in the order in which they were read.
    pub(crate) fn lines<'a>(consoles: impl IntoIterator<Item = &'a Self>) -> Vec<Line> {
        let of =
            |console: &Self| Some(lock(console.history.as_ref()?).lines(&console.name, usize::MAX));
        let mut lines: Vec<_> = consoles.into_iter().filter_map(of).flatten().collect();
        lines.sort_by_key(|(sequence, _)| *sequence);
        lines.into_iter().map(|(_, line)| line).collect()
    }

    /// Gives an `error` that arose on this side what the present life has printed so far.
    #[cold]
    pub(crate) fn annotate(&self, error: Error) -> Error {
        match lock(&self.recent).clone() {
            Some(recent) => lock(&recent).running.attach_to(error, &self.name),
            None => error,
        }
    }

    /// Gives the `error` for which the present life is being ended all that it prints until then.
    pub(crate) fn annotate_stop(&self, error: Error) -> Error {
        let Some(recent) = lock(&self.recent).clone() else { return error };
        Recent::attach_to_end(recent, error, self.name.clone())
    }

    /// A worker that sends a record which it was not asked for may find no printer.
    fn enqueue(&self, item: Item) {
        if self.printer.is_started() && self.outbox.push(item) {
            self.printer.schedule(self.outbox.clone());
        }
    }
}

fn prefix(name: &str, is_named: bool) -> String {
    if is_named { format!("[{}]: ", OneLine(name)) } else { String::new() }
}
