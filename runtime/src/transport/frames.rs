//! Carries frames as the chunks of a ring.
//!
//! Most frames are one chunk, whose tag is their kind. Before that chunk come a mark for the
//! frame's attachments, its blobs, and its bytes if one chunk cannot hold them.

use super::control::{ControlReader, send_attachments};
use super::region::Region;
use super::ring::{Chunk, Direction, MAX_CHUNK, Reader, Writer};
use super::route::Router;
use crate::error::ErrorKind;
use crate::sys::socket::{self, Socket};
use crate::wait::Step;
use crate::wire::{Corruption, Fault, Frame, FrameReader, FrameWriter, Kind, Part, Piece};
use std::io;
use std::sync::Arc;

// The tags beside those of `Kind`.
pub(super) const HEADER: u8 = Kind::RESERVED;
pub(super) const DATA: u8 = Kind::RESERVED + 1;
const ATTACHMENTS: u8 = Kind::RESERVED + 2;

/// Faults and log records may be this long, whatever the limit on messages.
pub(super) const SLACK: usize = 1 << 20;

/// Writes one frame at a time, a chunk at a time.
#[derive(Debug)]
pub(super) struct RingSender {
    pub(super) ring: Writer,
    socket: Arc<Socket>,
    attachments: Attachments,
    progress: FrameWriter,
    router: Router,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Attachments {
    Unsent,
    OnSocket,
    Marked,
}

impl RingSender {
    pub(super) fn new(region: Region, direction: Direction, socket: Arc<Socket>) -> Self {
        let (ring, attachments) = (Writer::new(region, direction), Attachments::Unsent);
        Self { ring, socket, attachments, progress: Default::default(), router: Router::default() }
    }

    /// Writes the next chunk of `frame`, which becomes a failure if it cannot be carried. Call it
    /// with the same frame until it is done.
    #[inline]
    pub(super) fn write(&mut self, frame: &mut Frame) -> Result<Step<()>, Corruption> {
        if frame.packet.extras.is_some() || frame.packet.bytes.len() > MAX_CHUNK {
            return self.write_large(frame);
        }
        let pushed = self.ring.push((frame.kind as u8, frame.method), &frame.packet.bytes)?;
        Ok(if pushed { Step::Done(()) } else { Step::Idle })
    }

    #[inline(never)]
    fn write_large(&mut self, frame: &mut Frame) -> Result<Step<()>, Corruption> {
        if !frame.packet.attachments().is_empty() && self.attachments != Attachments::Marked {
            return self.write_attachments(frame);
        }
        let (bytes, blobs) = (&frame.packet.bytes[..], frame.packet.blobs());
        let (long, short) =
            if bytes.len() > MAX_CHUNK { (Some(bytes), &[][..]) } else { (None, bytes) };
        let long = long.filter(|_| self.progress.parts == blobs.len());
        if let Some(part) = blobs.get(self.progress.parts).map(Part::blob).or(long.map(Part::bytes))
        {
            return self.write_piece(part).map(Step::moved_if);
        } else if !self.ring.push((frame.kind as u8, frame.method), short)? {
            return Ok(Step::Idle);
        }
        (self.attachments, self.progress) = (Attachments::Unsent, FrameWriter::default());
        Ok(Step::Done(()))
    }

    /// Writes the next chunk of a blob that goes ahead of its frame.
    pub(super) fn write_ahead(&mut self, blob: Part<'_>) -> Result<Step<()>, Corruption> {
        let pushed = self.write_piece(blob)?;
        if self.progress.parts == 0 {
            return Ok(Step::moved_if(pushed));
        }
        self.progress = FrameWriter::default();
        Ok(Step::Done(()))
    }

    /// False if the ring is full.
    fn write_piece(&mut self, part: Part<'_>) -> Result<bool, Corruption> {
        let (piece, next) = self.progress.cut(part, MAX_CHUNK);
        let pushed = match piece {
            Piece::Header(header) => self.ring.push((HEADER, 0), &header)?,
            Piece::Data(data) => self.ring.push_by(self.router.route(), (DATA, 0), data)?,
        };
        if pushed {
            match piece {
                Piece::Header(_) => self.router.begin(part.data.len()),
                _ if next.parts > self.progress.parts => self.router.end(part.data.len()),
                _ => {}
            }
            self.progress = next;
        }
        Ok(pushed)
    }

    fn write_attachments(&mut self, frame: &mut Frame) -> Result<Step<()>, Corruption> {
        if self.attachments == Attachments::Unsent {
            let drained = self.ring.is_drained()?;
            match send_attachments(&self.socket, frame.packet.attachments()) {
                Ok(()) => self.attachments = Attachments::OnSocket,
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
        Ok(Step::moved_if(pushed))
    }
}

/// Reads frames a chunk at a time. Only a whole frame ever comes out.
#[derive(Debug)]
pub(super) struct RingReceiver {
    pub(super) ring: Reader,
    pub(super) control: ControlReader,
    arriving: FrameReader,
}

impl RingReceiver {
    pub(super) fn new(
        region: Region,
        direction: Direction,
        socket: Arc<Socket>,
        limit: usize,
    ) -> Self {
        let arriving = FrameReader::new(limit.saturating_add(SLACK));
        Self { ring: Reader::new(region, direction), control: ControlReader::new(socket), arriving }
    }

    /// `frame` is overwritten when a whole one has come.
    #[inline]
    pub(super) fn read(&mut self, frame: &mut Frame) -> Result<Step<()>, Corruption> {
        let Self { ring, control, arriving } = self;
        let step = ring.pop(|chunk| match Kind::from_byte(chunk.tag.0) {
            Some(kind) if arriving.is_empty() && frame.packet.extras.is_none() => {
                (frame.kind, frame.method) = (kind, chunk.tag.1);
                chunk.copy_to(&mut frame.packet.bytes);
                Ok(Step::Done(()))
            }
            Some(kind) => finish_large(arriving, kind, &chunk, frame).map(Step::Done),
            None => add_piece(arriving, control, &chunk).map(|()| Step::Moved),
        })?;
        step.unwrap_or(Ok(Step::Idle))
    }
}

#[inline(never)]
fn add_piece(
    arriving: &mut FrameReader,
    control: &mut ControlReader,
    chunk: &Chunk<'_>,
) -> Result<(), Corruption> {
    match chunk.tag.0 {
        HEADER => {
            let mut header = Vec::new();
            chunk.copy_to(&mut header);
            arriving.begin(header.try_into().or(Err(Corruption("a length is out of range")))?)?;
        }
        DATA => chunk.halves().into_iter().try_for_each(|half| arriving.fill(half))?,
        ATTACHMENTS => match control.take_attachments() {
            Some(Some(attachments)) => arriving.extras().attachments = attachments,
            Some(None) => {
                let cause = "the receiver has no descriptors left for those in the message; \
                             raise the limit (`ulimit -n`) or close some";
                arriving.skip(Fault::new(ErrorKind::Codec, cause));
            }
            None => return Err(Corruption("a message names descriptors that were never sent")),
        },
        _ => return Err(Corruption("a tag is unknown")),
    }
    Ok(())
}

#[inline(never)]
fn finish_large(
    arriving: &mut FrameReader,
    kind: Kind,
    last: &Chunk<'_>,
    frame: &mut Frame,
) -> Result<(), Corruption> {
    // The blobs that have come so far belong to the answer that a record interrupts.
    let packet =
        if kind == Kind::Log { Ok(arriving.take_bytes()?.into()) } else { arriving.finish()? };
    *frame = match packet {
        Ok(mut packet) => {
            if last.len > 0 {
                last.copy_to(&mut packet.bytes);
            }
            Frame { kind, method: last.tag.1, packet }
        }
        Err(fault) => stand_in(kind, fault),
    };
    Ok(())
}

/// The failure that takes the place of a frame of `kind`.
#[cold]
fn stand_in(kind: Kind, fault: Fault) -> Frame {
    fault.with_may_have_run(kind != Kind::Call).to_frame()
}
