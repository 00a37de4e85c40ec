use super::prelude::*;

/// 256 weights, each `d · (code − 1)`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct BlockTQ2_0 {
    /// The 2-bit codes, in runs of 32.
    pub qs: [u8; 64],
    /// The scale.
    pub d: f16,
}

const _: () = assert!(size_of::<BlockTQ2_0>() == 66);

impl Layout<256, 1> for BlockTQ2_0 {
    const CODES: &[Plane] = &[Plane { offset: offset_of!(Self, qs), bits: 2, run: 32 }];
    const ZERO: u32 = 1;
    const USES_IMPORTANCE: bool = false;
    const ERROR_BOUND: f32 = 0.51;

    only_scale!(256);

    #[inline(always)]
    fn search<S: Simd>(tile: &mut Tile<S, 256, 1>, _: Search) {
        direct::ternary(tile, 1.0);
    }
}
