//! The claim of a pinned proxy on one life of one worker.

use super::core::Core;
use super::member::Grant;
use std::sync::Arc;

/// What the handles of one pinned proxy share. Dropping it lets the worker go.
pub(super) struct Pin {
    pub(super) core: Arc<Core>,
    pub(super) grant: Arc<Grant>,
}

impl Drop for Pin {
    fn drop(&mut self) {
        if !self.core.info.watch.is_inherited() {
            self.core.lock().unpin(&self.grant);
        }
    }
}
