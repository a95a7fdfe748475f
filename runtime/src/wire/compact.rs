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

/// Reads the bytes of a float, which postcard would move through the stack.
#[inline(always)]
pub(super) fn take_bytes<const N: usize>(rest: &mut &[u8]) -> Result<[u8; N]> {
    let Some((bytes, after)) = rest.split_first_chunk() else {
        return Err(CodecError::cut_short());
    };
    *rest = after;
    Ok(*bytes)
}

#[cold]
fn invalid(scalar: &str) -> CodecError {
    CodecError::malformed(format_args!("a `{scalar}` is invalid"))
}

/// Writes the head of a sequence or a map, a run, or the marker of a blob.
#[inline(always)]
pub(super) fn put_head(bytes: &mut Vec<u8>, token: Token<'_>) {
    let mut head = |len: usize, kind: u8| put(bytes, (len as u64) << KIND_BITS | u64::from(kind));
    match token {
        Token::Seq(len) | Token::Map(len) => head(len, ITEMS),
        Token::Blob => head(0, BLOB),
        Token::Arrays(width) => head(width.into(), BLOB),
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
        None => Token::Arrays(len as u8),
    })
}

/// The length in a head of this `kind`, if that takes at most two bytes, as nearly all do. It is far
/// quicker than [`take_head`], since it makes no call and no [`Token`].
#[inline(always)]
pub(super) fn take_short_head(rest: &mut &[u8], kind: Option<Number>) -> Option<usize> {
    let (head, after) = match *rest {
        [low @ ..0x80, after @ ..] => (usize::from(*low), after),
        [low, high @ ..0x80, after @ ..] => {
            (usize::from(low & 0x7f) | usize::from(*high) << 7, after)
        }
        _ => return None,
    };
    let is_of_kind = head % (1 << KIND_BITS) == kind.map_or(ITEMS.into(), |number| number as usize);
    if !is_of_kind {
        return None;
    }
    *rest = after;
    Some(head >> KIND_BITS)
}

#[inline(always)]
pub(super) fn put_field(bytes: &mut Vec<u8>, name: &str) {
    bytes.extend_from_slice(&hash(name)[..2]);
}

/// Reads the name of the field at `position`, and gives how many of `names` before it were never
/// written. `None` if it is not there.
///
/// Serde lists a field's aliases beside its name, and the fields before this one had `aliases` of
/// those. Where there are none, an optimized build knows the hash in advance.
#[inline(always)]
pub(super) fn take_field(
    rest: &mut &[u8],
    names: &[&str],
    position: usize,
    aliases: usize,
) -> Result<Option<usize>> {
    #[inline(never)]
    fn search(written: &[u8], names: &[&str], position: usize, aliases: usize) -> Option<usize> {
        let further =
            names.iter().skip(position + aliases).position(|name| hash(name)[..2] == *written);
        further.map(|further| aliases + further)
    }
    let written = rest.split_off(..2).ok_or_else(CodecError::cut_short)?;
    let is_next =
        aliases == 0 && names.get(position).is_some_and(|name| hash(name)[..2] == *written);
    Ok(if is_next { Some(0) } else { search(written, names, position, aliases) })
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

/// Goes a word at a time, since a reader hashes the name of every variant that it reads.
#[inline(always)]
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
        match *bytes {
            // Most varints are short, and not worth a call to `memcpy`.
            [byte] => self.0.push(byte),
            [low, high] => self.0.extend_from_slice(&[low, high]),
            [low, middle, high] => self.0.extend_from_slice(&[low, middle, high]),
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
