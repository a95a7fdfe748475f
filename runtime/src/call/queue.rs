//! The calls that one worker has yet to answer, in order, and the clock on the first of them.

use super::slots::Key;
use crate::deadline::Deadline;
use crate::wire::{Frame, Method};
use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

#[derive(Debug)]
pub(super) struct Queue {
    calls: VecDeque<Call>,
    /// How many of `calls` have a time limit.
    timed: usize,
    /// When the first call overruns.
    due: Deadline,
    /// Wrapping counts of this life's requests.
    sent: u32,
    answered: u32,
    /// Calls that wait for a worker which is not ready yet.
    held: Vec<(Call, Frame)>,
    held_weight: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Call {
    pub(super) role: Role,
    pub(super) method: &'static Method,
    pub(super) limit: Option<Duration>,
}

/// What an answer means.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    Constructor,
    Method(Key),
    /// A task's function. A restart runs it again, and the worker ends once it has answered.
    Job {
        key: Key,
        has_run: bool,
    },
    /// The request to stop.
    Farewell,
}

impl Queue {
    pub(super) fn new() -> Self {
        let (calls, held) = (VecDeque::new(), Vec::new());
        Self { calls, timed: 0, due: Deadline::Never, sent: 0, answered: 0, held, held_weight: 0 }
    }

    /// Adds a call that is being sent.
    #[inline]
    pub(super) fn push(&mut self, call: Call) {
        self.sent = self.sent.wrapping_add(1);
        self.push_unsent(call);
    }

    /// Adds a call that can only fail, behind a crash that is not fully known yet.
    #[inline]
    pub(super) fn push_unsent(&mut self, call: Call) {
        self.timed += usize::from(call.limit.is_some());
        self.calls.push_back(call);
        if self.calls.len() == 1 {
            self.start_clock();
        }
    }

    /// Removes the first call, which has been answered.
    #[inline]
    pub(super) fn pop(&mut self) {
        let call = self.calls.pop_front().expect("an answer has a call");
        self.timed -= usize::from(call.limit.is_some());
        self.answered = self.answered.wrapping_add(1);
        self.start_clock();
        if self.calls.is_empty() && self.calls.capacity() > 4096 {
            self.calls = VecDeque::new();
        }
    }

    #[inline]
    fn start_clock(&mut self) {
        self.due =
            self.first().and_then(|call| call.limit).map_or(Deadline::Never, Deadline::after);
    }

    #[inline]
    pub(super) fn first(&self) -> Option<&Call> {
        self.calls.front()
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.calls.len()
    }

    /// How many calls are unanswered, the held ones included.
    pub(super) fn backlog(&self) -> usize {
        self.calls.len() + self.held.len()
    }

    #[inline]
    pub(super) fn due(&self) -> Deadline {
        self.due
    }

    /// Whether the next answer sets something going, and so must be read even if nobody waits.
    #[inline]
    pub(super) fn is_urgent(&self) -> bool {
        self.first().is_some_and(|first| {
            matches!(first.role, Role::Constructor | Role::Job { .. })
                || self.timed > usize::from(first.limit.is_some())
        })
    }

    /// Whether the first call may have begun, in a worker that had begun `taken` requests.
    pub(super) fn first_may_have_run(&self, taken: Option<u32>) -> bool {
        self.begun(taken) > 0
    }

    /// Ends a life. Gives each call with whether it may have run.
    pub(super) fn drain(
        &mut self,
        taken: Option<u32>,
    ) -> impl Iterator<Item = (Call, bool)> + use<> {
        let begun = self.begun(taken);
        (self.timed, self.due, self.sent, self.answered) = (0, Deadline::Never, 0, 0);
        let calls = mem::take(&mut self.calls);
        calls.into_iter().enumerate().map(move |(index, call)| (call, index < begun))
    }

    fn begun(&self, taken: Option<u32>) -> usize {
        let unanswered = |count: u32| count.wrapping_sub(self.answered) as usize;
        taken.map_or(usize::MAX, unanswered).min(unanswered(self.sent))
    }

    pub(super) fn hold(&mut self, call: Call, frame: Frame) {
        self.held_weight += frame.weight();
        self.held.push((call, frame));
    }

    pub(super) fn take_held(&mut self) -> Vec<(Call, Frame)> {
        self.held_weight = 0;
        mem::take(&mut self.held)
    }

    #[inline]
    pub(super) fn held_weight(&self) -> usize {
        self.held_weight
    }
}

impl Role {
    /// The slot of the caller, if there is one.
    pub(super) fn key(self) -> Option<Key> {
        match self {
            Self::Method(key) | Self::Job { key, .. } => Some(key),
            Self::Constructor | Self::Farewell => None,
        }
    }
}
