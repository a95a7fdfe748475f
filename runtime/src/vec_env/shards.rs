//! All processes of a `VecEnv`: spreads work over them, waits for their answers, and ends them.

use super::Environment;
use super::interrupt::Interrupt;
use super::shard::Shard;
use super::tracker::Tracker;
use crate::api::Pending;
use crate::deadline::Deadline;
use crate::error::Result;
use crate::service::{Awaits, Reading};
use crate::wait::{self, SpinPolicy, Step, Wait};
use std::ops::{Deref, DerefMut};
use std::slice;
use std::time::Duration;

pub(super) struct Shards<E: Environment> {
    all: Vec<Shard<E>>,
    /// The shard that the next look for answers begins with. It moves on, so that none is starved.
    turn: usize,
    interrupt: Interrupt,
}

const INTERRUPTED: &str = "it was busy when the wait was interrupted";

impl<E: Environment> Shards<E> {
    pub(super) fn new(all: Vec<Shard<E>>, interrupt: Interrupt) -> Self {
        Self { all, turn: 0, interrupt }
    }

    /// The index of the shard that holds the environment `id`.
    #[inline]
    pub(super) fn index_of(&self, id: usize) -> usize {
        self.partition_point(|shard| shard.ids.end <= id)
    }

    /// Groups `each` environment and its value by shard, and calls `send` once for each group. A group keeps the
    /// order given.
    pub(super) fn spread<T>(
        &mut self,
        each: impl Iterator<Item = (usize, T)>,
        mut send: impl FnMut(&mut Shard<E>, &[(usize, T)]),
    ) {
        let mut each = Vec::from_iter(each);
        if !each.is_sorted_by_key(|(id, _)| *id) {
            each.sort_by_key(|(id, _)| self.index_of(*id));
        }
        let mut rest = &each[..];
        while let Some((id, _)) = rest.first() {
            let index = self.index_of(*id);
            let (own, others) =
                rest.split_at(rest.partition_point(|(id, _)| *id < self[index].ids.end));
            send(&mut self[index], own);
            rest = others;
        }
    }

    /// Waits until every environment has answered.
    ///
    /// # Errors
    /// `Cancelled` if the host interrupts. The processes that were busy are then replaced.
    pub(super) fn wait_for_all(&mut self, tracker: &mut Tracker<E>) -> Result<()> {
        // The shards are awaited one at a time, so that each wakes this thread itself, and not through the monitor.
        let waited = self.interrupt.wait(|deadline| {
            self.all.iter_mut().all(|shard| {
                let shards = slice::from_mut(shard);
                Answers { shards, turn: &mut 0, tracker, least: usize::MAX, deadline }
                    .wait(SpinPolicy::ADAPTIVE)
            })
        });
        if waited.is_err() {
            self.wait_for_some(tracker, usize::MAX, Deadline::now());
            // A process that cannot start again shows in the next use of its environments.
            let _ = self.replace(tracker, Shard::is_busy, INTERRUPTED);
        }
        waited
    }

    /// Waits for a call to each of some shards, by their indices.
    ///
    /// # Errors
    /// As [`Self::wait_for_all`].
    pub(super) fn wait_for_calls<T>(
        &mut self,
        tracker: &mut Tracker<E>,
        calls: &[(usize, Pending<T>)],
    ) -> Result<()> {
        let waited = self
            .interrupt
            .wait(|deadline| calls.iter().all(|(_, call)| call.ticket.wait(deadline)));
        if waited.is_err() {
            let open = calls.iter().filter(|(_, call)| !call.ticket.wait(Deadline::now()));
            let mut busy = Vec::new();
            for (index, _) in open {
                self.all[*index].handle.kill();
                busy.push(self.all[*index].ids.clone());
            }
            let _ = self.replace(tracker, |shard| busy.contains(&shard.ids), INTERRUPTED);
        }
        waited
    }

    /// Waits until `least` answers are there to be delivered, or until `end`.
    ///
    /// # Errors
    /// `Cancelled` if the host interrupts. The environments then go on with their steps.
    pub(super) fn wait_for_least(
        &mut self,
        tracker: &mut Tracker<E>,
        least: usize,
        end: Deadline,
    ) -> Result<()> {
        self.interrupt.wait(|pause| {
            let deadline = pause.min(end);
            self.wait_for_some(tracker, least, deadline) || deadline == end
        })
    }

    /// As [`Self::wait_for_least`], but nothing interrupts it. False if the deadline comes first.
    pub(super) fn wait_for_some(
        &mut self,
        tracker: &mut Tracker<E>,
        least: usize,
        deadline: Deadline,
    ) -> bool {
        // To spin while one process streams would keep another, which shares this core, from starting.
        let are_several_busy = self.iter().filter(|shard| shard.is_busy()).nth(1).is_some();
        let spin = if are_several_busy { SpinPolicy::yielding() } else { SpinPolicy::ADAPTIVE };
        Answers { shards: &mut self.all, turn: &mut self.turn, tracker, least, deadline }.wait(spin)
    }

    /// Replaces the chosen processes, and forgets the failures of their environments.
    pub(super) fn restart(
        &mut self,
        tracker: &mut Tracker<E>,
        is_chosen: impl Fn(&Shard<E>) -> bool,
    ) -> Result<()> {
        self.replace(tracker, is_chosen, "it was restarted on request")
    }

    fn replace(
        &mut self,
        tracker: &mut Tracker<E>,
        is_chosen: impl Fn(&Shard<E>) -> bool,
        why: &str,
    ) -> Result<()> {
        let mut chosen = Vec::from_iter(self.all.iter_mut().filter(|shard| is_chosen(shard)));
        // Each is stopped first, so that no call which is waiting for it can reach its successor.
        let stops = Vec::from_iter(chosen.iter().map(|shard| shard.begin_stop()));
        let mut restarts = Vec::new();
        for (shard, stopping) in chosen.iter_mut().zip(stops) {
            stopping.wait(Duration::MAX);
            let stop = shard.record_stop(tracker, why);
            restarts.push((stop, shard.handle.begin_restart()));
        }
        let mut outcome = Ok(());
        for ((stop, start), shard) in restarts.into_iter().zip(chosen) {
            let started = start.recv();
            for id in shard.ids.clone() {
                match &started {
                    Ok(()) => tracker.revive(id, &stop),
                    Err(error) => tracker.mark_dead(id, error.clone()),
                }
            }
            outcome = outcome.and(started);
        }
        outcome
    }

    pub(super) fn shutdown(&mut self, tracker: &mut Tracker<E>, grace: Duration) -> Result<()> {
        let stops = Vec::from_iter(self.iter().map(|shard| shard.handle.stop(grace)));
        let waited =
            self.interrupt.wait(|deadline| stops.iter().all(|stop| stop.ticket.wait(deadline)));
        if waited.is_err() {
            for shard in &self.all {
                shard.handle.kill();
            }
        }
        let outcomes = Vec::from_iter(stops.into_iter().map(Pending::recv));
        for shard in &mut self.all {
            let stop = shard.record_stop(tracker, "it was shut down");
            for id in shard.ids.clone() {
                tracker.mark_dead(id, stop.clone());
            }
        }
        waited.and(outcomes.into_iter().collect())
    }
}

impl<E: Environment> Deref for Shards<E> {
    type Target = [Shard<E>];

    fn deref(&self) -> &Self::Target {
        &self.all
    }
}

impl<E: Environment> DerefMut for Shards<E> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.all
    }
}

/// The wait until the tracker has `least` answers, or `shards` owe none.
struct Answers<'a, E: Environment> {
    shards: &'a mut [Shard<E>],
    turn: &'a mut usize,
    tracker: &'a mut Tracker<E>,
    least: usize,
    deadline: Deadline,
}

impl<E: Environment> Answers<'_, E> {
    /// False if the deadline comes first.
    #[inline]
    fn wait(mut self, spin: SpinPolicy) -> bool {
        let deadline = self.deadline;
        wait::block(&mut self, spin, deadline).is_some()
    }
}

impl<E: Environment> Wait for Answers<'_, E> {
    type Output = ();

    fn look(&mut self) -> Step<()> {
        let mut is_owed = false;
        for _ in 0..self.shards.len() {
            if self.tracker.answered.len() >= self.least {
                break;
            }
            let shard = &mut self.shards[*self.turn];
            while shard.is_busy()
                && self.tracker.answered.len() < self.least
                && !matches!(shard.poll(self.tracker, self.deadline), Step::Idle)
            {}
            is_owed |= shard.is_busy();
            *self.turn = (*self.turn + 1) % self.shards.len();
        }
        let is_done = !is_owed || self.tracker.answered.len() >= self.least;
        // Each shard was read until it had no more, so another look at once would find nothing.
        if is_done { Step::Done(()) } else { Step::Idle }
    }

    fn sleep(&mut self, deadline: Deadline) -> Step<()> {
        let mut tickets =
            self.shards.iter().filter(|shard| shard.is_busy()).filter_map(Shard::ticket);
        let first = tickets.next().expect("an answer is owed");
        Step::moved_if(first.sleeper().sleep_once(deadline, Awaits::ThisCall, |waker| {
            for other in tickets {
                other.sleeper().set_waker(waker.clone(), Reading::ByMonitor);
            }
            true
        }))
    }
}
