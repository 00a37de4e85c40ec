use super::prelude::*;

/// 128 weights, each `d` or `−d`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct BlockQ1_0 {
    /// The scale.
    pub d: f16,
    /// A bit for each weight, which is set for `d`.
    pub qs: [u8; 16],
}

const _: () = assert!(size_of::<BlockQ1_0>() == 18);

impl Layout<128, 1> for BlockQ1_0 {
    const CODES: &[Plane] = &[Plane { offset: offset_of!(Self, qs), bits: 1, run: 1 }];
    const VALUES: Option<[i8; 16]> = Some([-1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
    const USES_IMPORTANCE: bool = false;
    const ERROR_BOUND: f32 = 0.51;

    only_scale!(128);

    #[inline(always)]
    fn search<S: Simd>(tile: &mut Tile<S, 128, 1>, _: Search) {
        direct::signs(tile);
    }
}
