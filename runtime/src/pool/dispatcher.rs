//! One queue of jobs for several workers. A pool and `Supervisor::map` both have one.

use std::collections::BTreeMap;

/// Pairs the oldest job with a free worker. Workers are known by their index.
#[derive(Debug)]
pub(crate) struct Dispatcher<J> {
    waiting: BTreeMap<u64, J>,
    /// The one that came free last is used first: it is still awake, and lets the others be idle.
    free: Vec<usize>,
}

impl<J> Dispatcher<J> {
    pub(crate) fn new() -> Self {
        Self { waiting: BTreeMap::new(), free: Vec::new() }
    }

    /// `number` is the job's place in the order.
    pub(crate) fn push(&mut self, number: u64, job: J) {
        self.waiting.insert(number, job);
    }

    pub(crate) fn remove(&mut self, number: u64) -> Option<J> {
        self.waiting.remove(&number)
    }

    pub(crate) fn contains(&self, number: u64) -> bool {
        self.waiting.contains_key(&number)
    }

    pub(crate) fn pop_oldest(&mut self) -> Option<J> {
        self.waiting.pop_first().map(|(_, job)| job)
    }

    /// How many jobs wait.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.waiting.len()
    }

    /// Adds a worker to the free ones.
    #[inline]
    pub(crate) fn offer(&mut self, worker: usize) {
        self.free.push(worker);
    }

    /// Takes a worker out of the free ones, if it is among them.
    pub(crate) fn withdraw(&mut self, worker: usize) {
        self.free.retain(|free| *free != worker);
    }

    /// The free workers. The first has been free longest, and the last is next to get a job.
    #[inline]
    pub(crate) fn free(&self) -> &[usize] {
        &self.free
    }

    /// A worker for a new job, if one is free and no job waits.
    #[inline]
    pub(crate) fn take_free(&mut self) -> Option<usize> {
        if self.waiting.is_empty() { self.free.pop() } else { None }
    }

    #[inline]
    pub(crate) fn next_pair(&mut self) -> Option<(usize, J)> {
        if self.free.is_empty() || self.waiting.is_empty() {
            return None;
        }
        self.free.pop().zip(self.pop_oldest())
    }
}

/// Whether a job may wait again, which has now come back `returns` times from a worker that ended
/// before beginning it. One that comes back too often is taken for the cause, as one too large to be
/// received is.
pub(crate) fn may_wait_again(returns: usize, workers: usize) -> bool {
    /// Beyond once from each worker.
    const MOST_RETURNS: usize = 16;
    returns <= MOST_RETURNS + workers
}

#[test]
fn a_job_that_comes_back_keeps_its_place() {
    let mut dispatcher = Dispatcher::new();
    (1..=3).for_each(|number| dispatcher.push(number, number));
    (0..3).for_each(|worker| dispatcher.offer(worker));
    assert_eq!(dispatcher.next_pair(), Some((2, 1)));
    dispatcher.push(1, 1);
    let pairs = [(); 3].map(|()| dispatcher.next_pair());
    assert_eq!(pairs, [Some((1, 1)), Some((0, 2)), None]);
}
