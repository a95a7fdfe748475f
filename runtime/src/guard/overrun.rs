//! Writes the report on guards that have overrun their limits.

use crate::deadline::Deadline;
use crate::sys::overrun::{INTERRUPT, NO_STACK, ThreadHandle, write_stderr};
use crate::sys::thread::{self, Role};
use std::panic::Location;
use std::sync::mpsc;
use std::time::{Duration, Instant};

/// What a guard was armed with.
#[derive(Clone, Copy)]
pub(super) struct GuardConfig {
    pub(super) limit: Duration,
    pub(super) grace: Duration,
    pub(super) armed_at: &'static Location<'static>,
}

pub(super) struct Overrun {
    pub(super) config: GuardConfig,
    /// The name of the thread that armed it.
    pub(super) name: String,
    pub(super) thread: Option<ThreadHandle>,
}

const REPORT_TIMEOUT: Duration = Duration::from_secs(2);
const STACK_TIMEOUT: Duration = Duration::from_millis(500);
/// Shorter than [`REPORT_TIMEOUT`], so that there is time left to print bare addresses instead.
const SYMBOLS_TIMEOUT: Duration = Duration::from_millis(1600);

/// Writes the report to stderr, but gives up after 2 s or `time_left`, whichever is less.
pub(super) fn report(overruns: Vec<Overrun>, time_left: Duration) {
    let symbols_due = Instant::now() + SYMBOLS_TIMEOUT;
    run_within(time_left.min(REPORT_TIMEOUT), move || {
        for overrun in &overruns {
            overrun.write(symbols_due);
        }
    });
}

/// Runs `work` on a thread that is abandoned after `limit`, since it cannot be interrupted.
fn run_within<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let (sender, outcome) = mpsc::channel();
    thread::spawn("timeout-report", Role::Background, move || _ = sender.send(work())).ok()?;
    outcome.recv_timeout(limit).ok()
}

impl Overrun {
    fn write(&self, symbols_due: Instant) {
        let GuardConfig { limit, grace, armed_at } = self.config;
        let name = &self.name;
        let pid = std::process::id();
        write_stderr(&format!(
            "procworker: the TimeoutGuard armed at {armed_at} overran its limit of {limit:?}\n  \
             process {pid} gets {INTERRUPT}, and exits with code 1 if it is still there {grace:?} later\n"
        ));
        let Some(thread) = &self.thread else {
            return write_stderr(&format!("  thread '{name}', which armed it, has ended\n"));
        };
        let Some(stack) = thread.stack(Deadline::after(STACK_TIMEOUT)) else {
            return write_stderr(&format!("  thread '{name}' gave no stack; {NO_STACK}\n"));
        };
        let copy = stack.clone();
        let time_left = symbols_due.saturating_duration_since(Instant::now());
        let frames =
            run_within(time_left, || copy.render()).unwrap_or_else(|| stack.render_addresses());
        write_stderr(&format!("\nThe stack of thread '{name}':\n{frames}"));
    }
}
