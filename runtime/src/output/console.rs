//! Routes one worker's output and log records to its history and its outbox, across restarts.

use super::history::OutputHistory;
use super::mode::Output;
use super::outbox::{Item, Outbox};
use super::pipes::Sink;
use super::printer::Printer;
use super::records::Loggers;
use super::span::Span;
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::line::{Line, OutputStream};
use crate::monitor::Watch;
use crate::sync::lock;
use crate::sys::refused;
use crate::text::OneLine;
use crate::wire::Levels;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

/// Receives a worker's lines and records from any kind of link, and knows nothing of pipes.
#[derive(Debug)]
pub(crate) struct Console {
    name: Arc<str>,
    /// The most verbose records that the worker is to send.
    pub(crate) levels: Levels,
    history: Option<Mutex<OutputHistory>>,
    prints: bool,
    is_named: bool,
    /// `None` if nothing is to be printed or logged.
    outbox: Option<(Arc<Outbox>, Arc<Printer>)>,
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
        forward_logs: bool,
    ) -> Result<Option<Arc<Self>>> {
        let loggers = Loggers::current();
        let levels = if forward_logs { loggers.levels() } else { Levels::default() };
        let (prints, logs) = (mode.is_prefixed(), levels != Levels::default());
        if !logs && !mode.is_captured() {
            return Ok(None);
        }
        let printer = (prints || logs).then(Printer::of_this_thread).transpose();
        let printer = printer.map_err(refused("starting the thread that relays its output"))?;
        let new_outbox =
            |stalls| Outbox::new(name.clone(), prefix(&name, is_named), loggers, stalls);
        let outbox = printer.map(|printer| (new_outbox(printer.stalls.clone()), printer));
        let history = mode.is_collected().then(Mutex::default);
        Ok(Some(Arc::new(Self { name, levels, history, prints, is_named, outbox })))
    }

    /// An empty console like this one, for another worker. Any thread may make it.
    pub(crate) fn sibling(&self, name: Arc<str>) -> Arc<Self> {
        let outbox = self.outbox.as_ref().map(|(outbox, printer)| {
            (outbox.sibling(name.clone(), prefix(&name, self.is_named)), printer.clone())
        });
        let history = self.history.as_ref().map(|_| Mutex::default());
        Arc::new(Self { name, history, outbox, ..*self })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Takes note that what follows is from a new life of the worker.
    pub(crate) fn begin_life(&self) {
        self.history().iter_mut().for_each(|history| history.begin_life());
        self.throttle();
    }

    /// If the worker has had to wait for the printer at any time `since`, it need not from now on,
    /// and this gives true.
    pub(crate) fn unthrottle(&self, since: Instant) -> bool {
        self.outbox.as_ref().is_some_and(|(outbox, _)| outbox.unthrottle(since))
    }

    /// Undoes [`Self::unthrottle`].
    pub(crate) fn throttle(&self) {
        self.outbox.iter().for_each(|(outbox, _)| outbox.throttle());
    }

    /// Takes the bytes of a `Kind::Log` frame.
    pub(crate) fn log(&self, record: &[u8], span: Option<Arc<Span>>) {
        self.enqueue(Item::Record(record.into(), span));
    }

    /// The span that a call which is sent now is to keep open. There is none while the printer is
    /// stuck, since it could close none.
    pub(crate) fn current_span(&self) -> Option<Arc<Span>> {
        self.outbox.as_ref().filter(|(outbox, _)| !outbox.is_stuck()).and_then(|_| Span::current())
    }

    /// Has the printer let go of `span`.
    pub(crate) fn close(&self, span: Arc<Span>) {
        self.enqueue(Item::Close(span));
    }

    /// Waits until what has come so far is printed and logged, unless the printer is stuck.
    #[inline]
    pub(crate) fn flush(&self, deadline: Deadline) {
        if let Some((outbox, _)) = self.outbox.as_ref().filter(|(outbox, _)| outbox.is_busy()) {
            outbox.flush(deadline);
        }
    }

    /// The collected lines of `consoles`, in the order in which they were read.
    pub(crate) fn lines<'a>(consoles: impl IntoIterator<Item = &'a Self>) -> Vec<Line> {
        let of = |console: &Self| Some(console.history()?.lines(&console.name));
        let mut lines: Vec<_> = consoles.into_iter().filter_map(of).flatten().collect();
        lines.sort_by_key(|(sequence, _)| *sequence);
        lines.into_iter().map(|(_, line)| line).collect()
    }

    /// Attaches the newest collected lines to `error`, unless it has its lines already.
    #[cold]
    pub(crate) fn annotate(&self, error: Error) -> Error {
        match self.history() {
            Some(history) if !error.has_output() => {
                let (tail, name) = (history.tail(), self.name.clone());
                error.with_output(move |count| tail.lines(&name, count))
            }
            _ => error,
        }
    }

    fn history(&self) -> Option<MutexGuard<'_, OutputHistory>> {
        self.history.as_ref().map(lock)
    }

    fn enqueue(&self, item: Item) {
        if let Some((outbox, printer)) = &self.outbox
            && outbox.push(item)
        {
            printer.schedule(outbox.clone());
        }
    }
}

fn prefix(name: &str, is_named: bool) -> String {
    if is_named { format!("[{}]: ", OneLine(name)) } else { String::new() }
}

impl Sink for Console {
    fn print(&self, stream: OutputStream, text: &str) {
        if let Some(mut history) = self.history() {
            history.push(stream, text);
        }
        if self.prints {
            self.enqueue(Item::Lines(stream, text.into()));
        }
    }

    fn is_full(&self, watch: Watch) -> bool {
        self.outbox.as_ref().is_some_and(|(outbox, _)| outbox.is_full(watch))
    }
}
