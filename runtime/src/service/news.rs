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
    /// Whether a new call has been failed with the latest loss.
    has_failed_call: bool,
}

/// The failures that `watch` gives, oldest first.
#[derive(Debug, Default)]
pub(super) struct WatchLog(VecDeque<Incident>);

/// The most losses, and the most failures for `watch`, that are kept. Past that, a new one replaces
/// the newest.
const MOST_KEPT: usize = 1024;

impl News {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.losses.is_empty()
    }

    /// Takes note that the calls after `newest` meet a fresh state.
    pub(super) fn add(&mut self, newest: Serial, loss: Incident) {
        self.forget_if_heard();
        let mut last_call_before = newest;
        if self.losses.len() == MOST_KEPT
            && let Some((serial, _)) = self.losses.pop_back()
        {
            // The new loss stands in for the one that it replaces, and so covers the replies since that.
            last_call_before = serial;
        }
        self.losses.push_back((last_call_before, loss));
        self.has_failed_call = false;
    }

    /// The loss that a new call fails with, without being run. That happens to the first call after
    /// the loss, and to every blocking call. Other calls run, since their errors might be dropped
    /// unread.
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
    /// Keeps the failure of a call, unless the user has caused it by a stop or a harmless cancel.
    pub(super) fn keep_unless_wanted(&mut self, incident: Incident) {
        match incident.error.kind() {
            ErrorKind::Stopped => {}
            ErrorKind::Cancelled if !incident.error.state_lost() => {}
            _ => self.keep(incident),
        }
    }

    /// Keeps a failure, unless it has been reported or is the same crash as the one before.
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

    /// Takes the oldest failure that nobody has heard of, and marks it as reported.
    pub(super) fn report_next(&mut self) -> Option<Incident> {
        while let Some(incident) = self.0.pop_front() {
            let is_news = incident.mark_reported();
            if is_news {
                return Some(incident);
            }
        }
        None
    }
}
