//! Finds the waits of callbacks that could never end.
//!
//! While a life has a call with callbacks, it takes no other call. That call cannot end while one
//! of its callbacks runs. So a life is *stuck* if such a callback waits for something that only
//! stuck lives can give.

use super::calls::Calls;
use super::keeper::{LifeId, Milestone};
use super::lives::Lives;
use super::record::{CallId, Serial, Stage};
use super::waits::{Awaited, Waits};
use crate::wire::CallingThread;

/// For each thread that is in a callback, the call that it began to wait for last. The newest wait
/// is at the end.
#[derive(Debug, Default)]
pub(super) struct CallbackWaits(Vec<(CallingThread, (CallId, Serial))>);

/// All that decides whether a wait can still end.
pub(super) struct Prospects<'a> {
    pub(super) calls: &'a Calls,
    pub(super) lives: &'a Lives,
    pub(super) waits: &'a Waits,
    /// Whether the calls in the queue can expect a life that is not there yet.
    pub(super) expects_life: bool,
}

pub(super) const DEADLOCK: &str = "a callback waits for it, and the worker waits for that callback; make \
                                   the call afterwards, or `send()` it and do not wait";

impl CallbackWaits {
    pub(super) fn set(&mut self, thread: CallingThread, call: (CallId, Serial)) {
        self.clear(thread);
        self.0.push((thread, call));
    }

    pub(super) fn clear(&mut self, thread: CallingThread) {
        self.0.retain(|(other, _)| *other != thread);
    }

    pub(super) fn has(&self, thread: CallingThread) -> bool {
        self.0.iter().any(|(waiting, _)| *waiting == thread)
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The newest of the waits that can never end. Only that one is to be failed, since this may
    /// free the others.
    pub(super) fn find_deadlock(&mut self, prospects: &Prospects<'_>) -> Option<CallId> {
        self.0.retain(|(_, call)| prospects.calls.records.is_open(*call));
        // Begin by taking every wait for hopeless. Then drop those that a life which is not stuck
        // can end, which may free further lives, until nothing changes.
        let mut hopeless = self.0.clone();
        loop {
            let is_waiting = |thread| hopeless.iter().any(|(waiting, _)| *waiting == thread);
            let stuck = prospects.lives.iter().filter(|life| {
                life.calling_thread(&prospects.calls.records).is_some_and(is_waiting)
            });
            let stuck = Vec::from_iter(stuck.map(|life| life.id));
            let before = hopeless.len();
            hopeless.retain(|(_, (id, _))| !prospects.has_hope(*id, &stuck));
            if hopeless.len() == before {
                return hopeless.last().map(|(_, (id, _))| *id);
            }
        }
    }
}

impl Prospects<'_> {
    /// Whether the call `id` can end while the `stuck` lives do nothing.
    fn has_hope(&self, id: CallId, stuck: &[LifeId]) -> bool {
        let has_other_life = || {
            let mut others = self.lives.iter().filter(|life| !stuck.contains(&life.id));
            stuck.is_empty() || self.expects_life || others.any(|life| life.door.admits_any())
        };
        let record = &self.calls.records[id];
        match (record.stage, record.target, self.waits.awaited_by(id)) {
            (Stage::Queued(_), Some(life), _) | (_, _, Some(Awaited::Room(Some(life)))) => {
                !stuck.contains(&life)
            }
            (Stage::Queued(_), None, _) | (_, _, Some(Awaited::Turn(_) | Awaited::Room(None))) => {
                has_other_life()
            }
            (_, _, Some(Awaited::Outcome(Milestone::Reloaded))) => stuck.is_empty(),
            _ => true,
        }
    }
}
