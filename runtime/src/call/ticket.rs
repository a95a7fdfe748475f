//! The claim on one outcome, and the ways to wait for it.

use super::core::Core;
use super::loan::Borrowed;
use super::request::Request;
use super::state::State;
use crate::connection::{Connection, ItemBuffer, Key, Outcome, Waiter};
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::incident::Incident;
use crate::output::Span;
use crate::transport::WaitPermit;
use crate::wait::{self, Await, SpinPolicy, Step, Wait};
use crate::wire::{Codec, Frame, Method, Packet};
use std::ops::Deref;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

/// A `Pending` without its type. Dropping it leaves a failure to `watch`.
///
/// A blocking call only borrows its core, which saves it counting references.
pub(crate) struct Ticket<C: Deref<Target = Core> = Arc<Core>> {
    core: C,
    /// `None` once the outcome is taken.
    key: Option<Key>,
    method: &'static Method,
    /// It waits for a start, an exit or the like, which no spinning can catch.
    is_slow: bool,
    pub(super) cancels_on_drop: bool,
    /// The member that gave the outcome, once that is taken.
    member: u32,
    /// While it holds this, the slot's is not the last reference, and may be dropped under the lock.
    _span: Option<Arc<Span>>,
}

impl<C: Deref<Target = Core>> Ticket<C> {
    /// Sends a call. It blocks while too much is unsent.
    #[inline]
    pub(super) fn send(core: C, request: &mut Request<'_>, frame: Result<&mut Frame>) -> Self {
        let key = match (frame, &core.info.borrowed) {
            (Ok(frame), None) => submit(&core, request, frame),
            (Ok(frame), Some(borrowed)) => submit_to_owner(&core, borrowed, request, frame),
            (Err(error), _) => refuse(&core, request, error),
        };
        Self::new(core, request.method, key).holding(request.span.take())
    }

    #[inline]
    pub(super) fn new(core: C, method: &'static Method, key: Key) -> Self {
        let key = Some(key);
        Self { core, key, method, is_slow: false, cancels_on_drop: false, member: 0, _span: None }
    }

    /// For a slot that is not a method's. `open` makes it.
    pub(super) fn slow(
        core: C,
        method: &'static Method,
        open: impl FnOnce(&mut State) -> Key,
    ) -> Self {
        let key = open(&mut core.lock());
        let mut ticket = Self::new(core, method, key);
        ticket.is_slow = true;
        ticket
    }

    /// For the items of the call that `request` is about to make.
    pub(super) fn follower(core: C, request: &mut Request<'_>) -> Self {
        let key = core.lock().slots.open();
        let mut ticket = Self::new(core, request.method, key);
        (ticket.cancels_on_drop, request.follower) = (true, Some(key));
        ticket.holding(request.span.clone())
    }

    /// For a ticket whose slot has been given `span`.
    #[inline]
    pub(super) fn holding(mut self, span: Option<Arc<Span>>) -> Self {
        self._span = span;
        self
    }

    /// Cancels a method's call, unless its outcome has come.
    pub(super) fn cancel(&self) {
        // A fork shares the worker's memory with its parent, but none of its calls.
        if let Some(key) =
            self.key.filter(|_| !self.is_slow && !self.core.info.watch.is_inherited())
        {
            self.core.lock().cancel(key);
        }
    }

    /// How a wait for it begins.
    #[inline]
    pub(crate) fn spin_policy(&self) -> SpinPolicy {
        if self.is_slow { SpinPolicy::NEVER } else { SpinPolicy::ADAPTIVE }
    }

    /// False while calls wait in its pool. Every core then has work, and a sleeper is woken by the
    /// worker itself, where a thread that has yielded would leave the answer to the monitor.
    pub(crate) fn may_yield(&self) -> bool {
        self.core.info.options.service.pool.is_none() || !self.core.lock().has_queue()
    }

    pub(crate) fn worker(&self) -> &Arc<str> {
        &self.core.info.options.launch.name
    }

    /// The worker's place among those that were started with it.
    pub(crate) fn worker_index(&self) -> usize {
        self.core.info.options.index
    }

    pub(crate) fn method(&self) -> &'static str {
        self.method.name
    }

    #[inline]
    fn key(&self) -> Key {
        self.key.expect("a `Pending` was used after it had given its outcome")
    }

    /// Reads what has come from the worker, and calls `found` if the outcome is there.
    #[inline]
    fn find<T>(&self, found: impl FnOnce(&mut State, Key) -> T) -> Step<T> {
        let (key, mut state) = (self.key(), self.core.lock());
        state.pump_for(key).map(|()| found(&mut state, key))
    }

    pub(crate) fn is_ready(&self) -> bool {
        matches!(self.find(|_, _| ()), Step::Done(()))
    }

    /// Whether the outcome has been read from the worker already.
    pub(crate) fn is_resolved(&self) -> bool {
        self.core.lock().slots.is_ready(self.key())
    }

    /// The outcome, if it is there and is a failure. It stays to be taken.
    pub(crate) fn failure(&self) -> Option<Incident> {
        self.key?;
        match self.find(|state, key| state.slots.failure(key)) {
            Step::Done(failure) => failure,
            _ => None,
        }
    }

    /// It never blocks, and so leaves [`Self::flush_output`] to its caller.
    #[inline]
    pub(crate) fn try_take(&mut self, packet: &mut Packet) -> Step<Outcome> {
        let step = self.find(|state, key| (state.slots.member(key), state.slots.take(key, packet)));
        step.map(|(member, outcome)| {
            (self.key, self.member) = (None, member as u32);
            outcome
        })
    }

    /// As [`Self::try_take`], for a follower: `Ok` with an item, unless the ticket [has ended](Self::has_ended).
    #[inline]
    pub(super) fn try_take_item(&mut self, packet: &mut Packet) -> Step<Outcome> {
        let step = self.find(|state, key| (state.slots.member(key), state.take_item(key, packet)));
        step.map(|(member, end)| {
            (self.key, self.member) = (self.key.filter(|_| end.is_none()), member as u32);
            end.unwrap_or(Ok(()))
        })
    }

    /// As [`Self::try_take_item`], but it moves all items that have come to `all`, which is empty. The
    /// worker must be this process's own.
    pub(super) fn try_take_items(&mut self, all: &mut ItemBuffer) -> Step<Outcome> {
        let (key, state) = (self.key(), &mut *self.core.lock());
        let moved = state.pump();
        if state.slots.take_items(key, all) {
            let connection = &mut state.members[state.slots.member(key)].connection;
            connection.iter_mut().for_each(|it| it.on_item_taken(key, &state.slots));
            Step::Done(Ok(()))
        } else if state.slots.is_done(key) {
            self.key = None;
            Step::Done(state.slots.take_item(key, &mut Packet::default()).expect("no item is left"))
        } else {
            Step::moved_if(moved)
        }
    }

    /// Whether it has given its outcome.
    #[inline]
    pub(super) fn has_ended(&self) -> bool {
        self.key.is_none()
    }

    /// True once the outcome is there, or has been taken.
    pub(crate) fn wait(&self, deadline: Deadline) -> bool {
        let mut peek = Peek(self);
        let is_there =
            self.key.is_none() || wait::block(&mut peek, self.spin_policy(), deadline).is_some();
        if is_there {
            self.flush_output(deadline);
        }
        is_there
    }

    /// Waits for the outcome, and takes it.
    #[inline]
    pub(crate) fn take(&mut self, packet: &mut Packet, deadline: Deadline) -> Option<Outcome> {
        self.take_by(Self::try_take, packet, deadline)
    }

    /// Waits until `look` takes something.
    #[inline]
    pub(super) fn take_by(
        &mut self,
        look: impl Fn(&mut Self, &mut Packet) -> Step<Outcome>,
        packet: &mut Packet,
        deadline: Deadline,
    ) -> Option<Outcome> {
        let spin = self.spin_policy();
        let outcome = wait::block(&mut Take(self, packet, look), spin, deadline)?;
        self.flush_output(deadline);
        Some(outcome)
    }

    /// As [`Self::take_by`], for a future.
    #[inline]
    pub(super) fn poll_by(
        &mut self,
        look: impl Fn(&mut Self, &mut Packet) -> Step<Outcome>,
        packet: &mut Packet,
        context: &Context<'_>,
    ) -> Poll<Outcome> {
        let spin = self.spin_policy();
        wait::poll(&mut Take(self, packet, look), spin, context)
    }

    /// Sleeps until this outcome comes or `deadline` passes, at the longest. `also` gets a waker
    /// that ends the sleep too, and gives false if there is no need to sleep. True if data moved.
    #[inline(never)]
    pub(crate) fn sleep_once(&self, deadline: Deadline, also: impl FnOnce(Waker) -> bool) -> bool {
        let (key, mut state) = (self.key(), self.core.lock());
        let connection =
            state.members.get(state.slots.member(key)).and_then(|it| it.connection.as_ref());
        let has_it = |it: &&Connection| !state.is_pool() || it.has(state.slots.serial(key));
        let permit = connection.filter(has_it).and_then(|it| it.signal()?.try_permit());
        let needs_monitor = permit.is_none();
        let permit = permit.unwrap_or_else(WaitPermit::detached);
        let moved = state.pump();
        if !moved && !state.slots.is_ready(key) {
            state.slots.add_sleeper(key, Waiter { waker: permit.waker(), needs_monitor });
            drop(state);
            if also(permit.waker()) {
                permit.sleep(deadline);
            }
            state = self.core.lock();
            state.slots.remove_sleeper(&permit.waker());
        }
        drop(permit);
        state.pump() || moved
    }

    /// Has `waker` woken when the outcome is there. Unless it `needs_monitor`, a reply waits until
    /// somebody reads it. The monitor reads a failure anyway.
    pub(crate) fn set_waker(&self, waker: Waker, needs_monitor: bool) {
        // An owner wakes its holder for any answer or for none.
        let needs_monitor = needs_monitor || self.core.info.borrowed.is_some();
        let waiter = Waiter { waker, needs_monitor };
        let before = self.core.lock().slots.set_waiter(self.key(), waiter);
        drop(before);
    }

    /// Lets what the worker has printed and logged get out, before its caller hears what followed.
    #[inline]
    pub(crate) fn flush_output(&self, deadline: Deadline) {
        match &self.core.info.console {
            Some(_) if self.core.info.options.service.pool.is_some() => self.flush_member(deadline),
            Some(console) => console.flush(deadline),
            None => {}
        }
    }

    #[inline(never)]
    fn flush_member(&self, deadline: Deadline) {
        let state = self.core.lock();
        let index = self.key.map_or(self.member as usize, |key| state.slots.member(key));
        let console = state.members[index].console.clone();
        drop(state);
        console.inspect(|console| console.flush(deadline));
    }

    /// Makes the user's result of the outcome that this ticket gave.
    #[inline]
    pub(crate) fn decode<T>(
        &self,
        outcome: Outcome,
        decode: impl FnOnce(Codec) -> Result<T>,
    ) -> Result<T> {
        match outcome {
            Ok(()) => decode(self.core.info.options.launch.settings.codec)
                .map_err(|error| blame(&self.core, self.method, error).with_may_have_run(true)),
            Err(incident) => Err(self.report(&incident)),
        }
    }

    /// The error of `incident` as the user is to get it, which counts as reporting it.
    #[cold]
    pub(crate) fn report(&self, incident: &Incident) -> Error {
        incident.mark_reported();
        if self.core.info.borrowed.is_some() {
            self.core.lock().session.iter_mut().for_each(|it| it.on_reported(incident));
        }
        self.core.with_output(incident.error.clone())
    }

    /// The failure for a caller who has stopped waiting.
    #[cold]
    pub(crate) fn gave_up(&self, limit: Duration) -> Incident {
        let fate = if self.cancels_on_drop { "is cancelled" } else { "was not cancelled" };
        let cause = format!("no reply within {limit:?}; the call {fate}");
        let error = blame(&self.core, self.method, Error::new(ErrorKind::Timeout, cause));
        error.with_may_have_run(true).into()
    }
}

#[inline]
fn submit(core: &Core, request: &mut Request<'_>, frame: &mut Frame) -> Key {
    #[cold]
    fn wait_for_room(core: &Core, request: &Request<'_>) {
        let Some(key) = core.lock().wait_for_room(request.pin) else { return };
        Ticket::slow(core, request.method, |_| key).wait(Deadline::Never);
    }
    loop {
        let key = core.lock().submit(request, frame);
        match key {
            Some(key) => return key,
            None => wait_for_room(core, request),
        }
    }
}

/// Sends a call to the process that has lent the worker.
#[inline(never)]
fn submit_to_owner(
    core: &Core,
    borrowed: &Borrowed,
    request: &Request<'_>,
    frame: &mut Frame,
) -> Key {
    let ((key, id), receipt, is_open) = core.lock().with_session(|session, slots| {
        let call = session.open(request.method.name, slots);
        slots.set_follower(call.0, request.follower);
        let receipt = (!request.is_blocking).then(|| session.open(request.method.name, slots));
        (call, receipt, session.check())
    });
    let receipt_id = receipt.map(|(_, id)| id);
    let sent = is_open.and_then(|()| borrowed.call(id, request, receipt_id, &mut frame.packet));
    core.lock().with_session(|session, slots| {
        receipt_id.into_iter().chain([id]).for_each(|id| session.confirm(id, sent.clone(), slots));
    });
    if let Some((key, _)) = receipt {
        // If that fails, so does the call.
        Ticket::new(core, request.method, key).take(&mut Packet::default(), Deadline::Never);
    }
    key
}

/// Opens the slot of a call that cannot be sent.
#[cold]
fn refuse(core: &Core, request: &Request<'_>, error: Error) -> Key {
    let slots = &mut core.lock().slots;
    let key = slots.open();
    slots.set_follower(key, request.follower);
    slots.resolve(key, Err(blame(core, request.method, error).into()));
    key
}

/// Adds the worker and the method to an error that arose on this side.
#[cold]
pub(super) fn blame(core: &Core, method: &'static Method, error: Error) -> Error {
    error.with_worker(core.info.options.launch.name.clone()).with_method(method.name)
}

/// A wait that takes the outcome or an item with its function, and puts the value in the packet.
struct Take<'a, C: Deref<Target = Core>, F>(&'a mut Ticket<C>, &'a mut Packet, F);

impl<C, F> Wait for Take<'_, C, F>
where
    C: Deref<Target = Core>,
    F: Fn(&mut Ticket<C>, &mut Packet) -> Step<Outcome>,
{
    type Output = Outcome;

    #[inline]
    fn look(&mut self) -> Step<Outcome> {
        self.2(self.0, self.1)
    }

    fn sleep(&mut self, deadline: Deadline) -> Step<Outcome> {
        Step::moved_if(self.0.sleep_once(deadline, |_| true))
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
        self.0.set_waker(waker.clone(), true);
    }
}

/// A wait that leaves the outcome in its slot.
struct Peek<'a, C: Deref<Target = Core>>(&'a Ticket<C>);

impl<C: Deref<Target = Core>> Wait for Peek<'_, C> {
    type Output = ();

    fn look(&mut self) -> Step<()> {
        self.0.find(|_, _| ())
    }

    fn sleep(&mut self, deadline: Deadline) -> Step<()> {
        Step::moved_if(self.0.sleep_once(deadline, |_| true))
    }
}

impl<C: Deref<Target = Core>> Drop for Ticket<C> {
    #[inline]
    fn drop(&mut self) {
        #[inline(never)]
        fn abandon(core: &Core, key: Key, cancels: bool) {
            // In a fork the lock may be held for good, and to release it could act on the workers.
            if !core.info.watch.is_inherited() {
                let waiter = core.lock().abandon(key, cancels);
                drop(waiter);
            }
        }
        if let Some(key) = self.key {
            abandon(&self.core, key, self.cancels_on_drop && !self.is_slow);
        }
    }
}
