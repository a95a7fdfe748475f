//! The options of one round, chosen at random.

use super::subject::{ForgetfulProxy, SavingProxy, Subject};
use procworker::{Fd, Recycle, Restart, Spec, Worker};
use procworker_tests::*;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::time::Duration;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Options {
    pub shape: Shape,
    /// How many threads call. With several, one of them soon hears of any crash.
    pub callers: usize,
    pub in_thread: bool,
    /// The callers are in another process, which was given the proxy.
    pub is_passed: bool,
    pub after_calls: Option<u64>,
    age: Option<Duration>,
    has_standby: bool,
    max_queue: Option<usize>,
    queue_timeout: Option<Duration>,
    cancel_grace: Option<Duration>,
    or_panic: bool,
    /// Its restart limit is so low that a worker which saves has to rest now and then.
    pub may_rest: bool,
    pub has_pins: bool,
    pub has_reloads: bool,
    pub has_resizes: bool,
    /// The chance that a call is a fault.
    pub fault_rate: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Shape {
    /// A lone worker that saves nothing.
    Forgetful,
    /// A lone worker that saves after each call.
    Saving,
    Pool {
        size: usize,
        most: Option<usize>,
    },
}

impl Options {
    pub fn choose(fault_rate: f64, random: &mut fastrand::Rng) -> Self {
        let size = random.usize(1..=3);
        let shape = match random.u8(..5) {
            0 => Shape::Forgetful,
            1 | 2 => Shape::Saving,
            _ => Shape::Pool { size, most: random.bool().then(|| size + random.usize(..3)) },
        };
        let may_recycle = shape != Shape::Forgetful;
        let has_faults = random.bool() && fault_rate > 0.0;
        let grace = if has_faults && random.bool() { ms(1) } else { PATIENCE };
        Self {
            shape,
            callers: random.usize(1..=3),
            in_thread: random.u8(..4) == 0,
            is_passed: random.u8(..3) == 0,
            after_calls: (may_recycle && random.bool()).then(|| random.u64(5..60)),
            age: (may_recycle && random.u8(..4) == 0).then(|| ms(random.u64(10..60))),
            has_standby: random.u8(..3) == 0,
            max_queue: (random.u8(..3) == 0).then(|| random.usize(..24)),
            queue_timeout: (random.u8(..4) == 0).then(|| ms(random.u64(2..40))),
            cancel_grace: random.bool().then_some(grace),
            or_panic: random.bool(),
            may_rest: has_faults && shape == Shape::Saving && random.u8(..3) == 0,
            has_pins: random.bool(),
            has_reloads: random.bool(),
            has_resizes: random.u8(..3) == 0,
            // Only half of the rounds have faults, and a round is short.
            fault_rate: if has_faults { (4.0 * fault_rate).min(0.2) } else { 0.0 },
        }
    }

    pub fn is_pool(&self) -> bool {
        matches!(self.shape, Shape::Pool { .. })
    }

    /// Whether no life can end but as planned.
    pub fn is_calm(&self) -> bool {
        self.fault_rate == 0.0
    }

    pub fn may_refuse(&self) -> bool {
        self.max_queue.is_some() || self.queue_timeout.is_some()
    }

    /// Whether a call that is cancelled or a stream that is dropped may cost its worker's life.
    pub fn may_kill_for_a_cancel(&self) -> bool {
        self.cancel_grace.is_some_and(|grace| grace < PATIENCE)
    }

    pub fn spawn(&self, ledger: Fd<File>) -> Subject {
        match self.shape {
            Shape::Saving => Subject::Saving(self.spawn_from(SavingProxy::new(ledger))),
            _ => Subject::Forgetful(self.spawn_from(ForgetfulProxy::new(ledger))),
        }
    }

    fn spawn_from<W: Worker>(&self, spec: Spec<W>) -> W::Proxy {
        let mut spec = spec.restart(self.policy()).grace(PATIENCE);
        if let Shape::Pool { size, most } = self.shape {
            spec = spec.pool(size);
            if let Some(most) = most {
                spec = spec.grow_to(most, ms(5));
            }
        }
        if let Some(rule) = self.recycling() {
            spec = spec.recycle(rule);
        }
        if let Some(calls) = self.max_queue {
            spec = spec.max_queue(calls);
        }
        if let Some(limit) = self.queue_timeout {
            spec = spec.queue_timeout(limit);
        }
        if let Some(limit) = self.cancel_grace {
            spec = spec.cancel_grace(limit);
        }
        if self.has_standby {
            spec = spec.standby();
        }
        if self.in_thread {
            spec = spec.in_thread();
        }
        spec.spawn().unwrap()
    }

    fn policy(&self) -> Restart {
        let policy = Restart::on_crash().backoff(Duration::ZERO, ms(1));
        let policy = match self.may_rest {
            true => policy.limit(1, ms(30)),
            false => policy.limit(u32::MAX, Duration::ZERO),
        };
        if self.or_panic { policy.or_panic() } else { policy }
    }

    fn recycling(&self) -> Option<Recycle> {
        let by_calls = self.after_calls.map(|calls| Recycle::new().after_calls(calls));
        match self.age {
            Some(age) => Some(by_calls.unwrap_or_default().after(age)),
            None => by_calls,
        }
    }
}
