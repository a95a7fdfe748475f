//! A channel whose ends are messages.

use super::end::End;
use super::inbox::Inbox;
use super::queue::{AUDIT, PacketQueue, WhenFull};
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::wait::{self, Await, SpinPolicy, Step, Wait};
use crate::wire::{Attachment, Codec, Message, Packet, ProxyMark, SpareFrame};
use futures_core::Stream;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use std::{any, fmt, iter};

/// Makes a channel like that of [`std::sync::mpsc`], whose ends can be sent to and from workers.
///
/// It is unbounded, each sender's values arrive in order, and a sender's death never leaves half a
/// value. A [`Spec`](crate::Spec) keeps its constructor's arguments for restarts, so an end that
/// is among them stays open for as long as the spec or a proxy of its worker lives.
///
/// # Errors
/// `Config` if no descriptors are left.
///
/// # Examples
/// ```
/// use procworker::{Sender, worker};
///
/// #[worker]
/// struct Trainer;
///
/// #[worker]
/// impl Trainer {
///     pub fn new() -> Self { Self }
///     pub fn train(&self, losses: Sender<f32>) {
///         for loss in [0.9, 0.5, 0.1] {
///             losses.send(loss).unwrap();
///         }
///     }
/// }
///
/// let trainer = TrainerProxy::new().spawn()?;
/// let (sender, losses) = procworker::channel()?;
/// let training = trainer.send().train(sender);
/// assert_eq!(losses.iter().collect::<Vec<_>>(), [0.9, 0.5, 0.1]);
/// training.recv()?;
/// # Ok::<(), procworker::Error>(())
/// ```
pub fn channel<T: Message>() -> Result<(Sender<T>, Receiver<T>)> {
    with_codec(Codec::Compact, None)
}

/// Like [`channel`], but it holds at most `bound` values, so that a slow receiver holds its senders back.
///
/// With a bound of zero, each [`send`](Sender::send) returns only once its value has been received.
/// It has the compact codec, as [`channel`] does.
///
/// # Errors
/// `Config` if no descriptors are left.
///
/// # Examples
/// ```
/// use procworker::ErrorKind;
///
/// let (sender, receiver) = procworker::sync_channel(1)?;
/// sender.send('a')?;
/// assert_eq!(sender.try_send(&'b').unwrap_err().kind(), ErrorKind::Busy);
/// assert_eq!(receiver.recv()?, 'a');
/// sender.try_send(&'b')?;
/// # Ok::<(), procworker::Error>(())
/// ```
pub fn sync_channel<T: Message>(bound: usize) -> Result<(Sender<T>, Receiver<T>)> {
    with_codec(Codec::Compact, Some(bound))
}

/// Like [`channel`], with the codec that untagged enums, `flatten` and the like need.
///
/// # Errors
/// `Config` if no descriptors are left.
///
/// # Examples
/// ```
/// let (sender, receiver) = procworker::self_describing_channel()?;
/// sender.send(serde_json::json!({"epoch": 3}))?;
/// assert_eq!(receiver.recv()?["epoch"], 3);
/// # Ok::<(), procworker::Error>(())
/// ```
pub fn self_describing_channel<T: Message>() -> Result<(Sender<T>, Receiver<T>)> {
    with_codec(Codec::SelfDescribing, None)
}

fn with_codec<T>(codec: Codec, bound: Option<usize>) -> Result<(Sender<T>, Receiver<T>)> {
    let [sending, receiving] = PacketQueue::pair(bound)?;
    let end = |queue| Arc::new(End::new::<T>(queue, codec));
    Ok((Sender::new(end(sending)), Receiver::new(end(receiving))))
}

/// The sending end of a [`channel`]. Clone it, or send it to several workers, for more senders.
///
/// ```
/// let (first, receiver) = procworker::channel()?;
/// let second = first.clone();
/// first.send(1)?;
/// second.send(2)?;
/// drop((first, second));
/// assert_eq!(receiver.into_iter().collect::<Vec<u8>>(), [1, 2]);
/// # Ok::<(), procworker::Error>(())
/// ```
pub struct Sender<T>(Arc<End>, PhantomData<fn(T) -> T>);

impl<T> Sender<T> {
    fn new(end: Arc<End>) -> Self {
        Self(end, PhantomData)
    }
}

impl<T: Message> Sender<T> {
    /// Sends a value. It waits for the receiver only while a [`sync_channel`] is full.
    ///
    /// Any channel counts as full while a few hundred values that hold a descriptor or a
    /// [`Func`](crate::Func) are unreceived, or while this user's channels together hold nearly as
    /// many descriptors as `ulimit -n` allows. The kernel keeps no more of those.
    ///
    /// # Errors
    /// `Stopped` if the receiver is gone. `Codec` or `TooLarge` (past 1 GiB) if the value cannot
    /// be encoded. `Config` if others leave no room for its descriptors for 5 s. `Protocol` if a stray
    /// write has damaged the channel, whose values are then lost.
    ///
    /// A send within 50 µs of the last receiver's death may still succeed.
    pub fn send(&self, value: T) -> Result<()> {
        self.push(&value, WhenFull::Wait)
    }

    /// Sends a value if there is room for it now. Under a bound of zero, a receiver must be waiting.
    /// If that receiver stops waiting just then, the value stays for the next.
    ///
    /// It borrows the value, so that you still have that if there is no room. [`sync_channel`] has an example.
    ///
    /// # Errors
    /// `Busy` where [`Sender::send`] would wait, or as for that.
    pub fn try_send(&self, value: &T) -> Result<()> {
        self.push(value, WhenFull::Fail)
    }

    #[inline]
    fn push(&self, value: &T, when_full: WhenFull) -> Result<()> {
        let mut spare = SpareFrame::take();
        self.0.encode(value, &mut spare.packet)?;
        if spare.packet.attachments().iter().any(Attachment::is_of::<ProxyMark>) {
            let cause = "a proxy cannot go through a channel; pass it as an argument or a result";
            return Err(Error::new(ErrorKind::Codec, cause));
        }
        self.0.queue.push(&spare.packet, when_full)
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self::new(Arc::clone(&self.0))
    }
}

/// The receiving end of a [`channel`].
///
/// If it is sent to several workers, each value goes to one of them.
///
/// ```
/// use procworker::ErrorKind;
///
/// let (sender, receiver) = procworker::channel()?;
/// assert_eq!(receiver.try_recv().unwrap_err().kind(), ErrorKind::Timeout);
/// sender.send('a')?;
/// drop(sender);
/// assert_eq!(receiver.recv()?, 'a');
/// assert_eq!(receiver.recv().unwrap_err().kind(), ErrorKind::Stopped);
/// # Ok::<(), procworker::Error>(())
/// ```
///
/// It is also a [`Stream`], which ends once every sender is gone. That works on any executor, and
/// takes no thread.
///
/// ```
/// use futures_lite::{StreamExt, future::block_on};
///
/// let (sender, mut receiver) = procworker::channel()?;
/// std::thread::spawn(move || sender.send(7));
/// assert_eq!(block_on(receiver.next()).transpose()?, Some(7));
/// assert!(block_on(receiver.next()).is_none());
/// # Ok::<(), procworker::Error>(())
/// ```
pub struct Receiver<T> {
    end: Arc<End>,
    /// It is made when the receiver is first waited for without blocking.
    inbox: Option<Box<Inbox>>,
    values: PhantomData<fn(T) -> T>,
}

impl<T> Receiver<T> {
    fn new(end: Arc<End>) -> Self {
        Self { end, inbox: None, values: PhantomData }
    }

    /// The way to wait for a value without blocking.
    pub(crate) fn inbox(&mut self) -> Result<&mut Inbox> {
        let Self { end, inbox, .. } = self;
        Ok(match inbox {
            Some(inbox) => inbox,
            None => inbox.insert(Inbox::new(end.queue.duplicate()?)?.into()),
        })
    }
}

impl<T: Message> Receiver<T> {
    /// Waits for the next value.
    ///
    /// # Errors
    /// `Stopped` once every sender is gone and every value is taken. `Codec` if this value cannot
    /// be decoded; the next one may be.
    pub fn recv(&self) -> Result<T> {
        self.recv_timeout(Duration::MAX)
    }

    /// Like [`Receiver::recv`], but waits for at most `limit`.
    ///
    /// # Errors
    /// `Timeout`, or as for [`Receiver::recv`].
    pub fn recv_timeout(&self, limit: Duration) -> Result<T> {
        let mut spare = SpareFrame::take();
        if self.end.queue.pop(&mut spare.packet, limit)? {
            return self.end.decode(&mut spare.packet);
        }
        Err(Error::new(ErrorKind::Timeout, format!("the channel was still empty after {limit:?}")))
    }

    /// Takes a value that is already there.
    ///
    /// # Errors
    /// `Timeout` if there is none, or as for [`Receiver::recv`].
    pub fn try_recv(&self) -> Result<T> {
        self.recv_timeout(Duration::ZERO)
    }

    /// Waits for each value, until every sender is gone.
    ///
    /// # Panics
    /// The iterator panics on a value that cannot be decoded, which it could otherwise only lose in
    /// silence. [`Receiver::recv`] returns that as an error.
    pub fn iter(&self) -> Iter<'_, T> {
        Iter(self)
    }

    /// The values that are already there.
    ///
    /// # Panics
    /// As for [`Receiver::iter`].
    ///
    /// # Examples
    /// ```
    /// let (sender, receiver) = procworker::channel()?;
    /// (1..=3).try_for_each(|n| sender.send(n))?;
    /// assert_eq!(receiver.try_iter().sum::<u32>(), 6);
    /// # Ok::<(), procworker::Error>(())
    /// ```
    pub fn try_iter(&self) -> impl Iterator<Item = T> {
        iter::from_fn(|| self.next_within(Duration::ZERO))
    }

    fn next_within(&self, limit: Duration) -> Option<T> {
        match self.recv_timeout(limit) {
            Ok(value) => Some(value),
            Err(error) => match error.kind() {
                ErrorKind::Stopped | ErrorKind::Timeout => None,
                // Another process's stray write is no reason to crash this one.
                ErrorKind::Protocol => {
                    log::error!("{error}");
                    None
                }
                _ => panic!("a channel lost a value: {error}"),
            },
        }
    }
}

impl<T: Message> Stream for Receiver<T> {
    type Item = Result<T>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        let receiver = self.get_mut();
        let packet = &mut SpareFrame::take().packet;
        let mut next = Next { inbox: receiver.inbox()?, packet };
        let polled = wait::poll(&mut next, SpinPolicy::ADAPTIVE, context);
        polled.map(|popped| match popped {
            Ok(()) => Some(receiver.end.decode(packet)),
            Err(error) if error.kind() == ErrorKind::Stopped => None,
            Err(error) => Some(Err(error)),
        })
    }
}

/// A future's wait for the next packet.
struct Next<'a> {
    inbox: &'a mut Inbox,
    packet: &'a mut Packet,
}

impl Wait for Next<'_> {
    type Output = Result<()>;

    fn look(&mut self) -> Step<Result<()>> {
        match self.inbox.try_pop(self.packet) {
            Ok(false) => Step::Idle,
            Ok(true) => Step::Done(Ok(())),
            Err(error) => Step::Done(Err(error)),
        }
    }

    fn sleep(&mut self, _: Deadline) -> Step<Result<()>> {
        unreachable!("a poll never sleeps")
    }
}

impl Await for Next<'_> {
    fn is_settled(&self) -> bool {
        false
    }

    fn register(&mut self, waker: &Waker) {
        if self.inbox.subscribe(waker) {
            waker.wake_by_ref();
        } else {
            self.inbox.wake_by(Deadline::after(AUDIT));
        }
    }
}

/// The values of a borrowed [`Receiver`]. [`Receiver::iter`] gives it, and says how it waits.
///
/// ```
/// let (sender, receiver) = procworker::channel()?;
/// sender.send(7)?;
/// assert_eq!((&receiver).into_iter().next(), Some(7));
/// # Ok::<(), procworker::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "iterators are lazy"]
pub struct Iter<'a, T>(&'a Receiver<T>);

impl<T: Message> Iterator for Iter<'_, T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        self.0.next_within(Duration::MAX)
    }
}

impl<'a, T: Message> IntoIterator for &'a Receiver<T> {
    type Item = T;
    type IntoIter = Iter<'a, T>;

    fn into_iter(self) -> Iter<'a, T> {
        Iter(self)
    }
}

/// What a loop over an owned [`Receiver`] uses. It waits and panics as [`Receiver::iter`] does.
///
/// ```
/// let (sender, receiver) = procworker::channel()?;
/// sender.send(7)?;
/// assert_eq!(receiver.into_iter().next(), Some(7));
/// assert!(sender.send(8).is_err());
/// # Ok::<(), procworker::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "iterators are lazy"]
pub struct IntoIter<T>(Receiver<T>);

impl<T: Message> Iterator for IntoIter<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        self.0.next_within(Duration::MAX)
    }
}

impl<T: Message> IntoIterator for Receiver<T> {
    type Item = T;
    type IntoIter = IntoIter<T>;

    fn into_iter(self) -> IntoIter<T> {
        IntoIter(self)
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sender<{}>", any::type_name::<T>())
    }
}

impl<T> Serialize for Sender<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        End::serialize(&self.0, serializer)
    }
}

impl<'de, T> Deserialize<'de> for Sender<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let end = End::deserialize(deserializer)?.into_sender::<T>();
        Ok(Self::new(end.into()))
    }
}

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Receiver<{}>", any::type_name::<T>())
    }
}

impl<T> Serialize for Receiver<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.end.see_receiver_off();
        End::serialize(&self.end, serializer)
    }
}

impl<'de, T> Deserialize<'de> for Receiver<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let end = End::deserialize(deserializer)?.into_receiver::<T>();
        Ok(Self::new(end.map_err(|error| de::Error::custom(error.cause()))?.into()))
    }
}
