//! The pieces that both formats are made of.

use super::bulk::Number;

/// A scalar, or the head of something longer.
#[derive(Clone, Copy, Debug)]
pub(super) enum Token<'a> {
    /// `None` or a unit.
    Nil,
    /// `Some` around the next so many bytes, which would be taken for `None` without it.
    Some(usize),
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    U128([u8; 16]),
    I128([u8; 16]),
    F32(f32),
    F64(f64),
    /// So many values follow.
    Seq(usize),
    /// So many keys follow, each with its value.
    Map(usize),
    /// A short string or vector of numbers, as it lies in memory.
    Run(Number, &'a [u8]),
    /// A long one, which is the packet's next blob.
    Blob,
}
