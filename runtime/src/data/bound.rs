//! Counts the values in a bounded channel.
//!
//! A process may be killed between moving a value and counting it. So a value counts as taken just
//! before it is taken, and as sent just after it is sent: a wrong count then only ever lets one value
//! too many in. The count is put right whenever the channel is empty.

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
    /// Whether the sender whose turn it is may add a value. Under a bound of zero it may add one to an
    /// empty channel, and then waits until that value is taken.
    pub(super) fn has_room(&self, bound: usize, is_empty: bool) -> bool {
        let taken = self.taken.load(SeqCst);
        if is_empty {
            self.sent.store(taken, SeqCst);
        }
        is_empty || self.sent.load(SeqCst).saturating_sub(taken) < bound as u64
    }

    /// Gives the number of the value, for [`Self::is_taken`].
    pub(super) fn count_sent(&self) -> u64 {
        self.sent.fetch_add(1, SeqCst).wrapping_add(1)
    }

    pub(super) fn count_taken(&self) {
        self.taken.fetch_add(1, SeqCst);
    }

    pub(super) fn is_taken(&self, number: u64) -> bool {
        self.taken.load(SeqCst) >= number
    }

    pub(super) fn begin_wait(&self) {
        self.waiting.fetch_add(1, SeqCst);
    }

    pub(super) fn end_wait(&self) {
        self.waiting.fetch_sub(1, SeqCst);
    }

    pub(super) fn has_waiting(&self) -> bool {
        self.waiting.load(SeqCst) != 0
    }
}
