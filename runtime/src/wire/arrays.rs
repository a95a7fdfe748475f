//! Spots vectors of small arrays of numbers, such as `Vec<[f32; 3]>`, so that they move in one copy.
//!
//! As in [`bulk`](super::bulk), type ids decide. There are too many such types to compare with in
//! every generic call, so this is compiled once, and asked only about long sequences.
//!
//! A lone array of floats moves in one copy too: it is its memory, behind a fixed head if it has to describe
//! itself. Its size leaves two types to compare with.
#![allow(unsafe_code)]

use super::blob::Blob;
use super::bulk::{bytes_behind, visitor_of};
use super::token::{Number, with_numbers};
use super::{Codec, msgpack};
use bytemuck::Pod;
use serde::de::{DeserializeOwned, Visitor};
use std::alloc::Layout;
use std::any::{TypeId, type_name};
use std::mem::{self, MaybeUninit};
use std::slice;

/// A sequence of fewer arrays than this is not worth the search for its type.
const FEWEST: usize = 64;

/// The numbers behind `items`, and how many each array has, if it is the iterator of a long slice
/// of small arrays.
#[inline]
pub(super) fn as_arrays<I: Iterator>(items: &I) -> Option<(u8, Number, &[u8])> {
    if size_of::<I>() != size_of::<slice::Iter<'_, u8>>() || items.size_hint().0 < FEWEST {
        return None;
    }
    // SAFETY: the id is that of `I`, and the result borrows from `items`.
    unsafe { find_arrays(type_name::<I>(), typeid::of::<I>(), (&raw const *items).cast()) }
}

/// What `V` would make of `blob` as arrays of `width`, if all that it would do is to collect them in a
/// `Vec`. The blob is then left empty.
#[inline]
pub(super) fn collect<'de, V: Visitor<'de>>(width: u8, blob: &mut Blob) -> Option<V::Value> {
    let mut value = MaybeUninit::<V::Value>::uninit();
    // SAFETY: the place is for the value of the visitor with that id, and is read only once written.
    unsafe {
        write_any_arrays(typeid::of::<V>(), width, blob, value.as_mut_ptr().cast())
            .then(|| value.assume_init())
    }
}

/// The type and the memory of the numbers in `value`, if it is an array of floats.
#[inline]
pub(super) fn as_floats<T: ?Sized>(value: &T) -> Option<(Number, &[u8])> {
    let size = size_of_val(value);
    let number = float_of_array(typeid::of::<&T>(), size)?;
    // SAFETY: an array of floats has no padding.
    Some((number, unsafe { slice::from_raw_parts((&raw const *value).cast(), size) }))
}

/// Whether `T` could be an array of floats. A build then compiles nothing more for most types.
pub(super) const fn may_be_floats<T>() -> bool {
    size_of::<T>() > size_of::<f32>()
        && align_of::<T>() >= align_of::<f32>()
        && !mem::needs_drop::<T>()
}

/// Takes a `T` from `rest`, if it is an array of floats, and was written as that very type.
#[inline]
pub(super) fn take_floats<T>(codec: Codec, rest: &mut &[u8]) -> Option<T> {
    let number = float_of_array(typeid::of::<&T>(), size_of::<T>())?;
    // SAFETY: a `T` is floats and no padding.
    unsafe { read_floats(codec, number, rest) }
}

/// Reads all of `bytes` as a `T`, if that is an array of floats, or a tuple of arguments that has only such an array.
#[inline]
pub(super) fn as_lone_floats<T>(codec: Codec, mut bytes: &[u8]) -> Option<T> {
    let id = typeid::of::<&T>();
    let number = match float_of_array(id, size_of::<T>()) {
        Some(number) => number,
        None => {
            let number = float_of_argument(id, size_of::<T>())?;
            if codec != Codec::Compact {
                bytes = bytes.strip_prefix(&[msgpack::ONE_ELEMENT])?;
            }
            number
        }
    };
    // SAFETY: a `T` is floats and no padding.
    unsafe { read_floats(codec, number, &mut bytes) }.filter(|_| bytes.is_empty())
}

/// Leaves `rest` as it is, unless it starts with a `T`'s worth of floats that are each a `number`.
///
/// # Safety
/// Any bytes of its size must be a `T`.
#[inline]
unsafe fn read_floats<T>(codec: Codec, number: Number, rest: &mut &[u8]) -> Option<T> {
    let mut bytes = match codec {
        Codec::Compact => *rest,
        _ => rest.strip_prefix(&msgpack::head_of_floats(number, size_of::<T>()))?,
    };
    let floats = bytes.split_off(..size_of::<T>())?;
    *rest = bytes;
    // SAFETY: these are as many bytes as a `T` has, and the caller vouches for the rest.
    Some(unsafe { floats.as_ptr().cast::<T>().read_unaligned() })
}

/// The type of the floats, if `id` is that of a `&shape` where `Floats` is an array that has `size` bytes.
macro_rules! float_of {
    ($shape:ty, $id:expr, $size:expr) => {{
        type Shape<Floats> = $shape;
        if cfg!(target_endian = "big") {
            None
        } else if float_of!(@ f32, $id, $size) {
            Some(Number::F32)
        } else {
            float_of!(@ f64, $id, $size).then_some(Number::F64)
        }
    }};
    (@ $float:ty, $id:expr, $size:expr) => {
        float_of!(@ $float, $id, $size, 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 32)
    };
    (@ $float:ty, $id:expr, $size:expr, $($len:literal)*) => {
        match $size / size_of::<$float>() {
            $($len => $size == size_of::<[$float; $len]>() && $id == TypeId::of::<&Shape<[$float; $len]>>(),)*
            _ => false,
        }
    };
}

#[inline]
fn float_of_array(id: TypeId, size: usize) -> Option<Number> {
    float_of!(Floats, id, size)
}

#[inline]
fn float_of_argument(id: TypeId, size: usize) -> Option<Number> {
    float_of!((Floats,), id, size)
}

/// Calls `function::<[T; N]>` for the `N` that is `width`, or gives its default for any other width.
macro_rules! by_width {
    ($width:expr, $type:ty, $function:ident $args:tt) => {
        by_width!(@ $width, $type, $function $args, 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 32)
    };
    (@ $width:expr, $type:ty, $function:ident $args:tt, $($len:literal)*) => {
        match $width {
            $($len => $function::<[$type; $len]> $args,)*
            _ => Default::default(),
        }
    };
}

macro_rules! by_number {
    ($($tag:literal $name:ident: $type:ty => $token:ident,)*) => {
        /// The type's `name` is only a hint at which ids to try.
        ///
        /// # Safety
        /// As [`bytes_behind`].
        unsafe fn find_arrays<'a>(name: &str, id: TypeId, items: *const ()) -> Option<(u8, Number, &'a [u8])> {
            let width: u8 = name.strip_suffix("]>")?.rsplit_once("; ")?.1.parse().ok()?;
            // SAFETY: the caller vouches for `items`.
            $(if let Some(run) = unsafe { by_width!(width, $type, bytes_behind(id, items)) } {
                return Some((width, Number::$name, run));
            })*
            None
        }

        /// # Safety
        /// As [`write_arrays`].
        unsafe fn write_any_arrays(visitor: TypeId, width: u8, blob: &mut Blob, place: *mut ()) -> bool {
            match blob.element() {
                Number::Text | Number::Bytes => false,
                // SAFETY: the caller vouches for the place.
                $(Number::$name => unsafe { by_width!(width, $type, write_arrays(visitor, blob, place)) },)*
            }
        }
    };
}

with_numbers!(by_number);

/// Moves `blob` to `place` as a `Vec<T>`, if `visitor` is serde's own for that. False if it does not.
///
/// # Safety
/// `place` must be valid for writing the value of the visitor that has this id.
#[inline]
unsafe fn write_arrays<T: Pod + DeserializeOwned>(
    visitor: TypeId,
    blob: &mut Blob,
    place: *mut (),
) -> bool {
    let fits =
        visitor_of::<Vec<T>>() == Some(visitor) && blob.can_become(const { Layout::new::<T>() });
    if fits {
        // SAFETY: that visitor's value is a `Vec<T>`.
        unsafe { place.cast::<Vec<T>>().write(mem::take(blob).into_vec()) };
    }
    fits
}
