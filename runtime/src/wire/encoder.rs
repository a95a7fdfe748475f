//! The serde serializer, for both formats.

use super::bulk::{self, Number};
use super::compound::{Compound, Shape};
use super::depth::{Depth, LEVEL, WRAPPER};
use super::error::{CodecError, Result};
use super::token::Token;
use super::{Codec, compact, msgpack};
use serde::ser::{self, Serialize};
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
    pub(super) fn new(
        codec: Codec,
        bytes: &'a mut Vec<u8>,
        limit: usize,
        sink: Option<Sink<'a>>,
    ) -> Self {
        Self { codec, bytes, sink, sunk: 0, limit, depth: Depth::default() }
    }

    #[inline]
    pub(super) fn put_all<T: Serialize + ?Sized>(mut self, value: &T) -> Result<()> {
        value.serialize(&mut self)?;
        self.check_room(0)
    }

    #[inline]
    pub(super) fn check_room(&self, more: usize) -> Result<()> {
        let size = self.bytes.len() + self.sunk + more;
        if size <= self.limit { Ok(()) } else { Err(past_the_limit(size, self.limit)) }
    }

    #[inline]
    pub(super) fn is_compact(&self) -> bool {
        self.codec == Codec::Compact
    }

    #[inline]
    fn put_scalar(&mut self, scalar: impl Serialize, token: Token<'_>) -> Result<()> {
        match self.codec {
            Codec::Compact => compact::put(self.bytes, scalar),
            Codec::SelfDescribing => msgpack::put(self.bytes, token),
        }
        Ok(())
    }

    #[inline]
    pub(super) fn put_head(&mut self, token: Token<'_>) {
        match self.codec {
            Codec::Compact => compact::put_head(self.bytes, token),
            Codec::SelfDescribing => msgpack::put(self.bytes, token),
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

    pub(super) fn put_run(&mut self, number: Number, run: &[u8]) -> Result<()> {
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
    fn put_variant(&mut self, index: u32, name: &str) -> Result<()> {
        if self.is_compact() {
            compact::put_variant(self.bytes, index, name);
            return Ok(());
        }
        msgpack::put(self.bytes, Token::Map(1));
        self.put_run(Number::Text, name.as_bytes())
    }

    #[inline]
    fn put_nested<T: Serialize + ?Sized>(&mut self, steps: usize, value: &T) -> Result<()> {
        self.depth.enter(steps)?;
        value.serialize(&mut *self)?;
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

macro_rules! scalars {
    ($($method:ident($type:ty) => $token:ident,)*) => {$(
        #[inline]
        fn $method(self, value: $type) -> Result<()> {
            self.put_scalar(value, Token::$token(value.into()))
        }
    )*};
}

impl<'e, 'a> ser::Serializer for &'e mut Encoder<'a> {
    type Ok = ();
    type Error = CodecError;
    type SerializeSeq = Compound<'e, 'a>;
    type SerializeTuple = Compound<'e, 'a>;
    type SerializeTupleStruct = Compound<'e, 'a>;
    type SerializeTupleVariant = Compound<'e, 'a>;
    type SerializeMap = Compound<'e, 'a>;
    type SerializeStruct = Compound<'e, 'a>;
    type SerializeStructVariant = Compound<'e, 'a>;

    /// Serde reads tagged enums and flattened fields from a buffer that always claims to be human
    /// readable, so an `IpAddr` in one must have been written that way.
    #[inline]
    fn is_human_readable(&self) -> bool {
        !self.is_compact()
    }

    scalars! {
        serialize_bool(bool) => Bool,
        serialize_u8(u8) => Unsigned,
        serialize_u16(u16) => Unsigned,
        serialize_u32(u32) => Unsigned,
        serialize_u64(u64) => Unsigned,
        serialize_i8(i8) => Signed,
        serialize_i16(i16) => Signed,
        serialize_i32(i32) => Signed,
        serialize_i64(i64) => Signed,
        serialize_f32(f32) => F32,
        serialize_f64(f64) => F64,
    }

    fn serialize_u128(self, value: u128) -> Result<()> {
        self.put_scalar(value, Token::U128(value.to_be_bytes()))
    }

    fn serialize_i128(self, value: i128) -> Result<()> {
        self.put_scalar(value, Token::I128(value.to_be_bytes()))
    }

    fn serialize_char(self, value: char) -> Result<()> {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Result<()> {
        self.put_run(Number::Text, value.as_bytes())
    }

    #[inline]
    fn serialize_bytes(self, value: &[u8]) -> Result<()> {
        self.put_run(Number::Bytes, value)
    }

    #[inline]
    fn serialize_none(self) -> Result<()> {
        self.put_scalar(false, Token::Nil)
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<()> {
        if self.is_compact() {
            compact::put(self.bytes, true);
        }
        let start = self.bytes.len();
        self.put_nested(WRAPPER, value)?;
        if !self.is_compact() && msgpack::needs_some(&self.bytes[start..]) {
            self.replace_head(start..start, Token::Some(self.bytes.len() - start));
        }
        Ok(())
    }

    #[inline]
    fn serialize_unit(self) -> Result<()> {
        self.put_scalar((), Token::Nil)
    }

    #[inline]
    fn serialize_unit_struct(self, _: &str) -> Result<()> {
        self.serialize_unit()
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Result<()> {
        self.put_nested(WRAPPER, value)
    }

    #[inline(always)]
    fn serialize_unit_variant(self, _: &str, index: u32, name: &str) -> Result<()> {
        if !self.is_compact() {
            return self.serialize_str(name);
        }
        compact::put_variant(self.bytes, index, name);
        compact::put_head(self.bytes, Token::Seq(0));
        Ok(())
    }

    #[inline]
    fn serialize_newtype_variant<T>(self, _: &str, index: u32, name: &str, value: &T) -> Result<()>
    where
        T: Serialize + ?Sized,
    {
        self.put_variant(index, name)?;
        if self.is_compact() {
            compact::put_head(self.bytes, Token::Seq(1));
        }
        self.put_nested(LEVEL, value)
    }

    #[inline]
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<()> {
        let mut items = items.into_iter();
        if let Some((number, run)) = bulk::as_run(&items) {
            return self.put_run(number, run);
        }
        let mut seq = Compound::open(self, Shape::Seq, items.size_hint().0)?;
        items.try_for_each(|item| seq.put_item(1, &item))?;
        seq.close()
    }

    #[inline]
    fn serialize_seq(self, len: Option<usize>) -> Result<Compound<'e, 'a>> {
        Compound::open(self, Shape::Seq, len.unwrap_or(0))
    }

    #[inline]
    fn serialize_map(self, len: Option<usize>) -> Result<Compound<'e, 'a>> {
        Compound::open(self, Shape::Map, len.unwrap_or(0))
    }

    #[inline]
    fn serialize_tuple(self, len: usize) -> Result<Compound<'e, 'a>> {
        Compound::open(self, Shape::Tuple, len)
    }

    #[inline]
    fn serialize_tuple_struct(self, _: &str, len: usize) -> Result<Compound<'e, 'a>> {
        Compound::open(self, Shape::Seq, len)
    }

    #[inline]
    fn serialize_struct(self, _: &str, len: usize) -> Result<Compound<'e, 'a>> {
        Compound::open(self, Shape::Map, len)
    }

    #[inline]
    fn serialize_tuple_variant(
        self,
        _: &str,
        index: u32,
        name: &str,
        len: usize,
    ) -> Result<Compound<'e, 'a>> {
        self.put_variant(index, name)?;
        Compound::open(self, Shape::Seq, len)
    }

    #[inline]
    fn serialize_struct_variant(
        self,
        _: &str,
        index: u32,
        name: &str,
        len: usize,
    ) -> Result<Compound<'e, 'a>> {
        self.put_variant(index, name)?;
        Compound::open(self, Shape::Map, len)
    }
}
