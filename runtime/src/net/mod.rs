//! Workers on other machines, and a bus between nodes, behind the feature `net`.
//!
//! It runs on an embedded [Zenoh](https://zenoh.io), so there is no server to install.
//!
//! - A [`Host`] offers worker types, a [`Remote`] connects to hosts, and
//!   [`Spec::on`](crate::Spec::on) puts a worker there.
//! - [`Parallel`] runs a function on several [`Node`]s that broadcast to each other.
//! - A [`Network`] holds the endpoints and credentials for both.
//!
//! All of it may be called from inside a Tokio runtime of either kind. But `start`, `connect`, `run`,
//! `ready` and `broadcast` block the thread that calls them.

// From the bottom up: `session` wraps Zenoh, `circuit` is a reliable connection over it, and
// `exchange` holds the circuits of one *party*, which is a host, a remote or a node. The bus and
// remote workers are two protocols that run over circuits. Three parts keep strangers out: `bridge`
// speaks TLS, `gate` turns away other users of this machine, and `proof` checks the password.
mod bridge;
mod bus;
mod circuit;
mod endpoint;
mod exchange;
#[cfg(fuzzing)]
pub(crate) mod fuzz;
mod gate;
mod host;
mod network;
mod node;
mod node_id;
mod nursery;
mod parallel;
mod parcel;
mod plan;
mod private_link;
mod proof;
mod protocol;
mod relay;
mod remote;
mod runner;
mod session;
mod tls;
mod tunnel;

pub use host::{Host, HostHandle};
pub use network::{Network, Tls};
pub use node::Node;
pub use node_id::NodeId;
pub use parallel::{Parallel, Protocol, Topology};
pub use remote::{HostStatus, Remote};
