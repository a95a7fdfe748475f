//! The self-describing format: MessagePack, with extension types for what it lacks.
//!
//! Structs are maps by field name. A variant is its name, or a map from its name to its content.

use super::error::{CodecError, Result};
use super::token::{Number, Token};
use rmp::{Marker, encode};
use std::io;

// The extension types below these are runs, by the tag of their `Number`.
const BLOB: u8 = 16;
const SOME: u8 = 17;
const U128: u8 = 18;
const I128: u8 = 19;
const ARRAYS: u8 = 20;

/// The head of a sequence that has one element.
pub(super) const ONE_ELEMENT: u8 = 0x91;

/// The head of a run of floats that has `size` bytes, which must fit in 16 bits.
#[inline]
pub(super) fn head_of_floats(number: Number, size: usize) -> [u8; 4] {
    const EXTENSION: u8 = 0xC8;
    let [high, low] = (size as u16).to_be_bytes();
    [EXTENSION, high, low, number as u8]
}

/// Appends `token` to `bytes`. Lengths must fit in 32 bits.
#[inline]
pub(super) fn put(bytes: &mut Vec<u8>, token: Token<'_>) {
    match token {
        Token::Seq(1) => bytes.push(ONE_ELEMENT),
        _ => put_any(bytes, token),
    }
}

fn put_any(bytes: &mut Vec<u8>, token: Token<'_>) {
    let written = write(bytes, token);
    debug_assert!(written.is_ok(), "a `Vec` takes any write");
}

fn write(bytes: &mut Vec<u8>, token: Token<'_>) -> io::Result<()> {
    let mut extension = |kind: u8, len: usize, content: &[u8]| {
        encode::write_ext_meta(bytes, len as u32, kind.cast_signed())?;
        io::Write::write_all(bytes, content)
    };
    match token {
        Token::Nil => encode::write_nil(bytes)?,
        Token::Bool(value) => encode::write_bool(bytes, value)?,
        Token::Unsigned(value) => _ = encode::write_uint(bytes, value)?,
        Token::Signed(value) => _ = encode::write_sint(bytes, value)?,
        Token::F32(value) => encode::write_f32(bytes, value)?,
        Token::F64(value) => encode::write_f64(bytes, value)?,
        Token::Seq(len) => _ = encode::write_array_len(bytes, len as u32)?,
        Token::Map(len) => _ = encode::write_map_len(bytes, len as u32)?,
        Token::Run(Number::Bytes, run) => encode::write_bin(bytes, run)?,
        Token::Run(Number::Text, run) => {
            encode::write_str_len(bytes, run.len() as u32)?;
            bytes.extend_from_slice(run);
        }
        Token::Run(number, run) => extension(number as u8, run.len(), run)?,
        Token::Blob => extension(BLOB, 0, &[])?,
        Token::Arrays(width) => extension(ARRAYS, 1, &[width])?,
        Token::Some(len) => extension(SOME, len, &[])?,
        Token::U128(value) => extension(U128, value.len(), &value)?,
        Token::I128(value) => extension(I128, value.len(), &value)?,
    }
    Ok(())
}

pub(super) fn take<'de>(rest: &mut &'de [u8]) -> Result<Token<'de>> {
    macro_rules! next {
        ($type:ty) => {
            <$type>::from_be_bytes(take_array(rest)?)
        };
    }
    let marker = Marker::from_u8(next!(u8));
    let len = match marker {
        Marker::FixStr(len) | Marker::FixArray(len) | Marker::FixMap(len) => len.into(),
        Marker::Str8 | Marker::Bin8 | Marker::Ext8 => next!(u8).into(),
        Marker::Str16 | Marker::Bin16 | Marker::Ext16 | Marker::Array16 | Marker::Map16 => {
            next!(u16).into()
        }
        Marker::Str32 | Marker::Bin32 | Marker::Ext32 | Marker::Array32 | Marker::Map32 => {
            next!(u32) as usize
        }
        Marker::FixExt1 => 1,
        Marker::FixExt2 => 2,
        Marker::FixExt4 => 4,
        Marker::FixExt8 => 8,
        Marker::FixExt16 => 16,
        _ => 0,
    };
    let run = |number, rest: &mut &'de [u8]| {
        Ok(Token::Run(number, rest.split_off(..len).ok_or_else(CodecError::cut_short)?))
    };
    Ok(match marker {
        Marker::Null => Token::Nil,
        Marker::True => Token::Bool(true),
        Marker::False => Token::Bool(false),
        Marker::FixPos(value) => Token::Unsigned(value.into()),
        Marker::U8 => Token::Unsigned(next!(u8).into()),
        Marker::U16 => Token::Unsigned(next!(u16).into()),
        Marker::U32 => Token::Unsigned(next!(u32).into()),
        Marker::U64 => Token::Unsigned(next!(u64)),
        Marker::FixNeg(value) => Token::Signed(value.into()),
        Marker::I8 => Token::Signed(next!(i8).into()),
        Marker::I16 => Token::Signed(next!(i16).into()),
        Marker::I32 => Token::Signed(next!(i32).into()),
        Marker::I64 => Token::Signed(next!(i64)),
        Marker::F32 => Token::F32(next!(f32)),
        Marker::F64 => Token::F64(next!(f64)),
        Marker::FixArray(_) | Marker::Array16 | Marker::Array32 => Token::Seq(len),
        Marker::FixMap(_) | Marker::Map16 | Marker::Map32 => Token::Map(len),
        Marker::FixStr(_) | Marker::Str8 | Marker::Str16 | Marker::Str32 => {
            run(Number::Text, rest)?
        }
        Marker::Bin8 | Marker::Bin16 | Marker::Bin32 => run(Number::Bytes, rest)?,
        Marker::Reserved => return Err(CodecError::new("it is not MessagePack")),
        _extension => match next!(u8) {
            BLOB => Token::Blob,
            ARRAYS => Token::Arrays(next!(u8)),
            SOME => Token::Some(len),
            U128 => Token::U128(take_array(rest)?),
            I128 => Token::I128(take_array(rest)?),
            tag => run(
                Number::from_tag(tag).ok_or_else(|| CodecError::new("unknown extension"))?,
                rest,
            )?,
        },
    })
}

/// Whether the value in `bytes` would be taken for `None`, or for `Some` of something less.
pub(super) fn needs_some(mut bytes: &[u8]) -> bool {
    matches!(take(&mut bytes), Ok(Token::Nil | Token::Some(_)))
}

fn take_array<const N: usize>(rest: &mut &[u8]) -> Result<[u8; N]> {
    let (array, after) = rest.split_first_chunk().ok_or_else(CodecError::cut_short)?;
    *rest = after;
    Ok(*array)
}
