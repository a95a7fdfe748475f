//! The right to one call's outcome, and the ways to wait for it.

use super::Submitted;
use super::claim::{Claim, OnLoss, Taken, tell_owner_heard};
use super::core::Core;
use super::info::Info;
use super::items::ItemBuffer;
use super::record::{CallId, Errand, Outcome, Request};
use super::sleeper::{Peek, Sleeper, Take};
use super::stream::Party;
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::incident::Incident;
use crate::output::Span;
use crate::wait::{self, SpinPolicy, Step};
use crate::wire::{Codec, Frame, HandleRequest, Method, Object, ObjectId, Packet};
use serde::de::DeserializeOwned;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::task::{Context, Poll};
use std::time::Duration;

/// A `Pending` without its type. Dropping it leaves a failure to `watch`.
///
/// `C` is how it holds its service. A blocking call only borrows that, which spares it the atomic
/// count of an `Arc`.
pub(crate) struct Ticket<C: Deref<Target = Core> = Arc<Core>> {
    core: C,
    /// `None` once the outcome is taken.
    id: Option<CallId>,
    method: &'static Method,
    /// Whether it waits for a start, an exit or the like. Such a wait does not spin, and cannot be
    /// cancelled.
    pub(crate) is_slow: bool,
    pub(crate) cancels_on_drop: bool,
    on_loss: OnLoss,
    /// The codec of its value or its items, if that is not the worker's own.
    pub(crate) codec: Option<Codec>,
    /// Whether the owner of a passed proxy has been told that a callback waits for this call.
    has_told_owner: AtomicBool,
    /// The number of the life that gave what was taken last.
    life_number: u32,
    /// The call's span. While the ticket holds this, the record's reference is not the last, and so
    /// can be dropped under the lock.
    span: Option<Arc<Span>>,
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

    /// As [`Self::submit`], but it never blocks. If too much is queued, the call is not made, and
    /// the error is a ticket that resolves once there is room.
    pub(crate) fn try_submit(
        core: C,
        request: &Request<'_>,
        frame: &mut Frame,
    ) -> Result<Self, Self> {
        let submitted = core.lock().submit(request, frame);
        match submitted {
            Submitted::Call(id) => Ok(Self::new(core, request.method, id)),
            Submitted::Full(room) => Err(Self::slow(core, request.method, room)),
        }
    }

    #[inline]
    pub(super) fn new(core: C, method: &'static Method, id: CallId) -> Self {
        Self {
            core,
            id: Some(id),
            method,
            is_slow: false,
            cancels_on_drop: false,
            on_loss: OnLoss::Tell,
            codec: None,
            has_told_owner: AtomicBool::new(false),
            life_number: 0,
            span: None,
        }
    }

    /// The ticket of the record `id`, which is no method's call.
    pub(crate) fn slow(core: C, method: &'static Method, id: CallId) -> Self {
        let mut ticket = Self::new(core, method, id);
        ticket.is_slow = true;
        ticket
    }

    /// The ticket of a call whose outcome is known before it is made.
    #[cold]
    pub(crate) fn resolved(
        core: C,
        method: &'static Method,
        outcome: Result<Packet, Incident>,
    ) -> Self {
        let id = core.admin().open_resolved(method, outcome);
        Self::slow(core, method, id)
    }

    /// Sends `request` to the process that owns the worker. It is for the handle of `object`, or
    /// without one for the worker's.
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

    /// Moves the call to a new ticket, which reads its stream. This one is left empty.
    pub(crate) fn hand_on(&mut self) -> Self
    where
        C: Clone,
    {
        Self {
            core: self.core.clone(),
            id: self.id.take(),
            span: self.span.take(),
            has_told_owner: AtomicBool::new(false),
            ..*self
        }
    }

    /// Has the reply given even if it comes from a fresh state that nobody has heard of.
    pub(crate) fn ignore_losses(&mut self) {
        self.on_loss = OnLoss::Ignore;
    }

    /// Cancels a method's call, unless its outcome has come.
    pub(crate) fn cancel(&self) {
        // A fork shares the rings with its parent, but the calls in them are the parent's.
        if let Some(id) = self.id.filter(|_| !self.is_slow && !self.core.is_inherited()) {
            self.core.lock().cancel(id);
        }
    }

    /// The facts about its service, such as the worker's name.
    pub(crate) fn info(&self) -> &Info {
        &self.core.info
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
        matches!(self.core.lock().pump_for(self.id()), Step::Done(()))
    }

    /// As [`Self::is_ready`], but it reads nothing from the worker.
    pub(crate) fn is_resolved(&self) -> bool {
        self.with_claim(|claim| claim.record().is_ready())
    }

    /// The call's failure, if that has come. It stays in the record, and does not count as
    /// reported.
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

    /// As [`Self::try_take_item`]. If that gives an item, all further items that have come are
    /// moved to `rest`, which must be empty.
    pub(crate) fn try_take_items(
        &mut self,
        packet: &mut Packet,
        rest: &mut ItemBuffer,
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

    /// Runs `first`, and takes what the call has next, under one lock. The caller has to call
    /// [`Self::flush_output`] before it passes that on.
    #[inline]
    fn try_next(&mut self, packet: &mut Packet, first: impl FnOnce(&mut Claim<'_>)) -> Step<Taken> {
        let id = self.id();
        let claim = &mut Claim { service: &mut self.core.lock(), id };
        first(claim);
        // Taking the outcome frees the record, so this is read first.
        let life_number = claim.record().life_number;
        let step = claim.take(packet, self.on_loss);
        if let Step::Done(taken) = &step {
            self.life_number = life_number;
            if let Taken::End(_) = taken {
                self.id = None;
            }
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

    /// The means to sleep until the call is ready, for a wait that looks at several things.
    pub(crate) fn sleeper(&self) -> Sleeper<'_> {
        Sleeper {
            core: &self.core,
            id: self.id(),
            method: self.method,
            has_told_owner: &self.has_told_owner,
        }
    }

    /// Waits until the outcome is there, and leaves it to be taken. False if `deadline` passes
    /// first.
    pub(crate) fn wait(&self, deadline: Deadline) -> bool {
        let is_there = self.id.is_none()
            || wait::block(&mut Peek(self.sleeper()), self.spin_policy(), deadline).is_some();
        if is_there {
            self.flush_output(deadline);
        }
        is_there
    }

    /// Waits until `look` takes something. `None` if `deadline` passes first.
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
        let taken = wait::block(&mut Take { ticket: self, look }, spin, deadline)?;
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
        wait::poll(&mut Take { ticket: self, look }, spin, context)
    }

    /// Waits until what the worker has printed and logged has got out, so that it appears before
    /// anything that the caller does with the reply.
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
        let is_news = incident.mark_reported();
        if is_news && let Some(number) = incident.receipt {
            tell_owner_heard(&mut self.core.lock(), number);
        }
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
        Ticket::slow(core, method, room).wait(Deadline::Never);
    }
    loop {
        let submitted = core.lock().submit(request, frame);
        match submitted {
            Submitted::Call(id) => return id,
            Submitted::Full(room) => wait_for_room(core, request.method, room),
        }
    }
}

impl<C: Deref<Target = Core>> Drop for Ticket<C> {
    #[inline]
    fn drop(&mut self) {
        #[inline(never)]
        fn abandon(core: &Core, id: CallId, cancels: bool) {
            // In a fork, the lock may have been copied while it was held. Releasing it could also
            // run an agenda that acts on the parent's workers.
            if core.is_inherited() {
                return;
            }
            let mut service = core.lock();
            if cancels {
                service.cancel(id);
            }
            // The value may hold objects of this thread. Dropping those or the waiter runs the
            // user's code, so both outlive the lock.
            let value = service.calls.records.take_value(id);
            let waiter = Claim { service: &mut service, id }.abandon();
            drop(service);
            drop(value);
            drop(waiter);
        }
        if let Some(id) = self.id {
            abandon(&self.core, id, self.cancels_on_drop && !self.is_slow);
        }
    }
}
