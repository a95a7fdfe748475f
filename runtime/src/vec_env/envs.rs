//! `VecEnv`, through which the user resets, steps and calls the environments.

use super::columns::EnvOp;
use super::shard::Shard;
use super::shards::Shards;
use super::tracker::{Intent, Tracker};
use super::worker::{CALL, EnvWorker, FaultResult, RESET, STEP, Spaces, name_env, sendable};
use super::{Autoreset, Environment, Fallible, Image, Ready, Space, Step, Value};
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::wire::Message;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// Environments that run in child processes and are stepped together.
///
/// An episode that ended keeps its last observation. The next step resets it, ignores its action,
/// and gives a reward of 0 and the reset's info, as in Gymnasium 1.x. [`Autoreset`] has the other ways.
///
/// An environment that returns `Err`, panics or is lost in a crash comes back `truncated`, with its
/// last good row, and is listed in [`failures`](Self::failures). The next step builds it anew, and
/// resets it with a seed derived from its last.
///
/// Under `SameStep` the rebuild and the reset are part of the step that failed, and the last good row
/// is the final row. If they fail too, `starts` says so, and each step is truncated until they work.
/// Under `Disabled` they wait for your reset. Under `NextStep` a failure in the step that only resets
/// is a truncation too, so an episode can have no steps. An environment whose very first reset fails
/// has no observation at all.
///
/// In the examples, a `Counter` starts from its seed and adds up its actions.
///
/// ```
#[doc = include_str!("counter.txt")]
/// let mut envs = VecEnv::new(2, (), |_, ()| Counter { stride: 1 }).spawn()?;
/// envs.reset(Some(100))?;
/// assert!(envs.step(&[1, 200])?[1].truncated);
/// assert_eq!(envs.observations(), [101, 101]);
/// assert!(envs.failures()[0].1.to_string().ends_with("environment 1: overflow"));
///
/// envs.step(&[1, 1])?;
/// assert_eq!(envs.starts(), [false, true]);
/// # Ok::<(), procworker::Error>(())
/// ```
pub struct VecEnv<E: Environment> {
    pub(super) shards: Shards<E>,
    pub(super) tracker: Tracker<E>,
    pub(super) spaces: Spaces,
}

impl<E: Environment> VecEnv<E> {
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
        let seed_of = |&id: &usize| seed.map(|seed| seed.wrapping_add(id as u64));
        self.reset_each(ids, &Vec::from_iter(ids.iter().map(seed_of)))
    }

    /// As [`reset_some`](Self::reset_some), with a seed or none for each of `ids`.
    ///
    /// # Errors
    /// `Config` if the lengths differ. Otherwise as [`reset_some`](Self::reset_some).
    ///
    /// # Examples
    /// ```
    #[doc = include_str!("counter.txt")]
    /// let mut envs = VecEnv::new(3, (), |_, ()| Counter { stride: 1 }).spawn()?;
    /// envs.reset_each(&[0, 1, 2], &[Some(7), None, Some(7)])?;
    /// assert_eq!(envs.observations(), [7, 0, 7]);
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn reset_each(&mut self, ids: &[usize], seeds: &[Option<u64>]) -> Result<&[Step<E::Info>]> {
        check_lengths("seed", seeds.len(), ids.len())?;
        self.reset_by(ids, seeds, |shard, tracker, each| {
            shard.send(tracker, &RESET, each.iter().map(|&(id, &seed)| (id, EnvOp::Reset(seed))));
        })
    }

    /// As [`reset_each`](Self::reset_each), by [`Environment::reset_with_options`], which has an example.
    ///
    /// # Errors
    /// As [`reset_each`](Self::reset_each).
    pub fn reset_with_options(
        &mut self,
        ids: &[usize],
        seeds: &[Option<u64>],
        options: &Value,
    ) -> Result<&[Step<E::Info>]> {
        check_lengths("seed", seeds.len(), ids.len())?;
        self.reset_by(ids, seeds, |shard, tracker, each| {
            let with_options = |&(id, &seed): &(usize, &Option<u64>)| {
                (id, (tracker.seed_for_reset(id, seed), options.clone()))
            };
            let args = Vec::from_iter(each.iter().map(with_options));
            let each = Vec::from_iter(args.iter().map(|(id, args)| (*id, args)));
            shard.send_reset_with(
                tracker,
                |env, (seed, options), row| env.reset_with_options(*seed, options, row),
                &each,
            );
        })
    }

    /// Starts an episode in each of `ids` by `start(environment, &arg, row)`, in its process and in
    /// place of [`Environment::reset`]. Use it to go on from a saved state, for example.
    ///
    /// It counts as a reset, also as the first one, so the next step goes on from there. `start` is a
    /// function, or a closure that captures nothing. It must fill the row.
    ///
    /// A state that is restored through `call` does not count as a reset, so an autoreset that was due
    /// would undo it.
    ///
    /// # Errors
    /// `Config` if the lengths differ. Otherwise as [`reset_some`](Self::reset_some).
    ///
    /// # Examples
    /// ```
    #[doc = include_str!("counter.txt")]
    /// let mut envs = VecEnv::new(2, (), |_, ()| Counter { stride: 1 }).spawn()?;
    /// envs.reset_with(&[0, 1], &[(40, 2), (90, 5)], |env, &(sum, stride), row| {
    ///     row[0] = sum;
    ///     env.stride = stride;
    ///     Ok(())
    /// })?;
    /// envs.step(&[1, 1])?;
    /// assert_eq!(envs.observations(), [42, 95]);
    /// # Ok::<(), procworker::Error>(())
    /// ```
    #[expect(clippy::type_complexity, reason = "the reader needs to see the function's type")]
    pub fn reset_with<A: Message>(
        &mut self,
        ids: &[usize],
        args: &[A],
        start: fn(&mut E, &A, &mut [E::Element]) -> Fallible<E::Info>,
    ) -> Result<&[Step<E::Info>]> {
        check_lengths("argument", args.len(), ids.len())?;
        self.reset_by(ids, args, |shard, tracker, each| shard.send_reset_with(tracker, start, each))
    }

    /// Has `send` reset each of `ids` with its value, and again those whose process turns out to have
    /// crashed before.
    fn reset_by<T>(
        &mut self,
        ids: &[usize],
        values: &[T],
        send: impl Fn(&mut Shard<E>, &mut Tracker<E>, &[(usize, &T)]),
    ) -> Result<&[Step<E::Info>]> {
        self.check_idle()?;
        self.check_ids(ids, Intent::Reset)?;
        let each = || ids.iter().copied().zip(values);
        self.shards.spread(each(), |shard, each| send(shard, &mut self.tracker, each));
        self.wait_for_all()?;
        let never_ran = self.tracker.prepare_retry();
        if !never_ran.is_empty() {
            let again = each().filter(|(id, _)| never_ran.binary_search(id).is_ok());
            self.shards.spread(again, |shard, each| send(shard, &mut self.tracker, each));
            self.wait_for_all()?;
        }
        Ok(self.steps())
    }

    /// Gives each environment its action, and waits for all of them.
    ///
    /// # Errors
    /// `Config`, before anything is sent, if the number of actions is wrong, an environment has
    /// never been reset, or a [`send`](Self::send) is unanswered. Under [`Autoreset::Disabled`], also
    /// if an episode is over.
    ///
    /// The failure of an environment that is past the [restart limit](super::Builder::restart),
    /// now and whenever it is used again, until a [`restart`](Self::restart).
    ///
    /// `Codec` or `TooLarge` if an action or an info cannot be carried. The environments that it
    /// travelled with count as failed.
    pub fn step(&mut self, actions: &[E::Action]) -> Result<&[Step<E::Info>]> {
        check_lengths("action", actions.len(), self.count())?;
        for id in 0..self.count() {
            self.tracker.check(id, Intent::Step)?;
        }
        for shard in self.shards.iter_mut() {
            let ops = shard.ids.clone().map(|id| (id, EnvOp::Step(&actions[id])));
            shard.send(&mut self.tracker, &STEP, ops);
        }
        self.wait_for_all()?;
        Ok(self.steps())
    }

    /// Starts a step in the environments `ids`, each with its action, and does not wait.
    ///
    /// Those that share a process travel in one request and run in turn. But each answers as soon as it
    /// is done, and has the [time limit](super::Builder::timeout) to itself.
    ///
    /// The answers are a stream, so a process whose infos are very large waits for `recv` once it is 2 MiB
    /// ahead. A further `send` waits behind them as any call does behind `Items`.
    ///
    /// # Errors
    /// `Config`, before anything is sent, if the lengths differ, or if an index is out of range,
    /// comes twice, has no episode or has not been received since its last `send`. Under
    /// [`Autoreset::Disabled`](super::Autoreset::Disabled), also if its episode is over. And the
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
        check_lengths("action", actions.len(), ids.len())?;
        self.check_ids(ids, Intent::Step)?;
        self.shards.spread(ids.iter().copied().zip(actions), |shard, each| {
            let ops = each.iter().map(|&(id, action)| (id, EnvOp::Step(action)));
            shard.send_in_parts(&mut self.tracker, ops);
        });
        Ok(())
    }

    /// Waits until at least `least` environments have answered their [`send`](Self::send), and
    /// gives those, in the order of their answers. `recv(0)` does not wait, and gives all that have.
    ///
    /// # Errors
    /// `Config` if fewer are [`unanswered`](Self::unanswered). Otherwise as [`step`](Self::step);
    /// the answers are then kept for the next `recv`.
    pub fn recv(&mut self, least: usize) -> Result<Vec<Ready<'_, E::Element, E::Info>>> {
        self.recv_timeout(least, Duration::MAX)
    }

    /// As [`recv`](Self::recv), but it waits for at most `limit`. This never kills a process.
    ///
    /// # Errors
    /// As [`recv`](Self::recv), and `Timeout` without `state_lost()` when the time is up. No answer is
    /// lost: `recv(0)` gives those that did come.
    ///
    /// # Examples
    /// ```
    #[doc = include_str!("counter.txt")]
    /// let mut envs = VecEnv::new(2, (), |_, ()| Counter { stride: 1 }).spawn()?;
    /// envs.reset(None)?;
    /// envs.send(&[1], &[5])?;
    /// assert_eq!(envs.recv_timeout(1, std::time::Duration::from_secs(60))?[0].row, [5]);
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn recv_timeout(
        &mut self,
        least: usize,
        limit: Duration,
    ) -> Result<Vec<Ready<'_, E::Element, E::Info>>> {
        self.wait_for(least, limit)?;
        Ok(self.deliver(self.tracker.answered.len()))
    }

    /// Waits for exactly `count` answers. Any further ones are kept for the next call.
    /// [`wait_for`](Self::wait_for) has an example.
    ///
    /// # Errors
    /// As [`recv`](Self::recv).
    pub fn recv_exactly(&mut self, count: usize) -> Result<Vec<Ready<'_, E::Element, E::Info>>> {
        self.wait_for(count, Duration::MAX)?;
        Ok(self.deliver(count))
    }

    /// As [`recv_exactly`](Self::recv_exactly), and it copies their observations into `rows`, side by side and
    /// in the order of the answers.
    ///
    /// # Errors
    /// `Config` unless `rows` has room for exactly `count` rows. Otherwise as [`recv`](Self::recv).
    ///
    /// # Examples
    /// ```
    #[doc = include_str!("counter.txt")]
    /// let mut envs = VecEnv::new(3, (), |_, ()| Counter { stride: 1 }).workers(1).spawn()?;
    /// envs.reset(None)?;
    /// envs.send(&[2, 0, 1], &[30, 10, 20])?;
    /// let mut batch = [0; 2];
    /// assert_eq!(envs.recv_into(2, &mut batch)?[0].id, 2);
    /// assert_eq!((batch, envs.unanswered()), ([30, 10], 1));
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn recv_into(
        &mut self,
        count: usize,
        rows: &mut [E::Element],
    ) -> Result<Vec<Ready<'_, E::Element, E::Info>>> {
        let width = self.observation_space().size();
        let room = rows.len();
        if count.checked_mul(width) != Some(room) {
            return Err(Error::config(format!(
                "the buffer has {room} element(s); give one for exactly {count} row(s) of {width}"
            )));
        }
        let ready = self.recv_exactly(count)?;
        for (index, one) in ready.iter().enumerate() {
            rows[index * width..][..width].copy_from_slice(one.row);
        }
        Ok(ready)
    }

    /// As [`recv_timeout`](Self::recv_timeout), but it keeps the answers for the next call.
    ///
    /// # Errors
    /// As [`recv_timeout`](Self::recv_timeout).
    ///
    /// # Examples
    /// ```
    #[doc = include_str!("counter.txt")]
    /// let mut envs = VecEnv::new(2, (), |_, ()| Counter { stride: 1 }).spawn()?;
    /// envs.reset(None)?;
    /// envs.send(&[0, 1], &[5, 5])?;
    /// envs.wait_for(2, std::time::Duration::from_secs(60))?;
    /// assert_eq!(envs.recv_exactly(1)?.len(), 1);
    /// assert_eq!(envs.unanswered(), 1);
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn wait_for(&mut self, least: usize, limit: Duration) -> Result<()> {
        let open = self.unanswered();
        if least > open {
            let cause = format!("cannot wait for {least} environments: `send` started {open}");
            return Err(Error::config(cause));
        }
        if least == 0 {
            // This collects all answers that have come, and waits for none.
            self.shards.wait_for_some(&mut self.tracker, usize::MAX, Deadline::now());
        } else {
            self.shards.wait_for_least(&mut self.tracker, least, Deadline::after(limit))?;
        }
        self.tracker.take_fatal()?;
        self.tracker.check_answered(least, open, limit)
    }

    fn deliver(&mut self, count: usize) -> Vec<Ready<'_, E::Element, E::Info>> {
        let ids = self.tracker.answered[..count].to_vec();
        self.tracker.deliver(count);
        let steps = self.steps();
        let starts = self.starts();
        let ready = |id| {
            let (final_row, final_info) = self.tracker.final_of(id).unzip();
            Ready {
                id,
                step: &steps[id],
                row: self.row(id),
                start: starts[id],
                final_row,
                final_info,
            }
        };
        ids.into_iter().map(ready).collect()
    }

    fn wait_for_all(&mut self) -> Result<()> {
        let waited = self.shards.wait_for_all(&mut self.tracker);
        self.tracker.deliver(self.tracker.answered.len());
        waited.and(self.tracker.take_fatal())
    }

    /// Runs `function(environment, &args)` on each of `ids`, in its process, and gives the values
    /// in that order.
    ///
    /// What it changes is lost when the environment is rebuilt, unlike what [`set_attr`](Self::set_attr) does.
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
        self.check_ids(ids, Intent::Call)?;
        let groups = Vec::from_iter(self.shards.iter().map(|shard| ids_in(shard, ids)));
        let chosen = Vec::from_iter(groups.iter().enumerate().filter(|(_, ids)| !ids.is_empty()));
        for &(shard, ids) in &chosen {
            self.shards[shard].prepare(&mut self.tracker, ids.iter().copied());
        }
        let mut crash = None;
        for shard in self.shards.iter_mut() {
            if let Some(error) = shard.finish_build(&mut self.tracker) {
                crash = Some(error);
            }
        }
        self.tracker.take_fatal()?;
        if let Some(crash) = crash {
            return Err(crash);
        }

        let send = |&(shard, ids): &(usize, &Vec<usize>)| {
            let args = EnvWorker::call_args(function, &args, ids);
            (shard, self.shards[shard].handle.send(&CALL, &args))
        };
        let calls = Vec::from_iter(chosen.iter().map(send));
        self.shards.wait_for_calls(&mut self.tracker, &calls)?;
        // Check every reply before returning an error, since each may report a crash.
        let mut values = Vec::from_iter(groups.iter().map(|_| Ok(Vec::new().into_iter())));
        for (shard, call) in calls {
            values[shard] = self.shards[shard].call_values(&mut self.tracker, call.recv());
        }
        self.tracker.take_fatal()?;
        let mut values = values.into_iter().collect::<Result<Vec<_>>>()?;
        Ok(ids.iter().filter_map(|&id| values[self.shards.index_of(id)].next()).collect())
    }

    /// What [`Environment::render`] gives for each of `ids`. That has an example.
    ///
    /// # Errors
    /// `Failed` with the first error that an environment returns, which it survives. Otherwise as
    /// [`call`](Self::call).
    pub fn render(&mut self, ids: &[usize]) -> Result<Vec<Option<Image>>> {
        let results = self.call(ids, (), |env, ()| sendable(env.render()))?;
        self.first_error(ids, results)
    }

    /// What [`Environment::get_attr`] gives for each of `ids`. That has an example.
    ///
    /// # Errors
    /// As [`render`](Self::render).
    pub fn get_attr(&mut self, ids: &[usize], name: &str) -> Result<Vec<Value>> {
        let results = self.call(ids, name.to_owned(), |env, name| sendable(env.get_attr(name)))?;
        self.first_error(ids, results)
    }

    /// Runs [`Environment::set_attr`] on each of `ids`. An environment that takes the value is given it again
    /// whenever it is built anew, so a failure does not undo a curriculum.
    ///
    /// # Errors
    /// As [`render`](Self::render).
    pub fn set_attr(&mut self, ids: &[usize], name: &str, value: Value) -> Result<()> {
        let attribute = Arc::new((name.to_owned(), value));
        let results = self.call(ids, (*attribute).clone(), |env, (name, value)| {
            sendable(env.set_attr(name, value))
        })?;
        for (&id, _) in ids.iter().zip(&results).filter(|(_, result)| result.is_ok()) {
            self.tracker.note_attribute(id, attribute.clone());
        }
        self.first_error(ids, results).map(drop)
    }

    fn first_error<T>(&self, ids: &[usize], results: Vec<FaultResult<T>>) -> Result<Vec<T>> {
        let each = ids.iter().zip(results).map(|(&id, result)| {
            let shard = &self.shards[self.shards.index_of(id)];
            result.map_err(|fault| shard.error(*name_env(fault, id), &CALL))
        });
        each.collect()
    }

    /// Replaces the processes that hold the environments `ids`, and forgets their failures. This is the
    /// way on past the [restart limit](super::Builder::restart), and out of a `send` that hangs.
    ///
    /// Every environment of those processes loses its episode, as in a crash: its next answer reports
    /// that, and its next step or reset builds it anew. A process that is busy is killed.
    ///
    /// # Errors
    /// `Config` if an index is out of range. Otherwise as [`Handle::restart`](crate::Handle::restart).
    ///
    /// # Examples
    /// ```
    #[doc = include_str!("counter.txt")]
    /// let builder = VecEnv::new(1, (), |_, ()| Counter { stride: 1 });
    /// let mut envs = builder.restart(procworker::Restart::never()).spawn()?;
    /// envs.reset(Some(255))?;
    /// assert!(envs.step(&[1]).is_err() && envs.reset(None).is_err());
    /// envs.restart(&[0])?;
    /// envs.reset(Some(3))?;
    /// assert_eq!(envs.observations(), [3]);
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn restart(&mut self, ids: &[usize]) -> Result<()> {
        for &id in ids {
            self.tracker.check_exists(id)?;
        }
        let is_chosen = |shard: &Shard<E>| ids.iter().any(|id| shard.ids.contains(id));
        self.shards.restart(&mut self.tracker, is_chosen)
    }

    /// Ends all processes side by side, and returns once they are gone. Each may take `grace` to
    /// finish what it was sent and to drop its environments.
    ///
    /// The rows stay readable, and what was sent can still be received. Any other use gives `Stopped`,
    /// until a [`restart`](Self::restart). Dropping a `VecEnv` also ends its processes, but tells of
    /// no failure.
    ///
    /// # Errors
    /// As [`Handle::shutdown`](crate::Handle::shutdown), for the first process that has one.
    ///
    /// # Examples
    /// ```
    #[doc = include_str!("counter.txt")]
    /// let mut envs = VecEnv::new(2, (), |_, ()| Counter { stride: 1 }).spawn()?;
    /// envs.reset(Some(5))?;
    /// envs.shutdown(std::time::Duration::from_secs(60))?;
    /// assert_eq!((envs.pid(0), envs.observations()), (None, &[5, 6][..]));
    /// assert_eq!(envs.step(&[1, 1]).unwrap_err().kind(), procworker::ErrorKind::Stopped);
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn shutdown(&mut self, grace: Duration) -> Result<()> {
        self.shards.shutdown(&mut self.tracker, grace)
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

    /// Under [`Autoreset::SameStep`], the last observation of the episode that the environment's last
    /// step ended. If a failure ended it, that is the last good one. [`Autoreset`] has an example.
    ///
    /// `None` if no episode ended or there is no such environment, in the other modes, and while its
    /// worker may be writing.
    #[must_use]
    pub fn final_row(&self, id: usize) -> Option<&[E::Element]> {
        self.tracker.final_of(id).map(|(row, _)| row)
    }

    /// The info that goes with [`final_row`](Self::final_row). The step itself has the reset's.
    #[must_use]
    pub fn final_info(&self, id: usize) -> Option<&E::Info> {
        self.tracker.final_of(id).map(|(_, info)| info)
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

    /// What follows the end of an episode.
    #[must_use]
    pub fn autoreset(&self) -> Autoreset {
        self.tracker.autoreset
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
        self.shards.get(self.shards.index_of(id))?.handle.pid()
    }

    fn check_idle(&self) -> Result<()> {
        match self.unanswered() {
            0 => Ok(()),
            open => Err(Error::config(format!(
                "{open} environment(s) have not answered; call `recv` first"
            ))),
        }
    }

    /// Refuses `ids` if one comes twice, or is not ready for what is intended.
    fn check_ids(&self, ids: &[usize], intent: Intent) -> Result<()> {
        for &id in ids {
            self.tracker.check(id, intent)?;
        }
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
        // All processes are told first, so that they end side by side.
        for shard in self.shards.iter_mut() {
            shard.begin_release();
        }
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

fn check_lengths(what: &str, given: usize, wanted: usize) -> Result<()> {
    if given == wanted {
        return Ok(());
    }
    Err(Error::config(format!(
        "{given} {what}(s) were given for {wanted} environment(s); give one for each"
    )))
}
