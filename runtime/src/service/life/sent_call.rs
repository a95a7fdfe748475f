//! What a caller can still say about a call after it has been sent: a cancel, a stream's credit, or
//! the answer to a callback.

use super::Life;
use crate::error::ErrorKind;
use crate::launch::{Heard, Port};
use crate::service::record::{CallId, Callback, Record, Stage};
use crate::service::records::Records;
use crate::wire::{CallNumber, Fault, Frame, Kind, Withdrawal};
use std::mem;
use std::time::Duration;

/// One call, with the life that it was sent to. If the call has ended since, nothing is sent.
///
/// These frames carry the call's own number, so they add no flight.
pub(in crate::service) struct SentCall<'a> {
    pub(super) id: CallId,
    pub(super) life: &'a mut Life,
    pub(super) records: &'a mut Records,
}

impl SentCall<'_> {
    /// Takes the call back, if the worker has not begun it. A cancelled call that may have begun
    /// goes on, and has `grace` to return.
    pub(in crate::service) fn withdraw(self, why: Withdrawal, grace: Option<Duration>) {
        let Some(number) = self.number() else { return };
        let Self { id, life, records } = self;
        let Some(index) = life.flights.find(number) else { return };
        let is_cancel = why == Withdrawal::Cancelled;
        // A remote worker's host answers later, and must not be asked again meanwhile.
        if !is_cancel && mem::replace(&mut records[id].history.was_refused, true) {
            return;
        }
        records.agenda.touch(life.id);
        // A life that has failed runs nothing more, and its exit is about to settle the call.
        if life.health.answers_count && life.link.cancel(number, why) {
            return life.on_withdrawn(index, why, records);
        }

        // The call may be running, which only a first cancel has any effect on.
        let record = &mut records[id];
        if !is_cancel || mem::replace(&mut record.history.is_cancelled, true) {
            return;
        }
        // The clock of a stream was stopped while it waited for its reader. Now it has to end in time.
        if record.stream.as_ref().is_some_and(|stream| stream.is_out_of_credit()) {
            life.flights.time_next_item();
        }
        if let Some(grace) = grace {
            life.flights.limit_to(index, grace);
        }
    }

    /// Lets the call's stream go on, until the weight of all its items reaches `credit`.
    pub(in crate::service) fn credit(self, credit: u64) {
        let Self { id, life, records } = self;
        let Record { stage: Stage::Sent { number, .. }, stream: Some(stream), .. } =
            &mut records[id]
        else {
            return;
        };
        // The clock was stopped when the credit ran out.
        if stream.is_out_of_credit() {
            match stream.unwanted_since {
                Some(since) => life.flights.time_unwanted_item(since),
                None => life.flights.time_next_item(),
            }
        }
        stream.set_credit(credit);
        life.link.credit(*number, credit);
        if life.needs_attention() || life.link.unsent() > 0 {
            records.agenda.touch(life.id);
        }
    }

    /// Sends `frame` as the answer to the callback that the call has asked for.
    pub(in crate::service) fn answer_callback(self, frame: &mut Frame) {
        let Self { id, life, records } = self;
        let record = &mut records[id];
        record.history.callback = Callback::None;
        let Stage::Sent { number, .. } = record.stage else { return };
        if life.health.is_sound {
            frame.call = number;
            life.flights.resume();
            if life.link.send(frame) > 0 || life.needs_attention() {
                records.agenda.touch(life.id);
            }
        }
    }

    /// Answers the callback of a call whose caller has left, with a failure that unwinds the method.
    #[cold]
    pub(in crate::service) fn unwind(self) {
        self.records[self.id].packet.clear();
        let fault = Fault::new(ErrorKind::Stopped, "its caller is gone");
        self.answer_callback(&mut fault.stand_in_for(Kind::Return));
    }

    /// Forgets an abandoned call through a passed proxy. The owner keeps any failure of it for
    /// `watch`, so its answer need not be read here.
    pub(in crate::service) fn leave_to_owner(self) {
        let Some(number) = self.number() else { return };
        let Self { id, life, records } = self;
        life.link.release(number, Heard::No);
        life.streams.retain(|streaming| *streaming != id);
        if let Some(index) = life.flights.find(number) {
            life.flights.remove(index);
        }
        records.agenda.touch(life.id);
        records.resolve(id, Ok(()));
    }

    /// The number by which the link knows the call. `None` once the call has ended.
    fn number(&self) -> Option<CallNumber> {
        match self.records[self.id].stage {
            Stage::Sent { number, .. } => Some(number),
            _ => None,
        }
    }
}
