//! One queue of jobs for several workers. A pool and `Supervisor::map` both have one.

use std::collections::BTreeMap;

/// Pairs the oldest job with a free worker. Workers are known by their index.
#[derive(Debug)]
pub(crate) struct Dispatcher<J> {
    waiting: BTreeMap<u64, Job<J>>,
    /// The one that came free last is used first: it is still awake, and lets the others be idle.
    free: Vec<usize>,
}

#[derive(Debug)]
pub(crate) struct Job<J> {
    /// Its place in the order.
    pub(crate) number: u64,
    pub(crate) work: J,
    /// How often it has come back from a worker that ended before beginning it.
    returns: usize,
}

/// A job that comes back more often, beyond once from each worker, is taken for the cause, as one too
/// large to be received is.
pub(crate) const MOST_RETURNS: usize = 16;

impl<J> Dispatcher<J> {
    pub(crate) fn new() -> Self {
        Self { waiting: BTreeMap::new(), free: Vec::new() }
    }

    pub(crate) fn push(&mut self, job: Job<J>) {
        self.waiting.insert(job.number, job);
    }

    /// Gives a job that never ran its old place. False if it has come back too often.
    pub(crate) fn put_back(&mut self, job: Job<J>, workers: usize) -> bool {
        let may_return = job.returns < MOST_RETURNS + workers;
        if may_return {
            self.push(Job { returns: job.returns + 1, ..job });
        }
        may_return
    }

    pub(crate) fn remove(&mut self, number: u64) -> Option<Job<J>> {
        self.waiting.remove(&number)
    }

    pub(crate) fn contains(&self, number: u64) -> bool {
        self.waiting.contains_key(&number)
    }

    pub(crate) fn pop_oldest(&mut self) -> Option<Job<J>> {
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
    pub(crate) fn next_pair(&mut self) -> Option<(usize, Job<J>)> {
        if self.free.is_empty() || self.waiting.is_empty() {
            return None;
        }
        self.free.pop().zip(self.pop_oldest())
    }
}

impl<J> Job<J> {
    #[inline]
    pub(crate) fn new(number: u64, work: J) -> Self {
        Self { number, work, returns: 0 }
    }
}

#[test]
fn a_job_that_comes_back_keeps_its_place_but_not_for_ever() {
    let mut dispatcher = Dispatcher::new();
    (1..=3).for_each(|number| dispatcher.push(Job::new(number, ())));
    let mut next = |puts_back: bool| {
        dispatcher.offer(0);
        let (_, job) = dispatcher.next_pair().unwrap();
        (job.number, puts_back && dispatcher.put_back(job, 1))
    };
    assert!((0..=MOST_RETURNS).all(|_| next(true) == (1, true)));
    assert_eq!([next(true), next(false), next(false)], [(1, false), (2, false), (3, false)]);
}
