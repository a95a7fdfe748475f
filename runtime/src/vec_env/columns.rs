//! The orders and outcomes of one call, laid out in columns.
//!
//! The codec copies a run of numbers in one go, but pays for each variant and field. So all that is
//! not the user's own is packed into one run.

use super::Step;
use crate::wire::Fault;
use serde::{Deserialize, Serialize};

/// What one environment is to do.
pub(super) enum Order<A> {
    Step(A),
    Reset(Option<u64>),
}

/// What came of an [`Order`].
pub(super) enum Outcome<I> {
    Stepped(Step<I>),
    Started(I),
    /// The environment has been dropped.
    Failed(Box<Fault>),
}

/// A word for each order, with its environment and kind; then the seeds, and the actions.
#[derive(Serialize, Deserialize)]
pub(super) struct Orders<A>(Vec<u64>, Vec<u64>, Vec<A>);

/// A word for each outcome, with its reward and flags; then the infos, and the faults.
#[derive(Serialize, Deserialize)]
pub(super) struct Outcomes<I>(Vec<u64>, Vec<I>, Vec<Fault>);

/// The low bits of a word are flags, and the rest is the environment or the reward.
const FLAGS: u32 = 4;
const RESET: u64 = 1;
const SEEDED: u64 = 2;
const TERMINATED: u64 = 2;
const TRUNCATED: u64 = 4;
const FAILED: u64 = 8;

impl<A> Orders<A> {
    pub(super) fn with_capacity(count: usize) -> Self {
        Self(Vec::with_capacity(count), Vec::new(), Vec::with_capacity(count))
    }

    #[inline]
    pub(super) fn push(&mut self, id: usize, order: Order<A>) {
        let Self(words, seeds, actions) = self;
        let flags = match order {
            Order::Step(action) => {
                actions.push(action);
                0
            }
            Order::Reset(None) => RESET,
            Order::Reset(Some(seed)) => {
                seeds.push(seed);
                RESET | SEEDED
            }
        };
        words.push((id as u64) << FLAGS | flags);
    }

    pub(super) fn ids(&self) -> impl ExactSizeIterator<Item = usize> {
        self.0.iter().map(|word| (word >> FLAGS) as usize)
    }

    pub(super) fn unpack(self) -> impl Iterator<Item = (usize, Order<A>)> {
        let (mut seeds, mut actions) = (self.1.into_iter(), self.2.into_iter());
        self.0.into_iter().map_while(move |word| {
            let order = match (word & RESET, word & SEEDED) {
                (0, _) => Order::Step(actions.next()?),
                (_, 0) => Order::Reset(None),
                _ => Order::Reset(Some(seeds.next()?)),
            };
            Some(((word >> FLAGS) as usize, order))
        })
    }
}

impl<I> Outcomes<I> {
    pub(super) fn with_capacity(count: usize) -> Self {
        Self(Vec::with_capacity(count), Vec::with_capacity(count), Vec::new())
    }

    #[inline]
    pub(super) fn push(&mut self, outcome: Outcome<I>) {
        let Self(words, infos, faults) = self;
        words.push(match outcome {
            Outcome::Stepped(Step { reward, terminated, truncated, info }) => {
                infos.push(info);
                let flags = u64::from(terminated) * TERMINATED + u64::from(truncated) * TRUNCATED;
                u64::from(reward.to_bits()) << FLAGS | flags
            }
            Outcome::Started(info) => {
                infos.push(info);
                RESET
            }
            Outcome::Failed(fault) => {
                faults.push(*fault);
                FAILED
            }
        });
    }

    /// Whether [`Self::unpack`] will give just `count` outcomes. A damaged reply may not.
    pub(super) fn holds(&self, count: usize) -> bool {
        let Self(words, infos, faults) = self;
        let failed = words.iter().filter(|&word| word & FAILED != 0).count();
        words.len() == count && faults.len() == failed && infos.len() == count - failed
    }

    pub(super) fn unpack(self) -> impl Iterator<Item = Outcome<I>> {
        let (mut infos, mut faults) = (self.1.into_iter(), self.2.into_iter());
        self.0.into_iter().map_while(move |word| {
            Some(match (word & FAILED, word & RESET) {
                (0, 0) => Outcome::Stepped(Step {
                    reward: f32::from_bits((word >> FLAGS) as u32),
                    terminated: word & TERMINATED != 0,
                    truncated: word & TRUNCATED != 0,
                    info: infos.next()?,
                }),
                (0, _) => Outcome::Started(infos.next()?),
                _ => Outcome::Failed(Box::new(faults.next()?)),
            })
        })
    }
}
