//! Many replies on their way, from any workers.

use super::inbox::Inbox;
use crate::call::{Look, Pending, Sleeper};
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::transport::Patience;
use crate::wire::Packet;
use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};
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
    /// From the oldest open slot on. Deadlines never fall from one to the next.
    entries: VecDeque<Option<Entry<T>>>,
    /// The slot of the first entry.
    first: usize,
    open: usize,
    limit: Option<Duration>,
    /// It is made only when there is a need to sleep.
    inbox: Option<Arc<Inbox>>,
    /// The slots below this tell the inbox when they finish, and do so in this manner.
    listening: (usize, Order),
    /// The entry that a sweep looked at last.
    cursor: usize,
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

#[derive(Clone, Copy, PartialEq)]
enum Order {
    /// Only failures may overtake. Nobody is woken for a value that is not needed yet.
    Slots,
    Finishing,
}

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
        let (entries, listening) = (VecDeque::new(), (0, Order::Slots));
        Self { entries, first: 0, open: 0, limit: None, inbox: None, listening, cursor: 0 }
    }

    /// Adds a call, and gives its slot.
    pub fn push(&mut self, call: Pending<T>) -> usize {
        let due = self.limit.map_or(Deadline::Never, Deadline::after);
        self.entries.push_back(Some(Entry { call, due }));
        self.open += 1;
        self.end() - 1
    }

    /// Stops waiting for a call after `limit`: from now, or for a later call from its push.
    ///
    /// Its outcome is then a `Timeout`. The call goes on, and its worker is not killed.
    pub fn timeout(mut self, limit: Duration) -> Self {
        let due = Deadline::after(limit);
        self.entries.iter_mut().flatten().for_each(|entry| entry.due = due);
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
        self.recv_next(Order::Finishing)
    }

    /// Waits for all calls that are left, and gives their values in slot order.
    ///
    /// # Errors
    /// The first failure, as soon as it happens. The other calls are detached.
    pub fn recv_all(mut self) -> Result<Vec<T>> {
        let mut values = Vec::with_capacity(self.open);
        while let Some(reply) = self.recv_next(Order::Slots) {
            values.push((reply.slot, reply.result.map_err(|error| self.root_cause(error))?));
        }
        Ok(in_slot_order(values))
    }

    /// Waits for all calls that are left, and gives each one's outcome in slot order.
    pub fn recv_each(mut self) -> Vec<Result<T>> {
        let replies = std::iter::from_fn(|| self.recv_next(Order::Slots));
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

    fn recv_next(&mut self, order: Order) -> Option<Reply<T>> {
        let mut patience = self.entries.front()?.as_ref()?.call.ticket.patience();
        while self.open > 0 {
            match self.look(order) {
                Look::Found((slot, outcome)) => {
                    let Entry { call, due } = self.entry(slot);
                    call.ticket.core().settle(*due);
                    return Some(self.close(slot, outcome));
                }
                Look::Busy => patience = Patience::default(),
                Look::Idle if patience.pause() => {}
                Look::Idle => {
                    let (sleeper, inbox) = (Sleeper::current(), self.listen(order));
                    if inbox.subscribe(sleeper.clone().into()) {
                        let oldest = self.oldest();
                        oldest.call.ticket.sleep(&sleeper, oldest.due);
                        inbox.unsubscribe();
                    }
                }
            }
        }
        None
    }

    pub(super) fn poll_any(&mut self, context: &Context<'_>) -> Poll<Option<Reply<T>>> {
        while self.open > 0 {
            if let Look::Found((slot, outcome)) = self.look(Order::Finishing) {
                return Poll::Ready(Some(self.close(slot, outcome)));
            }
            let inbox = self.listen(Order::Finishing);
            if inbox.subscribe(context.waker().clone()) {
                inbox.set_alarm(self.oldest().due);
                return Poll::Pending;
            }
        }
        Poll::Ready(None)
    }

    /// Tries the slots that are known to have finished, then the oldest, then a few others. A slot
    /// that it finds must be closed.
    fn look(&mut self, order: Order) -> Look<(usize, Result<Packet>)> {
        while let Some(slot) = self.inbox.as_ref().and_then(|inbox| inbox.pop()) {
            if let found @ Look::Found(_) = self.try_slot(slot) {
                return found;
            }
        }
        let mut look = self.try_slot(self.first);
        if matches!(look, Look::Found(_)) {
            return look;
        }
        if self.oldest().due.has_passed() {
            let error = self.oldest().call.ticket.gave_up(self.limit.unwrap_or_default());
            return Look::Found((self.first, Err(error)));
        }
        let others = if order == Order::Finishing { self.entries.len() - 1 } else { 0 };
        for _ in 0..others.min(SWEEP) {
            self.cursor = self.cursor % others + 1;
            match self.try_slot(self.first + self.cursor) {
                Look::Idle => {}
                Look::Busy => look = Look::Busy,
                found @ Look::Found(_) => return found,
            }
        }
        look
    }

    fn try_slot(&mut self, slot: usize) -> Look<(usize, Result<Packet>)> {
        let entry = self.entries.get_mut(slot.wrapping_sub(self.first)).and_then(Option::as_mut);
        let look = entry.map_or(Look::Idle, |entry| entry.call.ticket.try_take());
        look.map(|outcome| (slot, outcome))
    }

    fn close(&mut self, slot: usize, outcome: Result<Packet>) -> Reply<T> {
        let mut call = self.entries[slot - self.first].take().expect("the slot is open").call;
        self.open -= 1;
        while self.entries.pop_front_if(|entry| entry.is_none()).is_some() {
            self.first += 1;
        }
        let (worker, method) = (call.ticket.core().index(), call.ticket.method().name);
        Reply { slot, worker, method, result: call.finish(outcome) }
    }

    /// Has every open slot tell the inbox when it finishes. Each is told so once.
    fn listen(&mut self, order: Order) -> Arc<Inbox> {
        let inbox = self.inbox.get_or_insert_default().clone();
        let from =
            if self.listening.1 == order { self.listening.0.max(self.first) } else { self.first };
        for (slot, entry) in (from..).zip(self.entries.range(from - self.first..)) {
            if let Some(entry) = entry {
                entry.call.ticket.listen(inbox.waker(slot), order == Order::Finishing);
            }
        }
        self.listening = (self.end(), order);
        inbox
    }

    /// Prefers a crash to the stop that it led to in another worker of the group.
    pub(super) fn root_cause(&self, error: Error) -> Error {
        let mut failures =
            self.entries.iter().flatten().filter_map(|entry| entry.call.ticket.failure());
        let is_root =
            |other: &Error| other.kind() != ErrorKind::Stopped && other.is_same_failure(&error);
        (error.kind() == ErrorKind::Stopped)
            .then(|| failures.find(is_root))
            .flatten()
            .unwrap_or(error)
    }

    fn entry(&self, slot: usize) -> &Entry<T> {
        self.entries[slot - self.first].as_ref().expect("the slot is open")
    }

    fn oldest(&self) -> &Entry<T> {
        self.entry(self.first)
    }

    fn end(&self) -> usize {
        self.first + self.entries.len()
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
        calls.for_each(|call| _ = self.push(call));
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
