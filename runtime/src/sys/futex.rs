//! Sleeping on a word of memory, which may be shared with another process.

use nix::libc;
use nix::sys::time::TimeSpec;
use std::ptr;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

/// Sleeps while `word` holds `expected`, for at most `limit`. It may also return for no reason.
pub(crate) fn wait(word: &AtomicU32, expected: u32, limit: Option<Duration>) {
    let limit = limit.map(TimeSpec::from_duration);
    let limit: *const libc::timespec = limit.as_ref().map_or(ptr::null(), |time| time.as_ref());
    // SAFETY: the kernel only reads the word and the time, and both outlive the call.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAIT, expected, limit) };
}

/// Wakes everyone who sleeps on `word`.
pub(crate) fn wake(word: &AtomicU32) {
    // SAFETY: the kernel uses the address only as a key.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
}
