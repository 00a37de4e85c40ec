use super::prelude::*;

/// 256 weights in 16 groups of 16, each `d · (scale − 32) · (code − 4)`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct BlockQ3_K {
    /// The third bit of each code, in runs of 32.
    pub hmask: [u8; 32],
    /// The low two bits, in runs of 32.
    pub qs: [u8; 64],
    /// Each group's 6-bit scale: the low four bits in runs of 8, then the high two in runs of 4.
    pub scales: [u8; 12],
    /// The factor of the groups' scales.
    pub d: f16,
}

const _: () = assert!(size_of::<BlockQ3_K>() == 110);

const LEVELS: Levels = Levels { code: 4.0, scale: 32.0 };

impl Layout<16, 16> for BlockQ3_K {
    const CODES: &[Plane] = &[
        Plane { offset: offset_of!(Self, qs), bits: 2, run: 32 },
        Plane { offset: offset_of!(Self, hmask), bits: 1, run: 32 },
    ];
    const ZERO: u32 = 4;
    const SCALE_BOUND: f32 = LEVELS.scale;

    #[inline(always)]
    fn unpack_scales<W: Word>(block: impl Fields<W>) -> Scales<W> {
        let words: [W; 3] = block.words(offset_of!(Self, scales));
        let mut scales = [words[0]; 4];
        for (i, four) in scales.iter_mut().enumerate() {
            let (low, high) = (words[i % 2] >> (i as u32 / 2 * 4), words[2] >> (2 * i as u32));
            *four = less_each(low & each_byte(0xf) | (high & each_byte(3)) << 4, 32);
        }
        Scales { scales, ..Scales::of(block.half(offset_of!(Self, d))) }
    }

    #[inline(always)]
    fn pack_scales<S: Simd>(tile: &Tile<S, 16, 16>, _: Search, blocks: &mut Packer<S, Self>) {
        blocks.f16(offset_of!(Self, d), tile.d);
        let mut biased = tile.scales;
        for scale in &mut biased {
            *scale += 32.0;
        }
        let offset = offset_of!(Self, scales);
        blocks.codes(
            &[Plane { offset, bits: 4, run: 8 }, Plane { offset: offset + 8, bits: 2, run: 4 }],
            &biased,
        );
    }

    #[inline(always)]
    fn search<S: Simd>(tile: &mut Tile<S, 16, 16>, search: Search) {
        match (search, tile.has_importance) {
            (Search::Best, true) => {
                best::nested::<S, best::Symmetric, _, _>(tile, LEVELS, &best::tuning::Q3_K)
            }
            (Search::Ggml, true) => ggml::weighted_symmetric(tile, LEVELS, ggml::Sweep),
            (Search::Quick, true) => ggml::weighted_symmetric(tile, LEVELS, quick::Refit),
            // `best` too: with every weighting that we tried, our search made worse models here.
            (_, false) => ggml::plain_symmetric(tile, LEVELS),
        }
    }
}
