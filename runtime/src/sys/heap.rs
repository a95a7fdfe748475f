//! Prepares the heap for large messages, and tells which are too large for it.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// Up to this size glibc keeps what is freed anyway.
const SMALL: usize = 64 << 10;
/// Each of its arenas then keeps at most twice this much, and only if that has been used.
const LARGEST: usize = 8 << 20;

/// Takes note that messages of this size come and go.
///
/// glibc hands the free top of its heap back to the kernel once that is twice as large as the largest
/// block which it has ever mapped and freed. A message, its decoded value and the reply are more than
/// that, so each call would fault all their pages in again, which takes longer than the call. One larger
/// block, which is never touched, raises the bar. A program that has set the bar itself keeps its own.
#[inline]
pub(crate) fn expect_messages_of(bytes: usize) {
    static PREPARED: AtomicUsize = AtomicUsize::new(0);
    if cfg!(all(target_os = "linux", target_env = "gnu")) && bytes > SMALL {
        let size = (bytes.min(LARGEST) * 4).next_power_of_two().min(LARGEST);
        if PREPARED.fetch_max(size, Relaxed) < size {
            let mut block = Vec::<u8>::new();
            _ = block.try_reserve_exact(size);
            std::hint::black_box(block);
        }
    }
}

static MEMORY_LIMIT: AtomicU64 = AtomicU64::new(u64::MAX);

/// In a worker: takes note of the limit past which its parent ends it.
pub(crate) fn note_memory_limit(bytes: u64) {
    MEMORY_LIMIT.store(bytes, Relaxed);
}

/// False if this process would be ended for filling so many `bytes`, although it can allocate them.
#[inline]
pub(crate) fn could_hold(bytes: usize) -> bool {
    bytes <= SMALL || bytes as u64 <= MEMORY_LIMIT.load(Relaxed)
}
