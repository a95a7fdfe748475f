//! An unbounded queue of packets between processes, in which a crash never leaves half a packet.
//!
//! Packets are appended to a log in shared memory, and count only once the tail has moved past
//! them. Sockets do what memory cannot: wake a receiver, tell that a side is gone, and carry
//! descriptors.
#![allow(unsafe_code)]

use super::segment::Segment;
use super::{Fd, cannot};
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};
use crate::sys::locks::Access;
use crate::sys::socket::{self, Socket, Wait};
use crate::sys::spool;
use crate::wire::{Attachment, Packet};
use serde::{Deserialize, Serialize};
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// The sending or the receiving end. Any number of processes may have either.
#[derive(Serialize, Deserialize)]
pub(super) struct PacketQueue {
    #[serde(serialize_with = "Segment::attach::<PacketQueue, _>")]
    #[serde(deserialize_with = "Segment::claim::<PacketQueue, _>")]
    segment: Arc<Segment>,
    /// Wakes receivers: it gets a byte for each packet, for as long as it has room.
    wakeup: Fd<Socket>,
    /// Carries a numbered *bundle* with the attachments of each packet that has any.
    bundles: Fd<Socket>,
}

/// The segment's data. The log follows it in the same memory, unmapped.
#[repr(C)]
struct Cursors {
    head: AtomicU64,
    tail: AtomicU64,
    /// The number of the latest bundle.
    bundle: AtomicU64,
}

/// Precedes each packet in the log: its length, and the number of its bundle or 0.
type Prefix = [u64; 2];

pub(super) const MAX_PACKET: usize = 1 << 30;
/// The log starts here, and is given back to the system in pieces of this size.
const CHUNK: u64 = 256 << 10;
/// These ranges guard no bytes. They name two locks, which admit one sender and one receiver.
const SENDING: Range<u64> = 0..1;
const RECEIVING: Range<u64> = 1..2;
/// How long past its deadline a receiver may wait for another, before it takes that one as frozen.
const MIN_LOCK_WAIT: Duration = Duration::from_millis(100);

impl PacketQueue {
    pub(super) fn pair() -> io::Result<(Self, Self)> {
        let segment = Segment::create(size_of::<Cursors>())?;
        let (wakeups, bundles) = (Socket::pair()?, Socket::pair()?);
        let end = |wakeup, bundles| Self { segment: segment.clone(), wakeup, bundles };
        Ok((end(Fd(wakeups.0), Fd(bundles.0)), end(Fd(wakeups.1), Fd(bundles.1))))
    }

    /// Appends a packet that has no blobs.
    pub(super) fn push(&self, packet: &Packet) -> Result<()> {
        let _lock = self.segment.lock(SENDING, Access::Write, Deadline::Never)?;
        self.append(packet).map_err(|error| match error.kind() {
            io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => {
                Error::new(ErrorKind::Stopped, "the channel's receiver is gone")
            }
            _ => cannot("send on a channel", error),
        })
    }

    fn append(&self, packet: &Packet) -> io::Result<()> {
        let (memory, Cursors { head, tail, .. }) = (self.segment.memory(), self.cursors());
        let start = tail.load(SeqCst);
        let prefix: Prefix = [packet.bytes.len() as u64, self.send_bundle(packet.attachments())?];
        let body = start.saturating_add(size_of::<Prefix>() as u64);
        spool::write_at(memory, bytemuck::bytes_of(&prefix), start.saturating_add(CHUNK))?;
        spool::write_at(memory, &packet.bytes, body + CHUNK)?;
        tail.store(body + prefix[0], SeqCst);
        match self.wakeup.send(&[0], &[], Wait::No) {
            // The send also fails if a receiver has taken the packet and left, which is no error.
            Err(error) if !socket::is_congestion(&error) && head.load(SeqCst) <= start => {
                // With no receiver, a sender that carries on must not fill the memory.
                tail.store(start, SeqCst);
                Err(error)
            }
            _ => Ok(()),
        }
    }

    fn send_bundle(&self, attachments: &[Attachment]) -> io::Result<u64> {
        if attachments.is_empty() {
            return Ok(0);
        }
        let number = self.cursors().bundle.fetch_add(1, SeqCst).wrapping_add(1);
        let (bytes, fds) = Attachment::pack(&number.to_le_bytes(), attachments);
        self.bundles.send(&bytes, &fds, Wait::Yes)?;
        Ok(number)
    }

    pub(super) fn wake_fd(&self) -> BorrowedFd<'_> {
        self.wakeup.0.0.as_fd()
    }

    /// The next packet. `None` if the deadline comes first.
    pub(super) fn pop(&self, deadline: Deadline) -> Result<Option<Packet>> {
        let failed = |error| cannot("receive from a channel", error);
        let mut is_closed = false;
        loop {
            let Cursors { head, tail, .. } = self.cursors();
            if head.load(SeqCst) != tail.load(SeqCst) {
                let until = deadline.max(Deadline::after(MIN_LOCK_WAIT));
                let Some(_lock) = self.segment.lock(RECEIVING, Access::Write, until)? else {
                    return Ok(None);
                };
                if let Some(packet) = self.take()? {
                    return Ok(Some(packet));
                }
            } else if is_closed {
                return Err(Error::new(ErrorKind::Stopped, "all the channel's senders are gone"));
            }
            match self.wakeup.receive(&mut [0], Wait::No) {
                Ok(received) => is_closed = received.len == 0,
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => {
                    return Err(failed(error));
                }
                Err(_) if deadline.has_passed() => return Ok(None),
                Err(_) => self.wakeup.wait_readable(deadline.left()).map_err(failed)?,
            }
        }
    }

    /// Takes the packet at the head, if another receiver has not. It is gone even after an error.
    fn take(&self) -> Result<Option<Packet>> {
        let cursors = self.cursors();
        let (head, tail) = (cursors.head.load(SeqCst), cursors.tail.load(SeqCst));
        if head == tail {
            return Ok(None);
        }
        let record = self.read(head, tail);
        let next = record
            .as_ref()
            .map_or(tail, |(bytes, _)| head + (size_of::<Prefix>() + bytes.len()) as u64);
        cursors.head.store(next, SeqCst);
        let (bytes, bundle) = record.ok_or_else(damaged)?;
        let spent = head / CHUNK * CHUNK + CHUNK..next / CHUNK * CHUNK + CHUNK;
        if !spent.is_empty() {
            // If the memory cannot be given back now, it goes with the channel.
            let _ = spool::release(self.segment.memory(), spent);
        }
        let mut packet = Packet::from(bytes);
        if bundle != 0 {
            packet.extras_mut().attachments = self.receive_bundle(bundle)?;
        }
        Ok(Some(packet))
    }

    /// The bytes at `head` and the number of their bundle, or `None` if the cursors are corrupt.
    fn read(&self, head: u64, tail: u64) -> Option<(Vec<u8>, u64)> {
        let (memory, mut prefix) = (self.segment.memory(), Prefix::default());
        spool::read_at(memory, bytemuck::bytes_of_mut(&mut prefix), head.checked_add(CHUNK)?)
            .ok()?;
        let ([len, bundle], body) = (prefix, head + size_of::<Prefix>() as u64);
        if len > tail.checked_sub(body)?.min(MAX_PACKET as u64) {
            return None;
        }
        let mut bytes = vec![0; len as usize];
        spool::read_at(memory, &mut bytes, body + CHUNK).ok()?;
        Some((bytes, bundle))
    }

    fn receive_bundle(&self, number: u64) -> Result<Vec<Attachment>> {
        let mut bytes = vec![0; size_of::<u64>() + Attachment::MAX_PACKED];
        loop {
            let bundle = self.bundles.receive(&mut bytes, Wait::No).ok();
            let bundle = bundle.filter(|bundle| bundle.len > 0).ok_or_else(damaged)?;
            // Earlier bundles were left by a sender or a receiver that died half way.
            if let Some(labels) = bytes[..bundle.len].strip_prefix(&number.to_le_bytes()) {
                let cause = "no descriptors are left for those in a message; raise `ulimit -n`";
                return Attachment::unpack(labels, bundle.fds)
                    .ok_or_else(|| Error::new(ErrorKind::Codec, cause));
            }
        }
    }

    fn cursors(&self) -> &Cursors {
        // SAFETY: the data has this size and holds only atomics, for which any bytes do.
        unsafe { &*self.segment.data().cast() }
    }
}

fn damaged() -> Error {
    Error::new(ErrorKind::Protocol, "a channel's memory was overwritten, and messages are lost")
}
