//! An object of a life, as the process that was given it holds it.

use super::core::Core;
use super::record::Grant;
use crate::monitor::Watch;
use crate::sync::lock;
use crate::wire::{Audience, ObjectId};
use std::any::Any;
use std::mem;
use std::sync::{Arc, Mutex, OnceLock, Weak};

/// One object that a life has exported. Dropping this gives the object back.
///
/// An import lies in a packet until that is decoded, and so may be dropped under the service's
/// lock. Its drop can therefore not take that lock, and leaves the work to the monitor. A proxy
/// holds no lock, and calls [`Import::let_go`] instead.
#[derive(Debug)]
pub(crate) struct Import {
    pub(crate) id: ObjectId,
    /// `None` once the object has been given back.
    exporter: Option<Arc<Exporter>>,
}

/// What the imports of one life share.
#[derive(Debug)]
pub(super) struct Exporter {
    pub(super) core: Weak<Core>,
    /// A copy of [`Core::controller`], so that decoding an object need not upgrade `core`.
    pub(super) controller: OnceLock<Weak<dyn Any + Send + Sync>>,
    /// Ties the calls of these objects to their life, as a pin's grant does.
    pub(super) grant: Grant,
    /// The audience of the service as a whole.
    pub(super) audience: Audience,
    /// The life's entry in the monitor.
    pub(super) watch: Watch,
    /// The objects whose imports have been dropped, until the monitor gives them back.
    pub(super) dropped: Mutex<Vec<ObjectId>>,
}

impl Import {
    pub(super) fn new(id: ObjectId, exporter: Arc<Exporter>) -> Self {
        Self { id, exporter: Some(exporter) }
    }

    #[inline]
    fn exporter(&self) -> &Exporter {
        self.exporter.as_ref().expect("held until the drop")
    }

    #[inline]
    pub(crate) fn grant(&self) -> &Grant {
        &self.exporter().grant
    }

    /// The service that the object came from. It lasts while any ticket or proxy of it does.
    pub(crate) fn core(&self) -> Option<Arc<Core>> {
        self.exporter().core.upgrade()
    }

    /// What the handles of that service share.
    #[inline]
    pub(crate) fn controller(&self) -> Option<&Weak<dyn Any + Send + Sync>> {
        let copy = &self.exporter().controller;
        copy.get().or_else(|| {
            let controller = self.core()?.controller.get()?.clone();
            Some(copy.get_or_init(|| controller))
        })
    }

    /// The audience of the calls that any life of the object's service may take.
    pub(crate) fn service_audience(&self) -> Audience {
        self.exporter().audience
    }

    /// The audience of the calls that only the object's own life can take.
    #[inline]
    pub(crate) fn life_audience(&self) -> Audience {
        self.service_audience().of_life(self.id.life)
    }

    /// Drops this reference. The last one gives the object back at once, ahead of any later call.
    /// `core` is the service that the object came from, and its lock must not be held.
    pub(crate) fn let_go(self: Arc<Self>, core: &Core) {
        if let Some(mut import) = Arc::into_inner(self)
            && let Some(exporter) = import.take_exporter()
        {
            core.admin().release(&exporter.grant, import.id);
        }
    }

    /// Takes the exporter, so that the object is given back only once. `None` also if there is
    /// nobody to give it to: its life has ended, or belongs to the process that this one is a fork
    /// of.
    fn take_exporter(&mut self) -> Option<Arc<Exporter>> {
        let is_there = |exporter: &Arc<Exporter>| {
            exporter.grant.end.get().is_none() && !exporter.watch.is_inherited()
        };
        self.exporter.take().filter(is_there)
    }
}

impl Drop for Import {
    fn drop(&mut self) {
        if let Some(exporter) = self.take_exporter() {
            let mut dropped = lock(&exporter.dropped);
            dropped.push(self.id);
            if dropped.len() == 1 {
                exporter.watch.fire();
            }
        }
    }
}

impl Exporter {
    pub(super) fn take_dropped(&self) -> Vec<ObjectId> {
        mem::take(&mut lock(&self.dropped))
    }
}
