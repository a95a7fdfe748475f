//! Starting and stopping a worker, wherever it runs.

mod lazy;
mod link;
mod process;
mod thread;

pub(crate) use lazy::LazyLink;
#[cfg(any(test, feature = "net"))]
pub(crate) use link::Link;
pub(crate) use link::{Exit, LaunchConfig, Launcher, LinkEvent, Order};
pub(crate) use process::InChild;
pub(crate) use thread::InThread;
