//! The worker's side: the entry before `main`, the loop, and reports of panics.

mod cancel;
mod entry;
#[cfg(feature = "tracing")]
mod events;
mod incoming;
mod logs;
mod memory;
mod panic;
mod recipe;
mod server;

pub use cancel::is_cancelled;
pub(crate) use entry::{Boot, entry};
pub use incoming::Incoming;
pub(crate) use incoming::Service;
pub(crate) use panic::catch;
pub(crate) use recipe::{Built, Recipe};
pub(crate) use server::{Settings, serve};
