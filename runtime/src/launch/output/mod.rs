//! Where a worker's output and log records go.
//!
//! ```text
//! pipes ──► Taps ──► Console ──► Kept                           `Handle::output`, errors
//! `Kind::Log` frames ──┘  └────► Outbox ──► the relay thread ──► `print!`, the logger
//! ```
//!
//! Printing and logging can block, so only the relay does either. All else here can run on the
//! monitor's thread, or under a worker's lock.

mod console;
mod kept;
mod outbox;
mod records;
mod relay;
#[cfg(feature = "tracing")]
mod sites;
mod taps;

pub(crate) use console::Console;
pub(super) use taps::Taps;

use super::Watch;
use crate::line::OutputStream;
use std::fmt;

/// What becomes of a worker's stdout and stderr.
///
/// Capture is at descriptor level, so it takes in C code and the processes that the worker starts.
/// What a worker printed before a reply or its death has been collected and printed by the time
/// that the caller hears of it. But futures and `watch` do not wait for the printing, and nobody
/// waits for a stdout that has been blocked for a second.
/// A line with no ending arrives when the worker exits.
///
/// ```
/// use procworker::{Output, worker};
///
/// #[worker]
/// struct Solver;
///
/// #[worker]
/// impl Solver {
///     pub fn new() -> Self { Self }
///     pub fn solve(&self) { println!("converged") }
/// }
///
/// let solver = SolverProxy::new().output(Output::Collect).spawn()?;
/// solver.solve()?;
/// assert_eq!(solver.handle().output()[0].to_string(), "[Solver]: converged");
/// # Ok::<(), procworker::Error>(())
/// ```
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize,
)]
#[non_exhaustive]
pub enum Output {
    /// It goes where the parent's goes.
    #[default]
    Inherit,
    /// The parent prints each line as `[name]: text`, on the same stream. Under `cargo test` it
    /// counts as the output of the test that spawned the worker.
    Prefix,
    /// The newest 8 MiB are kept, for [`Handle::output`](crate::Handle::output) and for errors.
    Collect,
    /// Both [`Prefix`](Self::Prefix) and [`Collect`](Self::Collect).
    PrefixAndCollect,
    /// It is thrown away.
    Discard,
}

impl Output {
    /// Whether the worker's lines go to a [`Sink`].
    pub(crate) fn is_captured(self) -> bool {
        self.is_prefixed() || self.is_collected()
    }

    fn is_prefixed(self) -> bool {
        matches!(self, Self::Prefix | Self::PrefixAndCollect)
    }

    fn is_collected(self) -> bool {
        matches!(self, Self::Collect | Self::PrefixAndCollect)
    }
}

/// Takes what a worker prints. No method blocks.
///
/// A link hands over what was printed before an answer or an exit, before it tells of that.
pub(crate) trait Sink: fmt::Debug + Send + Sync {
    /// Takes one or more lines, each with its `\n`.
    fn print(&self, stream: OutputStream, text: &str);

    /// Whether the worker had better be held up, with its lines and records left unread. If so,
    /// `watch` is attended to when it is time to ask again.
    fn is_full(&self, _watch: Watch) -> bool {
        false
    }
}

#[cfg(fuzzing)]
pub(crate) fn log_record(bytes: &[u8]) {
    records::Loggers::current().log("fuzz", bytes);
}
