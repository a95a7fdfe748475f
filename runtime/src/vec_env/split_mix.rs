//! SplitMix64, whose numbers for a seed are the same on every system and in every release.

pub(super) struct SplitMix(pub(super) u64);

impl SplitMix {
    pub(super) fn next(&mut self) -> u64 {
        let mix = |x: u64, shift: u32, factor: u64| (x ^ (x >> shift)).wrapping_mul(factor);
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let x = mix(self.0, 30, 0xbf58_476d_1ce4_e5b9);
        mix(mix(x, 27, 0x94d0_49bb_1331_11eb), 31, 1)
    }

    /// A number between 0 and 1, and never either of them.
    pub(super) fn fraction(&mut self) -> f64 {
        ((self.next() >> 12) as f64 + 0.5) / (1u64 << 52) as f64
    }

    /// A number below `count`, which is not 0 and at most 2^64. Its bias is below 2^-64.
    pub(super) fn below(&mut self, count: u128) -> u128 {
        (u128::from(self.next()) << 64 | u128::from(self.next())) % count
    }
}
