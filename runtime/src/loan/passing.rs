//! A loan in the form in which it travels.

use super::lender::Lender;
use super::session::Borrowed;
use crate::controller::{Controller, Lot, Offer, PINNED, Target, WeakTarget, recv, recv_value};
use crate::data::PacketQueue;
use crate::error::{Error, ErrorKind, Result};
use crate::launch::Source;
use crate::serve::Settings;
use crate::service::{Grant, Options, Ticket};
use crate::sync::lock;
use crate::sys::{Build, ProcessLocal};
use crate::wire::{Attachment, Cargo, Codec, HandleRequest, ObjectId, ProxyMark, without_paths};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// What a holder needs to call a worker, or one of its objects.
#[derive(Serialize, Deserialize)]
pub(crate) struct Passed {
    loan: Mark,
    worker_type: WorkerType,
    /// Whether the proxy has come through another build, which makes its holder foreign.
    is_foreign: bool,
    entrance: PacketQueue,
    pub(crate) object: Option<ObjectId>,
    name: String,
    id: u64,
    index: usize,
    codec: Codec,
    max_message: usize,
    is_confined: bool,
    timeout: Option<Duration>,
}

/// What a build knows the type of a worker or an object as.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct WorkerType {
    build: u64,
    kind: u64,
    /// The type's name without paths, which is all that another build can go by.
    name: String,
}

/// The id of a loan. It travels as an attachment, so that a worker or a channel can tell which
/// loans a message holds without decoding it.
struct Mark(u64);

/// One way in which this process has a loan. A foreign holder speaks another codec, and so cannot
/// share a service with one that is not.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Holding {
    loan: u64,
    is_foreign: bool,
}

/// The loans that this process has made or holds. A proxy that arrives again is just a clone.
static KNOWN: ProcessLocal<Mutex<HashMap<Holding, WeakTarget>>> = ProcessLocal::new();

impl WorkerType {
    pub(crate) fn new(kind: u64, type_name: &str) -> Self {
        Self { build: Build::own().id, kind, name: without_paths(type_name) }
    }
}

impl Passed {
    /// Lends `target`, or passes on the loan through which this process holds it.
    pub(crate) fn of(target: &Target, worker_type: WorkerType) -> Result<Self> {
        let object = target.object_id();
        let launcher: &dyn Any = &*target.controller.options().launcher;
        let Borrowed { loan, entrance, is_foreign } = match launcher.downcast_ref::<Borrowed>() {
            // The loan that an object came through may reach more than that object, and so is not
            // passed on.
            Some(_) if object.is_some() => return Self::from_owner(target, worker_type),
            Some(borrowed) => Borrowed { entrance: borrowed.entrance.share(), ..*borrowed },
            None => lend(target, worker_type.clone())?,
        };
        let &Options { ref launch, index, timeout, .. } = target.controller.options();
        let Settings { id, codec, max_message, is_confined, .. } = launch.settings;
        let name = launch.name.to_string();
        Ok(Self {
            loan: Mark(loan),
            worker_type,
            is_foreign,
            entrance,
            object,
            name,
            id,
            index,
            codec,
            max_message,
            is_confined,
            timeout,
        })
    }

    /// Has the owner lend an object that this process holds.
    fn from_owner(target: &Target, worker_type: WorkerType) -> Result<Self> {
        let asked = Ticket::ask_owner(
            target.core().clone(),
            &PINNED,
            target.object_id(),
            &HandleRequest::Pin,
        );
        // The owner knows nothing of the object's type.
        Ok(Self { worker_type, ..recv_value(asked)? })
    }

    pub(super) fn for_holder(self, is_foreign: bool) -> Self {
        Self { is_foreign, ..self }
    }

    /// Undoes [`Self::of`]. It fails unless the proxy's type is `ours`.
    pub(crate) fn into_target(self, ours: &WorkerType) -> Result<Target> {
        let theirs = &self.worker_type;
        let has_crossed = theirs.build != ours.build;
        let fits = if has_crossed { theirs.name == ours.name } else { theirs.kind == ours.kind };
        if !fits {
            let cause = format!("it is the proxy of another type, `{}`", theirs.name);
            return Err(Error::config(cause));
        }
        let is_foreign = self.is_foreign || has_crossed;
        self.for_holder(is_foreign).into_any_target()
    }

    /// As [`Self::into_target`], for a proxy whose type is known to be right.
    pub(crate) fn into_any_target(self) -> Result<Target> {
        let holding = Holding { loan: self.loan.0, is_foreign: self.is_foreign };
        let known = lock(KNOWN.get()).get(&holding).cloned();
        if let Some(target) = known.and_then(|known| known.upgrade()) {
            return Ok(target);
        }
        let target = self.borrow()?;
        remember(holding, &target);
        Ok(target)
    }

    /// Starts a service whose one life is a session with the owner.
    fn borrow(self) -> Result<Target> {
        let Self { loan: Mark(loan), is_foreign, index, timeout, .. } = self;
        let codec = if is_foreign { Codec::BetweenBuilds } else { self.codec };
        let mut options =
            Options { index, timeout, ..Options::new(&self.name, Source::none(), codec) };
        options.launch.settings.id = self.id;
        options.launch.settings.max_message = self.max_message;
        options.launch.settings.is_confined = self.is_confined;
        options.launcher = Arc::new(Borrowed { loan, entrance: self.entrance, is_foreign });
        let (controller, mut connected) = Controller::start(options, Ok(Arc::default()));
        recv(&mut connected)?;
        match self.object {
            Some(id) => {
                let gone =
                    || Error::new(ErrorKind::Died, "the process that spawned its worker is gone");
                let import = controller.core.admin().adopt(id).ok_or_else(gone)?;
                Ok(Target::of_import(controller.share(), import))
            }
            None if is_foreign => Ok(Target::foreign(controller)),
            None => Ok(Target::new(controller)),
        }
    }
}

/// Lends `target`, which this process owns.
fn lend(target: &Target, worker_type: WorkerType) -> Result<Borrowed> {
    if target.controller.is_inherited() {
        return Err(Error::config("a fork cannot pass on a proxy of its parent's"));
    }
    let lot = match (target.object_id(), target.grant().and_then(Grant::serial)) {
        (Some(id), _) => Lot::Object(id),
        (None, Some(pin)) => Lot::Pin(pin),
        (None, None) => Lot::Whole,
    };
    let lent = target.clone();
    let run_lender = move |entrance| Lender::new(lent, worker_type, entrance).run();
    let Offer { loan, entrance } = target.controller.loans.open(lot, run_lender)?;
    // If the proxy comes back to its owner, it is the original again.
    remember(Holding { loan, is_foreign: false }, target);
    Ok(Borrowed { loan, entrance, is_foreign: false })
}

fn remember(holding: Holding, target: &Target) {
    let mut known = lock(KNOWN.get());
    // Ended loans are swept out whenever the table would have to grow.
    if known.len() == known.capacity() {
        known.retain(|_, target| target.is_alive());
    }
    known.insert(holding, target.downgrade());
}

impl Serialize for Mark {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        Attachment::attach::<ProxyMark, S>([self.0, 0], Cargo::None, to)
    }
}

impl<'de> Deserialize<'de> for Mark {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Attachment::claim::<ProxyMark, D>(from).map(|attachment| Self(attachment.words[0]))
    }
}
