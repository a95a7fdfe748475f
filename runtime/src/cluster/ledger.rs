//! What members note in shared memory: how often they have begun, and when their trouble did.
//!
//! A member that panics or exits closes its sockets before the parent hears of it, so a peer that
//! fails over the lost connection is often heard of first. The times tell which was the cause.

use crate::data::Atomics;
use crate::error::Result;
use crate::sys::{self, startup};
use serde::{Deserialize, Serialize};
use std::panic;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// Two words for each place.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Ledger(Atomics);

/// Trouble that follows other trouble within so many nanoseconds is part of it, as when one
/// thread's panic fails the thread that joins it. Older trouble was got over.
const ONE_EPISODE: u64 = 1_000_000_000;

/// The ledger and the place of the member that this process is.
static OWN: OnceLock<(Ledger, usize)> = OnceLock::new();

impl Ledger {
    pub(super) fn new(members: usize) -> Result<Self> {
        Atomics::zeroed(2 * members).map(Self)
    }

    /// Enters this process as the member at `place`. Gives how many were entered there before.
    pub(super) fn enter(self, place: usize) -> u32 {
        let earlier = self.0[2 * place].fetch_add(1, SeqCst);
        self.trouble(place).store(0, SeqCst);
        OWN.get_or_init(|| (self, place));
        startup::at_exit(note_trouble);
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            note_trouble();
            previous(info);
        }));
        earlier.try_into().unwrap_or(u32::MAX)
    }

    /// When the member began to panic or to exit, on the clock of [`sys::clock`].
    pub(super) fn trouble_began(&self, place: usize) -> Option<u64> {
        Some(self.trouble(place).load(SeqCst)).filter(|time| *time != 0)
    }

    fn trouble(&self, place: usize) -> &AtomicU64 {
        &self.0[2 * place + 1]
    }
}

extern "C" fn note_trouble() {
    let (Some((ledger, place)), now) = (OWN.get(), sys::clock()) else { return };
    if ledger.trouble_began(*place).is_none_or(|then| now.abs_diff(then) > ONE_EPISODE) {
        ledger.trouble(*place).store(now, SeqCst);
    }
}
