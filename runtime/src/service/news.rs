//! The failures that the user has not been told of yet.

use super::record::Serial;
use crate::error::ErrorKind;
use crate::incident::Incident;
use std::collections::VecDeque;

/// The losses of state. No reply from fresh state may reach the user's code before the news of its loss.
#[derive(Debug, Default)]
pub(super) struct News {
    /// Each loss with the latest call that was made before it, oldest first.
    losses: VecDeque<(Serial, Incident)>,
    /// Whether a call has been failed to tell of the latest.
    has_failed_call: bool,
}

/// The failures that `watch` gives, oldest first.
#[derive(Debug, Default)]
pub(super) struct WatchLog(VecDeque<Incident>);

/// Past this many of either, the newest takes the place of the one before.
const MOST_KEPT: usize = 1024;

impl News {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.losses.is_empty()
    }

    /// Takes note that the calls after `newest` meet a fresh state.
    pub(super) fn add(&mut self, newest: Serial, loss: Incident) {
        self.forget_if_heard();
        // The replies since the loss that makes way are from fresh state too.
        let merged = if self.losses.len() == MOST_KEPT { self.losses.pop_back() } else { None };
        self.losses.push_back((merged.map_or(newest, |(serial, _)| serial), loss));
        self.has_failed_call = false;
    }

    /// The loss that a new call fails with, unrun. The first after it does, and so does any that
    /// `is_blocking`. Others run, since their errors might be dropped unread.
    pub(super) fn for_new_call(&mut self, is_blocking: bool) -> Option<Incident> {
        self.forget_if_heard();
        let (_, loss) = self.losses.back()?;
        let is_first = !std::mem::replace(&mut self.has_failed_call, true);
        (is_first || is_blocking).then(|| loss.clone())
    }

    /// The loss that takes the place of the reply to this call.
    pub(super) fn in_place_of(&mut self, call: Serial) -> Option<Incident> {
        self.forget_if_heard();
        let (_, loss) = self.losses.iter().rfind(|(newest, _)| *newest < call)?;
        (!loss.is_reported()).then(|| loss.clone())
    }

    /// Whoever has heard of the latest loss knows that nothing from before it is left.
    fn forget_if_heard(&mut self) {
        if self.losses.back().is_some_and(|(_, loss)| loss.is_reported()) {
            self.losses = VecDeque::new();
        }
    }
}

impl WatchLog {
    /// Keeps the failure of a call, unless the user has asked for that.
    pub(super) fn keep_unless_wanted(&mut self, incident: Incident) {
        match incident.error.kind() {
            ErrorKind::Stopped => {}
            ErrorKind::Cancelled if !incident.error.state_lost() => {}
            _ => self.keep(incident),
        }
    }

    pub(super) fn keep(&mut self, incident: Incident) {
        while self.0.back().is_some_and(Incident::is_reported) {
            self.0.pop_back();
        }
        let is_known = self.0.back().is_some_and(|last| last.is_same(&incident));
        if !is_known && !incident.is_reported() {
            self.0.truncate(MOST_KEPT - 1);
            self.0.push_back(incident);
        }
    }

    /// The oldest failure. It counts as reported from now on.
    pub(super) fn report_next(&mut self) -> Option<Incident> {
        std::iter::from_fn(|| self.0.pop_front()).find(Incident::mark_reported)
    }
}
