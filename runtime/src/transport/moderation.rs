//! Spares a worker the doorbell for each of many failures and log records in a row.
//!
//! Such a frame matters even if nobody waits for it, so the monitor has to read it. But to wake the monitor costs
//! far more than a call, and mostly a caller has read the frame by then. So once it has been woken, the monitor
//! comes back by itself for as long as more such frames follow. Network cards call this interrupt moderation.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// A word of shared memory. Any value is valid, and at worst delays the monitor until its next round.
#[derive(Debug, Default)]
#[repr(transparent)]
pub(super) struct Moderation(AtomicU32);

/// The monitor will not come unless the doorbell is rung.
const QUIET: u32 = 0;
/// The monitor will come once more.
const POLLED: u32 = 1;
/// There has been a frame since the monitor last came, so it will come twice more.
const PENDING: u32 = 2;

impl Moderation {
    /// The worker calls this after it has sent a frame. True if it has to ring the doorbell.
    pub(super) fn note_frame(&self) -> bool {
        self.0.load(SeqCst) != PENDING && self.0.swap(PENDING, SeqCst) == QUIET
    }

    /// The monitor calls this before it reads the ring. True if it has to come again.
    pub(super) fn note_visit(&self) -> bool {
        let step_down = |state| match state {
            QUIET => None,
            PENDING => Some(POLLED),
            _ => Some(QUIET),
        };
        self.0.fetch_update(SeqCst, SeqCst, step_down) == Ok(PENDING)
    }
}

#[test]
fn only_the_first_frame_of_a_burst_rings_and_the_monitor_comes_until_it_is_over() {
    let moderation = Moderation::default();
    assert!(!moderation.note_visit());
    assert!(moderation.note_frame());
    for _ in 0..3 {
        assert!(!moderation.note_frame());
        assert!(moderation.note_visit());
    }
    assert!(!moderation.note_visit());
    assert!(moderation.note_frame());
}
