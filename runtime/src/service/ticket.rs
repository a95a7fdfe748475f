//! The right to one call's outcome, and the ways to wait for it.

use super::claim::{Claim, OnLoss, Taken};
use super::core::Core;
use super::record::{CallId, Errand, Outcome, Reading, Request, Waiter};
use super::stream::Party;
use super::{Service, Submitted};
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::incident::Incident;
use crate::output::Span;
use crate::wait::{self, Await, SpinPolicy, Step, Wait};
use crate::wire::{CallingThread, Codec, Frame, HandleRequest, Method, Object, ObjectId, Packet};
use serde::de::DeserializeOwned;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

/// A `Pending` without its type. Dropping it leaves a failure to `watch`.
///
/// A blocking call only borrows its core, which saves it counting references.
pub(crate) struct Ticket<C: Deref<Target = Core> = Arc<Core>> {
    core: C,
    /// `None` once the outcome is taken.
    id: Option<CallId>,
    method: &'static Method,
    /// It waits for a start, an exit or the like, which no spinning can catch and no cancel can stop.
    is_slow: bool,
    pub(crate) cancels_on_drop: bool,
    on_loss: OnLoss,
    /// That of its value or its items, if that is not the worker's own.
    pub(crate) codec: Option<Codec>,
    /// Whether its owner has been told that a callback waits for it.
    is_noted: AtomicBool,
    /// The number of the life that gave what was taken last.
    life_number: u32,
    /// While it holds this, the record's is not the last reference, and may be dropped under the lock.
    span: Option<Arc<Span>>,
}

/// Whose sleep the monitor has to read answers for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Awaits {
    /// The sleeper waits for this call alone, or has seen to the others.
    ThisCall,
    /// It waits for any call of the service.
    AnyCall,
}

/// Making and dropping.
impl<C: Deref<Target = Core>> Ticket<C> {
    /// Makes a call whose arguments are in `frame`. It may block while too much is queued.
    #[inline(always)]
    pub(crate) fn submit(core: C, request: Request<'_>, frame: &mut Frame) -> Self {
        let id = submit_or_wait(&core, &request, frame);
        let mut ticket = Self::new(core, request.method, id);
        ticket.span = request.span;
        ticket
    }

    /// As [`Self::submit`], but in place of blocking it fails with a ticket for the room.
    pub(crate) fn try_submit(
        core: C,
        request: &Request<'_>,
        frame: &mut Frame,
    ) -> Result<Self, Self> {
        let submitted = core.lock().submit(request, frame);
        match submitted {
            Submitted::Call(id) => Ok(Self::new(core, request.method, id)),
            Submitted::Full(room) => Err(Self::new(core, request.method, room).into_slow()),
        }
    }

    #[inline]
    pub(super) fn new(core: C, method: &'static Method, id: CallId) -> Self {
        let on_loss = OnLoss::Tell;
        Self {
            core,
            id: Some(id),
            method,
            is_slow: false,
            cancels_on_drop: false,
            on_loss,
            codec: None,
            is_noted: AtomicBool::new(false),
            life_number: 0,
            span: None,
        }
    }

    /// For a record that is no method's call. `open` makes it.
    pub(crate) fn slow(
        core: C,
        method: &'static Method,
        open: impl FnOnce(&mut Service) -> CallId,
    ) -> Self {
        let id = open(&mut core.lock());
        Self::new(core, method, id).into_slow()
    }

    pub(crate) fn into_slow(mut self) -> Self {
        self.is_slow = true;
        self
    }

    /// For a call whose outcome is known before it is made.
    #[cold]
    pub(crate) fn resolved(
        core: C,
        method: &'static Method,
        outcome: Result<Packet, Incident>,
    ) -> Self {
        Self::slow(core, method, |service| {
            let id = service.open(method);
            service.resolve(id, outcome);
            id
        })
    }

    /// Asks something of the process that owns the worker, for its own handle or that of an `object`.
    pub(crate) fn ask_owner(
        core: C,
        method: &'static Method,
        object: Option<ObjectId>,
        request: &HandleRequest,
    ) -> Self {
        let errand = Errand::Call(Object::Handle(object));
        let mut ticket = Self::submit(core, Request::new(method, errand), &mut request.to_frame());
        ticket.is_slow = request.is_slow();
        ticket.codec = Some(HandleRequest::CODEC);
        ticket
    }

    /// A ticket for the rest of the call, which this one has no more to do with.
    pub(crate) fn hand_on(&mut self) -> Self
    where
        C: Clone,
    {
        let is_noted = AtomicBool::new(false);
        Self {
            core: self.core.clone(),
            id: self.id.take(),
            span: self.span.take(),
            is_noted,
            ..*self
        }
    }

    /// Has the reply given even if it comes from a fresh state that nobody has heard of.
    pub(crate) fn ignore_losses(&mut self) {
        self.on_loss = OnLoss::Ignore;
    }

    /// Cancels a method's call, unless its outcome has come.
    pub(crate) fn cancel(&self) {
        // A fork shares the worker's memory with its parent, but none of its calls.
        if let Some(id) = self.id.filter(|_| !self.is_slow && !self.core.is_inherited()) {
            self.core.lock().cancel(id);
        }
    }

    pub(crate) fn worker(&self) -> &Arc<str> {
        self.core.info.name()
    }

    /// The worker's place among those that were started with it.
    pub(crate) fn worker_index(&self) -> usize {
        self.core.info.options.index
    }

    pub(crate) fn method(&self) -> &'static str {
        self.method.name
    }

    #[inline]
    fn id(&self) -> CallId {
        self.id.expect("a `Pending` was used after it had given its outcome")
    }

    #[inline]
    fn with_claim<T>(&self, act: impl FnOnce(&mut Claim<'_>) -> T) -> T {
        let id = self.id();
        act(&mut Claim { service: &mut self.core.lock(), id })
    }
}

/// Looking, which never blocks.
impl<C: Deref<Target = Core>> Ticket<C> {
    pub(crate) fn is_ready(&self) -> bool {
        matches!(self.look(), Step::Done(()))
    }

    fn look(&self) -> Step<()> {
        self.core.lock().pump_for(self.id())
    }

    /// Whether the outcome has been read from the worker already.
    pub(crate) fn is_resolved(&self) -> bool {
        self.with_claim(|claim| claim.record().is_ready())
    }

    /// The outcome, if it is there and is a failure. It stays to be taken.
    pub(crate) fn failure(&self) -> Option<Incident> {
        self.id?;
        self.with_claim(|claim| {
            claim.service.pump_for(claim.id);
            claim.record().failure.clone()
        })
    }

    /// Takes the outcome, or the news that the call's stream has opened, which counts as its success.
    #[inline]
    pub(crate) fn try_take(&mut self, packet: &mut Packet) -> Step<Outcome> {
        self.try_next(packet, |_| {}).map(|taken| match taken {
            Taken::End(outcome) => outcome,
            Taken::Opened(_) | Taken::Item => Ok(()),
            Taken::Callback(..) => unreachable!("a call that has callbacks is never pending"),
        })
    }

    /// Takes whatever the call has next, and asks for an item if it streams.
    #[inline]
    pub(crate) fn try_take_item(
        &mut self,
        packet: &mut Packet,
        reader: Option<Party>,
    ) -> Step<Taken> {
        self.try_next(packet, |claim| claim.ask(reader))
    }

    /// As [`Self::try_take_item`], and it moves the items after that one to `rest`, which is empty.
    pub(crate) fn try_take_items(
        &mut self,
        packet: &mut Packet,
        rest: &mut super::ItemBuffer,
    ) -> Step<Taken> {
        let taken = self.try_take_item(packet, None);
        if let Step::Done(Taken::Item) = taken {
            self.with_claim(|claim| claim.take_items(rest));
        }
        taken
    }

    /// Sends `frame` as the answer to the callback that was taken last.
    pub(crate) fn answer_callback(&self, frame: &mut Frame) {
        self.with_claim(|claim| claim.answer_callback(frame));
    }

    /// It leaves [`Self::flush_output`] to its caller.
    #[inline]
    fn try_next(&mut self, packet: &mut Packet, first: impl FnOnce(&mut Claim<'_>)) -> Step<Taken> {
        let id = self.id();
        let claim = &mut Claim { service: &mut self.core.lock(), id };
        first(claim);
        let life_number = claim.record().life_number;
        let step = claim.take(packet, self.on_loss);
        if let Step::Done(taken) = &step {
            self.life_number = life_number;
            self.id = self.id.filter(|_| !matches!(taken, Taken::End(_)));
        }
        step
    }
}

/// Waiting.
impl<C: Deref<Target = Core>> Ticket<C> {
    /// How a wait for it begins.
    #[inline]
    pub(crate) fn spin_policy(&self) -> SpinPolicy {
        if self.is_slow { SpinPolicy::NEVER } else { SpinPolicy::ADAPTIVE }
    }

    /// False while calls wait for a life to come free. Every core then has work, and a sleeper is woken by
    /// the worker itself, where a thread that has yielded would leave the answer to the monitor. Under
    /// a lease the calls are too quick for that to pay.
    pub(crate) fn may_yield(&self) -> bool {
        let service = self.core.lock();
        service.calls.dispatcher.queue.is_empty()
            || service.lives.end() <= 1
            || service.lease.is_held()
    }

    /// True once the outcome is there, or has been taken.
    pub(crate) fn wait(&self, deadline: Deadline) -> bool {
        let is_there = self.id.is_none()
            || wait::block(&mut Peek(self), self.spin_policy(), deadline).is_some();
        if is_there {
            self.flush_output(deadline);
        }
        is_there
    }

    /// Waits until `look` takes something.
    #[inline]
    pub(crate) fn take_by<T>(
        &mut self,
        look: impl FnMut(&mut Self) -> Step<T>,
        deadline: Deadline,
    ) -> Option<T> {
        self.take_after(self.spin_policy(), look, deadline)
    }

    /// As [`Self::take_by`], for a wait that begins with `spin`.
    #[inline]
    pub(super) fn take_after<T>(
        &mut self,
        spin: SpinPolicy,
        look: impl FnMut(&mut Self) -> Step<T>,
        deadline: Deadline,
    ) -> Option<T> {
        let taken = wait::block(&mut Take(self, look), spin, deadline)?;
        self.flush_output(deadline);
        Some(taken)
    }

    /// As [`Self::take_by`], for a future.
    #[inline]
    pub(crate) fn poll_by<T>(
        &mut self,
        look: impl FnMut(&mut Self) -> Step<T>,
        context: &Context<'_>,
    ) -> Poll<T> {
        let spin = self.spin_policy();
        wait::poll(&mut Take(self, look), spin, context)
    }

    /// Sleeps until this call is ready or `deadline` passes, at the longest. `also` gets a waker
    /// that ends the sleep too, and gives false if there is no need to sleep. True if data moved.
    #[inline(never)]
    pub(crate) fn sleep_once(
        &self,
        deadline: Deadline,
        awaits: Awaits,
        also: impl FnOnce(Waker) -> bool,
    ) -> bool {
        self.note_waiter(Party::this_thread());
        let id = self.id();
        let mut service = self.core.lock();
        let mut claim = Claim { service: &mut service, id };
        let bed = claim.bed();
        let has_moved = claim.service.pump();
        if !has_moved && !claim.record().is_ready() {
            let reading = if awaits == Awaits::AnyCall { Reading::ByMonitor } else { bed.reading };
            claim.add_sleeper(Waiter { waker: bed.permit.waker(), reading }, awaits);
            drop(service);
            if also(bed.permit.waker()) {
                bed.permit.sleep(deadline);
            }
            service = self.core.lock();
            service.calls.records.remove_sleeper(&bed.permit.waker());
        }
        bed.leave(&mut service) || has_moved
    }

    /// Has `waker` woken when the call is ready.
    pub(crate) fn set_waker(&self, waker: Waker, reading: Reading) {
        let before =
            self.core.lock().calls.records.set_waiter(self.id(), Waiter { waker, reading });
        drop(before);
    }

    /// Takes note that `party` waits for this call, which must then not wait for a stream that it reads,
    /// or for a callback that this thread runs.
    pub(crate) fn note_waiter(&self, party: Party) {
        for request in self.with_claim(|claim| claim.note_waiter(party)) {
            drop(Ticket::ask_owner(&*self.core, self.method, None, &request));
        }
        if let Some(thread) = CallingThread::in_callback() {
            self.wait_in_callback(thread);
        }
    }

    /// Takes note that `thread`, of any process, waits for this call in the midst of a callback.
    pub(crate) fn wait_in_callback(&self, thread: CallingThread) {
        if self.id.is_some()
            && let Some(request) = self.with_claim(|claim| claim.wait_in_callback(thread))
            && !self.is_noted.swap(true, Relaxed)
        {
            drop(Ticket::ask_owner(&*self.core, self.method, None, &request));
        }
    }

    /// The same, for a party in another process that reads `stream`.
    pub(crate) fn wait_as_reader_of(&self, stream: &Self) {
        if let Some(stream) = stream.id.filter(|_| self.id.is_some()) {
            self.with_claim(|claim| claim.wait_as_reader_of(stream));
        }
    }

    /// Lets what the worker has printed and logged get out, before its caller hears what followed.
    #[inline]
    pub(crate) fn flush_output(&self, deadline: Deadline) {
        let life_number = || {
            self.id.map_or(self.life_number, |id| self.core.lock().calls.records[id].life_number)
        };
        self.core.info.flush(|| life_number() as usize, deadline);
    }
}

/// Making the user's result.
impl<C: Deref<Target = Core>> Ticket<C> {
    /// Decodes the value or the item that this ticket gave.
    #[inline]
    pub(crate) fn decode<T: DeserializeOwned>(&self, packet: &mut Packet) -> Result<T> {
        let info = &self.core.info;
        info.decode(self.method, self.codec.unwrap_or(info.options.launch.settings.codec), packet)
    }

    /// The error of `incident` as the user is to get it, which counts as reporting it.
    #[cold]
    pub(crate) fn report(&self, incident: &Incident) -> Error {
        if let Some(number) = incident.receipt.filter(|_| incident.mark_reported()) {
            self.core.lock().tell_owner_heard(number);
        }
        incident.mark_reported();
        self.core.info.with_output(incident.error.clone())
    }

    /// The failure for a caller who has stopped waiting.
    #[cold]
    pub(crate) fn gave_up(&self, limit: Duration) -> Incident {
        let fate = if self.cancels_on_drop { "is cancelled" } else { "was not cancelled" };
        let cause = format!("no reply within {limit:?}; the call {fate}");
        let error = self.core.info.blame(self.method, Error::new(ErrorKind::Timeout, cause));
        error.with_may_have_run(true).into()
    }
}

/// Submits a call, once there is room for it.
#[inline]
fn submit_or_wait(core: &Core, request: &Request<'_>, frame: &mut Frame) -> CallId {
    #[cold]
    fn wait_for_room(core: &Core, method: &'static Method, room: CallId) {
        Ticket::slow(core, method, |_| room).wait(Deadline::Never);
    }
    loop {
        let submitted = core.lock().submit(request, frame);
        match submitted {
            Submitted::Call(id) => return id,
            Submitted::Full(room) => wait_for_room(core, request.method, room),
        }
    }
}

/// A wait that takes something with its function.
struct Take<'a, C: Deref<Target = Core>, F>(&'a mut Ticket<C>, F);

impl<C: Deref<Target = Core>, T, F: FnMut(&mut Ticket<C>) -> Step<T>> Wait for Take<'_, C, F> {
    type Output = T;

    #[inline]
    fn look(&mut self) -> Step<T> {
        self.1(self.0)
    }

    fn sleep(&mut self, deadline: Deadline) -> Step<T> {
        Step::moved_if(self.0.sleep_once(deadline, Awaits::ThisCall, |_| true))
    }

    fn may_yield(&self) -> bool {
        self.0.may_yield()
    }
}

impl<C: Deref<Target = Core>, F> Await for Take<'_, C, F>
where
    Self: Wait,
{
    fn is_settled(&self) -> bool {
        self.0.is_resolved()
    }

    fn register(&mut self, waker: &Waker) {
        self.0.note_waiter(Party::task(waker));
        self.0.set_waker(waker.clone(), Reading::ByMonitor);
    }
}

/// A wait that leaves the outcome in its record.
struct Peek<'a, C: Deref<Target = Core>>(&'a Ticket<C>);

impl<C: Deref<Target = Core>> Wait for Peek<'_, C> {
    type Output = ();

    fn look(&mut self) -> Step<()> {
        self.0.look()
    }

    fn sleep(&mut self, deadline: Deadline) -> Step<()> {
        Step::moved_if(self.0.sleep_once(deadline, Awaits::ThisCall, |_| true))
    }
}

impl<C: Deref<Target = Core>> Drop for Ticket<C> {
    #[inline]
    fn drop(&mut self) {
        #[inline(never)]
        fn abandon(core: &Core, id: CallId, cancels: bool) {
            // In a fork the lock may be held for good, and to release it could act on the workers.
            if core.is_inherited() {
                return;
            }
            let mut service = core.lock();
            if cancels {
                service.cancel(id);
            }
            // A value may hold objects of this thread, whose drop is the user's code.
            let value = service.calls.records.take_value(id);
            let waiter = service.abandon(id);
            drop(service);
            drop((value, waiter));
        }
        if let Some(id) = self.id {
            abandon(&self.core, id, self.cancels_on_drop && !self.is_slow);
        }
    }
}
