//! Writes requests to a life's link, and lists them as flights.

use super::Life;
use super::flights::Purpose;
use super::own::OwnRequest;
use crate::deadline::Deadline;
use crate::launch::{Peer, Port};
use crate::service::record::{CallId, Errand, Record, Serial, Stage};
use crate::wire::{Frame, Kind, Method, Object, Packet, Terms};

/// The sending side of one life, as [`Handler`](super::Handler) is the receiving side.
///
/// Only this numbers requests. The worker answers in the order of those numbers, so each request
/// that is written must be in the list of flights, or be answered, before the next is written.
pub(in crate::service) struct Sender<'a>(pub(super) &'a mut Life);

/// The user's calls. The life must have [room](Life::has_room) for each.
impl Sender<'_> {
    /// Sends a call whose arguments are in `frame`. True if the monitor has to look at the life
    /// sooner than it would for a plain call.
    #[inline]
    pub(in crate::service) fn send(
        &mut self,
        id: CallId,
        record: &mut Record,
        frame: &mut Frame,
    ) -> bool {
        match record.errand {
            Errand::Call(object) => self.address(frame, object, record.method, record.terms),
            Errand::Order(kind) => {
                self.address(frame, Object::Root, record.method, record.terms);
                frame.kind = kind;
            }
            Errand::Pin(_) | Errand::Wait => unreachable!("these are never sent"),
        }
        self.list(id, record);
        self.0.link.send(frame);
        let is_special = record.packet.extras.is_some() || record.expiry != Deadline::Never;
        is_special && note_special(self.0, record)
    }

    /// Sends a direct call, which has no record. Before the lock is released, its reply must have
    /// been received or it must have been [listed](Self::list). False if the link has had to keep a
    /// part of the frame.
    #[inline(always)]
    pub(in crate::service) fn send_unlisted(
        &mut self,
        frame: &mut Frame,
        object: Object,
        method: &Method,
        terms: Terms,
    ) -> bool {
        self.address(frame, object, method, terms);
        self.0.link.send(frame) == 0
    }

    /// Fills in the header of a call's frame.
    #[inline(always)]
    fn address(&mut self, frame: &mut Frame, object: Object, method: &Method, terms: Terms) {
        frame.kind =
            if matches!(object, Object::Exported(_)) { Kind::ObjectCall } else { Kind::Call };
        frame.object = object;
        frame.call = self.0.flights.next_number();
        frame.method = method.id;
        frame.terms = terms;
        self.0.door.uses += 1;
    }

    /// Lists the call that was addressed last as a flight.
    #[inline(always)]
    pub(in crate::service) fn list(&mut self, id: CallId, record: &mut Record) {
        let life = &mut *self.0;
        let limit = record.terms.limit.filter(|_| life.keeps_limits);
        let number = life.flights.push(Purpose::Call(id), record.method, limit);
        record.stage = Stage::Sent { life: life.id, number };
        record.life_number = life.number as u32;
        // A worker takes the next frame after a callback for its answer, so no request may follow.
        if record.terms.calls_back.is_some() && life.gate.peer == Peer::Worker {
            life.flights.bar();
        }
    }
}

/// The library's own requests. Each of these sends as much as there is room for.
impl Sender<'_> {
    /// Sends the constructor, a restore or a save, if any waits.
    #[inline]
    pub(in crate::service) fn send_own_requests(&mut self) {
        let life = &mut *self.0;
        while life.has_room()
            && let Some(OwnRequest { purpose, method, limit, mut frame }) = life.own.pop()
        {
            frame.call = life.flights.push(purpose, method, Some(limit));
            life.link.send(&mut frame);
        }
    }

    /// Gives back the dropped objects that no call in the life's queue can name. These frames get
    /// no answer, and so no flight.
    #[inline]
    pub(in crate::service) fn send_releases(&mut self) {
        let life = &mut *self.0;
        while life.imports.has_releases() && life.has_room() {
            let oldest = life.queue.first().map_or(Serial::MAX, |(serial, _)| serial);
            let Some(frame) = life.imports.next_release(oldest) else { return };
            frame.call = life.flights.next_number();
            life.link.send(frame);
        }
    }

    /// Tells a life that is to end to drop its struct, once it has been sent all of its own queue.
    #[inline]
    pub(in crate::service) fn send_stop_if_due(&mut self) {
        static DROP: Method = Method::named("drop");
        let life = &mut *self.0;
        if life.owes_stop && life.has_room() && life.queue.is_empty() {
            life.owes_stop = false;
            let call = life.flights.push(Purpose::Stop, &DROP, None);
            life.link.send(&mut Frame::new(Kind::Stop, Packet::default()).of_call(call));
        }
    }
}

/// Takes note of a sent call that keeps resources in its record, or can expire. True if the monitor
/// has to come sooner for that.
#[inline(never)]
fn note_special(life: &mut Life, record: &Record) -> bool {
    life.keeps_resources |= record.packet.has_resources();
    if record.expiry != Deadline::Never {
        life.expiry.enable();
    }
    life.keeps_resources || record.expiry < life.alarm.at
}
