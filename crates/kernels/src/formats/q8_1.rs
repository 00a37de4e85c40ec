use super::prelude::*;

/// 32 activations, each `d · code`, and their sum.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct BlockQ8_1 {
    /// The scale.
    pub d: f16,
    /// The sum of the codes times `d`.
    pub s: f16,
    /// The codes.
    pub qs: [i8; 32],
}

const _: () = assert!(size_of::<BlockQ8_1>() == 36);

impl Layout<32, 1> for BlockQ8_1 {
    const CODES: &[Plane] = &[Plane { offset: offset_of!(Self, qs), bits: 8, run: 32 }];
    const USES_IMPORTANCE: bool = false;

    #[inline(always)]
    fn unpack_scales<W: Word>(block: impl Fields<W>) -> Scales<W> {
        Scales::of(block.half(offset_of!(Self, d)))
    }

    #[inline(always)]
    fn pack_scales<S: Simd>(tile: &Tile<S, 32, 1>, search: Search, blocks: &mut Packer<S, Self>) {
        blocks.f16(offset_of!(Self, d), tile.d);
        let sum = direct::code_sum(&tile.codes[0]).signed_to_float();
        let product = match search {
            Search::Quick => sum.round_to_f16() * tile.d.round_to_f16(),
            Search::Ggml | Search::Best => sum * tile.d,
        };
        blocks.f16(offset_of!(Self, s), product);
    }

    #[inline(always)]
    fn search<S: Simd>(tile: &mut Tile<S, 32, 1>, _: Search) {
        direct::signed_bytes(tile);
    }
}
