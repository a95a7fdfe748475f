//! The calls that a worker has yet to answer, in order, and the clock on the first of them.

use super::slots::Key;
use crate::deadline::Timer;
use crate::incident::Incident;
use crate::wire::Method;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

#[derive(Debug)]
pub(super) struct InFlight {
    calls: VecDeque<Call>,
    /// How many of `calls` have a time limit.
    timed: usize,
    /// The limit of the first call.
    pub(super) timer: Timer,
    /// How many requests have been answered, wrapping.
    answered: u32,
}

/// One request that is owed an answer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    pub(crate) purpose: Purpose,
    pub(crate) method: &'static Method,
    pub(crate) limit: Option<Duration>,
    /// Whether some life of the worker may have begun it. It is set when that life is over.
    pub(crate) may_have_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Purpose {
    Construct,
    /// To run a method, whose outcome goes to this slot.
    Method(Key),
    Stop,
}

/// After a burst of more calls than this, their room is given back.
const MOST_KEPT: usize = 4096;

impl InFlight {
    pub(super) fn new() -> Self {
        Self { calls: VecDeque::new(), timed: 0, timer: Timer::NEVER, answered: 0 }
    }

    #[inline]
    pub(super) fn push(&mut self, call: Call) {
        self.timed += usize::from(call.limit.is_some());
        self.calls.push_back(call);
        if self.timed > 0 && self.calls.len() == 1 {
            self.start_clock();
        }
    }

    /// Removes the first call, which has been answered.
    #[inline]
    pub(super) fn pop(&mut self) {
        let had_limit = self.calls.pop_front().is_some_and(|call| call.limit.is_some());
        self.answered = self.answered.wrapping_add(1);
        if self.timed > 0 {
            self.timed -= usize::from(had_limit);
            self.start_clock();
        }
        if self.calls.capacity() > MOST_KEPT && self.calls.is_empty() {
            self.calls.shrink_to_fit();
        }
    }

    /// Gives the first call its whole limit, from now.
    #[inline(never)]
    pub(super) fn start_clock(&mut self) {
        let limit = self.first().and_then(|call| call.limit);
        self.timer = limit.map_or(Timer::NEVER, |limit| Timer::new(Instant::now(), limit));
    }

    #[inline]
    pub(super) fn first(&self) -> Option<&Call> {
        self.calls.front()
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.calls.len()
    }

    #[inline]
    pub(super) fn answered(&self) -> u32 {
        self.answered
    }

    #[inline]
    pub(super) fn has_limits(&self) -> bool {
        self.timed > 0
    }

    /// Whether the next answer brings a call with a limit closer to the start of its clock.
    #[inline]
    pub(super) fn has_limit_behind(&self) -> bool {
        self.timed > 0 && self.timed > usize::from(self.calls[0].limit.is_some())
    }

    /// Notes which calls may have run, in a worker that had begun `taken` requests in all and was
    /// never sent the last `unsent`.
    pub(super) fn mark_begun(&mut self, taken: Option<u32>, unsent: usize) {
        let begun = taken.map_or(usize::MAX, |taken| taken.wrapping_sub(self.answered) as usize);
        let begun = begun.min(self.len() - unsent);
        self.calls.iter_mut().take(begun).for_each(|call| call.may_have_run = true);
    }

    pub(super) fn into_calls(self) -> VecDeque<Call> {
        self.calls
    }
}

impl Call {
    #[inline]
    pub(crate) fn new(purpose: Purpose, method: &'static Method, limit: Option<Duration>) -> Self {
        Self { purpose, method, limit, may_have_run: false }
    }

    /// What this call is told when `cause` has cut it off. Unless it may have run or `is_to_blame`,
    /// the wording says that its turn never came.
    pub(crate) fn failure(&self, cause: &Incident, is_to_blame: bool) -> Incident {
        cause.reworded(|error| {
            if self.may_have_run || is_to_blame {
                error.with_method(self.method.name).with_may_have_run(self.may_have_run)
            } else {
                error.before_turn_of(self.method.name)
            }
        })
    }
}
