//! What a remote and a host say to each other. None of it is an address, a variable or a path.

use super::parcel::Parcel;
use crate::launch::LinkEvent;
use crate::output::Output;
use crate::wire::{Codec, Kind, Levels};
use crate::{OutputStream, Worker};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// From a remote. It numbers its workers, and never uses a number twice.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Command {
    Start(u64, Start),
    Frame(u64, Kind, u16),
    Order(u64, RemoteOrder),
    Audit(u64),
    /// Whether its lines and records are to be left unread, because the caller cannot keep up.
    Hold(u64, bool),
}

/// An [`Order`](crate::launch::Order), or the request for a stack.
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
            Self::Start(id, _) | Self::Frame(id, ..) | Self::Order(id, _) => id,
            Self::Audit(id) | Self::Hold(id, _) => id,
        }
    }
}

/// From a host.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Report {
    Welcome(Terms),
    /// How many workers it runs for others.
    Load(usize),
    Frame(u64, Kind),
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
    pub(super) end_on_panic: bool,
    pub(super) memory_limit: Option<u64>,
    pub(super) output: Output,
    pub(super) logs: Levels,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Terms {
    pub(super) max_workers: usize,
    pub(super) max_message: usize,
    pub(super) offers: Vec<Interface>,
}

/// Releases that differ only in their patch number speak alike.
const VERSION: &str =
    concat!(env!("CARGO_PKG_VERSION_MAJOR"), ".", env!("CARGO_PKG_VERSION_MINOR"));

/// What a host or a node says first. No release may change its form, or that of the datagrams that
/// carry it, so that each can name the version of any other.
pub(super) fn version() -> Parcel {
    Parcel::bare(&VERSION)
}

/// How the party whose first parcel this is differs from us, if it does.
pub(super) fn other_version(first: Parcel) -> Result<Option<String>, String> {
    let (theirs, _): (String, _) = first.open()?;
    Ok((theirs != VERSION).then(|| format!("has procworker {theirs:.20}, and this one {VERSION}")))
}

/// A worker type, as far as two builds must agree on it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Interface {
    /// With its type arguments, and without modules, which may differ from program to program.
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
        let odd = || self.methods.symmetric_difference(&hosts.methods).map(|(name, ..)| name);
        // One new method renumbers those after it, and they are not the cause.
        let changed = odd().find_map(|name| match (find(self, name), find(hosts, name)) {
            (Some(ours), Some(theirs)) if ours == theirs => None,
            (Some(ours), Some(theirs)) => {
                Some(format!("`{name}` is `{ours}` here and `{theirs}` there"))
            }
            (Some(_), None) => Some(format!("it has no `{name}`")),
            (None, _) => Some(format!("it has `{name}`, and this one has not")),
        });
        let moved = || odd().next().map(|name| format!("`{name}` is in another place"));
        let codec = || (self.is_compact != hosts.is_compact).then(|| "it has another codec".into());
        changed.or_else(moved).or_else(codec)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::launch::Exit;
    use crate::net::parcel::tests::open_mutants;
    use crate::sys::stack::Stack;
    use crate::wire::Fault;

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
    fn mutated_commands_and_reports_are_read_or_refused() {
        let (offer, name, output) = ("Env".into(), "Env-0".into(), Output::Discard);
        let start = Start {
            offer,
            name,
            max_message: 1 << 30,
            end_on_panic: true,
            memory_limit: Some(1),
            output,
            logs: Levels::default(),
        };
        open_mutants(&[
            Command::Start(1, start),
            Command::Frame(300, Kind::Call, 2),
            Command::Order(1, RemoteOrder::Kill),
        ]);
        let offers = vec![interface(&["new", "step"])];
        let fault = Fault::new(crate::ErrorKind::Died, "exit code 1");
        open_mutants(&[
            Report::Welcome(Terms { max_workers: 1, max_message: 1, offers }),
            Report::Frame(1, Kind::Reply),
            Report::Event(1, LinkEvent::Stack(Stack::Text("0: main".into()))),
            Report::Event(1, LinkEvent::Exit(Exit { fault, taken: Some(3) })),
        ]);
    }
}
