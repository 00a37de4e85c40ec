use super::prelude::*;
use crate::search;

/// 32 weights, each `d · code + m`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct BlockQ4_1 {
    /// The scale.
    pub d: f16,
    /// The minimum.
    pub m: f16,
    /// Codes 0 to 15 in the low nibbles, 16 to 31 in the high.
    pub qs: [u8; 16],
}

const _: () = assert!(size_of::<BlockQ4_1>() == 20);

impl Layout<32, 1> for BlockQ4_1 {
    const CODES: &[Plane] = &[Plane { offset: offset_of!(Self, qs), bits: 4, run: 16 }];

    scale_and_minimum!();

    #[inline(always)]
    fn search<S: Simd>(tile: &mut Tile<S, 32, 1>, search: Search) {
        search::flat_affine(tile, search, 15.0, &best::tuning::Q4_1);
    }
}
