//! The public API: specs, proxies, handles, pending replies and streams.

mod answer;
mod base;
mod call;
mod callbacks;
mod fork;
mod handle;
mod items;
mod object;
mod passing;
mod pending;
mod program;
#[cfg(feature = "sandbox")]
mod sandbox;
mod saving;
mod service;
mod setters;
mod spec;
mod worker;

pub use answer::Answer;
pub use base::{Base, Fields};
pub(crate) use callbacks::Dispatcher;
pub use handle::Handle;
pub use items::{ItemStream, Items};
pub use object::{object, trait_object, with_object};
pub use pending::Pending;
pub use program::{in_interpreter, serve};
#[cfg(feature = "sandbox")]
pub use sandbox::Sandbox;
pub(crate) use setters::shared_setters;
pub use spec::Spec;
#[cfg(feature = "net")]
pub(crate) use worker::interface_of;
pub use worker::{Dispatch, Mode, Proxy, View, Worker};
