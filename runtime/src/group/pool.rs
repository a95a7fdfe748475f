//! Hands items to whichever worker is free, and carries on past crashes.

use super::Batch;
use crate::call::{Pending, Proxy};
use crate::error::{Error, ErrorKind, Result};
use std::collections::{BTreeMap, VecDeque};
use std::iter::Fuse;

/// How many items for each worker an ordered pool may be ahead of its reader.
const WINDOW: usize = 256;
/// An item that never ran this often is taken for the cause, as one too large to be received is.
const MOST_TRIES: u8 = 16;

pub(super) struct Pool<'a, P: Proxy, I: Iterator, F, T> {
    workers: &'a [P],
    items: Fuse<I>,
    call: F,
    /// How many items have been read.
    read: usize,
    /// Items that have been read and have no worker.
    waiting: VecDeque<Job<I::Item>>,
    free: VecDeque<usize>,
    /// The calls, which give `Some`, and the waits for a restart, which give `None`.
    batch: Batch<Option<T>>,
    /// What each slot of the batch stands for.
    busy: BTreeMap<usize, Errand<I::Item>>,
    /// How many items are with a worker.
    running: usize,
    /// Why the last worker to drop out did so.
    loss: Option<Error>,
}

struct Errand<I> {
    worker: usize,
    /// `None` while the worker is restarting.
    job: Option<Job<I>>,
}

struct Job<I> {
    index: usize,
    item: I,
    tries: u8,
}

impl<'a, P, I, F, T> Pool<'a, P, I, F, T>
where
    P: Proxy,
    I: Iterator<Item: Clone>,
    F: FnMut(&P, I::Item) -> Pending<T>,
    T: 'static,
{
    pub(super) fn new(workers: &'a [P], items: I, call: F) -> Self {
        workers.iter().for_each(|worker| worker.handle().core().join_pool());
        Self {
            workers,
            items: items.fuse(),
            call,
            read: 0,
            waiting: VecDeque::new(),
            free: (0..workers.len()).collect(),
            batch: Batch::new(),
            busy: BTreeMap::new(),
            running: 0,
            loss: None,
        }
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
            Some(Job { index: self.read - 1, item, tries: 0 })
        })
    }

    fn fill(&mut self, horizon: usize) {
        while let Some(&worker) = self.free.front() {
            let proxy = &self.workers[worker];
            let core = proxy.handle().core();
            // An item must not wait for a restart while another worker could take it.
            let (call, job) = if core.is_running() {
                let Some(job) = self.next_job(horizon) else { return };
                self.running += 1;
                ((self.call)(proxy, job.item.clone()).map(Some), Some(job))
            } else {
                (Pending::empty(core.running()).map(|()| None), None)
            };
            self.free.pop_front();
            self.busy.insert(self.batch.push(call), Errand { worker, job });
        }
    }

    /// Waits for one slot. Gives an item's outcome, if that is what it had and it is final.
    fn collect(&mut self) -> Option<(usize, Result<T>)> {
        let reply = self.batch.recv_any()?;
        let Errand { worker, job } = self.busy.remove(&reply.slot)?;
        let Some(job) = job else {
            match reply.result {
                Ok(_) => self.free.push_back(worker),
                Err(error) => self.loss = Some(error),
            }
            return None;
        };
        self.running -= 1;
        self.free.push_back(worker);
        match reply.result {
            Err(error) if error.state_lost() && !error.may_have_run() && job.tries < MOST_TRIES => {
                self.workers[worker].handle().core().keep_for_watch(error);
                self.waiting.push_back(Job { tries: job.tries + 1, ..job });
                None
            }
            result => Some((job.index, result.transpose()?)),
        }
    }

    fn no_worker(&self) -> Error {
        let empty = || Error::new(ErrorKind::Config, "the pool has no workers; give it a spec");
        self.loss.clone().map_or_else(empty, |loss| loss.with_may_have_run(false))
    }
}

impl<P: Proxy, I: Iterator, F, T> Drop for Pool<'_, P, I, F, T> {
    fn drop(&mut self) {
        self.workers.iter().for_each(|worker| worker.handle().core().leave_pool());
    }
}

/// A pool's outcomes in input order.
pub(super) struct Ordered<'a, P: Proxy, I: Iterator, F, T> {
    pool: Pool<'a, P, I, F, T>,
    /// The index of the next outcome to give.
    next: usize,
    early: BTreeMap<usize, Result<T>>,
}

impl<'a, P: Proxy, I: Iterator, F, T> Ordered<'a, P, I, F, T> {
    pub(super) fn new(pool: Pool<'a, P, I, F, T>) -> Self {
        Self { pool, next: 0, early: BTreeMap::new() }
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
        let horizon = self.next + WINDOW * self.pool.workers.len().max(1);
        while !self.early.contains_key(&self.next) {
            let (index, outcome) = self.pool.next_before(horizon)?;
            self.early.insert(index, outcome);
        }
        self.next += 1;
        self.early.remove(&(self.next - 1))
    }
}
