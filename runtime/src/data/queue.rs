//! A queue of packets between any number of processes.
//!
//! The packets are in a [`Log`]. The system does only what memory cannot: it wakes a receiver that
//! sleeps, tells when one side is gone, and carries attachments.
#![allow(unsafe_code)]

use super::bound::Counts;
use super::cannot;
use super::log::{Apart, Log, Popped};
use super::mutex::{Effort, Locked, ProcessMutex, RECHECK, contend};
use super::resource::Identified;
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{self, Control, OUT_OF_RESOURCES, QuotaWait, Resource, SharedMemory, Stream};
use crate::wait::Signal;
use crate::wire::{Attaches, Attachment, Cargo, Packet, portable_kind_of};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU16, AtomicU64, fence};
use std::sync::{Arc, Weak};
use std::time::Duration;

/// The sending or the receiving end. Any number of processes may have either.
#[derive(Serialize, Deserialize)]
pub(crate) struct PacketQueue {
    /// Senders write to it to wake a receiver. It is declared before `log`, so that it is closed by the time
    /// that the drop of `log` wakes the senders.
    pub(super) stream: Identified<Stream>,
    /// Carries a numbered *bundle* with the attachments of each packet that has any.
    bundles: Identified<Control>,
    log: View,
    bound: Option<usize>,
    #[serde(skip)]
    receiver_seen: ReceiverSeen,
}

/// What a sender does if the queue has no room.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WhenFull {
    Wait,
    /// It fails with `Busy`.
    Fail,
}

/// When a sender last asked the system for a receiver, and found one.
#[derive(Default)]
struct ReceiverSeen {
    ticks: AtomicU64,
    /// The value of [`Header::drops`] at that time.
    drops: AtomicU64,
}

/// An end that is open only for as long as something else in this process, such as a packet, has it.
pub(crate) struct WeakQueue {
    stream: Identified<Weak<Resource>>,
    bundles: Identified<Weak<Resource>>,
    log: Weak<Log<Header>>,
    bound: Option<usize>,
}

/// One end's hold on the log.
struct View(Arc<Log<Header>>);

/// Any bytes are valid, and zeroes are the starting state.
#[repr(C)]
struct Header {
    /// These admit one sender and one receiver to the log.
    sending: Apart<ProcessMutex>,
    receiving: Apart<ProcessMutex>,
    /// Its holder sleeps on the stream, where it also learns of the senders' end. Other receivers
    /// sleep on the mutex's signal.
    watching: Apart<ProcessMutex>,
    /// Held while a receiver takes the bytes that have woken it.
    draining: ProcessMutex,
    /// Not zero if the next sender is to wake the receivers. Each subscription changes it.
    subscription: AtomicU64,
    /// Not zero once a channel's values have to describe themselves, for a receiver of another build.
    describes: AtomicU16,
    /// How many ends have been dropped, in any process.
    drops: AtomicU64,
    /// The numbers of the latest bundle that was begun, that was sent, and that was taken.
    begun_bundle: AtomicU16,
    sent_bundle: AtomicU16,
    taken_bundle: AtomicU16,
    counts: Apart<Counts>,
    /// Senders sleep on it while the bound or the system leaves no room.
    room: Signal,
}

pub(super) const MAX_PACKET: usize = 1 << 30;
/// How long past its deadline a sender or a receiver may wait for another, before it takes that one
/// as frozen.
const MIN_LOCK_WAIT: Duration = Duration::from_millis(100);
/// For how many ticks a sender may miss that the last receiver has died.
const TRUST: u64 = 50_000;
/// How often a sleeping receiver looks by itself, in case a stray write has undone its
/// subscription, or the receiver that was watching has died.
pub(crate) const AUDIT: Duration = Duration::from_secs(1);

impl PacketQueue {
    /// The sending and the receiving end of a queue that holds at most `bound` packets.
    pub(crate) fn pair(bound: Option<usize>) -> Result<[Self; 2]> {
        let make = || {
            let [one, other] = Stream::pair()?;
            let [first, second] = Control::pair()?;
            let sockets = [(one, first), (other, second)]
                .map(|(stream, bundles)| (Identified::new(stream), Identified::new(bundles)));
            Self::over(sockets, bound)
        };
        make().map_err(|error| cannot("make a channel", error))
    }

    /// Given the ends of a queue, the sending and the receiving end of one that goes the other way.
    /// It uses the same sockets.
    pub(crate) fn reverse([sending, receiving]: &[Self; 2]) -> Result<[Self; 2]> {
        let sockets = [receiving, sending].map(|end| (end.stream.share(), end.bundles.share()));
        Self::over(sockets, None).map_err(|error| cannot("make a channel", error))
    }

    fn over(
        sockets: [(Identified<Stream>, Identified<Control>); 2],
        bound: Option<usize>,
    ) -> io::Result<[Self; 2]> {
        // SAFETY: a header holds only atomics.
        let log = Arc::new(unsafe { Log::create() }?);
        Ok(sockets.map(|(stream, bundles)| Self::new(stream, bundles, log.clone(), bound)))
    }

    fn new(
        stream: Identified<Stream>,
        bundles: Identified<Control>,
        log: Arc<Log<Header>>,
        bound: Option<usize>,
    ) -> Self {
        Self { stream, bundles, log: View(log), bound, receiver_seen: ReceiverSeen::default() }
    }

    /// The same end, which an [`Inbox`](super::Inbox) can have for itself.
    pub(super) fn duplicate(&self) -> Result<Self> {
        let stream =
            self.stream.duplicate().map_err(|error| cannot("wait for a channel", error))?;
        Ok(Self::new(stream, self.bundles.share(), self.log.0.clone(), self.bound))
    }

    pub(crate) fn downgrade(&self) -> WeakQueue {
        WeakQueue {
            stream: self.stream.downgrade(),
            bundles: self.bundles.downgrade(),
            log: Arc::downgrade(&self.log.0),
            bound: self.bound,
        }
    }

    /// The same end once more.
    pub(crate) fn share(&self) -> Self {
        self.downgrade().upgrade().expect("this keeps it open")
    }

    /// Appends a packet that has no blobs.
    #[inline]
    pub(crate) fn push(&self, packet: &Packet, when_full: WhenFull) -> Result<()> {
        if !self.has_receiver() {
            return Err(no_receiver());
        } else if self.bound.is_some() || !packet.attachments().is_empty() {
            return self.push_when_room(packet, when_full);
        }
        let turn = self.turn_to_send(when_full).ok_or_else(full)?;
        self.append(0, packet)?;
        // The end of the turn is the fence that pairs with the one in `subscribe`.
        drop(turn);
        self.announce();
        Ok(())
    }

    /// A sender that may not wait for room does not wait for a frozen sender either.
    #[inline]
    fn turn_to_send(&self, when_full: WhenFull) -> Option<Locked<'_>> {
        self.log.0.header().sending.0.lock(|| match when_full {
            WhenFull::Wait => Deadline::Never,
            WhenFull::Fail => Deadline::after(MIN_LOCK_WAIT),
        })
    }

    #[inline]
    fn append(&self, bundle: u16, packet: &Packet) -> Result<()> {
        self.log.0.push(bundle, &packet.bytes).map_err(|error| failed("send on a channel", error))
    }

    /// Wakes the receivers, if any has subscribed.
    #[inline]
    fn announce(&self) {
        let header = self.log.0.header();
        let subscription = header.subscription.load(Relaxed);
        if subscription != 0 {
            self.wake_receivers();
            // The subscription is cleared last, so that if this sender is killed the next one wakes them.
            let _ = header.subscription.compare_exchange(subscription, 0, SeqCst, Relaxed);
        }
    }

    /// Wakes the receivers even if a stray write has undone their subscription.
    pub(crate) fn wake_receivers(&self) {
        self.stream.send(&[0]);
        self.log.0.header().watching.0.released.notify_all();
    }

    #[inline]
    fn has_receiver(&self) -> bool {
        // To ask the system costs a call, so its answer holds for a while, or until an end is dropped.
        let seen = &self.receiver_seen;
        let now = sys::ticks();
        let drops = self.log.0.header().drops.load(SeqCst);
        if now.wrapping_sub(seen.ticks.load(Relaxed)) < TRUST && drops == seen.drops.load(SeqCst) {
            return true;
        } else if self.stream.is_closed() {
            return false;
        }
        seen.ticks.store(now, Relaxed);
        seen.drops.store(drops, SeqCst);
        true
    }

    /// Other senders may go first while this one waits.
    #[inline(never)]
    fn push_when_room(&self, packet: &Packet, when_full: WhenFull) -> Result<()> {
        let Header { counts: Apart(counts), room, .. } = self.log.0.header();
        let may_wait = when_full == WhenFull::Wait;
        let is_rendezvous = self.bound == Some(0);
        let mut quota = QuotaWait::default();
        let mut attempt = |effort| {
            let _turn = self.turn_to_send(when_full)?;
            let has_room = self.bound.is_none_or(|bound| counts.has_room(bound, self.is_empty()))
                && (may_wait || !is_rendezvous || counts.has_waiting());
            if !has_room {
                return self.has_lost_receiver(effort).then(|| Err(no_receiver()));
            }
            let appended = if packet.attachments().is_empty() {
                self.append(0, packet)
            } else {
                self.append_with_bundle(packet, &mut quota)?
            };
            Some(appended.map(|()| counts.count_sent()))
        };
        let pushed = match when_full {
            WhenFull::Wait => contend(room, Deadline::Never, RECHECK, attempt),
            WhenFull::Fail => attempt(Effort::Thorough),
        };
        let number = pushed.ok_or_else(full)??;
        self.announce();
        if is_rendezvous && may_wait { self.wait_until_taken(number) } else { Ok(()) }
    }

    /// Waits until a receiver has taken the packet with this `number`.
    fn wait_until_taken(&self, number: u64) -> Result<()> {
        let Header { counts: Apart(counts), room, .. } = self.log.0.header();
        let is_taken = || counts.is_taken(number) || self.is_empty();
        let look = |effort| {
            if is_taken() {
                Some(Ok(()))
            } else if self.has_lost_receiver(effort) {
                // The receiver may have taken the packet and gone since the first look.
                Some(if is_taken() { Ok(()) } else { Err(no_receiver()) })
            } else {
                None
            }
        };
        contend(room, Deadline::Never, RECHECK, look).expect("no deadline")
    }

    /// Only a thorough look can tell, since it takes a system call.
    fn has_lost_receiver(&self, effort: Effort) -> bool {
        effort == Effort::Thorough && self.is_closed()
    }

    /// For the sender whose turn it is. `None` if the system may soon have room for the bundle.
    fn append_with_bundle(&self, packet: &Packet, quota: &mut QuotaWait) -> Option<Result<()>> {
        let Header { begun_bundle, sent_bundle, taken_bundle, .. } = self.log.0.header();
        // Zero stands for no bundle.
        let number = begun_bundle.load(Relaxed).wrapping_add(1).max(1);
        let before = begun_bundle.swap(number, Relaxed);
        let (bytes, resources) = Attachment::pack(&number.to_le_bytes(), packet.attachments());
        // Waiting is sure to help only while the receiver has earlier bundles of ours to take.
        let has_backlog = sent_bundle.load(SeqCst) != taken_bundle.load(SeqCst);
        let sent = self.bundles.send_sparingly(&bytes, &resources, has_backlog);
        let may_wait = has_backlog || quota.should_retry(&sent);
        let Err(error) = sent else {
            let appended = self.append(number, packet);
            sent_bundle.store(number, SeqCst);
            return Some(appended);
        };
        begun_bundle.store(before, Relaxed);
        if error.kind() == io::ErrorKind::BrokenPipe || self.is_closed() {
            return Some(Err(no_receiver()));
        }
        if may_wait && sys::is_congestion(&error) {
            return None;
        }
        Some(Err(cannot("send on a channel", error)))
    }

    /// Overwrites `packet` with the next one. False if `limit` passes first.
    #[inline]
    pub(super) fn pop(&self, packet: &mut Packet, limit: Duration) -> Result<bool> {
        let receiving = &self.log.0.header().receiving.0;
        if self.try_pop(packet, || receiving.try_lock(Effort::Quick))? {
            return Ok(true);
        }
        self.wait_and_pop(packet, Deadline::after(limit))
    }

    #[inline(never)]
    fn wait_and_pop(&self, packet: &mut Packet, deadline: Deadline) -> Result<bool> {
        let Header { receiving: Apart(receiving), watching: Apart(watching), .. } =
            self.log.0.header();
        let turn_due = deadline.max(Deadline::after(MIN_LOCK_WAIT));
        let mut look = || {
            let popped = self.try_pop(packet, || receiving.lock(|| turn_due));
            popped.map(|popped| popped.then_some(())).transpose()
        };
        let is_waiting = !deadline.has_passed();
        if is_waiting {
            self.begin_wait();
        }
        let outcome = contend(&watching.released, deadline, AUDIT, |effort| {
            if effort == Effort::Quick {
                return look();
            }
            // One receiver watches the stream. To replace a dead one is of use only to one that will sleep.
            let effort = if deadline.has_passed() { Effort::Quick } else { Effort::Thorough };
            let watch = watching.try_lock(effort);
            loop {
                let may_sleep = !deadline.has_passed();
                if watch.is_some() && may_sleep {
                    self.empty_stream(RECHECK);
                }
                // This is asked before the look, so that every packet is taken before the end is reported.
                let is_closed = self.is_closed();
                if may_sleep {
                    self.subscribe();
                }
                if let found @ Some(_) = look() {
                    return found;
                } else if is_closed && self.is_empty() {
                    return Some(Err(no_sender()));
                } else if watch.is_none() || deadline.has_passed() {
                    return None;
                }
                self.stream.wait(deadline.left().unwrap_or(AUDIT).min(AUDIT));
            }
        });
        if is_waiting {
            self.end_wait();
        }
        Ok(outcome.transpose()?.is_some())
    }

    /// As [`Self::pop`], but it waits neither for a packet nor for another receiver.
    pub(super) fn pop_now(&self, packet: &mut Packet) -> Result<bool> {
        self.try_pop(packet, || self.log.0.header().receiving.0.try_lock(Effort::Thorough))
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.log.0.is_empty()
    }

    /// Has each sender of a channel describe its values from now on.
    pub(super) fn ask_for_descriptions(&self) {
        self.log.0.header().describes.store(1, SeqCst);
    }

    #[inline]
    pub(super) fn wants_descriptions(&self) -> bool {
        self.log.0.header().describes.load(SeqCst) != 0
    }

    /// Whether no process has the other end any more.
    pub(crate) fn is_closed(&self) -> bool {
        self.stream.is_closed()
    }

    /// Counts a receiver that begins to wait. A sender needs that count only under a bound of zero.
    pub(super) fn begin_wait(&self) {
        if self.bound == Some(0) {
            self.log.0.header().counts.0.begin_wait();
        }
    }

    /// Undoes [`Self::begin_wait`].
    pub(super) fn end_wait(&self) {
        if self.bound == Some(0) {
            self.log.0.header().counts.0.end_wait();
        }
    }

    /// Takes the bytes that have woken a receiver, so that it can sleep again. False if there is a packet,
    /// or if another receiver takes longer than `patience` to do the same.
    ///
    /// Those bytes are to wake every receiver, and some may not have looked yet. So a byte is taken only if
    /// it was there before a subscription that found no packet. Any later packet sends another.
    pub(super) fn empty_stream(&self, patience: Duration) -> bool {
        let draining = &self.log.0.header().draining;
        let Some(_turn) = draining.lock(|| Deadline::after(patience)) else { return false };
        let mut bytes = [0; 64];
        while let Some(waiting @ 1..) = self.stream.peek(&mut bytes) {
            if self.subscribe() {
                return false;
            }
            self.stream.receive(&mut bytes[..waiting]);
        }
        true
    }

    /// Has the receivers woken after the next packet. True if there is a packet already.
    pub(super) fn subscribe(&self) -> bool {
        let subscription = &self.log.0.header().subscription;
        // Each subscription has a new value, so a sender that is still serving the last cannot clear this one.
        subscription.store(sys::clock().max(subscription.load(Relaxed).wrapping_add(1)), Relaxed);
        fence(SeqCst);
        !self.log.0.is_empty()
    }

    /// Takes the packet at the head, if there is one. It is gone even if it is too large for this process.
    #[inline]
    fn try_pop<T>(&self, packet: &mut Packet, lock: impl FnOnce() -> Option<T>) -> Result<bool> {
        let log = &self.log.0;
        if log.is_empty() {
            return Ok(false);
        }
        let Some(_turn) = lock() else { return Ok(false) };
        if self.bound.is_some() {
            // Another receiver may have been first. A packet that came after this look would go uncounted,
            // so an empty log must not be popped.
            if log.is_empty() {
                return Ok(false);
            }
            log.header().counts.0.count_taken();
        }
        let popped = log.pop(&mut packet.bytes);
        if self.bound.is_some() {
            log.header().room.notify_all();
        }
        let failed = |error| failed("receive from a channel", error);
        let Some(Popped { tag, is_whole }) = popped.map_err(failed)? else { return Ok(false) };
        if tag != 0 {
            // The attachments of a lost packet are taken too, since someone may wait for them to be closed.
            let attachments = self.receive_bundle(tag)?;
            packet.extras_mut().attachments = if is_whole { attachments } else { Vec::new() };
        }
        if is_whole { Ok(true) } else { Err(failed(io::ErrorKind::OutOfMemory.into())) }
    }

    #[inline(never)]
    fn receive_bundle(&self, number: u16) -> Result<Vec<Attachment>> {
        let Header { taken_bundle, room, .. } = self.log.0.header();
        let mut bytes = vec![0; size_of::<u16>() + Attachment::MAX_PACKED];
        loop {
            let bundle = self.bundles.receive(&mut bytes).ok();
            let bundle = bundle.filter(|bundle| bundle.len > 0).ok_or_else(damaged)?;
            // Earlier bundles were left by a sender or a receiver that died half way.
            if let Some(labels) = bytes[..bundle.len].strip_prefix(&number.to_le_bytes()) {
                taken_bundle.store(number, SeqCst);
                room.notify_all();
                let cause =
                    || format!("there is no room for what a value holds: {OUT_OF_RESOURCES}");
                return Attachment::unpack(labels, bundle.resources)
                    .ok_or_else(|| Error::new(ErrorKind::Codec, cause()));
            }
        }
    }
}

impl WeakQueue {
    pub(crate) fn upgrade(&self) -> Option<PacketQueue> {
        let stream = self.stream.upgrade()?;
        let bundles = self.bundles.upgrade()?;
        Some(PacketQueue::new(stream, bundles, self.log.upgrade()?, self.bound))
    }
}

impl Drop for View {
    fn drop(&mut self) {
        self.0.header().drops.fetch_add(1, SeqCst);
        self.0.header().room.notify_all();
    }
}

impl Attaches for View {
    fn kind() -> u64 {
        portable_kind_of::<()>("View")
    }
}

impl Serialize for View {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let SharedMemory { id, resource } = self.0.memory.clone();
        Attachment::attach::<Self, S>([id, 0], Cargo::Resource(resource), to)
    }
}

impl<'de> Deserialize<'de> for View {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let ([id, _], resource) = Attachment::claim_resource::<Self, D>(from)?;
        // SAFETY: only a `View` attaches this kind, and a header holds only atomics.
        let log = unsafe { Log::open(SharedMemory { id, resource }) };
        Ok(Self(log.map_err(|error| de::Error::custom(cannot("map a channel", error)))?.into()))
    }
}

#[cold]
fn full() -> Error {
    Error::new(ErrorKind::Busy, "the channel is full")
}

#[cold]
fn no_receiver() -> Error {
    Error::new(ErrorKind::Stopped, "the channel's receiver is gone")
}

#[cold]
pub(super) fn no_sender() -> Error {
    Error::new(ErrorKind::Stopped, "all the channel's senders are gone")
}

#[cold]
fn failed(what: &str, error: io::Error) -> Error {
    if error.kind() == io::ErrorKind::InvalidData { damaged() } else { cannot(what, error) }
}

fn damaged() -> Error {
    Error::new(ErrorKind::Protocol, "a channel's memory was overwritten, and messages are lost")
}
