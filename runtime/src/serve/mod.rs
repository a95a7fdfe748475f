//! The worker's side: the entry before `main`, the loop, and reports of panics.

mod entry;
#[cfg(feature = "tracing")]
mod events;
mod logs;
mod panic;
mod recipe;
mod server;

pub(crate) use entry::{Boot, MARKER, marker};
pub(crate) use panic::catch;
pub(crate) use recipe::{Built, Recipe};
pub use server::Incoming;
pub(crate) use server::{Service, Settings, serve};

/// A report on the socket that holds the [`Fault`](crate::wire::Fault) of the latest panic.
pub(crate) const PANIC_REPORT: u8 = b'P';
/// A report on the socket that holds the fault for which the worker gave up.
pub(crate) const LAST_WORDS: u8 = b'W';
