//! The report on guards that have overrun.

use super::Terms;
use crate::deadline::Deadline;
use crate::sys::overrun::{Tid, write_stderr};
use crate::sys::thread::{self, Role};
use std::sync::mpsc;
use std::time::{Duration, Instant};

pub(super) struct Overrun {
    pub(super) terms: Terms,
    /// The name of the thread that armed it.
    pub(super) name: String,
    pub(super) thread: Option<Tid>,
}

const REPORT_PATIENCE: Duration = Duration::from_secs(2);
const STACK_PATIENCE: Duration = Duration::from_millis(500);
/// Leaves the report the time to give bare addresses instead.
const SYMBOLS_PATIENCE: Duration = Duration::from_millis(1600);

/// Writes to stderr, but gives up on that after 2 s or `time_left`, whichever is less.
pub(super) fn report(overruns: Vec<Overrun>, time_left: Duration) {
    let symbols_due = Instant::now() + SYMBOLS_PATIENCE;
    within(time_left.min(REPORT_PATIENCE), move || {
        overruns.iter().for_each(|overrun| overrun.write(symbols_due));
    });
}

/// Neither a write nor a look-up can be given a time limit, but its thread can be left behind.
fn within<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let (sender, outcome) = mpsc::channel();
    thread::spawn("timeout-report", Role::Background, move || _ = sender.send(work())).ok()?;
    outcome.recv_timeout(limit).ok()
}

impl Overrun {
    fn write(&self, symbols_due: Instant) {
        let (Terms { limit, grace, place }, name) = (self.terms, &self.name);
        let pid = std::process::id();
        write_stderr(&format!(
            "procworker: the TimeoutGuard armed at {place} overran its limit of {limit:?}\n  \
             process {pid} gets SIGINT, and exits with code 1 if it is still there {grace:?} later\n"
        ));
        let Some(thread) = self.thread else {
            return write_stderr(&format!("  thread '{name}', which armed it, has ended\n"));
        };
        let Some(stack) = thread.stack(Deadline::after(STACK_PATIENCE)) else {
            return write_stderr(&format!(
                "  thread '{name}' gave no stack; it may block signals\n"
            ));
        };
        let (copy, limit) = (stack.clone(), symbols_due.saturating_duration_since(Instant::now()));
        let frames = within(limit, || copy.render()).unwrap_or_else(|| stack.render_addresses());
        write_stderr(&format!("\nThe stack of thread '{name}':\n{frames}"));
    }
}
