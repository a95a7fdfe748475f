//! Whether a large blob goes to the other core through the caches, or past them.
//!
//! Between cores that share a cache, the way through it is twice as fast. Between cores that do
//! not, as on two chiplets, it is half as fast as going through memory. Which cores the two sides
//! are on can change at any time, so the writer measures.
#![allow(unsafe_code)]

use crate::sys::clock;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Route {
    #[default]
    Caches,
    Memory,
}

/// What one writer has measured.
#[derive(Debug, Default)]
pub(super) struct Router {
    /// Nanoseconds for each KiB of the latest blob that took each route; zero if none has.
    costs: [u64; 2],
    blobs: u32,
    /// The route of the blob that is being timed, and when it began.
    trip: Option<(Route, u64)>,
}

/// A smaller blob is mostly written before the reader's pace shows.
const SMALLEST: usize = 512 << 10;
/// At this cost the way through the caches cannot be beaten.
const CHEAP: u64 = 120;
/// Every so many blobs, one takes the route that was slower.
const RETRY_EVERY: u32 = 32;

impl Router {
    pub(super) fn begin(&mut self, len: usize) {
        self.trip = (len >= SMALLEST).then(|| (self.choose(), clock()));
    }

    pub(super) fn route(&self) -> Route {
        self.trip.map_or(Route::Caches, |(route, _)| route)
    }

    pub(super) fn end(&mut self, len: usize) {
        if let Some((route, began)) = self.trip.take() {
            self.costs[route as usize] = (clock() - began) / (len as u64 >> 10);
        }
    }

    fn choose(&mut self) -> Route {
        self.blobs = self.blobs.wrapping_add(1);
        let [caches, memory] = self.costs;
        // The first costs were measured on cold memory, so the other route is retried at the third blob already.
        let retry = self.blobs == 3 || self.blobs.is_multiple_of(RETRY_EVERY);
        let memory_wins = (memory < caches) != retry;
        if caches > CHEAP && memory_wins { Route::Memory } else { Route::Caches }
    }
}

impl Route {
    /// Copies `from` to `to`. A later store with `Release` publishes it, whatever the route.
    ///
    /// # Safety
    /// `to` must be valid for writing `from.len()` bytes that do not overlap `from`.
    #[inline]
    pub(super) unsafe fn copy(self, from: &[u8], to: *mut u8) {
        #[cfg(target_arch = "x86_64")]
        if self == Self::Memory && (to.addr() | from.len()).is_multiple_of(16) {
            use std::arch::x86_64::{_mm_loadu_si128, _mm_sfence, _mm_stream_si128};
            // SAFETY: the caller vouches for `to`, which is aligned. The fence orders these stores
            // as others are.
            return unsafe {
                for at in (0..from.len()).step_by(16) {
                    _mm_stream_si128(
                        to.add(at).cast(),
                        _mm_loadu_si128(from.as_ptr().add(at).cast()),
                    );
                }
                _mm_sfence();
            };
        }
        // SAFETY: the caller vouches for `to`.
        unsafe { to.copy_from_nonoverlapping(from.as_ptr(), from.len()) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_faster_route_is_taken_and_the_other_is_retried_unless_it_cannot_win() {
        for (costs, through_memory) in [([50, 10], 0), ([200, 100], 61), ([200, 300], 3)] {
            let mut router = Router { costs, ..Router::default() };
            assert_eq!(
                (0..64).filter(|_| router.choose() == Route::Memory).count(),
                through_memory
            );
        }
    }
}
