//! What becomes of a worker from one life to the next: events go in, and actions come out.
//!
//! ```text
//!            ┌──────────── Backoff ◄───────────┐
//!            ▼                                 │ a crash, within the policy
//! ──► Starting ──► Running ──► Stopping ───────┼──► Dead      a crash, past it
//!            ▲                                 ├──► Stopped   on request
//!            └─────────────────────────────────┘ a restart on request
//! ```
//!
//! It does no I/O, takes no lock and reads no clock, so its tests need no process.

mod events;
mod machine;
mod restart;
mod stopping;
#[cfg(test)]
mod tests;

pub use events::EventKind;
pub(crate) use events::{Action, AfterExit, LifecycleEvent, Milestone, Notice, StopRequest};
pub(crate) use machine::{Admission, Lifecycle};
pub use restart::Restart;
pub(crate) use restart::{Budget, Policy};
