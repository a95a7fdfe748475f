//! The public API: specs, proxies, handles, pending replies and streams.

mod answer;
mod base;
mod controller;
mod handle;
mod items;
mod pending;
mod saving;
mod service;
mod spec;
mod target;
mod worker;

pub use answer::Answer;
pub use base::{Base, Fields};
pub(crate) use controller::{Controller, WeakController};
pub use handle::Handle;
pub use items::{ItemStream, Items};
pub use pending::Pending;
pub use spec::Spec;
pub(crate) use target::{STACK_TRACE, Target, WeakTarget};
pub use worker::{Dispatch, Mode, Proxy, View, Worker};
