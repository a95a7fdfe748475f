//! The operations (ops) of one call and their results, laid out in columns for fast encoding.
//!
//! The codec copies a vector of numbers in one go, but pays for each enum variant and field. So
//! everything except the user's own types is packed into vectors of `u64`.

use super::Step;
use crate::wire::Fault;
use serde::{Deserialize, Serialize};

/// What one environment is to do.
pub(super) enum EnvOp<A> {
    Step(A),
    Reset(Option<u64>),
}

/// What came of an [`EnvOp`]: a word with the reward and the flags, the info, and the fault if it
/// failed. Unlike an [`Outcome`], it is cheap to move and to encode.
#[derive(Serialize, Deserialize)]
pub(super) struct OpResult<I>(u64, I, Option<Box<Fault>>);

/// An [`OpResult`] that has been taken apart.
pub(super) enum Outcome<I> {
    Stepped(Step<I>),
    /// An episode ended under `SameStep`. The result of the reset that follows is the next.
    Ended(Step<I>),
    Started(I),
    /// The environment has been dropped.
    Failed(Box<Fault>),
}

/// Three columns: a word for each op (environment and kind), the seeds, and the actions.
#[derive(Serialize, Deserialize)]
pub(super) struct EnvOps<A>(Vec<u64>, Vec<u64>, Vec<A>);

/// Three columns: a word for each result (reward and flags), the infos, and the faults.
#[derive(Serialize, Deserialize)]
pub(super) struct OpResults<I>(Vec<u64>, Vec<I>, Vec<Fault>);

/// The number of low bits in a word that hold flags. The rest is the environment or the reward.
const FLAG_BITS: u32 = 5;
/// The op is a reset, or the result is that of a reset.
const RESET: u64 = 1;
/// The op is a reset that has a seed. Only results have the flags below, so one of them can share this bit.
const SEEDED: u64 = 2;
const TERMINATED: u64 = 2;
const TRUNCATED: u64 = 4;
const FAILED: u64 = 8;
const ENDED: u64 = 16;

impl<A> EnvOps<A> {
    pub(super) fn with_capacity(count: usize) -> Self {
        Self(Vec::with_capacity(count), Vec::new(), Vec::with_capacity(count))
    }

    #[inline]
    pub(super) fn push(&mut self, id: usize, op: EnvOp<A>) {
        let Self(words, seeds, actions) = self;
        let flags = match op {
            EnvOp::Step(action) => {
                actions.push(action);
                0
            }
            EnvOp::Reset(None) => RESET,
            EnvOp::Reset(Some(seed)) => {
                seeds.push(seed);
                RESET | SEEDED
            }
        };
        words.push((id as u64) << FLAG_BITS | flags);
    }

    pub(super) fn ids(&self) -> impl ExactSizeIterator<Item = usize> {
        self.0.iter().map(|word| (word >> FLAG_BITS) as usize)
    }

    pub(super) fn unpack(self) -> impl Iterator<Item = (usize, EnvOp<A>)> {
        let Self(words, seeds, actions) = self;
        let mut seeds = seeds.into_iter();
        let mut actions = actions.into_iter();
        words.into_iter().map_while(move |word| {
            let op = match (word & RESET, word & SEEDED) {
                (0, _) => EnvOp::Step(actions.next()?),
                (_, 0) => EnvOp::Reset(None),
                _ => EnvOp::Reset(Some(seeds.next()?)),
            };
            Some(((word >> FLAG_BITS) as usize, op))
        })
    }
}

impl<I: Default> OpResult<I> {
    #[inline]
    pub(super) fn stepped(Step { reward, terminated, truncated, info }: Step<I>) -> Self {
        let flags = u64::from(terminated) * TERMINATED + u64::from(truncated) * TRUNCATED;
        Self(u64::from(reward.to_bits()) << FLAG_BITS | flags, info, None)
    }

    pub(super) fn started(info: I) -> Self {
        Self(RESET, info, None)
    }

    pub(super) fn failed(fault: Box<Fault>) -> Self {
        Self(FAILED, I::default(), Some(fault))
    }

    /// Whether it is the last step of an episode.
    #[inline]
    pub(super) fn is_last(&self) -> bool {
        self.0 & (TERMINATED | TRUNCATED) != 0
    }

    pub(super) fn is_start(&self) -> bool {
        self.0 & RESET != 0
    }

    pub(super) fn mark_truncated(&mut self) {
        self.0 |= TRUNCATED;
    }

    /// Makes a last step [`Outcome::Ended`].
    pub(super) fn mark_ended(&mut self) {
        self.0 |= ENDED;
    }

    /// False for [`Outcome::Ended`], after which its environment has another result.
    #[inline]
    pub(super) fn is_answer(&self) -> bool {
        self.2.is_some() || self.0 & (RESET | ENDED) != ENDED
    }

    #[inline(always)]
    pub(super) fn unpack(self) -> Outcome<I> {
        let Self(word, info, fault) = self;
        let step = |info| Step {
            reward: f32::from_bits((word >> FLAG_BITS) as u32),
            terminated: word & TERMINATED != 0,
            truncated: word & TRUNCATED != 0,
            info,
        };
        match (fault, word & RESET, word & ENDED) {
            (Some(fault), ..) => Outcome::Failed(fault),
            (None, 0, 0) => Outcome::Stepped(step(info)),
            (None, 0, _) => Outcome::Ended(step(info)),
            (None, ..) => Outcome::Started(info),
        }
    }
}

impl<I: Default> OpResults<I> {
    pub(super) fn none() -> Self {
        Self(Vec::new(), Vec::new(), Vec::new())
    }

    /// Packs the `results` of `count` ops.
    pub(super) fn pack(count: usize, results: impl Iterator<Item = OpResult<I>>) -> Self {
        let mut words = Vec::with_capacity(count);
        let mut infos = Vec::with_capacity(count);
        let mut faults = Vec::new();
        for OpResult(word, info, fault) in results {
            words.push(word);
            match fault {
                Some(fault) => faults.push(*fault),
                None => infos.push(info),
            }
        }
        Self(words, infos, faults)
    }

    /// True if [`Self::unpack`] will answer exactly `count` ops. A corrupt reply may not.
    pub(super) fn answers_exactly(&self, count: usize) -> bool {
        let Self(words, infos, faults) = self;
        let is_ended = |word: &u64| word & (FAILED | RESET | ENDED) == ENDED;
        let failed = words.iter().filter(|&word| word & FAILED != 0).count();
        words.iter().filter(|word| !is_ended(word)).count() == count
            && !words.last().is_some_and(is_ended)
            && faults.len() == failed
            && infos.len() == words.len() - failed
    }

    pub(super) fn unpack(self) -> impl Iterator<Item = OpResult<I>> {
        let Self(words, infos, faults) = self;
        let mut infos = infos.into_iter();
        let mut faults = faults.into_iter();
        words.into_iter().map_while(move |word| {
            Some(match word & FAILED {
                0 => OpResult(word, infos.next()?, None),
                _ => OpResult::failed(Box::new(faults.next()?)),
            })
        })
    }
}
