//! Links, which carry one life's frames, and the launchers that make them.

mod forwarder;
mod lazy;
mod link;
mod memory_limit;
mod process;
mod thread;

pub(crate) use forwarder::Forwarder;
pub(crate) use lazy::LazyLink;
pub(crate) use link::{Exit, Force, Heard, LaunchConfig, Launcher, Link, LinkEvent, Peer, Port};
pub(crate) use process::InChild;
pub(crate) use thread::{AsGuest, InThread};
