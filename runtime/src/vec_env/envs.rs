//! `VecEnv`, through which the user resets, steps and calls the environments.

use super::columns::{EnvOp, OpResults};
use super::shard::Shard;
use super::tracker::Tracker;
use super::worker::{CALL, EnvWorker, RESET, STEP, Spaces};
use super::{Environment, Space, Step};
use crate::error::{Error, Result};
use crate::group::Batch;
use crate::wire::Message;
use std::{fmt, iter};

/// Environments that run in child processes and are stepped together.
///
/// An episode that ended keeps its last observation. The next step resets it, ignores its action,
/// and gives a reward of 0 and the reset's info, as in Gymnasium 1.x.
///
/// An environment that returns `Err`, panics or is lost in a crash comes back `truncated`, with a
/// zeroed row, and is listed in [`failures`](Self::failures). The next step builds it anew, and
/// resets it with a seed derived from its last.
///
/// In the examples, a `Counter` starts from its seed and adds up its actions.
///
/// ```
#[doc = include_str!("counter.txt")]
/// let mut envs = VecEnv::new(2, (), |_, ()| Counter { stride: 1 }).spawn()?;
/// envs.reset(Some(100))?;
/// assert!(envs.step(&[1, 200])?[1].truncated);
/// assert_eq!(envs.observations(), [101, 0]);
/// assert!(envs.failures()[0].1.to_string().ends_with("environment 1: overflow"));
///
/// envs.step(&[1, 1])?;
/// assert_eq!(envs.starts(), [false, true]);
/// # Ok::<(), procworker::Error>(())
/// ```
pub struct VecEnv<E: Environment> {
    shards: Vec<Shard<E>>,
    tracker: Tracker<E>,
    spaces: Spaces,
    /// The oldest unanswered call of each process, which `recv` waits on.
    waiting: Batch<OpResults<E::Info>>,
}

/// One environment's answer to a [`send`](VecEnv::send).
///
/// ```
#[doc = include_str!("counter.txt")]
/// let mut envs = VecEnv::new(2, (), |_, ()| Counter { stride: 1 }).spawn()?;
/// envs.reset(Some(10))?;
/// envs.send(&[1], &[5])?;
/// let ready = envs.recv(1)?[0];
/// assert_eq!((ready.id, ready.step.reward, ready.row, ready.start), (1, 5.0, &[16][..], false));
/// # Ok::<(), procworker::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Ready<'a, T, I> {
    /// The environment's index.
    pub id: usize,
    /// What its step gave.
    pub step: &'a Step<I>,
    /// Its observation.
    pub row: &'a [T],
    /// Whether this is an episode's first observation.
    pub start: bool,
}

impl<E: Environment> VecEnv<E> {
    pub(super) fn from_parts(shards: Vec<Shard<E>>, tracker: Tracker<E>, spaces: Spaces) -> Self {
        Self { shards, tracker, spaces, waiting: Batch::new() }
    }

    /// Starts an episode in every environment. Environment `i` gets `seed + i`, wrapping.
    ///
    /// One whose process has crashed since its last step is built anew and reset like the others,
    /// and the crash is listed in [`failures`](Self::failures).
    ///
    /// # Errors
    /// As [`step`](Self::step).
    pub fn reset(&mut self, seed: Option<u64>) -> Result<&[Step<E::Info>]> {
        self.reset_some(&Vec::from_iter(0..self.count()), seed)
    }

    /// Starts an episode in the environments `ids`, as [`reset`](Self::reset) would. The others
    /// keep their episodes, their rows and their places in the steps that it gives.
    ///
    /// # Errors
    /// `Config` if an index is out of range or comes twice. Otherwise as [`step`](Self::step).
    ///
    /// # Examples
    /// ```
    #[doc = include_str!("counter.txt")]
    /// let mut envs = VecEnv::new(3, (), |_, ()| Counter { stride: 1 }).spawn()?;
    /// envs.reset(Some(10))?;
    /// envs.reset_some(&[2], Some(50))?;
    /// assert_eq!(envs.observations(), [10, 11, 52]);
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn reset_some(&mut self, ids: &[usize], seed: Option<u64>) -> Result<&[Step<E::Info>]> {
        self.check_idle()?;
        self.check_ids(ids, false)?;
        self.reset_checked(ids, seed)?;
        let never_ran = self.tracker.prepare_retry();
        if never_ran.is_empty() { Ok(self.steps()) } else { self.reset_checked(&never_ran, seed) }
    }

    fn reset_checked(&mut self, ids: &[usize], seed: Option<u64>) -> Result<&[Step<E::Info>]> {
        let op = |id| (id, EnvOp::Reset(seed.map(|seed| seed.wrapping_add(id as u64))));
        for shard in &mut self.shards {
            shard.send(&mut self.tracker, &RESET, ids_in(shard, ids).into_iter().map(op));
        }
        self.wait_for_all()
    }

    /// Gives each environment its action, and waits for all of them.
    ///
    /// # Errors
    /// `Config`, before anything is sent, if the number of actions is wrong, an environment has
    /// never been reset, or a [`send`](Self::send) is unanswered.
    ///
    /// The failure of an environment that is past the [restart limit](super::Builder::restart),
    /// now and whenever it is used again.
    ///
    /// `Codec` or `TooLarge` if an action or an info cannot be carried. The environments that it
    /// travelled with count as failed.
    pub fn step(&mut self, actions: &[E::Action]) -> Result<&[Step<E::Info>]> {
        check_actions(actions.len(), self.count())?;
        (0..self.count()).try_for_each(|id| self.tracker.check(id, true))?;
        for shard in &mut self.shards {
            let ops = shard.ids.clone().map(|id| (id, EnvOp::Step(&actions[id])));
            shard.send(&mut self.tracker, &STEP, ops);
        }
        self.wait_for_all()
    }

    fn wait_for_all(&mut self) -> Result<&[Step<E::Info>]> {
        self.shards.iter_mut().for_each(|shard| _ = shard.record_all(&mut self.tracker));
        self.tracker.deliver();
        self.tracker.take_fatal().map(|()| self.steps())
    }

    /// Starts a step in the environments `ids`, each with its action, and does not wait.
    ///
    /// Those that share a process still run in turn, but each answers as soon as it is done.
    ///
    /// # Errors
    /// `Config`, before anything is sent, if the lengths differ, or if an index is out of range,
    /// comes twice, has never been reset or has not been received since its last `send`. Also the
    /// failure of an environment that is past the restart limit.
    ///
    /// # Examples
    /// ```
    #[doc = include_str!("counter.txt")]
    /// let mut envs = VecEnv::new(3, (), |_, ()| Counter { stride: 1 }).spawn()?;
    /// envs.reset(None)?;
    /// envs.send(&[0, 1, 2], &[1, 1, 1])?;
    /// for _ in 0..10 {
    ///     let ready = envs.recv(2)?;
    ///     let (ids, actions): (Vec<_>, Vec<_>) = ready.iter().map(|one| (one.id, 1)).unzip();
    ///     envs.send(&ids, &actions)?;
    /// }
    /// envs.recv(envs.unanswered())?;
    /// assert_eq!(envs.observations().iter().sum::<u8>(), 23);
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn send(&mut self, ids: &[usize], actions: &[E::Action]) -> Result<()> {
        check_actions(actions.len(), ids.len())?;
        self.check_ids(ids, true)?;
        for (&id, action) in ids.iter().zip(actions) {
            let (shard, op) = (self.shard_of(id), EnvOp::Step(action));
            self.shards[shard].send(&mut self.tracker, &STEP, iter::once((id, op)));
        }
        Ok(())
    }

    /// Waits until at least `least` environments have answered their [`send`](Self::send), and
    /// gives those, in the order of their answers.
    ///
    /// # Errors
    /// `Config` if fewer are [`unanswered`](Self::unanswered). Otherwise as [`step`](Self::step);
    /// the answers are then kept for the next `recv`.
    pub fn recv(&mut self, least: usize) -> Result<Vec<Ready<'_, E::Element, E::Info>>> {
        if least > self.unanswered() {
            let open = self.unanswered();
            return Err(Error::config(format!(
                "cannot wait for {least} environments: `send` started {open}"
            )));
        }
        self.waiting.extend(self.shards.iter_mut().filter_map(Shard::take_reply));
        while self.tracker.answered.len() < least
            && let Some(reply) = self.waiting.recv_any()
        {
            let shard = &mut self.shards[reply.worker];
            shard.record(&mut self.tracker, reply.result);
            self.waiting.extend(shard.take_reply());
        }
        self.tracker.take_fatal()?;
        let ids = self.tracker.answered.clone();
        self.tracker.deliver();
        let (steps, starts) = (self.steps(), self.starts());
        let ready = |id| Ready { id, step: &steps[id], row: self.row(id), start: starts[id] };
        Ok(ids.into_iter().map(ready).collect())
    }

    /// Runs `function(environment, &args)` on each of `ids`, in its process, and gives the values
    /// in that order. Use it to render, or to read and change settings.
    ///
    /// What it changes is lost when the environment is rebuilt.
    ///
    /// # Errors
    /// `Config` as for [`reset_some`](Self::reset_some). `Panicked` if `function` panics, which the
    /// environment survives. After a crash, the next step or reset lists the episodes it cost.
    ///
    /// # Examples
    /// ```
    #[doc = include_str!("counter.txt")]
    /// let mut envs = VecEnv::new(3, (), |_, ()| Counter { stride: 1 }).spawn()?;
    /// envs.call(&[0, 2], 5, |env, stride| env.stride = *stride)?;
    /// assert_eq!(envs.call(&[2, 1], (), |env, ()| env.stride)?, [5, 1]);
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn call<A: Message, R: Message>(
        &mut self,
        ids: &[usize],
        args: A,
        function: fn(&mut E, &A) -> R,
    ) -> Result<Vec<R>> {
        self.check_idle()?;
        self.check_ids(ids, false)?;
        let groups = Vec::from_iter(self.shards.iter().map(|shard| ids_in(shard, ids)));
        let chosen = Vec::from_iter(groups.iter().enumerate().filter(|(_, ids)| !ids.is_empty()));
        for &(shard, ids) in &chosen {
            self.shards[shard].prepare(&mut self.tracker, ids.iter().copied());
        }
        let crash = self.shards.iter_mut().filter_map(|it| it.record_all(&mut self.tracker)).last();
        self.tracker.take_fatal().and(crash.map_or(Ok(()), Err))?;

        let send = |&(shard, ids): &(usize, &Vec<usize>)| {
            self.shards[shard].handle.send(&CALL, &EnvWorker::call_args(function, &args, ids))
        };
        let replies = chosen.iter().map(send).collect::<Batch<_>>().recv_each();
        // Check every reply before returning an error, since each may report a crash.
        let mut values = Vec::from_iter(groups.iter().map(|_| Ok(Vec::new().into_iter())));
        for (&(shard, _), reply) in chosen.iter().zip(replies) {
            values[shard] = self.shards[shard].call_values(&mut self.tracker, reply);
        }
        self.tracker.take_fatal()?;
        let mut values = values.into_iter().collect::<Result<Vec<_>>>()?;
        Ok(ids.iter().filter_map(|&id| values[self.shard_of(id)].next()).collect())
    }

    /// All observations, one row after another, where the workers wrote them.
    ///
    /// # Panics
    /// While a [`send`](Self::send) is unanswered, since a worker may be writing.
    #[track_caller]
    #[must_use]
    pub fn observations(&self) -> &[E::Element] {
        let Some(all) = self.tracker.rows.all().filter(|_| self.unanswered() == 0) else {
            panic!("a worker may be writing its observation; call `recv` first, or use `row`")
        };
        all
    }

    /// One environment's observation.
    ///
    /// # Panics
    /// If `id` is out of range, or while its worker may be writing it after a [`send`](Self::send).
    #[track_caller]
    #[must_use]
    pub fn row(&self, id: usize) -> &[E::Element] {
        let Some(row) = self.tracker.rows.row(id) else {
            panic!("environment {id} may be writing its observation; call `recv` first")
        };
        row
    }

    /// What each environment's last step or reset gave.
    #[must_use]
    pub fn steps(&self) -> &[Step<E::Info>] {
        &self.tracker.steps
    }

    /// For each environment, whether its row is an episode's first, which no action led to.
    #[must_use]
    pub fn starts(&self) -> &[bool] {
        &self.tracker.starts
    }

    /// The environments that failed in the last `step`, `reset` or `recv`, in order, and why.
    #[must_use]
    pub fn failures(&self) -> &[(usize, Error)] {
        &self.tracker.failures
    }

    /// How many environments there are.
    #[must_use]
    pub fn count(&self) -> usize {
        self.tracker.steps.len()
    }

    /// How many environments have had a [`send`](Self::send) that no `recv` has given back.
    #[must_use]
    pub fn unanswered(&self) -> usize {
        self.tracker.in_flight
    }

    /// The observations of one environment.
    #[must_use]
    pub fn observation_space(&self) -> &Space {
        &self.spaces.observation
    }

    /// The actions of one environment.
    #[must_use]
    pub fn action_space(&self) -> &Space {
        &self.spaces.action
    }

    /// The process of the environment `id`. `None` if there is no such environment, or while no
    /// process runs.
    #[must_use]
    pub fn pid(&self, id: usize) -> Option<u32> {
        self.shards.get(self.shard_of(id))?.handle.pid()
    }

    fn shard_of(&self, id: usize) -> usize {
        self.shards.partition_point(|shard| shard.ids.end <= id)
    }

    fn check_idle(&self) -> Result<()> {
        match self.unanswered() {
            0 => Ok(()),
            open => Err(Error::config(format!(
                "{open} environment(s) have not answered; call `recv` first"
            ))),
        }
    }

    fn check_ids(&self, ids: &[usize], to_step: bool) -> Result<()> {
        ids.iter().try_for_each(|&id| self.tracker.check(id, to_step))?;
        let mut sorted = ids.to_vec();
        sorted.sort_unstable();
        match sorted.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(Error::config(format!("environment {} is named twice", pair[0]))),
            None => Ok(()),
        }
    }
}

impl<E: Environment> Drop for VecEnv<E> {
    fn drop(&mut self) {
        self.shards.iter().for_each(|shard| shard.handle.begin_release());
    }
}

impl<E: Environment> fmt::Debug for VecEnv<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VecEnv")
            .field("count", &self.count())
            .field("workers", &Vec::from_iter(self.shards.iter().map(|shard| &shard.handle)))
            .finish_non_exhaustive()
    }
}

/// The environments among `ids` that `shard` holds.
fn ids_in<E: Environment>(shard: &Shard<E>, ids: &[usize]) -> Vec<usize> {
    ids.iter().copied().filter(|id| shard.ids.contains(id)).collect()
}

fn check_actions(given: usize, wanted: usize) -> Result<()> {
    if given == wanted {
        return Ok(());
    }
    Err(Error::config(format!(
        "{given} action(s) were given for {wanted} environment(s); give one for each"
    )))
}
