use super::prelude::*;

/// 256 weights in 8 groups of 32, each `d · scale · code − dmin · min`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct BlockQ4_K {
    /// The factor of the groups' scales.
    pub d: f16,
    /// The factor of the groups' minimums.
    pub dmin: f16,
    /// Each group's 6-bit scale and minimum.
    pub scales: [u8; 12],
    /// The codes, in runs of 32.
    pub qs: [u8; 128],
}

const _: () = assert!(size_of::<BlockQ4_K>() == 144);

const LEVELS: Levels = Levels { code: 15.0, scale: 63.0 };

impl Layout<32, 8> for BlockQ4_K {
    const CODES: &[Plane] = &[Plane { offset: offset_of!(Self, qs), bits: 4, run: 32 }];
    const AFFINE: bool = true;
    const SCALE_BOUND: f32 = LEVELS.scale;

    #[inline(always)]
    fn unpack_scales<W: Word>(block: impl Fields<W>) -> Scales<W> {
        unpack_six_bit(block)
    }

    #[inline(always)]
    fn pack_scales<S: Simd>(tile: &Tile<S, 32, 8>, _: Search, blocks: &mut Packer<S, Self>) {
        pack_six_bit(tile, blocks);
    }

    #[inline(always)]
    fn search<S: Simd>(tile: &mut Tile<S, 32, 8>, search: Search) {
        match search {
            Search::Best => best::nested::<S, best::Affine, _, _>(tile, LEVELS, &best::tuning::Q4_K),
            _ if tile.has_importance => ggml::weighted_affine(tile, LEVELS, 2.0, ggml::Spill::IntoLaterGroup),
            Search::Ggml => ggml::plain_affine(tile, LEVELS, &ggml::PLAIN_4_BIT),
            Search::Quick => quick::affine(tile, LEVELS),
        }
    }
}

/// Words 0 and 1 hold the first four scales and minimums in the low six bits of their bytes. Their top
/// bits and the nibbles of word 2 hold the last four.
#[inline(always)]
pub(super) fn unpack_six_bit<W: Word>(block: impl Fields<W>) -> Scales<W> {
    let [scales, mins, nibbles] = block.words(offset_of!(BlockQ4_K, scales));
    Scales {
        offset: Factor::minus_half(block.half(offset_of!(BlockQ4_K, dmin))),
        scales: eight_levels(scales, nibbles),
        mins: eight_levels(mins, nibbles >> 4),
        ..Scales::of(block.half(offset_of!(BlockQ4_K, d)))
    }
}

#[inline(always)]
fn eight_levels<W: Word>(first: W, nibbles: W) -> [W; 4] {
    let zero = first.cleared();
    [first & each_byte(0x3f), nibbles & each_byte(0xf) | first >> 2 & each_byte(0x30), zero, zero]
}

/// Writes `d`, `dmin` and `scales`, which Q5_K has at the same offsets.
#[inline(always)]
pub(super) fn pack_six_bit<S: Simd, B: Pod>(tile: &Tile<S, 32, 8>, blocks: &mut Packer<S, B>) {
    blocks.f16(offset_of!(BlockQ4_K, d), tile.d);
    blocks.f16(offset_of!(BlockQ4_K, dmin), tile.min);
    let (at, mut nibbles) = (offset_of!(BlockQ4_K, scales), U32s::splat(tile.s, 0));
    for (word, levels) in [&tile.scales, &tile.mins].into_iter().enumerate() {
        let (first, last) = (four_bytes(levels, false), four_bytes(&levels[4..], false));
        blocks.word(at + 4 * word, first | (last & each_byte(0x30)) << 2);
        nibbles |= (last & each_byte(0xf)) << (4 * word as u32);
    }
    blocks.word(at + 8, nibbles);
}
