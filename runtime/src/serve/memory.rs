//! Tells when a worker has grown past the size at which it is to be recycled.

use crate::sys::{Resident, clock};
use std::io;

pub(super) struct MemoryGauge {
    resident: Resident,
    most: u64,
    /// When it may be read again, in nanoseconds of [`clock`].
    due: u64,
}

/// A reading costs as much as several small calls.
const EVERY: u64 = 1_000_000;

impl MemoryGauge {
    /// Call it before the constructor, which may give up access to files.
    pub(super) fn new(most: u64) -> io::Result<Self> {
        Ok(Self { resident: Resident::open()?, most, due: 0 })
    }

    pub(super) fn is_oversize(&mut self) -> bool {
        let now = clock();
        if now < self.due {
            return false;
        }
        self.due = now + EVERY;
        self.resident.bytes() > self.most
    }
}
