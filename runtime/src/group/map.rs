//! Hands items to whichever worker is free, and carries on past crashes.

use super::batch::{Batch, Finished, Wanted};
use super::crashes::{GroupPolicy, OnCrash};
use crate::api::{Pending, Proxy};
use crate::controller::Controller;
use crate::error::{Error, Result};
use crate::service::{Dispatcher, Ticket, may_wait_again};
use std::collections::BTreeMap;
use std::iter::Fuse;

/// How many items for each worker an ordered map may be ahead of its reader.
const WINDOW: usize = 256;
/// An ordered map also reads no further while the outcomes that came early have this many bytes.
const WINDOW_BYTES: usize = 64 << 20;

/// The outcomes of a map as they come.
pub(super) struct Unordered<'a, P: Proxy, I: Iterator, F, T> {
    workers: &'a [P],
    policy: &'a GroupPolicy,
    items: Fuse<I>,
    call: F,
    /// How many items have been read.
    read: usize,
    /// Items that have been read and have no worker, and workers that have no item.
    dispatcher: Dispatcher<Job<I::Item>>,
    /// The calls, which give `Some`, and the waits for a worker, which give `None`.
    batch: Batch<Option<T>>,
    /// What each slot of the batch stands for.
    busy: BTreeMap<usize, Assignment<I::Item>>,
    /// How many items are with a worker.
    running: usize,
    /// The failed wait of the last worker to drop out. The remaining items get its error, once no
    /// worker is left.
    dropout: Option<Finished<Option<T>>>,
}

/// An item of the input, with its place there.
struct Job<I> {
    index: usize,
    item: I,
    /// How often it has come back from a worker that ended before beginning it.
    returns: usize,
}

struct Assignment<I> {
    worker: usize,
    /// `None` while the worker is being replaced, or finishing calls from before the map.
    job: Option<Job<I>>,
}

impl<'a, P, I, F, T> Unordered<'a, P, I, F, T>
where
    P: Proxy,
    I: Iterator<Item: Clone>,
    F: FnMut(&P, I::Item) -> Pending<T>,
    T: 'static,
{
    pub(super) fn new(workers: &'a [P], policy: &'a GroupPolicy, items: I, call: F) -> Self {
        policy.begin_map(controllers(workers));
        if policy.on_crash == OnCrash::Isolate {
            for worker in controllers(workers) {
                worker.revive();
            }
        }
        let mut map = Self {
            workers,
            policy,
            items: items.fuse(),
            call,
            read: 0,
            dispatcher: Dispatcher::new(),
            batch: Batch::new(),
            busy: BTreeMap::new(),
            running: 0,
            dropout: None,
        };
        // The worker that is offered last is used first, so going backwards gives the first item to
        // worker 0.
        for (worker, proxy) in workers.iter().enumerate().rev() {
            let controller = proxy.handle().controller();
            match controller.when_free(controller.newest_call()) {
                Some(wait) => map.await_worker(worker, wait),
                None => map.dispatcher.offer(worker),
            }
        }
        map
    }

    /// The next item to finish, with its index. No item from `horizon` on is read.
    pub(super) fn next_before(&mut self, horizon: usize) -> Option<(usize, Result<T>)> {
        loop {
            self.fill(horizon);
            if self.running == 0 {
                self.read_one(horizon)?;
                if self.batch.is_empty() {
                    return Some((self.dispatcher.queue.pop()?.index, Err(self.no_worker())));
                }
            }
            if let Some(finished) = self.collect() {
                // The worker gets its next item before the reader gets this one.
                self.fill(horizon);
                return Some(finished);
            }
        }
    }

    /// Makes sure that an item waits. `None` if there is none before `horizon`.
    fn read_one(&mut self, horizon: usize) -> Option<()> {
        if self.dispatcher.queue.is_empty() {
            if self.read >= horizon {
                return None;
            }
            let job = Job { index: self.read, item: self.items.next()?, returns: 0 };
            self.enqueue(job);
            self.read += 1;
        }
        Some(())
    }

    fn enqueue(&mut self, job: Job<I::Item>) {
        // The window bounds what is queued, so a job needs no weight.
        self.dispatcher.queue.insert(job.index as u64, 0, job);
    }

    /// Gives each free worker an item, for as long as there are items before `horizon`.
    fn fill(&mut self, horizon: usize) {
        while let Some(worker) = self.dispatcher.next_free() {
            if self.read_one(horizon).is_none() {
                return;
            }
            self.dispatcher.retract(worker);
            let proxy = &self.workers[worker];
            // An item must not wait for a restart or a recycling while another worker could take it.
            if let Some(wait) = proxy.handle().controller().when_free(0) {
                self.await_worker(worker, wait);
                continue;
            }
            let job = self.dispatcher.queue.pop().expect("an item was just read");
            self.running += 1;
            let mut call = (self.call)(proxy, job.item.clone()).map(Some);
            call.ticket.ignore_losses();
            self.assign(call, worker, Some(job));
        }
    }

    /// Has `worker` count as busy until its `wait` to be free is over.
    fn await_worker(&mut self, worker: usize, wait: Ticket) {
        self.assign(Pending::empty(wait).map(|()| None), worker, None);
    }

    fn assign(&mut self, call: Pending<Option<T>>, worker: usize, job: Option<Job<I::Item>>) {
        self.busy.insert(self.batch.push(call), Assignment { worker, job });
    }

    /// Waits for one slot of the batch. Gives an item's outcome, unless the slot was a wait for a
    /// worker or the item is to be tried again.
    fn collect(&mut self) -> Option<(usize, Result<T>)> {
        let finished = self.batch.wait_next(Wanted::Any)?;
        let Assignment { worker, job } = self.busy.remove(&finished.slot)?;
        let Some(job) = job else {
            match finished.outcome {
                Ok(()) => self.dispatcher.offer(worker),
                Err(_) => self.dropout = Some(finished),
            }
            return None;
        };
        self.running -= 1;
        self.dispatcher.offer(worker);
        let returns = job.returns + 1;
        let is_retried = |error: &Error| {
            error.state_lost()
                && !error.may_have_run()
                && may_wait_again(returns, self.workers.len())
        };
        match finished.outcome {
            // The user does not get this failure, so it must not count as reported.
            Err(failure) if is_retried(&failure.error) => {
                self.enqueue(Job { returns, ..job });
                self.workers[worker].handle().controller().keep_for_watch(failure);
                None
            }
            _ => Some((job.index, self.batch.reply(finished, Wanted::Any).result.transpose()?)),
        }
    }

    /// The error for an item that no worker is left to take.
    fn no_worker(&self) -> Error {
        match &self.dropout {
            Some(Finished { call, outcome: Err(failure), .. }) => {
                call.ticket.report(failure).with_may_have_run(false)
            }
            _ => Error::config("the group has no workers; give it a spec"),
        }
    }
}

impl<P: Proxy, I: Iterator, F, T> Drop for Unordered<'_, P, I, F, T> {
    fn drop(&mut self) {
        self.policy.end_map(controllers(self.workers));
    }
}

fn controllers<P: Proxy>(workers: &[P]) -> impl Iterator<Item = &Controller> {
    workers.iter().map(|worker| worker.handle().controller())
}

/// The outcomes of a map in input order.
pub(super) struct Ordered<'a, P: Proxy, I: Iterator, F, T> {
    unordered: Unordered<'a, P, I, F, T>,
    /// The index of the next outcome to give.
    next: usize,
    /// The outcomes that came before their turn, each with its encoded size.
    early: BTreeMap<usize, (Result<T>, usize)>,
    /// The sum of those sizes.
    bytes: usize,
}

impl<'a, P: Proxy, I: Iterator, F, T> Ordered<'a, P, I, F, T> {
    pub(super) fn new(unordered: Unordered<'a, P, I, F, T>) -> Self {
        Self { unordered, next: 0, early: BTreeMap::new(), bytes: 0 }
    }
}

impl<P, I, F, T> Iterator for Ordered<'_, P, I, F, T>
where
    P: Proxy,
    I: Iterator<Item: Clone>,
    F: FnMut(&P, I::Item) -> Pending<T>,
    T: 'static,
{
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        let window = WINDOW * self.unordered.workers.len().max(1);
        while !self.early.contains_key(&self.next) {
            let horizon = self.next + if self.bytes < WINDOW_BYTES { window } else { 1 };
            let (index, outcome) = self.unordered.next_before(horizon)?;
            let size = self.unordered.batch.last_size;
            self.early.insert(index, (outcome, size));
            self.bytes += size;
        }
        let (outcome, size) = self.early.remove(&self.next)?;
        self.next += 1;
        self.bytes -= size;
        Some(outcome)
    }
}
