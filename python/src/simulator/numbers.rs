//! Reads an action of any serde type from a flat run of numbers.
//!
//! A number, a `bool` and an enum without data each take one number. An array, a tuple and a struct
//! take those of their members in order, and a `Vec` takes all that are left.

use super::spaces::is_float;
use procworker::vec_env::ElementType;
use serde::de::{self, DeserializeSeed, IntoDeserializer, Unexpected, Visitor};
use std::fmt;

/// The numbers of one action, or of one part of it, that have yet to be read.
pub(crate) struct Numbers<'a> {
    rest: &'a [Number],
    /// The type that the numbers were read as, or `f64` if there were several.
    pub(crate) element: Option<ElementType>,
    is_in_vec: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Number {
    Integer(i128),
    Float(f64),
}

#[derive(Debug)]
pub(crate) enum Misfit {
    /// The type has no place for so many numbers, whatever their values.
    Layout(String),
    /// The type has no value for these very numbers.
    Value(String),
}

type Result<T> = std::result::Result<T, Misfit>;

impl<'a> Numbers<'a> {
    pub(crate) fn new(all: &'a [Number]) -> Self {
        Self { rest: all, element: None, is_in_vec: false }
    }

    /// Fails unless all have been read.
    pub(crate) fn finish(&self) -> Result<()> {
        match self.rest.len() {
            0 => Ok(()),
            left => Err(Misfit::Layout(format!("it has no place for the last {left} number(s)"))),
        }
    }

    fn next(&mut self, element: ElementType) -> Result<Number> {
        self.element = Some(match self.element.filter(|earlier| *earlier != element) {
            None => element,
            Some(earlier) if is_float(earlier) || is_float(element) => ElementType::F64,
            Some(_) => ElementType::I64,
        });
        match self.rest.split_off_first() {
            // The integers of an action that also has floats come as floats.
            Some(&Number::Float(x)) if !is_float(element) && x == x as i64 as f64 => {
                Ok(Number::Integer(x as i128))
            }
            Some(&number) => Ok(number),
            None => Err(Misfit::Layout("it needs more numbers".into())),
        }
    }

    fn visit<'de, V: Visitor<'de>>(
        &mut self,
        element: ElementType,
        visitor: V,
    ) -> Result<V::Value> {
        match self.next(element)? {
            Number::Float(number) => visitor.visit_f64(number),
            Number::Integer(number @ 0..) => visitor.visit_u64(number as u64),
            Number::Integer(number) => visitor.visit_i64(number as i64),
        }
    }
}

macro_rules! read_numbers {
    ($($method:ident: $element:ident,)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            self.visit(ElementType::$element, visitor)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for &mut Numbers<'_> {
    type Error = Misfit;

    read_numbers! {
        deserialize_u8: U8, deserialize_u16: U16, deserialize_u32: U32, deserialize_u64: U64,
        deserialize_i8: I8, deserialize_i16: I16, deserialize_i32: I32, deserialize_i64: I64,
        deserialize_f32: F32, deserialize_f64: F64,
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.next(ElementType::U8)? {
            Number::Integer(bit @ (0 | 1)) => visitor.visit_bool(bit == 1),
            _ => Err(de::Error::invalid_value(Unexpected::Other("number"), &"0 or 1")),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &[&str],
        visitor: V,
    ) -> Result<V::Value> {
        match self.next(ElementType::I64)? {
            Number::Integer(index) if (0..variants.len() as i128).contains(&index) => {
                visitor.visit_enum((index as u32).into_deserializer())
            }
            _ => Err(Misfit::Value(format!("it is not the index of one of {variants:?}"))),
        }
    }

    /// An environment that takes no action ignores all of it.
    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.rest = &[];
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if std::mem::replace(&mut self.is_in_vec, true) {
            return Err(Misfit::Layout("only one `Vec` can take the rest of the numbers".into()));
        }
        visitor.visit_seq(Members { left: self.rest.len(), numbers: self, is_vec: true })
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value> {
        visitor.visit_seq(Members { numbers: self, left: len, is_vec: false })
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &[&str],
        visitor: V,
    ) -> Result<V::Value> {
        self.deserialize_tuple(fields.len(), visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value> {
        Err(Misfit::Layout("a part of the dict names none of its fields".into()))
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value> {
        Err(Misfit::Layout("it holds something other than numbers".into()))
    }

    serde::forward_to_deserialize_any! {
        i128 u128 char str string bytes byte_buf option unit_struct map identifier
    }
}

impl IntoDeserializer<'_, Misfit> for &mut Numbers<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// At most `left` members. Those of a `Vec` end with the numbers.
struct Members<'a, 'b> {
    numbers: &'a mut Numbers<'b>,
    left: usize,
    is_vec: bool,
}

impl<'de> de::SeqAccess<'de> for Members<'_, '_> {
    type Error = Misfit;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        if self.left == 0 || (self.is_vec && self.numbers.rest.is_empty()) {
            return Ok(None);
        }
        self.left -= 1;
        seed.deserialize(&mut *self.numbers).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left)
    }
}

impl de::Error for Misfit {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self::Value(cause.to_string())
    }

    fn invalid_type(found: Unexpected<'_>, wanted: &dyn de::Expected) -> Self {
        Self::Layout(format!("it needs {wanted}, and is given {found}"))
    }

    fn missing_field(field: &'static str) -> Self {
        Self::Layout(format!("the dict has no part for its field `{field}`"))
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Layout(cause) | Self::Value(cause)) = self;
        f.write_str(cause)
    }
}

impl std::error::Error for Misfit {}
