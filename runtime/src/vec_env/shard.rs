//! One process of a `VecEnv`, seen from the caller: sends it ops and records its replies.

use super::Environment;
use super::columns::{EnvOp, EnvOps, OpResult, OpResults};
use super::tracker::Tracker;
use super::worker::{BUILD, CALL, EnvWorker, FaultResult};
use crate::call::{Handle, Pending};
use crate::error::{Error, ErrorKind, Result};
use crate::wire::{Fault, Method};
use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;
use std::vec;

pub(super) struct Shard<E: Environment> {
    pub(super) handle: Handle<EnvWorker<E>>,
    pub(super) ids: Range<usize>,
    build_limit: Duration,
    /// The calls whose replies have not been recorded, oldest first. They are recorded in order.
    calls: VecDeque<OpenCall<E>>,
    /// The environments of those calls, one call after another.
    in_flight: VecDeque<usize>,
    /// True if the worker's current process has been sent the rows.
    ///
    /// They are sent only while no call is open. A call that was abandoned in a crash may still
    /// reach the next process, but it gets there before the rows do, and so can write nothing.
    has_rows: bool,
}

struct OpenCall<E: Environment> {
    /// `None` once [`Shard::take_reply`] has handed it out to be waited on.
    reply: Option<Pending<OpResults<E::Info>>>,
    method: &'static Method,
    /// How many results are due.
    count: usize,
}

impl<E: Environment> Shard<E> {
    pub(super) fn new(handle: Handle<EnvWorker<E>>, ids: Range<usize>, limit: Duration) -> Self {
        let (calls, in_flight) = Default::default();
        Self { handle, ids, build_limit: limit, calls, in_flight, has_rows: false }
    }

    /// The handle for a [`BUILD`], whose time limit is the start timeout and not the step timeout.
    pub(super) fn build_handle(&self) -> Handle<EnvWorker<E>> {
        self.handle.limited(self.build_limit)
    }

    /// Sends the `requested` ops, which the tracker has checked, as one call.
    pub(super) fn send<'a>(
        &mut self,
        tracker: &mut Tracker<E>,
        method: &'static Method,
        requested: impl Iterator<Item = (usize, EnvOp<&'a E::Action>)>,
    ) {
        let mut ops = EnvOps::with_capacity(requested.size_hint().0);
        let resolved = requested.filter_map(|(id, op)| Some((id, tracker.resolve(id, op)?)));
        resolved.for_each(|(id, op)| ops.push(id, op));
        let count = ops.ids().len();
        if count == 0 {
            return;
        }
        self.prepare(tracker, ops.ids());
        let reply = Some(self.handle.send(method, &ops));
        self.calls.push_back(OpenCall { reply, method, count });
        for id in ops.ids() {
            tracker.mark_sent(id);
            self.in_flight.push_back(id);
        }
    }

    /// Sends a [`BUILD`] if the worker lacks the rows or any of the environments `ids`.
    pub(super) fn prepare(&mut self, tracker: &mut Tracker<E>, ids: impl Iterator<Item = usize>) {
        let missing = Vec::from_iter(ids.filter(|&id| tracker.take_needs_build(id)));
        if !self.has_rows || !missing.is_empty() {
            let rows = (!self.has_rows).then(|| tracker.rows.table());
            let reply = Some(self.build_handle().send(&BUILD, &(rows, missing)));
            self.calls.push_back(OpenCall { reply, method: &BUILD, count: 0 });
            self.has_rows = true;
        }
    }

    /// Takes the oldest call's reply, if still there. Its result must go to [`Self::record`].
    pub(super) fn take_reply(&mut self) -> Option<Pending<OpResults<E::Info>>> {
        self.calls.front_mut()?.reply.take()
    }

    /// Waits for all of its calls, and gives the error if one failed as a whole.
    pub(super) fn record_all(&mut self, tracker: &mut Tracker<E>) -> Option<Error> {
        let mut failure = None;
        while let Some(reply) = self.take_reply() {
            let result = reply.recv();
            failure = failure.or_else(|| result.as_ref().err().cloned());
            self.record(tracker, result);
        }
        failure
    }

    /// Unpacks the reply to a [`CALL`], and records the crash if it reports one.
    pub(super) fn call_values<R>(
        &mut self,
        tracker: &mut Tracker<E>,
        reply: Result<FaultResult<Vec<R>>>,
    ) -> Result<vec::IntoIter<R>> {
        if let Some(crash) = reply.as_ref().err().filter(|error| error.state_lost()) {
            self.crashed(tracker, crash);
        }
        reply?.map(Vec::into_iter).map_err(|fault| self.error(*fault, &CALL))
    }

    pub(super) fn record(&mut self, tracker: &mut Tracker<E>, result: Result<OpResults<E::Info>>) {
        let OpenCall { method, count, .. } = self.calls.pop_front().expect("a reply has its call");
        let error = match result {
            Ok(results) if results.has_exactly(count) => {
                for result in results.unpack() {
                    let id = self.in_flight.pop_front().expect("a call has its environments");
                    match result {
                        OpResult::Stepped(step) => tracker.stepped(id, step),
                        OpResult::Started(info) => tracker.started(id, info),
                        OpResult::Failed(fault) => {
                            tracker.failed(id, self.error(*fault, method).with_state_lost());
                        }
                    }
                }
                return;
            }
            Ok(_) => self.error(Fault::new(ErrorKind::Protocol, "its reply was damaged"), method),
            Err(error) => error,
        };
        if error.state_lost() {
            self.crashed(tracker, &error);
        } else if count == 0 || error.kind() == ErrorKind::Protocol {
            // The worker cannot be given its rows, or cannot be trusted to have finished with them.
            self.handle.kill();
            self.crashed(tracker, &error.with_state_lost());
        } else {
            // An action or an info could not be carried. No rebuild fixes that, so the step fails.
            tracker.set_fatal(&error);
            self.in_flight.drain(..count).for_each(|id| tracker.abort_episode(id, error.clone()));
        }
    }

    /// Records a crash. The process is gone by the time that any call reports it.
    #[cold]
    fn crashed(&mut self, tracker: &mut Tracker<E>, crash: &Error) {
        self.calls.clear();
        self.has_rows = false;
        self.in_flight.drain(..).for_each(|id| tracker.abort_episode(id, crash.clone()));
        self.ids.clone().for_each(|id| tracker.mark_lost(id, crash));
        if self.handle.controller().is_over() {
            self.ids.clone().for_each(|id| tracker.give_up(id, crash));
        }
    }

    #[cold]
    pub(super) fn error(&self, fault: Fault, method: &'static Method) -> Error {
        self.handle.controller().blame(method, fault.into())
    }
}
