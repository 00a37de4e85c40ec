use super::prelude::*;
use crate::search;

/// 32 weights, each `d · code + m`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct BlockQ5_1 {
    /// The scale.
    pub d: f16,
    /// The minimum.
    pub m: f16,
    /// The fifth bit of each code.
    pub qh: [u8; 4],
    /// The low four bits: codes 0 to 15 in the low nibbles, 16 to 31 in the high.
    pub qs: [u8; 16],
}

const _: () = assert!(size_of::<BlockQ5_1>() == 24);

impl Layout<32, 1> for BlockQ5_1 {
    const CODES: &[Plane] = &[
        Plane { offset: offset_of!(Self, qs), bits: 4, run: 16 },
        Plane { offset: offset_of!(Self, qh), bits: 1, run: 1 },
    ];

    scale_and_minimum!();

    #[inline(always)]
    fn search<S: Simd>(tile: &mut Tile<S, 32, 1>, search: Search) {
        search::flat_affine(tile, search, 31.0, &best::tuning::Q5_1);
    }
}
