//! An unbounded queue of packets between any number of processes.
//!
//! The packets are in a [`Log`]. The system does only what memory cannot: it wakes a receiver that
//! sleeps, tells when one side is gone, and carries attachments.
#![allow(unsafe_code)]

use super::cannot;
use super::log::{Apart, Log};
use super::mutex::{ProcessMutex, contend};
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{self, Control, Notifier, OUT_OF_RESOURCES, SharedMemory, Stream};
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
    #[serde(with = "super::resource")]
    stream: Stream,
    /// Carries a numbered *bundle* with the attachments of each packet that has any.
    #[serde(with = "super::resource")]
    bundles: Control,
    log: View,
    /// For a sender: until this time it takes a receiver to be there, unless more ends are dropped.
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
    /// Its holder sleeps on the stream. Other receivers sleep until it is free.
    watching: Apart<ProcessMutex>,
    /// Not zero if the next sender is to write to the stream.
    is_watched: AtomicU64,
    /// How many ends have been dropped, in any process.
    drops: AtomicU64,
    last_bundle: AtomicU16,
    bundle_taken: Signal,
}

pub(super) const MAX_PACKET: usize = 1 << 30;
/// How long past its deadline a receiver may wait for another, before it takes that one as frozen.
const MIN_LOCK_WAIT: Duration = Duration::from_millis(100);
/// For how many nanoseconds a sender may miss that the last receiver has died.
const TRUST: u64 = 20_000;
/// How often a sleeping receiver looks by itself, in case a sender died before it could wake it.
const AUDIT: Duration = Duration::from_secs(1);

impl PacketQueue {
    pub(super) fn pair() -> io::Result<[Self; 2]> {
        // SAFETY: a header holds only atomics.
        let log = Arc::new(unsafe { Log::create() }?);
        let ([one, other], [first, second]) = (Stream::pair()?, Control::pair()?);
        Ok([(one, first), (other, second)].map(|(stream, bundles)| Self {
            stream,
            bundles,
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
        let turn = header.sending.0.lock(|| Deadline::Never);
        let bundle = if packet.attachments().is_empty() { 0 } else { self.send_bundle(packet)? };
        log.push(bundle, &packet.bytes).map_err(|error| failed("send on a channel", error))?;
        // This is also the fence that pairs with the one in `subscribe`.
        drop(turn);
        if header.is_watched.load(Relaxed) != 0 && header.is_watched.swap(0, SeqCst) != 0 {
            self.stream.send(&[0]);
        }
        Ok(())
    }

    #[inline]
    fn has_receiver(&self) -> bool {
        let (until, known_drops) = &self.trusted;
        let (now, drops) = (sys::clock(), self.log.0.header().drops.load(SeqCst));
        if now < until.load(Relaxed) && drops == known_drops.load(SeqCst) {
            return true;
        } else if self.stream.is_closed() {
            return false;
        }
        until.store(now + TRUST, Relaxed);
        known_drops.store(drops, SeqCst);
        true
    }

    /// Blocks while the system has no room for it. Gives its number, which is not zero.
    #[inline(never)]
    fn send_bundle(&self, packet: &Packet) -> Result<u16> {
        let Header { last_bundle, bundle_taken, .. } = self.log.0.header();
        let number = last_bundle.load(Relaxed).wrapping_add(1).max(1);
        last_bundle.store(number, Relaxed);
        let (bytes, resources) = Attachment::pack(&number.to_le_bytes(), packet.attachments());
        let send = |_| {
            // Waiting helps only while the receiver has earlier bundles of ours to take.
            let may_wait = !self.log.0.is_empty();
            match self.bundles.send(&bytes, &resources) {
                Ok(()) => Some(Ok(number)),
                Err(error)
                    if error.kind() == io::ErrorKind::BrokenPipe || self.stream.is_closed() =>
                {
                    Some(Err(no_receiver()))
                }
                Err(error) if sys::is_congestion(&error) && (may_wait || self.is_being_read()) => {
                    None
                }
                Err(error) => Some(Err(cannot("send on a channel", error))),
            }
        };
        contend(bundle_taken, Deadline::Never, send).expect("it has no deadline")
    }

    /// Whether a receiver may have taken a packet from the log, and not yet its bundle.
    fn is_being_read(&self) -> bool {
        self.log.0.header().receiving.0.try_lock(true).is_none()
    }

    /// Overwrites `packet` with the next one. False if `limit` passes first.
    #[inline]
    pub(super) fn pop(&self, packet: &mut Packet, limit: Duration) -> Result<bool> {
        if self.try_pop(packet, || Deadline::after(limit))? {
            return Ok(true);
        }
        self.wait_and_pop(packet, Deadline::after(limit))
    }

    #[inline(never)]
    fn wait_and_pop(&self, packet: &mut Packet, deadline: Deadline) -> Result<bool> {
        let watching = &self.log.0.header().watching.0;
        let outcome = contend(&watching.released, deadline, |is_slow| {
            let mut look =
                || self.try_pop(packet, || deadline).map(|it| it.then_some(())).transpose();
            if !is_slow {
                return look();
            }
            let watch = (!deadline.has_passed()).then(|| watching.try_lock(true)).flatten();
            loop {
                // In this order, so that all that the senders left is taken before their end is told.
                let is_closed = self.stream.is_closed();
                if watch.is_some() {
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

    /// Has the stream written to after the next packet. True if there is a packet already. Only one
    /// receiver at a time may rely on it.
    pub(super) fn subscribe(&self) -> bool {
        while self.stream.receive(&mut [0; 64]).is_some_and(|len| len > 0) {}
        self.log.0.header().is_watched.store(1, Relaxed);
        fence(SeqCst);
        !self.log.0.is_empty()
    }

    /// Tells `notifier` of the first packet after each [`Self::subscribe`].
    pub(super) fn watch(&self, notifier: &Notifier) -> io::Result<()> {
        self.stream.watch(notifier)
    }

    /// Takes the packet at the head, if there is one. It is gone even after an error.
    #[inline]
    fn try_pop(&self, packet: &mut Packet, deadline: impl FnOnce() -> Deadline) -> Result<bool> {
        let log = &self.log.0;
        if log.is_empty() {
            return Ok(false);
        }
        let deadline = || deadline().max(Deadline::after(MIN_LOCK_WAIT));
        let Some(_turn) = log.header().receiving.0.lock(deadline) else { return Ok(false) };
        match log.pop(&mut packet.bytes).map_err(|error| failed("receive from a channel", error))? {
            None => return Ok(false),
            Some(0) => {}
            Some(bundle) => packet.extras_mut().attachments = self.receive_bundle(bundle)?,
        }
        Ok(true)
    }

    #[inline(never)]
    fn receive_bundle(&self, number: u16) -> Result<Vec<Attachment>> {
        let mut bytes = vec![0; size_of::<u16>() + Attachment::MAX_PACKED];
        loop {
            let bundle = self.bundles.receive(&mut bytes).ok();
            let bundle = bundle.filter(|bundle| bundle.len > 0).ok_or_else(damaged)?;
            self.log.0.header().bundle_taken.notify_all();
            // Earlier bundles were left by a sender or a receiver that died half way.
            if let Some(labels) = bytes[..bundle.len].strip_prefix(&number.to_le_bytes()) {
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
