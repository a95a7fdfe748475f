//! The compact format: postcard, with just enough added that nothing can be misread.
//!
//! | Value | What differs from postcard |
//! |---|---|
//! | sequence, map, string | four more bits in the length tell elements from a run or a blob |
//! | long sequence of small arrays | the arrays' length, and then all their numbers as one run |
//! | item of no bytes | takes one byte, so that a length is never more than the bytes left |
//! | struct, variant | the number of fields comes first |
//! | named field | two bytes of its name's hash come first |
//! | variant | four bytes of its name's hash follow the index |

use super::error::{CodecError, Result};
use super::token::{Number, Token};
use serde::{Deserialize, Serialize};

const KIND_BITS: u32 = 4;
const ITEMS: u8 = 0;
const BLOB: u8 = 15;

#[inline(always)]
pub(super) fn put(bytes: &mut Vec<u8>, scalar: impl Serialize) {
    let written = scalar.serialize(&mut postcard::Serializer { output: Append(bytes) });
    debug_assert!(written.is_ok(), "only a full output refuses a scalar");
}

#[inline(always)]
pub(super) fn take<'de, T: Deserialize<'de>>(rest: &mut &'de [u8]) -> Result<T> {
    let mut postcard = postcard::Deserializer::from_bytes(rest);
    match (T::deserialize(&mut postcard), postcard.finalize()) {
        (Ok(scalar), Ok(after)) => {
            *rest = after;
            Ok(scalar)
        }
        (Err(postcard::Error::DeserializeUnexpectedEnd), _) => Err(CodecError::cut_short()),
        _ => Err(invalid(std::any::type_name::<T>())),
    }
}

#[cold]
fn invalid(scalar: &str) -> CodecError {
    CodecError::malformed(format_args!("a `{scalar}` is invalid"))
}

/// Writes the head of a sequence or a map, a run, or the marker of a blob.
#[inline]
pub(super) fn put_head(bytes: &mut Vec<u8>, token: Token<'_>) {
    let mut head = |len: usize, kind: u8| put(bytes, (len as u64) << KIND_BITS | u64::from(kind));
    match token {
        Token::Seq(len) | Token::Map(len) => head(len, ITEMS),
        Token::Blob => head(0, BLOB),
        Token::Rows(width) => head(width.into(), BLOB),
        Token::Run(number, run) => {
            head(run.len(), number as u8);
            bytes.extend_from_slice(run);
        }
        _ => unreachable!("scalars have no head"),
    }
}

/// Reads what [`put_head`] wrote. A map comes back as a sequence.
#[inline]
pub(super) fn take_head<'de>(rest: &mut &'de [u8]) -> Result<Token<'de>> {
    let head: u64 = take(rest)?;
    let len = usize::try_from(head >> KIND_BITS).unwrap_or(usize::MAX);
    let kind = (head % (1 << KIND_BITS)) as u8;
    Ok(match Number::from_tag(kind) {
        Some(number) => {
            Token::Run(number, rest.split_off(..len).ok_or_else(CodecError::cut_short)?)
        }
        None if kind == ITEMS => Token::Seq(len),
        None if len == 0 => Token::Blob,
        None => Token::Rows(len as u8),
    })
}

#[inline(always)]
pub(super) fn put_field(bytes: &mut Vec<u8>, name: &str) {
    bytes.extend_from_slice(&hash(name)[..2]);
}

/// Reads a field's name, and drops it and all before it from `names`. False if it is not there.
///
/// Serde lists a field's aliases beside its name, so some of `names` are never written.
#[inline(always)]
pub(super) fn take_field(rest: &mut &[u8], names: &mut &[&str]) -> Result<bool> {
    let written = rest.split_off(..2).ok_or_else(CodecError::cut_short)?;
    while let Some(name) = names.split_off_first() {
        if hash(name)[..2] == *written {
            return Ok(true);
        }
    }
    Ok(false)
}

#[inline(always)]
pub(super) fn put_variant(bytes: &mut Vec<u8>, index: u32, name: &str) {
    put(bytes, index);
    bytes.extend_from_slice(&hash(name));
}

/// Reads a variant's name. Its index is only a hint: skipped variants and aliases shift `names`.
#[inline]
pub(super) fn take_variant(rest: &mut &[u8], names: &[&'static str]) -> Result<&'static str> {
    let index = take::<u32>(rest)? as usize;
    let written = rest.split_off(..4).ok_or_else(CodecError::cut_short)?;
    let found = names.get(index).into_iter().chain(names).find(|name| hash(name) == written);
    found.copied().ok_or_else(|| {
        CodecError::malformed(format_args!("variant number {index} is none of {names:?}"))
    })
}

/// Goes a word at a time, since a reader hashes the name of every field that it reads.
#[inline]
fn hash(name: &str) -> [u8; 4] {
    let mix =
        |hash: u64, word: u64| (hash.rotate_left(32) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let (words, bytes) = name.as_bytes().as_chunks();
    let last = bytes.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    let hash = words.iter().fold(mix(0, last), |hash, &word| mix(hash, u64::from_le_bytes(word)));
    // A product's high bits are the ones that depend on all the others.
    ((hash >> 32) as u32).to_be_bytes()
}

struct Append<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Append<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        match bytes {
            // Most varints are one byte, which is not worth a call to `memcpy`.
            [byte] => self.0.push(*byte),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    #[test]
    fn names_that_differ_by_little_hash_apart() {
        let forms =
            |n| [format!("V{n}"), format!("Variant{n}"), format!("Layer{n}WeightsAndBiases")];
        let hashes: BTreeSet<_> =
            (0..1000).flat_map(forms).map(|name| super::hash(&name)).collect();
        assert_eq!(hashes.len(), 3000);
    }
}
