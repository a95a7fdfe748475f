//! The queue of one worker's lines and records that wait to be printed or logged.
//!
//! While the printer makes progress, a worker that floods it is slowed to its pace and nothing is
//! lost. Once the printer is stuck, or the worker is out of time, nobody waits for the printer, and
//! new items push out the oldest.

use super::records::Loggers;
use super::span::Span;
use crate::deadline::Deadline;
use crate::line::OutputStream;
use crate::monitor::{Watch, on_monitor_thread};
use crate::sync::lock;
use crate::sys::ProcessLocal;
use crate::wait::{self, Signal, SpinPolicy, Step, Wait};
use std::collections::VecDeque;
use std::fmt::{self, Write as _};
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

#[derive(Debug)]
pub(super) struct Outbox {
    name: Arc<str>,
    prefix: String,
    pub(super) loggers: Loggers,
    stalls: Arc<StallDetector>,
    backlog: Mutex<Backlog>,
    progress: Signal,
    /// True while the printer has this outbox scheduled. It changes only under the `backlog` lock.
    busy: AtomicBool,
}

#[derive(Debug)]
pub(super) enum Item {
    Lines(OutputStream, Arc<str>),
    Record(Box<[u8]>, Option<Arc<Span>>),
    /// A span to let go of.
    Close(Arc<Span>),
}

#[derive(Debug, Default)]
struct Backlog {
    items: VecDeque<Item>,
    weight: usize,
    /// Items are numbered from 1. These are the last one pushed and the last one printed or logged.
    pushed: u64,
    emitted: u64,
    /// The lowest item number that a `flush` is waiting for.
    awaited: Option<u64>,
    dropped: Dropped,
    /// The spans of dropped records, which only the printer may close.
    spans: Vec<Arc<Span>>,
    /// The watch to fire when there is room again, if reading from the worker is paused.
    paused: Option<Watch>,
    /// When the last pause ended.
    resumed: Option<Instant>,
    /// True while reading must not pause.
    is_unthrottled: bool,
    /// True from when it has run far ahead unthrottled until it is empty. Nobody waits for it then.
    is_far_behind: bool,
}

/// How many lines and records were dropped since the last notice.
#[derive(Debug, Default)]
struct Dropped {
    lines: usize,
    records: usize,
}

/// Tells whether a printer is making progress.
#[derive(Debug, Default)]
pub(super) struct StallDetector {
    /// When the write in progress will count as stuck. `None` between writes.
    stuck_at: Mutex<Option<Deadline>>,
    thread: OnceLock<ThreadId>,
}

/// Reading from a worker pauses while more than this many bytes wait.
const PAUSE_BYTES: usize = 64 << 10;
const FAR_BEHIND_BYTES: usize = 1 << 20;
const MAX_BYTES: usize = 8 << 20;
/// A printer is stuck when one write or one record has taken this long.
const STUCK_AFTER: Duration = Duration::from_secs(1);

impl Outbox {
    pub(super) fn new(
        name: Arc<str>,
        prefix: String,
        loggers: Loggers,
        stalls: Arc<StallDetector>,
    ) -> Arc<Self> {
        Arc::new(Self {
            name,
            prefix,
            loggers,
            stalls,
            backlog: Mutex::default(),
            progress: Signal::new(),
            busy: AtomicBool::new(false),
        })
    }

    /// An empty one for another worker, with the same printer and loggers.
    pub(super) fn sibling(&self, name: Arc<str>, prefix: String) -> Arc<Self> {
        Self::new(name, prefix, self.loggers.clone(), self.stalls.clone())
    }

    /// Queues `item`. Returns true if the outbox was idle, so the caller must schedule it.
    pub(super) fn push(&self, item: Item) -> bool {
        let backlog = &mut *lock(&self.backlog);
        backlog.weight += item.weight();
        backlog.pushed += 1;
        while backlog.weight > MAX_BYTES
            && let Some(oldest) = backlog.items.pop_front()
        {
            backlog.weight -= oldest.weight();
            match oldest {
                Item::Lines(_, text) => backlog.dropped.lines += text.lines().count(),
                Item::Close(span) => backlog.spans.push(span),
                Item::Record(_, span) => {
                    backlog.dropped.records += 1;
                    if let Some(span) = span
                        && backlog.spans.last().is_none_or(|last| !Arc::ptr_eq(last, &span))
                    {
                        backlog.spans.push(span);
                    }
                }
            }
        }
        backlog.is_far_behind |= backlog.is_unthrottled && backlog.weight > FAR_BEHIND_BYTES;
        backlog.items.push_back(item);
        !self.busy.swap(true, Relaxed)
    }

    /// The worker's lock orders this after every push that preceded a reply. Once it is false, all that
    /// the logger has done can be seen.
    #[inline]
    pub(super) fn is_busy(&self) -> bool {
        self.busy.load(Acquire)
    }

    pub(super) fn is_stuck(&self) -> bool {
        lock(&self.stalls.stuck_at).is_some_and(Deadline::has_passed)
    }

    pub(super) fn is_full(&self, watch: Watch) -> bool {
        let mut backlog = lock(&self.backlog);
        let stuck_at = self.stalls.stuck_at();
        let full =
            backlog.weight > PAUSE_BYTES && !backlog.is_unthrottled && !stuck_at.has_passed();
        if full {
            backlog.paused = Some(watch);
            watch.fire_at(stuck_at);
        }
        full
    }

    /// If reading has been paused at any time `since`, it pauses no more, and this gives true.
    pub(super) fn unthrottle(&self, since: Instant) -> bool {
        let mut backlog = lock(&self.backlog);
        let was_paused = backlog.paused.take().is_some() | (backlog.resumed.take() >= Some(since));
        backlog.is_unthrottled |= was_paused;
        was_paused
    }

    pub(super) fn throttle(&self) {
        lock(&self.backlog).is_unthrottled = false;
    }

    /// Waits until every item pushed so far is printed or logged, unless the printer is stuck or far
    /// behind.
    pub(super) fn flush(&self, deadline: Deadline) {
        // A waker or a logger may take a reply on these threads, which must not wait on themselves.
        if on_monitor_thread() || self.stalls.thread.get() == Some(&thread::current().id()) {
            return;
        }
        let backlog = lock(&self.backlog);
        let last = backlog.pushed;
        let is_far_behind = backlog.is_far_behind;
        drop(backlog);
        if is_far_behind || self.is_stuck() {
            return;
        }
        wait::block(&mut Flush { outbox: self, last }, SpinPolicy::yielding(), deadline);
    }

    /// Prints or logs the oldest item. True if there are more. Only the printer calls it.
    pub(super) fn emit_one(&self) -> bool {
        let mut backlog = lock(&self.backlog);
        let item = backlog.items.pop_front().expect("a busy outbox has an item");
        let number = backlog.pushed - backlog.items.len() as u64;
        let dropped = mem::take(&mut backlog.dropped);
        backlog.weight -= item.weight();
        if backlog.weight <= PAUSE_BYTES / 2
            && let Some(watch) = backlog.paused.take()
        {
            backlog.resumed = Some(Instant::now());
            watch.fire();
        }
        let spans = mem::take(&mut backlog.spans);
        drop(backlog);

        // A logger's panic has been reported by the hook, and must not silence other records.
        let _ = catch_unwind(AssertUnwindSafe(|| {
            self.emit(item, dropped);
            drop(spans);
        }));
        *lock(&self.stalls.stuck_at) = None;

        let mut backlog = lock(&self.backlog);
        backlog.emitted = number;
        if backlog.awaited.take_if(|awaited| *awaited <= number).is_some() {
            self.progress.notify_all();
        }
        let more = !backlog.items.is_empty();
        if !more {
            backlog.items.shrink_to(64);
            backlog.is_far_behind = false;
        }
        self.busy.store(more, Release);
        more
    }

    fn emit(&self, item: Item, Dropped { lines, records }: Dropped) {
        self.stalls.note_progress();
        if lines > 0 {
            let notice = format!("procworker dropped {lines} line(s) while printing was blocked");
            self.print(OutputStream::Stderr, &notice);
        }
        if records > 0 {
            let notice =
                format!("procworker dropped {records} record(s) while logging was blocked");
            self.loggers.warn(&self.name, &notice);
        }
        match item {
            Item::Lines(stream, text) => self.print(stream, &text),
            Item::Close(span) => drop(span),
            Item::Record(bytes, None) => self.loggers.log(&self.name, &bytes),
            Item::Record(bytes, Some(span)) => {
                span.in_scope(|| self.loggers.log(&self.name, &bytes))
            }
        }
    }

    fn print(&self, stream: OutputStream, text: &str) {
        /// Stdout and stderr may be one pipe, in which long writes of two printers would mix.
        static PRINT_LOCK: ProcessLocal<Mutex<()>> = ProcessLocal::new();
        let mut lines = text.lines().peekable();
        let mut batch = String::new();
        while let Some(line) = lines.next() {
            let _ = writeln!(batch, "{}{line}", self.prefix);
            if batch.len() >= 2048 || lines.peek().is_none() {
                let _guard = lock(PRINT_LOCK.get());
                // Only these macros reach libtest's capture.
                match stream {
                    OutputStream::Stdout => print!("{}", IgnoreErrors(&batch)),
                    OutputStream::Stderr => eprint!("{}", IgnoreErrors(&batch)),
                }
                batch.clear();
                self.stalls.note_progress();
            }
        }
    }
}

/// The wait until the item with the number `last` is out.
struct Flush<'a> {
    outbox: &'a Outbox,
    last: u64,
}

impl Wait for Flush<'_> {
    type Output = ();

    fn look(&mut self) -> Step<()> {
        // Its lock is left to the printer. If others keep it busy, only `sleep` finds the item out.
        if self.outbox.is_busy() { Step::Idle } else { Step::Done(()) }
    }

    fn sleep(&mut self, deadline: Deadline) -> Step<()> {
        let Self { outbox, last } = *self;
        let is_flushed = || {
            let backlog = &mut *lock(&outbox.backlog);
            backlog.awaited = Some(backlog.awaited.map_or(last, |other| other.min(last)));
            (backlog.emitted >= last || backlog.is_far_behind).then_some(())
        };
        let until = deadline.min(outbox.stalls.stuck_at());
        // The printer may have moved on since `stuck_at` was read.
        if outbox.progress.wait(until, is_flushed).is_some() || outbox.is_stuck() {
            Step::Done(())
        } else {
            Step::Idle
        }
    }
}

impl Item {
    fn weight(&self) -> usize {
        let len = match self {
            Self::Lines(_, text) => text.len(),
            Self::Record(bytes, _) => bytes.len(),
            Self::Close(_) => 0,
        };
        len + 2 * size_of::<Self>()
    }
}

impl StallDetector {
    fn note_progress(&self) {
        self.thread.get_or_init(|| thread::current().id());
        *lock(&self.stuck_at) = Some(Deadline::after(STUCK_AFTER));
    }

    /// The earliest time at which the printer can count as stuck.
    fn stuck_at(&self) -> Deadline {
        lock(&self.stuck_at).unwrap_or_else(|| Deadline::after(STUCK_AFTER))
    }
}

/// Text that keeps `print!` from panicking when the reader of stdout has gone.
struct IgnoreErrors<'a>(&'a str);

impl fmt::Display for IgnoreErrors<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0).or(Ok(()))
    }
}
