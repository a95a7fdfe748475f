//! An unbounded queue of packets between any number of processes.
//!
//! The packets are in a [`Log`]. The system does only what memory cannot: it wakes a receiver that
//! sleeps, tells when one side is gone, and carries attachments.
#![allow(unsafe_code)]

use super::cannot;
use super::log::{Apart, Log};
use super::mutex::{ProcessMutex, RECHECK, contend};
use super::resource::Identified;
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{self, Control, Notifier, OUT_OF_RESOURCES, QuotaWait, SharedMemory, Stream};
use crate::wait::Signal;
use crate::wire::{Attachment, Cargo, Packet};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU16, AtomicU64, fence};
use std::time::Duration;

/// The sending or the receiving end. Any number of processes may have either.
#[derive(Serialize, Deserialize)]
pub(super) struct PacketQueue {
    /// Senders write to it to wake a receiver. It is closed before `log` tells of the drop.
    stream: Identified<Stream>,
    /// Carries a numbered *bundle* with the attachments of each packet that has any.
    bundles: Identified<Control>,
    log: View,
    /// For a sender: the ticks and the count of drops when it last found a receiver to be there.
    #[serde(skip)]
    trusted: (AtomicU64, AtomicU64),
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
    /// Not zero if the next sender is to wake the receivers. Each subscription changes it.
    subscription: AtomicU64,
    /// How many ends have been dropped, in any process.
    drops: AtomicU64,
    /// The numbers of the latest bundle that was begun, that was sent, and that was taken.
    begun_bundle: AtomicU16,
    sent_bundle: AtomicU16,
    taken_bundle: AtomicU16,
    room_for_bundles: Signal,
}

pub(super) const MAX_PACKET: usize = 1 << 30;
/// How long past its deadline a receiver may wait for another, before it takes that one as frozen.
const MIN_LOCK_WAIT: Duration = Duration::from_millis(100);
/// For how many ticks a sender may miss that the last receiver has died.
const TRUST: u64 = 50_000;
/// How often a sleeping receiver looks by itself, in case a stray write has undone its
/// subscription, or the receiver that was watching has died.
pub(crate) const AUDIT: Duration = Duration::from_secs(1);

impl PacketQueue {
    pub(super) fn pair() -> io::Result<[Self; 2]> {
        // SAFETY: a header holds only atomics.
        let log = Arc::new(unsafe { Log::create() }?);
        let ([one, other], [first, second]) = (Stream::pair()?, Control::pair()?);
        Ok([(one, first), (other, second)].map(|(stream, bundles)| Self {
            stream: Identified::new(stream),
            bundles: Identified::new(bundles),
            log: View(log.clone()),
            trusted: Default::default(),
        }))
    }

    /// Appends a packet that has no blobs.
    #[inline]
    pub(super) fn push(&self, packet: &Packet) -> Result<()> {
        let (log, header) = (&self.log.0, self.log.0.header());
        if !self.has_receiver() {
            return Err(no_receiver());
        }
        if packet.attachments().is_empty() {
            let _turn = header.sending.0.lock(|| Deadline::Never);
            log.push(0, &packet.bytes).map_err(|error| failed("send on a channel", error))?;
        } else {
            self.push_with_bundle(packet)?;
        }
        // The end of the turn was the fence that pairs with the one in `subscribe`.
        let subscription = header.subscription.load(Relaxed);
        if subscription != 0 {
            self.stream.send(&[0]);
            header.watching.0.released.notify_all();
            // Only now, so that if this sender is killed the next one wakes them.
            let _ = header.subscription.compare_exchange(subscription, 0, SeqCst, Relaxed);
        }
        Ok(())
    }

    #[inline]
    fn has_receiver(&self) -> bool {
        let (checked, known_drops) = &self.trusted;
        let (now, drops) = (sys::ticks(), self.log.0.header().drops.load(SeqCst));
        if now.wrapping_sub(checked.load(Relaxed)) < TRUST && drops == known_drops.load(SeqCst) {
            return true;
        } else if self.stream.is_closed() {
            return false;
        }
        checked.store(now, Relaxed);
        known_drops.store(drops, SeqCst);
        true
    }

    /// Blocks while the system has no room for the bundle. Other senders may go first meanwhile.
    #[inline(never)]
    fn push_with_bundle(&self, packet: &Packet) -> Result<()> {
        let (log, header) = (&self.log.0, self.log.0.header());
        let (mut bytes, resources) = Attachment::pack(&[0; 2], packet.attachments());
        let mut quota = QuotaWait::default();
        let mut push = || {
            let _turn = header.sending.0.lock(|| Deadline::Never);
            // Zero stands for no bundle.
            let number = header.begun_bundle.load(Relaxed).wrapping_add(1).max(1);
            let before = header.begun_bundle.swap(number, Relaxed);
            bytes[..2].copy_from_slice(&number.to_le_bytes());
            // Waiting is sure to help only while the receiver has earlier bundles of ours to take.
            let has_backlog = header.sent_bundle.load(SeqCst) != header.taken_bundle.load(SeqCst);
            let sent = self.bundles.send_sparingly(&bytes, &resources, has_backlog);
            let may_wait = has_backlog || quota.should_retry(&sent);
            let Err(error) = sent else {
                let pushed = log.push(number, &packet.bytes);
                header.sent_bundle.store(number, SeqCst);
                return Some(pushed.map_err(|error| failed("send on a channel", error)));
            };
            header.begun_bundle.store(before, Relaxed);
            if error.kind() == io::ErrorKind::BrokenPipe || self.stream.is_closed() {
                return Some(Err(no_receiver()));
            }
            (!may_wait || !sys::is_congestion(&error))
                .then(|| Err(cannot("send on a channel", error)))
        };
        contend(&header.room_for_bundles, Deadline::Never, RECHECK, |_| push())
            .expect("no deadline")
    }

    /// Overwrites `packet` with the next one. False if `limit` passes first.
    #[inline]
    pub(super) fn pop(&self, packet: &mut Packet, limit: Duration) -> Result<bool> {
        let receiving = &self.log.0.header().receiving.0;
        if self.try_pop(packet, || receiving.try_lock(false))? {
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
        let outcome = contend(&watching.released, deadline, AUDIT, |is_slow| {
            if !is_slow {
                return look();
            }
            let watch = watching.try_lock(!deadline.has_passed());
            loop {
                watch.iter().for_each(|_| self.empty_stream());
                // In this order, so that all that the senders left is taken before their end is told.
                let is_closed = self.stream.is_closed();
                if !deadline.has_passed() {
                    self.subscribe();
                }
                if let found @ Some(_) = look() {
                    return found;
                } else if is_closed && self.log.0.is_empty() {
                    let cause = "all the channel's senders are gone";
                    return Some(Err(Error::new(ErrorKind::Stopped, cause)));
                } else if watch.is_none() || deadline.has_passed() {
                    return None;
                }
                self.stream.wait(deadline.left().unwrap_or(AUDIT).min(AUDIT));
            }
        });
        Ok(outcome.transpose()?.is_some())
    }

    /// Takes the bytes that have woken a receiver. Only the one that waits on the stream may.
    pub(super) fn empty_stream(&self) {
        while self.stream.receive(&mut [0; 64]).is_some_and(|len| len > 0) {}
    }

    /// Has the receivers woken after the next packet. True if there is a packet already.
    pub(super) fn subscribe(&self) -> bool {
        let subscription = &self.log.0.header().subscription;
        // A sender that is still at the last one must not take this one for it.
        subscription.store(sys::clock().max(subscription.load(Relaxed).wrapping_add(1)), Relaxed);
        fence(SeqCst);
        !self.log.0.is_empty()
    }

    /// Tells `notifier` of the first packet after each [`Self::subscribe`].
    pub(super) fn watch(&self, notifier: &Notifier) -> io::Result<()> {
        self.stream.watch(notifier)
    }

    /// Takes the packet at the head, if there is one. It is gone even if it is too large for this process.
    #[inline]
    fn try_pop<T>(&self, packet: &mut Packet, lock: impl FnOnce() -> Option<T>) -> Result<bool> {
        let log = &self.log.0;
        let Some(_turn) = (!log.is_empty()).then(lock).flatten() else { return Ok(false) };
        match log.pop(&mut packet.bytes).map_err(|error| failed("receive from a channel", error))? {
            None => return Ok(false),
            Some(0) => {}
            Some(bundle) => packet.extras_mut().attachments = self.receive_bundle(bundle)?,
        }
        Ok(true)
    }

    #[inline(never)]
    fn receive_bundle(&self, number: u16) -> Result<Vec<Attachment>> {
        let Header { taken_bundle, room_for_bundles, .. } = self.log.0.header();
        let mut bytes = vec![0; size_of::<u16>() + Attachment::MAX_PACKED];
        loop {
            let bundle = self.bundles.receive(&mut bytes).ok();
            let bundle = bundle.filter(|bundle| bundle.len > 0).ok_or_else(damaged)?;
            // Earlier bundles were left by a sender or a receiver that died half way.
            if let Some(labels) = bytes[..bundle.len].strip_prefix(&number.to_le_bytes()) {
                taken_bundle.store(number, SeqCst);
                room_for_bundles.notify_all();
                let cause =
                    || format!("there is no room for what a value holds: {OUT_OF_RESOURCES}");
                return Attachment::unpack(labels, bundle.resources)
                    .ok_or_else(|| Error::new(ErrorKind::Codec, cause()));
            }
        }
    }
}

impl Drop for View {
    fn drop(&mut self) {
        self.0.header().drops.fetch_add(1, SeqCst);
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
fn no_receiver() -> Error {
    Error::new(ErrorKind::Stopped, "the channel's receiver is gone")
}

#[cold]
fn failed(what: &str, error: io::Error) -> Error {
    if error.kind() == io::ErrorKind::InvalidData { damaged() } else { cannot(what, error) }
}

fn damaged() -> Error {
    Error::new(ErrorKind::Protocol, "a channel's memory was overwritten, and messages are lost")
}
