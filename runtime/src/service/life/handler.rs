//! Acts on what has passed a life's gate: it hands out replies, items and failures.

use super::Life;
use super::flights::{Flight, Purpose};
use super::gate::{Inbound, Value};
use super::health::Failure;
use crate::error::{Error, ErrorKind};
use crate::incident::Incident;
use crate::launch::Port;
use crate::serve::OnPanic;
use crate::service::record::Callback;
use crate::service::records::Records;
use crate::service::saved::Saved;
use crate::service::stream::Stream;
use crate::service::{CallId, Errand, Outcome};
use crate::wait::Step;
use crate::wire::{CallNumber, Fault, Frame, Kind, Method, Object, Packet, WholeError};
use std::mem;

/// Reads the frames of one life.
pub(in crate::service) struct Handler<'a> {
    pub(in crate::service) life: &'a mut Life,
    pub(in crate::service) records: &'a mut Records,
    pub(in crate::service) saved: &'a mut Saved,
}

/// What a frame means beyond its own call.
#[derive(Debug)]
pub(in crate::service) enum LifeEvent {
    /// The requests of its start have been answered.
    Started,
    /// A save that no caller waits for has ended.
    Saved(Outcome),
    /// A stream has opened.
    Opened,
    /// Nobody can use the rest of this call's stream.
    Unwanted(CallId),
    /// It has failed, or has grown too large.
    Changed,
}

/// What has come for a direct call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::service) enum Unlisted {
    Replied,
    /// A part of a long frame.
    Moved,
    /// A frame that has to go to [`Handler::on_frame`], once the call is listed.
    OtherFrame,
}

/// How far the worker had got with a request when it answered.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Running,
    /// The method was over, and the worker had gone on to save its state.
    Saving,
}

impl Handler<'_> {
    /// Moves some data each way, and acts on a frame if a whole one has come.
    #[inline]
    pub(in crate::service) fn receive(&mut self) -> Step<LifeEvent> {
        match self.life.link.receive(&mut self.life.frame) {
            Step::Done(()) => {}
            Step::Moved => return Step::Moved,
            Step::Idle => return Step::Idle,
        }
        if let Some(&Flight { number, purpose: Purpose::Call(id), method, .. }) =
            self.life.flights.first()
            && self.life.health.answers_count
        {
            if self.records[id].terms.streams {
                return self.on_streams_frame(id, number);
            }
            match self.take_value(number, method) {
                Value::Reply | Value::ReplyAndState | Value::ReplyWithObjects => {
                    self.life.flights.remove(0);
                    self.records.reply(id, &mut self.life.frame.packet);
                    return Step::Moved;
                }
                Value::Held => return Step::Moved,
                Value::Other => {}
            }
        }
        self.on_frame().map_or(Step::Moved, Step::Done)
    }

    /// Acts on the latest frame, while the first call is a stream's. Nearly always it is an item of that.
    #[inline(never)]
    fn on_streams_frame(&mut self, id: CallId, number: CallNumber) -> Step<LifeEvent> {
        if !self.life.gate.is_item_of(&self.life.frame, number, &self.records[id]) {
            return self.on_frame().map_or(Step::Moved, Step::Done);
        }
        self.on_item(id);
        self.life.frame.packet.clear();
        Step::Moved
    }

    /// One look for the reply to a direct call of `method`. `None` if there is nothing new.
    #[inline(always)]
    pub(in crate::service) fn receive_unlisted(
        &mut self,
        method: &Method,
        reply: &mut Packet,
    ) -> Option<Unlisted> {
        loop {
            match self.life.link.receive(&mut self.life.frame) {
                Step::Idle => return None,
                Step::Moved => return Some(Unlisted::Moved),
                Step::Done(()) => match self.take_value(self.life.flights.next_number(), method) {
                    Value::Reply | Value::ReplyAndState | Value::ReplyWithObjects => break,
                    Value::Held => {}
                    Value::Other => return Some(Unlisted::OtherFrame),
                },
            }
        }
        self.life.flights.skip();
        mem::swap(reply, &mut self.life.frame.packet);
        Some(Unlisted::Replied)
    }

    /// Takes the latest frame as the value of the first call, or as a part of that, if it is either.
    #[inline(always)]
    fn take_value(&mut self, number: CallNumber, method: &Method) -> Value {
        let Life { frame, gate, .. } = &mut *self.life;
        let value = gate.pass_value(frame, number);
        match value {
            Value::Reply => self.saved.on_call(method),
            Value::ReplyAndState => self.saved.keep(&mut gate.held_packet),
            Value::ReplyWithObjects => {
                self.import();
                self.saved.on_call(method);
            }
            Value::Held | Value::Other => return value,
        }
        self.life.door.completed += u64::from(method.id != Method::SAVE);
        value
    }

    /// Puts the objects in the latest frame that were announced for it, if any were.
    #[inline(never)]
    fn import(&mut self) {
        let Life { frame, gate, imports, alarm, .. } = &mut *self.life;
        if let Some(exports) = gate.take_exports(frame)
            && !imports.attach(exports, frame, self.records.serial)
        {
            alarm.watch.fire();
        }
    }

    /// Acts on the latest frame, whatever it is.
    #[inline(never)]
    pub(in crate::service) fn on_frame(&mut self) -> Option<LifeEvent> {
        self.import();
        let Life { frame, gate, flights, health, .. } = &mut *self.life;
        let event = match gate.pass(frame, flights, self.records) {
            Ok(Inbound::Log) => self.log(),
            _ if !health.answers_count => None,
            Ok(message) => self.on_message(message),
            Err(violation) => {
                self.fail(Failure::Broken(self.life.error(ErrorKind::Protocol, violation)))
            }
        };
        self.life.frame.packet.clear();
        event
    }

    fn on_message(&mut self, message: Inbound) -> Option<LifeEvent> {
        match message {
            Inbound::Answer(index) => {
                let phase = if self.life.gate.drop_held() { Phase::Saving } else { Phase::Running };
                self.on_answer(index, phase)
            }
            Inbound::Saved => self.on_saved(),
            Inbound::Open(id, window) => Some(self.on_open(id, window)),
            Inbound::Item(id) => {
                self.on_item(id);
                None
            }
            Inbound::LostItem(id) => Some(self.on_lost_item(id)),
            Inbound::Callback(id) => {
                self.on_callback(id);
                None
            }
            Inbound::Withdrawn(index, why) => {
                self.life.on_withdrawn(index, why, self.records);
                None
            }
            Inbound::Oversize => {
                self.life.is_oversize = true;
                Some(LifeEvent::Changed)
            }
            Inbound::Log | Inbound::Nothing => None,
        }
    }

    fn log(&mut self) -> Option<LifeEvent> {
        let running = self.life.flights.first().and_then(Flight::call);
        let span = running.and_then(|id| self.records[id].span.clone());
        self.life.transcript.as_ref()?.console.log(&self.life.frame.packet.bytes, span);
        None
    }

    /// Keeps the state, and hands out the answer that has waited for it.
    fn on_saved(&mut self) -> Option<LifeEvent> {
        let event = self.on_answer(0, Phase::Saving);
        if self.life.health.answers_count {
            self.saved.keep(&mut self.life.gate.held_packet);
        }
        event
    }

    /// The latest frame answers the request at `index`.
    fn on_answer(&mut self, index: usize, phase: Phase) -> Option<LifeEvent> {
        let flight = *self.life.flights.get(index);
        let outcome = self.outcome(&flight);
        if let Err(failure) = &outcome
            && let Some(failure) = self.as_fatal(&flight, &failure.error, phase)
        {
            return self.fail(failure);
        }
        self.life.flights.remove(index);
        match flight.purpose {
            Purpose::Call(id) => self.end_call(id, outcome),
            Purpose::Start => return self.life.own.on_start_answer().then_some(LifeEvent::Started),
            Purpose::Save => return Some(LifeEvent::Saved(outcome)),
            Purpose::Stop => self.life.health.dropped = Some(outcome.map_err(Incident::into_error)),
            Purpose::Withdrawn | Purpose::Hole => {}
        }
        None
    }

    fn outcome(&self, flight: &Flight) -> Outcome {
        let Frame { kind, packet, .. } = &self.life.frame;
        match kind {
            Kind::Reply => Ok(()),
            Kind::Error => {
                let error = WholeError::read(&packet.bytes);
                let is_method = |id: CallId| {
                    !matches!(self.records[id].errand, Errand::Call(Object::Handle(_)))
                };
                // One that the link has made cannot know the method.
                let error = match flight.call() {
                    Some(id) if is_method(id) => error.or_of_call(flight.method.name),
                    _ => error,
                };
                Err(Incident::from(error).with_receipt(flight.number))
            }
            _ => {
                let error = self.life.failure_of(flight.method, Fault::from_bytes(&packet.bytes));
                let Some(transcript) = &self.life.transcript else { return Err(error.into()) };
                let is_fatal = self.as_fatal(flight, &error, Phase::Running).is_some();
                Err(transcript.annotate_answer(error, is_fatal).into())
            }
        }
    }

    /// Some failures of a request are the end of the life.
    fn as_fatal(&self, flight: &Flight, error: &Error, phase: Phase) -> Option<Failure> {
        let on_panic = self.life.on_panic;
        let is_fatal_panic =
            error.kind() == ErrorKind::Panicked && on_panic.ends_life(flight.method.id);
        match flight.purpose {
            Purpose::Start => Some(Failure::Broken(error.clone())),
            Purpose::Call(_) | Purpose::Save if is_fatal_panic => match on_panic {
                OnPanic::Crash => Some(Failure::Broken(error.clone())),
                // It is `save` that has panicked. The method was done, and leaves nothing to undo.
                _ if phase == Phase::Saving => None,
                _ => Some(Failure::Undoing(error.clone())),
            },
            _ => None,
        }
    }

    fn end_call(&mut self, id: CallId, outcome: Outcome) {
        let record = &mut self.records[id];
        if outcome.as_ref().err().is_none_or(|failure| failure.error.may_have_run()) {
            self.saved.on_call(record.method);
            self.life.door.completed += u64::from(record.method.id != Method::SAVE);
        }
        let Some(stream) = &mut record.stream else {
            return match outcome {
                Ok(()) => self.records.reply(id, &mut self.life.frame.packet),
                Err(failure) => self.records.resolve(id, Err(failure)),
            };
        };
        let outcome = stream.loss.take().map_or(outcome, Err);
        self.life.streams.retain(|streaming| *streaming != id);
        self.records.resolve(id, outcome);
    }

    fn on_open(&mut self, id: CallId, window: u64) -> LifeEvent {
        let record = &mut self.records[id];
        let stream = record.stream.insert(Stream::new(window).into());
        let is_abandoned = record.history.is_abandoned;
        if is_abandoned {
            stream.discard();
        }
        // It has begun, so no other life will need its arguments.
        record.packet.clear();
        record.history.may_have_run = true;
        self.life.streams.push(id);
        self.after_part(id);
        if is_abandoned { LifeEvent::Unwanted(id) } else { LifeEvent::Opened }
    }

    #[inline(always)]
    fn on_item(&mut self, id: CallId) {
        let record = &mut self.records[id];
        let stream = record.stream.as_mut().expect("the gate has seen to that");
        stream.push(&mut self.life.frame.packet);
        self.after_part(id);
    }

    /// Times the next item of a stream that has opened or given an item, and wakes its reader.
    #[inline(always)]
    fn after_part(&mut self, id: CallId) {
        let record = &self.records[id];
        let stream = record.stream.as_ref().expect("it has opened");
        if let Some(since) = stream.unwanted_since {
            self.life.flights.time_unwanted_item(since);
        } else if stream.is_out_of_credit() && !record.history.is_cancelled {
            self.life.flights.pause_for_reader();
        } else {
            self.life.flights.time_next_item();
        }
        self.records.wake(id);
    }

    fn on_callback(&mut self, id: CallId) {
        let record = &mut self.records[id];
        // It has begun, so no other life will need its arguments.
        mem::swap(&mut record.packet, &mut self.life.frame.packet);
        record.history.may_have_run = true;
        record.history.callback = Callback::Asked(self.life.frame.method);
        if record.history.is_abandoned {
            return self.life.sent_call(id, self.records).unwind();
        }
        self.life.flights.pause_for_callback();
        self.records.wake(id);
    }

    #[cold]
    fn on_lost_item(&mut self, id: CallId) -> LifeEvent {
        let fault = Fault::from_bytes(&self.life.frame.packet.bytes).with_may_have_run(true);
        let loss = self.life.failure_of(self.records[id].method, fault);
        let stream = self.records[id].stream.as_mut().expect("the gate has seen to that");
        stream.cut(loss.into());
        LifeEvent::Unwanted(id)
    }

    #[cold]
    fn fail(&mut self, failure: Failure) -> Option<LifeEvent> {
        self.life.health.fail(failure, &mut self.life.link);
        Some(LifeEvent::Changed)
    }
}
