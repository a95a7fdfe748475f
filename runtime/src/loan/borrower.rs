//! Makes the calls of one holder on the owner's service, as any clone of the proxy would.

use super::lent::{Lent, Share, damaged};
use super::passing::Passed;
use crate::controller::{Owner, STACK_TRACE, Target};
use crate::error::{Error, Result};
use crate::incident::Incident;
use crate::launch::{Heard, Port};
use crate::service::{Awaited, Grant, Outcome, Reading, ReadyList, Request, Taken, Ticket};
use crate::sys::refused;
use crate::sys::thread::{self, Role};
use crate::wait::Step;
use crate::wire::{self, CallNumber, Fault, Frame, HandleRequest, Kind, Method, Object};
use crate::wire::{WholeError, Withdrawal};
use serde::Serialize;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

/// The port behind one holder's forwarder. Dropping it detaches the holder's calls, and ends its streams.
pub(super) struct Borrower {
    /// The holder's open requests. They are dropped before `share`, so that no stream is left to
    /// hold up the worker's shutdown.
    calls: BTreeMap<CallNumber, Borrowing>,
    share: Share,
    /// The numbers of the calls that have something to pass on.
    pub(super) ready: Arc<ReadyList>,
    /// The answers to requests that needed no ticket.
    answers: VecDeque<Frame>,
    /// The failures that the holder has been sent, until it says whether its user got them.
    failures: BTreeMap<CallNumber, Incident>,
}

/// One request that has not ended.
struct Borrowing {
    ticket: Ticket,
    then: Then,
    /// The weight of the items that the holder has been sent.
    sent: u64,
    /// The weight up to which the holder wants items.
    credit: u64,
}

/// What the success of a ticket means.
enum Then {
    /// The ticket's value is the reply.
    Reply,
    /// A loan of this target is the reply.
    Lend(Target),
    /// There is room in the queue now, so this call is to be made again.
    Call(&'static Method, Frame),
}

impl Borrower {
    pub(super) fn new(lent: Rc<Lent>, is_foreign: bool) -> Self {
        Self {
            calls: BTreeMap::new(),
            share: Share::new(lent, is_foreign),
            ready: Arc::default(),
            answers: VecDeque::new(),
            failures: BTreeMap::new(),
        }
    }

    /// The tickets whose next item or outcome would be passed on, oldest first.
    pub(super) fn awaited(&self) -> impl Iterator<Item = &Ticket> {
        self.calls.values().filter(|call| call.sent < call.credit).map(|call| &call.ticket)
    }

    /// Fails a `request` that cannot be made.
    pub(super) fn refuse(&mut self, request: &Frame, error: Error) {
        if request.kind == Kind::Return {
            let mut stand_in = Fault::from(error).stand_in_for(Kind::Return);
            return self.answer_callback(request.call, &mut stand_in);
        }
        let controller = &self.target().controller;
        let error = match self.share.method_of(request) {
            Ok(method) => controller.blame(method, error),
            Err(_) => error.with_worker(controller.core.info.name().clone()),
        };
        self.answers.push_back(WholeError::frame(request.call, &error));
    }

    fn target(&self) -> &Target {
        &self.share.lent.target
    }

    /// Acts on a request that is to be answered.
    fn serve(&mut self, frame: &mut Frame) -> Result<()> {
        let Object::Handle(object) = frame.object else {
            let method = self.share.method_of(frame)?;
            self.share.unwrap(frame);
            return self.call(method, frame);
        };
        let target = self.share.target_of(object).ok_or_else(damaged)?;
        let request = HandleRequest::from_frame(frame).ok_or_else(damaged)?;
        self.obey(frame.call, &target, request);
        Ok(())
    }

    fn answer_callback(&self, number: CallNumber, frame: &mut Frame) {
        if let Some(call) = self.calls.get(&number) {
            call.ticket.answer_callback(frame);
        }
    }

    /// Makes the call in `frame`. It fails if the call names an object that the holder does not
    /// have.
    fn call(&mut self, method: &'static Method, frame: &mut Frame) -> Result<()> {
        let number = frame.call;
        let target = self.target();
        target.core().follow_levels();
        let request = Request {
            terms: frame.terms,
            pin: self.share.grant_of(frame.object).ok_or_else(damaged)?,
            // Only a blocking call is held back here. After any other, the holder itself asks for
            // room, and a later call must not overtake it meanwhile.
            waits_for_room: frame.terms.is_blocking,
            ..Request::new(method, self.share.errand(frame.object))
        };
        match Ticket::try_submit(target.core().clone(), &request, frame) {
            Ok(ticket) => self.add(number, ticket, Then::Reply),
            Err(room) => self.add(number, room, Then::Call(method, std::mem::take(frame))),
        }
        Ok(())
    }

    /// Does to `target` what a method of the holder's handle asks for.
    fn obey(&mut self, number: CallNumber, target: &Target, request: HandleRequest) {
        static ROOM: Method = Method::named("send");
        let owner = Owner(target);
        let ticket = match request {
            HandleRequest::Kill => owner.kill(),
            HandleRequest::Restart => owner.restart(),
            HandleRequest::Reload => owner.reload(),
            HandleRequest::Save(limit) => owner.save(limit),
            HandleRequest::Stop(grace) => owner.stop(grace),
            HandleRequest::Pin => {
                let (pinned, granted) = owner.pin();
                return self.add(number, granted, Then::Lend(pinned));
            }
            HandleRequest::Fork(limit) => {
                let (forked, started) = owner.fork(limit);
                return self.add(number, started, Then::Lend(forked));
            }
            HandleRequest::StackTrace => trace(target),
            HandleRequest::Room => {
                // A grant is read under the service's lock, so that its life cannot end meanwhile.
                let mut admin = target.core().admin();
                let life = target.grant().and_then(Grant::living);
                Ticket::slow(
                    target.core().clone(),
                    &ROOM,
                    admin.wait_for(&ROOM, Awaited::Room(life)),
                )
            }
            HandleRequest::Status => return self.answer(number, Ok(owner.status())),
            HandleRequest::Workers => return self.answer(number, Ok(owner.workers())),
            HandleRequest::Output => return self.answer(number, Ok(owner.output())),
            HandleRequest::Watch => return self.answer(number, owner.watch()),
            HandleRequest::Resize(workers) => return self.answer(number, owner.resize(workers)),
            HandleRequest::Ping => return self.answer(number, Ok(())),
            HandleRequest::ReaderWaits { stream, call } => {
                if let Some(stream) = self.calls.get(&stream)
                    && let Some(call) = self.calls.get(&call)
                {
                    call.ticket.sleeper().wait_as_reader_of(&stream.ticket.sleeper());
                }
                return self.answer(number, Ok(()));
            }
            HandleRequest::CallbackWaits { thread, call } => {
                if let Some(call) = self.calls.get(&call) {
                    call.ticket.sleeper().wait_in_callback(thread);
                }
                return self.answer(number, Ok(()));
            }
        };
        self.add(number, ticket, Then::Reply);
    }

    fn answer(&mut self, number: CallNumber, value: Result<impl Serialize>) {
        self.answers.push_back(reply(number, value));
    }

    fn add(&mut self, number: CallNumber, ticket: Ticket, then: Then) {
        ticket.sleeper().set_waker(self.ready.waker(number as usize), Reading::ByCallers);
        self.calls.insert(number, Borrowing { ticket, then, sent: 0, credit: u64::MAX });
    }

    /// Puts what the call with this number has next in `frame`. False if there is nothing to pass on.
    fn take(&mut self, number: CallNumber, frame: &mut Frame) -> bool {
        let Some(call) = self.calls.get_mut(&number).filter(|call| call.sent < call.credit) else {
            return false;
        };
        frame.packet.clear();
        frame.call = number;
        let Step::Done(taken) = call.ticket.try_take_item(&mut frame.packet, None) else {
            call.ticket.sleeper().set_waker(self.ready.waker(number as usize), Reading::ByCallers);
            return false;
        };
        match taken {
            Taken::Opened(window) => {
                call.credit = window;
                *frame = Frame::with_number(Kind::Open, number, window);
            }
            Taken::Item => {
                call.sent += frame.packet.item_weight();
                frame.kind = Kind::Item;
            }
            Taken::Callback(index, _) => {
                frame.kind = Kind::Callback;
                frame.method = index;
            }
            Taken::End(outcome) => return self.end(number, outcome, frame),
        }
        self.ready.push(number as usize);
        true
    }

    /// Turns `frame`, which has the ticket's value, into the last frame of its call. False if there
    /// is nothing to send, because the ticket was only a wait for room.
    fn end(&mut self, number: CallNumber, outcome: Outcome, frame: &mut Frame) -> bool {
        let call = self.calls.remove(&number).expect("its ticket was just used");
        match (outcome, call.then) {
            (Ok(()), Then::Call(method, mut request)) => {
                if let Err(error) = self.call(method, &mut request) {
                    self.refuse(&request, error);
                }
                return false;
            }
            (Ok(()), Then::Reply) => frame.kind = Kind::Reply,
            (Ok(()), Then::Lend(target)) => {
                let passed = Passed::of(&target.granted(), self.share.lent.worker_type.clone());
                *frame = reply(number, passed.map(|loan| loan.for_holder(self.share.is_foreign)));
            }
            (Err(failure), _) => {
                let mut error = self.target().core().info.with_output(failure.error.clone());
                if self.share.is_foreign {
                    let value = error.value().map(|(value, _)| value.clone().between_builds());
                    error = error.with_value(value);
                }
                *frame = WholeError::frame(number, &error);
                self.failures.insert(number, failure);
            }
        }
        true
    }
}

impl Port for Borrower {
    fn send(&mut self, frame: &mut Frame) -> usize {
        match frame.kind {
            Kind::DropObjects => self.share.drop_objects(frame),
            Kind::Return | Kind::Unwind => self.answer_callback(frame.call, frame),
            _ => {
                if let Err(error) = self.serve(frame) {
                    self.refuse(frame, error);
                }
            }
        }
        0
    }

    fn receive(&mut self, frame: &mut Frame) -> Step<()> {
        if let Some(answer) = self.answers.pop_front() {
            *frame = answer;
            return Step::Done(());
        }
        let Some(number) = self.ready.pop() else { return Step::Idle };
        if !self.take(number as CallNumber, frame) {
            return Step::Moved;
        }
        // The frame that announces an answer's objects goes first, and the answer is the next to be
        // received.
        if let Some(news) = self.share.export(frame) {
            self.answers.push_front(std::mem::replace(frame, news));
        }
        Step::Done(())
    }

    fn unsent(&self) -> usize {
        0
    }

    /// This never says that the call will not run. The holder learns that from the call's answer.
    fn cancel(&mut self, number: CallNumber, _: Withdrawal) -> bool {
        if let Some(call) = self.calls.get(&number) {
            call.ticket.cancel();
        }
        false
    }

    fn credit(&mut self, number: CallNumber, weight: u64) {
        if let Some(call) = self.calls.get_mut(&number) {
            call.credit = weight;
            self.ready.push(number as usize);
        }
    }

    fn release(&mut self, number: CallNumber, heard: Heard) {
        self.calls.remove(&number);
        match self.failures.remove(&number) {
            Some(failure) if heard == Heard::Yes => {
                failure.mark_reported();
            }
            Some(failure) => self.target().controller.keep_for_watch(failure),
            None => {}
        }
    }
}

impl Drop for Borrower {
    fn drop(&mut self) {
        for failure in std::mem::take(&mut self.failures).into_values() {
            self.target().controller.keep_for_watch(failure);
        }
    }
}

/// The answer to a [`HandleRequest`].
fn reply(number: CallNumber, value: Result<impl Serialize>) -> Frame {
    match value.and_then(|value| wire::encode(HandleRequest::CODEC, &value, usize::MAX)) {
        Ok(packet) => Frame::new(Kind::Reply, packet).of_call(number),
        Err(error) => WholeError::frame(number, &error),
    }
}

/// Has another thread fetch the stack, since that can take seconds and the lender must not wait.
fn trace(target: &Target) -> Ticket {
    let core = target.core();
    let id = core.admin().open(&STACK_TRACE);
    let target = target.clone();
    let job = move || {
        let encode = |stack| wire::encode(HandleRequest::CODEC, &stack, usize::MAX);
        let packet = Owner(&target).stack_trace().and_then(encode);
        target.core().admin().resolve(id, packet.map_err(Into::into));
    };
    if let Err(error) = thread::spawn("procworker-stack", Role::Background, job) {
        core.admin().resolve(id, Err(refused("starting a thread")(error).into()));
    }
    Ticket::slow(core.clone(), &STACK_TRACE, id)
}
