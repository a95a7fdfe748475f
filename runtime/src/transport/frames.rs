//! Carries frames as the chunks of a ring.
//!
//! Most frames are one chunk, whose tag is their kind. Before that chunk come the marks of the
//! frame's attachments, its blobs, and its bytes if one chunk cannot hold them.

use super::attachments::{AttachmentReceiver, AttachmentSender};
use super::region::Region;
use super::ring::{Chunk, Direction, MAX_CHUNK, Reader, Small, Writer};
use super::route::Router;
use crate::error::ErrorKind;
use crate::sys::{self, QuotaWait};
use crate::wait::Step;
use crate::wire::{Attachment, Corruption, Fault, Frame, FrameReader, FrameWriter, Kind};
use crate::wire::{Packet, Part, Piece};
use std::{io, mem};

// The tags of the chunks that do not end a frame. They go on from the numbers of `Kind`.
pub(super) const HEADER: u8 = Kind::Header as u8;
pub(super) const DATA: u8 = Kind::Data as u8;
pub(super) const ATTACHMENTS: u8 = DATA + 1;
/// Belongs to no frame. The worker is to drop the buffer in the slot that the tag names.
const FORGET: u8 = DATA + 2;
/// Takes the place of [`ATTACHMENTS`], and holds the attachments themselves.
pub(super) const LABELS: u8 = DATA + 3;

/// Faults and log records may be this long, whatever the limit on messages.
pub(crate) const SLACK: usize = 1 << 20;

/// Writes one frame at a time, a chunk at a time.
#[derive(Debug)]
pub(super) struct RingSender {
    pub(super) ring: Writer,
    pub(super) attachments: AttachmentSender,
    stage: Stage,
    /// The marks of the current frame's attachments, or their labels if they go through the ring.
    marks: Vec<u8>,
    /// How many requests a caller has written and has no answer to. Resources are held back while there are
    /// any, since the worker is not free to take them.
    pub(super) unanswered: usize,
    /// The ring's count of chunks when resources were last sent. The next ones wait until the reader is past it.
    last_resources: u32,
    quota: QuotaWait,
    progress: FrameWriter,
    router: Router,
}

/// How far the attachments of the current frame have got.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Stage {
    #[default]
    Unmarked,
    /// It has been decided how each crosses.
    Marked,
    /// The user's quota had no room for them.
    Refused,
    /// They have gone beside the ring, and their marks have yet to follow.
    Sent,
    /// Their chunk is in the ring.
    Done,
}

impl RingSender {
    pub(super) fn new(region: Region, direction: Direction, attachments: AttachmentSender) -> Self {
        Self {
            ring: Writer::new(region, direction),
            attachments,
            stage: Stage::default(),
            marks: Vec::new(),
            unanswered: 0,
            last_resources: 0,
            quota: QuotaWait::default(),
            progress: FrameWriter::default(),
            router: Router::default(),
        }
    }

    /// Whether the frame waits for room in the user's quota. No event tells of that room, so it must be polled for.
    pub(super) fn is_refused(&self) -> bool {
        self.stage == Stage::Refused
    }

    /// Tells the worker of the buffers that this process has dropped. True if there were any.
    pub(super) fn forget_buffers(&mut self) -> bool {
        let mut wrote = false;
        self.attachments.flush(|slot| {
            // The next write, or the next audit, finds any corruption again.
            let pushed = self.ring.push((FORGET, slot.into()), &[]) == Ok(true);
            wrote |= pushed;
            pushed
        });
        wrote
    }

    /// Writes all of `frame`, if it fits in a cell and one is known to be free.
    #[inline(always)]
    pub(super) fn write_small(&mut self, frame: &Frame) -> bool {
        frame.packet.extras.is_none()
            && self.ring.push_small((frame.kind as u8, frame.method), &frame.packet.bytes)
    }

    /// Writes the next chunk of `frame`, which becomes a failure if it cannot be carried. Call it
    /// with the same frame until it is done.
    pub(super) fn write(&mut self, frame: &mut Frame) -> Result<Step<()>, Corruption> {
        if frame.packet.extras.is_some() || frame.packet.bytes.len() > MAX_CHUNK {
            return self.write_large(frame);
        }
        let pushed = self.ring.push((frame.kind as u8, frame.method), &frame.packet.bytes)?;
        Ok(if pushed { Step::Done(()) } else { Step::Idle })
    }

    /// As [`Self::write`], for up to `most` chunks.
    pub(super) fn write_some(
        &mut self,
        frame: &mut Frame,
        most: usize,
    ) -> Result<Step<()>, Corruption> {
        for written in 0..most {
            match self.write(frame)? {
                Step::Moved => {}
                Step::Idle => return Ok(Step::moved_if(written > 0)),
                Step::Done(()) => return Ok(Step::Done(())),
            }
        }
        Ok(Step::Moved)
    }

    fn write_large(&mut self, frame: &mut Frame) -> Result<Step<()>, Corruption> {
        if !frame.packet.attachments().is_empty() && self.stage != Stage::Done {
            let step = self.write_attachments(frame)?;
            if self.stage != Stage::Done {
                return Ok(step);
            }
            // Most such frames are short, and so need not wait for another turn for their one chunk.
            return self.write_large(frame).map(|step| match step {
                Step::Idle => Step::Moved,
                step => step,
            });
        }
        let bytes = &frame.packet.content().bytes[..];
        let blobs = frame.packet.blobs();
        let has_long_bytes = bytes.len() > MAX_CHUNK;
        // The blobs go first, and then the bytes if the frame's own chunk cannot hold them.
        let next_part = match blobs.get(self.progress.parts) {
            Some(blob) => Some(Part::blob(blob)),
            None if has_long_bytes && self.progress.parts == blobs.len() => {
                Some(Part::bytes(bytes))
            }
            None => None,
        };
        if let Some(part) = next_part {
            return self.write_piece(part).map(Step::moved_if);
        }
        let last_chunk = if has_long_bytes { &[] } else { bytes };
        if !self.ring.push((frame.kind as u8, frame.method), last_chunk)? {
            return Ok(Step::Idle);
        }
        self.stage = Stage::Unmarked;
        self.progress = FrameWriter::default();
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

    /// Writes the next chunk of `part`. False if the ring is full.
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

    fn write_labels(&mut self, attachments: &[Attachment]) -> Result<Step<()>, Corruption> {
        self.marks.clear();
        Attachment::pack_into(&mut self.marks, attachments);
        let pushed = self.ring.push((LABELS, 0), &self.marks)?;
        if pushed {
            self.stage = Stage::Done;
        }
        Ok(Step::moved_if(pushed))
    }

    fn write_attachments(&mut self, frame: &mut Frame) -> Result<Step<()>, Corruption> {
        if self.stage == Stage::Unmarked {
            if self.attachments.may_use_ring(frame.packet.attachments()) {
                return self.write_labels(frame.packet.attachments());
            }
            // A worker forgets buffers only between calls, and a task has no such time. So it keeps
            // none that came with its first request, which is that of the constructor.
            let may_keep = !self.ring.is_unused();
            self.attachments.mark(frame.packet.attachments(), may_keep, &mut self.marks);
            self.stage = Stage::Marked;
        }
        let attachments = frame.packet.attachments();
        let has_resources = self.attachments.passes_resources(attachments, &self.marks);
        if self.stage != Stage::Sent {
            // A worker that waits for a callback is free to take them, although its call is unanswered.
            let is_busy = self.unanswered > 0 && frame.kind != Kind::Return;
            if has_resources && (is_busy || !self.ring.is_read_up_to(self.last_resources)?) {
                return Ok(Step::Idle);
            }
            let mut send = || self.attachments.send(attachments, &self.marks, &mut self.quota);
            let mut sent = send();
            if let Some(Err(error)) = &sent
                && sys::is_congestion(error)
                && !sys::is_over_quota(error)
            {
                // Waiting helps only while the reader has earlier messages of ours to take.
                if !self.ring.is_drained()? {
                    return Ok(Step::Idle);
                }
                sent = send();
            }
            let Some(sent) = sent else {
                if mem::replace(&mut self.stage, Stage::Refused) != Stage::Refused {
                    self.attachments.call_monitor();
                }
                return Ok(Step::Idle);
            };
            self.stage = Stage::Marked;
            match sent {
                Ok(()) => self.stage = Stage::Sent,
                // The other side is gone, which the caller is about to learn in full.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(Step::Idle),
                Err(error) => {
                    self.attachments.abandon(&self.marks);
                    let cause = format!("what it holds cannot be sent: {}", sys::explain(&error));
                    *frame = Fault::new(ErrorKind::Codec, cause).stand_in_for(frame.kind);
                    self.stage = Stage::Unmarked;
                    return Ok(Step::Moved);
                }
            }
        }
        let pushed = self.ring.push((ATTACHMENTS, 0), &self.marks)?;
        if pushed {
            self.stage = Stage::Done;
            if has_resources {
                self.last_resources = self.ring.pushed();
            }
        }
        Ok(Step::moved_if(pushed))
    }
}

/// Reads frames a chunk at a time. Only a whole frame ever comes out.
#[derive(Debug)]
pub(super) struct RingReceiver {
    pub(super) ring: Reader,
    pub(super) attachments: AttachmentReceiver,
    pub(super) arriving: FrameReader,
    /// Whether `arriving` is empty.
    is_between_frames: bool,
    /// Room for a copy of a chunk that describes a part of a frame.
    scratch: Vec<u8>,
}

impl RingReceiver {
    pub(super) fn new(
        region: Region,
        direction: Direction,
        attachments: AttachmentReceiver,
        limit: usize,
    ) -> Self {
        let arriving = FrameReader::new(limit.saturating_add(SLACK));
        Self {
            ring: Reader::new(region, direction),
            attachments,
            arriving,
            is_between_frames: true,
            scratch: Vec::new(),
        }
    }

    /// `frame` is overwritten when a whole one has come.
    #[inline(always)]
    pub(super) fn read(&mut self, frame: &mut Frame) -> Result<Step<()>, Corruption> {
        match self.read_small(frame) {
            Small::Empty => Ok(Step::Idle),
            Small::Taken(()) => Ok(Step::Done(())),
            Small::Other => self.read_any(frame),
        }
    }

    /// As [`Self::read`], for a frame that lies in one cell.
    #[inline(always)]
    pub(super) fn read_small(&mut self, frame: &mut Frame) -> Small<()> {
        let Frame { kind, method, packet, .. } = frame;
        let is_whole = || self.is_between_frames && packet.extras.is_none();
        let read_tag = |(byte, id)| Some((Kind::from_byte(byte).filter(|_| is_whole())?, id));
        match self.ring.pop_small(&mut packet.bytes, read_tag) {
            Small::Taken(tag) => {
                *kind = tag.0;
                *method = tag.1;
                Small::Taken(())
            }
            Small::Empty => Small::Empty,
            Small::Other => Small::Other,
        }
    }

    #[inline(never)]
    fn read_any(&mut self, frame: &mut Frame) -> Result<Step<()>, Corruption> {
        let Self { ring, attachments, arriving, scratch, .. } = self;
        let step = ring.pop(|chunk| match Kind::from_byte(chunk.tag.0) {
            Some(kind) if arriving.is_empty() && frame.packet.extras.is_none() => {
                frame.kind = kind;
                frame.method = chunk.tag.1;
                chunk.copy_to(&mut frame.packet.bytes);
                Ok(Step::Done(()))
            }
            Some(kind) => finish_large(arriving, kind, &chunk, frame).map(Step::Done),
            None => add_piece(arriving, attachments, scratch, &chunk, frame),
        })?;
        self.is_between_frames = self.arriving.is_empty();
        step.unwrap_or(Ok(Step::Idle))
    }
}

/// Takes a chunk that does not end a frame. If blobs are being passed on, the chunk comes out as a `frame`.
#[inline(never)]
fn add_piece(
    arriving: &mut FrameReader,
    attachments: &mut AttachmentReceiver,
    scratch: &mut Vec<u8>,
    chunk: &Chunk<'_>,
    frame: &mut Frame,
) -> Result<Step<()>, Corruption> {
    match chunk.tag.0 {
        HEADER => {
            chunk.copy_to(scratch);
            arriving.begin(scratch)?;
            if arriving.is_passing() {
                *frame = Frame::new(Kind::Header, scratch.clone().into());
                return Ok(Step::Done(()));
            }
        }
        DATA => {
            for half in chunk.halves() {
                arriving.fill(half)?;
            }
            if arriving.is_passing() {
                *frame = Frame::new(Kind::Data, Packet::default());
                chunk.copy_to(&mut frame.packet.bytes);
                return Ok(Step::Done(()));
            }
        }
        ATTACHMENTS => {
            arriving.count_part(0)?;
            chunk.copy_to(scratch);
            match attachments.receive(scratch)? {
                Ok(attachments) => arriving.extras().attachments = attachments,
                Err(fault) => arriving.skip(fault),
            }
        }
        LABELS => {
            arriving.count_part(0)?;
            chunk.copy_to(scratch);
            arriving.extras().attachments = attachments.receive_from_ring(scratch)?;
        }
        FORGET => attachments.forget(chunk.tag.1)?,
        _ => return Err(Corruption("a tag is unknown")),
    }
    Ok(Step::Moved)
}

/// Makes `frame` of its `last` chunk and of the parts that have come before that.
#[inline(never)]
fn finish_large(
    arriving: &mut FrameReader,
    kind: Kind,
    last: &Chunk<'_>,
    frame: &mut Frame,
) -> Result<(), Corruption> {
    // The blobs that have come so far belong to the answer that a record interrupts.
    let packet =
        if kind.interrupts() { Ok(arriving.take_bytes()?.into()) } else { arriving.finish()? };
    *frame = match packet {
        Ok(mut packet) => {
            if last.len > 0 {
                // The frame's room is used again, which saves an allocation for each message.
                packet.bytes = mem::take(&mut frame.packet.bytes);
                last.copy_to(&mut packet.bytes);
            }
            Frame { method: last.tag.1, ..Frame::new(kind, packet) }
        }
        Err(fault) => fault.stand_in_for(kind),
    };
    Ok(())
}
