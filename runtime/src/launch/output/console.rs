//! One worker's output and log records on the caller's side, across its restarts.

use super::kept::Kept;
use super::outbox::{Item, Outbox};
use super::records::Loggers;
use super::relay::Relay;
use super::{Output, Sink};
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::launch::{Plan, Watch, refused};
use crate::line::{Line, OutputStream};
use crate::sync::lock;
use crate::wire::Levels;
use std::sync::{Arc, Mutex, MutexGuard};

/// It is fed by whatever link the worker has, and knows nothing of pipes.
#[derive(Debug)]
pub(crate) struct Console {
    name: Arc<str>,
    kept: Option<Mutex<Kept>>,
    prefixed: bool,
    /// There is one if anything is to be printed or logged.
    relayed: Option<(Arc<Outbox>, Arc<Relay>)>,
}

impl Console {
    /// Makes the console that `plan` needs, if any, and enters it in the plan.
    ///
    /// It must be called on the user's thread, whose output capture and subscriber it takes on.
    pub(crate) fn open(
        plan: &mut Plan,
        forward_logs: bool,
        shares_output: bool,
    ) -> Result<Option<Arc<Self>>> {
        let (name, loggers) = (plan.name.clone(), Loggers::current());
        let mut prefix = format!("[{name}]: ");
        if plan.output == Output::Inherit && !shares_output {
            // The nearest thing to inheriting is to print its lines as they are.
            (plan.output, prefix) = (Output::Prefix, String::new());
        }
        plan.settings.logs = if forward_logs { loggers.levels() } else { Levels::default() };
        let (prefixed, logs) = (plan.output.is_prefixed(), plan.settings.logs != Levels::default());
        if !logs && !plan.output.is_captured() {
            return Ok(None);
        }
        let relay = (prefixed || logs).then(Relay::of_this_thread).transpose();
        let relay = relay.map_err(refused("starting the thread that relays its output"))?;
        let relayed =
            relay.map(|relay| (Outbox::new(name.clone(), prefix, loggers, relay.pulse()), relay));
        let kept = plan.output.is_collected().then(Mutex::default);
        let console = Arc::new(Self { name, kept, prefixed, relayed });
        plan.sink = Some(console.clone());
        Ok(Some(console))
    }

    /// Takes the bytes of a `Kind::Log` frame.
    pub(crate) fn log(&self, record: &[u8]) {
        self.relay(Item::Record(record.into()));
    }

    /// Waits until what has come so far is printed and logged, unless the relay is stuck.
    #[inline]
    pub(crate) fn settle(&self, deadline: Deadline) {
        if let Some((outbox, _)) = self.relayed.as_ref().filter(|(outbox, _)| outbox.is_busy()) {
            outbox.settle(deadline);
        }
    }

    /// The collected lines of `consoles`, in the order in which they were read.
    pub(crate) fn lines<'a>(consoles: impl IntoIterator<Item = &'a Self>) -> Vec<Line> {
        let of = |console: &Self| Some(console.kept()?.newest(&console.name, usize::MAX));
        let mut lines: Vec<_> = consoles.into_iter().filter_map(of).flatten().collect();
        lines.sort_by_key(|(stamp, _)| *stamp);
        lines.into_iter().map(|(_, line)| line).collect()
    }

    /// Adds the newest collected lines.
    #[cold]
    pub(crate) fn annotate(&self, error: Error) -> Error {
        match self.kept() {
            Some(mut kept) => error.with_output(kept.tail(&self.name)),
            None => error,
        }
    }

    fn kept(&self) -> Option<MutexGuard<'_, Kept>> {
        self.kept.as_ref().map(lock)
    }

    fn relay(&self, item: Item) {
        if let Some((outbox, relay)) = &self.relayed
            && outbox.push(item)
        {
            relay.take_up(outbox.clone());
        }
    }
}

impl Sink for Console {
    fn print(&self, stream: OutputStream, text: &str) {
        if let Some(mut kept) = self.kept() {
            kept.push(stream, text);
        }
        if self.prefixed {
            self.relay(Item::Lines(stream, text.into()));
        }
    }

    fn is_full(&self, watch: Watch) -> bool {
        self.relayed.as_ref().is_some_and(|(outbox, _)| outbox.is_full(watch))
    }
}
