//! Serde's deserializer for both formats: what a visitor is shown of each kind of value.
#![allow(clippy::needless_question_mark, reason = "see `Decoder::nested`")]

use super::decoder::Decoder;
use super::depth::WRAPPER;
use super::error::{CodecError, Result};
use super::items::{Elements, Fields, Numbers, Variant};
use super::token::{Number, Token};
use super::{Blob, Codec, address, arrays, bulk, compact, path};
use serde::de::{self, Visitor};
use std::mem;

impl<'de> Decoder<'de> {
    /// Shows the visitor the value that starts with `token`. A run of bytes, whether it was written
    /// as a sequence or as a byte string, is shown as `bytes_as`. The visitor has said whether what it
    /// reads `is_kept`, as a `String` is.
    fn visit<V: Visitor<'de>>(
        &mut self,
        token: Token<'de>,
        bytes_as: Option<Number>,
        is_kept: bool,
        visitor: V,
    ) -> Result<V::Value> {
        let shown = |number| match number {
            Number::U8 | Number::Bytes => bytes_as.unwrap_or(number),
            _ => number,
        };
        match token {
            Token::Nil => visitor.visit_unit(),
            Token::Some(_) => self.nested(WRAPPER, |decoder| visitor.visit_some(decoder)),
            Token::Bool(value) => visitor.visit_bool(value),
            Token::Unsigned(value) => visitor.visit_u64(value),
            Token::Signed(value) => visitor.visit_i64(value),
            Token::U128(value) => visitor.visit_u128(u128::from_be_bytes(value)),
            Token::I128(value) => visitor.visit_i128(i128::from_be_bytes(value)),
            Token::F32(value) => visitor.visit_f32(value),
            Token::F64(value) => visitor.visit_f64(value),
            Token::Seq(len) => Elements::visit(self, len, |items| visitor.visit_seq(items)),
            Token::Map(len) => Elements::visit(self, len, |items| visitor.visit_map(items)),
            Token::Run(number, run) => self.visit_run(shown(number), run, visitor),
            Token::Blob => {
                let blob = self.take_blob()?;
                match shown(blob.element()) {
                    Number::Text if is_kept => {
                        let text = String::from_utf8(mem::take(blob).into_vec());
                        visitor.visit_string(text.map_err(CodecError::new)?)
                    }
                    Number::Bytes if is_kept => visitor.visit_byte_buf(mem::take(blob).into_vec()),
                    number if bulk::only_collects::<V>(number) => {
                        Ok(bulk::collect::<V>(number, mem::take(blob)))
                    }
                    // A type may insist on borrowing text and bytes, whatever their length.
                    number => self.visit_run(number, blob.as_bytes(), visitor),
                }
            }
            Token::Arrays(width) => self.visit_arrays(width, visitor),
        }
    }

    /// Out of line and cold, or each copy of the short compact code for a tuple would carry all of this too.
    #[cold]
    #[inline(never)]
    fn visit_described_tuple<V: Visitor<'de>>(&mut self, visitor: V) -> Result<V::Value> {
        let token = self.take()?;
        self.visit(token, Some(Number::U8), false, visitor)
    }

    #[inline]
    fn visit_run<V: Visitor<'de>>(
        &mut self,
        number: Number,
        run: &'de [u8],
        visitor: V,
    ) -> Result<V::Value> {
        match number {
            Number::Text => {
                visitor.visit_borrowed_str(str::from_utf8(run).map_err(CodecError::new)?)
            }
            Number::Bytes => visitor.visit_borrowed_bytes(run),
            _ if bulk::only_collects::<V>(number) => match Blob::copy_of(number as u8, run) {
                Some(blob) => Ok(bulk::collect::<V>(number, blob)),
                None => Err(CodecError::cut_short()),
            },
            _ => Numbers::visit(self, number, None, run, visitor),
        }
    }

    fn visit_arrays<V: Visitor<'de>>(&mut self, width: u8, visitor: V) -> Result<V::Value> {
        let (number, run, collected) = match self.take()? {
            Token::Run(number, run) => {
                let collect =
                    |run| arrays::collect::<V>(width, &mut Blob::copy_of(number as u8, run)?);
                // The run is copied only once an empty one has shown that to be of use.
                (number, run, collect(&[]).and_then(|_| collect(run)))
            }
            Token::Blob => {
                let blob = self.take_blob()?;
                let collected = arrays::collect::<V>(width, blob);
                (blob.element(), blob.as_bytes(), collected)
            }
            _ => return Err(CodecError::malformed("its arrays have no numbers")),
        };
        collected.map_or_else(|| Numbers::visit(self, number, Some(width), run, visitor), Ok)
    }
}

macro_rules! scalars {
    ($($method:ident => $visit:ident,)*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            match self.codec {
                Codec::Compact => visitor.$visit(compact::take(&mut self.rest)?),
                _ => Ok(self.deserialize_any(visitor)?),
            }
        }
    )*};
}

macro_rules! floats {
    ($($method:ident => $visit:ident($type:ty),)*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            if !self.is_compact() {
                self.check_exact(stringify!($type), |number| (number as $type).into())?;
                return Ok(self.deserialize_any(visitor)?);
            }
            let bytes = compact::take_bytes(&mut self.rest)?;
            visitor.$visit(<$type>::from_le_bytes(bytes))
        }
    )*};
}

macro_rules! with_heads {
    ($($method:ident => $bytes_as:expr, $is_kept:literal,)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            let token = self.take()?;
            self.visit(token, $bytes_as, $is_kept, visitor)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for &mut Decoder<'de> {
    type Error = CodecError;

    #[inline]
    fn is_human_readable(&self) -> bool {
        self.is_human_readable
    }

    #[inline(never)]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.is_compact() {
            return Err(CodecError::needs_description(
                "a type in it asks what comes next (as untagged and tagged enums, `flatten` and \
                 `serde_json::Value` do)",
            ));
        }
        let token = self.take()?;
        self.visit(token, None, false, visitor)
    }

    serde::forward_to_deserialize_any!(identifier);

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.codec == Codec::BetweenBuilds {
            return Err(CodecError::new(
                "it has a field for which the reader's type has no place; give both builds the same \
                 type, and skip a field in both directions or in none",
            ));
        }
        self.deserialize_any(visitor)
    }

    scalars! {
        deserialize_bool => visit_bool,
        deserialize_u8 => visit_u8,
        deserialize_u16 => visit_u16,
        deserialize_u32 => visit_u32,
        deserialize_u64 => visit_u64,
        deserialize_u128 => visit_u128,
        deserialize_i8 => visit_i8,
        deserialize_i16 => visit_i16,
        deserialize_i32 => visit_i32,
        deserialize_i64 => visit_i64,
        deserialize_i128 => visit_i128,
    }

    floats! {
        deserialize_f32 => visit_f32(f32),
        deserialize_f64 => visit_f64(f64),
    }

    with_heads! {
        deserialize_char => None, false,
        deserialize_str => None, false,
        deserialize_byte_buf => Some(Number::Bytes), true,
        deserialize_seq => Some(Number::U8), false,
    }

    #[inline]
    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if let Some(len) = self.take_short_head(Some(Number::Bytes)) {
            let bytes = self.rest.split_off(..len).ok_or_else(CodecError::cut_short)?;
            return visitor.visit_borrowed_bytes(bytes);
        }
        let token = self.take()?;
        self.visit(token, Some(Number::Bytes), false, visitor)
    }

    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if let Some(len) = self.take_short_head(Some(Number::Text)) {
            let text = self.rest.split_off(..len).ok_or_else(CodecError::cut_short)?;
            return self.visit_run(Number::Text, text, visitor);
        }
        match self.take()? {
            token if path::begins::<V>(token) => path::take(self),
            token => self.visit(token, None, true, visitor),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.count_if_large::<V::Value>()?;
        let is_some = match self.codec {
            Codec::Compact => compact::take(&mut self.rest)?,
            _ => match self.take()? {
                Token::Nil => false,
                Token::Some(_) => true,
                content => {
                    self.ahead = Some(content);
                    true
                }
            },
        };
        if is_some {
            self.nested(WRAPPER, |decoder| visitor.visit_some(decoder))
        } else {
            visitor.visit_none()
        }
    }

    #[inline]
    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.is_compact() { visitor.visit_unit() } else { self.deserialize_any(visitor) }
    }

    #[inline]
    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        self.deserialize_unit(visitor)
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        self.nested(WRAPPER, |decoder| visitor.visit_newtype_struct(decoder))
    }

    #[inline]
    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value> {
        match self.codec {
            Codec::Compact => Fields::visit(self, "tuple", len, None, visitor),
            _ => self.visit_described_tuple(visitor),
        }
    }

    #[inline]
    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        name: &str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value> {
        self.visit_tuple_struct(name, len, visitor)
    }

    #[inline]
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let len = self.take_map(&visitor)?;
        Elements::visit(self, len, |items| visitor.visit_map(items))
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        self.count_if_large::<V::Value>()?;
        self.visit_struct(name, fields, visitor)
    }

    #[inline]
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        owner: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        if self.is_compact()
            && let Some(address) = address::take(&mut self.rest)
        {
            return address;
        }
        self.count_if_large::<V::Value>()?;
        let (name, is_bare) = match self.codec {
            Codec::Compact => (compact::take_variant(&mut self.rest, variants)?, false),
            _ => self.take_described_variant()?,
        };
        // Serde's visitor would take the first for all of them.
        if variants.iter().filter(|variant| **variant == name).nth(1).is_some() {
            return Err(ambiguous(owner, name));
        }
        visitor.visit_enum(Variant { decoder: self, name, is_bare })
    }
}

#[cold]
fn ambiguous(owner: &str, name: &str) -> CodecError {
    CodecError::new(format_args!(
        "`{owner}` has several variants that serde calls `{name}`; rename all but one"
    ))
}
