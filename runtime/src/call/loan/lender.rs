//! The owner's side of a loan: a thread that makes the holders' calls, and sends back the outcomes.
//!
//! It never waits for one holder or one call, so a frozen holder delays no other.

use super::protocol::{CallHeader, HandleRequest, ToHolder, ToLender, bare, receive, seal};
use crate::call::controller::Controller;
use crate::call::ready::ReadyList;
use crate::call::request::Request;
use crate::call::target::Target;
use crate::call::ticket::Ticket;
use crate::connection::{Outcome, Serial};
use crate::data::{Inbox, PacketQueue};
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::incident::Incident;
use crate::sys::refused;
use crate::sys::thread::{self, Role};
use crate::transport::WaitPermit;
use crate::wait::{self, SpinPolicy, Step, Wait};
use crate::wire::{self, Codec, Frame, Method, Packet, WINDOW};
use serde::Serialize;
use slab::Slab;
use std::collections::{HashMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

pub(super) struct Lender {
    /// These come first, so that no stream is left to hold up the worker's shutdown.
    relayed: Slab<Relayed>,
    holders: Slab<Holder>,
    door: Inbox,
    target: Target,
    /// Makes the answer that holds a pinned handle.
    encode: Box<dyn Fn(Target) -> Result<Packet>>,
    methods: HashMap<u16, &'static Method>,
    /// The keys of those of `relayed` that have something to pass on.
    ready: Arc<ReadyList>,
    /// The latest request, or the latest outcome.
    frame: Frame,
}

struct Holder {
    requests: Inbox,
    answers: PacketQueue,
    /// The answers whose resources the system has had no room for yet, and those behind them.
    unsent: VecDeque<(Serial, Packet)>,
    /// The key in [`Lender::relayed`] for each of its ids.
    keys: HashMap<Serial, usize>,
    /// The failures that it has been sent, until it says whether its user got them.
    failures: HashMap<Serial, Incident>,
}

/// One request that has not ended.
struct Relayed {
    holder: usize,
    id: Serial,
    ticket: Ticket,
    then: Then,
    /// The weight of the items that the holder has been sent, and has not taken.
    in_flight: u64,
}

/// What the success of a ticket means.
enum Then {
    Reply,
    /// The same, for a caller who is sure to get a failure.
    Return,
    /// A stream has opened, and this is the ticket of its items.
    Open(Ticket),
    Pinned(Target),
    /// There is room for this call, whose sender has been waiting.
    Call(CallHeader, Frame),
}

/// The most messages that are taken from one holder before the others have their turn.
const BATCH: usize = 64;
/// How soon an answer is tried again that the system had no room for.
const RETRY: Duration = Duration::from_millis(10);

impl Lender {
    pub(super) fn new(
        target: Target,
        door: Inbox,
        encode: impl Fn(Target) -> Result<Packet> + 'static,
    ) -> Self {
        let methods =
            (target.controller.options().methods)().into_iter().map(|it| (it.id, it)).collect();
        let (relayed, holders, ready, frame) = Default::default();
        Self { relayed, holders, door, target, encode: Box::new(encode), methods, ready, frame }
    }

    /// Returns once the loan has no holder left.
    pub(super) fn run(mut self) {
        wait::block(&mut self, SpinPolicy::NEVER, Deadline::Never);
        // What they said last may make a failure one for `watch`.
        for holder in 0..self.holders.capacity() {
            while self.holders.contains(holder) {
                if !self.listen(holder) {
                    self.dismiss(holder);
                }
            }
        }
    }

    /// Takes in a session that has come through the door. One that cannot be had closes.
    fn admit(&mut self) -> Step<()> {
        let packet = &mut self.frame.packet;
        packet.clear();
        let ends = match self.door.try_pop(packet) {
            Ok(false) => return Step::Idle,
            Err(error) if error.kind() == ErrorKind::Stopped => return Step::Done(()),
            popped => popped.and_then(|_| wire::decode_from(Codec::Compact, packet)),
        };
        if let Ok((Ok(requests), answers)) =
            ends.map(|(requests, answers)| (Inbox::new(requests), answers))
        {
            let (unsent, keys, failures) = Default::default();
            self.holders.insert(Holder { requests, answers, unsent, keys, failures });
        }
        Step::Moved
    }

    /// Acts on some of a holder's messages. True if there were any.
    fn listen(&mut self, holder: usize) -> bool {
        for count in 0..BATCH {
            match receive(&mut self.holders[holder].requests, &mut self.frame.packet) {
                Ok(None) => return count > 0,
                Ok(Some((ToLender::Call(id, header), Err(error)))) => {
                    self.refuse(holder, id, &header, error);
                }
                Ok(Some((message, _))) => self.on_message(holder, message),
                Err(_) => {
                    self.dismiss(holder);
                    break;
                }
            }
        }
        true
    }

    /// Its calls go on as if they were detached, and its streams end.
    fn dismiss(&mut self, holder: usize) {
        let Holder { keys, failures, .. } = self.holders.remove(holder);
        keys.into_values().for_each(|key| drop(self.relayed.remove(key)));
        failures
            .into_values()
            .for_each(|it| self.target.controller.0.lock().keep_for_watch(Some(it)));
    }

    fn on_message(&mut self, holder: usize, message: ToLender) {
        let Holder { keys, failures, .. } = &mut self.holders[holder];
        match message {
            ToLender::Call(id, header) => self.call(holder, id, header),
            ToLender::Order(id, order) => self.obey(holder, id, &order),
            ToLender::Cancel(id) => {
                keys.get(&id).into_iter().for_each(|key| self.relayed[*key].ticket.cancel())
            }
            ToLender::Abandon(id) | ToLender::Reported(id) => {
                drop(keys.remove(&id).map(|key| self.relayed.remove(key)));
                match (message, failures.remove(&id)) {
                    (ToLender::Reported(_), Some(failure)) => _ = failure.mark_reported(),
                    (_, failure) => self.target.controller.0.lock().keep_for_watch(failure),
                }
            }
            ToLender::Taken(id, weight) => {
                if let Some(&key) = keys.get(&id) {
                    self.relayed[key].in_flight =
                        self.relayed[key].in_flight.saturating_sub(weight);
                    self.pass_on(key);
                }
            }
        }
    }

    fn call(&mut self, holder: usize, id: Serial, header: CallHeader) {
        let Some(&method) = self.methods.get(&header.method) else {
            let error = Error::new(ErrorKind::Protocol, "a call was damaged on its way");
            return self.refuse(holder, id, &header, error);
        };
        let (core, grant) =
            (self.target.controller.0.clone(), self.target.pin.as_ref().map(|it| it.grant.clone()));
        let room = core.lock().wait_for_room(grant.as_deref());
        if let Some(key) = room {
            let then = Then::Call(header, mem::take(&mut self.frame));
            return self.relay(holder, id, Ticket::new(core, method, key), then);
        }
        let request = &mut Request { pin: grant.as_deref(), ..Request::new(method, header.limit) };
        let then = match header.receipt {
            _ if header.streams => Then::Open(Ticket::follower(core.clone(), request)),
            Some(_) => Then::Reply,
            None => Then::Return,
        };
        self.frame.method = method.id;
        let mut state = core.lock();
        // Another thread may just have taken the room. Then this one call goes past the bound.
        let submitted = state.submit(request, &mut self.frame);
        let key = submitted.unwrap_or_else(|| state.submit_now(request, &mut self.frame));
        drop(state);
        if let Some(id) = header.receipt {
            self.holders[holder].answer(id, Ok(Packet::default()));
        }
        self.relay(holder, id, Ticket::new(core, method, key), then);
    }

    fn refuse(&mut self, holder: usize, id: Serial, header: &CallHeader, error: Error) {
        let name = self.target.controller.options().launch.name.clone();
        let method = self.methods.get(&header.method).map(|method| method.name);
        let error = method.into_iter().fold(error.with_worker(name), Error::with_method);
        let ids = [id].into_iter().chain(header.receipt);
        ids.for_each(|id| self.holders[holder].answer(id, Err(error.clone())));
    }

    fn obey(&mut self, holder: usize, id: Serial, order: &HandleRequest) {
        let (target, mut then) = (&self.target, Then::Reply);
        let controller = &*target.controller;
        let ticket = match *order {
            HandleRequest::Kill => controller.kill().ticket,
            HandleRequest::Restart => controller.restart().ticket,
            HandleRequest::Save(limit) => target.save(limit).ticket,
            HandleRequest::Stop(grace) => controller.stop(grace).ticket,
            HandleRequest::Pin => {
                let (pinned, granted) = target.pinned();
                then = Then::Pinned(pinned);
                granted.ticket
            }
            HandleRequest::StackTrace => match trace(&target.controller) {
                Ok(ticket) => ticket,
                Err(error) => return self.holders[holder].answer(id, Err(error)),
            },
            HandleRequest::Status => return self.answer(holder, id, Ok(target.status())),
            HandleRequest::Output => return self.answer(holder, id, Ok(controller.output())),
            HandleRequest::Watch => {
                return self.answer(holder, id, Controller::watch([controller].into_iter()));
            }
            HandleRequest::Resize(workers) => {
                let resized = controller.0.lock().resize(workers);
                return self.answer(holder, id, resized);
            }
        };
        self.relay(holder, id, ticket, then);
    }

    fn answer(&mut self, holder: usize, id: Serial, value: Result<impl Serialize>) {
        let codec = self.target.controller.options().launch.settings.codec;
        self.holders[holder].answer(id, value.and_then(|it| wire::encode(codec, &it, usize::MAX)));
    }

    fn relay(&mut self, holder: usize, id: Serial, ticket: Ticket, then: Then) {
        let key = self.relayed.insert(Relayed { holder, id, ticket, then, in_flight: 0 });
        let twin = self.holders[holder].keys.insert(id, key);
        drop(twin.map(|key| self.relayed.remove(key)));
        self.await_ticket(key);
    }

    fn await_ticket(&self, key: usize) {
        // This thread sleeps on one worker's signal at most.
        let is_pool = self.target.controller.options().service.pool.is_some();
        self.relayed[key].ticket.set_waker(self.ready.waker(key), is_pool);
    }

    /// Sends what a ticket has, as far as the holder's window goes.
    fn pass_on(&mut self, key: usize) {
        while let Some(relayed) = self.relayed.get_mut(key).filter(|it| it.in_flight < WINDOW) {
            let (holder, id, packet) =
                (&mut self.holders[relayed.holder], relayed.id, &mut self.frame.packet);
            packet.clear();
            let Step::Done(outcome) = relayed.ticket.try_take_item(packet) else {
                return self.await_ticket(key);
            };
            if !relayed.ticket.has_ended() {
                relayed.in_flight += packet.item_weight();
                holder.send(id, &ToHolder::Item(id), packet);
                continue;
            }
            match (outcome, mem::replace(&mut relayed.then, Then::Reply)) {
                (Ok(()), Then::Open(items)) => {
                    relayed.ticket = items;
                    holder.send(id, &ToHolder::Open(id), packet);
                }
                (outcome, then) => self.finish(key, outcome, then),
            }
        }
    }

    fn finish(&mut self, key: usize, outcome: Outcome, then: Then) {
        let Relayed { holder: index, id, .. } = self.relayed.remove(key);
        let holder = &mut self.holders[index];
        holder.keys.remove(&id);
        match (outcome, then) {
            (_, Then::Call(header, frame)) => {
                self.frame = frame;
                self.call(index, id, header);
            }
            (Ok(()), Then::Pinned(target)) => holder.answer(id, (self.encode)(target)),
            (Ok(()), _) => holder.send(id, &ToHolder::Reply(id), &mut self.frame.packet),
            (Err(incident), then) => {
                let error = self.target.controller.0.with_output(incident.error.clone());
                let is_kept = !matches!(then, Then::Return);
                match is_kept {
                    true => _ = holder.failures.insert(id, incident),
                    false => _ = incident.mark_reported(),
                }
                holder.send(
                    id,
                    &ToHolder::Failure(id, (&error).into(), is_kept),
                    &mut Packet::default(),
                );
            }
        }
    }
}

impl Wait for Lender {
    type Output = ();

    fn look(&mut self) -> Step<()> {
        let mut moved = match self.admit() {
            Step::Done(()) => return Step::Done(()),
            step => matches!(step, Step::Moved),
        };
        for holder in 0..self.holders.capacity() {
            if let Some(present) = self.holders.get_mut(holder) {
                moved |= present.flush() | self.listen(holder);
            }
        }
        // Answers to the owner's own calls are no reason to stay awake.
        if !self.relayed.is_empty() {
            self.target.controller.0.lock().pump();
        }
        for _ in 0..BATCH {
            let Some(key) = self.ready.pop() else { break };
            self.pass_on(key);
            moved = true;
        }
        Step::moved_if(moved)
    }

    fn sleep(&mut self, _: Deadline) -> Step<()> {
        let Self { relayed, holders, door, ready, .. } = self;
        let is_held_up = holders.iter().any(|(_, holder)| !holder.unsent.is_empty());
        let deadline = if is_held_up { Deadline::after(RETRY) } else { Deadline::Never };
        let subscribe = |waker: Waker| {
            let mut inboxes =
                holders.iter_mut().map(|(_, holder)| &mut holder.requests).chain([door]);
            !inboxes.any(|inbox| inbox.subscribe(&waker)) && ready.subscribe(waker)
        };
        if let Some((_, waiting)) = relayed.iter().find(|(_, it)| it.in_flight < WINDOW) {
            waiting.ticket.sleep_once(deadline, subscribe);
        } else {
            let permit = WaitPermit::detached();
            if subscribe(permit.waker()) {
                permit.sleep(deadline);
            }
        }
        Step::Idle
    }
}

impl Holder {
    /// Answers a request that has no ticket.
    fn answer(&mut self, id: Serial, packet: Result<Packet>) {
        match packet {
            Ok(mut packet) => self.send(id, &ToHolder::Reply(id), &mut packet),
            Err(error) => self.send(
                id,
                &ToHolder::Failure(id, (&error).into(), false),
                &mut Packet::default(),
            ),
        }
    }

    fn send(&mut self, id: Serial, message: &ToHolder, packet: &mut Packet) {
        if let Err(error) = seal(message, packet) {
            *packet = Self::lost(id, error);
        }
        if !self.unsent.is_empty() || !self.try_send(id, packet) {
            self.unsent.push_back((id, mem::take(packet)));
        }
    }

    /// False if it is to be tried again.
    fn try_send(&self, id: Serial, record: &Packet) -> bool {
        match self.answers.push(record, false) {
            Err(error) if error.kind() == ErrorKind::Busy => return false,
            Err(error) => _ = self.answers.push(&Self::lost(id, error), false),
            Ok(()) => {}
        }
        true
    }

    /// The record that stands in for an answer which cannot be carried. A stream that it
    /// cuts off is dropped when the holder says what became of the failure.
    fn lost(id: Serial, error: Error) -> Packet {
        bare(&ToHolder::Failure(id, (&error.with_may_have_run(true)).into(), true))
    }

    /// True if it has sent anything.
    fn flush(&mut self) -> bool {
        let before = self.unsent.len();
        while self.unsent.front().is_some_and(|(id, record)| self.try_send(*id, record)) {
            self.unsent.pop_front();
        }
        self.unsent.len() < before
    }
}

/// Has another thread fetch the stack, which can take seconds.
fn trace(controller: &Arc<Controller>) -> Result<Ticket> {
    static STACK_TRACE: Method = Method::named("stack_trace");
    let (key, tracer) = (controller.0.lock().slots.open(), controller.clone());
    let ticket = Ticket::new(controller.0.clone(), &STACK_TRACE, key);
    let job = move || {
        let codec = tracer.options().launch.settings.codec;
        let packet = tracer.stack_trace().and_then(|stack| wire::encode(codec, &stack, usize::MAX));
        let slots = &mut tracer.0.lock().slots;
        match packet {
            Ok(mut packet) => slots.reply(key, &mut packet),
            Err(error) => slots.resolve(key, Err(error.into())),
        }
    };
    thread::spawn("procworker-stack", Role::Background, job)
        .map_err(refused("starting a thread"))?;
    Ok(ticket)
}
