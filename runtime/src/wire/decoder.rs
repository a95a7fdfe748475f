//! The state of reading one message, in either format. It trusts nothing that it reads.

use super::depth::Depth;
use super::error::{CodecError, Result};
use super::token::{Number, Token};
use super::{Blob, Codec, arrays, compact, msgpack};
use serde::de;
use std::fmt::Debug;

/// Reads one message.
pub(super) struct Decoder<'de> {
    pub(super) codec: Codec,
    /// What types are told. It is the message's, even where a run's numbers are read as tokens.
    pub(super) is_human_readable: bool,
    pub(super) rest: &'de [u8],
    /// A self-describing token that comes before `rest`.
    pub(super) ahead: Option<Token<'de>>,
    pub(super) blobs: &'de mut [Blob],
    pub(super) depth: Depth,
    /// How much more memory the value may take, beside its text and its runs of numbers.
    pub(super) room: usize,
}

impl<'de> Decoder<'de> {
    #[inline]
    pub(super) fn new(codec: Codec, rest: &'de [u8], blobs: &'de mut [Blob]) -> Self {
        Self {
            codec,
            is_human_readable: codec != Codec::Compact,
            rest,
            ahead: None,
            blobs,
            depth: Depth::default(),
            room: usize::MAX,
        }
    }

    #[inline]
    pub(super) fn take_all<T: de::Deserialize<'de>>(&mut self) -> Result<T> {
        let value = self.take_value()?;
        self.expect_end()?;
        Ok(value)
    }

    #[inline(always)]
    pub(super) fn take_value<T: de::Deserialize<'de>>(&mut self) -> Result<T> {
        if const { arrays::may_be_floats::<T>() }
            && self.ahead.is_none()
            && self.depth.is_shallow()
            && let Some(floats) = arrays::take_floats(self.codec, &mut self.rest)
        {
            return Ok(floats);
        }
        T::deserialize(self)
    }

    /// Counts an element of a collection. A byte can stand for one of any size, as `None` does.
    #[inline(always)]
    pub(super) fn count<T>(&mut self) -> Result<()> {
        if const { size_of::<T>() > 1 } {
            self.room = self.room.checked_sub(size_of::<T>()).ok_or_else(outgrown)?;
        }
        Ok(())
    }

    /// Counts an option, an enum or a struct, which may be in a box of its own.
    #[inline(always)]
    pub(super) fn count_if_large<T>(&mut self) -> Result<()> {
        if const { size_of::<T>() > 128 } { self.count::<T>() } else { Ok(()) }
    }

    #[inline]
    fn expect_end(&self) -> Result<()> {
        if self.rest.is_empty() && self.blobs.is_empty() && self.ahead.is_none() {
            return Ok(());
        }
        Err(CodecError::malformed("bytes are left over"))
    }

    #[inline]
    pub(super) fn is_compact(&self) -> bool {
        self.codec == Codec::Compact
    }

    /// The next token, which in the compact format has to be a head.
    #[inline]
    pub(super) fn take(&mut self) -> Result<Token<'de>> {
        match self.codec {
            Codec::Compact => compact::take_head(&mut self.rest),
            _ => self.ahead.take().map_or_else(|| msgpack::take(&mut self.rest), Ok),
        }
    }

    /// Refuses a self-describing number that comes next, if a `float` cannot hold it. `rounded` gives what
    /// a float would make of a number. Serde's visitors round in silence.
    pub(super) fn check_exact(&mut self, float: &str, rounded: fn(f64) -> f64) -> Result<()> {
        let token = self.take()?;
        self.ahead = Some(token);
        let integer = match token {
            Token::F64(number) if !number.is_nan() && rounded(number) != number => {
                return Err(inexact(number, float));
            }
            Token::Unsigned(number) => i128::from(number),
            Token::Signed(number) => i128::from(number),
            _ => return Ok(()),
        };
        if rounded(integer as f64) as i128 == integer {
            Ok(())
        } else {
            Err(inexact(integer, float))
        }
    }

    pub(super) fn take_blob(&mut self) -> Result<&'de mut Blob> {
        let blob = self.blobs.split_off_first_mut().filter(|blob| blob.missing() == 0);
        blob.ok_or_else(CodecError::cut_short)
    }

    /// The head of a map or a struct.
    #[inline(always)]
    pub(super) fn take_map(&mut self, expected: &dyn de::Expected) -> Result<usize> {
        self.take_short_head(None).map_or_else(|| self.take_any_map(expected), Ok)
    }

    /// As [`compact::take_short_head`].
    #[inline(always)]
    pub(super) fn take_short_head(&mut self, kind: Option<Number>) -> Option<usize> {
        if self.is_compact() { compact::take_short_head(&mut self.rest, kind) } else { None }
    }

    fn take_any_map(&mut self, expected: &dyn de::Expected) -> Result<usize> {
        match self.take()? {
            Token::Map(len) => Ok(len),
            Token::Seq(len) if self.is_compact() => Ok(len),
            _ => Err(CodecError::malformed(format_args!(
                "it has something else in place of {expected}"
            ))),
        }
    }

    /// The head of a tuple struct or of a variant's fields, which must say `len`.
    #[inline]
    pub(super) fn take_count(&mut self, len: usize, name: &str) -> Result<()> {
        let is_right = match self.take_short_head(None) {
            Some(written) => written == len,
            None => matches!(self.take()?, Token::Seq(written) if written == len),
        };
        if is_right { Ok(()) } else { Err(miscounted(name, len)) }
    }

    /// A variant's name, and whether that is all of it.
    pub(super) fn take_described_variant(&mut self) -> Result<(&'de str, bool)> {
        let first = self.take()?;
        let is_bare = !matches!(first, Token::Map(1));
        match if is_bare { first } else { self.take()? } {
            Token::Run(Number::Text, name) => {
                Ok((str::from_utf8(name).map_err(CodecError::new)?, is_bare))
            }
            _ => Err(CodecError::malformed("it has something else in place of an enum")),
        }
    }

    #[inline(always)]
    pub(super) fn nested<T>(
        &mut self,
        steps: usize,
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.depth.enter(steps)?;
        // Taken apart, a small value stays in registers. To move the whole result would stall.
        let value = match read(self) {
            Ok(value) => value,
            Err(error) => {
                self.depth.leave(steps);
                return Err(error);
            }
        };
        self.depth.leave(steps);
        Ok(value)
    }
}

#[cold]
fn miscounted(name: &str, len: usize) -> CodecError {
    CodecError::new(format_args!(
        "`{name}` reads {len} unnamed fields but wrote another number; to skip one in only \
         one direction, name the fields and choose the self-describing codec"
    ))
}

#[cold]
fn outgrown() -> CodecError {
    CodecError::too_large("its value would take far more memory than `max_message`; raise that")
}

#[cold]
fn inexact(number: impl Debug, float: &str) -> CodecError {
    CodecError::new(format_args!("an `{float}` cannot hold {number:?} exactly"))
}
