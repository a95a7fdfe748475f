//! One process of a `VecEnv`, seen from the caller: sends it ops and records its replies.

use super::Environment;
use super::columns::{EnvOp, EnvOps, OpResult, Outcome};
use super::reply::{Piece, Reply};
use super::tracker::{Intent, Tracker};
use super::worker::{BUILD, CALL, RESET, RESET_WITH, STEP, STEP_IN_PARTS};
use super::worker::{CallReply, EnvWorker, Start};
use crate::api::{Answer, Handle, Items, Pending};
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::service::Ticket;
use crate::wait::Step;
use crate::wire::{Fault, Message, Method};
use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;
use std::{mem, vec};

pub(super) struct Shard<E: Environment> {
    /// The calls whose replies have not been recorded, oldest first. They are recorded in order.
    calls: VecDeque<OpenCall<E>>,
    pub(super) handle: Handle<EnvWorker<E>>,
    pub(super) ids: Range<usize>,
    build_limit: Duration,
    /// The environments of those calls that have yet to answer, one call after another.
    in_flight: VecDeque<usize>,
    /// True if the worker's current process has been sent the rows.
    ///
    /// They are sent only while no call is open. A call that was abandoned in a crash may still
    /// reach the next process, but it gets there before the rows do, and so can write nothing.
    has_rows: bool,
}

struct OpenCall<E: Environment> {
    reply: Reply<E::Info>,
    method: &'static Method,
    /// How many environments have yet to answer.
    count: usize,
    /// The error of an earlier call that this one stands in for. Such a call does nothing: its return only shows
    /// that the worker has finished with the rows, and its environments then fail with this error.
    failure: Option<Error>,
}

/// Sending.
impl<E: Environment> Shard<E> {
    pub(super) fn new(handle: Handle<EnvWorker<E>>, ids: Range<usize>, limit: Duration) -> Self {
        Self {
            calls: VecDeque::new(),
            handle,
            ids,
            build_limit: limit,
            in_flight: VecDeque::new(),
            has_rows: false,
        }
    }

    /// The handle for a [`BUILD`], whose time limit is the start timeout and not the step timeout.
    pub(super) fn build_handle(&self) -> Handle<EnvWorker<E>> {
        self.handle.limited(self.build_limit)
    }

    /// Sends the `requested` ops, which the tracker has checked, as one call with one reply.
    pub(super) fn send<'a>(
        &mut self,
        tracker: &mut Tracker<E>,
        method: &'static Method,
        requested: impl Iterator<Item = (usize, EnvOp<&'a E::Action>)>,
    ) {
        let ops = begin(tracker, requested);
        self.send_whole(tracker, method, &ops);
        self.recover(tracker);
    }

    /// As [`Self::send`], but each environment answers by itself.
    pub(super) fn send_in_parts<'a>(
        &mut self,
        tracker: &mut Tracker<E>,
        requested: impl Iterator<Item = (usize, EnvOp<&'a E::Action>)>,
    ) {
        let ops = begin(tracker, requested);
        if ops.ids().len() > 1 {
            self.prepare(tracker, ops.ids());
            let items = Items::send(&self.handle, &STEP_IN_PARTS, &ops);
            self.open(Reply::Opening(items), &STEP_IN_PARTS, ops.ids());
        } else {
            // To open and close a stream would only add to the cost of one answer.
            self.send_whole(tracker, &STEP, &ops);
        }
        self.recover(tracker);
    }

    /// Has `start` reset `each` environment, which the tracker has checked, with its argument.
    pub(super) fn send_reset_with<A: Message>(
        &mut self,
        tracker: &mut Tracker<E>,
        start: Start<E, A>,
        each: &[(usize, &A)],
    ) {
        let ids = each.iter().map(|&(id, _)| id);
        for id in ids.clone() {
            tracker.admit(id, Intent::Reset);
        }
        self.prepare(tracker, ids.clone());
        let reply = self.handle.send(&RESET_WITH, &EnvWorker::<E>::reset_args(start, each));
        self.open(Reply::Whole(reply), &RESET_WITH, ids);
    }

    /// Sends a [`BUILD`] if the worker lacks the rows or any of the environments `ids`.
    pub(super) fn prepare(&mut self, tracker: &mut Tracker<E>, ids: impl Iterator<Item = usize>) {
        let missing = Vec::from_iter(ids.filter(|&id| tracker.take_needs_build(id)));
        if !self.has_rows || !missing.is_empty() {
            let tables = (!self.has_rows).then(|| tracker.tables());
            let each = Vec::from_iter(missing.into_iter().map(|id| (id, tracker.attributes(id))));
            let reply = self.build_handle().send(&BUILD, &(tables, each));
            self.open(Reply::Whole(reply), &BUILD, 0..0);
            self.has_rows = true;
        }
    }

    /// Sends the recoveries that are due. They are all this shard's, since every shard sends its own as soon as
    /// they arise.
    #[inline]
    fn recover(&mut self, tracker: &mut Tracker<E>) {
        if !tracker.to_recover.is_empty() {
            let mut ops = EnvOps::with_capacity(tracker.to_recover.len());
            for id in mem::take(&mut tracker.to_recover) {
                if let Some(op) = tracker.begin_recovery(id) {
                    ops.push(id, op);
                }
            }
            self.send_whole(tracker, &RESET, &ops);
        }
    }

    fn send_whole(
        &mut self,
        tracker: &mut Tracker<E>,
        method: &'static Method,
        ops: &EnvOps<&E::Action>,
    ) {
        if ops.ids().len() > 0 {
            self.prepare(tracker, ops.ids());
            self.open(Reply::Whole(self.handle.send(method, ops)), method, ops.ids());
        }
    }

    fn open(
        &mut self,
        reply: Reply<E::Info>,
        method: &'static Method,
        ids: impl ExactSizeIterator<Item = usize>,
    ) {
        self.calls.push_back(OpenCall { reply, method, count: ids.len(), failure: None });
        self.in_flight.extend(ids);
    }
}

/// Receiving.
impl<E: Environment> Shard<E> {
    /// What to sleep on for its next reply. `None` if no call is open.
    pub(super) fn ticket(&self) -> Option<&Ticket> {
        Some(self.calls.front()?.reply.ticket())
    }

    /// Whether an environment has yet to answer.
    #[inline]
    pub(super) fn is_busy(&self) -> bool {
        !self.in_flight.is_empty()
    }

    /// Records the next piece of a reply, if it has come. Gives the error of a call that failed as a
    /// whole. `deadline` is as for [`Reply::try_next`].
    #[inline]
    pub(super) fn poll(
        &mut self,
        tracker: &mut Tracker<E>,
        deadline: Deadline,
    ) -> Step<Option<Error>> {
        let Some(call) = self.calls.front_mut() else { return Step::Idle };
        call.reply.try_next(deadline).map(|piece| {
            let error = piece.and_then(|piece| self.record(tracker, piece)).err();
            if let Some(error) = &error {
                self.call_failed(tracker, error);
            }
            self.recover(tracker);
            error
        })
    }

    /// Waits for what [`Self::prepare`] has sent, and gives the first error.
    pub(super) fn finish_build(&mut self, tracker: &mut Tracker<E>) -> Option<Error> {
        let mut first = None;
        while let Some(ticket) = self.ticket() {
            ticket.wait(Deadline::Never);
            if let Step::Done(error) = self.poll(tracker, Deadline::Never) {
                first = first.or(error);
            }
        }
        first
    }

    /// Unpacks the reply to a [`CALL`], and records the crash or the failed builds that it reports.
    pub(super) fn call_values<R>(
        &mut self,
        tracker: &mut Tracker<E>,
        reply: Result<CallReply<R>>,
    ) -> Result<vec::IntoIter<R>> {
        if let Some(crash) = reply.as_ref().err().filter(|error| error.state_lost()) {
            self.crashed(tracker, crash);
        }
        let (values, unbuilt) = reply?;
        for (id, _) in &unbuilt {
            if self.ids.contains(id) {
                tracker.mark_unbuilt(*id);
            }
        }
        match unbuilt.into_iter().next() {
            Some((_, fault)) => Err(self.error(fault, &CALL)),
            None => Ok(values.into_iter()),
        }
    }

    /// Records a piece of the oldest call's reply. The call stays open if the piece is damaged.
    #[inline]
    fn record(&mut self, tracker: &mut Tracker<E>, piece: Piece<E::Info>) -> Result<()> {
        let call = self.calls.front_mut().expect("a reply has its call");
        let method = call.method;
        match (piece, &call.failure) {
            (_, Some(error)) => {
                tracker.set_fatal(error);
                for id in self.in_flight.drain(..call.count) {
                    tracker.abort_episode(id, error.clone());
                }
                self.calls.pop_front();
            }
            (Piece::Part(result), None) if call.count > 0 => {
                call.count -= usize::from(result.is_answer());
                self.record_result(tracker, method, result);
            }
            (Piece::Rest(results), None) if results.answers_exactly(call.count) => {
                self.calls.pop_front();
                for result in results.unpack() {
                    self.record_result(tracker, method, result);
                }
            }
            _ => {
                return Err(
                    self.error(Fault::new(ErrorKind::Protocol, "its reply was damaged"), method)
                );
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn record_result(
        &mut self,
        tracker: &mut Tracker<E>,
        method: &'static Method,
        result: OpResult<E::Info>,
    ) {
        let id = *self.in_flight.front().expect("a call has its environments");
        match result.unpack() {
            Outcome::Ended(step) => return tracker.ended(id, step),
            Outcome::Stepped(step) => tracker.stepped(id, step),
            Outcome::Started(info) => tracker.started(id, info),
            Outcome::Failed(fault) => tracker.failed(id, self.error(*fault, method)),
        }
        self.in_flight.pop_front();
    }

    /// Records that the oldest call has failed as a whole.
    #[cold]
    fn call_failed(&mut self, tracker: &mut Tracker<E>, error: &Error) {
        let OpenCall { count, failure, .. } =
            self.calls.pop_front().expect("an error has its call");
        if error.state_lost() {
            self.crashed(tracker, error);
        } else if count == 0 || failure.is_some() || error.kind() == ErrorKind::Protocol {
            // The worker cannot be given its rows, or cannot be trusted to have finished with them.
            self.handle.kill();
            self.crashed(tracker, &error.clone().with_state_lost());
        } else {
            // An action or an info could not be carried. No rebuild fixes that, so the step fails. A
            // stream may be writing rows still, so they are taken back only when a later call returns.
            let ids = Vec::from_iter(self.in_flight.drain(..count));
            self.in_flight.extend(ids);
            let reply = Reply::Whole(self.handle.send(&STEP, &EnvOps::<()>::with_capacity(0)));
            let failure = Some(error.clone());
            self.calls.push_back(OpenCall { reply, method: &STEP, count, failure });
        }
    }

    /// Records a crash. The process is gone by the time that any call reports it.
    #[cold]
    fn crashed(&mut self, tracker: &mut Tracker<E>, crash: &Error) {
        self.lose_all(tracker, crash);
        if self.handle.controller().is_over() {
            for id in self.ids.clone() {
                tracker.give_up(id, crash);
            }
        }
    }

    /// Ends the episodes of a process that is gone.
    fn lose_all(&mut self, tracker: &mut Tracker<E>, cause: &Error) {
        self.calls.clear();
        self.has_rows = false;
        for id in self.in_flight.drain(..) {
            tracker.abort_episode(id, cause.clone());
        }
        for id in self.ids.clone() {
            // An action whose `Serialize` has panicked leaves rows lent that no call has.
            if tracker.is_busy(id) {
                tracker.abort_episode(id, cause.clone());
            }
            tracker.mark_lost(id, cause);
        }
    }

    #[cold]
    pub(super) fn error(&self, fault: Fault, method: &'static Method) -> Error {
        self.handle.controller().blame(method, fault.into())
    }
}

/// Ending its process.
impl<E: Environment> Shard<E> {
    /// Begins to end its process: gently if it is idle, and otherwise by a kill, as it may be stuck.
    pub(super) fn begin_stop(&self) -> Pending<()> {
        if self.is_busy() { self.handle.begin_kill() } else { self.handle.retire() }
    }

    /// Records all that a process has answered before it was ended on request, for `why`. The rest of
    /// its environments are cut short. Gives the error that stands for the end.
    pub(super) fn record_stop(&mut self, tracker: &mut Tracker<E>, why: &str) -> Error {
        let stop =
            Error::new(ErrorKind::Stopped, why).with_worker(self.handle.name()).with_state_lost();
        let mut cause = stop.clone().with_may_have_run(self.is_busy());
        while let Some(call) = self.calls.front_mut() {
            let Step::Done(piece) = call.reply.try_next(Deadline::Never) else {
                call.reply.ticket().wait(Deadline::Never);
                continue;
            };
            match piece.and_then(|piece| self.record(tracker, piece)) {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::Stopped => break,
                Err(crash) if crash.state_lost() => {
                    cause = crash;
                    break;
                }
                Err(error) => self.call_failed(tracker, &error),
            }
        }
        self.lose_all(tracker, &cause);
        tracker.skip_recoveries();
        // A fatal error about the restart limit is out of date now. The failure itself is still listed.
        let _ = tracker.take_fatal();
        stop
    }

    /// Begins to end the process as a drop would, so that many shards can share one wait.
    pub(super) fn begin_release(&mut self) {
        // An open stream holds a handle too, which would keep the process alive.
        self.calls.clear();
        self.handle.begin_release();
    }
}

/// Takes on the `requested` ops, and gives those that are to be sent.
#[inline]
fn begin<E: Environment, A>(
    tracker: &mut Tracker<E>,
    requested: impl Iterator<Item = (usize, EnvOp<A>)>,
) -> EnvOps<A> {
    let mut ops = EnvOps::with_capacity(requested.size_hint().0);
    for (id, requested) in requested {
        if let Some(op) = tracker.begin(id, requested) {
            ops.push(id, op);
        }
    }
    ops
}
