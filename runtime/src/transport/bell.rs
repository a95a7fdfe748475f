//! The caller's flag: how a worker gets the attention of a sleeping thread or of the monitor.

use super::flag::{Flag, SLEEPING};
use super::{Region, patience};
use crate::deadline::Deadline;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// One thread at a time may sleep on the bell. It then reads its reply itself, which saves the
/// wake-up of a thread in between. For everyone else the monitor listens, by way of a doorbell.
#[derive(Debug)]
pub(crate) struct Bell {
    region: Region,
    seat_taken: AtomicBool,
}

/// What the monitor is to hear of.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Interest {
    /// The next answer.
    pub(crate) answer: bool,
    /// The worker running out of requests, while more wait to be written.
    pub(crate) hunger: bool,
}

pub(super) const ANSWER: u32 = 2;
pub(super) const HUNGER: u32 = 4;

/// The right to sleep on a [`Bell`]. Look for replies after taking it, and again after dropping it.
#[derive(Debug)]
pub(crate) struct Seat {
    bell: Arc<Bell>,
    seen: u32,
}

impl Bell {
    pub(crate) fn new(region: Region) -> Arc<Self> {
        Arc::new(Self { region, seat_taken: AtomicBool::new(false) })
    }

    /// Has the worker ring the doorbell once for each thing of `interest`. True if that is news to
    /// it, and so what it has done until now must be looked for.
    pub(crate) fn listen(&self, interest: Interest) -> bool {
        let bits = (u32::from(interest.answer) * ANSWER) | (u32::from(interest.hunger) * HUNGER);
        let news = self.region.caller_flag.get() & bits != bits;
        if news {
            self.region.caller_flag.raise(bits);
        }
        news
    }

    pub(crate) fn take_seat(self: &Arc<Self>) -> Option<Seat> {
        if self.seat_taken.swap(true, SeqCst) {
            return None;
        }
        patience::share_ban(&self.region.yield_ban);
        Some(Seat { bell: self.clone(), seen: self.region.caller_flag.raise(SLEEPING) })
    }

    /// Wakes the thread in the seat, if there is one.
    pub(crate) fn interrupt(&self) {
        if self.seat_taken.load(SeqCst) {
            self.region.caller_flag.interrupt();
        }
    }

    /// Announces an answer as a worker does. True if the monitor has to be told.
    #[cfg(feature = "net")]
    pub(crate) fn ring(&self) -> bool {
        self.region.caller_flag.notify(SLEEPING | ANSWER) & ANSWER != 0
    }
}

impl Interest {
    /// Whether it has anything that `other` has not.
    #[inline]
    pub(crate) fn exceeds(self, other: Self) -> bool {
        (self.answer && !other.answer) || (self.hunger && !other.hunger)
    }
}

impl Seat {
    pub(crate) fn bell(&self) -> &Arc<Bell> {
        &self.bell
    }

    pub(crate) fn sleep(&self, deadline: Deadline) {
        self.bell.region.caller_flag.sleep(self.seen, deadline.left());
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.bell.region.caller_flag.lower(SLEEPING);
        self.bell.seat_taken.store(false, SeqCst);
    }
}
