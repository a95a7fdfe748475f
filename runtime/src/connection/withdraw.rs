//! Takes back calls that a worker has been sent.

use super::{Call, Connection, Purpose, Serial, Slots};
use crate::wire::{Cancel, Withdrawal};
use std::time::Duration;

impl Connection {
    /// Withdraws the call with this serial number, if it has it. If that may have begun, and is
    /// cancelled, it has `grace` to return.
    pub(crate) fn withdraw(
        &mut self,
        serial: Serial,
        why: Withdrawal,
        grace: Option<Duration>,
        slots: &mut Slots,
    ) {
        let Some(index) = self.calls.find(serial) else { return };
        let (number, later) = (self.calls.answered() + index as u64 + 1, self.len() - index - 1);
        // A worker that is ending runs nothing more, and its exit is about to fail the call.
        if self.answers_count() && self.link.cancel(Cancel { number, later, why }) {
            self.on_withdrawn(index, why, slots);
        } else if why == Withdrawal::Cancelled {
            if index == 0 && self.waits_for_reader() {
                self.calls.restart_limit();
            }
            self.calls.cancel(index, grace);
        }
    }

    pub(super) fn on_withdrawn(&mut self, index: usize, why: Withdrawal, slots: &mut Slots) {
        if let Some(call @ Call { purpose: Purpose::Method(key), .. }) = self.calls.withdraw(index)
        {
            slots.resolve(key, Err(self.failure(&call, why.fault()).into()));
        }
    }

    /// Whether the call with this serial number is in flight here.
    pub(crate) fn has(&self, serial: Serial) -> bool {
        self.calls.find(serial).is_some()
    }

    /// As [`Self::has`], but false once the call may have begun.
    pub(crate) fn has_waiting(&self, serial: Serial) -> bool {
        self.calls.find(serial).is_some_and(|index| index > 0 || !self.has_begun())
    }

    /// Whether the worker may have begun the first call.
    pub(crate) fn has_begun(&self) -> bool {
        self.link.get().is_some_and(|link| link.has_begun(self.calls.answered() + 1))
    }
}
