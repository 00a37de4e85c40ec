use super::prelude::*;

/// 256 activations, each `d · code`, and their partial sums.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct BlockQ8_K {
    /// The scale.
    pub d: f32,
    /// The codes.
    pub qs: [i8; 256],
    /// The sum of each 16 codes.
    pub bsums: [i16; 16],
}

const _: () = assert!(size_of::<BlockQ8_K>() == 292);

impl Layout<256, 1> for BlockQ8_K {
    const CODES: &[Plane] = &[Plane { offset: offset_of!(Self, qs), bits: 8, run: 256 }];
    const USES_IMPORTANCE: bool = false;
    const LIMIT: f32 = f32::INFINITY;

    #[inline(always)]
    fn unpack_scales<W: Word>(block: impl Fields<W>) -> Scales<W> {
        let d = block.word(offset_of!(Self, d));
        Scales { d: Factor::Single(d), ..Scales::of(d) }
    }

    #[inline(always)]
    fn pack_scales<S: Simd>(tile: &Tile<S, 256, 1>, _: Search, blocks: &mut Packer<S, Self>) {
        blocks.f32(offset_of!(Self, d), tile.d);
        for (pair, codes) in tile.codes[0].chunks_exact(32).enumerate() {
            let (low, high) = (direct::code_sum(&codes[..16]), direct::code_sum(&codes[16..]));
            blocks.word(offset_of!(Self, bsums) + 4 * pair, low & 0xffff | high << 16);
        }
    }

    #[inline(always)]
    fn search<S: Simd>(tile: &mut Tile<S, 256, 1>, search: Search) {
        match search {
            Search::Quick => direct::peak_bytes(tile, -128.0, direct::Ties::Away),
            Search::Ggml | Search::Best => direct::peak_bytes(tile, -127.0, direct::Ties::Even),
        }
    }
}
