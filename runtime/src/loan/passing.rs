//! Writes a handle to a message, and reads it from one.

use super::lender::Lender;
use super::session::Borrowed;
use crate::api::{Controller, Target, WeakTarget};
use crate::data::PacketQueue;
use crate::error::{Error, Result};
use crate::serve::{Recipe, Settings};
use crate::service::{Grant, Options};
use crate::sync::lock;
use crate::sys::ProcessLocal;
use crate::wire::{self, Attachment, Cargo, Codec, Packet, ProxyMark};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use std::collections::HashMap;
use std::convert::identity;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// A handle in the form in which it travels. `D` is the entrance, or a borrow of it.
#[derive(Serialize, Deserialize)]
struct Passed<D> {
    mark: Mark,
    entrance: D,
    name: String,
    id: u64,
    index: usize,
    codec: Codec,
    max_message: usize,
    timeout: Option<Duration>,
    /// That of `with_timeout`.
    limit: Option<Duration>,
}

/// The id of a loan, and a number that stands for the worker's type.
struct Mark([u64; 2]);

/// The loans that this process has made or holds. A proxy that arrives again is just a clone.
static KNOWN: ProcessLocal<Mutex<HashMap<u64, WeakTarget>>> = ProcessLocal::new();

/// Writes a handle to the message in hand. `kind` stands for the worker's type.
pub(crate) fn serialize<S: Serializer>(
    target: &Target,
    kind: u64,
    limit: Option<Duration>,
    to: S,
) -> Result<S::Ok, S::Error> {
    let own;
    let Borrowed { loan, entrance } = match &target.controller.borrowed {
        Some(borrowed) => &**borrowed,
        None => {
            own = lend(target, kind).map_err(ser::Error::custom)?;
            &own
        }
    };
    let &Options { ref launch, index, timeout, .. } = target.controller.options();
    let Settings { id, codec, max_message, .. } = launch.settings;
    let mark = Mark([*loan, kind]);
    let name = launch.name.to_string();
    Passed { mark, entrance, name, id, index, codec, max_message, timeout, limit }.serialize(to)
}

/// Undoes [`serialize`].
pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
    kind: u64,
    from: D,
) -> Result<(Target, Option<Duration>), D::Error> {
    let passed = Passed::<PacketQueue>::deserialize(from)?;
    let Mark([loan, its_kind]) = &passed.mark;
    let limit = passed.limit;
    if *its_kind != kind {
        return Err(de::Error::custom("it is the proxy of another type"));
    }
    let known = lock(KNOWN.get()).get(loan).cloned();
    let target = known.and_then(|known| known.upgrade()).map_or_else(|| borrow(passed), Ok);
    Ok((target.map_err(de::Error::custom)?, limit))
}

/// Gives what a holder needs of a loan of `target`.
fn lend(target: &Target, kind: u64) -> Result<Borrowed> {
    if target.controller.is_inherited() {
        return Err(Error::config("a fork cannot pass on a proxy of its parent's"));
    }
    let pin = target.grant().and_then(Grant::serial);
    let lent = target.clone();
    let encode = move |pinned| encode(pinned, kind);
    let borrowed = target
        .controller
        .loans
        .open(pin, move |entrance| Lender::new(lent, entrance, encode).run())?;
    remember(borrowed.loan, target);
    Ok(borrowed)
}

/// A message that holds nothing but a handle.
fn encode(target: Target, kind: u64) -> Result<Packet> {
    struct Lent(Target, u64);
    impl Serialize for Lent {
        fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
            serialize(&self.0, self.1, None, to)
        }
    }
    wire::encode(target.controller.options().launch.settings.codec, &Lent(target, kind), usize::MAX)
}

fn borrow(passed: Passed<PacketQueue>) -> Result<Target> {
    let Passed { mark: Mark([loan, _]), index, timeout, .. } = passed;
    let recipe = Recipe::new(identity::<()>, identity::<()>, |_, _, _| {
        unreachable!("only its owner builds it")
    });
    let mut options =
        Options { index, timeout, ..Options::new(&passed.name, recipe, passed.codec) };
    options.launch.settings.id = passed.id;
    options.launch.settings.max_message = passed.max_message;
    let borrowed = Arc::new(Borrowed { loan, entrance: passed.entrance });
    options.launcher = borrowed.clone();
    let (mut controller, connected) = Controller::start(options, Ok(Arc::default()));
    controller.borrowed = Some(borrowed);
    connected.recv()?;
    let target = Target::new(controller);
    remember(loan, &target);
    Ok(target)
}

fn remember(loan: u64, target: &Target) {
    let mut known = lock(KNOWN.get());
    if known.len() == known.capacity() {
        known.retain(|_, target| target.is_alive());
    }
    known.insert(loan, target.downgrade());
}

impl Serialize for Mark {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        Attachment::attach::<ProxyMark, S>(self.0, Cargo::None, to)
    }
}

impl<'de> Deserialize<'de> for Mark {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Attachment::claim::<ProxyMark, D>(from).map(|attachment| Self(attachment.words))
    }
}
