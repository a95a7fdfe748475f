//! Spares the monitor its wake-ups while callers work the queue off by themselves.
//!
//! While calls wait, each answer has to be read at once, so that its life gets the next call. The
//! monitor sees to that, but waking it costs as much as ten small calls. So callers that read
//! answers in quick succession get a *lease*: they are trusted to go on for a moment. If they
//! leave, the queue stands still only until the lease runs out.

use crate::deadline::Deadline;
use std::time::{Duration, Instant};

#[derive(Debug)]
pub(super) enum Lease {
    None,
    /// Callers have found an answer `reads` times since `since`.
    Earning {
        reads: u8,
        since: Instant,
    },
    /// Callers have found an answer `reads` times since the lease was last extended.
    Held {
        reads: u8,
        until: Instant,
    },
}

/// This many reads within [`WITHIN`] earn a lease of [`LENGTH`].
const READS: u8 = 8;
const WITHIN: Duration = Duration::from_micros(200);
const LENGTH: Duration = Duration::from_micros(500);
/// This many reads under a lease give it its whole length again. Counting spares most reads a look
/// at the clock.
const READS_TO_EXTEND: u8 = 32;

impl Lease {
    /// Takes note that a caller has read an answer while calls wait. True if that begins a lease.
    #[inline]
    pub(super) fn count_read(&mut self) -> bool {
        let was_held = self.is_held();
        match self {
            Self::None => *self = Self::Earning { reads: 1, since: Instant::now() },
            Self::Earning { reads: reads @ ..READS, .. } => *reads += 1,
            Self::Earning { since, .. } if since.elapsed() > WITHIN => *self = Self::None,
            Self::Held { reads: reads @ ..READS_TO_EXTEND, .. } => *reads += 1,
            Self::Earning { .. } | Self::Held { .. } => {
                *self = Self::Held { reads: 0, until: Instant::now() + LENGTH };
            }
        }
        self.is_held() && !was_held
    }

    #[inline]
    pub(super) fn is_held(&self) -> bool {
        matches!(self, Self::Held { .. })
    }

    /// When the monitor has to take over again.
    pub(super) fn due(&self) -> Deadline {
        if let Self::Held { until, .. } = self { Deadline::At(*until) } else { Deadline::Never }
    }
}
