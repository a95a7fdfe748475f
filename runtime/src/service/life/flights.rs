//! The requests that a life has yet to answer, and the clock on the first of them.

use crate::deadline::Timer;
use crate::service::CallId;
use crate::wire::{CallNumber, Method};
use std::collections::VecDeque;
use std::mem;
use std::time::{Duration, Instant};

/// The flights of one life. A worker runs one request at a time, so only the first has a running clock.
#[derive(Debug)]
pub(super) struct Flights {
    /// The flights, in the order of their numbers.
    list: VecDeque<Flight>,
    /// How many requests have been sent.
    sent: CallNumber,
    /// How many entries of `list` are not a [`Purpose::Call`].
    others: usize,
    /// How many of those are a [`Purpose::Hole`].
    holes: usize,
    /// How many have a time limit.
    timed: usize,
    /// The running limit of the first flight.
    pub(super) timer: Timer,
    /// While a callback runs: the first flight's limit as it stood, and when it was stopped.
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
    /// The call has been told that it will not run, but the worker still answers the request.
    Withdrawn,
    /// The request has been answered out of turn. It stays in the list, so that the others need not
    /// move.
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

    /// Lists a new request, and gives its number.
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
        // One test covers both counts, since this is on the path of every call.
        let are_all_plain = (self.others | self.timed) == 0;
        if index == 0 && are_all_plain && self.list.capacity() <= MOST_KEPT {
            self.list.pop_front();
        } else {
            self.remove_with_care(index);
        }
    }

    #[inline(never)]
    fn remove_with_care(&mut self, index: usize) {
        // Make it a hole.
        let flight = &mut self.list[index];
        self.others += usize::from(matches!(flight.purpose, Purpose::Call(_)));
        self.timed -= usize::from(flight.limit.take().is_some());
        flight.purpose = Purpose::Hole;
        self.holes += 1;

        // Drop the holes at the front, and all others once they are most of the list.
        let before = self.list.len();
        while self.list.front().is_some_and(|flight| flight.purpose == Purpose::Hole) {
            self.list.pop_front();
        }
        let holes_left = self.holes - (before - self.list.len());
        if holes_left > self.list.len() / 2 {
            self.list.retain(|flight| flight.purpose != Purpose::Hole);
        }
        let dropped = before - self.list.len();
        self.holes -= dropped;
        self.others -= dropped;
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
        // The flight keeps a limit. Without one, a worker that froze here would never reach the
        // limits of the calls behind it.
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

    /// As [`Self::time_next_item`], for a stream that nobody has wanted `since` that time. The
    /// clock is restarted only within one limit from then. So the item that was being made gets its
    /// time, and the stream then has one more limit to end in.
    #[cold]
    pub(super) fn time_unwanted_item(&mut self, since: Instant) {
        let limit = self.first().and_then(|flight| flight.limit);
        if limit.is_some_and(|limit| since.elapsed() < limit) {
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

    /// Makes the latest request a barrier: no other may be sent until it is answered.
    pub(super) fn bar(&mut self) {
        self.barrier = self.sent;
    }

    /// The request that no other may follow yet.
    #[inline]
    pub(super) fn barrier(&self) -> Option<&Flight> {
        if self.barrier == self.sent { self.list.back() } else { None }
    }

    /// Whether the first flight has a limit that may be paused and restarted. The grace after a
    /// cancel may not, since it is given once and not for each item.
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

    /// The flights whose numbers are above `number`.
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

    /// Whether any flight but the first has a limit. Each answer must then be read at once, since
    /// it may start that limit's clock.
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
