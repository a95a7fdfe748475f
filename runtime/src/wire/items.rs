//! Hands a visitor the parts of a sequence, map, struct or variant, and checks that it took them all.

use super::decoder::Decoder;
use super::depth::LEVEL;
use super::error::{CodecError, Result};
use super::token::{Number, Token};
use super::{Codec, compact};
use serde::de::{self, Deserialize, DeserializeSeed, IntoDeserializer, Visitor};
use std::slice::ChunksExact;

impl<'de> Decoder<'de> {
    #[inline]
    pub(super) fn visit_tuple_struct<V: Visitor<'de>>(
        &mut self,
        name: &str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value> {
        self.take_count(len, name)?;
        Fields::visit(self, name, len, None, visitor)
    }

    #[inline]
    pub(super) fn visit_struct<V: Visitor<'de>>(
        &mut self,
        name: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let len = self.take_map(&visitor)?;
        match self.codec {
            Codec::Compact => Fields::visit(self, name, len, Some(fields), visitor),
            _ => Elements::visit(self, len, |items| visitor.visit_map(items))
                .map_err(|error| error.within(name)),
        }
    }
}

/// The items of a sequence, or the entries of a map.
pub(super) struct Elements<'a, 'de> {
    decoder: &'a mut Decoder<'de>,
    left: usize,
}

impl<'de> Elements<'_, 'de> {
    #[inline]
    pub(super) fn visit<T>(
        decoder: &mut Decoder<'de>,
        len: usize,
        visit: impl FnOnce(&mut Elements<'_, 'de>) -> Result<T>,
    ) -> Result<T> {
        // Every item takes a byte, so a false length can neither reserve much nor loop for long.
        if len > decoder.rest.len() {
            return Err(CodecError::cut_short());
        }
        decoder.nested(LEVEL, |decoder| {
            let mut items = Elements { decoder, left: len };
            let value = visit(&mut items);
            if items.left > 0 && value.is_ok() { Err(unread(items.left)) } else { value }
        })
    }

    #[inline]
    fn take<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        self.decoder.count::<S::Value>()?;
        let before = self.decoder.rest.len();
        let item = seed.deserialize(&mut *self.decoder)?;
        if self.decoder.rest.len() == before {
            self.decoder.rest.split_off_first().ok_or_else(CodecError::cut_short)?;
        }
        Ok(item)
    }
}

impl<'de> de::SeqAccess<'de> for Elements<'_, 'de> {
    type Error = CodecError;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        Ok(Some(self.take(seed)?))
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        Some(self.left)
    }
}

impl<'de> de::MapAccess<'de> for Elements<'_, 'de> {
    type Error = CodecError;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        self.take(seed)
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        Some(self.left)
    }
}

#[cold]
fn unread(count: usize) -> CodecError {
    CodecError::malformed(format_args!("{count} items of a sequence or a map were not read"))
}

/// Fields that are known by their position.
pub(super) struct Fields<'a, 'de> {
    decoder: &'a mut Decoder<'de>,
    owner: &'a str,
    left: usize,
    /// For a struct: its names, how many fields have been read, and how many aliases passed over.
    names: Option<&'static [&'static str]>,
    position: usize,
    aliases: usize,
    /// There are more names than fields: the rest are aliases, or were not written.
    may_lack_some: bool,
}

impl<'de> Fields<'_, 'de> {
    #[inline]
    pub(super) fn visit<V: Visitor<'de>>(
        decoder: &mut Decoder<'de>,
        owner: &str,
        len: usize,
        names: Option<&'static [&'static str]>,
        visitor: V,
    ) -> Result<V::Value> {
        decoder.nested(LEVEL, |decoder| {
            let may_lack_some = names.is_some_and(|names| names.len() > len);
            let mut fields =
                Fields { decoder, owner, left: len, names, position: 0, aliases: 0, may_lack_some };
            let value = visitor.visit_seq(&mut fields);
            if fields.left > 0 && names.is_some() && value.is_ok() {
                Err(lopsided(owner))
            } else {
                value
            }
        })
    }

    /// Reads up to the value of the next field. False if there is none.
    #[inline(always)]
    fn begin_next(&mut self) -> Result<bool> {
        if self.left == 0 {
            // Saying that there is none would put a default in the last field, whichever is missing.
            return if self.may_lack_some { Err(lopsided(self.owner)) } else { Ok(false) };
        }
        if let Some(names) = self.names {
            let aliases =
                compact::take_field(&mut self.decoder.rest, names, self.position, self.aliases)?;
            self.aliases = aliases.ok_or_else(|| lopsided(self.owner))?;
            self.position += 1;
        }
        self.left -= 1;
        Ok(true)
    }
}

// For the reference, since serde's own forwarding is not inlined.
impl<'de> de::SeqAccess<'de> for &mut Fields<'_, 'de> {
    type Error = CodecError;

    // Inlined into the visitor, the checks below are decided at compile time for an array.
    #[inline(always)]
    fn next_element<T: Deserialize<'de>>(&mut self) -> Result<Option<T>> {
        if !self.begin_next()? {
            return Ok(None);
        }
        // With `map`, a small value would be stored in parts and loaded as one word, which stalls.
        Ok(Some(self.decoder.take_value()?))
    }

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if !self.begin_next()? {
            return Ok(None);
        }
        Ok(Some(seed.deserialize(&mut *self.decoder)?))
    }
}

#[cold]
fn lopsided(owner: &str) -> CodecError {
    CodecError::needs_description(format_args!(
        "`{owner}` writes other fields than it reads (by `skip_serializing`, `skip_deserializing`, \
         `tag` or a one-way `rename`)"
    ))
}

/// The elements of a run, for a visitor that wants them one by one.
pub(super) struct Numbers<'de> {
    number: Number,
    /// Whether each element is an array of numbers.
    has_arrays: bool,
    elements: ChunksExact<'de, u8>,
    /// Has no bytes, and is given each element as a token.
    decoder: Decoder<'de>,
}

impl<'de> Numbers<'de> {
    /// With a `width`, the elements are arrays of that many numbers.
    pub(super) fn visit<V: Visitor<'de>>(
        outer: &mut Decoder<'_>,
        number: Number,
        width: Option<u8>,
        run: &'de [u8],
        visitor: V,
    ) -> Result<V::Value> {
        let size = number.layout().size() * usize::from(width.unwrap_or(1));
        if size == 0 || !run.len().is_multiple_of(size) {
            return Err(CodecError::cut_short());
        }
        let mut decoder = Decoder::new(Codec::SelfDescribing, &[], &mut []);
        decoder.is_human_readable = outer.is_human_readable;
        decoder.room = outer.room;
        let mut numbers = Numbers {
            number,
            has_arrays: width.is_some(),
            elements: run.chunks_exact(size),
            decoder,
        };
        let value = visitor.visit_seq(&mut numbers);
        outer.room = numbers.decoder.room;
        let left = numbers.elements.len();
        if left > 0 && value.is_ok() { Err(unread(left)) } else { value }
    }
}

impl<'de> de::SeqAccess<'de> for Numbers<'de> {
    type Error = CodecError;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(element) = self.elements.next() else { return Ok(None) };
        self.decoder.count::<S::Value>()?;
        self.decoder.ahead = Some(if self.has_arrays {
            Token::Run(self.number, element)
        } else {
            self.number.read(element)
        });
        seed.deserialize(&mut self.decoder).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.elements.len())
    }
}

/// A variant whose name has been read.
pub(super) struct Variant<'a, 'de> {
    pub(super) decoder: &'a mut Decoder<'de>,
    pub(super) name: &'de str,
    /// No content follows the name.
    pub(super) is_bare: bool,
}

impl<'a, 'de> Variant<'a, 'de> {
    #[inline]
    fn content(self) -> Result<&'a mut Decoder<'de>> {
        if self.is_bare {
            return Err(CodecError::malformed(format_args!("`{}` has no content", self.name)));
        }
        Ok(self.decoder)
    }
}

impl<'de> de::EnumAccess<'de> for Variant<'_, 'de> {
    type Error = CodecError;
    type Variant = Self;

    #[inline]
    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        Ok((seed.deserialize(IntoDeserializer::<CodecError>::into_deserializer(self.name))?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_, 'de> {
    type Error = CodecError;

    #[inline]
    fn unit_variant(self) -> Result<()> {
        match self.decoder.codec {
            Codec::Compact => self.decoder.take_count(0, self.name),
            _ if self.is_bare => Ok(()),
            // The reader skips this variant's field, or takes it for `#[serde(other)]`.
            _ => de::IgnoredAny::deserialize(self.decoder).map(drop),
        }
    }

    #[inline]
    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        if self.decoder.is_compact() {
            self.decoder.take_count(1, self.name)?;
        }
        self.content()?.nested(LEVEL, |decoder| seed.deserialize(decoder))
    }

    #[inline]
    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value> {
        let name = self.name;
        self.content()?.visit_tuple_struct(name, len, visitor)
    }

    #[inline]
    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let name = self.name;
        self.content()?.visit_struct(name, fields, visitor)
    }
}
