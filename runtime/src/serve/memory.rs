//! Tells when a worker has grown past the size at which it is to be recycled.

use crate::sys::{Footprint, clock, paced};
use std::io;

pub(crate) struct MemoryGauge {
    footprint: Footprint,
    most: u64,
    /// When the footprint may be read again, in nanoseconds of [`clock`].
    due: u64,
}

/// The least time between two readings, in nanoseconds. A reading costs as much as dozens of small calls.
const EVERY: u64 = 1_000_000;

impl MemoryGauge {
    /// A worker calls it for itself before the constructor, which may give up access to files.
    pub(crate) fn of(pid: u32, most: u64) -> io::Result<Self> {
        Ok(Self { footprint: Footprint::of(pid)?, most, due: 0 })
    }

    pub(crate) fn is_oversize(&mut self) -> bool {
        let now = clock();
        if now < self.due {
            return false;
        }
        let (bytes, pause) = paced(|| self.footprint.bytes(self.most));
        self.due = now + EVERY.max(pause.as_nanos() as u64);
        bytes > self.most
    }
}
