//! The caller's side: specs, handles, pending replies, and the state that joins each worker's
//! connection to its lifecycle.

mod base;
mod controller;
mod core;
mod events;
mod handle;
mod member;
mod options;
mod pending;
mod pin;
mod service;
mod service_options;
mod spec;
mod state;
#[cfg(test)]
mod tests;
mod ticket;
mod unreported;
mod worker;

pub use base::{Base, Declared, Fields};
pub(crate) use controller::{Controller, WeakController};
pub use events::Event;
pub use handle::Handle;
pub use pending::Pending;
pub use spec::Spec;
pub(crate) use state::Listener;
pub use state::Stats;
pub use worker::{Mode, Proxy, View, Worker};
