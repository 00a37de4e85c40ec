use super::prelude::*;

/// 32 weights, each `d · code`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct BlockQ8_0 {
    /// The scale.
    pub d: f16,
    /// The codes.
    pub qs: [i8; 32],
}

const _: () = assert!(size_of::<BlockQ8_0>() == 34);

impl Layout<32, 1> for BlockQ8_0 {
    const CODES: &[Plane] = &[Plane { offset: offset_of!(Self, qs), bits: 8, run: 32 }];
    const USES_IMPORTANCE: bool = false;
    const TAKES_FEEDBACK: bool = true;

    only_scale!(32);

    #[inline(always)]
    fn search<S: Simd>(tile: &mut Tile<S, 32, 1>, _: Search) {
        direct::signed_bytes(tile);
    }
}
