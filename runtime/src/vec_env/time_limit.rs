//! Truncates the episodes that reach a number of steps.

use super::columns::OpResult;
use serde::{Deserialize, Serialize};

/// Counts the steps of each episode. It lives in the worker, since under `SameStep` the worker starts the next
/// episode by itself.
#[derive(Serialize, Deserialize)]
pub(super) struct TimeLimit {
    most: u64,
    /// How many steps each environment's episode has had.
    lengths: Vec<u64>,
}

impl TimeLimit {
    pub(super) fn new(most: u64) -> Self {
        Self { most, lengths: Vec::new() }
    }

    /// Counts a `result` of the environment `id`, and truncates it if it is the last that may come.
    pub(super) fn apply<I: Default>(&mut self, id: usize, result: &mut OpResult<I>) {
        self.lengths.resize(self.lengths.len().max(id + 1), 0);
        let length = &mut self.lengths[id];
        *length = if result.is_start() { 0 } else { *length + 1 };
        if *length >= self.most {
            result.mark_truncated();
        }
    }
}
