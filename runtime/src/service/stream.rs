//! The stream of one call: its items, its credit, and who reads it.

use super::blockers::Blockers;
use super::items::ItemBuffer;
use crate::incident::Incident;
use crate::wire::{Packet, WINDOW};
use std::task::Waker;
use std::time::{Duration, Instant};

#[derive(Debug)]
pub(super) struct Stream {
    items: ItemBuffer,
    /// How far the worker may run ahead. Zero if it makes only the items that are asked for.
    window: u64,
    /// The weight of all items that have come.
    received: u64,
    /// The worker makes items until `received` reaches this.
    credit: u64,
    /// Whether the caller has yet to hear that the stream has opened.
    is_new: bool,
    /// Since when further items are dropped, because the reader has left or an item was lost.
    pub(super) unwanted_since: Option<Instant>,
    /// The error of a lost item. The stream ends with it, whatever the worker says.
    pub(super) loss: Option<Incident>,
    /// The thread or task that last asked for an item.
    pub(super) reader: Option<Party>,
    /// The calls that the reader has waited for.
    pub(super) blockers: Blockers,
    /// The weight that had been taken when the reader stopped, and the time of that. It is kept
    /// only while other calls wait behind the stream.
    stall: Option<(u64, Instant)>,
}

/// A thread or a task, as far as it can be told from others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Party(usize);

/// How many bytes a stream that runs ahead may buffer, for the sake of the calls behind it.
const MOST_BUFFERED: u64 = 64 << 20;

impl Stream {
    /// `window` is the credit that the worker says it has begun with.
    pub(super) fn new(window: u64) -> Self {
        let window = window.min(WINDOW);
        Self {
            items: ItemBuffer::default(),
            window,
            received: 0,
            credit: window,
            is_new: true,
            unwanted_since: None,
            loss: None,
            reader: None,
            blockers: Blockers::default(),
            stall: None,
        }
    }

    #[inline]
    pub(super) fn is_ready(&self) -> bool {
        self.is_new || !self.items.is_empty()
    }

    /// Whether its caller has yet to hear that it has opened.
    #[inline]
    pub(super) fn is_new(&self) -> bool {
        self.is_new
    }

    /// Takes note that its caller hears that it has opened, and gives the window.
    pub(super) fn announce(&mut self) -> u64 {
        self.is_new = false;
        self.window
    }

    /// Whether the worker makes no item until it gets more credit.
    #[inline]
    pub(super) fn is_out_of_credit(&self) -> bool {
        self.received >= self.credit
    }

    #[inline]
    pub(super) fn push(&mut self, item: &mut Packet) {
        self.received += item.item_weight();
        if self.unwanted_since.is_none() {
            self.items.push(item);
        }
    }

    /// Puts the oldest item in `packet`, which is empty. False if there is none, or the stream
    /// has yet to be announced.
    #[inline]
    pub(super) fn pop(&mut self, packet: &mut Packet) -> bool {
        !self.is_new && self.items.pop(packet)
    }

    /// Moves all items to `all`, which is empty.
    pub(super) fn pop_all(&mut self, all: &mut ItemBuffer) {
        std::mem::swap(&mut self.items, all);
    }

    /// Has the stream end with `loss`, after the items that have come.
    pub(super) fn cut(&mut self, loss: Incident) {
        self.unwanted_since.get_or_insert_with(Instant::now);
        self.loss.get_or_insert(loss);
    }

    /// Drops the items that have come, and all that follow.
    pub(super) fn discard(&mut self) {
        self.unwanted_since.get_or_insert_with(Instant::now);
        self.items = ItemBuffer::default();
    }

    /// The credit for the item that the reader asks for, if the worker makes none unasked.
    #[inline]
    pub(super) fn credit_for_ask(&self) -> Option<u64> {
        let is_due = self.window == 0 && !self.is_ready() && self.is_out_of_credit();
        is_due.then_some(self.received + 1)
    }

    /// The credit that keeps the worker a window ahead of the reader. It is given only once a
    /// quarter of the window has been taken, which is often enough to keep the worker busy.
    #[inline]
    pub(super) fn credit_for_taken(&self) -> Option<u64> {
        let credit = self.taken() + self.window;
        (self.window > 0 && credit > self.credit + self.window / 4).then_some(credit)
    }

    /// The credit that lets as much of the stream be buffered as may be. `None` if the stream has
    /// that credit already, or does not run ahead.
    pub(super) fn credit_for_spill(&self) -> Option<u64> {
        let credit = self.taken() + MOST_BUFFERED;
        (self.window > 0 && credit > self.credit).then_some(credit)
    }

    pub(super) fn set_credit(&mut self, credit: u64) {
        self.credit = credit;
    }

    /// Whether only the reader can make the stream go on.
    pub(super) fn is_full(&self) -> bool {
        self.is_out_of_credit() && self.credit_for_spill().is_none()
    }

    /// For how long the reader has taken nothing, although it could have. The time counts from the
    /// first call of this that saw it so.
    pub(super) fn stalled_for(&mut self, now: Instant) -> Duration {
        let taken = self.taken();
        let waits_for_worker = self.items.is_empty() && !self.is_out_of_credit();
        self.stall.take_if(|(before, _)| *before != taken || waits_for_worker);
        now.saturating_duration_since(self.stall.get_or_insert((taken, now)).1)
    }

    pub(super) fn end_stall(&mut self) {
        self.stall = None;
    }

    #[inline]
    fn taken(&self) -> u64 {
        self.received - self.items.weight
    }
}

impl Party {
    #[inline]
    pub(crate) fn this_thread() -> Self {
        thread_local! {
            static PLACE: u8 = const { 0 };
        }
        // The address of a thread-local tells threads apart, and cannot be that of a waker's data.
        Self(PLACE.with(|place| std::ptr::from_ref(place).addr()))
    }

    /// The task that `waker` wakes.
    #[inline]
    pub(crate) fn task(waker: &Waker) -> Self {
        Self(waker.data().addr())
    }
}
