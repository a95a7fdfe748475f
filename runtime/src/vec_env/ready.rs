//! Stepping without waiting: `send`, and the ways to receive the environments that are ready.

use super::columns::EnvOp;
use super::envs::check_lengths;
use super::tracker::Intent;
use super::{Environment, Step, VecEnv};
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use std::time::Duration;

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
    /// As [`VecEnv::final_row`].
    pub final_row: Option<&'a [T]>,
    /// As [`VecEnv::final_info`].
    pub final_info: Option<&'a I>,
}

/// The most environments that the error of a `recv_timeout` names.
const MOST_NAMED: usize = 8;

impl<E: Environment> VecEnv<E> {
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
        let answers = self.tracker.answered.len();
        if answers >= least {
            return Ok(());
        }
        let busy = Vec::from_iter(
            (0..self.count()).filter(|&id| self.tracker.is_busy(id)).take(MOST_NAMED),
        );
        let more = if open - answers > MOST_NAMED { " and more" } else { "" };
        let cause = format!(
            "{answers} of {least} environment(s) answered within {limit:?}, and {busy:?}{more} are \
             still running; wait again, or `restart` them"
        );
        Err(Error::new(ErrorKind::Timeout, cause).with_may_have_run(true))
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
}
