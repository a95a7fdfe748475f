//! The messages between a remote and a host. None holds an address, environment variable or path.

use super::parcel::Parcel;
use crate::OutputStream;
use crate::launch::LinkEvent;
use crate::output::Output;
use crate::serve::{Lineage, OnPanic};
use crate::sys::{Cpus, Policy, VERSION};
use crate::wire::{Header, Interface, Levels};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A message from a remote. The `u64` is a worker's id, which the remote picks and never reuses.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Command {
    Start(u64, Start),
    Frame(u64, Header),
    Force(u64, RemoteOrder),
    Audit(u64),
    /// While true, the host leaves the worker's output and logs unread: the caller cannot keep up.
    Pause(u64, bool),
    Levels(u64, Levels),
}

/// A [`Force`](crate::launch::Force), or the request for a stack.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum RemoteOrder {
    Trace,
    TraceAndDie,
    Terminate,
    Kill,
}

impl Command {
    pub(super) fn worker(&self) -> u64 {
        match *self {
            Self::Start(id, _) | Self::Frame(id, ..) | Self::Force(id, _) => id,
            Self::Audit(id) | Self::Pause(id, _) | Self::Levels(id, _) => id,
        }
    }
}

/// A message from a host. The `u64` is the worker's id.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum HostMessage {
    Welcome(HostInfo),
    /// How many workers the host runs for other remotes.
    Load(usize),
    Frame(u64, Header),
    /// The packet's bytes are whole lines.
    Print(u64, OutputStream),
    Event(u64, LinkEvent),
}

/// The options of a `Spec` that a host has to know.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Start {
    pub(super) offer: String,
    pub(super) lineage: Lineage,
    /// If the worker is a fork, the [`ForkTicket::number`] of its process.
    pub(super) fork: Option<u64>,
    pub(super) name: String,
    pub(super) life: u64,
    pub(super) max_message: usize,
    pub(super) on_panic: OnPanic,
    pub(super) memory_limit: Option<u64>,
    pub(super) sandbox: Option<Policy>,
    pub(super) output: Output,
    pub(super) separates_calls: bool,
    pub(super) logs: Levels,
    pub(super) cpus: Option<Cpus>,
    pub(super) recycle_above: Option<u64>,
    pub(super) save_every: Option<Duration>,
}

/// What a host puts in a worker's reply to a request to fork. It replaces the descriptors of the new process,
/// which cannot leave the host.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct ForkTicket {
    pub(super) circuit: u64,
    pub(super) number: u64,
}

/// A host's limits and the worker types that it offers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct HostInfo {
    pub(super) max_workers: usize,
    pub(super) max_message: usize,
    pub(super) can_fork: bool,
    pub(super) offers: Vec<Interface>,
}

/// The first parcel that a host or node sends. No release may change its format, or that of the
/// datagrams that carry it, so that any release can report the version of any other.
pub(super) fn version() -> Parcel {
    Parcel::bare(&VERSION)
}

/// Reads the version in a party's first parcel, and describes the mismatch if it is not ours.
pub(super) fn other_version(first: Parcel) -> Result<Option<String>, String> {
    let (theirs, _): (String, _) = first.decode()?;
    Ok((theirs != VERSION).then(|| format!("has procworker {theirs:.20}, and this one {VERSION}")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::launch::Exit;
    use crate::net::parcel::tests::decode_mutants;
    use crate::net::runner::Runner;
    use crate::sys::Stack;
    use crate::wire::{Fault, Frame, Kind, Packet};

    #[test]
    fn mutated_commands_and_host_messages_are_read_or_refused() {
        let start = Start {
            offer: "Env".into(),
            lineage: Lineage::FromTemplate,
            fork: Some(3),
            name: "Env-0".into(),
            life: 7,
            max_message: 1 << 30,
            on_panic: OnPanic::Crash,
            memory_limit: Some(1),
            sandbox: Some(Policy {
                read: vec!["/usr".into()],
                syscalls: vec![41],
                ..Policy::default()
            }),
            output: Output::Discard,
            separates_calls: true,
            logs: Levels::default(),
            cpus: Cpus::new([0, 70]).ok(),
            recycle_above: Some(1),
            save_every: Some(Duration::ZERO),
        };
        decode_mutants(&[
            Command::Start(1, start),
            Command::Frame(300, Frame::call(2, Packet::default()).header()),
            Command::Force(1, RemoteOrder::Kill),
            Command::Frame(1, Frame::with_number(Kind::Cancel, 2, 1).header()),
        ]);
        let offers = vec![crate::api::interface_of::<Runner<u8, u8>>()];
        let fault = Fault::new(crate::ErrorKind::Died, "exit code 1");
        decode_mutants(&[
            HostMessage::Welcome(HostInfo {
                max_workers: 1,
                max_message: 1,
                can_fork: true,
                offers,
            }),
            HostMessage::Frame(1, Frame::new(Kind::Reply, Packet::default()).header()),
            HostMessage::Event(1, LinkEvent::Stack(Stack::Text("0: main".into()))),
            HostMessage::Event(1, LinkEvent::Exit(Exit::new(fault, Some(3)))),
        ]);
    }
}
