//! The pieces that both formats are made of.

use std::alloc::Layout;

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
    /// A run or a blob follows, which is a sequence of arrays of so many numbers.
    Arrays(u8),
}

/// Gives the macro `then` each type of number: its tag, its name, the type and its token.
macro_rules! with_numbers {
    ($then:ident) => {
        $then! {
            3 U8: u8 => Unsigned,
            4 U16: u16 => Unsigned,
            5 U32: u32 => Unsigned,
            6 U64: u64 => Unsigned,
            7 Usize: usize => Unsigned,
            8 I8: i8 => Signed,
            9 I16: i16 => Signed,
            10 I32: i32 => Signed,
            11 I64: i64 => Signed,
            12 Isize: isize => Signed,
            13 F32: f32 => F32,
            14 F64: f64 => F64,
        }
    };
}

macro_rules! declare {
    ($($tag:literal $name:ident: $type:ty => $token:ident,)*) => {
        /// The element type of a run. Its tag fits in four bits, and is neither 0 nor 15.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(super) enum Number {
            /// The bytes of a string.
            Text = 1,
            /// A byte string, which serde tells from a sequence of `u8`.
            Bytes = 2,
            $($name = $tag,)*
        }

        impl Number {
            #[inline]
            pub(super) fn from_tag(tag: u8) -> Option<Self> {
                match tag {
                    1 => Some(Self::Text),
                    2 => Some(Self::Bytes),
                    $($tag => Some(Self::$name),)*
                    _ => None,
                }
            }

            #[inline]
            pub(super) fn layout(self) -> Layout {
                match self {
                    Self::Text | Self::Bytes => Layout::new::<u8>(),
                    $(Self::$name => Layout::new::<$type>(),)*
                }
            }

            /// The element that is made of these bytes.
            #[inline]
            pub(super) fn read(self, bytes: &[u8]) -> Token<'static> {
                match self {
                    Self::Text | Self::Bytes => Token::Unsigned(bytes[0].into()),
                    $(Self::$name => Token::$token(bytemuck::pod_read_unaligned::<$type>(bytes) as _),)*
                }
            }
        }
    };
}

pub(super) use with_numbers;
with_numbers!(declare);
