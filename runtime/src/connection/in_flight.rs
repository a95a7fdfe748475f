//! The calls that a worker has yet to answer, in order, and the clock on the first of them.

use super::slots::{Key, Serial};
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
    /// How many of `calls` have been withdrawn.
    withdrawn: usize,
    /// How many requests have been answered.
    answered: u64,
}

/// One request that is owed an answer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    pub(crate) purpose: Purpose,
    /// That of its slot. The calls in flight are sorted by it.
    pub(crate) serial: Serial,
    pub(crate) method: &'static Method,
    pub(crate) limit: Option<Duration>,
    /// Whether some life of the worker may have begun it. It is set when that life is over.
    pub(crate) may_have_run: bool,
    /// Whether it was cancelled when it may have begun, and whether `limit` is the grace for that.
    pub(crate) is_cancelled: bool,
    pub(super) is_on_grace: bool,
    /// Whether it was made through a pinned proxy, and so is for this life alone.
    pub(crate) is_pinned: bool,
    /// How many lives have ended while it was the next to begin.
    pub(crate) returns: u16,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Purpose {
    /// To run the constructor, or to save or restore the state right after it.
    Construct,
    /// To run a method, whose outcome goes to this slot.
    Method(Key),
    /// None any more: its slot has been told that it will not run.
    Withdrawn,
    /// To save the state, for no caller. It is sent only to an idle worker.
    Save,
    Stop,
}

/// After a burst of more calls than this, their room is given back.
const MOST_KEPT: usize = 4096;
/// The least time that a worker is given to pass over a withdrawn call.
const TIME_TO_SKIP: Duration = Duration::from_secs(2);

impl InFlight {
    pub(super) fn new() -> Self {
        Self { calls: VecDeque::new(), timed: 0, timer: Timer::NEVER, withdrawn: 0, answered: 0 }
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
        self.answered += 1;
        if self.timed > 0 {
            self.timed -= usize::from(had_limit);
            self.start_clock();
        }
        if self.calls.capacity() > MOST_KEPT && self.calls.is_empty() {
            self.calls.shrink_to_fit();
        }
    }

    /// As [`Self::pop`], for a call that was withdrawn.
    pub(super) fn pop_withdrawn(&mut self) {
        self.withdrawn -= 1;
        self.pop();
    }

    /// The index of the call with this serial number.
    pub(super) fn find(&self, serial: Serial) -> Option<usize> {
        let index = self.calls.binary_search_by_key(&serial, |call| call.serial).ok()?;
        matches!(self.calls[index].purpose, Purpose::Method(_)).then_some(index)
    }

    /// Notes that the call at `index` will not run, and gives it as it was. `None` if there is no
    /// method's call there.
    pub(super) fn withdraw(&mut self, index: usize) -> Option<Call> {
        let call =
            self.calls.get_mut(index).filter(|it| matches!(it.purpose, Purpose::Method(_)))?;
        let before = *call;
        // It keeps a limit, or it could hide a frozen worker from the limits of those behind it.
        call.limit = call.limit.map(|limit| limit.max(TIME_TO_SKIP));
        (call.purpose, call.is_on_grace) = (Purpose::Withdrawn, false);
        self.withdrawn += 1;
        if index == 0 {
            self.start_clock();
        }
        Some(before)
    }

    /// Notes that the call at `index` was cancelled, and gives it no more than `grace` to return.
    pub(super) fn cancel(&mut self, index: usize, grace: Option<Duration>) {
        let call = &mut self.calls[index];
        let was_cancelled = std::mem::replace(&mut call.is_cancelled, true);
        let Some(grace) = grace.filter(|_| !was_cancelled) else { return };
        let timer = Timer::new(Instant::now(), grace);
        let is_sooner = match index {
            0 => timer.due() < self.timer.due(),
            _ => call.limit.is_none_or(|limit| grace < limit),
        };
        if is_sooner {
            self.timed += usize::from(call.limit.replace(grace).is_none());
            call.is_on_grace = true;
            if index == 0 {
                self.timer = timer;
            }
        }
    }

    /// How many methods are still to be run, or are running. A start that is under way counts as one.
    #[inline]
    pub(super) fn live(&self) -> usize {
        let has_stop = self.calls.back().is_some_and(|call| call.purpose == Purpose::Stop);
        let has_save = self.first().is_some_and(|call| call.purpose == Purpose::Save);
        let has_restore = self.calls.get(1).is_some_and(|call| call.purpose == Purpose::Construct);
        let own = usize::from(has_stop) + usize::from(has_save) + usize::from(has_restore);
        self.calls.len() - self.withdrawn - own
    }

    /// Whether it has nothing but the library's own requests.
    pub(super) fn is_idle(&self) -> bool {
        self.calls.iter().all(|call| matches!(call.purpose, Purpose::Save | Purpose::Stop))
    }

    /// Whether any request waits for the first to be answered.
    pub(super) fn has_any_behind(&self) -> bool {
        self.calls.len() - self.withdrawn > 1
    }

    /// Has the outcome of the first call, which is running, go to the slot `key`.
    pub(super) fn redirect(&mut self, key: Key) {
        (self.calls[0].purpose, self.calls[0].may_have_run) = (Purpose::Method(key), true);
    }

    /// Starts the limit of a stream's next item. The grace after a cancel is given only once.
    #[inline]
    pub(super) fn restart_limit(&mut self) {
        if self.first().is_some_and(|call| call.limit.is_some() && !call.is_on_grace) {
            self.start_clock();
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
    pub(super) fn answered(&self) -> u64 {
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
        let begun =
            taken.map_or(usize::MAX, |taken| taken.wrapping_sub(self.answered as u32) as usize);
        let begun = begun.min(self.len() - unsent);
        self.calls.iter_mut().take(begun).for_each(|call| call.may_have_run = true);
    }

    pub(super) fn into_calls(self) -> VecDeque<Call> {
        self.calls
    }
}

impl Call {
    #[inline]
    pub(crate) fn new(
        purpose: Purpose,
        serial: Serial,
        method: &'static Method,
        limit: Option<Duration>,
    ) -> Self {
        let (may_have_run, is_cancelled, is_on_grace, is_pinned, returns) = Default::default();
        Self {
            purpose,
            serial,
            method,
            limit,
            may_have_run,
            is_cancelled,
            is_on_grace,
            is_pinned,
            returns,
        }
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
