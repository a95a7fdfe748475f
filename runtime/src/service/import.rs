//! An object of a life, as the process that was given it holds it.

use super::core::Core;
use super::record::Grant;
use crate::monitor::Watch;
use crate::sync::lock;
use crate::wire::{Audience, ObjectId};
use std::any::Any;
use std::mem;
use std::sync::{Arc, Mutex, OnceLock, Weak};

/// One export of a life. Dropping it gives that back.
///
/// It lies in a packet until that is decoded, and so may be dropped under the service's lock. So its drop leaves
/// the rest to the monitor, and a proxy calls [`Import::let_go`] instead.
#[derive(Debug)]
pub(crate) struct Import {
    pub(crate) id: ObjectId,
    /// `None` once it has been given back.
    exporter: Option<Arc<Exporter>>,
}

/// What the imports of one life share.
#[derive(Debug)]
pub(super) struct Exporter {
    pub(super) core: Weak<Core>,
    /// A copy of [`Core::controller`], which saves each object a hold on the core.
    pub(super) controller: OnceLock<Weak<dyn Any + Send + Sync>>,
    /// It ties calls to the life, as that of a pin does.
    pub(super) grant: Grant,
    /// That of the service.
    pub(super) audience: Audience,
    /// The life's entry in the monitor, and the imports that have been left to that.
    pub(super) watch: Watch,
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

    /// The service that it came from. That lasts while a ticket or a proxy of it does.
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

    /// That of the calls which any life of its service may take.
    pub(crate) fn service_audience(&self) -> Audience {
        self.exporter().audience
    }

    /// That of the calls which only its own life can take.
    #[inline]
    pub(crate) fn life_audience(&self) -> Audience {
        self.service_audience().of_life(self.id.life)
    }

    /// Drops this share. The last one gives the object back at once, ahead of any later call. `core` is the
    /// service that it came from, whose lock must not be held.
    pub(crate) fn let_go(self: Arc<Self>, core: &Core) {
        if let Some(mut import) = Arc::into_inner(self)
            && let Some(exporter) = import.take_exporter()
        {
            core.admin().release(&exporter.grant, import.id);
        }
    }

    /// Its exporter, if that is still there to be told of its end. It is not told again.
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
