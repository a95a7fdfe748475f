//! What the holder of a ticket does with a locked service: it takes what is ready, or gets ready to wait.

use super::agenda::Chore;
use super::keeper::LifeId;
use super::record::{CallId, Callback, Errand, Outcome, Reading, Record, Stage, Waiter};
use super::stream::{Party, Stream};
use super::{Awaits, Service, relief};
use crate::incident::Incident;
use crate::launch::Peer;
use crate::transport::WaitPermit;
use crate::wait::Step;
use crate::wire::{Audience, CallingThread, Frame, HandleRequest, Packet};
use std::mem;

/// One call's record, in its locked service.
pub(super) struct Claim<'a> {
    pub(super) service: &'a mut Service,
    pub(super) id: CallId,
}

/// What a call has given. A value or an item is in a packet that is passed beside this.
#[derive(Debug)]
pub(crate) enum Taken {
    /// Its outcome. Its record is gone.
    End(Outcome),
    /// Its stream has opened, and may run ahead by this much.
    Opened(u64),
    Item,
    /// The callback with this index is to be run, and to be answered for this audience.
    Callback(u16, Audience),
}

/// Whether a reply gives way to the news of an earlier loss.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum OnLoss {
    Tell,
    /// The reply depends on no state, as an item of a `map` does not.
    Ignore,
}

/// Where a thread sleeps for a call.
pub(super) struct Bed {
    pub(super) permit: WaitPermit,
    /// The life whose signal the permit is for, and which so wakes the thread directly.
    life: Option<LifeId>,
    pub(super) reading: Reading,
}

impl Bed {
    /// Gives the permit back. A worker that has found a sleeper has left its link to that thread, and has
    /// neither told the monitor nor kept its subscription. True if data moved.
    pub(super) fn leave(self, service: &mut Service) -> bool {
        drop(self.permit);
        let life = self.life.and_then(|life| service.lives.get(life));
        if let Some(life) = life.filter(|life| life.needs_attention()) {
            service.calls.records.agenda.touch(life.id);
        }
        service.pump()
    }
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

    #[inline(never)]
    fn take_with_care(&mut self, packet: &mut Packet, on_loss: OnLoss) -> Taken {
        let Record { stage, history, packet: arguments, .. } =
            &mut self.service.calls.records[self.id];
        if let (Stage::Sent { life, .. }, Callback::Asked(index)) = (*stage, history.callback) {
            history.callback = Callback::Running;
            mem::swap(packet, arguments);
            return Taken::Callback(index, self.service.lives[life].audience);
        }
        let is_first_word = self.record().stream.as_ref().is_none_or(|stream| stream.is_new());
        if let Some(loss) = self.news().filter(|_| is_first_word && on_loss == OnLoss::Tell) {
            // The reply's own failure, if it has one, is left to `watch`.
            drop(self.service.abandon(self.id));
            return Taken::End(Err(loss));
        }
        if let Some(stream) = self.record().stream.as_mut().filter(|stream| stream.is_new()) {
            return Taken::Opened(stream.announce());
        }
        self.record().stream = None;
        Taken::End(self.service.calls.records.take(self.id, packet))
    }

    /// The untold loss that takes the place of what the call has, if that comes from fresh state.
    fn news(&mut self) -> Option<Incident> {
        let record = &self.service.calls.records[self.id];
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
            lives[life].answer_callback(self.id, frame, &mut calls.records);
        }
    }

    /// Takes note that `thread` waits for the call in the midst of a callback. If the call has gone to an
    /// owner, this gives what that has to be told.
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

    /// Takes note that `reader` asks for the next item, and lets the stream go on as far as that calls for.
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

    #[inline]
    fn give_credit(&mut self, due: impl FnOnce(&Stream) -> Option<u64>) {
        let Record { stage, stream: Some(stream), .. } = self.record() else { return };
        if let (Stage::Sent { life, .. }, Some(credit)) = (*stage, due(stream)) {
            self.service.lives[life].credit(self.id, credit, &mut self.service.calls.records);
        }
    }

    /// Takes note that `party` is about to wait for the call. If that is the reader of streams whose
    /// owner is another process, this gives what the owner has to be told.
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

    /// The best signal to sleep on: that of the life which has the call, or is the only one to get it.
    pub(super) fn bed(&mut self) -> Bed {
        let (life, reading) = match self.record().stage {
            Stage::Sent { life, .. } => (self.service.lives.get(life), Reading::ByCallers),
            _ => (self.service.lives.only(), Reading::ByMonitor),
        };
        match life.and_then(|life| life.link.signal()?.try_permit()) {
            Some(permit) => Bed { permit, life: life.map(|life| life.id), reading },
            None => Bed { permit: WaitPermit::detached(), life: None, reading: Reading::ByMonitor },
        }
    }

    /// Has `sleeper` woken when the call is ready, and the monitor read what it will not.
    pub(super) fn add_sleeper(&mut self, sleeper: Waiter, awaits: Awaits) {
        self.service.end_lease();
        let Service { calls, lives, .. } = &mut *self.service;
        calls.records.add_sleeper(self.id, sleeper);
        if awaits == Awaits::AnyCall {
            for life in lives.iter().filter(|life| life.has_flights()) {
                calls.records.agenda.touch(life.id);
            }
        }
    }

    #[inline]
    pub(super) fn record(&mut self) -> &mut Record {
        &mut self.service.calls.records[self.id]
    }
}
