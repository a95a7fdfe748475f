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

pub(in crate::service) struct Imports {
    exporter: Arc<Exporter>,
    /// How many are held.
    held: usize,
    /// Those to be given back. A call that was made before may name them, so each has the latest call's
    /// serial number.
    releases: VecDeque<(Serial, Exports)>,
    /// How many more may be given back that never came. To announce those costs a worker next to nothing.
    unheld_allowance: u64,
    /// Carries them. It keeps its room.
    frame: Frame,
}

impl Imports {
    /// `audience` is that of the service.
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

    /// Puts the `exports` that were announced before `frame` in its packet. If that cannot hold them, as when
    /// it stands in for one that was lost, they are to go back, and this is false.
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

    /// Takes note that an import has been dropped. `newest` is the latest call.
    pub(in crate::service) fn release(&mut self, id: ObjectId, newest: Serial) {
        self.held -= 1;
        match self.releases.back_mut() {
            Some((serial, last))
                if (*serial, last.life, last.numbers.end) == (newest, id.life, id.number) =>
            {
                last.numbers.end += 1;
            }
            _ => self.releases.push_back((newest, Exports::only(id))),
        }
    }

    /// The same for those that were left to the monitor.
    pub(super) fn release_dropped(&mut self, newest: Serial) {
        for id in self.exporter.take_dropped() {
            self.release(id, newest);
        }
    }

    /// A frame that gives some back, if there are any that the `oldest` unsent call cannot name.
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

    /// Has every call to one of them fail with `cause` from now on.
    pub(super) fn close(&self, cause: Incident) {
        self.exporter.grant.end.get_or_init(|| cause);
    }
}
