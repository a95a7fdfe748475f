//! Shares jobs out: a queue in order of age, and the workers that are free.
//!
//! A service's calls and a `map`'s items both go through this.

use slab::Slab;

/// Pairs the oldest job with a free worker. Workers are known by a number.
#[derive(Debug)]
pub(crate) struct Dispatcher<J> {
    pub(crate) queue: Queue<J>,
    /// The free workers. The one that came free last is used first: it is still awake, and the
    /// others can stay idle.
    free: Vec<usize>,
}

impl<J> Dispatcher<J> {
    pub(crate) fn new() -> Self {
        Self { queue: Queue::new(), free: Vec::new() }
    }

    /// Adds a worker to the free ones.
    #[inline]
    pub(crate) fn offer(&mut self, worker: usize) {
        self.free.push(worker);
    }

    /// Takes a worker out of the free ones, if it is among them.
    #[inline]
    pub(crate) fn retract(&mut self, worker: usize) {
        if self.free.last() == Some(&worker) {
            self.free.pop();
        } else {
            self.free.retain(|free| *free != worker);
        }
    }

    /// The worker that is to get the next job.
    #[inline]
    pub(crate) fn next_free(&self) -> Option<usize> {
        self.free.last().copied()
    }
}

/// Whether a job may be queued again, after it has come back `returns` times from workers that
/// ended before they began it. A job that comes back too often is taken for the cause of those
/// ends, as one that is too large to be received would be.
pub(crate) fn may_wait_again(returns: usize, workers: usize) -> bool {
    /// How often a job may come back, beyond once from each worker.
    const MOST_RETURNS: usize = 16;
    returns <= MOST_RETURNS + workers
}

/// Jobs in the order of their ranks, as a linked list. Adding the newest or removing any costs the
/// same however many wait.
#[derive(Debug)]
pub(crate) struct Queue<J> {
    nodes: Slab<Node<J>>,
    first: Option<Place>,
    last: Option<Place>,
    weight: usize,
}

/// Names a job for as long as it is in its queue.
pub(crate) type Place = usize;

#[derive(Debug)]
struct Node<J> {
    job: J,
    rank: u64,
    weight: usize,
    before: Option<Place>,
    after: Option<Place>,
}

/// After a burst of more jobs than this, their room is given back.
const MOST_KEPT: usize = 4096;

impl<J> Queue<J> {
    pub(crate) const fn new() -> Self {
        Self { nodes: Slab::new(), first: None, last: None, weight: 0 }
    }

    /// Puts a job in the place of its `rank`. A job that is not the newest has come back from a
    /// worker and is among the oldest, so its place is looked for from the front.
    pub(crate) fn insert(&mut self, rank: u64, weight: usize, job: J) -> Place {
        let is_newest = self.last.is_none_or(|last| self.nodes[last].rank < rank);
        let mut after = if is_newest { None } else { self.first };
        while let Some(older) = after.filter(|place| self.nodes[*place].rank < rank) {
            after = self.nodes[older].after;
        }
        let before = after.map_or(self.last, |after| self.nodes[after].before);
        let place = self.nodes.insert(Node { job, rank, weight, before, after });
        self.join(before, Some(place));
        self.join(Some(place), after);
        self.weight += weight;
        place
    }

    pub(crate) fn remove(&mut self, place: Place) -> J {
        let node = self.nodes.remove(place);
        self.join(node.before, node.after);
        self.weight -= node.weight;
        if self.nodes.is_empty() && self.nodes.capacity() > MOST_KEPT {
            self.nodes = Slab::new();
        }
        node.job
    }

    pub(crate) fn pop(&mut self) -> Option<J> {
        Some(self.remove(self.first?))
    }

    /// The oldest job, and its rank.
    #[inline]
    pub(crate) fn first(&self) -> Option<(u64, &J)> {
        let node = &self.nodes[self.first?];
        Some((node.rank, &node.job))
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.nodes.len()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    /// The sum of the weights that its jobs were inserted with.
    pub(crate) fn weight(&self) -> usize {
        self.weight
    }

    /// Links two nodes as neighbours. `None` stands for that end of the list.
    fn join(&mut self, before: Option<Place>, after: Option<Place>) {
        match before {
            Some(before) => self.nodes[before].after = after,
            None => self.first = after,
        }
        match after {
            Some(after) => self.nodes[after].before = before,
            None => self.last = before,
        }
    }
}

#[test]
fn jobs_come_out_by_rank_whatever_was_removed_or_put_back() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut queue = Queue::new();
    let mut model = std::collections::BTreeMap::new();
    for _ in 0..20_000 {
        let rank = random.u64(..200);
        if random.u8(..8) == 0 {
            assert_eq!(queue.pop(), model.pop_first().map(|(rank, _)| rank));
        } else if let Some(place) = model.remove(&rank) {
            assert_eq!(queue.remove(place), rank);
        } else {
            model.insert(rank, queue.insert(rank, 3, rank));
        }
        assert_eq!(queue.first().map(|(rank, _)| rank), model.keys().next().copied());
        assert_eq!((queue.len(), queue.weight()), (model.len(), 3 * model.len()));
    }
}
