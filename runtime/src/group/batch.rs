//! Many replies on their way, from any workers.

use crate::api::Pending;
use crate::deadline::Deadline;
use crate::error::{ErrorKind, Result};
use crate::incident::Incident;
use crate::service::{Awaits, Outcome, Party, Reading, ReadyList};
use crate::wait::{self, Await, SpinPolicy, Step, Wait};
use crate::wire::Packet;
use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

/// Gathers calls that have been sent, to receive them in order or as they finish.
///
/// Each call has a *slot*, counted from 0 as they are pushed. Awaiting a batch is
/// [`recv_all`](Self::recv_all), and as a `Stream` it is [`recv_any`](Self::recv_any). Dropping it
/// detaches the calls that are left.
///
/// ```
/// use procworker::{Batch, worker};
/// use std::time::Duration;
///
/// #[worker]
/// struct Math;
///
/// #[worker]
/// impl Math {
///     pub fn new() -> Self { Self }
///     pub fn halve(&self, n: u32) -> u32 { n / 2 }
/// }
///
/// let math = MathProxy::new().spawn()?;
/// let batch = Batch::from_iter([math.send().halve(8)]).timeout(Duration::from_secs(60));
/// let outcomes = batch.recv_each_with(|reply, batch| {
///     if let Ok(n @ 2..) = reply.result {
///         batch.push(math.send().halve(n));
///     }
/// });
/// assert_eq!(outcomes.into_iter().collect::<Result<Vec<_>, _>>()?, [4, 2, 1]);
/// # Ok::<(), procworker::Error>(())
/// ```
#[must_use = "the calls run either way; receive or await their replies"]
pub struct Batch<T> {
    /// Each slot with its call, in order, from the oldest open one on. A closed slot has `None`,
    /// and those are swept out once they are the majority. No entry's deadline is earlier than that
    /// of the one before.
    entries: VecDeque<(usize, Option<Entry<T>>)>,
    /// The slot of the next call.
    end: usize,
    /// How many slots are open.
    open: usize,
    limit: Option<Duration>,
    /// The slots that have finished while the batch slept. It is made only when there is a need to
    /// sleep.
    ready: Option<Arc<ReadyList>>,
    /// The slots below this have a waker that enters them in `ready`.
    listened_to: usize,
    /// Who reads the links for those wakers.
    reading: Reading,
    /// The entry that a sweep looked at last.
    cursor: usize,
    /// The value of the slot that was found last.
    packet: Packet,
    /// The encoded size of the value that was received last.
    pub(super) last_size: usize,
}

struct Entry<T> {
    call: Pending<T>,
    due: Deadline,
}

/// One outcome of a [`Batch`].
///
/// ```
/// # #[procworker::worker] struct Math;
/// # #[procworker::worker] impl Math { pub fn new() -> Self { Self } pub fn halve(&self, n: u32) -> u32 { n / 2 } }
/// let group = procworker::Supervisor::spawn(vec![MathProxy::new(); 2])?;
/// let mut batch = procworker::Batch::from_iter([group[1].send().halve(8)]);
/// let reply = batch.recv_any().unwrap();
/// assert_eq!((reply.slot, reply.worker, reply.method, reply.result?), (0, 1, "halve", 4));
/// # Ok::<(), procworker::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reply<T> {
    /// The call's place in the batch.
    pub slot: usize,
    /// The worker's index in its supervisor; 0 for a lone one.
    pub worker: usize,
    /// The method that was called.
    pub method: &'static str,
    /// What it gave.
    pub result: Result<T>,
}

/// A call that has left the batch, and whose outcome the user has not been given.
pub(super) struct Finished<T> {
    pub(super) slot: usize,
    pub(super) call: Pending<T>,
    pub(super) outcome: Outcome,
}

/// Which outcomes a receiver is waiting for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wanted {
    /// Whichever comes next.
    Any,
    /// The outcomes in slot order. Only a failure may overtake, so nobody is woken for a value that
    /// is not needed yet.
    All,
    /// As `All`, and a crash is reported in place of the stops that it has led to in its group.
    AllOrFirstFailure,
}

/// The wait for the next slot to finish. The slot that it finds has given its outcome, and must be
/// closed.
struct Next<'a, T>(&'a mut Batch<T>, Wanted);

/// How many slots one look tries, beside the oldest.
const SWEEP: usize = 16;

/// Waits for all `calls`, and gives their values in order.
///
/// # Errors
/// The first failure, as soon as it happens.
///
/// # Examples
/// ```
/// # #[procworker::worker] struct Math;
/// # #[procworker::worker] impl Math { pub fn new() -> Self { Self } pub fn halve(&self, n: u32) -> u32 { n / 2 } }
/// let math = MathProxy::new().spawn()?;
/// assert_eq!(procworker::recv_all([8, 6].map(|n| math.send().halve(n)))?, [4, 3]);
/// # Ok::<(), procworker::Error>(())
/// ```
pub fn recv_all<T>(calls: impl IntoIterator<Item = Pending<T>>) -> Result<Vec<T>> {
    Batch::from_iter(calls).recv_all()
}

impl<T> Batch<T> {
    /// An empty batch with no deadline.
    pub fn new() -> Self {
        Self {
            entries: VecDeque::new(),
            end: 0,
            open: 0,
            limit: None,
            ready: None,
            listened_to: 0,
            reading: Reading::ByCallers,
            cursor: 0,
            packet: Packet::default(),
            last_size: 0,
        }
    }

    /// Adds a call, and gives its slot.
    pub fn push(&mut self, call: Pending<T>) -> usize {
        let due = self.limit.map_or(Deadline::Never, Deadline::after);
        self.entries.push_back((self.end, Some(Entry { call, due })));
        self.open += 1;
        self.end += 1;
        self.end - 1
    }

    /// Stops waiting for a call after `limit`: from now, or for a later call from its push.
    ///
    /// Its outcome is then a `Timeout`. The call goes on, and its worker is not killed.
    pub fn timeout(mut self, limit: Duration) -> Self {
        let due = Deadline::after(limit);
        for entry in self.entries.iter_mut().filter_map(|(_, entry)| entry.as_mut()) {
            entry.due = due;
        }
        self.limit = Some(limit);
        self
    }

    /// How many calls have not been received yet.
    #[must_use]
    pub fn len(&self) -> usize {
        self.open
    }

    /// Whether every call has been received.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.open == 0
    }

    /// Waits for the next call to finish. `None` when none is left.
    pub fn recv_any(&mut self) -> Option<Reply<T>> {
        self.recv_next(Wanted::Any)
    }

    /// Waits for all calls that are left, and gives their values in slot order.
    ///
    /// # Errors
    /// The first failure, as soon as it happens. The other calls are detached.
    pub fn recv_all(mut self) -> Result<Vec<T>> {
        let mut values = Vec::with_capacity(self.open);
        while let Some(reply) = self.recv_next(Wanted::AllOrFirstFailure) {
            values.push((reply.slot, reply.result?));
        }
        Ok(in_slot_order(values))
    }

    /// Waits for all calls that are left, and gives each one's outcome in slot order.
    pub fn recv_each(mut self) -> Vec<Result<T>> {
        let replies = std::iter::from_fn(|| self.recv_next(Wanted::All));
        in_slot_order(replies.map(|reply| (reply.slot, reply.result)).collect())
    }

    /// As [`recv_each`](Self::recv_each), but `on_reply` sees each outcome as it comes. Calls that
    /// it pushes are waited for too.
    pub fn recv_each_with(
        mut self,
        mut on_reply: impl FnMut(&Reply<T>, &mut Self),
    ) -> Vec<Result<T>> {
        let mut outcomes = Vec::with_capacity(self.open);
        while let Some(reply) = self.recv_any() {
            on_reply(&reply, &mut self);
            outcomes.push((reply.slot, reply.result));
        }
        in_slot_order(outcomes)
    }

    fn recv_next(&mut self, wanted: Wanted) -> Option<Reply<T>> {
        let finished = self.wait_next(wanted)?;
        Some(self.reply(finished, wanted))
    }

    /// Waits for the next slot to finish. Its value stays in `packet` for [`Self::reply`], until
    /// the next wait.
    pub(super) fn wait_next(&mut self, wanted: Wanted) -> Option<Finished<T>> {
        let spin = self.spin_policy()?;
        let found = wait::block(&mut Next(self, wanted), spin, Deadline::Never);
        let (index, outcome) = found.expect("a slot that is overdue counts as finished");
        let Entry { call, due } = self.entry(index);
        call.ticket.flush_output(*due);
        Some(self.close(index, outcome))
    }

    pub(super) fn poll_next_of(
        &mut self,
        wanted: Wanted,
        context: &Context<'_>,
    ) -> Poll<Option<Reply<T>>> {
        let Some(spin) = self.spin_policy() else { return Poll::Ready(None) };
        // A pending future reads no link, so it waits as for `Any`, which has the monitor read
        // them.
        let found = wait::poll(&mut Next(self, Wanted::Any), spin, context);
        found.map(|(index, outcome)| {
            let finished = self.close(index, outcome);
            Some(self.reply(finished, wanted))
        })
    }

    /// How a wait for the oldest slot begins. `None` if no slot is open.
    fn spin_policy(&self) -> Option<SpinPolicy> {
        Some(self.entries.front()?.1.as_ref()?.call.ticket.spin_policy())
    }

    /// Tries the slots that are known to have finished, then the oldest, then a few others. Gives
    /// the index of an entry.
    fn look(&mut self, wanted: Wanted) -> Step<(usize, Outcome)> {
        while let Some(slot) = self.ready.as_ref().and_then(|ready| ready.pop()) {
            let index = self.entries.binary_search_by_key(&slot, |(slot, _)| *slot);
            if let Ok(index) = index
                && let found @ Step::Done(_) = self.try_entry(index)
            {
                return found;
            }
        }
        let mut look = self.try_entry(0);
        if matches!(look, Step::Done(_)) {
            return look;
        }
        if self.oldest().due.has_passed() {
            let error = self.oldest().call.ticket.gave_up(self.limit.unwrap_or_default());
            return Step::Done((0, Err(error)));
        }
        let others = if wanted == Wanted::Any { self.entries.len() - 1 } else { 0 };
        for _ in 0..others.min(SWEEP) {
            self.cursor = self.cursor % others + 1;
            match self.try_entry(self.cursor) {
                Step::Idle => {}
                Step::Moved => look = Step::Moved,
                found @ Step::Done(_) => return found,
            }
        }
        look
    }

    fn try_entry(&mut self, index: usize) -> Step<(usize, Outcome)> {
        let entry = self.entries[index].1.as_mut();
        let look = entry.map_or(Step::Idle, |entry| entry.call.ticket.try_take(&mut self.packet));
        look.map(|outcome| (index, outcome))
    }

    fn close(&mut self, index: usize, outcome: Outcome) -> Finished<T> {
        let slot = self.entries[index].0;
        let call = self.entries[index].1.take().expect("the slot is open").call;
        self.open -= 1;
        self.last_size = self.packet.size();
        while self.entries.front().is_some_and(|(_, entry)| entry.is_none()) {
            self.entries.pop_front();
        }
        if self.entries.len() > 2 * self.open + SWEEP {
            self.entries.retain(|(_, entry)| entry.is_some());
        }
        Finished { slot, call, outcome }
    }

    /// Makes the user's result, which counts as reporting a failure.
    pub(super) fn reply(&mut self, finished: Finished<T>, wanted: Wanted) -> Reply<T> {
        let Finished { slot, mut call, outcome } = finished;
        let worker = call.ticket.info().options.index;
        let method = call.ticket.method();
        let root = outcome.as_ref().err().filter(|_| wanted == Wanted::AllOrFirstFailure);
        let result = match root.and_then(|stop| self.root_cause(stop)) {
            Some((crashed, crash)) => Err(crashed.call.ticket.report(&crash)),
            None => call.finish(outcome, &mut self.packet),
        };
        self.packet.clear();
        Reply { slot, worker, method, result }
    }

    /// Has every open slot enter itself in the ready list when it finishes, and tells it that
    /// `party` waits for it. A slot that has been told so before is skipped.
    fn listen(&mut self, wanted: Wanted, party: Party) -> Arc<ReadyList> {
        let ready = self.ready.get_or_insert_default().clone();
        let reading = if wanted == Wanted::Any { Reading::ByMonitor } else { Reading::ByCallers };
        let is_told = |(slot, _): &(usize, _)| self.reading == reading && *slot < self.listened_to;
        for (slot, entry) in self.entries.range(self.entries.partition_point(is_told)..) {
            if let Some(entry) = entry {
                let sleeper = entry.call.ticket.sleeper();
                sleeper.note_waiter(party);
                sleeper.set_waker(ready.waker(*slot), reading);
            }
        }
        self.listened_to = self.end;
        self.reading = reading;
        ready
    }

    /// The crash that led to `stop` in another worker of the group, with the call that it failed.
    fn root_cause(&self, stop: &Incident) -> Option<(&Entry<T>, Incident)> {
        let is_stop = |incident: &Incident| incident.error.kind() == ErrorKind::Stopped;
        if !is_stop(stop) {
            return None;
        }
        let entries = self.entries.iter().filter_map(|(_, entry)| entry.as_ref());
        let mut failures = entries.filter_map(|entry| Some((entry, entry.call.ticket.failure()?)));
        failures.find(|(_, other)| !is_stop(other) && other.is_same(stop))
    }

    fn entry(&self, index: usize) -> &Entry<T> {
        self.entries[index].1.as_ref().expect("the slot is open")
    }

    fn oldest(&self) -> &Entry<T> {
        self.entry(0)
    }
}

impl<T> Wait for Next<'_, T> {
    type Output = (usize, Outcome);

    fn look(&mut self) -> Step<Self::Output> {
        self.0.look(self.1)
    }

    fn sleep(&mut self, _: Deadline) -> Step<Self::Output> {
        let ready = self.0.listen(self.1, Party::this_thread());
        let Entry { call, due } = self.0.oldest();
        let moved = call
            .ticket
            .sleeper()
            .sleep_once(*due, Awaits::ThisCall, |waker| ready.subscribe(waker));
        ready.unsubscribe();
        Step::moved_if(moved)
    }

    fn may_yield(&self) -> bool {
        self.0.oldest().call.ticket.sleeper().may_yield()
    }
}

impl<T> Await for Next<'_, T> {
    fn is_settled(&self) -> bool {
        self.0.ready.as_ref().is_some_and(|ready| !ready.is_empty())
            || self.0.oldest().call.ticket.is_resolved()
    }

    fn register(&mut self, waker: &Waker) {
        let ready = self.0.listen(self.1, Party::task(waker));
        if ready.subscribe(waker.clone()) {
            ready.set_alarm(self.0.oldest().due);
        } else {
            waker.wake_by_ref();
        }
    }
}

pub(super) fn in_slot_order<T>(mut items: Vec<(usize, T)>) -> Vec<T> {
    items.sort_unstable_by_key(|(slot, _)| *slot);
    items.into_iter().map(|(_, item)| item).collect()
}

impl<T> Default for Batch<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Extend<Pending<T>> for Batch<T> {
    fn extend<I: IntoIterator<Item = Pending<T>>>(&mut self, calls: I) {
        let calls = calls.into_iter();
        self.entries.reserve(calls.size_hint().0);
        for call in calls {
            self.push(call);
        }
    }
}

impl<T> FromIterator<Pending<T>> for Batch<T> {
    fn from_iter<I: IntoIterator<Item = Pending<T>>>(calls: I) -> Self {
        let mut batch = Self::new();
        batch.extend(calls);
        batch
    }
}

impl<T> fmt::Debug for Batch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("len", &self.open).field("timeout", &self.limit).finish()
    }
}
