//! The choice of what becomes of a worker's output.

/// What becomes of a worker's stdout and stderr.
///
/// Capture is at descriptor level, so it takes in C code and the processes that the worker starts.
/// What a worker printed before a reply or its death has been collected and printed by the time
/// that the caller hears of it. But futures and `watch` do not wait for the printing, and nobody
/// waits for a stdout that has been blocked for a second.
/// A line with no ending arrives when the worker exits, or in a pool when its call ends.
///
/// Order is kept within each stream, but not between the two. A `\r` ends a line too. Rust's `print!`
/// loses a line with no ending in a crash.
///
/// A worker that prints faster than the parent's stdout takes it is slowed down, and nothing is lost.
/// Once that stdout counts as blocked, the newest 8 MiB wait, a line on stderr counts the rest, and
/// what still waits when the program exits is lost.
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
    /// Whether the worker's lines are read by its parent.
    pub(crate) fn is_captured(self) -> bool {
        self.is_prefixed() || self.is_collected()
    }

    pub(super) fn is_prefixed(self) -> bool {
        matches!(self, Self::Prefix | Self::PrefixAndCollect)
    }

    pub(super) fn is_collected(self) -> bool {
        matches!(self, Self::Collect | Self::PrefixAndCollect)
    }
}
