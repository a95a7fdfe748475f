//! Sleeping on a word of memory, which may be shared with another process.
//!
//! POSIX has no call for this, but each system has one of its own.

use nix::libc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

/// Blocks while `word` holds `expected`, for at most `limit`. It may also return for no reason.
pub(crate) fn wait(word: &AtomicU32, expected: u32, limit: Option<Duration>) {
    #[cfg(not(target_vendor = "apple"))]
    let limit = limit.map(nix::sys::time::TimeSpec::from_duration);
    #[cfg(not(target_vendor = "apple"))]
    let limit: *const libc::timespec =
        limit.as_ref().map_or(std::ptr::null(), |limit| limit.as_ref());
    let word = word.as_ptr().cast::<libc::c_void>();
    // SAFETY: the kernel only reads the word and the time, and both outlive the call.
    unsafe {
        #[cfg(target_os = "linux")]
        libc::syscall(libc::SYS_futex, word, libc::FUTEX_WAIT, expected, limit);
        #[cfg(target_os = "freebsd")]
        libc::_umtx_op(word, libc::UMTX_OP_WAIT_UINT, expected.into(), 0 as _, limit as _);
        #[cfg(target_vendor = "apple")]
        libc::os_sync_wait_on_address_with_timeout(
            word,
            expected.into(),
            size_of::<u32>(),
            libc::OS_SYNC_WAIT_ON_ADDRESS_SHARED * u32::from(shared::contains(word.addr())),
            libc::OS_CLOCK_MACH_ABSOLUTE_TIME,
            // Zero is refused.
            limit.unwrap_or(Duration::MAX).as_nanos().clamp(1, 1 << 60) as u64,
        );
    }
}

/// Wakes those who sleep on `word`. One of them wakes for certain, and on Unix all do.
pub(crate) fn wake(word: &AtomicU32) {
    let word = word.as_ptr().cast::<libc::c_void>();
    // SAFETY: the kernel uses the address only as a key.
    unsafe {
        #[cfg(target_os = "linux")]
        libc::syscall(libc::SYS_futex, word, libc::FUTEX_WAKE, i32::MAX);
        #[cfg(target_os = "freebsd")]
        libc::_umtx_op(word, libc::UMTX_OP_WAKE, i32::MAX as _, 0 as _, 0 as _);
        #[cfg(target_vendor = "apple")]
        // A signal handler cannot look up which kind it is.
        for kind in [libc::OS_SYNC_WAKE_BY_ADDRESS_NONE, libc::OS_SYNC_WAKE_BY_ADDRESS_SHARED] {
            libc::os_sync_wake_by_address_all(word, size_of::<u32>(), kind);
        }
    }
}

/// The shared mappings of this process. macOS must be told which words are in one: it would find a
/// private word by its page, and a fork can move that.
#[cfg(target_vendor = "apple")]
pub(super) mod shared {
    use crate::sync::lock;
    use crate::sys::unix::fork::between_forks;
    use std::collections::BTreeMap;
    use std::sync::Mutex;

    /// Runs `action` on the table that has the length of each mapping, by the address at which it begins.
    pub(in crate::sys::unix) fn with_mappings<T>(
        action: impl FnOnce(&mut BTreeMap<usize, usize>) -> T,
    ) -> T {
        static MAPPINGS: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());
        // A fork needs the table too, and so must not find it locked.
        between_forks(|| action(&mut lock(&MAPPINGS)))
    }

    pub(super) fn contains(address: usize) -> bool {
        with_mappings(|mappings| {
            mappings.range(..=address).next_back().is_some_and(|(start, len)| address < start + len)
        })
    }
}
