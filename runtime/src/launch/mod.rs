//! Links, which carry one life's frames, and the launchers that make them.

mod child;
pub(crate) mod confined;
mod fork;
mod forwarder;
mod lazy;
mod link;
mod memory_limit;
mod process;
mod thread;

pub(crate) use child::InChild;
#[cfg(feature = "net")]
pub(crate) use child::link_fork;
#[cfg(feature = "net")]
pub(crate) use fork::{Claimed, claim_fork};
pub(crate) use fork::{Fork, Forker, Forking};
pub(crate) use forwarder::Forwarder;
pub(crate) use lazy::LazyLink;
pub(crate) use link::{Exit, Force, Heard, LaunchConfig, Launcher, Link, LinkEvent, Peer, Port};
pub(crate) use link::{Program, Source};
pub(crate) use thread::{AsGuest, InThread};
