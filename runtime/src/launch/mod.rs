//! Starting and stopping a worker, wherever it runs.

mod link;
mod process;
mod slot;
mod thread;

#[cfg(any(test, feature = "net"))]
pub(crate) use link::Link;
pub(crate) use link::{Exit, LaunchConfig, Launcher, LinkEvent, Order};
pub(crate) use process::InChild;
pub(crate) use slot::LinkSlot;
pub(crate) use thread::InThread;
