//! Tracks, on the caller's side, each environment's last result and what it must do next.
//!
//! Answers gather here until a *delivery* hands them to the user, in `step`, `reset` or `recv`.

use super::columns::EnvOp;
use super::{Environment, Step};
use crate::data::Rows;
use crate::error::{Error, Result};
use crate::lifecycle::{Budget, Restart};
use std::mem;
use std::time::Instant;

pub(super) struct Tracker<E: Environment> {
    envs: Vec<EnvState>,
    pub(super) rows: Rows<E::Element>,
    pub(super) steps: Vec<Step<E::Info>>,
    pub(super) starts: Vec<bool>,
    /// The failures in the last delivery, sorted by environment.
    pub(super) failures: Vec<(usize, Error)>,
    /// The environments that have answered since the last delivery, in order of arrival.
    pub(super) answered: Vec<usize>,
    /// The failures since the last delivery.
    new_failures: Vec<(usize, Error)>,
    /// How many environments were sent an op whose answer has not been delivered.
    pub(super) in_flight: usize,
    /// An error that the next delivery returns to the user.
    fatal: Option<Error>,
    policy: Restart,
}

#[derive(Default)]
struct EnvState {
    phase: Phase,
    is_in_flight: bool,
    /// True if its worker must build it before it can be used.
    needs_build: bool,
    /// The last seed that it was given.
    seed: Option<u64>,
    /// Counts the rebuilds since its last successful reset against the restart limit.
    rebuilds: Budget,
    /// Counts the steps that have failed in a row. The resets between them may all have worked.
    failed_steps: Option<Budget>,
}

#[derive(Default)]
enum Phase {
    /// It has never been reset.
    #[default]
    New,
    Running,
    /// Its episode is over, so its next step is a reset.
    Ended,
    /// It was idle when its process crashed. Its next answer reports the crash.
    Lost(Error),
    /// Its last answer was a failure, so its next step is a reset with a fresh seed.
    Failed,
    /// It is past the restart limit.
    Dead(Error),
}

impl<E: Environment> Tracker<E> {
    /// Refuses a count for which an allocation would fail, and so abort the program.
    pub(super) fn check_count(count: usize) -> Result<()> {
        let mut room = Vec::<(EnvState, Step<E::Info>)>::new();
        room.try_reserve_exact(count).map_err(|_| {
            Error::config(format!("there is no memory for {count} environments; ask for fewer"))
        })?;
        // The compiler may leave out an allocation that nothing uses.
        std::hint::black_box(room);
        Ok(())
    }

    pub(super) fn new(count: usize, width: usize, policy: Restart) -> Result<Self> {
        Ok(Self {
            rows: Rows::zeroed(count, width)?,
            envs: (0..count).map(|_| EnvState::default()).collect(),
            steps: (0..count).map(|_| Step::default()).collect(),
            starts: vec![false; count],
            failures: Vec::new(),
            answered: Vec::with_capacity(count),
            new_failures: Vec::new(),
            in_flight: 0,
            fatal: None,
            policy,
        })
    }

    /// Fails if `id` cannot take an op now. With `to_step`, it must also have been reset.
    #[inline]
    pub(super) fn check(&self, id: usize, to_step: bool) -> Result<()> {
        let cause = match self.envs.get(id) {
            None => format!("there is no environment {id}; there are {}", self.envs.len()),
            Some(EnvState { is_in_flight: true, .. }) => {
                format!("environment {id} has not answered its last `send`; call `recv` first")
            }
            Some(EnvState { phase: Phase::New, .. }) if to_step => {
                format!("environment {id} has no episode yet; call `reset` first")
            }
            Some(EnvState { phase: Phase::Dead(error), .. }) => {
                return Err(error.clone().with_may_have_run(false));
            }
            Some(_) => return Ok(()),
        };
        Err(Error::config(cause))
    }

    /// The op to send for the one `requested`. `None` if an earlier crash is the answer instead.
    #[inline]
    pub(super) fn resolve<A>(&mut self, id: usize, requested: EnvOp<A>) -> Option<EnvOp<A>> {
        let env = &mut self.envs[id];
        if let Phase::Lost(crash) = &env.phase {
            // `needs_build` is not set again: a `call` may have rebuilt it and set it up.
            self.new_failures.push((id, crash.clone()));
            env.phase = Phase::Failed;
            if let EnvOp::Step(_) = requested {
                self.mark_sent(id);
                self.truncate(id);
                return None;
            }
        }
        let op = match (&env.phase, requested) {
            (Phase::Failed, EnvOp::Step(_) | EnvOp::Reset(None)) => {
                EnvOp::Reset(env.seed.map(derive_seed))
            }
            (Phase::Ended, EnvOp::Step(_)) => EnvOp::Reset(None),
            (_, requested) => requested,
        };
        if let EnvOp::Reset(Some(seed)) = op {
            env.seed = Some(seed);
        }
        Some(op)
    }

    /// Returns true if the environment must be built, and counts it as built from now on.
    #[inline]
    pub(super) fn take_needs_build(&mut self, id: usize) -> bool {
        mem::take(&mut self.envs[id].needs_build)
    }

    /// Records that an op was sent, and lends the environment's row to its worker.
    #[inline]
    pub(super) fn mark_sent(&mut self, id: usize) {
        self.envs[id].is_in_flight = true;
        self.in_flight += 1;
        self.rows.lend(id);
    }

    #[inline]
    pub(super) fn stepped(&mut self, id: usize, step: Step<E::Info>) {
        self.envs[id].phase = if step.is_last() { Phase::Ended } else { Phase::Running };
        self.envs[id].failed_steps = None;
        self.answer(id, step, false);
    }

    pub(super) fn started(&mut self, id: usize, info: E::Info) {
        (self.envs[id].phase, self.envs[id].rebuilds) = (Phase::Running, Budget::default());
        self.answer(id, Step { reward: 0.0, terminated: false, truncated: false, info }, true);
    }

    /// Records the environment's own `Err` or panic, which counts against its restart limit.
    #[cold]
    pub(super) fn failed(&mut self, id: usize, error: Error) {
        let was_running = matches!(self.envs[id].phase, Phase::Running);
        self.abort_episode(id, error.clone());
        let EnvState { rebuilds, failed_steps, .. } = &mut self.envs[id];
        let is_spent = |budget: &mut Budget| budget.spend(self.policy, Instant::now()).is_none();
        if is_spent(rebuilds) || (was_running && is_spent(failed_steps.get_or_insert_default())) {
            self.give_up(id, &error);
        }
    }

    /// Records `error` as the answer: the episode is truncated, and a rebuild is due.
    #[cold]
    pub(super) fn abort_episode(&mut self, id: usize, error: Error) {
        (self.envs[id].phase, self.envs[id].needs_build) = (Phase::Failed, true);
        self.truncate(id);
        self.new_failures.push((id, error));
    }

    #[cold]
    fn truncate(&mut self, id: usize) {
        self.answer(id, Step { truncated: true, ..Step::default() }, false);
        self.rows.clear(id);
    }

    /// Returns the environments whose last op never ran, because their process had crashed
    /// unnoticed. If there are any, the next delivery repeats the failures of the last one.
    pub(super) fn prepare_retry(&mut self) -> Vec<usize> {
        let skipped = |error: &Error| error.state_lost() && !error.may_have_run();
        let failures = self.failures.iter().filter(|(id, why)| !self.starts[*id] && skipped(why));
        let never_ran = Vec::from_iter(failures.map(|(id, _)| *id));
        if !never_ran.is_empty() {
            self.new_failures.append(&mut self.failures);
        }
        never_ran
    }

    /// Records that the environment's process crashed. Any op for it must be answered first.
    pub(super) fn mark_lost(&mut self, id: usize, crash: &Error) {
        let env = &mut self.envs[id];
        env.needs_build = true;
        if matches!(env.phase, Phase::Running | Phase::Ended) {
            env.phase = Phase::Lost(crash.clone());
        }
    }

    pub(super) fn give_up(&mut self, id: usize, error: &Error) {
        let cause = format!("{}; the restart policy allows no further attempt", error.cause());
        let error = error.clone().with_cause(cause);
        self.set_fatal(&error);
        self.envs[id].phase = Phase::Dead(error);
    }

    /// Makes the next delivery fail with `error`, unless it already has an error.
    pub(super) fn set_fatal(&mut self, error: &Error) {
        self.fatal.get_or_insert_with(|| error.clone());
    }

    /// Returns the error from [`Self::set_fatal`], if there is one, and clears it.
    pub(super) fn take_fatal(&mut self) -> Result<()> {
        self.fatal.take().map_or(Ok(()), Err)
    }

    #[inline]
    fn answer(&mut self, id: usize, step: Step<E::Info>, is_start: bool) {
        self.rows.take_back(id);
        (self.steps[id], self.starts[id]) = (step, is_start);
        self.answered.push(id);
    }

    /// Hands the answers over to the user, which frees their environments for new ops.
    pub(super) fn deliver(&mut self) {
        self.in_flight -= self.answered.len();
        self.answered.drain(..).for_each(|id| self.envs[id].is_in_flight = false);
        self.failures = mem::take(&mut self.new_failures);
        // An environment whose reset failed after a crash is listed once, with the later failure.
        self.failures.reverse();
        self.failures.sort_by_key(|(id, _)| *id);
        self.failures.dedup_by_key(|(id, _)| *id);
    }
}

/// Derives the seed to use after a failure, by one step of SplitMix64. The same seed would replay
/// the failure, and `seed + 1` belongs to the next environment.
fn derive_seed(seed: u64) -> u64 {
    let mix = |x: u64, shift: u32, factor: u64| (x ^ (x >> shift)).wrapping_mul(factor);
    let x = mix(seed.wrapping_add(0x9e37_79b9_7f4a_7c15), 30, 0xbf58_476d_1ce4_e5b9);
    mix(mix(x, 27, 0x94d0_49bb_1331_11eb), 31, 1)
}
