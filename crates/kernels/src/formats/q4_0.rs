use super::prelude::*;
use crate::search;

/// 32 weights, each `d · (code − 8)`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct BlockQ4_0 {
    /// The scale.
    pub d: f16,
    /// Codes 0 to 15 in the low nibbles, 16 to 31 in the high.
    pub qs: [u8; 16],
}

const _: () = assert!(size_of::<BlockQ4_0>() == 18);

impl Layout<32, 1> for BlockQ4_0 {
    const CODES: &[Plane] = &[Plane { offset: offset_of!(Self, qs), bits: 4, run: 16 }];
    const ZERO: u32 = 8;

    only_scale!(32);

    #[inline(always)]
    fn search<S: Simd>(tile: &mut Tile<S, 32, 1>, search: Search) {
        search::flat_symmetric(tile, search, 8.0, &best::tuning::Q4_0);
    }
}
