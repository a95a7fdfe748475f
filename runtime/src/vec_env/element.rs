//! The types of number that the elements of a space can have.

use serde::{Deserialize, Serialize};
use std::any::TypeId;
use std::fmt;
use std::ops::RangeInclusive;

/// A primitive number type, as a value.
///
/// ```
/// use procworker::vec_env::ElementType;
///
/// assert_eq!((ElementType::of::<f32>(), ElementType::of::<String>()), (Some(ElementType::F32), None));
/// assert_eq!(ElementType::U16.to_string(), "u16");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each is named for its type")]
pub enum ElementType {
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F32,
    F64,
}

impl ElementType {
    /// The element type of `T`, if `T` is a number. `usize` and `isize` count as `u64` and `i64`.
    #[must_use]
    pub fn of<T: 'static>() -> Option<Self> {
        let all = [
            (TypeId::of::<u8>(), Self::U8),
            (TypeId::of::<u16>(), Self::U16),
            (TypeId::of::<u32>(), Self::U32),
            (TypeId::of::<u64>(), Self::U64),
            (TypeId::of::<usize>(), Self::U64),
            (TypeId::of::<i8>(), Self::I8),
            (TypeId::of::<i16>(), Self::I16),
            (TypeId::of::<i32>(), Self::I32),
            (TypeId::of::<i64>(), Self::I64),
            (TypeId::of::<isize>(), Self::I64),
            (TypeId::of::<f32>(), Self::F32),
            (TypeId::of::<f64>(), Self::F64),
        ];
        all.into_iter().find_map(|(id, element)| (id == TypeId::of::<T>()).then_some(element))
    }

    /// How many bytes one number takes.
    pub(super) fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    /// The greatest integer up to which this type holds every integer exactly.
    pub(super) fn last_exact(self) -> i128 {
        let digits = if self == Self::F32 { f32::MANTISSA_DIGITS } else { f64::MANTISSA_DIGITS };
        self.integers().map_or(1 << digits, |all| *all.end())
    }

    /// The values of an integer type. `None` for a float.
    pub(super) fn integers(self) -> Option<RangeInclusive<i128>> {
        let count = 1 << (8 * self.size());
        match self {
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => Some(0..=count - 1),
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => Some(-count / 2..=count / 2 - 1),
            Self::F32 | Self::F64 => None,
        }
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
