//! One process of a `VecEnv`: sends it orders, and enters what comes back in the ledger.

use super::Environment;
use super::columns::{Order, Orders, Outcome, Outcomes};
use super::ledger::Ledger;
use super::worker::{Attempt, BUILD, CALL, Worker};
use crate::call::{Handle, Pending};
use crate::error::{Error, ErrorKind, Result};
use crate::wire::{Fault, Method};
use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;
use std::vec;

pub(super) struct Shard<E: Environment> {
    pub(super) handle: Handle<Worker<E>>,
    pub(super) ids: Range<usize>,
    build_limit: Duration,
    /// The calls that have not been settled, oldest first. They are settled in that order.
    calls: VecDeque<Call<E>>,
    /// The environments of those calls, one call after another.
    asked: VecDeque<usize>,
    /// Whether this life of the worker has been sent the rows.
    ///
    /// They are sent only while no call is open. A call that was given up with a crash may still
    /// reach the next life, but it gets there before the rows do, and so can write nothing.
    has_rows: bool,
}

struct Call<E: Environment> {
    /// `None` once somebody is waiting for it.
    reply: Option<Pending<Outcomes<E::Info>>>,
    method: &'static Method,
    /// How many outcomes are due.
    count: usize,
}

impl<E: Environment> Shard<E> {
    pub(super) fn new(handle: Handle<Worker<E>>, ids: Range<usize>, build_limit: Duration) -> Self {
        let (calls, asked) = Default::default();
        Self { handle, ids, build_limit, calls, asked, has_rows: false }
    }

    /// The handle for a [`BUILD`], which has the time of a start and not that of a step.
    pub(super) fn for_building(&self) -> Handle<Worker<E>> {
        self.handle.limited(self.build_limit)
    }

    /// Sends `wishes`, which the ledger has checked, as one call.
    pub(super) fn send<'a>(
        &mut self,
        ledger: &mut Ledger<E>,
        method: &'static Method,
        wishes: impl Iterator<Item = (usize, Order<&'a E::Action>)>,
    ) {
        let mut orders = Orders::with_capacity(wishes.size_hint().0);
        wishes
            .filter_map(|(id, wish)| Some((id, ledger.decide(id, wish)?)))
            .for_each(|(id, order)| orders.push(id, order));
        let count = orders.ids().len();
        if count == 0 {
            return;
        }
        self.prepare(ledger, orders.ids());
        let reply = Some(self.handle.send(method, &orders));
        self.calls.push_back(Call { reply, method, count });
        for id in orders.ids() {
            ledger.ask(id);
            self.asked.push_back(id);
        }
    }

    /// Sends whatever the worker lacks to serve `ids`.
    pub(super) fn prepare(&mut self, ledger: &mut Ledger<E>, ids: impl Iterator<Item = usize>) {
        let missing = Vec::from_iter(ids.filter(|&id| ledger.take_missing(id)));
        if !self.has_rows || !missing.is_empty() {
            let rows = (!self.has_rows).then(|| ledger.rows.table());
            let reply = Some(self.for_building().send(&BUILD, &(rows, missing)));
            self.calls.push_back(Call { reply, method: &BUILD, count: 0 });
            self.has_rows = true;
        }
    }

    /// The oldest call's reply, unless it has been taken. Its result must go to [`Self::settle`].
    pub(super) fn take_reply(&mut self) -> Option<Pending<Outcomes<E::Info>>> {
        self.calls.front_mut()?.reply.take()
    }

    /// Waits for all of its calls, and gives the error if one failed as a whole.
    pub(super) fn settle_all(&mut self, ledger: &mut Ledger<E>) -> Option<Error> {
        let mut failure = None;
        while let Some(reply) = self.take_reply() {
            let result = reply.recv();
            failure = failure.or_else(|| result.as_ref().err().cloned());
            self.settle(ledger, result);
        }
        failure
    }

    /// The values in the reply to a [`CALL`].
    pub(super) fn visited<R>(
        &mut self,
        ledger: &mut Ledger<E>,
        reply: Result<Attempt<Vec<R>>>,
    ) -> Result<vec::IntoIter<R>> {
        if let Some(crash) = reply.as_ref().err().filter(|error| error.state_lost()) {
            self.crashed(ledger, crash);
        }
        reply?.map(Vec::into_iter).map_err(|fault| self.error(*fault, &CALL))
    }

    pub(super) fn settle(&mut self, ledger: &mut Ledger<E>, result: Result<Outcomes<E::Info>>) {
        let Call { method, count, .. } = self.calls.pop_front().expect("a reply has its call");
        let error = match result {
            Ok(outcomes) if outcomes.holds(count) => {
                for outcome in outcomes.unpack() {
                    let id = self.asked.pop_front().expect("a call has its environments");
                    match outcome {
                        Outcome::Stepped(step) => ledger.stepped(id, step),
                        Outcome::Started(info) => ledger.started(id, info),
                        Outcome::Failed(fault) => {
                            ledger.failed(id, self.error(*fault, method).with_state_lost());
                        }
                    }
                }
                return;
            }
            Ok(_) => self.error(Fault::new(ErrorKind::Protocol, "its reply was damaged"), method),
            Err(error) => error,
        };
        if error.state_lost() {
            self.crashed(ledger, &error);
        } else if count == 0 || error.kind() == ErrorKind::Protocol {
            // It cannot be given its rows, or cannot be trusted to have finished with them.
            self.handle.kill();
            self.crashed(ledger, &error.with_state_lost());
        } else {
            // An action or an info could not be carried. No rebuild mends that, so it is raised.
            ledger.raise(&error);
            self.asked.drain(..count).for_each(|id| ledger.cut_short(id, error.clone()));
        }
    }

    /// Enters the end of its process, which is gone by the time that any call hears of it.
    #[cold]
    fn crashed(&mut self, ledger: &mut Ledger<E>, crash: &Error) {
        self.calls.clear();
        self.has_rows = false;
        self.asked.drain(..).for_each(|id| ledger.cut_short(id, crash.clone()));
        self.ids.clone().for_each(|id| ledger.lose(id, crash));
        if self.handle.control().is_over() {
            self.ids.clone().for_each(|id| ledger.give_up(id, crash));
        }
    }

    #[cold]
    pub(super) fn error(&self, fault: Fault, method: &'static Method) -> Error {
        self.handle.control().blame(method, fault.into())
    }
}
