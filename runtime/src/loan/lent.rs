//! What one holder can reach: the worker or the object that was lent, and the objects that it has been given.

use crate::api::Target;
use crate::service::{Grant, Import};
use crate::wire::{Address, Exports, Frame, Method, Object, ObjectId};
use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::rc::Rc;
use std::sync::Arc;

/// What the holders of one loan share.
pub(super) struct Lent {
    pub(super) target: Target,
    /// It stands for the worker's type.
    pub(super) kind: u64,
    methods: HashMap<u16, &'static Method>,
}

/// One holder's share of a loan. Dropping it gives its objects back.
pub(super) struct Share {
    objects: BTreeMap<ObjectId, Arc<Import>>,
    pub(super) lent: Rc<Lent>,
}

impl Lent {
    pub(super) fn new(target: Target, kind: u64) -> Self {
        // The loan of an object gives no way to its worker's own methods.
        let methods = if target.import().is_some() {
            Vec::new()
        } else {
            (target.controller.options().methods)()
        };
        Self {
            target,
            kind,
            methods: methods.into_iter().map(|method| (method.id, method)).collect(),
        }
    }
}

impl Share {
    pub(super) fn new(lent: Rc<Lent>) -> Self {
        Self { objects: BTreeMap::new(), lent }
    }

    /// The method that `request` calls, unless it is for a handle or makes no sense.
    pub(super) fn method_of(&self, request: &Frame) -> Option<&'static Method> {
        match request.object {
            Object::Root | Object::Beside(_) => self.lent.methods.get(&request.method).copied(),
            Object::Exported(id) => {
                let address = Address::read(&request.packet.bytes)?.0;
                address.method.filter(|_| address.number == id.number)?.intern()
            }
            Object::Handle(_) => None,
        }
    }

    /// What ties a call of `object` to its life. `None` if the holder has no such object.
    pub(super) fn grant_of(&self, object: Object) -> Option<Option<&Grant>> {
        match object {
            Object::Exported(id) | Object::Beside(id) => Some(Some(self.import(id)?.grant())),
            _ => Some(self.lent.target.grant()),
        }
    }

    /// What the handle of an `object` acts on, or without one that of the loan.
    pub(super) fn target_of(&self, object: Option<ObjectId>) -> Option<Target> {
        let Some(id) = object else { return Some(self.lent.target.clone()) };
        Some(Target::of_import(self.lent.target.controller.clone(), self.import(id)?.clone()))
    }

    /// Keeps the objects of an `answer` for the holder. Gives the frame that has to go before it.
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

    /// Acts on a [`Kind::DropObjects`](crate::wire::Kind::DropObjects).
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
