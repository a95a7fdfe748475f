//! Carries a path that is not UTF-8, which serde's own code for paths refuses.
//!
//! Such a path is written as a sequence of one `OsStr`, where any other is a string. As in
//! [`bulk`], type ids tell a path from the other values that pass through serde's generic calls.
#![allow(unsafe_code)]

use super::bulk;
use super::decoder::Decoder;
use super::error::{CodecError, Result};
use super::token::Token;
use serde::Deserialize;
use serde::de::Visitor;
use std::any::TypeId;
use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::mem::{self, ManuallyDrop};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

/// What serde says of such a path, before it has written any of it.
const REFUSAL: &str = "path contains invalid UTF-8 characters";

/// The path to write after all, if `value` failed with `error` for being such a path.
#[cold]
pub(super) fn refused<T: ?Sized>(value: &T, error: CodecError) -> Result<&OsStr> {
    // SAFETY: the id is that of `value`, whose referent outlives the result.
    explain(unsafe { as_path(typeid::of::<&T>(), (&raw const value).cast()) }, error)
}

fn explain(path: Option<&Path>, error: CodecError) -> Result<&OsStr> {
    match path {
        Some(path) if path.to_str().is_none() => Ok(path.as_os_str()),
        None if error.to_string() == REFUSAL => Err(CodecError::new(format_args!(
            "{REFUSAL}, and the type around it hides that it is a path; hold it as an `OsString`"
        ))),
        _ => Err(error),
    }
}

/// # Safety
/// `reference` must point to a value that lives for `'a`, of the type that has this `id`.
unsafe fn as_path<'a>(id: TypeId, reference: *const ()) -> Option<&'a Path> {
    macro_rules! try_each {
        ($($type:ty),*) => {$(
            // An argument adds one reference, and so does an iterator over a collection.
            try_each!(@one &$type);
            try_each!(@one &&$type);
            try_each!(@one &&&$type);
        )*};
        (@one $type:ty) => {
            if id == typeid::of::<$type>() {
                // SAFETY: the types differ at most in their lifetimes, which outlive `'a`.
                return Some(unsafe { *reference.cast::<$type>() });
            }
        };
    }
    try_each!(Path, PathBuf, Box<Path>, Cow<'_, Path>, Rc<Path>, Arc<Path>);
    None
}

/// Whether `V` is serde's own visitor for paths, and `token` begins one that is not UTF-8.
#[inline]
pub(super) fn begins<'de, V: Visitor<'de>>(token: Token<'_>) -> bool {
    matches!(token, Token::Seq(1)) && bulk::visitor_of::<PathBuf>() == Some(typeid::of::<V>())
}

/// Reads the rest of a path that [`begins`]. Panics unless `T` is `PathBuf`.
#[cold]
pub(super) fn take<T>(decoder: &mut Decoder<'_>) -> Result<T> {
    assert_eq!(typeid::of::<T>(), TypeId::of::<PathBuf>());
    let path = ManuallyDrop::new(PathBuf::from(OsString::deserialize(decoder)?));
    // SAFETY: `T` is `PathBuf`, and the original is never dropped.
    Ok(unsafe { mem::transmute_copy::<PathBuf, T>(&path) })
}
