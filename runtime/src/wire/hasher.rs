//! A hasher for numbers that this process has made up, and that no adversary can choose.

use std::hash::{BuildHasherDefault, Hasher};

/// It takes one multiplication for a number, and an optimized build works out the hash of a constant.
#[derive(Default)]
pub(crate) struct NumberHasher(u64);

pub(crate) type NumberHashing = BuildHasherDefault<NumberHasher>;

impl Hasher for NumberHasher {
    #[inline]
    fn write_u64(&mut self, number: u64) {
        self.0 = (self.0 ^ number).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        for byte in bytes {
            self.write_u64(u64::from(*byte));
        }
    }

    /// A table looks at the low bits, and a product's high bits are the ones that depend on all the others.
    #[inline]
    fn finish(&self) -> u64 {
        self.0.rotate_left(26)
    }
}
