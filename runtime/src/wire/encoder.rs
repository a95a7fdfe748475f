//! The state of writing one message, in either format.

use super::depth::Depth;
use super::error::{CodecError, Result};
use super::token::{Number, Token};
use super::{Codec, address, arrays, compact, msgpack, path};
use serde::Serialize;
use std::ops::Range;

/// A run of this many bytes travels as a blob, which saves two copies and costs a few allocations.
pub(super) const BLOB_SIZE: usize = 4096;

/// Writes one message. The codec is a field, so that a user's type is compiled once for both.
pub(super) struct Encoder<'a> {
    pub(super) codec: Codec,
    pub(super) bytes: &'a mut Vec<u8>,
    /// Takes the blobs. Without one, long runs stay in the bytes.
    sink: Option<Sink<'a>>,
    /// How many bytes went to the sink.
    sunk: usize,
    limit: usize,
    pub(super) depth: Depth,
}

pub(super) type Sink<'a> = &'a mut dyn FnMut(u8, &[u8]);

impl<'a> Encoder<'a> {
    #[inline]
    pub(super) fn new<'sink: 'a>(
        codec: Codec,
        bytes: &'a mut Vec<u8>,
        limit: usize,
        sink: Option<Sink<'sink>>,
    ) -> Self {
        // The cast shortens the sink's lifetime to that of the bytes.
        let sink = sink.map(|sink| sink as Sink<'a>);
        Self { codec, bytes, sink, sunk: 0, limit, depth: Depth::default() }
    }

    #[inline]
    pub(super) fn put_all<T: Serialize + ?Sized>(mut self, value: &T) -> Result<()> {
        self.put(value)?;
        self.check_room(0)
    }

    #[inline(always)]
    pub(super) fn put<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        if let Some((number, floats)) = arrays::as_floats(value)
            && self.depth.is_shallow()
        {
            if !self.is_compact() {
                self.bytes.extend_from_slice(&msgpack::head_of_floats(number, floats.len()));
            }
            self.bytes.extend_from_slice(floats);
            return Ok(());
        }
        address::check(value, self.is_compact())?;
        match value.serialize(&mut *self) {
            Ok(()) => Ok(()),
            Err(error) => self.put_path(path::refused(value, error)?),
        }
    }

    /// Writes a path that is not UTF-8.
    #[cold]
    fn put_path(&mut self, path: &std::ffi::OsStr) -> Result<()> {
        self.put_head(Token::Seq(1));
        path.serialize(self)
    }

    #[inline]
    pub(super) fn check_room(&self, more: usize) -> Result<()> {
        let size = self.size() + more;
        if size <= self.limit { Ok(()) } else { Err(past_the_limit(size, self.limit)) }
    }

    /// Whether numbers that could be written one by one may go as a run of `size` bytes instead.
    ///
    /// A wide integer can take eight times the room in a run. That must not use up the limit.
    #[inline]
    pub(super) fn may_widen(&self, number: Number, size: usize) -> bool {
        let is_packed = number.layout().size() > 1 && !matches!(number, Number::F32 | Number::F64);
        self.size().saturating_add(size) <= if is_packed { self.limit / 8 } else { self.limit }
    }

    #[inline]
    fn size(&self) -> usize {
        self.bytes.len() + self.sunk
    }

    #[inline]
    pub(super) fn is_compact(&self) -> bool {
        self.codec == Codec::Compact
    }

    #[inline]
    pub(super) fn put_scalar(&mut self, scalar: impl Serialize, token: Token<'_>) -> Result<()> {
        match self.codec {
            Codec::Compact => compact::put(self.bytes, scalar),
            _ => msgpack::put(self.bytes, token),
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn put_head(&mut self, token: Token<'_>) {
        match self.codec {
            Codec::Compact => compact::put_head(self.bytes, token),
            _ => msgpack::put(self.bytes, token),
        }
    }

    /// Puts a head, which could not be known until its body was written, in place of `old`.
    #[cold]
    pub(super) fn replace_head(&mut self, old: Range<usize>, token: Token<'_>) {
        let end = self.bytes.len();
        self.put_head(token);
        let head = self.bytes.split_off(end);
        self.bytes.splice(old, head);
    }

    #[inline]
    pub(super) fn put_run(&mut self, number: Number, run: &[u8]) -> Result<()> {
        if self.is_compact() && run.len() < BLOB_SIZE {
            compact::put_head(self.bytes, Token::Run(number, run));
            return Ok(());
        }
        self.put_any_run(number, run)
    }

    fn put_any_run(&mut self, number: Number, run: &[u8]) -> Result<()> {
        if run.len() >= BLOB_SIZE {
            self.check_room(run.len())?;
            if let Some(sink) = &mut self.sink {
                sink(number as u8, run);
                self.sunk += run.len();
                self.put_head(Token::Blob);
                return Ok(());
            }
        }
        self.put_head(Token::Run(number, run));
        Ok(())
    }

    /// Writes all of a variant that has content, up to that content.
    #[inline(always)]
    pub(super) fn put_variant(&mut self, index: u32, name: &str) -> Result<()> {
        if self.is_compact() {
            compact::put_variant(self.bytes, index, name);
            return Ok(());
        }
        msgpack::put(self.bytes, Token::Map(1));
        self.put_run(Number::Text, name.as_bytes())
    }

    #[inline]
    pub(super) fn put_nested<T: Serialize + ?Sized>(
        &mut self,
        steps: usize,
        value: &T,
    ) -> Result<()> {
        self.depth.enter(steps)?;
        self.put(value)?;
        self.depth.leave(steps);
        Ok(())
    }
}

#[cold]
fn past_the_limit(size: usize, limit: usize) -> CodecError {
    CodecError::too_large(format_args!(
        "it has at least {size} bytes, and `max_message` is {limit}; \
         raise that, or send the data in parts or in a `Shared`"
    ))
}
