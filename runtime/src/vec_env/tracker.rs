//! Tracks, on the caller's side, each environment's last result and what it must do next.
//!
//! Answers gather here until a *delivery* hands them to the user, in `step`, `reset` or `recv`.
//!
//! Under `SameStep`, a step that ends an episode is answered only once the next has begun. If it was
//! a failure that ended it, the environment first needs a *recovery*: a rebuild and a reset. Each
//! step tries one recovery at most, so that it always ends.

use super::backups::Backups;
use super::columns::EnvOp;
use super::split_mix::SplitMix;
use super::time_limit::TimeLimit;
use super::worker::Tables;
use super::{Autoreset, Environment, Step, Value};
use crate::data::{LentRows, Rows};
use crate::error::{Error, ErrorKind, Result};
use crate::service::{Budget, Restart};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(super) struct Tracker<E: Environment> {
    envs: Vec<EnvState>,
    pub(super) rows: Rows<E::Element>,
    backups: Backups,
    /// The ends of the episodes. `None` except under `SameStep`.
    finals: Option<Finals<E>>,
    pub(super) autoreset: Autoreset,
    time_limit: Option<TimeLimit>,
    pub(super) steps: Vec<Step<E::Info>>,
    pub(super) starts: Vec<bool>,
    /// The failures in the last delivery, sorted by environment.
    pub(super) failures: Vec<(usize, Error)>,
    /// The environments that have answered since the last delivery, in order of arrival.
    pub(super) answered: Vec<usize>,
    /// The environments whose recovery has yet to be sent. Their shard sees to that at once.
    pub(super) to_recover: Vec<usize>,
    /// The failures since the last delivery.
    new_failures: Vec<(usize, Error)>,
    /// How many environments were sent an op whose answer has not been delivered.
    pub(super) in_flight: usize,
    /// An error that the next delivery returns to the user.
    fatal: Option<Error>,
    policy: Restart,
}

/// How each episode ended, if it did in its environment's last step.
struct Finals<E: Environment> {
    rows: Rows<E::Element>,
    infos: Vec<Option<E::Info>>,
}

#[derive(Default)]
struct EnvState {
    phase: Phase,
    is_in_flight: bool,
    /// True once it has been sent an op.
    has_begun: bool,
    /// True if its worker must build it before it can be used.
    needs_build: bool,
    /// True if a failure of the op in flight is to be followed by a recovery.
    may_recover: bool,
    /// The last seed that it was given.
    seed: Option<u64>,
    /// Counts the rebuilds since its last successful reset against the restart limit.
    rebuilds: Budget,
    /// Counts the steps that have failed in a row. The resets between them may all have worked.
    failed_steps: Option<Budget>,
    /// The latest value of each attribute that has been set, oldest first.
    attributes: Vec<Arc<(String, Value)>>,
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
    Failed(Error),
    /// It is past the restart limit, or has been shut down.
    Dead(Error),
}

/// What the user wants of an environment.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Intent {
    Step,
    Reset,
    Call,
}

/// Which observation of its episode an answer leaves in the row.
#[derive(Clone, Copy, PartialEq)]
enum Observation {
    /// The one that a reset has given.
    First,
    Later,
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

    pub(super) fn new(
        count: usize,
        width: usize,
        policy: Restart,
        autoreset: Autoreset,
        time_limit: Option<TimeLimit>,
    ) -> Result<Self> {
        let finals = || -> Result<_> {
            let infos = (0..count).map(|_| None).collect();
            Ok(Finals { rows: Rows::zeroed(count, width)?, infos })
        };
        Ok(Self {
            rows: Rows::zeroed(count, width)?,
            backups: Backups::new(count, width.saturating_mul(size_of::<E::Element>()))?,
            finals: (autoreset == Autoreset::SameStep).then(finals).transpose()?,
            autoreset,
            time_limit,
            envs: (0..count).map(|_| EnvState::default()).collect(),
            steps: (0..count).map(|_| Step::default()).collect(),
            starts: vec![false; count],
            failures: Vec::new(),
            answered: Vec::with_capacity(count),
            to_recover: Vec::new(),
            new_failures: Vec::new(),
            in_flight: 0,
            fatal: None,
            policy,
        })
    }

    /// The worker's side of the rows.
    pub(super) fn tables(&self) -> Tables<&LentRows<E::Element>, &LentRows<u8>, &TimeLimit> {
        Tables {
            rows: self.rows.table(),
            finals: self.finals.as_ref().map(|finals| finals.rows.table()),
            backups: self.backups.table(),
            time_limit: self.time_limit.as_ref(),
        }
    }

    /// What a rebuild of the environment is to set, which the worker reads as `Attributes`.
    pub(super) fn attributes(&self, id: usize) -> Vec<&(String, Value)> {
        self.envs[id].attributes.iter().map(Arc::as_ref).collect()
    }

    pub(super) fn note_attribute(&mut self, id: usize, attribute: Arc<(String, Value)>) {
        let attributes = &mut self.envs[id].attributes;
        attributes.retain(|earlier| earlier.0 != attribute.0);
        attributes.push(attribute);
    }

    /// The seed for a reset that the user has asked for, with the seed that is `given` or with none.
    pub(super) fn seed_for_reset(&mut self, id: usize, given: Option<u64>) -> Option<u64> {
        let env = &mut self.envs[id];
        match (given, &env.phase) {
            (Some(seed), _) => Some(*env.seed.insert(seed)),
            (None, Phase::Failed(_) | Phase::Lost(_)) => env.next_seed(),
            (None, _) => None,
        }
    }

    /// The last row and info of the episode that ended in the environment's last step, if one did.
    #[inline]
    pub(super) fn final_of(&self, id: usize) -> Option<(&[E::Element], &E::Info)> {
        let Finals { rows, infos } = self.finals.as_ref()?;
        let info = infos.get(id)?.as_ref()?;
        Some((rows.row(id)?, info))
    }

    pub(super) fn check_exists(&self, id: usize) -> Result<()> {
        let count = self.envs.len();
        if id >= count {
            return Err(Error::config(format!("there is no environment {id}; there are {count}")));
        }
        Ok(())
    }

    /// Fails if `id` cannot take an op now. For a step, it must also have an episode.
    #[inline]
    pub(super) fn check(&self, id: usize, intent: Intent) -> Result<()> {
        match self.envs.get(id) {
            Some(EnvState { is_in_flight: false, phase: Phase::Running, .. }) => Ok(()),
            _ => self.check_unusual(id, intent),
        }
    }

    #[inline(never)]
    fn check_unusual(&self, id: usize, intent: Intent) -> Result<()> {
        let cause = match self.envs.get(id) {
            None => return self.check_exists(id),
            Some(EnvState { is_in_flight: true, .. }) => {
                format!("environment {id} has not answered its last `send`; call `recv` first")
            }
            Some(EnvState { phase: Phase::New, .. }) if intent == Intent::Step => {
                format!("environment {id} has no episode yet; call `reset` first")
            }
            Some(EnvState { phase: Phase::Dead(error), .. }) => {
                return Err(error.clone().with_may_have_run(false));
            }
            Some(_)
                if intent == Intent::Step
                    && self.autoreset == Autoreset::Disabled
                    && self.steps[id].is_last() =>
            {
                format!(
                    "the episode of environment {id} is over, and autoreset is disabled; reset it first"
                )
            }
            Some(_) => return Ok(()),
        };
        Err(Error::config(cause))
    }

    /// Takes the `requested` op on, and gives the one to send for it. `None` if an earlier failure
    /// is the answer instead.
    #[inline(always)]
    pub(super) fn begin<A>(&mut self, id: usize, requested: EnvOp<A>) -> Option<EnvOp<A>> {
        let intent = match requested {
            EnvOp::Step(_) => Intent::Step,
            EnvOp::Reset(_) => Intent::Reset,
        };
        if !self.admit(id, intent) {
            return None;
        }
        let env = &mut self.envs[id];
        Some(match (&env.phase, requested) {
            (_, EnvOp::Reset(seed)) => EnvOp::Reset(self.seed_for_reset(id, seed)),
            (Phase::Failed(_), _) => EnvOp::Reset(env.next_seed()),
            (Phase::Ended, _) => EnvOp::Reset(None),
            (_, requested) => requested,
        })
    }

    /// Counts the environment as in flight, and lends its rows. False if it was to step, and has
    /// been truncated for an earlier failure.
    #[inline(always)]
    pub(super) fn admit(&mut self, id: usize, intent: Intent) -> bool {
        self.in_flight += 1;
        self.rows.lend(id);
        let env = &mut self.envs[id];
        env.is_in_flight = true;
        env.has_begun = true;
        if let Some(finals) = &mut self.finals {
            finals.rows.lend(id);
            finals.infos[id] = None;
            env.may_recover = intent == Intent::Step;
        }
        matches!(env.phase, Phase::Running | Phase::Ended) || self.report_earlier(id, intent)
    }

    /// Lists the failure that the environment's answer has yet to report, if any. Its result is that of
    /// [`Self::admit`].
    #[cold]
    fn report_earlier(&mut self, id: usize, intent: Intent) -> bool {
        let env = &mut self.envs[id];
        let earlier = match &env.phase {
            Phase::Lost(error) => error.clone(),
            // Under `SameStep`, no step may pass for a transition while it is only a reset.
            Phase::Failed(error) if env.may_recover => error.clone(),
            _ => return true,
        };
        // `needs_build` is not set again: a `call` may have rebuilt it and set it up.
        env.phase = Phase::Failed(earlier.clone());
        self.new_failures.push((id, earlier));
        if intent == Intent::Step {
            self.truncate(id);
            return false;
        }
        true
    }

    /// Lends the row of an environment that is due for a recovery, and gives the reset for that.
    /// `None` if it is dead, and has been answered as it is.
    pub(super) fn begin_recovery<A>(&mut self, id: usize) -> Option<EnvOp<A>> {
        if let Phase::Dead(_) = self.envs[id].phase {
            self.answer(id, Observation::Later);
            return None;
        }
        self.rows.lend(id);
        Some(EnvOp::Reset(self.envs[id].next_seed()))
    }

    /// Answers, as they are, the environments that are due for a recovery.
    pub(super) fn skip_recoveries(&mut self) {
        for id in mem::take(&mut self.to_recover) {
            self.answer(id, Observation::Later);
        }
    }

    /// Returns true if the environment must be built, and counts it as built from now on.
    #[inline]
    pub(super) fn take_needs_build(&mut self, id: usize) -> bool {
        mem::take(&mut self.envs[id].needs_build)
    }

    pub(super) fn mark_unbuilt(&mut self, id: usize) {
        self.envs[id].needs_build = true;
    }

    #[inline(always)]
    pub(super) fn stepped(&mut self, id: usize, step: Step<E::Info>) {
        self.envs[id].phase = if step.is_last() { Phase::Ended } else { Phase::Running };
        self.envs[id].failed_steps = None;
        self.steps[id] = step;
        self.backups.confirm(id);
        self.answer(id, Observation::Later);
    }

    /// Records the last step of an episode under `SameStep`. The environment stays in flight.
    pub(super) fn ended(&mut self, id: usize, mut step: Step<E::Info>) {
        self.envs[id].phase = Phase::Ended;
        self.envs[id].failed_steps = None;
        self.backups.confirm(id);
        if let Some(finals) = &mut self.finals {
            finals.infos[id] = Some(mem::take(&mut step.info));
        }
        self.steps[id] = step;
    }

    pub(super) fn started(&mut self, id: usize, info: E::Info) {
        self.envs[id].phase = Phase::Running;
        self.envs[id].rebuilds = Budget::default();
        self.backups.confirm(id);
        if self.has_ended(id) {
            self.steps[id].info = info;
        } else {
            self.steps[id] = Step { reward: 0.0, terminated: false, truncated: false, info };
        }
        self.answer(id, Observation::First);
    }

    /// True if the step in flight has ended an episode, so that a reset's result is to be added to it.
    fn has_ended(&self, id: usize) -> bool {
        self.finals.as_ref().is_some_and(|finals| finals.infos[id].is_some())
    }

    /// Records the environment's own `Err` or panic, which counts against its restart limit.
    #[cold]
    pub(super) fn failed(&mut self, id: usize, error: Error) {
        let error = error.with_state_lost();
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
        self.envs[id].phase = Phase::Failed(error.clone());
        self.envs[id].needs_build = true;
        self.truncate(id);
        self.new_failures.push((id, error));
    }

    /// Puts the last good row back, and ends the episode unless it is over already. No worker may be
    /// writing.
    #[cold]
    fn truncate(&mut self, id: usize) {
        let may_recover = mem::take(&mut self.envs[id].may_recover);
        let has_ended = self.has_ended(id);
        let row = self.rows.reclaim(id);
        self.backups.restore(id, row);
        if !has_ended {
            self.steps[id] = Step { truncated: true, ..Step::default() };
            if let Some(finals) = self.finals.as_mut().filter(|_| may_recover) {
                finals.rows.reclaim(id).copy_from_slice(row);
                finals.infos[id] = Some(E::Info::default());
            }
        }
        if may_recover { self.to_recover.push(id) } else { self.answer(id, Observation::Later) }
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

    /// Has each later use of the environment fail with `error`.
    pub(super) fn mark_dead(&mut self, id: usize, error: Error) {
        self.envs[id].phase = Phase::Dead(error);
    }

    /// Forgets the environment's failures. If it was dead with an episode open, its next answer
    /// reports the end of that, as the `stop` of its process.
    pub(super) fn revive(&mut self, id: usize, stop: &Error) {
        let env = &mut self.envs[id];
        env.rebuilds = Budget::default();
        env.failed_steps = None;
        env.phase = match mem::take(&mut env.phase) {
            Phase::Dead(_) if !env.has_begun => Phase::New,
            Phase::Dead(_) if self.steps[id].truncated && !self.starts[id] => {
                Phase::Failed(stop.clone())
            }
            Phase::Dead(_) => Phase::Lost(stop.clone()),
            phase => phase,
        };
    }

    /// Marks the environment as past the restart limit, and has the next delivery say so.
    pub(super) fn give_up(&mut self, id: usize, error: &Error) {
        let cause = format!(
            "{}; the restart policy allows no further attempt until `restart` is called",
            error.cause()
        );
        let error = error.clone().with_cause(cause);
        self.set_fatal(&error);
        self.mark_dead(id, error);
    }

    /// Makes the next delivery fail with `error`, unless it already has an error.
    pub(super) fn set_fatal(&mut self, error: &Error) {
        self.fatal.get_or_insert_with(|| error.clone());
    }

    /// Returns the error from [`Self::set_fatal`], if there is one, and clears it.
    pub(super) fn take_fatal(&mut self) -> Result<()> {
        self.fatal.take().map_or(Ok(()), Err)
    }

    /// Gives `Timeout` unless `least` of the `open` steps have been answered, after a wait of `limit`.
    pub(super) fn check_answered(&self, least: usize, open: usize, limit: Duration) -> Result<()> {
        /// The most environments that the error names.
        const MOST_NAMED: usize = 8;
        let answers = self.answered.len();
        if answers >= least {
            return Ok(());
        }
        let busy = (0..self.steps.len()).filter(|&id| self.is_busy(id));
        let busy = Vec::from_iter(busy.take(MOST_NAMED));
        let more = if open - answers > MOST_NAMED { " and more" } else { "" };
        let cause = format!(
            "{answers} of {least} environment(s) answered within {limit:?}, and {busy:?}{more} are \
             still running; wait again, or `restart` them"
        );
        Err(Error::new(ErrorKind::Timeout, cause).with_may_have_run(true))
    }

    /// Whether the environment has been sent an op, and has not answered.
    pub(super) fn is_busy(&self, id: usize) -> bool {
        self.rows.row(id).is_none()
    }

    /// Takes the environment's rows back from its worker, and lists it for the next delivery.
    #[inline(always)]
    fn answer(&mut self, id: usize, observation: Observation) {
        self.rows.take_back(id);
        if let Some(finals) = &mut self.finals {
            finals.rows.take_back(id);
        }
        self.starts[id] = observation == Observation::First;
        self.answered.push(id);
    }

    /// Hands the oldest `count` answers over to the user, which frees their environments for new ops.
    pub(super) fn deliver(&mut self, count: usize) {
        self.in_flight -= count;
        for id in self.answered.drain(..count) {
            self.envs[id].is_in_flight = false;
        }
        let delivered = self.new_failures.extract_if(.., |(id, _)| !self.envs[*id].is_in_flight);
        self.failures = delivered.collect();
        // An environment whose reset failed after a crash is listed once, with the later failure.
        self.failures.reverse();
        self.failures.sort_by_key(|(id, _)| *id);
        self.failures.dedup_by_key(|(id, _)| *id);
    }
}

impl EnvState {
    /// Derives the seed to use after a failure. The same seed would replay the failure, and
    /// `seed + 1` belongs to the next environment.
    fn next_seed(&mut self) -> Option<u64> {
        self.seed = self.seed.map(|seed| SplitMix(seed).next());
        self.seed
    }
}
