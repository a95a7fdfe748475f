//! The failures of one worker that the user has not been told of yet.

use crate::error::ErrorKind;
use crate::incident::Incident;
use std::collections::VecDeque;

#[derive(Debug, Default)]
pub(super) struct Unreported {
    /// For `watch`, oldest first.
    log: VecDeque<Incident>,
    /// A crash that the next call fails with, so that no state is lost silently.
    pub(super) lost_state: Option<Incident>,
}

/// Past this many, the newest takes the place of the one before.
const MOST_KEPT: usize = 1024;

impl Unreported {
    /// Keeps the failure of a call, unless the user has asked for that.
    pub(super) fn keep_for_watch(&mut self, incident: Incident) {
        match incident.error.kind() {
            ErrorKind::Stopped => {}
            ErrorKind::Cancelled if !incident.error.state_lost() => {}
            _ => self.keep(incident),
        }
    }

    pub(super) fn keep(&mut self, incident: Incident) {
        while self.log.back().is_some_and(Incident::is_reported) {
            self.log.pop_back();
        }
        let is_known = self.log.back().is_some_and(|last| last.is_same(&incident));
        if !is_known && !incident.is_reported() {
            self.log.truncate(MOST_KEPT - 1);
            self.log.push_back(incident);
        }
    }

    /// The oldest failure for `watch`. It counts as reported from now on.
    pub(super) fn report_next(&mut self) -> Option<Incident> {
        std::iter::from_fn(|| self.log.pop_front()).find(Incident::mark_reported)
    }

    /// An earlier loss that is still unreported goes first.
    pub(super) fn lose_state(&mut self, crash: Incident) {
        self.lost_state = self.take_lost_state().or(Some(crash));
    }

    pub(super) fn take_lost_state(&mut self) -> Option<Incident> {
        self.lost_state.take().filter(|crash| !crash.is_reported())
    }
}
