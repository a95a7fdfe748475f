//! The objects that a life has exported, from when they come until they are given back.

use super::Trust;
use crate::incident::Incident;
use crate::monitor::Watch;
use crate::service::import::{Exporter, Import};
use crate::service::keeper::LifeId;
use crate::service::{Core, Grant, Serial};
use crate::wire::{Audience, Exports, Frame, Kind, ObjectId};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock, Weak};

/// The caller's account of one life's objects.
pub(in crate::service) struct Imports {
    exporter: Arc<Exporter>,
    /// How many of the objects have an [`Import`].
    held: usize,
    /// The objects that are to be given back. A call that was made before an object was dropped may
    /// still name it, so each entry has the serial number of the latest call at that time.
    releases: VecDeque<(Serial, Exports)>,
    /// How many more objects that were announced but never came may be given back.
    unheld_allowance: u64,
    /// The frame that gives objects back. It is reused, so that this allocates nothing.
    frame: Frame,
}

impl Imports {
    /// `audience` is the audience of the service as a whole, and `watch` the life's entry in the
    /// monitor.
    pub(in crate::service) fn new(
        core: Weak<Core>,
        life: LifeId,
        audience: Audience,
        watch: Watch,
        trust: Trust,
    ) -> Self {
        let grant = Grant { life: life.into(), ..Grant::default() };
        let exporter = Arc::new(Exporter {
            core,
            controller: OnceLock::new(),
            grant,
            audience,
            watch,
            dropped: Mutex::default(),
        });
        Self {
            exporter,
            held: 0,
            releases: VecDeque::new(),
            unheld_allowance: trust.most_unsent_objects,
            frame: Frame::default(),
        }
    }

    #[inline]
    pub(in crate::service) fn import(&mut self, id: ObjectId) -> Arc<Import> {
        self.held += 1;
        Arc::new(Import::new(id, self.exporter.clone()))
    }

    /// Puts the `exports` that were announced for `frame` in its packet. False if the frame cannot
    /// hold them, as when it is the failure that stands in for a lost answer. They are then queued
    /// to go back.
    #[inline]
    pub(super) fn attach(&mut self, exports: Exports, frame: &mut Frame, newest: Serial) -> bool {
        let is_value =
            matches!(frame.kind, Kind::Reply | Kind::HeldReply | Kind::Item | Kind::Callback);
        if !is_value || exports.len() > (frame.packet.size() / Exports::SMALLEST) as u64 {
            if let Some(left) = self.unheld_allowance.checked_sub(exports.len()) {
                self.unheld_allowance = left;
                self.releases.push_back((newest, exports));
            }
            return false;
        }
        let objects = &mut frame.packet.extras_mut().objects;
        for id in exports.ids() {
            objects.push(self.import(id));
        }
        true
    }

    /// Queues the object of a dropped import to go back. `newest` is the serial number of the
    /// latest call.
    pub(in crate::service) fn release(&mut self, id: ObjectId, newest: Serial) {
        self.held -= 1;
        // Objects are often dropped in the order in which they were made, and then share one entry.
        if let Some((serial, last)) = self.releases.back_mut()
            && *serial == newest
            && last.life == id.life
            && last.numbers.end == id.number
        {
            last.numbers.end += 1;
        } else {
            self.releases.push_back((newest, Exports::only(id)));
        }
    }

    /// As [`Self::release`], for the imports whose drop has left that to the monitor.
    pub(super) fn release_dropped(&mut self, newest: Serial) {
        for id in self.exporter.take_dropped() {
            self.release(id, newest);
        }
    }

    /// The next frame that gives objects back. It has only those that were dropped before the
    /// `oldest` unsent call was made, since no such call can name them.
    #[inline]
    pub(super) fn next_release(&mut self, oldest: Serial) -> Option<&mut Frame> {
        let is_due = |(serial, _): &(Serial, Exports)| *serial < oldest;
        self.releases.front().filter(|release| is_due(release))?;
        let ids = std::iter::from_fn(|| {
            let (_, exports) = self.releases.front_mut().filter(|release| is_due(release))?;
            let id = ObjectId { life: exports.life, number: exports.numbers.next()? };
            if exports.numbers.is_empty() {
                self.releases.pop_front();
            }
            Some(id)
        });
        ObjectId::write_drop(ids.take(ObjectId::PER_FRAME), &mut self.frame);
        if self.releases.is_empty() && self.releases.capacity() > ObjectId::PER_FRAME {
            self.releases.shrink_to(ObjectId::PER_FRAME);
        }
        Some(&mut self.frame)
    }

    #[inline]
    pub(in crate::service) fn has_releases(&self) -> bool {
        !self.releases.is_empty()
    }

    pub(in crate::service) fn is_any_held(&self) -> bool {
        self.held > 0
    }

    /// Has every call to one of the objects fail with `cause` from now on.
    pub(super) fn close(&self, cause: Incident) {
        self.exporter.grant.end.get_or_init(|| cause);
    }
}
