//! Spots vectors of small arrays of numbers, such as `Vec<[f32; 3]>`, so that they move in one copy.
//!
//! As in [`bulk`](super::bulk), type ids decide. There are too many such types to compare with in
//! every generic call, so this is compiled once, and asked only about long sequences.
//!
//! A lone array of floats moves in one copy too, since its compact form is just its memory. Its size
//! leaves two types to compare with.
#![allow(unsafe_code)]

use super::blob::Blob;
use super::bulk::{bytes_behind, visitor_of};
use super::error::{CodecError, Result};
use super::token::{Number, with_numbers};
use bytemuck::Pod;
use serde::de::{DeserializeOwned, Visitor};
use std::any::{TypeId, type_name};
use std::mem::{self, MaybeUninit};
use std::slice;

/// A shorter sequence is not worth the look.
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

/// The compact form of `value`, if it is an array of floats.
#[inline]
pub(super) fn as_floats<T: ?Sized>(value: &T) -> Option<&[u8]> {
    let size = size_of_val(value);
    if !refers_to_floats(typeid::of::<&T>(), size) {
        return None;
    }
    // SAFETY: an array of floats has no padding.
    Some(unsafe { slice::from_raw_parts((&raw const *value).cast(), size) })
}

/// Whether `T` could be an array of floats. A build then compiles nothing more for most types.
pub(super) const fn may_be_floats<T>() -> bool {
    size_of::<T>() > size_of::<f32>()
        && align_of::<T>() >= align_of::<f32>()
        && !mem::needs_drop::<T>()
}

/// Takes a `T` from the compact bytes in `rest`. `None` unless it is an array of floats.
#[inline]
pub(super) fn take_floats<T>(rest: &mut &[u8]) -> Option<Result<T>> {
    if !refers_to_floats(typeid::of::<&T>(), size_of::<T>()) {
        return None;
    }
    let Some(bytes) = rest.split_off(..size_of::<T>()) else {
        return Some(Err(CodecError::cut_short()));
    };
    // SAFETY: these are as many bytes as a `T` has, and any bytes are an array of floats.
    Some(Ok(unsafe { bytes.as_ptr().cast::<T>().read_unaligned() }))
}

/// The `T` whose compact form is `bytes`, if it is an array of floats, or has one as its only argument.
#[inline]
pub(super) fn as_lone_floats<T>(bytes: &[u8]) -> Option<T> {
    let id = typeid::of::<&T>();
    let size = size_of::<T>();
    let fits = refers_to_floats(id, size) || refers_to_float_argument(id, size);
    // SAFETY: a `T` is floats and no padding, so any bytes of its size are one.
    (fits && bytes.len() == size).then(|| unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
}

/// Whether `id` is that of a `&shape`, where `Floats` is an array of floats that has `size` bytes.
macro_rules! refers_to {
    ($shape:ty, $id:expr, $size:expr) => {{
        type Shape<Floats> = $shape;
        cfg!(target_endian = "little") && (refers_to!(@ f32, $id, $size) || refers_to!(@ f64, $id, $size))
    }};
    (@ $float:ty, $id:expr, $size:expr) => {
        refers_to!(@ $float, $id, $size, 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 32)
    };
    (@ $float:ty, $id:expr, $size:expr, $($len:literal)*) => {
        match $size / size_of::<$float>() {
            $($len => $size == size_of::<[$float; $len]>() && $id == TypeId::of::<&Shape<[$float; $len]>>(),)*
            _ => false,
        }
    };
}

#[inline]
fn refers_to_floats(id: TypeId, size: usize) -> bool {
    refers_to!(Floats, id, size)
}

#[inline]
fn refers_to_float_argument(id: TypeId, size: usize) -> bool {
    refers_to!((Floats,), id, size)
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
    let fits = visitor_of::<Vec<T>>() == Some(visitor) && blob.can_become::<T>();
    if fits {
        // SAFETY: that visitor's value is a `Vec<T>`.
        unsafe { place.cast::<Vec<T>>().write(mem::take(blob).into_vec()) };
    }
    fits
}
