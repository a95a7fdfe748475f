//! What a connection has to say about its worker, as plain values.

use crate::error::{Error, Result};

#[derive(Debug)]
pub(crate) enum ConnectionEvent {
    /// The constructor has returned, and a state that is saved has been saved or restored.
    Started,
    /// A method's call has its answer.
    Answered,
    /// A call has run past its limit. The worker is still there, and must be ended.
    Overran,
    /// The worker cannot go on, as after its constructor failed. It must be ended too.
    Broke,
    /// The worker is gone. If nobody asked for that, its calls fail with this error. It `is_saved` if
    /// the state as of its last answer is at hand.
    Exited { error: Error, outcome: ExitOutcome, is_saved: bool },
}

/// How a worker came to exit.
#[derive(Debug)]
pub(crate) enum ExitOutcome {
    /// It answered the request to stop with how its `Drop` went, and then exited cleanly.
    Finished(Result<()>),
    /// It overran or broke first, which is a crash whatever was asked of it.
    Crashed,
    /// Anything else: its own doing, or a signal of ours.
    Died,
}
