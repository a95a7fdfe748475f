//! An unbounded queue of packets between processes, which no death can tear.
//!
//! Packets are appended to a log in shared memory, and count only once the tail has moved past
//! them. Sockets do what memory cannot: wake a receiver, tell that a side is gone, and carry
//! descriptors.
#![allow(unsafe_code)]

use super::region::Region;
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
pub(super) struct Queue {
    #[serde(serialize_with = "Region::attach::<Queue, _>")]
    #[serde(deserialize_with = "Region::claim::<Queue, _>")]
    region: Arc<Region>,
    /// Gets a byte for each packet, for as long as it has room.
    bell: Fd<Socket>,
    /// Gets the attachments of each packet that has some.
    parcels: Fd<Socket>,
}

/// The region's data. The log follows it in the same memory, unmapped.
#[repr(C)]
struct Cursors {
    head: AtomicU64,
    tail: AtomicU64,
    /// The number of the latest parcel.
    parcel: AtomicU64,
}

/// Precedes each packet in the log: its length, and the number of its parcel or 0.
type Prefix = [u64; 2];

pub(super) const MAX_PACKET: usize = 1 << 30;
/// The log starts here, and is given back to the system in pieces of this size.
const PIECE: u64 = 256 << 10;
/// Only names for two locks: one sender at a time, and one receiver.
const SENDING: Range<u64> = 0..1;
const RECEIVING: Range<u64> = 1..2;
/// How long past its deadline a receiver waits for another to finish, before it sees a frozen one.
const TURN: Duration = Duration::from_millis(100);

impl Queue {
    pub(super) fn pair() -> io::Result<(Self, Self)> {
        let region = Region::create(size_of::<Cursors>())?;
        let (bells, parcels) = (Socket::pair()?, Socket::pair()?);
        let end =
            |bell, parcels| Self { region: region.clone(), bell: Fd(bell), parcels: Fd(parcels) };
        Ok((end(bells.0, parcels.0), end(bells.1, parcels.1)))
    }

    /// Appends a packet that has no blobs.
    pub(super) fn push(&self, packet: &Packet) -> Result<()> {
        let _lock = self.region.lock(SENDING, Access::Write, Deadline::Never)?;
        self.append(packet).map_err(|error| match error.kind() {
            io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => {
                Error::new(ErrorKind::Stopped, "the channel's receiver is gone")
            }
            _ => cannot("send on a channel", error),
        })
    }

    fn append(&self, packet: &Packet) -> io::Result<()> {
        let (memory, Cursors { head, tail, .. }) = (self.region.memory(), self.cursors());
        let start = tail.load(SeqCst);
        let prefix: Prefix = [packet.bytes.len() as u64, self.send_parcel(packet.attachments())?];
        let body = start.saturating_add(size_of::<Prefix>() as u64);
        spool::write_at(memory, bytemuck::bytes_of(&prefix), start.saturating_add(PIECE))?;
        spool::write_at(memory, &packet.bytes, body + PIECE)?;
        tail.store(body + prefix[0], SeqCst);
        match self.bell.send(&[0], &[], Wait::No) {
            // A receiver may have taken the packet and left, all before the bell.
            Err(error) if !socket::is_congestion(&error) && head.load(SeqCst) <= start => {
                // With no receiver, a sender that carries on must not fill the memory.
                tail.store(start, SeqCst);
                Err(error)
            }
            _ => Ok(()),
        }
    }

    fn send_parcel(&self, attachments: &[Attachment]) -> io::Result<u64> {
        if attachments.is_empty() {
            return Ok(0);
        }
        let number = self.cursors().parcel.fetch_add(1, SeqCst).wrapping_add(1);
        let (bytes, fds) = Attachment::pack(&number.to_le_bytes(), attachments);
        self.parcels.send(&bytes, &fds, Wait::Yes)?;
        Ok(number)
    }

    pub(super) fn bell(&self) -> BorrowedFd<'_> {
        self.bell.0.0.as_fd()
    }

    /// The next packet. `None` if the deadline comes first.
    pub(super) fn pop(&self, deadline: Deadline) -> Result<Option<Packet>> {
        let failed = |error| cannot("receive from a channel", error);
        let mut is_closed = false;
        loop {
            let Cursors { head, tail, .. } = self.cursors();
            if head.load(SeqCst) != tail.load(SeqCst) {
                let turn = deadline.max(Deadline::after(TURN));
                let Some(_lock) = self.region.lock(RECEIVING, Access::Write, turn)? else {
                    return Ok(None);
                };
                if let Some(packet) = self.take()? {
                    return Ok(Some(packet));
                }
            } else if is_closed {
                return Err(Error::new(ErrorKind::Stopped, "all the channel's senders are gone"));
            }
            match self.bell.receive(&mut [0], Wait::No) {
                Ok(ring) => is_closed = ring.len == 0,
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => {
                    return Err(failed(error));
                }
                Err(_) if deadline.has_passed() => return Ok(None),
                Err(_) => self.bell.wait_readable(deadline.left()).map_err(failed)?,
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
        let (bytes, parcel) = record.ok_or_else(damaged)?;
        let spent = head / PIECE * PIECE + PIECE..next / PIECE * PIECE + PIECE;
        if !spent.is_empty() {
            // If the memory cannot be given back now, it goes with the channel.
            let _ = spool::release(self.region.memory(), spent);
        }
        let mut packet = Packet::from(bytes);
        if parcel != 0 {
            packet.extras_mut().attachments = self.receive_parcel(parcel)?;
        }
        Ok(Some(packet))
    }

    /// The bytes at `head` and their parcel's number, unless the cursors make no sense.
    fn read(&self, head: u64, tail: u64) -> Option<(Vec<u8>, u64)> {
        let (memory, mut prefix) = (self.region.memory(), Prefix::default());
        spool::read_at(memory, bytemuck::bytes_of_mut(&mut prefix), head.checked_add(PIECE)?)
            .ok()?;
        let ([len, parcel], body) = (prefix, head + size_of::<Prefix>() as u64);
        if len > tail.checked_sub(body)?.min(MAX_PACKET as u64) {
            return None;
        }
        let mut bytes = vec![0; len as usize];
        spool::read_at(memory, &mut bytes, body + PIECE).ok()?;
        Some((bytes, parcel))
    }

    fn receive_parcel(&self, number: u64) -> Result<Vec<Attachment>> {
        let mut bytes = vec![0; size_of::<u64>() + Attachment::MAX_PACKED];
        loop {
            let parcel = self.parcels.receive(&mut bytes, Wait::No).ok();
            let parcel = parcel.filter(|parcel| parcel.len > 0).ok_or_else(damaged)?;
            // Any before it were left by a sender or a receiver that died half way.
            if let Some(labels) = bytes[..parcel.len].strip_prefix(&number.to_le_bytes()) {
                let cause = "no descriptors are left for those in a message; raise `ulimit -n`";
                return Attachment::unpack(labels, parcel.fds)
                    .ok_or_else(|| Error::new(ErrorKind::Codec, cause));
            }
        }
    }

    fn cursors(&self) -> &Cursors {
        // SAFETY: the data has this size and holds only atomics, for which any bytes do.
        unsafe { &*self.region.data().cast() }
    }
}

fn damaged() -> Error {
    Error::new(ErrorKind::Protocol, "a channel's memory was overwritten, and messages are lost")
}
