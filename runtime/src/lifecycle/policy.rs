//! What the owner of a worker wants done after a crash.

use super::restart::Restart;

/// A lone worker has its spec's `Restart` and nothing else. Groups and tasks set the rest.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Policy {
    pub(crate) restart: Restart,
    /// A crash is followed by a restart at once, and only failed starts count against the limit.
    pub(crate) always_replace: bool,
    /// The worker is there for one call, which reads no arguments. A restart sends that call again,
    /// and its answer stops the worker with this grace.
    pub(crate) single_call: Option<std::time::Duration>,
}
