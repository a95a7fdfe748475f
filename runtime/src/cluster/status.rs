//! A table in shared memory of how often each member has started, and when it began to fail.
//!
//! A member that panics or exits closes its sockets before the parent learns of it, so a peer that
//! fails on the lost connection is often reported first. The times show which was the cause.

use crate::data::Atomics;
use crate::error::Result;
use crate::sys;
use serde::{Deserialize, Serialize};
use std::panic;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// Two words for each rank: the number of starts, and the failure time or 0.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StatusTable(Atomics);

/// A panic or exit within this many nanoseconds of an earlier one is the same failure, as when one
/// thread's panic fails the thread that joins it. After longer, the member had recovered.
const SAME_FAILURE_NANOS: u64 = 1_000_000_000;

/// The table and this process's rank, for the panic hook and the exit handler.
static THIS_MEMBER: OnceLock<(StatusTable, usize)> = OnceLock::new();

impl StatusTable {
    pub(super) fn new(members: usize) -> Result<Self> {
        Atomics::zeroed(2 * members).map(Self)
    }

    /// Makes this process record its failures under `rank`. Returns the number of earlier starts.
    pub(super) fn register(self, rank: usize) -> u32 {
        let earlier = self.0[2 * rank].fetch_add(1, SeqCst);
        self.failure_time(rank).store(0, SeqCst);
        THIS_MEMBER.get_or_init(|| (self, rank));
        sys::at_exit(record_failure);
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            record_failure();
            previous(info);
        }));
        earlier.try_into().unwrap_or(u32::MAX)
    }

    /// When the member began to panic or to exit, on the clock of [`sys::clock`].
    pub(super) fn failing_since(&self, rank: usize) -> Option<u64> {
        Some(self.failure_time(rank).load(SeqCst)).filter(|time| *time != 0)
    }

    fn failure_time(&self, rank: usize) -> &AtomicU64 {
        &self.0[2 * rank + 1]
    }
}

extern "C" fn record_failure() {
    let Some((status, rank)) = THIS_MEMBER.get() else { return };
    let now = sys::clock();
    if status.failing_since(*rank).is_none_or(|then| now.abs_diff(then) > SAME_FAILURE_NANOS) {
        status.failure_time(*rank).store(now, SeqCst);
    }
}
