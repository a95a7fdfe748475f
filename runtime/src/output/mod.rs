//! Collects, prints and logs a worker's output and log records on the caller's side.
//!
//! ```text
//! OutputPipes ──► Transcript                             errors
//!                     ▼
//! `Kind::Log` ───► Console ──► OutputHistory              `Handle::output`
//!                     └──────► Outbox ──► Printer thread  `print!`, the logger
//! ```
//!
//! Printing and logging can block, so only the printer thread does either. Everything else here can
//! run on the monitor's thread, or under a worker's lock.

mod console;
mod history;
mod mode;
mod outbox;
mod pipes;
mod printer;
mod records;
#[cfg(feature = "tracing")]
mod sites;
mod span;
mod transcript;

pub(crate) use console::Console;
pub use mode::Output;
pub(crate) use pipes::{OutputPipes, Sink};
pub(crate) use records::Loggers;
pub(crate) use span::Span;
pub(crate) use transcript::{Callers, Transcript};

#[cfg(fuzzing)]
pub(crate) fn log_record(bytes: &[u8]) {
    records::Loggers::current().log("fuzz", bytes);
}
