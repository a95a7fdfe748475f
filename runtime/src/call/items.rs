//! The items of a method that streams.

use super::handle::Handle;
use super::ticket::Ticket;
use crate::connection::{ItemBuffer, Outcome};
use crate::deadline::Deadline;
use crate::error::Result;
use crate::wait::Step;
use crate::wire::{self, Message, Packet, SpareFrame};
use futures_core::{FusedStream, Stream};
use std::fmt;
use std::iter::FusedIterator;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

/// What the proxy gives for a method that returns `impl Iterator<Item = T>`.
///
/// The worker runs ahead of this reader by at most 2 MiB, or by one larger item, and takes no other
/// call until the stream ends. A time limit applies to each item, and never to a wait for the reader.
/// A failure, such as a crash, is the last item.
///
/// It keeps its worker alive. Dropping it drops the worker's iterator.
///
/// ```
/// use procworker::worker;
///
/// #[worker]
/// struct Book(String);
///
/// #[worker]
/// impl Book {
///     pub fn new(text: String) -> Self { Self(text) }
///     pub fn words(&self, with: char) -> impl Iterator<Item = String> {
///         self.0.split(' ').filter(move |word| word.contains(with)).map(String::from)
///     }
/// }
///
/// let book = BookProxy::new("to be or not".into()).spawn()?;
/// assert_eq!(book.words('t')?.collect::<Result<Vec<_>, _>>()?, ["to", "not"]);
/// # Ok::<(), procworker::Error>(())
/// ```
///
/// # Calls from inside the loop
///
/// Such a call waits for the end of the stream. So that it cannot wait for ever, the rest of a stream
/// is buffered while a call waits behind it and its reader has taken nothing for 100 ms. Past 64 MiB
/// the stream ends with `TooLarge`.
#[must_use = "dropping it ends the stream"]
pub struct Items<T> {
    /// `None` once the stream has ended. It comes first, so that the worker is let go before the last
    /// handle waits for it.
    ticket: Option<Ticket>,
    worker: Handle<()>,
    item: PhantomData<fn() -> T>,
}

/// [`Items`] for async code, on any executor. [`Items::into_stream`] gives it.
///
/// ```
/// use futures_lite::{StreamExt, future::block_on};
/// # #[procworker::worker] struct Math;
/// # #[procworker::worker] impl Math {
/// #     pub fn new() -> Self { Self }
/// #     pub fn squares(&self) -> impl Iterator<Item = u64> { (1..).map(|n| n * n) }
/// # }
///
/// let math = MathProxy::new().spawn()?;
/// let squares: Vec<_> = block_on(async {
///     math.send().squares().await?.into_stream().take(3).try_collect().await
/// })?;
/// assert_eq!(squares, [1, 4, 9]);
/// # Ok::<(), procworker::Error>(())
/// ```
#[must_use = "dropping it ends the stream"]
pub struct ItemStream<T>(Items<T>);

impl<T> Items<T> {
    pub(super) fn new(ticket: Ticket, worker: Handle<()>) -> Self {
        Self { ticket: Some(ticket), worker, item: PhantomData }
    }

    /// What to sleep on for the next item. `None` once the stream has ended.
    pub(crate) fn ticket(&self) -> Option<&Ticket> {
        self.ticket.as_ref()
    }

    /// The same items as a [`Stream`], which never blocks.
    pub fn into_stream(self) -> ItemStream<T> {
        ItemStream(self)
    }
}

impl<T: Message> Items<T> {
    /// As `next`, but it does not wait for the worker. It takes all items that have come under one
    /// lock, and keeps those that it does not give in `ahead`. `deadline` is for the worker's output.
    #[inline]
    pub(crate) fn try_next(
        &mut self,
        ahead: &mut ItemBuffer,
        deadline: Deadline,
    ) -> Step<Option<Result<T>>> {
        let Some(ticket) = &mut self.ticket else { return Step::Done(None) };
        let packet = &mut SpareFrame::take().packet;
        if ahead.pop(packet) {
            return Step::Done(self.finish(Ok(()), packet));
        }
        let outcome = ticket.try_take_items(ahead);
        outcome.map(|outcome| {
            self.ticket.iter().for_each(|ticket| ticket.flush_output(deadline));
            ahead.pop(packet);
            self.finish(outcome, packet)
        })
    }

    /// Makes the next item of what the ticket gave.
    #[inline]
    fn finish(&mut self, outcome: Outcome, packet: &mut Packet) -> Option<Result<T>> {
        let ticket = self.ticket.as_ref()?;
        let item = (outcome.is_err() || !ticket.has_ended())
            .then(|| ticket.decode(outcome, |codec| wire::decode_from(codec, packet)));
        if !matches!(item, Some(Ok(_))) {
            self.ticket = None;
        }
        item
    }
}

impl<T: Message> Iterator for Items<T> {
    type Item = Result<T>;

    #[inline]
    fn next(&mut self) -> Option<Result<T>> {
        let (ticket, packet) = (self.ticket.as_mut()?, &mut SpareFrame::take().packet);
        let outcome = ticket.take_by(Ticket::try_take_item, packet, Deadline::Never);
        self.finish(outcome.expect("there is no deadline"), packet)
    }
}

impl<T: Message> FusedIterator for Items<T> {}

impl<T: Message> Stream for ItemStream<T> {
    type Item = Result<T>;

    #[inline]
    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        let Some(ticket) = &mut self.0.ticket else { return Poll::Ready(None) };
        let packet = &mut SpareFrame::take().packet;
        let outcome = ready!(ticket.poll_by(Ticket::try_take_item, packet, context));
        Poll::Ready(self.0.finish(outcome, packet))
    }
}

impl<T: Message> FusedStream for ItemStream<T> {
    fn is_terminated(&self) -> bool {
        self.0.ticket.is_none()
    }
}

impl<T> fmt::Debug for Items<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let method = self.ticket.as_ref().map(Ticket::method);
        f.debug_struct("Items")
            .field("worker", &self.worker.name())
            .field("method", &method)
            .finish()
    }
}

impl<T> fmt::Debug for ItemStream<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ItemStream").field(&self.0).finish()
    }
}
