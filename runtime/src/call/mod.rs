//! The caller's side: specs, handles, pending replies, and the state that joins each worker's
//! connection to its lifecycle.

mod answer;
mod base;
mod controller;
mod core;
mod events;
mod handle;
mod items;
mod loan;
mod member;
mod options;
mod pending;
mod pin;
mod ready;
mod request;
mod saving;
mod service;
mod service_options;
mod spec;
mod state;
mod target;
#[cfg(test)]
mod tests;
mod ticket;
mod unreported;
mod worker;

pub use answer::Answer;
pub use base::{Base, Fields};
pub(crate) use controller::{Controller, WeakController};
pub use events::Event;
pub use handle::Handle;
pub use items::{ItemStream, Items};
pub use pending::Pending;
pub(crate) use ready::ReadyList;
pub use spec::Spec;
pub(crate) use state::Listener;
pub use state::Stats;
pub(crate) use ticket::Ticket;
pub use worker::{Dispatch, Mode, Proxy, View, Worker};
