//! The caller's side: specs, handles, pending replies, and the state that joins a worker's
//! connection to its lifecycle.

mod control;
mod core;
mod handle;
mod options;
mod pending;
mod proxy;
mod spec;
mod state;
#[cfg(test)]
mod tests;
mod ticket;
mod unreported;
mod worker;

pub(crate) use self::core::Listener;
pub(crate) use control::{Control, WeakControl};
pub use handle::Handle;
pub use pending::Pending;
pub use proxy::{Base, Mode, Proxy, View};
pub use spec::Spec;
pub use worker::{Declared, Fields, Worker};
