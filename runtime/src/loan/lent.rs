//! What one holder can reach: the worker or the object that was lent, and the objects that it has been given.

use super::passing::WorkerType;
use crate::controller::Target;
use crate::error::{Error, ErrorKind, Result};
use crate::service::{Errand, Grant, Import};
use crate::wire::{Address, Codec, Description, Exports, Frame, Kind, Method, Object, ObjectId};
use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::rc::Rc;
use std::sync::Arc;

/// What the holders of one loan share.
pub(super) struct Lent {
    pub(super) target: Target,
    pub(super) worker_type: WorkerType,
    methods: HashMap<u16, &'static Method>,
    /// The descriptions of `methods`, among which a foreign holder's method is looked up.
    descriptions: Vec<Description>,
}

/// One holder's share of a loan. Dropping it gives its objects back.
pub(super) struct Share {
    objects: BTreeMap<ObjectId, Arc<Import>>,
    pub(super) lent: Rc<Lent>,
    pub(super) is_foreign: bool,
}

impl Lent {
    pub(super) fn new(target: Target, worker_type: WorkerType) -> Self {
        // The loan of an object gives no way to its worker's own methods.
        let methods = if target.import().is_some() {
            Vec::new()
        } else {
            (target.controller.options().methods)()
        };
        Self {
            target,
            worker_type,
            descriptions: methods.iter().copied().map(Description::of).collect(),
            methods: methods.into_iter().map(|method| (method.id, method)).collect(),
        }
    }

    /// The method of this build that matches `theirs`, which is another build's.
    fn find(&self, theirs: &Description) -> Result<&'static Method> {
        let id = theirs.find_among(&self.descriptions).map_err(|difference| {
            let cause = format!("the worker is of another build: {difference}");
            Error::new(ErrorKind::Protocol, cause).with_method(theirs.name.clone())
        })?;
        self.methods.get(&id).copied().ok_or_else(damaged)
    }
}

impl Share {
    pub(super) fn new(lent: Rc<Lent>, is_foreign: bool) -> Self {
        Self { objects: BTreeMap::new(), lent, is_foreign }
    }

    /// The method that `request` calls. It fails for a request to a handle, which calls none.
    pub(super) fn method_of(&self, request: &Frame) -> Result<&'static Method> {
        let address = || Some(Address::read(&request.packet.bytes)?.0);
        let method = match request.object {
            Object::Root | Object::Beside(_) if self.is_foreign => {
                let theirs = address().and_then(|address| address.method).ok_or_else(damaged)?;
                return self.lent.find(&theirs.description);
            }
            Object::Root | Object::Beside(_) => self.lent.methods.get(&request.method).copied(),
            Object::Exported(id) => address()
                .filter(|address| address.number == id.number)
                .and_then(|address| address.method?.description.intern()),
            Object::Handle(_) => None,
        };
        method.ok_or_else(damaged)
    }

    /// Removes the address from a `request` if that was meant for the owner, and not for the
    /// worker.
    pub(super) fn unwrap(&self, request: &mut Frame) {
        if self.names_method_for_owner(request.object) {
            Address::pop(&mut request.packet);
        }
    }

    /// The errand with which a call of `object` goes to the owner's service. A worker of this build
    /// has to be told that a foreign holder's call is in another codec.
    pub(super) fn errand(&self, object: Object) -> Errand {
        let codec = self.lent.target.controller.options().launch.settings.codec;
        if self.names_method_for_owner(object) && codec != Codec::BetweenBuilds {
            Errand::Order(Kind::ForeignCall)
        } else {
            Errand::Call(object)
        }
    }

    /// Whether a call of `object` names its method in an address, which the owner has to look up.
    fn names_method_for_owner(&self, object: Object) -> bool {
        self.is_foreign && matches!(object, Object::Root | Object::Beside(_))
    }

    /// The grant that ties a call of `object` to one life, if any does. The outer `None` means that
    /// the holder has no such object.
    pub(super) fn grant_of(&self, object: Object) -> Option<Option<&Grant>> {
        match object {
            Object::Exported(id) | Object::Beside(id) => Some(Some(self.import(id)?.grant())),
            _ => Some(self.lent.target.grant()),
        }
    }

    /// The target of the handle of `object`, or without one that of the loan itself.
    pub(super) fn target_of(&self, object: Option<ObjectId>) -> Option<Target> {
        let Some(id) = object else { return Some(self.lent.target.clone()) };
        Some(Target::of_import(self.lent.target.controller.clone(), self.import(id)?.clone()))
    }

    /// Keeps the objects of an `answer` for the holder. If there are any, this gives the frame that
    /// announces them, which has to go before the answer.
    pub(super) fn export(&mut self, answer: &mut Frame) -> Option<Frame> {
        let mut exports = None;
        answer.packet.take_objects(|held| {
            let Ok(import) = held.downcast::<Import>() else { return };
            exports.get_or_insert(Exports::only(import.id)).numbers.end = import.id.number + 1;
            self.objects.insert(import.id, import);
        });
        let mut news = Frame::default().of_call(answer.call);
        exports?.write(&mut news);
        Some(news)
    }

    /// Acts on a [`Kind::DropObjects`].
    pub(super) fn drop_objects(&mut self, frame: &Frame) {
        for id in ObjectId::read_drop(frame) {
            if let Some(import) = self.objects.remove(&id) {
                import.let_go(self.lent.target.core());
            }
        }
    }

    fn import(&self, id: ObjectId) -> Option<&Arc<Import>> {
        let lent = self.lent.target.import().filter(|lent| lent.id == id);
        self.objects.get(&id).or(lent)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        for import in mem::take(&mut self.objects).into_values() {
            import.let_go(self.lent.target.core());
        }
    }
}

pub(super) fn damaged() -> Error {
    Error::new(ErrorKind::Protocol, "a call was damaged on its way")
}
