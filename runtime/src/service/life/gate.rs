//! Everything that a life sends passes here, as data that may be wrong.
//!
//! A frame names its call by a number that is local to the link. The gate finds the request that has that
//! number, and checks that the frame may come now. So no frame can touch a call of another life.

use super::flights::{Flights, Purpose};
use super::trust::Trust;
use crate::launch::Peer;
use crate::serve::Settings;
use crate::service::CallId;
use crate::service::record::{Callback, Record};
use crate::service::records::Records;
use crate::wire::{CallNumber, Exports, Frame, Kind, Packet, Withdrawal};
use std::mem;

#[derive(Debug)]
pub(super) struct Gate {
    pub(super) peer: Peer,
    /// Whether the worker's type saves its state.
    saves: bool,
    /// The number of the life, and how many exports one frame can hold.
    life: u64,
    most_exports: u64,
    /// The exports that the next frame holds.
    announced: Option<Exports>,
    /// The kind of a frame that waits for the next: the news of those exports, or the answer to the first
    /// request, while the state that goes with it has yet to come.
    held: Option<Kind>,
    /// That answer's packet. Once the state has come, it is the state's.
    pub(super) held_packet: Packet,
}

/// What a frame has turned out to be. An index is that of a request in flight.
#[derive(Clone, Copy, Debug)]
pub(super) enum Inbound {
    /// The frame answers the request.
    Answer(usize),
    /// The frame has become the answer to the first request, and the held packet is the state.
    Saved,
    /// A stream has opened, with this credit.
    Open(CallId, u64),
    Item(CallId),
    LostItem(CallId),
    Callback(CallId),
    Withdrawn(usize, Withdrawal),
    Log,
    Oversize,
    /// There is nothing to do.
    Nothing,
}

/// What [`Gate::pass_value`] has made of a frame.
#[derive(Clone, Copy, Debug)]
pub(super) enum Value {
    /// The frame holds the value.
    Reply,
    /// It is a part of the value, and waits for the next frame.
    Held,
    /// The frame holds the value now, and the held packet is the state.
    ReplyAndState,
    /// The frame holds the value, and that the exports which were announced.
    ReplyWithObjects,
    Other,
}

/// What a worker has sent that it never should.
pub(super) type Violation = &'static str;

impl Gate {
    pub(super) fn new(peer: Peer, trust: Trust, settings: &Settings) -> Self {
        Self {
            peer,
            saves: settings.save_every.is_some(),
            life: settings.life,
            most_exports: trust.most_exports.min(settings.max_message as u64),
            announced: None,
            held: None,
            held_packet: Packet::default(),
        }
    }

    /// Whether the worker has run the first request, and is saving its state after it.
    pub(super) fn is_saving(&self) -> bool {
        self.held.is_some_and(Kind::is_held)
    }

    /// The exports that `frame` holds, if it holds any. This comes before [`Self::pass`].
    #[inline]
    pub(super) fn take_exports(&mut self, frame: &Frame) -> Option<Exports> {
        let exports = self.announced.take_if(|_| !frame.kind.interrupts())?;
        self.held = None;
        Some(exports)
    }

    /// Whether `frame` is an item that may come for the call with this `number` and `record`. It is a
    /// shortcut, and any other frame is left for [`Self::pass`].
    #[inline(always)]
    pub(super) fn is_item_of(&self, frame: &Frame, number: CallNumber, record: &Record) -> bool {
        let has_credit = record.stream.as_ref().is_some_and(|stream| !stream.is_out_of_credit());
        frame.kind == Kind::Item && frame.call == number && has_credit && self.held.is_none()
    }

    fn announce(&mut self, frame: &Frame) -> Result<(), Violation> {
        let is_possible = |exports: &Exports| {
            let is_its_own = exports.life == self.life || self.peer == Peer::Owner;
            is_its_own && exports.len() <= self.most_exports
        };
        let exports = Exports::read(frame).filter(is_possible).filter(|_| self.held.is_none());
        self.announced = Some(exports.ok_or("it told of objects that it cannot have")?);
        self.held = Some(Kind::Objects);
        Ok(())
    }

    /// Lets the value of the call with this `number` pass, if that is all that `frame` is about, as it
    /// nearly always is. The call must be the first, and no stream's. Any other frame is left for
    /// [`Self::pass`].
    #[inline(always)]
    pub(super) fn pass_value(&mut self, frame: &mut Frame, number: CallNumber) -> Value {
        match self.held {
            _ if frame.call != number => Value::Other,
            None if frame.kind == Kind::Reply => Value::Reply,
            _ => self.pass_part_of_value(frame),
        }
    }

    /// The same, for a value that takes two frames.
    #[inline(never)]
    fn pass_part_of_value(&mut self, frame: &mut Frame) -> Value {
        match (frame.kind, self.held) {
            (Kind::HeldReply, None) if self.saves => {
                self.hold(frame);
                Value::Held
            }
            (Kind::Saved, Some(Kind::HeldReply)) => {
                self.held = None;
                mem::swap(&mut self.held_packet, &mut frame.packet);
                Value::ReplyAndState
            }
            (Kind::Objects, None) if self.announce(frame).is_ok() => Value::Held,
            (Kind::Reply, Some(Kind::Objects)) => Value::ReplyWithObjects,
            _ => Value::Other,
        }
    }

    #[inline(always)]
    fn hold(&mut self, frame: &mut Frame) {
        self.held = Some(frame.kind);
        mem::swap(&mut self.held_packet, &mut frame.packet);
    }

    pub(super) fn pass(
        &mut self,
        frame: &mut Frame,
        flights: &Flights,
        records: &Records,
    ) -> Result<Inbound, Violation> {
        let index = match (frame.kind, flights.find(frame.call)) {
            (Kind::Log, _) => return Ok(Inbound::Log),
            (Kind::Oversize, _) => return Ok(Inbound::Oversize),
            (Kind::Objects, _) => return self.announce(frame).map(|()| Inbound::Nothing),
            (Kind::Withdrawn, Some(index)) => {
                let why = frame.withdrawal().ok_or("it withdrew a call for no known reason")?;
                return Ok(Inbound::Withdrawn(index, why));
            }
            // The answer may have overtaken it.
            (Kind::Withdrawn, None) => return Ok(Inbound::Nothing),
            (_, Some(index)) if index == 0 || self.peer == Peer::Owner => index,
            // An owner may have sent it before it heard that the call was released.
            (_, None) if self.peer == Peer::Owner => return Ok(Inbound::Nothing),
            _ => return Err("it answered a call never made"),
        };
        let purpose = flights.get(index).purpose;
        match frame.kind {
            Kind::Open | Kind::Item | Kind::LostItem => pass_part(frame, purpose, records),
            Kind::Callback => pass_callback(purpose, records),
            Kind::HeldReply | Kind::HeldFailure if self.saves => {
                check_reply(frame.kind == Kind::HeldReply, purpose, records)?;
                self.hold(frame);
                Ok(Inbound::Nothing)
            }
            Kind::Saved => {
                let held = self.held.take().ok_or("it sent a state out of turn")?;
                frame.kind = if held == Kind::HeldReply { Kind::Reply } else { Kind::Failure };
                mem::swap(&mut self.held_packet, &mut frame.packet);
                Ok(Inbound::Saved)
            }
            Kind::Reply | Kind::Failure => {
                check_reply(frame.kind == Kind::Reply, purpose, records)?;
                Ok(Inbound::Answer(index))
            }
            Kind::Error if self.peer == Peer::Owner => Ok(Inbound::Answer(index)),
            _ => Err("it sent what is no answer"),
        }
    }

    /// Drops a held answer whose state will not come. True if there was one.
    pub(super) fn drop_held(&mut self) -> bool {
        self.held_packet.clear();
        self.held.take().is_some()
    }
}

fn check_reply(is_reply: bool, purpose: Purpose, records: &Records) -> Result<(), Violation> {
    match purpose {
        Purpose::Call(id)
            if is_reply && records[id].terms.streams && records[id].stream.is_none() =>
        {
            Err("a stream ended before it began")
        }
        _ => Ok(()),
    }
}

fn pass_callback(purpose: Purpose, records: &Records) -> Result<Inbound, Violation> {
    let may_ask = |record: &Record| {
        record.terms.calls_back.is_some() && record.history.callback == Callback::None
    };
    match purpose {
        Purpose::Call(id) if may_ask(&records[id]) => Ok(Inbound::Callback(id)),
        _ => Err("it asked for a callback out of turn"),
    }
}

fn pass_part(frame: &Frame, purpose: Purpose, records: &Records) -> Result<Inbound, Violation> {
    const NO_STREAM: Violation = "it streamed to a call that is no stream's";
    let Purpose::Call(id) = purpose else { return Err(NO_STREAM) };
    match (frame.kind, &records[id].stream) {
        (Kind::Open, None) if records[id].terms.streams => {
            Ok(Inbound::Open(id, frame.number().ok_or(NO_STREAM)?))
        }
        (Kind::Open, _) | (_, None) => Err(NO_STREAM),
        (_, Some(stream)) if stream.is_out_of_credit() => {
            Err("it sent an item that it had no credit for")
        }
        (Kind::Item, _) => Ok(Inbound::Item(id)),
        _ => Ok(Inbound::LostItem(id)),
    }
}
