//! The caller's record of each environment: what it gave last, and what it is to do next.

use super::columns::Order;
use super::{Environment, Step};
use crate::data::Rows;
use crate::error::{Error, Result};
use crate::lifecycle::{Budget, Restart};
use std::mem;
use std::time::Instant;

pub(super) struct Ledger<E: Environment> {
    records: Vec<Record>,
    pub(super) rows: Rows<E::Element>,
    pub(super) steps: Vec<Step<E::Info>>,
    pub(super) starts: Vec<bool>,
    /// Those of the last delivery, by index.
    pub(super) failures: Vec<(usize, Error)>,
    /// Who has answered since the last delivery, in that order, and who of them failed.
    pub(super) answered: Vec<usize>,
    failed: Vec<(usize, Error)>,
    /// How many were given an order whose answer has not been delivered.
    pub(super) asked: usize,
    /// A failure that the next delivery is to fail with.
    fatal: Option<Error>,
    policy: Restart,
}

#[derive(Default)]
struct Record {
    phase: Phase,
    is_asked: bool,
    /// Its worker has to build it before it can be used.
    is_missing: bool,
    /// The last seed that it was given.
    seed: Option<u64>,
    /// The rebuilds since the last one that worked.
    rebuilds: Budget,
}

#[derive(Default)]
enum Phase {
    /// It has never been reset.
    #[default]
    New,
    Running,
    /// Its episode is over, so its next step is a reset.
    Ended,
    /// It was idle when its process crashed. Its next answer will tell.
    Lost(Error),
    /// Its last answer was a failure, so its next step is a reset with a fresh seed.
    Failed,
    /// It is past the restart limit.
    Dead(Error),
}

impl<E: Environment> Ledger<E> {
    pub(super) fn new(count: usize, width: usize, policy: Restart) -> Result<Self> {
        Ok(Self {
            rows: Rows::zeroed(count, width)?,
            records: (0..count).map(|_| Record::default()).collect(),
            steps: (0..count).map(|_| Step::default()).collect(),
            starts: vec![false; count],
            failures: Vec::new(),
            answered: Vec::with_capacity(count),
            failed: Vec::new(),
            asked: 0,
            fatal: None,
            policy,
        })
    }

    /// Refuses an environment that cannot be given an order. One `to_step` must have been reset.
    #[inline]
    pub(super) fn check(&self, id: usize, to_step: bool) -> Result<()> {
        let cause = match self.records.get(id) {
            None => format!("there is no environment {id}; there are {}", self.records.len()),
            Some(Record { is_asked: true, .. }) => {
                format!("environment {id} has not answered its last `send`; call `recv` first")
            }
            Some(Record { phase: Phase::New, .. }) if to_step => {
                format!("environment {id} has no episode yet; call `reset` first")
            }
            Some(Record { phase: Phase::Dead(error), .. }) => {
                return Err(error.clone().with_may_have_run(false));
            }
            Some(_) => return Ok(()),
        };
        Err(Error::config(cause))
    }

    /// The order that a `wish` of the user's comes to. `None` if it has been answered here.
    #[inline]
    pub(super) fn decide<A>(&mut self, id: usize, wish: Order<A>) -> Option<Order<A>> {
        let record = &mut self.records[id];
        if let Phase::Lost(crash) = &record.phase {
            // It is not marked as missing again: a `call` may have rebuilt it and set it up.
            self.failed.push((id, crash.clone()));
            record.phase = Phase::Failed;
            if let Order::Step(_) = wish {
                self.ask(id);
                self.truncate(id);
                return None;
            }
        }
        let order = match (&record.phase, wish) {
            (Phase::Failed, Order::Step(_) | Order::Reset(None)) => {
                Order::Reset(record.seed.map(derive))
            }
            (Phase::Ended, Order::Step(_)) => Order::Reset(None),
            (_, wish) => wish,
        };
        if let Order::Reset(Some(seed)) = order {
            record.seed = Some(seed);
        }
        Some(order)
    }

    /// Whether it has to be built. From now on it counts as built.
    #[inline]
    pub(super) fn take_missing(&mut self, id: usize) -> bool {
        mem::take(&mut self.records[id].is_missing)
    }

    /// Notes that its order is on its way, and with it the right to write its row.
    #[inline]
    pub(super) fn ask(&mut self, id: usize) {
        self.records[id].is_asked = true;
        self.asked += 1;
        self.rows.lend(id);
    }

    #[inline]
    pub(super) fn stepped(&mut self, id: usize, step: Step<E::Info>) {
        self.records[id].phase = if step.is_last() { Phase::Ended } else { Phase::Running };
        self.answer(id, step, false);
    }

    pub(super) fn started(&mut self, id: usize, info: E::Info) {
        (self.records[id].phase, self.records[id].rebuilds) = (Phase::Running, Budget::default());
        self.answer(id, Step { reward: 0.0, terminated: false, truncated: false, info }, true);
    }

    /// Takes a failure of its own as its answer.
    #[cold]
    pub(super) fn failed(&mut self, id: usize, error: Error) {
        self.cut_short(id, error.clone());
        let rebuilds = &mut self.records[id].rebuilds;
        if rebuilds.spend(self.policy, Instant::now()).is_none() {
            self.give_up(id, &error);
        }
    }

    /// Takes any failure as its answer.
    #[cold]
    pub(super) fn cut_short(&mut self, id: usize, error: Error) {
        (self.records[id].phase, self.records[id].is_missing) = (Phase::Failed, true);
        self.truncate(id);
        self.failed.push((id, error));
    }

    #[cold]
    fn truncate(&mut self, id: usize) {
        self.answer(id, Step { truncated: true, ..Step::default() }, false);
        self.rows.clear(id);
    }

    /// Those whose last order never ran, because their process had crashed unnoticed. If there are
    /// any, the next delivery lists the last one's failures again.
    pub(super) fn reopen_unserved(&mut self) -> Vec<usize> {
        let unserved = self
            .failures
            .iter()
            .filter(|(id, error)| !self.starts[*id] && error.state_lost() && !error.may_have_run());
        let unserved = Vec::from_iter(unserved.map(|(id, _)| *id));
        if !unserved.is_empty() {
            self.failed.append(&mut self.failures);
        }
        unserved
    }

    /// Notes that its process crashed, after any order of its own was answered.
    pub(super) fn lose(&mut self, id: usize, crash: &Error) {
        let record = &mut self.records[id];
        record.is_missing = true;
        if matches!(record.phase, Phase::Running | Phase::Ended) {
            record.phase = Phase::Lost(crash.clone());
        }
    }

    pub(super) fn give_up(&mut self, id: usize, error: &Error) {
        let cause = format!("{}; the restart policy allows no further attempt", error.cause());
        let error = error.clone().with_cause(cause);
        self.raise(&error);
        self.records[id].phase = Phase::Dead(error);
    }

    /// Makes the next delivery fail.
    pub(super) fn raise(&mut self, error: &Error) {
        self.fatal.get_or_insert_with(|| error.clone());
    }

    /// What has been raised, once.
    pub(super) fn take_raised(&mut self) -> Result<()> {
        self.fatal.take().map_or(Ok(()), Err)
    }

    #[inline]
    fn answer(&mut self, id: usize, step: Step<E::Info>, is_start: bool) {
        self.rows.take_back(id);
        (self.steps[id], self.starts[id]) = (step, is_start);
        self.answered.push(id);
    }

    /// Hands the answers over to the user, which frees their environments for new orders.
    pub(super) fn deliver(&mut self) {
        self.asked -= self.answered.len();
        self.answered.drain(..).for_each(|id| self.records[id].is_asked = false);
        self.failures = mem::take(&mut self.failed);
        // One whose reset failed after a crash is listed once, with the later failure.
        self.failures.reverse();
        self.failures.sort_by_key(|(id, _)| *id);
        self.failures.dedup_by_key(|(id, _)| *id);
    }
}

/// One step of SplitMix64. The same seed would replay the same failure, and the next one is a
/// neighbour's.
fn derive(seed: u64) -> u64 {
    let mix = |x: u64, shift: u32, factor: u64| (x ^ (x >> shift)).wrapping_mul(factor);
    let x = mix(seed.wrapping_add(0x9e37_79b9_7f4a_7c15), 30, 0xbf58_476d_1ce4_e5b9);
    mix(mix(x, 27, 0x94d0_49bb_1331_11eb), 31, 1)
}
