//! Serde's serializer for both formats: what each kind of value is written as.

use super::compound::{Compound, Shape};
use super::depth::{LEVEL, WRAPPER};
use super::encoder::Encoder;
use super::error::{CodecError, Result};
use super::sequence::Sequence;
use super::token::{Number, Token};
use super::{Codec, address, arrays, bulk, compact, msgpack};
use serde::ser::{self, Serialize, SerializeSeq};

macro_rules! scalars {
    ($($method:ident($type:ty) => $token:ident,)*) => {$(
        #[inline]
        fn $method(self, value: $type) -> Result<()> {
            // Not `put_scalar`: its token would be built even where it is not written.
            match self.codec {
                Codec::Compact => compact::put(self.bytes, value),
                _ => msgpack::put(self.bytes, Token::$token(value.into())),
            }
            Ok(())
        }
    )*};
}

macro_rules! floats {
    ($($method:ident($type:ty) => $token:ident,)*) => {$(
        #[inline]
        fn $method(self, value: $type) -> Result<()> {
            match self.codec {
                Codec::Compact => self.bytes.extend_from_slice(&value.to_le_bytes()),
                _ => msgpack::put(self.bytes, Token::$token(value)),
            }
            Ok(())
        }
    )*};
}

impl<'e, 'a> ser::Serializer for &'e mut Encoder<'a> {
    type Ok = ();
    type Error = CodecError;
    type SerializeSeq = Sequence<'e, 'a>;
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
    }

    floats! {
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
    fn serialize_newtype_variant<T>(
        self,
        owner: &str,
        index: u32,
        name: &str,
        value: &T,
    ) -> Result<()>
    where
        T: Serialize + ?Sized,
    {
        if let Some(scoped) = address::scoped_variant(owner, value) {
            address::put(self.bytes, scoped);
            return Ok(());
        }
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
        } else if let Some((width, number, run)) = arrays::as_arrays(&items)
            && self.may_widen(number, run.len())
        {
            self.put_head(Token::Arrays(width));
            return self.put_run(number, run);
        }
        let mut seq = Sequence::open(self, items.size_hint().0)?;
        items.try_for_each(|item| seq.serialize_element(&item))?;
        seq.end()
    }

    #[inline]
    fn serialize_seq(self, len: Option<usize>) -> Result<Sequence<'e, 'a>> {
        Sequence::open(self, len.unwrap_or(0))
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
