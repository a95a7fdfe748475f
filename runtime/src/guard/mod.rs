//! A time limit on a stretch of code, in any process.

mod overrun;
mod watcher;

use overrun::GuardConfig;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;
use watcher::GuardList;

/// Ends the process, with a report, unless it is dropped in time.
///
/// It is the last resort for code that cannot be moved into a worker, and works inside one too.
/// When the limit passes:
///
/// 1. The limit, the pid, the place where it was armed and the stack of the thread that armed it go
///    to stderr. That gets at most 2 s, even if stderr is blocked or locked.
/// 2. The process gets Ctrl-C, once, which on Unix is SIGINT.
/// 3. If the process is still there a grace later, it exits with code 1 and runs no exit handlers.
///    Dropping the guard no longer prevents that.
///
/// Time for which the process is suspended, as by Ctrl-Z, does not count.
///
/// In a loop, arming and dropping read the monotonic clock once and make no system call, so a guard
/// can wrap every step. Guards may nest and be dropped in any order, on any thread. One background
/// thread serves them all. To get the stack on Unix, an overrun takes a signal that is free. On macOS
/// and FreeBSD that is SIGVTALRM, SIGPROF or SIGUSR2. On Windows the Ctrl-C reaches this process alone,
/// through a function that Windows does not document.
///
/// ```
/// use procworker::TimeoutGuard;
/// use std::time::Duration;
///
/// let _whole_run = TimeoutGuard::new(Duration::from_secs(3600));
/// let mut total = 0;
/// for step in 1..=1000 {
///     let _one_step = TimeoutGuard::new(Duration::from_secs(60));
///     total += step;
/// }
/// assert_eq!(total, 500_500);
/// ```
#[must_use = "dropping it disarms it; keep it with `let _guard = …`"]
pub struct TimeoutGuard {
    list: Arc<GuardList>,
    key: usize,
    config: GuardConfig,
}

impl TimeoutGuard {
    /// Arms a guard with a grace of 10 s.
    ///
    /// # Panics
    /// If this is the first guard of the process, and no thread can be started.
    #[inline]
    #[track_caller]
    pub fn new(limit: Duration) -> Self {
        Self::with_grace(limit, Duration::from_secs(10))
    }

    /// Arms a guard that leaves the process `grace` to act on the Ctrl-C.
    ///
    /// # Panics
    /// As [`new`](Self::new).
    #[inline]
    #[track_caller]
    pub fn with_grace(limit: Duration, grace: Duration) -> Self {
        let list = GuardList::current();
        let config = GuardConfig { limit, grace, armed_at: Location::caller() };
        Self { key: list.arm(config), list, config }
    }
}

impl Drop for TimeoutGuard {
    #[inline]
    fn drop(&mut self) {
        self.list.disarm(self.key);
    }
}

impl fmt::Debug for TimeoutGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let GuardConfig { limit, grace, armed_at } = &self.config;
        f.debug_struct("TimeoutGuard")
            .field("limit", limit)
            .field("grace", grace)
            .field("armed_at", &format_args!("{armed_at}"))
            .finish()
    }
}
