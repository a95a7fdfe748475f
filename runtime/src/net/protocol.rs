//! The messages between a remote and a host. None holds an address, environment variable or path.

use super::parcel::Parcel;
use crate::launch::LinkEvent;
use crate::output::Output;
use crate::serve::OnPanic;
use crate::sys::Cpus;
use crate::wire::{Codec, Header, Levels};
use crate::{OutputStream, Worker};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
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
}

/// An [`Force`](crate::launch::Force), or the request for a stack.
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
            Self::Audit(id) | Self::Pause(id, _) => id,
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
    pub(super) name: String,
    pub(super) max_message: usize,
    pub(super) on_panic: OnPanic,
    pub(super) memory_limit: Option<u64>,
    pub(super) output: Output,
    pub(super) logs: Levels,
    pub(super) cpus: Option<Cpus>,
    pub(super) recycle_above: Option<u64>,
    pub(super) save_every: Option<Duration>,
}

/// A host's limits and the worker types that it offers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct HostInfo {
    pub(super) max_workers: usize,
    pub(super) max_message: usize,
    pub(super) offers: Vec<Interface>,
}

/// Releases that differ only in their patch number use the same protocol.
const VERSION: &str =
    concat!(env!("CARGO_PKG_VERSION_MAJOR"), ".", env!("CARGO_PKG_VERSION_MINOR"));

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

/// The parts of a worker type on which two builds must agree.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Interface {
    /// The name has type arguments but no module paths, which may differ between programs.
    pub(super) name: String,
    is_compact: bool,
    /// The name, signature and id of each constructor, method and getter.
    methods: BTreeSet<(String, String, u16)>,
}

impl Interface {
    pub(super) fn of<W: Worker + ?Sized>() -> Self {
        let words = std::any::type_name::<W>().split_inclusive(|c: char| "<>,;()[]& ".contains(c));
        let methods = W::constructors().into_iter().chain(W::methods());
        Self {
            name: words.map(|path| path.rsplit("::").next().unwrap_or(path)).collect(),
            is_compact: W::CODEC == Codec::Compact,
            methods: methods.map(|it| (it.name.into(), it.signature.into(), it.id)).collect(),
        }
    }

    /// How a host's version of this type differs, if it does.
    pub(super) fn difference(&self, hosts: &Self) -> Option<String> {
        fn find<'a>(side: &'a Interface, name: &str) -> Option<&'a str> {
            side.methods.iter().find(|it| it.0 == name).map(|it| it.1.as_str())
        }
        let differing = || self.methods.symmetric_difference(&hosts.methods).map(|(name, ..)| name);
        // A new method renumbers those after it, so look for a changed name or signature first.
        let changed = differing().find_map(|name| match (find(self, name), find(hosts, name)) {
            (Some(ours), Some(theirs)) if ours == theirs => None,
            (Some(ours), Some(theirs)) => {
                Some(format!("`{name}` is `{ours}` here and `{theirs}` there"))
            }
            (Some(_), None) => Some(format!("it has no `{name}`")),
            (None, _) => Some(format!("it has `{name}`, and this one has not")),
        });
        let moved = || differing().next().map(|name| format!("`{name}` is in another place"));
        let codec = || (self.is_compact != hosts.is_compact).then(|| "it has another codec".into());
        changed.or_else(moved).or_else(codec)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::launch::Exit;
    use crate::net::parcel::tests::decode_mutants;
    use crate::sys::Stack;
    use crate::wire::{Fault, Frame, Kind, Packet};

    fn interface(names: &[&str]) -> Interface {
        let methods = names.iter().zip(0..).map(|(name, id)| (name.to_string(), "()".into(), id));
        Interface { name: "Env".into(), is_compact: true, methods: methods.collect() }
    }

    #[test]
    fn a_difference_names_its_cause() {
        let ours = interface(&["a", "b"]);
        let difference = |names| ours.difference(&interface(names));
        assert_eq!(difference(&["a", "b"]), None);
        assert_eq!(difference(&["b"]).unwrap(), "it has no `a`");
        assert_eq!(difference(&["z", "a", "b"]).unwrap(), "it has `z`, and this one has not");
        assert_eq!(difference(&["b", "a"]).unwrap(), "`a` is in another place");
        assert!(ours.difference(&Interface { is_compact: false, ..ours.clone() }).is_some());
    }

    #[test]
    fn mutated_commands_and_host_messages_are_read_or_refused() {
        let (offer, name, output) = ("Env".into(), "Env-0".into(), Output::Discard);
        let start = Start {
            offer,
            name,
            max_message: 1 << 30,
            on_panic: OnPanic::Crash,
            memory_limit: Some(1),
            output,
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
        let offers = vec![interface(&["new", "step"])];
        let fault = Fault::new(crate::ErrorKind::Died, "exit code 1");
        decode_mutants(&[
            HostMessage::Welcome(HostInfo { max_workers: 1, max_message: 1, offers }),
            HostMessage::Frame(1, Frame::new(Kind::Reply, Packet::default()).header()),
            HostMessage::Event(1, LinkEvent::Stack(Stack::Text("0: main".into()))),
            HostMessage::Event(1, LinkEvent::Exit(Exit::new(fault, Some(3)))),
        ]);
    }
}
