//! The compact format: postcard, with just enough added that nothing can be misread.
//!
//! | Value | What differs from postcard |
//! |---|---|
//! | sequence, map, string | four more bits in the length tell elements from a run or a blob |
//! | item of no bytes | takes one byte, so that a length is never more than the bytes left |
//! | struct, variant | the number of fields comes first |
//! | named field | two bytes of its name's hash come first |
//! | variant | four bytes of its name's hash follow the index |

use super::bulk::Number;
use super::refusal::{Refusal, Result};
use super::token::Token;
use serde::{Deserialize, Serialize};

const KIND_BITS: u32 = 4;
const ITEMS: u8 = 0;
const BLOB: u8 = 15;

#[inline]
pub(super) fn put(bytes: &mut Vec<u8>, scalar: impl Serialize) {
    let written = scalar.serialize(&mut postcard::Serializer { output: Append(bytes) });
    debug_assert!(written.is_ok(), "only a full output refuses a scalar");
}

#[inline]
pub(super) fn take<'de, T: Deserialize<'de>>(rest: &mut &'de [u8]) -> Result<T> {
    let scalar;
    (scalar, *rest) = postcard::take_from_bytes(rest).map_err(|error| match error {
        postcard::Error::DeserializeUnexpectedEnd => Refusal::cut_short(),
        _ => Refusal::malformed(format_args!("a `{}` is invalid", std::any::type_name::<T>())),
    })?;
    Ok(scalar)
}

/// Writes the head of a sequence or a map, a run, or the marker of a blob.
#[inline]
pub(super) fn put_head(bytes: &mut Vec<u8>, token: Token<'_>) {
    let mut head = |len: usize, kind: u8| put(bytes, (len as u64) << KIND_BITS | u64::from(kind));
    match token {
        Token::Seq(len) | Token::Map(len) => head(len, ITEMS),
        Token::Blob => head(0, BLOB),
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
        Some(number) => Token::Run(number, rest.split_off(..len).ok_or_else(Refusal::cut_short)?),
        None if kind == ITEMS => Token::Seq(len),
        None => Token::Blob,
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
    let written = rest.split_off(..2).ok_or_else(Refusal::cut_short)?;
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
    let written = rest.split_off(..4).ok_or_else(Refusal::cut_short)?;
    let found = names.get(index).into_iter().chain(names).find(|name| hash(name) == written);
    found.copied().ok_or_else(|| {
        Refusal::malformed(format_args!("variant number {index} is none of {names:?}"))
    })
}

/// FNV-1a. Names are constants, so an optimized build works most of these out as it compiles.
#[inline(always)]
fn hash(name: &str) -> [u8; 4] {
    let mix = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    name.bytes().fold(0x811c_9dc5, mix).to_le_bytes()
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
