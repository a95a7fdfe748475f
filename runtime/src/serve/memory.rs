//! Tells when a worker has grown past the size at which it is to be recycled.

use crate::sys::{Footprint, clock, paced};
use std::io;

pub(super) struct MemoryGauge {
    footprint: Footprint,
    most: u64,
    /// When it may be read again, in nanoseconds of [`clock`].
    due: u64,
}

/// A reading costs as much as dozens of small calls.
const EVERY: u64 = 1_000_000;

impl MemoryGauge {
    /// Call it before the constructor, which may give up access to files.
    pub(super) fn new(most: u64) -> io::Result<Self> {
        Ok(Self { footprint: Footprint::of(std::process::id())?, most, due: 0 })
    }

    pub(super) fn is_oversize(&mut self) -> bool {
        let now = clock();
        if now < self.due {
            return false;
        }
        let (bytes, pause) = paced(|| self.footprint.bytes(self.most));
        self.due = now + EVERY.max(pause.as_nanos() as u64);
        bytes > self.most
    }
}
