//! Spots vectors of plain numbers behind serde's generic calls, so that they move in one copy.
//!
//! Serde has no call for such a vector, so this compares type ids. An optimized build folds the
//! comparisons away.
#![allow(unsafe_code)]

use super::blob::Blob;
use super::token::{Number, with_numbers};
use bytemuck::Pod;
use serde::de::{self, DeserializeOwned, Visitor};
use std::any::TypeId;
use std::mem::MaybeUninit;
use std::{fmt, slice};

macro_rules! typed_copies {
    ($($tag:literal $name:ident: $type:ty => $token:ident,)*) => {
        impl Number {
            /// The id of the visitor with which serde itself reads a `Vec` of these.
            #[inline]
            fn vec_visitor(self) -> Option<TypeId> {
                match self {
                    Self::Text | Self::Bytes => None,
                    $(Self::$name => visitor_of::<Vec<$type>>(),)*
                }
            }
        }

        /// # Safety
        /// `items` must point to a value that lives for `'a`, of the type that has this `id`.
        #[inline]
        unsafe fn read_slice<'a>(id: TypeId, items: *const ()) -> Option<(Number, &'a [u8])> {
            // SAFETY: the caller vouches for `items`.
            $(if let Some(run) = unsafe { bytes_behind::<$type>(id, items) } {
                return Some((Number::$name, run));
            })*
            None
        }

        /// # Safety
        /// `reference` must point to a value that lives for `'a`, of the type that has this `id`.
        #[inline(always)]
        unsafe fn read_number<'a>(id: TypeId, reference: *const ()) -> Option<(Number, &'a [u8])> {
            $(if id == TypeId::of::<&$type>() {
                // SAFETY: the types differ at most in their lifetimes, which outlive `'a`.
                return Some((Number::$name, bytemuck::bytes_of(unsafe { *reference.cast::<&$type>() })));
            } else if id == TypeId::of::<&&$type>() {
                // SAFETY: as above.
                return Some((Number::$name, bytemuck::bytes_of(unsafe { **reference.cast::<&&$type>() })));
            })*
            None
        }

        /// # Safety
        /// `place` must be valid for writing a `Vec` of `number`s.
        #[inline]
        unsafe fn write_vec(number: Number, blob: Blob, place: *mut ()) {
            match number {
                Number::Text | Number::Bytes => unreachable!("no `Vec` holds these"),
                // SAFETY: the caller vouches for the place.
                $(Number::$name => unsafe { place.cast::<Vec<$type>>().write(blob.into_vec()) },)*
            }
        }
    };
}

with_numbers!(typed_copies);

/// The bytes behind `items`, if it is the iterator of a slice of plain numbers.
#[inline]
pub(super) fn as_run<I>(items: &I) -> Option<(Number, &[u8])> {
    // SAFETY: the id is that of `I`, and the result borrows from `items`.
    unsafe { read_slice(typeid::of::<I>(), (&raw const *items).cast()) }
}

/// The bytes behind `items`, if it is the iterator of a slice of `T`.
///
/// # Safety
/// `items` must point to a value that lives for `'a`, of the type that has this `id`.
#[inline]
pub(super) unsafe fn bytes_behind<'a, T: Pod>(id: TypeId, items: *const ()) -> Option<&'a [u8]> {
    if id != TypeId::of::<slice::Iter<'static, T>>() {
        return None;
    }
    // SAFETY: the types differ at most in their lifetime, which outlives `'a`.
    let items = unsafe { &*items.cast::<slice::Iter<'a, T>>() }.as_slice();
    // SAFETY: a `Pod` has no padding. This is compiled for 200 types, for which `cast_slice` takes too long.
    Some(unsafe { slice::from_raw_parts(items.as_ptr().cast(), size_of_val(items)) })
}

/// The bytes of `item`, if it is a plain number or a reference to one.
#[inline(always)]
pub(super) fn as_number<T: ?Sized>(item: &T) -> Option<(Number, &[u8])> {
    // SAFETY: the id is that of `item`, whose referent outlives the result.
    unsafe { read_number(typeid::of::<&T>(), (&raw const item).cast()) }
}

/// Whether all that `V` would do with a run of `number`s is to collect them in a `Vec`.
///
/// The type of its value would not tell: a user's visitor may check or change what it collects.
#[inline]
pub(super) fn only_collects<'de, V: Visitor<'de>>(number: Number) -> bool {
    size_of::<V::Value>() == size_of::<Vec<u8>>() && number.vec_visitor() == Some(typeid::of::<V>())
}

/// What `V` would make of the `number`s in `blob`. Panics unless it [`only_collects`] them.
#[inline]
pub(super) fn collect<'de, V: Visitor<'de>>(number: Number, blob: Blob) -> V::Value {
    assert!(only_collects::<V>(number));
    let mut value = MaybeUninit::<V::Value>::uninit();
    // SAFETY: `V` is the visitor whose value is a `Vec` of `number`s.
    unsafe {
        write_vec(number, blob, value.as_mut_ptr().cast());
        value.assume_init()
    }
}

/// The id of the visitor with which a `T` is read.
#[inline]
pub(super) fn visitor_of<T: DeserializeOwned + 'static>() -> Option<TypeId> {
    T::deserialize(Probe(TypeId::of::<T>())).err()?.0
}

/// A deserializer that fails with the id of its visitor, a type that serde gives no name.
/// It holds the id that the visitor's value must have.
struct Probe(TypeId);

#[derive(Debug)]
struct Found(Option<TypeId>);

impl<'de> de::Deserializer<'de> for Probe {
    type Error = Found;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Found> {
        Err(Found((typeid::of::<V::Value>() == self.0).then(typeid::of::<V>)))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl de::Error for Found {
    fn custom<T>(_: T) -> Self {
        Self(None)
    }
}

impl fmt::Display for Found {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl std::error::Error for Found {}
