//! Notices that this process is a fork, which has its parent's memory but none of its threads.

use crate::sync::lock;
use nix::libc;
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard};

/// Names the process that made a value. Unlike a process id, it takes no system call to compare.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Generation(u32);

static FORKS: AtomicU32 = AtomicU32::new(0);
/// One bit for each descriptor that a fork closes, for as many as Linux allows by default.
static CLOSED_IN_FORKS: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; 1 << 14];
/// How many of those words have ever been used.
static WORDS_USED: AtomicUsize = AtomicUsize::new(0);

/// A thread holds it while it forks, or while it does what a fork must not see half done.
static FORKING: Mutex<()> = Mutex::new(());

thread_local! {
    /// This thread's hold on [`FORKING`], from just before its fork until just after.
    static HOLD: Cell<Option<ManuallyDrop<MutexGuard<'static, ()>>>> = const { Cell::new(None) };
}

/// Runs `change`, which must be short, while no thread forks.
pub(in crate::sys) fn between_forks<T>(change: impl FnOnce() -> T) -> T {
    watch_for_forks();
    let _no_fork = lock(&FORKING);
    change()
}

impl Generation {
    pub(crate) fn current() -> Self {
        watch_for_forks();
        Self(FORKS.load(Relaxed))
    }

    /// False in a fork of the process that called [`Self::current`]. Safe in a signal handler.
    #[inline]
    pub(crate) fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

/// A descriptor that a fork closes as it begins. The fork must therefore never drop this.
#[derive(Debug)]
pub(in crate::sys) struct ClosedInForks(Option<Arc<OwnedFd>>);

impl ClosedInForks {
    /// Call it within the same [`between_forks`] that has made `fd`.
    pub(in crate::sys) fn new(fd: Arc<OwnedFd>) -> Self {
        close_in_forks(&fd);
        Self(Some(fd))
    }
}

/// Has each fork close `fd` as it begins. A fork must then neither use nor drop it.
pub(super) fn close_in_forks(fd: &OwnedFd) {
    watch_for_forks();
    WORDS_USED.fetch_max(fd.as_raw_fd() as usize / 64 + 1, SeqCst);
    if let Some((word, bit)) = bit_of(fd) {
        word.fetch_or(bit, SeqCst);
    }
}

#[cfg(all(target_os = "linux", not(procworker_posix)))]
pub(in crate::sys) fn is_closed_in_forks(fd: std::os::fd::RawFd) -> bool {
    bit_of(&fd).is_some_and(|(word, bit)| word.load(SeqCst) & bit != 0)
}

impl Drop for ClosedInForks {
    fn drop(&mut self) {
        between_forks(|| {
            // The descriptor is closed in here too, so no fork comes between its bit and its close.
            let Some(fd) = self.0.take() else { return };
            if let Some((word, bit)) = bit_of(&fd) {
                word.fetch_and(!bit, SeqCst);
            }
        });
    }
}

fn bit_of(fd: &impl AsRawFd) -> Option<(&'static AtomicU64, u64)> {
    let fd = fd.as_raw_fd() as usize;
    Some((CLOSED_IN_FORKS.get(fd / 64)?, 1 << (fd % 64)))
}

fn watch_for_forks() {
    // A fork could inherit a `Once` that is running. To install the handlers twice does no harm.
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    if !INSTALLED.load(SeqCst) {
        // SAFETY: in the child, the handler only uses atomics, closes and unlocks, as it must.
        unsafe {
            libc::pthread_atfork(Some(hold_off_changes), Some(allow_changes), Some(begin_fork))
        };
        INSTALLED.store(true, SeqCst);
    }
}

extern "C" fn hold_off_changes() {
    HOLD.set(HOLD.take().or_else(|| Some(ManuallyDrop::new(lock(&FORKING)))));
}

extern "C" fn allow_changes() {
    drop(HOLD.take().map(ManuallyDrop::into_inner));
}

extern "C" fn begin_fork() {
    allow_changes();
    FORKS.fetch_add(1, Relaxed);
    let words = CLOSED_IN_FORKS.iter().take(WORDS_USED.load(SeqCst)).enumerate();
    for (index, word) in words.filter(|(_, word)| word.load(SeqCst) != 0) {
        let bits = word.swap(0, SeqCst);
        for bit in (0..64).filter(|bit| bits >> bit & 1 == 1) {
            // SAFETY: a fork never drops these descriptors, so this is the only close.
            unsafe { libc::close((index * 64 + bit) as libc::c_int) };
        }
    }
}
