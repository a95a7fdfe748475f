//! The items of a method that streams.

use super::handle::Handle;
use crate::controller::Target;
use crate::deadline::Deadline;
use crate::error::Result;
use crate::serve::Local;
use crate::service::{ItemBuffer, Party, Taken, Ticket};
use crate::wait::Step;
use crate::wire::{Message, Method, Packet, SpareFrame};
use futures_core::{FusedStream, Stream};
use std::fmt;
use std::iter::FusedIterator;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

/// What the proxy gives for a method that returns `impl Iterator<Item = T>`.
///
/// A method that takes `&mut self` makes only the items that are asked for, as any iterator does. One that
/// takes `&self`, or is marked `read_only` or `run_ahead`, runs ahead of this reader by at most 2 MiB, or by
/// one larger item. A time limit applies to each item, and never to a wait for the reader. A failure, such
/// as a crash, is the last item.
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
/// # Other calls
///
/// The worker takes no other call until the stream ends, and a stream is never cut for another call's
/// sake. Of one that runs ahead, up to 64 MiB are buffered while a call waits behind it. When no more can
/// be buffered, that call gets `Busy`: at once if the reader itself waits for it, and otherwise once the
/// reader has taken nothing for 30 s.
///
/// The *reader* is the thread or task that last asked for an item. A stream has none before that, so a
/// call that has to wait for a stream which was only opened gets `Busy` after the 30 s. Buffering
/// begins once the reader has paused for 100 ms. For these bounds a descriptor or a `Func` counts as 64
/// KiB, and a `Shared` as its size if that is more.
///
/// A pool gives the call to another worker, and buffers only while none is left to take it. A reader
/// that keeps reading holds its worker, so bound the wait of others with `queue_timeout`. A recycling
/// or a reload waits for the stream's end too.
#[must_use = "dropping it ends the stream"]
pub struct Items<T> {
    /// `None` once the stream has ended. It is dropped before `worker`, so that the stream ends
    /// before the last handle waits for the worker.
    ticket: Option<Ticket>,
    /// For an object of this thread there is no ticket, but this stream and its method.
    local: Option<(Arc<Local>, &'static Method)>,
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
        Self { ticket: Some(ticket), local: None, worker, item: PhantomData }
    }

    pub(super) fn local(stream: Arc<Local>, method: &'static Method, worker: Handle<()>) -> Self {
        Self { ticket: None, local: Some((stream, method)), worker, item: PhantomData }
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
    /// lock, gives the first, and keeps the rest in `ahead` for later calls. `deadline` bounds the
    /// wait for the worker's output.
    #[inline]
    pub(crate) fn try_next(
        &mut self,
        ahead: &mut ItemBuffer,
        deadline: Deadline,
    ) -> Step<Option<Result<T>>> {
        let Some(ticket) = &mut self.ticket else { return Step::Done(None) };
        let packet = &mut SpareFrame::take().packet;
        if ahead.pop(packet) {
            return Step::Done(self.finish(Taken::Item, packet));
        }
        let taken = ticket.try_take_items(packet, ahead);
        if let Step::Done(_) = taken {
            ticket.flush_output(deadline);
        }
        taken.map(|taken| self.finish(taken, packet))
    }

    /// Turns what the ticket gave into the next item. A failure ends the stream.
    #[inline]
    fn finish(&mut self, taken: Taken, packet: &mut Packet) -> Option<Result<T>> {
        let ticket = self.ticket.as_ref()?;
        let item = match taken {
            Taken::Item => Some(ticket.decode(packet)),
            Taken::End(outcome) => outcome.err().map(|failure| Err(ticket.report(&failure))),
            Taken::Opened(_) | Taken::Callback(..) => unreachable!("an open stream has only items"),
        };
        if !matches!(item, Some(Ok(_))) {
            self.ticket = None;
        }
        item
    }

    #[inline(never)]
    fn next_local(&mut self) -> Option<Result<T>> {
        let (stream, method) = self.local.as_ref()?;
        let Target { controller, format, .. } = &self.worker.target;
        let packet =
            stream.next_item().map_err(|error| controller.blame(method, error)).transpose();
        let item =
            packet.map(|packet| controller.core.info.decode(method, format.codec, &mut packet?));
        if !matches!(item, Some(Ok(_))) {
            self.local = None;
        }
        item
    }
}

impl<T: Message> Iterator for Items<T> {
    type Item = Result<T>;

    #[inline]
    fn next(&mut self) -> Option<Result<T>> {
        let Some(ticket) = &mut self.ticket else { return self.next_local() };
        let packet = &mut SpareFrame::take().packet;
        let reader = Some(Party::this_thread());
        let taken = ticket.take_by(|ticket| ticket.try_take_item(packet, reader), Deadline::Never);
        self.finish(taken.expect("there is no deadline"), packet)
    }
}

impl<T: Message> FusedIterator for Items<T> {}

impl<T: Message> Stream for ItemStream<T> {
    type Item = Result<T>;

    #[inline]
    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        let Some(ticket) = &mut self.0.ticket else { return Poll::Ready(self.0.next_local()) };
        let packet = &mut SpareFrame::take().packet;
        let reader = Some(Party::task(context.waker()));
        let taken = ready!(ticket.poll_by(|ticket| ticket.try_take_item(packet, reader), context));
        Poll::Ready(self.0.finish(taken, packet))
    }
}

impl<T: Message> FusedStream for ItemStream<T> {
    fn is_terminated(&self) -> bool {
        self.0.ticket.is_none() && self.0.local.is_none()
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
