//! Workers on other machines, and a bus between nodes. It needs the feature `net`.
//!
//! It runs on an embedded [Zenoh](https://zenoh.io), so there is no server to install.
//!
//! - A [`Host`] offers worker types, a [`Remote`] connects to hosts, and
//!   [`Spec::on`](crate::Spec::on) puts a worker there.
//! - [`Parallel`] runs a function on several [`Node`]s that broadcast to each other.
//! - A [`Network`] holds the endpoints and credentials for both.

// From the bottom up: `session` is Zenoh, `circuit` is a reliable conversation over it, and
// `exchange` keeps a party's circuits. The bus and remote workers are what is said on them.
mod bus;
mod circuit;
mod endpoint;
mod exchange;
#[cfg(fuzzing)]
pub(crate) mod fuzz;
mod host;
mod network;
mod node;
mod node_id;
mod parallel;
mod parcel;
mod protocol;
mod relay;
mod remote;
mod runner;
mod session;
mod sockets;
mod tunnel;

pub use host::{Host, HostHandle};
pub use network::{Network, Tls};
pub use node::Node;
pub use node_id::NodeId;
pub use parallel::{Parallel, Protocol, Topology};
pub use remote::{HostStatus, Remote};

use crate::wire::Packet;
use crate::{Error, ErrorKind, Result};

const LARGEST_MESSAGE: usize = 1 << 30;

/// Refuses what means something only on this machine.
fn check_portable(packet: &Packet) -> Result<()> {
    if packet.attachments().is_empty() {
        return Ok(());
    }
    let cause =
        "an `Fd`, `Shared`, `Func` or channel end cannot cross the network; send plain data";
    Err(Error::new(ErrorKind::Codec, cause))
}
