//! A moment on the monotonic clock that no duration can overflow.

use std::time::{Duration, Instant};

/// When to give up. Later deadlines compare greater, and [`Deadline::Never`] greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Deadline {
    At(Instant),
    Never,
}

/// Longer limits count as none, which keeps every deadline within the kernel's time types.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

impl Deadline {
    pub(crate) fn now() -> Self {
        Self::At(Instant::now())
    }

    pub(crate) fn after(limit: Duration) -> Self {
        Self::counted_from(Instant::now(), limit)
    }

    pub(crate) fn counted_from(start: Instant, limit: Duration) -> Self {
        if limit < CENTURY { Self::At(start + limit) } else { Self::Never }
    }

    #[inline]
    pub(crate) fn has_passed(self) -> bool {
        self.left() == Some(Duration::ZERO)
    }

    /// The time that remains, or `None` if there is no limit.
    #[inline]
    pub(crate) fn left(self) -> Option<Duration> {
        match self {
            Self::At(moment) => Some(moment.saturating_duration_since(Instant::now())),
            Self::Never => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_extremes_neither_overflow_nor_wait() {
        assert!(Deadline::after(Duration::ZERO).has_passed());
        assert_eq!(Deadline::after(Duration::MAX), Deadline::Never);
        assert!(Deadline::after(CENTURY / 2) < Deadline::Never);
        assert!(!Deadline::Never.has_passed());
    }
}
