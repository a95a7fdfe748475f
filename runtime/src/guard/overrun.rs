//! The report on guards that have overrun.

use super::Terms;
use crate::deadline::Deadline;
use crate::sys::overrun::{Tid, write_stderr};
use crate::sys::signal::spawn_background;
use std::sync::mpsc;
use std::time::Duration;

pub(super) struct Overrun {
    pub(super) terms: Terms,
    /// The name of the thread that armed it.
    pub(super) name: String,
    pub(super) thread: Option<Tid>,
}

const REPORT_PATIENCE: Duration = Duration::from_secs(2);
const STACK_PATIENCE: Duration = Duration::from_millis(500);

/// Writes to stderr, but gives up on that after 2 s or `time_left`, whichever is less.
pub(super) fn report(overruns: Vec<Overrun>, time_left: Duration) {
    let (done, finished) = mpsc::channel::<()>();
    // A write cannot be given a time limit, but its thread can be left behind.
    let _ = spawn_background("timeout-report", move || {
        overruns.iter().for_each(Overrun::write);
        drop(done);
    });
    let _ = finished.recv_timeout(time_left.min(REPORT_PATIENCE));
}

impl Overrun {
    fn write(&self) {
        let (Terms { limit, grace, place }, name) = (self.terms, &self.name);
        let pid = std::process::id();
        // This goes out on its own, since looking up symbols may take all the time there is.
        write_stderr(&format!(
            "procworker: the TimeoutGuard armed at {place} overran its limit of {limit:?}\n  \
             process {pid} gets SIGINT, and exits with code 1 if it is still there {grace:?} later\n"
        ));
        write_stderr(
            &match self.thread.map(|thread| thread.stack(Deadline::after(STACK_PATIENCE))) {
                Some(Some(stack)) => format!("\nThe stack of thread '{name}':\n{}", stack.render()),
                Some(None) => {
                    format!("  thread '{name}' gave no stack; it may be blocking signals\n")
                }
                None => format!("  thread '{name}', which armed it, has ended\n"),
            },
        );
    }
}
