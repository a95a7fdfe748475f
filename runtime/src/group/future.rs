//! A batch in async code.

use super::batch::{Batch, Reply, Wanted, in_slot_order};
use crate::error::Result;
use futures_core::Stream;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

/// The future that awaiting a [`Batch`] makes: [`Batch::recv_all`] without blocking.
///
/// ```
/// # #[procworker::worker] struct Math;
/// # #[procworker::worker] impl Math { pub fn new() -> Self { Self } pub fn halve(&self, n: u32) -> u32 { n / 2 } }
/// # futures_lite::future::block_on(async {
/// let math = MathProxy::new().start().await?;
/// let batch = procworker::Batch::from_iter([8, 6].map(|n| math.send().halve(n)));
/// assert_eq!(batch.await?, [4, 3]);
/// # Ok::<(), procworker::Error>(()) }).unwrap();
/// ```
#[must_use = "the calls run either way; await their replies"]
pub struct RecvAll<T> {
    batch: Batch<T>,
    values: Vec<(usize, T)>,
}

impl<T> IntoFuture for Batch<T> {
    type Output = Result<Vec<T>>;
    type IntoFuture = RecvAll<T>;

    fn into_future(self) -> RecvAll<T> {
        RecvAll { values: Vec::with_capacity(self.len()), batch: self }
    }
}

impl<T> Future for RecvAll<T> {
    type Output = Result<Vec<T>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        while let Some(reply) = ready!(self.batch.poll_next_of(Wanted::AllOrFirstFailure, context))
        {
            self.values.push((reply.slot, reply.result?));
        }
        Poll::Ready(Ok(in_slot_order(mem::take(&mut self.values))))
    }
}

// The values are only stored, never pinned.
impl<T> Unpin for RecvAll<T> {}

impl<T> fmt::Debug for RecvAll<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RecvAll").field(&self.batch).finish()
    }
}

impl<T> Stream for Batch<T> {
    type Item = Reply<T>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Reply<T>>> {
        self.poll_next_of(Wanted::Any, context)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len(), Some(self.len()))
    }
}
