//! Tells when a task whose futures are always ready has kept its thread for long enough.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// The futures that have been ready in a row on one thread.
#[derive(Clone, Copy)]
pub(super) struct Streak {
    ready: u16,
    /// When the clock was first read in this streak.
    since: Option<Instant>,
    is_over: bool,
    /// Whether a whole streak came just before.
    pub(super) is_hot: bool,
}

/// Giving way can make an executor wake another thread, which costs as much as a hundred small calls. So
/// a streak may last this long, or for [`MOST_READY`] futures.
const LONGEST: Duration = Duration::from_micros(200);
const MOST_READY: u16 = 1024;
/// The clock is read once for this many futures.
const STRIDE: u16 = 32;

thread_local! {
    static STREAK: Cell<Streak> = const { Cell::new(Streak::NONE) };
}

impl Streak {
    const NONE: Self = Self { ready: 0, since: None, is_over: false, is_hot: false };

    /// This thread's streak, which ends unless it is [put back](Self::put_back).
    #[inline]
    pub(super) fn take() -> Self {
        STREAK.replace(Self::NONE)
    }

    #[inline]
    pub(super) fn put_back(self) {
        STREAK.set(self);
    }

    pub(super) fn after_giving_way() -> Self {
        Self { is_hot: true, ..Self::NONE }
    }

    #[inline]
    pub(super) fn is_over(&self) -> bool {
        self.is_over
    }

    #[inline]
    pub(super) fn count_ready(&mut self) {
        self.ready = self.ready.saturating_add(1);
        if self.ready.is_multiple_of(STRIDE) {
            let now = Instant::now();
            let since = *self.since.get_or_insert(now);
            self.is_over = self.ready >= MOST_READY || now - since >= LONGEST;
        }
    }
}
