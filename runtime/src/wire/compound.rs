//! Writes the parts of a sequence, map, struct or variant, and corrects its head to their number.

use super::depth::LEVEL;
use super::encoder::Encoder;
use super::error::{CodecError, Result};
use super::token::{Number, Token};
use super::{Codec, compact};
use serde::ser::{self, Serialize};
use std::ops::Range;

/// Anything with items or fields, while it is being written.
pub(super) struct Compound<'e, 'a> {
    pub(super) encoder: &'e mut Encoder<'a>,
    shape: Shape,
    /// Where the head is, which says `promised`.
    head: Range<usize>,
    pub(super) promised: usize,
    pub(super) count: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    Seq,
    Map,
    /// A sequence whose length the reader knows.
    Tuple,
}

impl Shape {
    #[inline]
    fn head(self, len: usize) -> Token<'static> {
        if self == Self::Map { Token::Map(len) } else { Token::Seq(len) }
    }
}

impl<'e, 'a> Compound<'e, 'a> {
    #[inline]
    pub(super) fn open(
        encoder: &'e mut Encoder<'a>,
        shape: Shape,
        promised: usize,
    ) -> Result<Self> {
        encoder.depth.enter(LEVEL)?;
        let start = encoder.bytes.len();
        if !(shape == Shape::Tuple && encoder.is_compact()) {
            encoder.put_head(shape.head(promised));
        }
        Ok(Self { head: start..encoder.bytes.len(), encoder, shape, promised, count: 0 })
    }

    #[inline]
    pub(super) fn put_item<T: Serialize + ?Sized>(
        &mut self,
        counts_as: usize,
        item: &T,
    ) -> Result<()> {
        let start = self.encoder.bytes.len();
        self.encoder.put(item)?;
        if self.encoder.bytes.len() == start {
            self.encoder.bytes.push(0);
        }
        self.count += counts_as;
        self.encoder.check_room(0)
    }

    #[inline(always)]
    fn put_field<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        self.count += 1;
        self.encoder.put(value)
    }

    #[inline]
    pub(super) fn close(self) -> Result<()> {
        if u32::try_from(self.count).is_err() {
            return Err(CodecError::too_large("a sequence or a map has 2^32 items or more"));
        }
        if self.count != self.promised && !self.head.is_empty() {
            self.encoder.replace_head(self.head, self.shape.head(self.count));
        }
        self.encoder.depth.leave(LEVEL);
        Ok(())
    }

    /// Takes back all that it has written.
    #[inline]
    pub(super) fn undo(self) -> &'e mut Encoder<'a> {
        self.encoder.bytes.truncate(self.head.start);
        self.encoder.depth.leave(LEVEL);
        self.encoder
    }
}

/// Implements serde's traits for [`Compound`], given all but what they have in common.
macro_rules! compounds {
    ($($($trait:ident),+ => $methods:tt)*) => { $($(compounds!(@one $trait $methods);)+)* };
    (@one $trait:ident { $($methods:tt)* }) => {
        impl ser::$trait for Compound<'_, '_> {
            type Ok = ();
            type Error = CodecError;

            $($methods)*

            #[inline]
            fn end(self) -> Result<()> {
                self.close()
            }
        }
    };
}

compounds! {
    SerializeMap => {
        #[inline]
        fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
            self.put_item(1, key)
        }

        #[inline]
        fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
            self.put_item(0, value)
        }
    }
    SerializeTuple => {
        #[inline]
        fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
            self.put_field(value)
        }
    }
    SerializeTupleStruct, SerializeTupleVariant => {
        #[inline]
        fn serialize_field<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
            self.put_field(value)
        }
    }
    SerializeStruct, SerializeStructVariant => {
        #[inline(always)]
        fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> Result<()> {
            match self.encoder.codec {
                Codec::Compact => compact::put_field(self.encoder.bytes, name),
                _ => self.encoder.put_run(Number::Text, name.as_bytes())?,
            }
            self.put_field(value)
        }

        fn skip_field(&mut self, name: &str) -> Result<()> {
            if !self.encoder.is_compact() {
                return Ok(());
            }
            Err(CodecError::needs_description(format_args!("the field `{name}` has `skip_serializing_if`")))
        }
    }
}
