//! The requests that a life has yet to answer, and the clock on the first of them.

use crate::deadline::Timer;
use crate::service::CallId;
use crate::wire::{CallNumber, Method};
use std::collections::VecDeque;
use std::mem;
use std::time::{Duration, Instant};

#[derive(Debug)]
pub(super) struct Flights {
    /// In the order of their numbers.
    list: VecDeque<Flight>,
    /// How many requests have been sent.
    sent: CallNumber,
    /// How many of `list` are for no call of the user's, and how many of those are holes.
    others: usize,
    holes: usize,
    /// How many have a time limit.
    timed: usize,
    /// The limit of the first.
    pub(super) timer: Timer,
    /// That limit while a callback runs, and since when it has.
    paused: Option<(Timer, Instant)>,
    /// The latest request that may ask for callbacks. No other follows it until it is answered.
    barrier: CallNumber,
}

/// One request that is owed an answer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Flight {
    pub(super) number: CallNumber,
    pub(super) purpose: Purpose,
    pub(super) method: &'static Method,
    pub(super) limit: Option<Duration>,
    /// Whether `limit` is the grace after a cancel.
    pub(super) is_on_grace: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Purpose {
    Call(CallId),
    /// It was a call's, which has been told that it will not run.
    Withdrawn,
    /// It has been answered out of turn, and only keeps the list from having to move.
    Hole,
    /// To run the constructor, or to save or restore the state right after that.
    Start,
    /// To save the state, for no caller.
    Save,
    Stop,
}

/// After a burst of more requests than this, their room is given back.
const MOST_KEPT: usize = 4096;
/// The least time that a worker is given to pass over a withdrawn call.
const TIME_TO_SKIP: Duration = Duration::from_secs(2);

impl Flights {
    pub(super) fn new() -> Self {
        Self {
            list: VecDeque::new(),
            sent: 0,
            others: 0,
            holes: 0,
            timed: 0,
            timer: Timer::NEVER,
            paused: None,
            barrier: CallNumber::MAX,
        }
    }

    /// Gives the number of the new request.
    #[inline]
    pub(super) fn push(
        &mut self,
        purpose: Purpose,
        method: &'static Method,
        limit: Option<Duration>,
    ) -> CallNumber {
        self.sent += 1;
        self.list.push_back(Flight {
            number: self.sent,
            purpose,
            method,
            limit,
            is_on_grace: false,
        });
        self.others += usize::from(!matches!(purpose, Purpose::Call(_)));
        if limit.is_some() {
            self.timed += 1;
            if self.list.len() == 1 {
                self.start_clock();
            }
        }
        self.sent
    }

    #[inline(always)]
    pub(super) fn next_number(&self) -> CallNumber {
        self.sent + 1
    }

    /// Counts a request that was answered before it had to be listed.
    #[inline(always)]
    pub(super) fn skip(&mut self) {
        self.sent += 1;
    }

    /// Removes the request at `index`, which has been answered.
    #[inline]
    pub(super) fn remove(&mut self, index: usize) {
        if index == 0 && self.others | self.timed == 0 && self.list.capacity() <= MOST_KEPT {
            self.list.pop_front();
        } else {
            self.remove_with_care(index);
        }
    }

    #[inline(never)]
    fn remove_with_care(&mut self, index: usize) {
        let flight = &mut self.list[index];
        self.others += usize::from(matches!(flight.purpose, Purpose::Call(_)));
        self.timed -= usize::from(flight.limit.take().is_some());
        flight.purpose = Purpose::Hole;
        self.holes += 1;
        let before = self.list.len();
        while self.list.front().is_some_and(|flight| flight.purpose == Purpose::Hole) {
            self.list.pop_front();
        }
        if self.holes - (before - self.list.len()) > self.list.len() / 2 {
            self.list.retain(|flight| flight.purpose != Purpose::Hole);
        }
        self.holes -= before - self.list.len();
        self.others -= before - self.list.len();
        if self.list.capacity() > MOST_KEPT.max(4 * self.list.len()) {
            self.list.shrink_to(2 * self.list.len());
        }
        if index == 0 {
            self.start_clock();
        }
    }

    /// The index of the request with this number, unless it has been answered.
    #[inline]
    pub(super) fn find(&self, number: CallNumber) -> Option<usize> {
        if self.list.front()?.number == number {
            return Some(0);
        }
        let index = self.list.binary_search_by_key(&number, |flight| flight.number).ok()?;
        (self.list[index].purpose != Purpose::Hole).then_some(index)
    }

    /// Notes that the call at `index` will not run.
    pub(super) fn withdraw(&mut self, index: usize) {
        let flight = &mut self.list[index];
        // It keeps a limit, or it could hide a frozen worker from the limits of those behind it.
        flight.limit = flight.limit.map(|limit| limit.max(TIME_TO_SKIP));
        flight.purpose = Purpose::Withdrawn;
        flight.is_on_grace = false;
        self.others += 1;
        if index == 0 {
            self.start_clock();
        }
    }

    /// Gives the call at `index`, which has been cancelled, no more than `grace` to return.
    pub(super) fn limit_to(&mut self, index: usize, grace: Duration) {
        let flight = &mut self.list[index];
        let timer = Timer::new(Instant::now(), grace);
        let is_sooner = match index {
            0 => timer.due() < self.timer.due(),
            _ => flight.limit.is_none_or(|limit| grace < limit),
        };
        if is_sooner {
            self.timed += usize::from(flight.limit.replace(grace).is_none());
            flight.is_on_grace = true;
            if index == 0 {
                self.timer = timer;
            }
        }
    }

    /// Starts the limit of a stream's next item.
    #[inline]
    pub(super) fn time_next_item(&mut self) {
        if self.has_limit_for_items() {
            self.start_clock();
        }
    }

    /// The same for a stream that nobody has wanted `since` then. The item that was being made has its limit, and
    /// the stream then has one more to end in.
    #[cold]
    pub(super) fn time_unwanted_item(&mut self, since: Instant) {
        if self.first().and_then(|flight| flight.limit).is_some_and(|limit| since.elapsed() < limit)
        {
            self.time_next_item();
        }
    }

    /// Stops the clock, while a stream waits for its reader.
    #[inline]
    pub(super) fn pause_for_reader(&mut self) {
        if self.has_limit_for_items() {
            self.timer = Timer::NEVER;
        }
    }

    /// Stops the clock, while a callback runs.
    #[inline]
    pub(super) fn pause_for_callback(&mut self) {
        if self.has_limit_for_items() {
            self.paused = Some((mem::replace(&mut self.timer, Timer::NEVER), Instant::now()));
        }
    }

    /// Lets the clock go on from where [`Self::pause_for_callback`] has stopped it.
    #[inline]
    pub(super) fn resume(&mut self) {
        if let Some((mut timer, since)) = self.paused.take() {
            let now = Instant::now();
            timer.postpone(now - since, now);
            self.timer = timer.min(self.timer);
        }
    }

    /// Has no request follow the latest until that is answered.
    pub(super) fn bar(&mut self) {
        self.barrier = self.sent;
    }

    /// The request that no other may follow yet.
    #[inline]
    pub(super) fn barrier(&self) -> Option<&Flight> {
        if self.barrier == self.sent { self.list.back() } else { None }
    }

    /// The grace after a cancel is given only once, and not for each item.
    #[inline]
    fn has_limit_for_items(&self) -> bool {
        self.first().is_some_and(|flight| flight.limit.is_some() && !flight.is_on_grace)
    }

    /// Gives the first request its whole limit, from now.
    #[inline(never)]
    pub(super) fn start_clock(&mut self) {
        self.paused = None;
        let limit = self.first().and_then(|flight| flight.limit);
        self.timer = limit.map_or(Timer::NEVER, |limit| Timer::new(Instant::now(), limit));
    }

    #[inline]
    pub(super) fn first(&self) -> Option<&Flight> {
        self.list.front()
    }

    #[inline]
    pub(super) fn get(&self, index: usize) -> &Flight {
        &self.list[index]
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Flight> {
        self.list.iter()
    }

    /// Those whose number is above `number`.
    pub(super) fn after(&self, number: CallNumber) -> impl Iterator<Item = &Flight> {
        self.list.range(self.list.partition_point(|flight| flight.number <= number)..)
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.list.len()
    }

    /// How many are calls of the user's that are running, or are still to be run.
    pub(super) fn calls(&self) -> usize {
        self.list.len() - self.others
    }

    #[inline]
    pub(super) fn has_limits(&self) -> bool {
        self.timed > 0
    }

    /// Whether the next answer brings a request with a limit closer to the start of its clock.
    #[inline]
    pub(super) fn has_limit_behind(&self) -> bool {
        self.timed > 0 && self.timed > usize::from(self.list[0].limit.is_some())
    }
}

impl Flight {
    /// The call of the user's that it is for.
    pub(super) fn call(&self) -> Option<CallId> {
        if let Purpose::Call(id) = self.purpose { Some(id) } else { None }
    }
}
