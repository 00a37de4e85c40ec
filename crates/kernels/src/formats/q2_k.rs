use super::prelude::*;

/// 256 weights in 16 groups of 16, each `d · scale · code − dmin · min`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct BlockQ2_K {
    /// Each group's scale in the low nibble, and its minimum in the high.
    pub scales: [u8; 16],
    /// The codes, in runs of 32.
    pub qs: [u8; 64],
    /// The factor of the groups' scales.
    pub d: f16,
    /// The factor of the groups' minimums.
    pub dmin: f16,
}

const _: () = assert!(size_of::<BlockQ2_K>() == 84);

const LEVELS: Levels = Levels { code: 3.0, scale: 15.0 };

impl Layout<16, 16> for BlockQ2_K {
    const CODES: &[Plane] = &[Plane { offset: offset_of!(Self, qs), bits: 2, run: 32 }];
    const AFFINE: bool = true;
    const SCALE_BOUND: f32 = LEVELS.scale;

    #[inline(always)]
    fn unpack_scales<W: Word>(block: impl Fields<W>) -> Scales<W> {
        let mut scales: [W; 4] = block.words(offset_of!(Self, scales));
        let mut mins = scales;
        for (scale, min) in scales.iter_mut().zip(&mut mins) {
            (*scale, *min) = (*scale & each_byte(0xf), *min >> 4 & each_byte(0xf));
        }
        let offset = Factor::minus_half(block.half(offset_of!(Self, dmin)));
        Scales { offset, scales, mins, ..Scales::of(block.half(offset_of!(Self, d))) }
    }

    #[inline(always)]
    fn pack_scales<S: Simd>(tile: &Tile<S, 16, 16>, _: Search, blocks: &mut Packer<S, Self>) {
        blocks.f16(offset_of!(Self, d), tile.d);
        blocks.f16(offset_of!(Self, dmin), tile.min);
        for first in (0..16).step_by(4) {
            let both = four_bytes(&tile.scales[first..], false) | four_bytes(&tile.mins[first..], false) << 4;
            blocks.word(offset_of!(Self, scales) + first, both);
        }
    }

    #[inline(always)]
    fn search<S: Simd>(tile: &mut Tile<S, 16, 16>, search: Search) {
        match search {
            Search::Best => best::nested::<S, best::Affine, _, _>(tile, LEVELS, &best::tuning::Q2_K),
            _ if tile.has_importance => ggml::weighted_affine(tile, LEVELS, 1.0, ggml::Spill::IntoMin),
            Search::Ggml => ggml::plain_affine(tile, LEVELS, &ggml::PLAIN_2_BIT),
            Search::Quick => quick::affine(tile, LEVELS),
        }
    }
}
