//! Hands items to whichever worker is free, and carries on past crashes.

use super::batch::Batch;
use super::crashes::{GroupPolicy, OnCrash};
use crate::call::{Controller, Pending, Proxy};
use crate::error::{Error, Result};
use crate::lifecycle::{Budget, Restart};
use std::collections::{BTreeMap, VecDeque};
use std::iter::Fuse;
use std::time::{Duration, Instant};

/// How many items for each worker an ordered map may be ahead of its reader.
const WINDOW: usize = 256;
/// It also reads no further while the outcomes that came early have this many bytes.
const WINDOW_BYTES: usize = 64 << 20;
/// An item that never ran this often is taken for the cause, as one too large to be received is.
const RETRIES: Restart = Restart::on_crash().limit(16, Duration::MAX);

pub(super) struct Dispatcher<'a, P: Proxy, I: Iterator, F, T> {
    workers: &'a [P],
    policy: &'a GroupPolicy,
    items: Fuse<I>,
    call: F,
    /// How many items have been read.
    read: usize,
    /// Items that have been read and have no worker.
    waiting: VecDeque<Job<I::Item>>,
    free: VecDeque<usize>,
    /// The calls, which give `Some`, and the waits for a worker, which give `None`.
    batch: Batch<Option<T>>,
    /// What each slot of the batch stands for.
    busy: BTreeMap<usize, Assignment<I::Item>>,
    /// How many items are with a worker.
    running: usize,
    /// Why the last worker to drop out did so.
    loss: Option<Error>,
}

struct Assignment<I> {
    worker: usize,
    /// `None` while the worker is restarting, or finishing calls from before the map.
    job: Option<Job<I>>,
}

struct Job<I> {
    index: usize,
    item: I,
    retries: Budget,
}

impl<'a, P, I, F, T> Dispatcher<'a, P, I, F, T>
where
    P: Proxy,
    I: Iterator<Item: Clone>,
    F: FnMut(&P, I::Item) -> Pending<T>,
    T: 'static,
{
    pub(super) fn new(workers: &'a [P], policy: &'a GroupPolicy, items: I, call: F) -> Self {
        policy.count_map(1, controllers(workers));
        if policy.on_crash == OnCrash::Isolate {
            controllers(workers).for_each(Controller::revive);
        }
        let mut dispatcher = Self {
            workers,
            policy,
            items: items.fuse(),
            call,
            read: 0,
            waiting: VecDeque::new(),
            free: VecDeque::new(),
            batch: Batch::new(),
            busy: BTreeMap::new(),
            running: 0,
            loss: None,
        };
        for (worker, controller) in controllers(workers).enumerate() {
            match controller.when_caught_up() {
                Some(wait) => dispatcher.assign(wait.map(|()| None), worker, None),
                None => dispatcher.free.push_back(worker),
            }
        }
        dispatcher
    }

    /// The next item to finish, with its index. No item from `horizon` on is read.
    pub(super) fn next_before(&mut self, horizon: usize) -> Option<(usize, Result<T>)> {
        loop {
            self.fill(horizon);
            if self.running == 0 {
                let job = self.next_job(horizon)?;
                if self.batch.is_empty() {
                    return Some((job.index, Err(self.no_worker())));
                }
                self.waiting.push_front(job);
            }
            if let Some(finished) = self.collect() {
                // The worker gets its next item before the reader gets this one.
                self.fill(horizon);
                return Some(finished);
            }
        }
    }

    fn next_job(&mut self, horizon: usize) -> Option<Job<I::Item>> {
        self.waiting.pop_front().or_else(|| {
            let item = (self.read < horizon).then(|| self.items.next())??;
            self.read += 1;
            Some(Job { index: self.read - 1, item, retries: Budget::default() })
        })
    }

    fn fill(&mut self, horizon: usize) {
        while let Some(&worker) = self.free.front() {
            let proxy = &self.workers[worker];
            let controller = proxy.handle().controller();
            // An item must not wait for a restart while another worker could take it.
            let (call, job) = if controller.is_running() {
                let Some(job) = self.next_job(horizon) else { return };
                self.running += 1;
                ((self.call)(proxy, job.item.clone()).map(Some), Some(job))
            } else {
                (controller.when_running().map(|()| None), None)
            };
            self.free.pop_front();
            self.assign(call, worker, job);
        }
    }

    fn assign(&mut self, call: Pending<Option<T>>, worker: usize, job: Option<Job<I::Item>>) {
        self.busy.insert(self.batch.push(call), Assignment { worker, job });
    }

    /// Waits for one slot. Gives an item's outcome, if that is what it had and it is final.
    fn collect(&mut self) -> Option<(usize, Result<T>)> {
        let reply = self.batch.recv_any()?;
        let Assignment { worker, job } = self.busy.remove(&reply.slot)?;
        let Some(mut job) = job else {
            match reply.result {
                Ok(_) => self.free.push_back(worker),
                Err(error) => self.loss = Some(error),
            }
            return None;
        };
        self.running -= 1;
        self.free.push_back(worker);
        let never_ran = |error: &Error| error.state_lost() && !error.may_have_run();
        match reply.result {
            Err(error)
                if never_ran(&error) && job.retries.spend(RETRIES, Instant::now()).is_some() =>
            {
                self.workers[worker].handle().controller().keep_for_watch(error);
                self.waiting.push_back(job);
                None
            }
            result => Some((job.index, result.transpose()?)),
        }
    }

    fn no_worker(&self) -> Error {
        let empty = || Error::config("the pool has no workers; give it a spec");
        self.loss.clone().map_or_else(empty, |loss| loss.with_may_have_run(false))
    }
}

impl<P: Proxy, I: Iterator, F, T> Drop for Dispatcher<'_, P, I, F, T> {
    fn drop(&mut self) {
        self.policy.count_map(-1, controllers(self.workers));
    }
}

fn controllers<P: Proxy>(workers: &[P]) -> impl Iterator<Item = &Controller> {
    workers.iter().map(|worker| worker.handle().controller())
}

/// A dispatcher's outcomes in input order.
pub(super) struct Ordered<'a, P: Proxy, I: Iterator, F, T> {
    dispatcher: Dispatcher<'a, P, I, F, T>,
    /// The index of the next outcome to give.
    next: usize,
    /// Each outcome with its encoded size, and the sum of those.
    early: BTreeMap<usize, (Result<T>, usize)>,
    bytes: usize,
}

impl<'a, P: Proxy, I: Iterator, F, T> Ordered<'a, P, I, F, T> {
    pub(super) fn new(dispatcher: Dispatcher<'a, P, I, F, T>) -> Self {
        Self { dispatcher, next: 0, early: BTreeMap::new(), bytes: 0 }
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
        let window = WINDOW * self.dispatcher.workers.len().max(1);
        while !self.early.contains_key(&self.next) {
            let horizon = self.next + if self.bytes < WINDOW_BYTES { window } else { 1 };
            let (index, outcome) = self.dispatcher.next_before(horizon)?;
            let size = self.dispatcher.batch.last_size;
            self.early.insert(index, (outcome, size));
            self.bytes += size;
        }
        let (outcome, size) = self.early.remove(&self.next)?;
        (self.next, self.bytes) = (self.next + 1, self.bytes - size);
        Some(outcome)
    }
}
