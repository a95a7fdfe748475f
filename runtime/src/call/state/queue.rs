//! Takes calls in, refuses them, keeps those that no worker can have yet, and takes them back.

use super::{Awaited, State};
use crate::call::member::Grant;
use crate::call::options::Options;
use crate::call::request::Request;
use crate::connection::{Call, Key, Purpose, RequestCopy, Serial, Waiter};
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind};
use crate::incident::Incident;
use crate::lifecycle::Admission;
use crate::pool::{Dispatcher, may_wait_again};
use crate::wire::{Frame, Method, Withdrawal};
use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, OnceLock};

/// The calls that wait for a worker to be ready or free. Those that a lone worker has been sent wait
/// too, but in its connection.
pub(super) struct Queue {
    /// Each under its serial number.
    pub(super) calls: Dispatcher<Waiting>,
    /// That of their frames.
    weight: usize,
    /// When each call passes the `queue_timeout`, oldest first. Some may have begun or ended since.
    expiries: VecDeque<(Deadline, Serial)>,
    /// True for a lone worker with no bound on its queue, no saved state and no standby.
    pub(super) is_plain: bool,
}

pub(super) struct Waiting {
    pub(super) call: Call,
    /// When it passes the `queue_timeout`.
    pub(super) expiry: Deadline,
    pub(super) work: Work,
}

pub(super) enum Work {
    Call(Frame),
    /// A request for a worker to be pinned.
    Pin(Arc<Grant>),
}

/// A send blocks, or gives `Busy`, while this much waits to be written.
const MOST_UNSENT: usize = 64 << 20;
/// A pipelining sender reads answers after this many calls, so that the worker never lacks room.
const PUMP_EVERY: usize = 64;

impl Queue {
    pub(super) fn new(options: &Options) -> Self {
        let is_plain = options.service.any_used().is_none() && !options.saves();
        Self { calls: Dispatcher::new(), weight: 0, expiries: VecDeque::new(), is_plain }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.calls.len() == 0
    }

    pub(super) fn hold(&mut self, call: Call, expiry: Deadline, work: Work) {
        let waiting = Waiting { call, expiry, work };
        self.weight += waiting.weight();
        self.calls.push(call.serial, waiting);
    }

    /// Gives a call that never ran its old place.
    fn put_back(&mut self, call: Call, RequestCopy { frame, expiry, .. }: RequestCopy) {
        self.hold(call, expiry, Work::Call(frame));
        // It was forgotten if the call had seemed to have begun.
        let entry = (expiry, call.serial);
        if let (Deadline::At(_), Err(place)) = (expiry, self.expiries.binary_search(&entry)) {
            self.expiries.insert(place, entry);
        }
    }

    /// Takes note that `job` has been taken out of [`Self::calls`].
    pub(super) fn took(&mut self, job: Waiting) -> Waiting {
        self.weight -= job.weight();
        job
    }

    fn pop(&mut self) -> Option<Waiting> {
        self.calls.pop_oldest().map(|job| self.took(job))
    }

    #[inline]
    pub(super) fn next_expiry(&self) -> Deadline {
        self.expiries.front().map_or(Deadline::Never, |(due, _)| *due)
    }
}

impl Waiting {
    fn weight(&self) -> usize {
        if let Work::Call(frame) = &self.work { frame.weight() } else { 0 }
    }
}

impl State {
    /// Sends a call, queues it or fails it. `None` if its sender must wait for room first.
    #[inline]
    pub(in crate::call) fn submit(
        &mut self,
        request: &mut Request<'_>,
        frame: &mut Frame,
    ) -> Option<Key> {
        let member = &mut self.members[0];
        match &mut member.connection {
            Some(connection)
                if self.queue.is_plain
                    && member.lifecycle.is_running()
                    && self.unreported.lost_state.is_none()
                    && request.pin.is_none()
                    && request.span.is_none()
                    && request.follower.is_none()
                    && connection.unsent() < MOST_UNSENT =>
            {
                let key = self.slots.open();
                let serial = self.slots.serial(key);
                connection.send(
                    Call::new(Purpose::Method(key), serial, request.method, request.limit),
                    frame,
                );
                if connection.len().is_multiple_of(PUMP_EVERY) {
                    self.pump_member(0);
                }
                Some(key)
            }
            _ => self.submit_with_checks(request, frame),
        }
    }

    #[inline(never)]
    fn submit_with_checks(&mut self, request: &mut Request<'_>, frame: &mut Frame) -> Option<Key> {
        if request.pin.is_none()
            && self.pool.as_ref().is_some_and(|pool| pool.refusal.is_none())
            && let Some(index) = self.queue.calls.take_free()
        {
            let (key, call) = self.open(request);
            let expiry = self.note_expiry(call.serial, false);
            self.hand_over(index, call, expiry, frame);
            return Some(key);
        } else if self.pool.is_none() && request.pin.is_none() && self.is_ready_for_call() {
            let (key, call) = self.open(request);
            let expiry = self.note_expiry(call.serial, false);
            self.send_to(0, call, expiry, frame);
            return Some(key);
        }
        self.pump();
        if self.must_wait_for_room(request.pin.and_then(Grant::living)) {
            return None;
        }
        Some(self.submit_now(request, frame))
    }

    /// Whether a lone worker is running and idle, so that a call needs no further check.
    #[inline]
    fn is_ready_for_call(&self) -> bool {
        self.members[0].lifecycle.is_running()
            && self.members[0].backlog() == 0
            && self.unreported.lost_state.is_none()
            && self.recycler.is_none()
    }

    /// Sends a call to a lone worker, or to a pinned one.
    #[inline]
    fn send_to(&mut self, index: usize, call: Call, expiry: Deadline, frame: &mut Frame) {
        let connection = self.members[index].connection();
        if self.info.options.saves() && !call.is_pinned {
            connection.send_keeping_copy(call, frame, expiry);
        } else {
            connection.send(call, frame);
        }
    }

    /// As [`Self::submit`], however much is unsent.
    pub(in crate::call) fn submit_now(
        &mut self,
        request: &mut Request<'_>,
        frame: &mut Frame,
    ) -> Key {
        let (key, call) = self.open(request);
        match self.admit(call.serial, request.pin) {
            Ok((Some(index), expiry)) => {
                self.slots.set_member(key, index);
                self.send_to(index, call, expiry, frame);
            }
            Ok((None, expiry)) => self.queue.hold(call, expiry, Work::Call(mem::take(frame))),
            Err(cause) => self.fail(call, &cause, false),
        }
        self.dispatch();
        key
    }

    #[inline]
    fn open(&mut self, request: &mut Request<'_>) -> (Key, Call) {
        let key = self.slots.open();
        self.slots.span(key).clone_from(&request.span);
        self.slots.set_follower(key, request.follower);
        let mut call =
            Call::new(Purpose::Method(key), self.slots.serial(key), request.method, request.limit);
        call.is_pinned = request.pin.is_some();
        (key, call)
    }

    /// The member that a new call is to be sent to, or `None` if it is to be queued, and its expiry.
    /// Or why it fails.
    fn admit(
        &mut self,
        serial: Serial,
        pin: Option<&Grant>,
    ) -> Result<(Option<usize>, Deadline), Incident> {
        let (place, must_wait) = match (pin, &mut self.pool) {
            (Some(grant), _) => {
                let index = self.pinned_member(grant)?;
                (Some(index), self.members[index].live() > 0)
            }
            (None, Some(pool)) => {
                pool.admit()?;
                (None, !self.queue.is_empty() || self.queue.calls.free().is_empty())
            }
            (None, None) => match self.members[0].lifecycle.admission() {
                Admission::Refuse(cause) => return Err(cause.clone()),
                Admission::FailWithCrash if !self.info.options.saves() => {
                    return Ok((Some(0), Deadline::Never));
                }
                admission => {
                    self.unreported.take_lost_state().map_or(Ok(()), Err)?;
                    let is_held = matches!(admission, Admission::Hold) || self.must_queue();
                    ((!is_held).then_some(0), is_held || self.members[0].live() > 0)
                }
            },
        };
        if must_wait && let Some(cause) = self.why_full(pin.and_then(Grant::living)) {
            self.pool.iter_mut().for_each(|pool| pool.note_refusal());
            return Err(self.own_error(ErrorKind::Busy, cause).into());
        }
        Ok((place, self.note_expiry(serial, must_wait)))
    }

    fn pinned_member(&self, grant: &Grant) -> Result<usize, Incident> {
        let ending =
            || self.own_error(ErrorKind::Stopped, "the life that it was pinned to is ending");
        let takes_calls = |index: &usize| {
            matches!(
                self.members[*index].lifecycle.admission(),
                Admission::Send | Admission::FailWithCrash
            )
        };
        let end = || grant.end.get().cloned().unwrap_or_else(|| ending().with_state_lost().into());
        grant.living().filter(takes_calls).ok_or_else(end)
    }

    fn why_full(&self, pinned: Option<usize>) -> Option<String> {
        let most = self.info.options.service.max_queue?;
        if self.queued() >= most {
            return Some(format!(
                "its `max_queue` of {most} is reached; try later, or add workers"
            ));
        }
        (!self.has_room(pinned))
            .then(|| "64 MiB of arguments wait for it; try later, or add workers".into())
    }

    pub(in crate::call) fn own_error(&self, kind: ErrorKind, cause: impl Into<String>) -> Error {
        Error::new(kind, cause).with_worker(self.info.options.launch.name.clone())
    }

    /// How many calls wait for their turn.
    pub(super) fn queued(&self) -> usize {
        let behind = |live: usize| live.saturating_sub(1);
        self.queue.calls.len() + self.serving().iter().map(|it| behind(it.live())).sum::<usize>()
    }

    /// How many calls are unanswered, the queued ones included.
    pub(in crate::call) fn backlog(&self) -> usize {
        self.queue.calls.len() + self.serving().iter().map(|it| it.backlog()).sum::<usize>()
    }

    /// Whether a call may be taken in. One for a `pinned` member does not wait behind a pool's queue.
    pub(super) fn has_room(&self, pinned: Option<usize>) -> bool {
        let unsent =
            |index: usize| self.members[index].connection.as_ref().map_or(0, |it| it.unsent());
        let waiting = match (pinned, &self.pool) {
            (Some(index), _) => unsent(index),
            (None, Some(_)) => self.queue.weight,
            // What is unsent at a start is no call's, and a saved state may be large.
            (None, None) if self.members[0].lifecycle.is_starting() => self.queue.weight,
            (None, None) => unsent(0) + self.queue.weight,
        };
        waiting < MOST_UNSENT
    }

    /// If [`Self::submit`] would have its sender wait, opens a slot that resolves once there is room.
    pub(in crate::call) fn wait_for_room(&mut self, pin: Option<&Grant>) -> Option<Key> {
        let pinned = pin.and_then(Grant::living);
        self.must_wait_for_room(pinned).then(|| self.wait_for(Awaited::Room(pinned)))
    }

    fn must_wait_for_room(&self, pinned: Option<usize>) -> bool {
        !self.has_room(pinned) && self.info.options.service.max_queue.is_none()
    }

    /// Whether a new call must wait in the queue although the lone worker runs.
    fn must_queue(&self) -> bool {
        self.recycler.is_some() && (!self.queue.is_empty() || self.holds_calls_back())
    }

    /// Sends a lone worker as much of the queue as it may have.
    pub(super) fn send_queue(&mut self) {
        while !self.holds_calls_back()
            && let Some(Waiting { call, expiry, work }) = self.queue.pop()
        {
            match work {
                Work::Call(mut frame) => self.send_to(0, call, expiry, &mut frame),
                Work::Pin(grant) => self.grant(0, call, &grant),
            }
        }
    }

    /// Returns a call to the queue that a life has left unbegun, unless it is not wanted any more. False
    /// if it is to fail with that life.
    pub(super) fn requeue(&mut self, call: Call, copy: RequestCopy) -> bool {
        if call.is_cancelled {
            self.fail_withdrawn(call, Withdrawal::Cancelled);
        } else if copy.expiry.has_passed() {
            self.fail_withdrawn(call, Withdrawal::Expired);
        } else if may_wait_again(call.returns.into(), self.serving().len()) {
            self.queue.put_back(call, copy);
        } else {
            return false;
        }
        true
    }

    pub(super) fn fail_queue(&mut self, cause: &Incident) {
        while let Some(Waiting { call, .. }) = self.queue.pop() {
            self.fail(call, cause, false);
        }
    }

    /// Asks for one life of one worker. The slot resolves once the grant has it.
    pub(in crate::call) fn pin(&mut self, method: &'static Method) -> (Key, Arc<Grant>) {
        self.pump();
        let (key, call) = self.open(&mut Request::new(method, None));
        let grant =
            Arc::new(Grant { serial: call.serial, member: OnceLock::new(), end: OnceLock::new() });
        let work = Work::Pin(grant.clone());
        match (&self.pool, self.members[0].lifecycle.admission()) {
            (None, Admission::Send) if !self.must_queue() => self.grant(0, call, &grant),
            (None, Admission::Refuse(cause)) => self.fail(call, &cause.clone(), false),
            (None, _) => self.queue.hold(call, Deadline::Never, work),
            (Some(_), _) => match self.admit(call.serial, None) {
                Ok((_, expiry)) => self.queue.hold(call, expiry, work),
                Err(cause) => self.fail(call, &cause, false),
            },
        }
        self.dispatch();
        (key, grant)
    }

    pub(super) fn grant(&mut self, index: usize, call: Call, grant: &Arc<Grant>) {
        // The pin's calls hear only of their own life, so the request must tell of an earlier loss.
        if let Some(crash) = self.unreported.take_lost_state() {
            return self.fail(call, &crash, false);
        }
        self.members[index].pins.push(Arc::downgrade(grant));
        grant.member.get_or_init(|| index);
        if let Purpose::Method(key) = call.purpose {
            self.slots.resolve(key, Ok(()));
        }
    }

    pub(in crate::call) fn unpin(&mut self, grant: &Grant) {
        self.withdraw(grant.serial, Withdrawal::Cancelled);
        let Some(index) = grant.living() else { return };
        self.members[index].pins.retain(|other| !std::ptr::eq(other.as_ptr(), grant));
        if let Some(pool) = &mut self.pool {
            pool.memberships[index].is_pinned = false;
            self.release(index);
        }
    }

    pub(in crate::call) fn cancel(&mut self, key: Key) {
        if let Some(session) = &mut self.session {
            session.cancel(key, &self.slots);
        } else if !self.slots.is_done(key) {
            self.withdraw(self.slots.serial(key), Withdrawal::Cancelled);
        }
    }

    /// As [`Slots::abandon`](crate::connection::Slots::abandon), after a cancel if it `cancels`.
    pub(in crate::call) fn abandon(&mut self, key: Key, cancels: bool) -> Option<Waiter> {
        if cancels {
            self.cancel(key);
        }
        if let Some(session) = &mut self.session {
            session.abandon(key, &mut self.slots);
        }
        self.slots.abandon(key)
    }

    /// Takes a call back, wherever it waits. One that has begun goes on, and learns if it is cancelled.
    fn withdraw(&mut self, serial: Serial, why: Withdrawal) {
        if let Some(job) = self.queue.calls.remove(serial) {
            let call = self.queue.took(job).call;
            self.pool.iter_mut().for_each(|pool| pool.unsettle());
            return self.fail_withdrawn(call, why);
        }
        let grace = self.info.options.service.cancel_grace;
        for connection in self.members.iter_mut().filter_map(|member| member.connection.as_mut()) {
            connection.withdraw(serial, why, grace, &mut self.slots);
        }
    }

    pub(super) fn fail_withdrawn(&mut self, call: Call, why: Withdrawal) {
        let error = Error::from(why.fault()).with_worker(self.info.options.launch.name.clone());
        self.fail(call, &error.into(), false);
    }

    #[inline]
    fn note_expiry(&mut self, serial: Serial, must_wait: bool) -> Deadline {
        // No worker could begin a call within no time at all.
        let limit = self.info.options.service.queue_timeout.filter(|it| must_wait || !it.is_zero());
        let Some(expiry) = limit.map(Deadline::after) else { return Deadline::Never };
        while self.queue.expiries.front().is_some_and(|(_, oldest)| !self.is_waiting(*oldest)) {
            self.queue.expiries.pop_front();
        }
        self.queue.expiries.push_back((expiry, serial));
        expiry
    }

    fn is_waiting(&self, serial: Serial) -> bool {
        let mut connections = self.members.iter().filter_map(|member| member.connection.as_ref());
        self.queue.calls.contains(serial) || connections.any(|it| it.has_waiting(serial))
    }

    pub(super) fn expire_calls(&mut self) {
        let now = Deadline::now();
        while let Some(&(_, serial)) = self.queue.expiries.front().filter(|(due, _)| *due <= now) {
            self.queue.expiries.pop_front();
            self.withdraw(serial, Withdrawal::Expired);
        }
    }
}
