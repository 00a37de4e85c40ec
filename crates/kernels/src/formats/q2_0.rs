use super::prelude::*;

/// 64 weights, each `d · (code − 1)`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct BlockQ2_0 {
    /// The scale.
    pub d: f16,
    /// The 2-bit codes, in order.
    pub qs: [u8; 16],
}

const _: () = assert!(size_of::<BlockQ2_0>() == 18);

impl Layout<64, 1> for BlockQ2_0 {
    const CODES: &[Plane] = &[Plane { offset: offset_of!(Self, qs), bits: 2, run: 1 }];
    const ZERO: u32 = 1;
    const USES_IMPORTANCE: bool = false;
    const ERROR_BOUND: f32 = 0.51;

    only_scale!(64);

    #[inline(always)]
    fn search<S: Simd>(tile: &mut Tile<S, 64, 1>, _: Search) {
        direct::ternary(tile, 0.0);
    }
}
