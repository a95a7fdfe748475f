//! A loan in the form in which it travels.

use super::lender::Lender;
use super::list::Lot;
use super::session::Borrowed;
use crate::api::{Controller, PINNED, Pending, Target, WeakTarget};
use crate::data::PacketQueue;
use crate::error::{Error, ErrorKind, Result};
use crate::launch::Source;
use crate::serve::Settings;
use crate::service::{Grant, Options, Ticket};
use crate::sync::lock;
use crate::sys::ProcessLocal;
use crate::wire::{Attachment, Cargo, Codec, HandleRequest, ObjectId, ProxyMark};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// What a holder needs to call a worker, or one of its objects.
#[derive(Serialize, Deserialize)]
pub(crate) struct Passed {
    mark: Mark,
    entrance: PacketQueue,
    pub(crate) object: Option<ObjectId>,
    name: String,
    id: u64,
    index: usize,
    codec: Codec,
    max_message: usize,
    timeout: Option<Duration>,
}

/// The id of a loan, and a number that stands for the worker's type.
struct Mark([u64; 2]);

/// The loans that this process has made or holds. A proxy that arrives again is just a clone.
static KNOWN: ProcessLocal<Mutex<HashMap<u64, WeakTarget>>> = ProcessLocal::new();

impl Passed {
    /// `kind` stands for the worker's type.
    pub(crate) fn of(target: &Target, kind: u64) -> Result<Self> {
        let object = target.object_id();
        let (loan, entrance) = match &target.controller.borrowed {
            // The loan that an object came through may be one of more than that object.
            Some(_) if object.is_some() => return Self::from_owner(target, kind),
            Some(borrowed) => (borrowed.loan, borrowed.entrance.share()),
            None => lend(target, kind).map(|own| (own.loan, own.entrance))?,
        };
        let &Options { ref launch, index, timeout, .. } = target.controller.options();
        let Settings { id, codec, max_message, .. } = launch.settings;
        let name = launch.name.to_string();
        Ok(Self {
            mark: Mark([loan, kind]),
            entrance,
            object,
            name,
            id,
            index,
            codec,
            max_message,
            timeout,
        })
    }

    /// Has the owner lend an object that this process holds.
    fn from_owner(target: &Target, kind: u64) -> Result<Self> {
        let asked = Ticket::ask_owner(
            target.core().clone(),
            &PINNED,
            target.object_id(),
            &HandleRequest::Pin,
        );
        let passed: Self = Pending::decoding(asked).recv()?;
        // The owner knows nothing of the object's type.
        Ok(Self { mark: Mark([passed.mark.0[0], kind]), ..passed })
    }

    /// Undoes [`Self::of`].
    pub(crate) fn into_target(self, kind: u64) -> Result<Target> {
        if self.mark.0[1] != kind {
            return Err(Error::config("it is the proxy of another type"));
        }
        self.into_any_target()
    }

    /// The same, for one whose type is known to be right.
    pub(crate) fn into_any_target(self) -> Result<Target> {
        let known = lock(KNOWN.get()).get(&self.mark.0[0]).cloned();
        known.and_then(|known| known.upgrade()).map_or_else(|| self.borrow(), Ok)
    }

    fn borrow(self) -> Result<Target> {
        let Self { mark: Mark([loan, _]), index, timeout, .. } = self;
        let mut options =
            Options { index, timeout, ..Options::new(&self.name, Source::none(), self.codec) };
        options.launch.settings.id = self.id;
        options.launch.settings.max_message = self.max_message;
        options.launcher = Arc::new(Borrowed { loan, entrance: self.entrance });
        let (controller, connected) = Controller::start(options, Ok(Arc::default()));
        connected.recv()?;
        let gone = || Error::new(ErrorKind::Died, "the process that spawned its worker is gone");
        let import = self.object.map(|id| controller.core.lock().adopt(id).ok_or_else(gone));
        let target = match import.transpose()? {
            Some(import) => Target::of_import(controller.share(), import),
            None => Target::new(controller),
        };
        remember(loan, &target);
        Ok(target)
    }
}

/// Gives what a holder needs of a loan of `target`.
fn lend(target: &Target, kind: u64) -> Result<Borrowed> {
    if target.controller.is_inherited() {
        return Err(Error::config("a fork cannot pass on a proxy of its parent's"));
    }
    let lot = match (target.object_id(), target.grant().and_then(Grant::serial)) {
        (Some(id), _) => Lot::Object(id),
        (None, Some(pin)) => Lot::Pin(pin),
        (None, None) => Lot::Whole,
    };
    let lent = target.clone();
    let borrowed = target
        .controller
        .loans
        .open(lot, move |entrance| Lender::new(lent, kind, entrance).run())?;
    remember(borrowed.loan, target);
    Ok(borrowed)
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
