use super::prelude::*;

/// 64 weights in 4 groups of 16, each a 4-bit float times an 8-bit float.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct BlockNVFP4 {
    /// Each group's scale, in E4M3 without a sign.
    pub d: [u8; 4],
    /// The codes, in runs of 8.
    pub qs: [u8; 32],
}

const _: () = assert!(size_of::<BlockNVFP4>() == 36);

impl Layout<16, 4> for BlockNVFP4 {
    const CODES: &[Plane] = &[Plane { offset: offset_of!(Self, qs), bits: 4, run: 8 }];
    const VALUES: Option<[i8; 16]> = Some(fp4::DOUBLED);
    const USES_IMPORTANCE: bool = false;
    /// A little above 6 · 448, the most that it holds.
    const LIMIT: f32 = 2880.0;
    /// A group whose magnitudes are all below 6 · 2⁻¹⁰ becomes zeros.
    const ERROR_BOUND: f32 = 0.76;

    #[inline(always)]
    fn unpack_scales<W: Word>(block: impl Fields<W>) -> Scales<W> {
        let scales = block.word(offset_of!(Self, d));
        Scales {
            d: Factor::Single(scales.cleared() + 0.5f32.to_bits()),
            scales: [scales; 4],
            ..Scales::of(scales)
        }
    }

    #[inline(always)]
    fn group_scale<S: Simd>(byte: U32s<S>) -> F32s<S> {
        fp4::small_float(byte)
    }

    #[inline(always)]
    fn pack_scales<S: Simd>(tile: &Tile<S, 16, 4>, _: Search, blocks: &mut Packer<S, Self>) {
        blocks.word(offset_of!(Self, d), four_bytes(&tile.scales, false));
    }

    #[inline(always)]
    fn search<S: Simd>(tile: &mut Tile<S, 16, 4>, _: Search) {
        fp4::by_small_floats(tile);
    }
}
