//! The claim of a pinned proxy on one life of one worker.

use super::core::Core;
use crate::connection::Serial;
use crate::incident::Incident;
use std::sync::{Arc, OnceLock};

/// What the handles of one pinned proxy share. Dropping it lets the worker go.
pub(super) struct Pin {
    pub(super) core: Arc<Core>,
    pub(super) grant: Arc<Grant>,
}

/// The part of a pin that the worker's state holds too. It changes only under the worker's lock.
#[derive(Debug)]
pub(super) struct Grant {
    /// That of the request for it.
    pub(super) serial: Serial,
    /// The worker's index, once it has one.
    pub(super) member: OnceLock<usize>,
    /// What ended the life, once that has ended.
    pub(super) end: OnceLock<Incident>,
}

impl Grant {
    /// The worker's index, while the life lasts.
    pub(super) fn living(&self) -> Option<usize> {
        self.member.get().copied().filter(|_| self.end.get().is_none())
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        if !self.core.info.watch.is_inherited() {
            self.core.lock().unpin(&self.grant);
        }
    }
}
