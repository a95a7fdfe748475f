//! What the holder of a ticket does with a locked service: it takes what is ready, asks for more,
//! or gives the call up.

use super::agenda::Chore;
use super::calls::Calls;
use super::record::{CallId, Callback, Errand, Outcome, Record, Stage, Waiter};
use super::stream::{Party, Stream};
use super::{Service, relief};
use crate::incident::Incident;
use crate::launch::{Heard, Peer, Port};
use crate::wait::Step;
use crate::wire::{Audience, CallNumber, CallingThread, Frame, HandleRequest, Packet};
use std::mem;

/// One call's record, in its locked service.
pub(super) struct Claim<'a> {
    pub(super) service: &'a mut Service,
    pub(super) id: CallId,
}

/// What a call has given. A value, an item or a callback's arguments are in a packet that is passed
/// beside this.
#[derive(Debug)]
pub(crate) enum Taken {
    /// The call is over, and its record is gone.
    End(Outcome),
    /// The call's stream has opened, and the worker may run ahead by this weight of items.
    Opened(u64),
    Item,
    /// The callback with this index is to be run, and to be answered for this audience.
    Callback(u16, Audience),
}

/// What becomes of a reply that follows a loss of state which the user has not heard of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum OnLoss {
    /// The caller gets the loss in place of the reply.
    Tell,
    /// The caller gets the reply. This is for calls that depend on no state, such as the items of a `map`.
    Ignore,
}

impl Claim<'_> {
    /// Pumps, and takes the next thing that the call has, if there is any.
    #[inline]
    pub(super) fn take(&mut self, packet: &mut Packet, on_loss: OnLoss) -> Step<Taken> {
        self.service.pump_for(self.id).map(|()| {
            let is_over = self.record().stream.is_none() && self.record().stage == Stage::Done;
            if is_over && self.service.news.is_empty() {
                Taken::End(self.service.calls.records.take(self.id, packet))
            } else if self.record().stream.as_mut().is_some_and(|stream| stream.pop(packet)) {
                self.give_credit(Stream::credit_for_taken);
                Taken::Item
            } else {
                self.take_with_care(packet, on_loss)
            }
        })
    }

    /// The rest of [`Self::take`]: a callback, the opening or the end of a stream, or an outcome
    /// that may have to give way to the news of a loss.
    #[inline(never)]
    fn take_with_care(&mut self, packet: &mut Packet, on_loss: OnLoss) -> Taken {
        let Record { stage, history, packet: arguments, .. } =
            &mut self.service.calls.records[self.id];
        if let (Stage::Sent { life, .. }, Callback::Asked(index)) = (*stage, history.callback) {
            history.callback = Callback::Running;
            mem::swap(packet, arguments);
            return Taken::Callback(index, self.service.lives[life].audience);
        }
        // A stream that its caller has begun to read is never replaced by the news.
        let is_first_word = self.record().stream.as_ref().is_none_or(|stream| stream.is_new());
        if let Some(loss) = self.news().filter(|_| is_first_word && on_loss == OnLoss::Tell) {
            // The reply's own failure, if it has one, is left to `watch`.
            drop(self.abandon());
            return Taken::End(Err(loss));
        }
        if let Some(stream) = self.record().stream.as_mut().filter(|stream| stream.is_new()) {
            return Taken::Opened(stream.announce());
        }
        self.record().stream = None;
        Taken::End(self.service.calls.records.take(self.id, packet))
    }

    /// The untold loss that takes the place of the call's outcome, if that outcome comes from fresh
    /// state.
    fn news(&mut self) -> Option<Incident> {
        let record = &self.service.calls.records[self.id];
        // A failure is a reply from fresh state too, if the method may have run and the worker has
        // lived on.
        let is_reply = match &record.failure {
            _ if matches!(record.errand, Errand::Wait) => false,
            Some(failure) if record.stream.is_none() => {
                failure.error.may_have_run() && !failure.error.state_lost()
            }
            _ => true,
        };
        let loss = self.service.news.in_place_of(record.serial).filter(|_| is_reply)?;
        Some(loss.reworded(|error| error.in_place_of_reply(record.method.name)))
    }

    /// Sends `frame` as the answer to the callback that was taken last, unless the call has ended since.
    pub(super) fn answer_callback(&mut self, frame: &mut Frame) {
        let Service { calls, lives, callback_waits, .. } = &mut *self.service;
        let Record { stage, terms, history, .. } = calls.records[self.id];
        if let Some(thread) = terms.calls_back {
            callback_waits.clear(thread);
        }
        if let (Stage::Sent { life, .. }, Callback::Running) = (stage, history.callback) {
            lives[life].sent_call(self.id, &mut calls.records).answer_callback(frame);
        }
    }

    /// Takes note that `thread` waits for the call in the midst of a callback. If the call has gone
    /// to the owner of a passed proxy, only that owner can find a deadlock, and this gives the
    /// request that tells it.
    pub(super) fn wait_in_callback(&mut self, thread: CallingThread) -> Option<HandleRequest> {
        let Record { stage, serial, .. } = *self.record();
        match stage {
            Stage::Sent { life, number } if self.service.lives[life].peer() == Peer::Owner => {
                return Some(HandleRequest::CallbackWaits { thread, call: number });
            }
            _ => self.service.callback_waits.set(thread, (self.id, serial)),
        }
        self.service.calls.records.agenda.mark(Chore::Queue);
        None
    }

    /// Takes note that `reader` asks for the next item. A stream that makes items only on demand
    /// gets the credit for one.
    #[inline]
    pub(super) fn ask(&mut self, reader: Option<Party>) {
        if let Some(stream) = &mut self.record().stream {
            stream.reader = reader;
        }
        self.give_credit(Stream::credit_for_ask);
    }

    /// Moves all items that have come to `all`, which is empty.
    pub(super) fn take_items(&mut self, all: &mut super::ItemBuffer) {
        self.service.pump();
        self.service.calls.stream(self.id).pop_all(all);
        self.give_credit(Stream::credit_for_taken);
    }

    /// Sends the stream the credit that `due` gives, if it gives any.
    #[inline]
    fn give_credit(&mut self, due: impl FnOnce(&Stream) -> Option<u64>) {
        let Record { stage, stream: Some(stream), .. } = self.record() else { return };
        if let (Stage::Sent { life, .. }, Some(credit)) = (*stage, due(stream)) {
            self.service.lives[life]
                .sent_call(self.id, &mut self.service.calls.records)
                .credit(credit);
        }
    }

    /// Takes note that `party` is about to wait for the call, and so will not read its streams
    /// meanwhile. For the streams of a passed proxy, this gives the requests that tell their owner.
    pub(super) fn note_waiter(&mut self, party: Party) -> Vec<HandleRequest> {
        if !self.service.may_stream {
            return Vec::new();
        }
        let Service { calls, lives, .. } = &*self.service;
        let mut streams = relief::read_by(party, self.id, calls, lives);
        streams.retain(|stream| self.wait_as_reader_of(*stream));
        let Service { calls, lives, .. } = &*self.service;
        let number_at_owner = |id: CallId| match calls.records[id].stage {
            Stage::Sent { life, number } if lives[life].peer() == Peer::Owner => Some(number),
            _ => None,
        };
        let request = |stream| {
            let stream = number_at_owner(stream)?;
            Some(HandleRequest::ReaderWaits { stream, call: number_at_owner(self.id)? })
        };
        streams.into_iter().filter_map(request).collect()
    }

    /// Takes note that the reader of the call `stream` waits for this one. False if that was known.
    pub(super) fn wait_as_reader_of(&mut self, stream: CallId) -> bool {
        let calls = &mut self.service.calls;
        let is_new = calls.records[stream].stream.is_some()
            && calls.with_blockers(stream, |blockers, records| blockers.add(self.id, records));
        if is_new {
            calls.records.agenda.mark(Chore::Queue);
        }
        is_new
    }

    /// Takes note that the caller has left. Gives the call's waiter, to be dropped outside the lock.
    pub(super) fn abandon(&mut self) -> Option<Waiter> {
        let id = self.id;
        if self.record().stream.is_some() {
            self.service.cancel(id);
        }
        let Service { calls: Calls { records, .. }, lives, .. } = &mut *self.service;
        let waiter = records.abandon(id);
        let Some(Stage::Sent { life, .. }) = records.stage_of(id) else { return waiter };
        if lives[life].peer() == Peer::Owner {
            lives[life].sent_call(id, records).leave_to_owner();
        } else if records[id].terms.calls_back.is_some() {
            // Nobody will run its callbacks now, so the monitor has to read and refuse them.
            records.agenda.touch(life);
            if records[id].history.callback != Callback::None {
                lives[life].sent_call(id, records).unwind();
            }
        }
        waiter
    }

    #[inline]
    pub(super) fn record(&mut self) -> &mut Record {
        &mut self.service.calls.records[self.id]
    }
}

/// Tells the owner of a passed proxy that the user has heard of the failure of the call with this number.
pub(super) fn tell_owner_heard(service: &mut Service, number: CallNumber) {
    if let Some(life) = service.lives.owner() {
        life.link.release(number, Heard::Yes);
        service.calls.records.agenda.touch(life.id);
    }
}
