//! The state that a worker has saved, and the answer that waits for the next.

use super::{Call, Connection, ConnectionEvent, Purpose, Slots};
use crate::wait::Step;
use crate::wire::{Frame, Kind, Method, Packet};
use std::mem;

#[derive(Default)]
pub(super) struct SavedState {
    /// Whether the worker's type saves its state at all.
    is_expected: bool,
    /// The arguments for `restore`. `None` if there has been no save, or it is not to be restored.
    pub(super) latest: Option<Packet>,
    /// False once a call may have changed the worker since.
    pub(super) is_current: bool,
    /// Whether the next life is to start afresh.
    is_discarded: bool,
    /// How many saves this life has sent.
    count: u64,
    /// The answer to the first call, if its kind is a held one.
    pub(super) held: Frame,
}

impl SavedState {
    pub(super) fn new(is_expected: bool) -> Self {
        Self { is_expected, ..Self::default() }
    }
}

impl Connection {
    /// Puts the latest frame aside until the state has come.
    #[inline]
    pub(super) fn hold_answer(&mut self) {
        mem::swap(&mut self.saved.held, &mut self.frame);
    }

    /// Keeps the state in the latest frame, and hands out the answer that has waited for it.
    #[inline(never)]
    pub(super) fn on_saved(&mut self, slots: &mut Slots) -> Step<ConnectionEvent> {
        if !self.answers_count() {
            return Step::Moved;
        } else if !self.is_saving() || !self.saved.is_expected {
            return Step::Done(self.break_off("it sent a state out of turn"));
        }
        let SavedState { latest, is_discarded, count, held, .. } = &mut self.saved;
        if !*is_discarded {
            mem::swap(latest.get_or_insert_default(), &mut self.frame.packet);
        }
        *count += 1;
        self.frame.packet.clear();
        let is_reply = mem::take(&mut held.kind) == Kind::HeldReply;
        let event = match self.calls.first() {
            Some(&Call { purpose: Purpose::Method(key), method, .. }) if is_reply => {
                self.calls.pop();
                self.completed += u64::from(method.id != Method::SAVE);
                slots.reply(key, &mut held.packet);
                Some(ConnectionEvent::Answered)
            }
            _ => {
                let kind = if is_reply { Kind::Reply } else { Kind::Failure };
                self.frame = Frame::new(kind, mem::take(&mut held.packet));
                self.on_other_frame(slots)
            }
        };
        self.saved.is_current = true;
        event.map_or(Step::Moved, Step::Done)
    }

    /// Whether the worker has run the first call, and is saving its state after it.
    #[inline]
    pub(super) fn is_saving(&self) -> bool {
        self.saved.held.kind.is_held()
    }

    /// Has this life keep `state`, which it is about to be restored to.
    pub(crate) fn inherit_state(&mut self, state: Packet) {
        (self.saved.latest, self.saved.is_current) = (Some(state), true);
    }

    /// Has this life leave no state to the next.
    pub(crate) fn discard_state(&mut self) {
        (self.saved.latest, self.saved.is_discarded) = (None, true);
    }

    pub(crate) fn take_state(&mut self) -> Option<Packet> {
        self.saved.latest.take()
    }

    pub(crate) fn has_state(&self) -> bool {
        self.saved.latest.is_some()
    }

    /// Whether it has the state that the worker was in when it gave its latest answer.
    #[inline]
    pub(crate) fn is_saved(&self) -> bool {
        self.saved.is_current && self.saved.latest.is_some()
    }

    #[inline]
    pub(crate) fn saves(&self) -> u64 {
        self.saved.count
    }
}
