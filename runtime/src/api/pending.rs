//! One reply on its way.

use crate::deadline::Deadline;
use crate::error::Result;
use crate::service::{Outcome, Ticket};
use crate::wait::Step;
use crate::wire::{Message, Packet, SpareFrame};
use std::fmt;
use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

/// The reply to a call that has been sent: block on it, poll it, or await it on any executor.
///
/// To stop waiting is not to cancel. If a `Pending` is dropped the call still runs, its reply is
/// discarded, and its failure shows in [`Handle::watch`](crate::Handle::watch). Later calls to that
/// worker wait behind it. To take a call back, [`cancel`](Self::cancel) it; to end one that takes too
/// long, use [`with_timeout`](crate::Proxy::with_timeout).
///
/// ```
/// use procworker::worker;
/// use std::time::Duration;
///
/// #[worker]
/// struct Counter(u32);
///
/// #[worker]
/// impl Counter {
///     pub fn new() -> Self { Self(0) }
///     pub fn add(&mut self, n: u32) -> u32 { self.0 += n; self.0 }
/// }
///
/// let counter = CounterProxy::new().spawn()?;
/// counter.send().add(1).detach();
/// let second = counter.send().add(10);
/// let third = counter.send().add(100).map(|sum| sum.to_string());
/// assert_eq!(third.recv_timeout(Duration::from_secs(60))?, "111");
/// assert!(second.is_ready());
/// assert_eq!(second.recv()?, 11);
/// # Ok::<(), procworker::Error>(())
/// ```
#[must_use = "the call runs either way; `recv` or await its reply, or say `detach()`"]
pub struct Pending<T> {
    pub(crate) ticket: Ticket,
    finish: Finish<T>,
}

/// How a packet becomes the value. A plain call needs no allocation for it.
enum Finish<T> {
    Plain(fn(&mut Ticket, &mut Packet) -> Result<T>),
    Mapped(Box<Decode<T>>),
}

type Decode<T> = dyn FnOnce(&mut Ticket, &mut Packet) -> Result<T> + Send + Sync;

impl<T: Message> Pending<T> {
    /// For a ticket whose packet holds a `T`.
    #[inline]
    pub(crate) fn decoding(ticket: Ticket) -> Self {
        Self { ticket, finish: Finish::Plain(|ticket, packet| ticket.decode(packet)) }
    }
}

impl Pending<()> {
    /// For a ticket whose packet holds nothing.
    pub(crate) fn empty(ticket: Ticket) -> Self {
        Self { ticket, finish: Finish::Plain(|_, _| Ok(())) }
    }
}

impl<T> Pending<T> {
    /// For a ticket whose value `finish` makes.
    pub(super) fn with(
        ticket: Ticket,
        finish: impl FnOnce(&mut Ticket, &mut Packet) -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        Self { ticket, finish: Finish::Mapped(Box::new(finish)) }
    }

    /// Blocks until the reply is there.
    ///
    /// # Errors
    /// If the call failed, for any of the reasons in [`ErrorKind`](crate::ErrorKind).
    #[inline]
    pub fn recv(mut self) -> Result<T> {
        self.take()
    }

    /// [`recv`](Self::recv), for an owner that cannot move it.
    #[inline]
    pub(crate) fn take(&mut self) -> Result<T> {
        let packet = &mut SpareFrame::take().packet;
        let outcome = self.ticket.take_by(|ticket| ticket.try_take(packet), Deadline::Never);
        self.finish(outcome.expect("there is no deadline"), packet)
    }

    /// Blocks for at most `limit`. This never kills the worker; `with_timeout` does.
    ///
    /// # Errors
    /// As [`recv`](Self::recv), and `Timeout` without `state_lost()` when the time is up.
    pub fn recv_timeout(mut self, limit: Duration) -> Result<T> {
        let packet = &mut SpareFrame::take().packet;
        let outcome = self.ticket.take_by(|ticket| ticket.try_take(packet), Deadline::after(limit));
        self.finish(outcome.unwrap_or_else(|| Err(self.ticket.gave_up(limit))), packet)
    }

    /// Blocks for at most `limit`, and keeps the reply. True once `recv` would not block.
    pub fn wait(&self, limit: Duration) -> bool {
        self.ticket.wait(Deadline::after(limit))
    }

    /// Whether `recv` would return at once.
    #[must_use]
    pub fn is_ready(&self) -> bool {
        self.ticket.is_ready()
    }

    /// Has `f` applied to the value, by the thread that receives it.
    pub fn map<U: 'static>(self, f: impl FnOnce(T) -> U + Send + 'static) -> Pending<U>
    where
        T: 'static,
    {
        let Self { ticket, finish } = self;
        // This mutex is never locked. It only makes every `Pending` `Sync`, whatever `f` is.
        let f = Mutex::new(f);
        Pending::with(ticket, move |ticket, packet| {
            let f = f.into_inner().unwrap_or_else(PoisonError::into_inner);
            finish.apply(ticket, packet).map(f)
        })
    }

    /// Lets the call run with nobody waiting, as dropping it does by default.
    pub fn detach(mut self) {
        self.ticket.cancels_on_drop = false;
    }

    /// Takes the call back. It never blocks.
    ///
    /// A call that has not begun never runs, and resolves with `Cancelled`: at once, or for a remote
    /// worker when its host has answered. One that is running sees [`is_cancelled`](crate::is_cancelled),
    /// and what it returns is delivered, unless it outlasts [`Spec::cancel_grace`](crate::Spec::cancel_grace).
    /// A stream gives the items that it has made, and then `Cancelled`.
    /// On what is no method's call, such as a `start` or a `stop`, this does nothing.
    ///
    /// ```
    /// use procworker::{ErrorKind, Receiver, channel, worker};
    ///
    /// #[worker]
    /// struct Desk(u32);
    ///
    /// #[worker]
    /// impl Desk {
    ///     pub fn new() -> Self { Self(0) }
    ///     pub fn wait(&self, until: Receiver<()>) { _ = until.recv() }
    ///     pub fn count(&mut self) -> u32 { self.0 += 1; self.0 }
    /// }
    ///
    /// let desk = DeskProxy::new().spawn()?;
    /// let (done, until) = channel()?;
    /// desk.send().wait(until).detach();
    /// let call = desk.send().count();
    /// call.cancel();
    /// assert_eq!(call.recv().unwrap_err().kind(), ErrorKind::Cancelled);
    /// drop(desk.send().count().cancel_on_drop());
    /// done.send(())?;
    /// assert_eq!(desk.count()?, 1);
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn cancel(&self) {
        self.ticket.cancel();
    }

    /// Has the call [cancelled](Self::cancel) if this is dropped before it has given its outcome, as
    /// a server's future is when its client hangs up. `cancel` has an example.
    ///
    /// A stream is spared once you have its `Items`.
    pub fn cancel_on_drop(mut self) -> Self {
        self.ticket.cancels_on_drop = true;
        self
    }

    /// The result, if it is there. It never blocks.
    pub(crate) fn try_take(&mut self) -> Option<Result<T>> {
        let packet = &mut Packet::default();
        let Step::Done(outcome) = self.ticket.try_take(packet) else { return None };
        Some(self.finish(outcome, packet))
    }

    /// Turns what the ticket gave into the user's result. It can be called only once.
    #[inline]
    pub(crate) fn finish(&mut self, outcome: Outcome, packet: &mut Packet) -> Result<T> {
        let finish = std::mem::replace(&mut self.finish, Finish::Plain(|_, _| unreachable!()));
        match outcome {
            Ok(()) => finish.apply(&mut self.ticket, packet),
            Err(failure) => Err(self.ticket.report(&failure)),
        }
    }
}

impl<T> Finish<T> {
    #[inline]
    fn apply(self, ticket: &mut Ticket, packet: &mut Packet) -> Result<T> {
        match self {
            Self::Plain(decode) => decode(ticket, packet),
            Self::Mapped(finish) => finish(ticket, packet),
        }
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let packet = &mut SpareFrame::take().packet;
        self.ticket
            .poll_by(|ticket| ticket.try_take(packet), context)
            .map(|outcome| self.finish(outcome, packet))
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let worker = self.ticket.info().name();
        let method = self.ticket.method();
        f.debug_struct("Pending").field("worker", worker).field("method", &method).finish()
    }
}
