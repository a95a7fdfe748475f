//! Cuts a message of any size into pieces, and joins them again, for rings and networks alike.
//!
//! A message is a row of *parts*: its bytes, and each of its blobs. A part goes as a header with
//! its type and length, and then as data in pieces that fit the carrier.

use super::blob::{Blob, RawBytes};
use super::{Corruption, Extras, Fault, Packet};
use crate::error::ErrorKind;
use std::mem;

/// A packet's bytes, or one of its blobs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Part<'a> {
    /// The tag of a blob's element type, or [`Part::BYTES`].
    pub(crate) element: u8,
    pub(crate) data: &'a [u8],
    /// For a carrier that has no other way to mark the end of a message.
    pub(crate) is_last: bool,
}

/// What a carrier moves at a time.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Piece<'a> {
    Header([u8; 8]),
    Data(&'a [u8]),
}

impl<'a> Part<'a> {
    const BYTES: u8 = 0;

    pub(crate) fn bytes(data: &'a [u8]) -> Self {
        Self { element: Self::BYTES, data, is_last: false }
    }

    pub(crate) fn blob(blob: &'a Blob) -> Self {
        Self { element: blob.number(), data: blob.as_bytes(), is_last: false }
    }

    pub(crate) fn header(self) -> [u8; 8] {
        let word =
            (self.data.len() as u64) << 9 | u64::from(self.is_last) << 8 | u64::from(self.element);
        word.to_le_bytes()
    }
}

/// How much of a message has been sent.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct FrameWriter {
    /// How many parts are complete.
    pub(crate) parts: usize,
    /// How much data of the next part is sent, once its header is.
    sent: Option<usize>,
}

impl FrameWriter {
    /// The next piece of `part`, with at most `room` bytes of data, and the writer to go on with
    /// once that piece is sent.
    pub(crate) fn cut(self, part: Part<'_>, room: usize) -> (Piece<'_>, Self) {
        let len = part.data.len();
        let (piece, sent) = match self.sent {
            None => (Piece::Header(part.header()), 0),
            Some(start) => {
                let end = len.min(start + room);
                (Piece::Data(&part.data[start..end]), end)
            }
        };
        let next = if sent == len {
            Self { parts: self.parts + 1, sent: None }
        } else {
            Self { parts: self.parts, sent: Some(sent) }
        };
        (piece, next)
    }
}

/// The message that is arriving. It trusts no piece.
#[derive(Debug)]
pub(crate) struct FrameReader {
    bytes: Vec<u8>,
    extras: Option<Box<Extras>>,
    target: Target,
    /// How many bytes of the newest part are still to come.
    missing: usize,
    /// What the parts so far count for, which must stay within `limit`.
    size: usize,
    limit: usize,
    /// Why the message is being skipped.
    skipped: Option<Box<Fault>>,
    /// If true, blobs are only checked and counted, since their pieces are passed on.
    pub(crate) passes_blobs: bool,
}

/// Where the data of the newest part goes.
#[derive(Clone, Copy, Debug)]
enum Target {
    Bytes,
    Blob,
    /// The carrier passes the pieces on, so they are only counted here.
    Elsewhere,
    /// The data is thrown away, since there is no memory for it.
    Nowhere,
}

/// A part counts for at least this, so that the limit also bounds a flood of empty ones.
const SMALLEST_PART: usize = 128;

impl FrameReader {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            bytes: Vec::new(),
            extras: None,
            target: Target::Nowhere,
            missing: 0,
            size: 0,
            limit,
            skipped: None,
            passes_blobs: false,
        }
    }

    /// Whether nothing of a message has come yet.
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.size == 0 && self.extras.is_none() && self.skipped.is_none()
    }

    /// Takes a [`Piece::Header`], and gives its part's `is_last`.
    pub(crate) fn begin(&mut self, header: &[u8]) -> Result<bool, Corruption> {
        let word =
            u64::from_le_bytes(header.try_into().or(Err(Corruption("a length is out of range")))?);
        let element = word as u8;
        let len = usize::try_from(word >> 9).unwrap_or(usize::MAX);
        self.expect_whole_part()?;
        self.count_part(len)?;
        crate::sys::expect_messages_of(self.size);
        let target = if !crate::sys::could_hold(len) {
            None
        } else if element == Part::BYTES {
            self.bytes = Vec::new();
            self.bytes.try_reserve_exact(len).ok().map(|()| Target::Bytes)
        } else if !Blob::is_possible(element, len) {
            return Err(Corruption("a run of numbers has a wrong type or length"));
        } else if self.passes_blobs {
            Some(Target::Elsewhere)
        } else if let Some(blob) = Blob::with_capacity(element, len) {
            self.extras().blobs.push(blob);
            Some(Target::Blob)
        } else {
            None
        };
        if target.is_none() {
            let cause = format!("the receiver has no memory for {len} bytes; see `memory_limit`");
            self.skip(Fault::new(ErrorKind::TooLarge, cause));
        }
        self.target = target.unwrap_or(Target::Nowhere);
        self.missing = len;
        Ok(word >> 8 & 1 == 1)
    }

    /// Counts a part of `len` bytes against the limit.
    pub(crate) fn count_part(&mut self, len: usize) -> Result<(), Corruption> {
        self.size = self.size.saturating_add(len.max(SMALLEST_PART));
        if self.size > self.limit {
            return Err(Corruption("a message is longer than any that may be sent"));
        }
        Ok(())
    }

    /// Whether the newest part is a blob whose pieces are to be passed on.
    pub(crate) fn is_passing(&self) -> bool {
        matches!(self.target, Target::Elsewhere)
    }

    /// How much data the newest part still lacks.
    #[cfg(feature = "net")]
    pub(crate) fn missing(&self) -> usize {
        self.missing
    }

    /// Takes a [`Piece::Data`].
    pub(crate) fn fill(&mut self, data: RawBytes<'_>) -> Result<(), Corruption> {
        let missing = self.missing.checked_sub(data.len());
        self.missing = missing.ok_or(Corruption("a message is longer than it was said to be"))?;
        let blob = self.extras.as_mut().and_then(|extras| extras.blobs.last_mut());
        match (self.target, blob) {
            (Target::Bytes, _) => data.append_to(&mut self.bytes),
            (Target::Blob, Some(blob)) => blob.append(data),
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_with(Extras::empty)
    }

    /// Has [`Self::finish`] give `fault` in place of the message.
    pub(crate) fn skip(&mut self, fault: Fault) {
        self.skipped = Some(Box::new(fault));
    }

    /// Takes the bytes alone, for a small message that has come in between the parts of another.
    pub(crate) fn take_bytes(&mut self) -> Result<Vec<u8>, Corruption> {
        self.expect_whole_part()?;
        if !self.bytes.is_empty() {
            self.size -= self.bytes.len().max(SMALLEST_PART);
        }
        Ok(mem::take(&mut self.bytes))
    }

    /// Gives the message, or why it was skipped, and makes ready for the next.
    pub(crate) fn finish(&mut self) -> Result<Result<Packet, Fault>, Corruption> {
        self.expect_whole_part()?;
        let Self { bytes, extras, skipped, .. } =
            mem::replace(self, Self { passes_blobs: self.passes_blobs, ..Self::new(self.limit) });
        Ok(match skipped {
            Some(fault) => Err(*fault),
            None => Ok(Packet { bytes, extras }),
        })
    }

    fn expect_whole_part(&self) -> Result<(), Corruption> {
        if self.missing == 0 { Ok(()) } else { Err(Corruption("a message ends too soon")) }
    }
}
