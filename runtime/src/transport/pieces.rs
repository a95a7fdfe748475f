//! Cuts frames of any size into chunks for a ring, and puts them together again.
//!
//! A frame goes as its blobs, then a mark for its attachments, then its bytes. The last chunk of
//! the bytes has the frame's kind as its tag, so a small frame is one chunk.

use super::mail::{self, Mailbox};
use super::ring::{Chunk, Direction, MAX_CHUNK, Reader, Writer};
use super::route::Router;
use super::{Damage, Region, Step};
use crate::error::ErrorKind;
use crate::sys::socket::{self, Socket};
use crate::wire::{Blob, Buffer, Fault, Frame, Kind, Packet};
use std::sync::Arc;
use std::{io, mem};

// The tags beside those of `Kind`.
const BYTES: u8 = 16;
/// Begins a blob: the tag has the kind of number, and the chunk has the length.
const BLOB: u8 = 17;
const BLOB_BYTES: u8 = 18;
const ATTACHMENTS: u8 = 19;

/// Faults and log records may be this long, whatever the limit on messages.
pub(super) const SLACK: usize = 1 << 20;

/// Writes one frame at a time. Call it with the same frame until it is done.
#[derive(Debug)]
pub(super) struct Cutter {
    pub(super) ring: Writer,
    socket: Arc<Socket>,
    /// How many of the frame's blobs are written.
    blobs: usize,
    attachments: Attachments,
    /// How much of the present blob is written, once it has been announced.
    blob_offset: Option<usize>,
    offset: usize,
    router: Router,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Attachments {
    Unsent,
    Posted,
    Marked,
}

impl Cutter {
    pub(super) fn new(region: Region, direction: Direction, socket: Arc<Socket>) -> Self {
        let (ring, attachments) = (Writer::new(region, direction), Attachments::Unsent);
        Self {
            ring,
            socket,
            blobs: 0,
            attachments,
            blob_offset: None,
            offset: 0,
            router: Router::default(),
        }
    }

    /// Writes the next chunk of `frame`, which becomes a failure if it cannot be carried.
    #[inline]
    pub(super) fn write(&mut self, frame: &mut Frame) -> Result<Step<()>, Damage> {
        if frame.packet.extras.is_some() {
            if let Some(blob) = frame.packet.blobs().get(self.blobs) {
                let step = self.write_blob(blob.number(), blob.as_bytes())?;
                self.blobs += usize::from(matches!(step, Step::Done(())));
                return Ok(moved_if(!matches!(step, Step::Idle)));
            }
            if !frame.packet.attachments().is_empty() && self.attachments != Attachments::Marked {
                return self.write_attachments(frame);
            }
        }
        let rest = &frame.packet.bytes[self.offset..];
        if rest.len() > MAX_CHUNK {
            let pushed = self.ring.push((BYTES, 0), &rest[..MAX_CHUNK])?;
            self.offset += if pushed { MAX_CHUNK } else { 0 };
            return Ok(moved_if(pushed));
        }
        if !self.ring.push((frame.kind as u8, frame.method), rest)? {
            return Ok(Step::Idle);
        }
        (self.blobs, self.attachments, self.offset) = (0, Attachments::Unsent, 0);
        Ok(Step::Done(()))
    }

    /// Writes the next chunk of a blob, which belongs to the next frame that is not a log record.
    pub(super) fn write_blob(&mut self, number: u8, bytes: &[u8]) -> Result<Step<()>, Damage> {
        let Some(offset) = self.blob_offset else {
            let pushed =
                self.ring.push((BLOB, number.into()), &(bytes.len() as u64).to_le_bytes())?;
            self.blob_offset = pushed.then_some(0);
            if pushed {
                self.router.begin(bytes.len());
            }
            return Ok(moved_if(pushed));
        };
        let end = bytes.len().min(offset + MAX_CHUNK);
        if !self.ring.push_by(self.router.route(), (BLOB_BYTES, 0), &bytes[offset..end])? {
            return Ok(Step::Idle);
        }
        self.blob_offset = (end < bytes.len()).then_some(end);
        if end < bytes.len() {
            return Ok(Step::Moved);
        }
        self.router.end(bytes.len());
        Ok(Step::Done(()))
    }

    fn write_attachments(&mut self, frame: &mut Frame) -> Result<Step<()>, Damage> {
        if self.attachments == Attachments::Unsent {
            let drained = self.ring.is_drained()?;
            match mail::post(&self.socket, frame.packet.attachments()) {
                Ok(()) => self.attachments = Attachments::Posted,
                // Waiting helps only while the reader has earlier messages of ours to take.
                Err(error) if socket::is_congestion(&error) && !drained => return Ok(Step::Idle),
                // The other side is gone, which the caller is about to learn in full.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(Step::Idle),
                Err(error) => {
                    let cause =
                        format!("descriptors cannot be sent: {}", crate::sys::explain(&error));
                    *frame = stand_in(frame.kind, Fault::new(ErrorKind::Codec, cause));
                    return Ok(Step::Moved);
                }
            }
        }
        let pushed = self.ring.push((ATTACHMENTS, 0), &[])?;
        if pushed {
            self.attachments = Attachments::Marked;
        }
        Ok(moved_if(pushed))
    }
}

/// Reads frames chunk by chunk. Only a whole frame ever comes out.
#[derive(Debug)]
pub(super) struct Joiner {
    pub(super) ring: Reader,
    pub(super) mailbox: Mailbox,
    partial: Partial,
}

#[derive(Debug, Default)]
struct Partial {
    packet: Packet,
    /// The bytes of the blobs so far, which with the packet's bytes must stay within `limit`.
    blob_size: usize,
    limit: usize,
    /// Why the frame is being skipped.
    fault: Option<Box<Fault>>,
}

impl Joiner {
    pub(super) fn new(
        region: Region,
        direction: Direction,
        socket: Arc<Socket>,
        limit: usize,
    ) -> Self {
        let partial = Partial { limit: limit.saturating_add(SLACK), ..Partial::default() };
        Self { ring: Reader::new(region, direction), mailbox: Mailbox::new(socket), partial }
    }

    #[inline]
    pub(super) fn read(&mut self) -> Result<Step<Frame>, Damage> {
        let step = self.ring.pop(|chunk| self.partial.add(&chunk, &mut self.mailbox))?;
        step.unwrap_or(Ok(Step::Idle))
    }
}

impl Partial {
    #[inline]
    fn add(&mut self, chunk: &Chunk<'_>, mailbox: &mut Mailbox) -> Result<Step<Frame>, Damage> {
        let (tag, method) = chunk.tag;
        let Some(kind) = Kind::from_byte(tag) else {
            self.add_piece(chunk, mailbox)?;
            return Ok(Step::Moved);
        };
        self.add_bytes(chunk)?;
        let bytes = mem::take(&mut self.packet.bytes);
        if kind == Kind::Log {
            return Ok(Step::Done(Frame::new(kind, Packet { bytes, extras: None })));
        }
        self.blob_size = 0;
        let packet = Packet { bytes, extras: self.packet.extras.take() };
        if let Some(fault) = self.fault.take() {
            return Ok(Step::Done(stand_in(kind, *fault)));
        }
        if packet.blobs().iter().any(|blob| blob.missing() > 0) {
            return Err(Damage("a message ends too soon"));
        }
        Ok(Step::Done(Frame { kind, method, packet }))
    }

    #[inline]
    fn add_bytes(&mut self, chunk: &Chunk<'_>) -> Result<(), Damage> {
        if self.packet.bytes.capacity() == 0 && chunk.len() > 0 {
            self.packet.bytes = Buffer::take();
        }
        self.check_size(chunk.len())?;
        if !chunk.append_to(&mut self.packet.bytes) {
            self.skip_for_lack_of_memory(self.packet.bytes.len());
        }
        Ok(())
    }

    fn add_piece(&mut self, chunk: &Chunk<'_>, mailbox: &mut Mailbox) -> Result<(), Damage> {
        match chunk.tag {
            (BYTES, _) => self.add_bytes(chunk)?,
            (BLOB, number) => {
                let mut len = Buffer::take();
                chunk.append_to(&mut len);
                let len = len[..].try_into().map_or(u64::MAX, u64::from_le_bytes);
                let len = usize::try_from(len).unwrap_or(usize::MAX);
                self.check_size(len)?;
                let number = u8::try_from(number).ok().filter(|&it| Blob::is_possible(it, len));
                let number = number.ok_or(Damage("a run of numbers has a wrong type or length"))?;
                self.blob_size += len;
                match Blob::with_capacity(number, len) {
                    Some(blob) => self.packet.extras_mut().blobs.push(blob),
                    None => self.skip_for_lack_of_memory(len),
                }
            }
            (BLOB_BYTES, _) if self.fault.is_some() => {}
            (BLOB_BYTES, _) => match self.packet.extras_mut().blobs.last_mut() {
                Some(blob) if blob.missing() >= chunk.len() => chunk.append_to_blob(blob),
                _ => return Err(Damage("a message is longer than it was said to be")),
            },
            (ATTACHMENTS, _) => match mailbox.take_attachments() {
                Some(Some(attachments)) => self.packet.extras_mut().attachments = attachments,
                Some(None) => {
                    let cause = "the receiver has no descriptors left for those in the message; \
                                 raise the limit (`ulimit -n`) or close some";
                    self.fault = Some(Box::new(Fault::new(ErrorKind::Codec, cause)));
                }
                None => return Err(Damage("a message names descriptors that were never sent")),
            },
            _ => return Err(Damage("a tag is unknown")),
        }
        Ok(())
    }

    #[inline]
    fn check_size(&self, more: usize) -> Result<(), Damage> {
        if more > self.limit - self.blob_size - self.packet.bytes.len() {
            return Err(Damage("a message is longer than any that may be sent"));
        }
        Ok(())
    }

    #[cold]
    fn skip_for_lack_of_memory(&mut self, len: usize) {
        let cause = format!("the receiver has no memory for {len} bytes; see `memory_limit`");
        self.fault = Some(Box::new(Fault::new(ErrorKind::TooLarge, cause)));
    }
}

/// The failure that takes the place of a frame of `kind`.
#[cold]
fn stand_in(kind: Kind, fault: Fault) -> Frame {
    fault.with_may_have_run(kind != Kind::Call).to_frame()
}

fn moved_if(moved: bool) -> Step<()> {
    if moved { Step::Moved } else { Step::Idle }
}
