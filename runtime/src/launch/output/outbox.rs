//! What one worker has waiting to be printed or logged.
//!
//! While the relay makes progress a flood is slowed to its pace, and nothing is lost. Once it is
//! stuck nobody waits for it any more, and the oldest items give way to new ones.

use super::records::Loggers;
use crate::deadline::Deadline;
use crate::launch::{Watch, on_monitor_thread};
use crate::line::OutputStream;
use crate::sync::{lock, wait};
use std::collections::VecDeque;
use std::fmt::{self, Write as _};
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::thread::{self, ThreadId};
use std::time::Duration;

#[derive(Debug)]
pub(super) struct Outbox {
    name: Arc<str>,
    prefix: String,
    loggers: Loggers,
    pulse: Arc<Pulse>,
    queue: Mutex<Queue>,
    progress: Condvar,
    /// Whether the relay has it in hand. It changes only under the lock.
    busy: AtomicBool,
}

#[derive(Debug)]
pub(super) enum Item {
    Lines(OutputStream, Box<str>),
    Record(Box<[u8]>),
}

#[derive(Debug, Default)]
struct Queue {
    items: VecDeque<Item>,
    weight: usize,
    /// Items are numbered from 1. These are the latest to be pushed and to be passed on.
    pushed: u64,
    passed: u64,
    /// The lowest number that somebody waits for.
    awaited: Option<u64>,
    /// The lines and the records that were dropped since the last notice.
    dropped: (usize, usize),
    /// The worker, if it is being held up.
    held: Option<Watch>,
}

/// Tells whether a relay is getting anywhere.
#[derive(Debug, Default)]
pub(super) struct Pulse {
    /// When its present write counts as stuck, if it is in one.
    stuck_at: Mutex<Option<Deadline>>,
    thread: OnceLock<ThreadId>,
}

/// A worker is held up while this much waits.
const FULL: usize = 64 << 10;
const MOST_WAITING: usize = 8 << 20;
/// A relay is stuck when one write or one record has taken this long.
const STUCK_AFTER: Duration = Duration::from_secs(1);

impl Outbox {
    pub(super) fn new(
        name: Arc<str>,
        prefix: String,
        loggers: Loggers,
        pulse: Arc<Pulse>,
    ) -> Arc<Self> {
        let (queue, progress, busy) = Default::default();
        Arc::new(Self { name, prefix, loggers, pulse, queue, progress, busy })
    }

    /// True if the relay has to be told.
    pub(super) fn push(&self, item: Item) -> bool {
        let queue = &mut *lock(&self.queue);
        (queue.weight, queue.pushed) = (queue.weight + item.weight(), queue.pushed + 1);
        while let Some(oldest) = queue.items.pop_front_if(|_| queue.weight > MOST_WAITING) {
            queue.weight -= oldest.weight();
            match oldest {
                Item::Lines(_, text) => queue.dropped.0 += text.lines().count(),
                Item::Record(_) => queue.dropped.1 += 1,
            }
        }
        queue.items.push_back(item);
        !self.busy.swap(true, Relaxed)
    }

    /// The worker's lock orders this after the push of whatever came before an answer.
    #[inline]
    pub(super) fn is_busy(&self) -> bool {
        self.busy.load(Relaxed)
    }

    pub(super) fn is_full(&self, watch: Watch) -> bool {
        let (mut queue, stuck_at) = (lock(&self.queue), self.pulse.stuck_at());
        let full = queue.weight > FULL && !stuck_at.has_passed();
        if full {
            queue.held = Some(watch);
            watch.at(stuck_at);
        }
        full
    }

    pub(super) fn settle(&self, deadline: Deadline) {
        // A waker may take a reply, and so may a logger.
        if on_monitor_thread() || self.pulse.thread.get() == Some(&thread::current().id()) {
            return;
        }
        let mut queue = lock(&self.queue);
        let last = queue.pushed;
        while queue.passed < last {
            let until = deadline.min(self.pulse.stuck_at());
            if until.has_passed() {
                return;
            }
            queue.awaited = Some(queue.awaited.map_or(last, |other| other.min(last)));
            queue = wait(&self.progress, queue, until);
        }
    }

    /// Prints or logs the oldest item. True if there are more. Only the relay calls it.
    pub(super) fn pass_one(&self) -> bool {
        let mut queue = lock(&self.queue);
        let item = queue.items.pop_front().expect("a busy outbox has an item");
        let (number, dropped) =
            (queue.pushed - queue.items.len() as u64, mem::take(&mut queue.dropped));
        queue.weight -= item.weight();
        if queue.weight <= FULL / 2
            && let Some(watch) = queue.held.take()
        {
            watch.now();
        }
        drop(queue);

        // A logger's panic has been reported by the hook, and must not silence other records.
        let _ = catch_unwind(AssertUnwindSafe(|| self.pass(&item, dropped)));
        *lock(&self.pulse.stuck_at) = None;

        let mut queue = lock(&self.queue);
        queue.passed = number;
        if queue.awaited.take_if(|awaited| *awaited <= number).is_some() {
            self.progress.notify_all();
        }
        let more = !queue.items.is_empty();
        if !more {
            queue.items.shrink_to(64);
        }
        self.busy.store(more, Relaxed);
        more
    }

    fn pass(&self, item: &Item, (lines, records): (usize, usize)) {
        self.pulse.beat();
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
            Item::Lines(stream, text) => self.print(*stream, text),
            Item::Record(bytes) => self.loggers.log(&self.name, bytes),
        }
    }

    fn print(&self, stream: OutputStream, text: &str) {
        /// Stdout and stderr may be one pipe, in which long writes of two relays would mix.
        static TURN: Mutex<()> = Mutex::new(());
        let (mut lines, mut batch) = (text.lines().peekable(), String::new());
        while let Some(line) = lines.next() {
            let _ = writeln!(batch, "{}{line}", self.prefix);
            if batch.len() >= 2048 || lines.peek().is_none() {
                let _turn = lock(&TURN);
                // Only these macros reach libtest's capture.
                match stream {
                    OutputStream::Stdout => print!("{}", Unfailing(&batch)),
                    OutputStream::Stderr => eprint!("{}", Unfailing(&batch)),
                }
                batch.clear();
                self.pulse.beat();
            }
        }
    }
}

impl Item {
    fn weight(&self) -> usize {
        let len = match self {
            Self::Lines(_, text) => text.len(),
            Self::Record(bytes) => bytes.len(),
        };
        len + 2 * size_of::<Self>()
    }
}

impl Pulse {
    fn beat(&self) {
        self.thread.get_or_init(|| thread::current().id());
        *lock(&self.stuck_at) = Some(Deadline::after(STUCK_AFTER));
    }

    /// The earliest time at which the relay can count as stuck.
    fn stuck_at(&self) -> Deadline {
        lock(&self.stuck_at).unwrap_or_else(|| Deadline::after(STUCK_AFTER))
    }
}

/// Text that keeps `print!` from panicking when the reader of stdout has gone.
struct Unfailing<'a>(&'a str);

impl fmt::Display for Unfailing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0).or(Ok(()))
    }
}
