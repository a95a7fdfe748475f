//! An object of a life, as the process that was given it holds it.

use super::core::Core;
use super::record::Grant;
use crate::monitor::Watch;
use crate::sync::lock;
use crate::wire::{Audience, ObjectId};
use std::mem;
use std::sync::{Arc, Mutex, Weak};

/// One export of a life. Dropping it gives that back.
///
/// It lies in a packet until that is decoded, and so may be dropped under the service's lock. Then it leaves
/// the rest to the monitor.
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
    /// It ties calls to the life, as that of a pin does.
    pub(super) grant: Grant,
    /// That of the service.
    pub(super) audience: Audience,
    /// The life's entry in the monitor, and the imports that have been left to that.
    pub(super) watch: Watch,
    pub(super) dropped: Mutex<Vec<ObjectId>>,
}

/// A proxy's share in an import. It is never dropped under the service's lock, so the last one gives the
/// object back at once, ahead of any later call.
#[derive(Clone)]
pub(crate) struct Tether {
    import: Option<Arc<Import>>,
    /// The service that it came from.
    core: Arc<Core>,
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

    /// That of the calls which any life of its service may take.
    pub(crate) fn service_audience(&self) -> Audience {
        self.exporter().audience
    }

    /// That of the calls which only its own life can take.
    pub(crate) fn life_audience(&self) -> Audience {
        self.service_audience().of_life(self.id.life)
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

impl Tether {
    pub(crate) fn new(import: Arc<Import>, core: Arc<Core>) -> Self {
        Self { import: Some(import), core }
    }

    #[inline]
    pub(crate) fn import(&self) -> &Arc<Import> {
        self.import.as_ref().expect("held until the drop")
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        if let Some(mut import) = self.import.take().and_then(Arc::into_inner)
            && let Some(exporter) = import.take_exporter()
        {
            self.core.lock().release(&exporter.grant, import.id);
        }
    }
}
