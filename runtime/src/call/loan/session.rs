//! A holder's side of a loan. It fills slots as a connection does, so tickets work on it unchanged.

use super::protocol::{CallHeader, HandleRequest, ToHolder, ToLender, bare, receive, seal};
use crate::call::request::Request;
use crate::connection::{Key, Serial, Slots};
use crate::data::{AUDIT, Inbox, PacketQueue};
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::incident::Incident;
use crate::wire::{self, Codec, Packet, Withdrawal};
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;

/// What a holder has of a loan that needs no lock.
pub(in crate::call) struct Borrowed {
    pub(super) loan: u64,
    pub(super) door: PacketQueue,
    requests: Arc<PacketQueue>,
}

/// The rest, which lies in the [`State`](crate::call::state::State).
pub(in crate::call) struct Session {
    name: Arc<str>,
    requests: Arc<PacketQueue>,
    answers: Inbox,
    /// The latest answer.
    packet: Packet,
    /// The slot of each request that is unanswered, and the name of its method.
    waiting: HashMap<Serial, (Key, &'static str)>,
    /// The failures whose fate the lender waits to hear of.
    failures: VecDeque<(Serial, Incident)>,
    next_audit: Deadline,
    /// Why it has ended.
    end: Option<Error>,
}

impl Borrowed {
    /// If the owner is gone, that shows in each call.
    pub(super) fn connect(loan: u64, door: PacketQueue, name: Arc<str>) -> Result<(Self, Session)> {
        let forth = PacketQueue::pair(None)?;
        let ([their_answers, answers], [requests, their_requests]) =
            (PacketQueue::reverse(&forth)?, forth);
        match door.push(
            &wire::encode(Codec::Compact, &(their_requests, their_answers), usize::MAX)?,
            true,
        ) {
            Err(error) if error.kind() != ErrorKind::Stopped => return Err(error),
            // Every holder can write to the door's memory, and may have undone the subscription.
            _ => door.wake_receivers(),
        }
        let (requests, answers) = (Arc::new(requests), Inbox::new(answers)?);
        let (packet, waiting, failures) = Default::default();
        let (next_audit, end) = (Deadline::Never, None);
        let session = Session {
            name,
            requests: requests.clone(),
            answers,
            packet,
            waiting,
            failures,
            next_audit,
            end,
        };
        Ok((Self { loan, door, requests }, session))
    }

    /// Sends a call whose slots are open. It may wait for the system to take its resources, so no
    /// lock must be held.
    pub(in crate::call) fn call(
        &self,
        id: Serial,
        request: &Request<'_>,
        receipt: Option<Serial>,
        args: &mut Packet,
    ) -> Result<()> {
        let (method, limit, streams) =
            (request.method.id, request.limit, request.follower.is_some());
        seal(&ToLender::Call(id, CallHeader { method, limit, streams, receipt }), args)?;
        self.requests.push(args, true)
    }
}

impl Session {
    /// Opens the slot for the answer to a request.
    pub(in crate::call) fn open(
        &mut self,
        method: &'static str,
        slots: &mut Slots,
    ) -> (Key, Serial) {
        let key = slots.open();
        self.waiting.insert(slots.serial(key), (key, method));
        (key, slots.serial(key))
    }

    pub(in crate::call) fn order(
        &mut self,
        method: &'static str,
        order: HandleRequest,
        slots: &mut Slots,
    ) -> Key {
        let (key, id) = self.open(method, slots);
        let record = bare(&ToLender::Order(id, order));
        let sent = self.check().and_then(|()| self.requests.push(&record, true));
        self.confirm(id, sent, slots);
        key
    }

    /// Fails once the session has ended. Nothing must be sent then, since it might run.
    pub(in crate::call) fn check(&self) -> Result<()> {
        self.end.clone().map_or(Ok(()), Err)
    }

    /// Fails the request `id` unless it was `sent`.
    pub(in crate::call) fn confirm(&mut self, id: Serial, sent: Result<()>, slots: &mut Slots) {
        if let Err(error) = sent.map_err(explain_end)
            && let Some((key, method)) = self.waiting.remove(&id)
        {
            let error = error.with_worker(self.name.clone()).before_turn_of(method);
            slots.resolve(key, Err(error.into()));
        }
    }

    /// Sends what needs no answer. If that cannot be, the session is about to end anyway.
    fn tell(&self, message: &ToLender) {
        let _ = self.requests.push(&bare(message), true);
    }

    /// Takes in one answer. False if there is none.
    pub(in crate::call) fn receive(&mut self, slots: &mut Slots) -> bool {
        if self.end.is_some() {
            return false;
        }
        match receive(&mut self.answers, &mut self.packet) {
            Ok(None) => return false,
            Ok(Some((message, arrived))) => self.on_message(message, arrived, slots),
            Err(error) => self.close(explain_end(error), slots),
        }
        self.packet.clear();
        true
    }

    fn on_message(&mut self, message: ToHolder, arrived: Result<()>, slots: &mut Slots) {
        let (ToHolder::Reply(id)
        | ToHolder::Open(id)
        | ToHolder::Item(id)
        | ToHolder::Failure(id, ..)) = message;
        // Otherwise it has been abandoned.
        let Some((key, method)) = self.waiting.get_mut(&id) else { return };
        match (message, arrived) {
            (_, Err(error)) => {
                let error = error.with_worker(self.name.clone()).with_method(*method);
                slots.resolve(*key, Err(error.with_may_have_run(true).into()));
                self.tell(&ToLender::Abandon(id));
            }
            (ToHolder::Open(_), _) => return *key = slots.open_stream(*key).unwrap_or(*key),
            (ToHolder::Item(_), _) => return slots.push_item(*key, &mut self.packet),
            (ToHolder::Reply(_), _) => slots.reply(*key, &mut self.packet),
            (ToHolder::Failure(_, error, is_kept), _) => {
                let incident = Incident::from(Error::from(*error));
                self.failures.extend(is_kept.then(|| (id, incident.clone())));
                slots.resolve(*key, Err(incident));
            }
        }
        self.waiting.remove(&id);
    }

    fn close(&mut self, error: Error, slots: &mut Slots) {
        let error = self.end.insert(error).clone().with_worker(self.name.clone());
        let incident = Incident::from(error.with_may_have_run(true));
        for (id, (key, method)) in std::mem::take(&mut self.waiting) {
            self.tell(&ToLender::Abandon(id));
            slots.resolve(key, Err(incident.reworded(|error| error.with_method(method))));
        }
    }

    /// Has `waker` woken by the next answer.
    pub(in crate::call) fn subscribe(&mut self, waker: &Waker) {
        if self.end.is_some() {
            return;
        } else if self.answers.subscribe(waker) {
            return waker.wake_by_ref();
        }
        // A stray write may have undone the subscription of either side.
        if self.next_audit.has_passed() {
            self.requests.wake_receivers();
        }
        if self.next_audit.has_passed() || self.next_audit == Deadline::Never {
            self.next_audit = Deadline::after(AUDIT);
            self.answers.wake_by(self.next_audit);
        }
    }

    /// The id of the request that the slot `key` waits for.
    fn id_of(&self, key: Key, slots: &Slots) -> Option<Serial> {
        Some(slots.serial(key)).filter(|id| self.waiting.get(id).is_some_and(|it| it.0 == key))
    }

    pub(in crate::call) fn cancel(&mut self, key: Key, slots: &Slots) {
        self.id_of(key, slots).inspect(|id| self.tell(&ToLender::Cancel(*id)));
    }

    /// Leaves the outcome of a slot that is about to be abandoned to the owner.
    pub(in crate::call) fn abandon(&mut self, key: Key, slots: &mut Slots) {
        if let Some(id) = self.id_of(key, slots) {
            self.waiting.remove(&id);
            self.tell(&ToLender::Abandon(id));
            slots.resolve(key, Err(Error::from(Withdrawal::Cancelled.fault()).into()));
        } else if let Some(failure) = slots.failure(key) {
            self.settle(&failure, ToLender::Abandon);
        }
    }

    pub(in crate::call) fn on_reported(&mut self, failure: &Incident) {
        self.settle(failure, ToLender::Reported);
    }

    fn settle(&mut self, failure: &Incident, fate: fn(Serial) -> ToLender) {
        let place = self.failures.iter().position(|(_, kept)| kept.is_same(failure));
        if let Some((id, _)) = place.and_then(|place| self.failures.remove(place)) {
            failure.mark_reported();
            self.tell(&fate(id));
        }
    }

    pub(in crate::call) fn on_item_taken(&self, key: Key, item: &Packet, slots: &Slots) {
        self.id_of(key, slots).inspect(|id| self.tell(&ToLender::Taken(*id, item.item_weight())));
    }
}

/// Words the end of a queue as that of the owner.
fn explain_end(error: Error) -> Error {
    if error.kind() != ErrorKind::Stopped {
        return error;
    }
    Error::new(
        ErrorKind::Died,
        "the process that spawned it is gone, or has no room for another caller",
    )
    .with_state_lost()
}
