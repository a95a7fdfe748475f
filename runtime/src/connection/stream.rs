//! The stream that a worker is sending: its window, and what happens when its reader stops.
//!
//! A worker takes no other call until its stream has ended. A reader that waits for such a call would
//! wait for itself. So once the reader has been idle for a while, the rest of the stream *spills*: it
//! is acknowledged as it comes, and kept.

use super::{Connection, ConnectionEvent, Key, Purpose, Slots};
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind};
use crate::wire::{Fault, Kind, WINDOW, Withdrawal};
use std::time::Duration;

pub(super) struct Flow {
    /// How many requests had been answered when the stream opened. It has ended once more are.
    request: Option<u64>,
    /// The slot of its items.
    key: Key,
    /// The weights of the items of all streams of this life.
    received: u64,
    acknowledged: u64,
    /// When it is to spill, while a call waits behind it.
    pub(super) spill_at: Deadline,
    is_spilling: bool,
}

const READER_PATIENCE: Duration = Duration::from_millis(100);
const MOST_BUFFERED: u64 = 64 << 20;

impl Flow {
    pub(super) const NONE: Self = Self {
        request: None,
        key: 0,
        received: 0,
        acknowledged: 0,
        spill_at: Deadline::Never,
        is_spilling: false,
    };
}

impl Connection {
    #[inline]
    pub(crate) fn is_streaming(&self) -> bool {
        self.flow.request == Some(self.calls.answered())
    }

    /// Whether the worker makes no item until the reader has taken some.
    pub(super) fn waits_for_reader(&self) -> bool {
        self.is_streaming()
            && self.flow.received - self.flow.acknowledged >= WINDOW
            && self.calls.first().is_some_and(|call| !call.is_cancelled)
    }

    /// Takes in the latest frame, which is part of a stream.
    #[inline(never)]
    pub(super) fn on_stream_frame(&mut self, slots: &mut Slots) -> Option<ConnectionEvent> {
        match (self.frame.kind, self.is_streaming()) {
            _ if !self.answers_count() => return None,
            (Kind::Item, true) => self.on_item(slots),
            (Kind::LostItem, true) => {
                self.cut_off(Fault::from_bytes(&self.frame.packet.bytes).into(), slots);
            }
            (Kind::Open, false) if self.open(slots) => {}
            _ => return Some(self.break_off("it streamed to a call that is no stream's")),
        }
        self.calls.restart_limit();
        self.frame.packet.clear();
        None
    }

    /// From now on the first call's outcome goes to the slot of its items. False if it has none.
    fn open(&mut self, slots: &mut Slots) -> bool {
        let Some(Purpose::Method(key)) = self.calls.first().map(|call| call.purpose) else {
            return false;
        };
        let Ok(earlier) = self.frame.packet.bytes[..].try_into() else { return false };
        let Some(key) = slots.open_stream(key) else { return false };
        // No life streams that much, and the bound keeps a damaged count from overflowing.
        let received = u64::from_le_bytes(earlier).min(u64::MAX / 2);
        let request = Some(self.calls.answered());
        self.flow = Flow { request, key, received, acknowledged: received, ..Flow::NONE };
        self.calls.redirect(key);
        if slots.is_abandoned(key) {
            self.cancel_stream(slots);
        }
        true
    }

    #[inline]
    fn on_item(&mut self, slots: &mut Slots) {
        self.flow.received += self.frame.packet.item_weight();
        if slots.buffered(self.flow.key) > MOST_BUFFERED {
            let cause = "a call waited behind the stream while its reader took nothing, and the \
                         rest of it is more than the 64 MiB that are buffered for that; read or drop \
                         the stream before the call, or make the call on another worker, as a pool with \
                         `max_queue(0)` does";
            return self.cut_off(Error::new(ErrorKind::TooLarge, cause), slots);
        }
        slots.push_item(self.flow.key, &mut self.frame.packet);
        if self.flow.is_spilling {
            self.acknowledge(self.flow.received);
        }
    }

    /// Ends the stream for its reader with `error`. What the worker still sends goes to no one.
    #[cold]
    fn cut_off(&mut self, error: Error, slots: &mut Slots) {
        if slots.is_abandoned(self.flow.key) {
            return;
        }
        let method = self.calls.first().expect("a stream has its call").method.name;
        let error =
            error.with_worker(self.name.clone()).with_method(method).with_may_have_run(true);
        slots.resolve(self.flow.key, Err(error.into()));
        self.flow.key = slots.open();
        slots.abandon(self.flow.key);
        self.calls.redirect(self.flow.key);
        self.cancel_stream(slots);
    }

    fn cancel_stream(&mut self, slots: &mut Slots) {
        let serial = self.calls.first().expect("a stream has its call").serial;
        self.withdraw(serial, Withdrawal::Cancelled, None, slots);
    }

    /// Takes note that the reader of the slot `key` has taken an item.
    #[inline]
    pub(crate) fn on_item_taken(&mut self, key: Key, slots: &Slots) {
        if self.is_streaming() && self.flow.key == key {
            (self.flow.spill_at, self.flow.is_spilling) = (Deadline::Never, false);
            self.acknowledge(self.flow.received - slots.buffered(key));
        }
    }

    /// It tells the worker only now and then, which is often enough to keep that busy.
    #[inline]
    fn acknowledge(&mut self, weight: u64) {
        if weight >= self.flow.acknowledged + WINDOW / 4 {
            if self.waits_for_reader() {
                self.calls.restart_limit();
            }
            self.flow.acknowledged = weight;
            self.link.acknowledge(weight);
        }
    }

    /// Lets the stream spill if it has held up a call for long enough: one that has been sent, or one
    /// that has not, for which this worker `is_wanted`.
    pub(crate) fn relieve_stream(&mut self, is_wanted: bool) {
        let holds_up = self.is_streaming() && (is_wanted || self.calls.has_any_behind());
        let flow = &mut self.flow;
        if !holds_up {
            (flow.spill_at, flow.is_spilling) = (Deadline::Never, false);
        } else if flow.spill_at.has_passed() {
            (flow.spill_at, flow.is_spilling) = (Deadline::Never, true);
            self.acknowledge(self.flow.received);
        } else if flow.spill_at == Deadline::Never && !flow.is_spilling {
            flow.spill_at = Deadline::after(READER_PATIENCE);
        }
    }

    /// True if [`Self::relieve_stream`] has nothing to do, unless a call is queued.
    #[inline]
    pub(super) fn is_stream_undisturbed(&self) -> bool {
        !self.is_streaming()
            || (self.len() == 1 && self.flow.spill_at == Deadline::Never && !self.flow.is_spilling)
    }
}
