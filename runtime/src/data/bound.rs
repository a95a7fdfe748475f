//! Counts the values in a bounded channel.
//!
//! A process may be killed between moving a value and counting it. So a value counts as taken just
//! before it is, and as sent just after: a wrong count then only ever lets one value too many in.
//! It is put right whenever the channel is empty.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

/// It lies in shared memory. Any bytes are valid, and zeroes are the starting state.
#[repr(C)]
pub(super) struct Counts {
    sent: AtomicU64,
    taken: AtomicU64,
    /// How many receivers wait for a value.
    waiting: AtomicU32,
}

impl Counts {
    /// Whether the sender whose turn it is may add a value. Under a bound of zero that is the one
    /// which it then waits to see taken.
    pub(super) fn has_room(&self, bound: usize, is_empty: bool) -> bool {
        let taken = self.taken.load(SeqCst);
        if is_empty {
            self.sent.store(taken, SeqCst);
        }
        is_empty || self.sent.load(SeqCst).saturating_sub(taken) < bound as u64
    }

    /// Gives the value's number.
    pub(super) fn count_sent(&self) -> u64 {
        self.sent.fetch_add(1, SeqCst).wrapping_add(1)
    }

    pub(super) fn count_taken(&self) {
        self.taken.fetch_add(1, SeqCst);
    }

    pub(super) fn is_taken(&self, number: u64) -> bool {
        self.taken.load(SeqCst) >= number
    }

    /// Counts a receiver that begins to wait, or one that stops.
    pub(super) fn count_waiting(&self, begins: bool) {
        self.waiting.fetch_add(if begins { 1 } else { u32::MAX }, SeqCst);
    }

    pub(super) fn has_waiting(&self) -> bool {
        self.waiting.load(SeqCst) != 0
    }
}
