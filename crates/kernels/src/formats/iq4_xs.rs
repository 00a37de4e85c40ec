use super::prelude::*;

/// 256 weights in 8 groups of 32, each `d · (scale − 32)` times one of the 16 values of IQ4_NL.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct BlockIQ4_XS {
    /// The factor of the groups' scales.
    pub d: f16,
    /// The high two bits of each group's scale.
    pub scales_h: u16,
    /// The low four bits.
    pub scales_l: [u8; 4],
    /// The codes, in runs of 16.
    pub qs: [u8; 128],
}

const _: () = assert!(size_of::<BlockIQ4_XS>() == 136);

const LEVELS: Levels = Levels { code: 0.0, scale: 32.0 };

impl Layout<32, 8> for BlockIQ4_XS {
    const CODES: &[Plane] = &[Plane { offset: offset_of!(Self, qs), bits: 4, run: 16 }];
    const VALUES: Option<[i8; 16]> = Some(curve::VALUES);
    const SCALE_BOUND: f32 = LEVELS.scale;

    #[inline(always)]
    fn unpack_scales<W: Word>(block: impl Fields<W>) -> Scales<W> {
        let (low, high) = (block.word(offset_of!(Self, scales_l)), block.half(offset_of!(Self, scales_h)));
        let mut stored = Scales::of(block.half(offset_of!(Self, d)));
        for i in 0..2 {
            stored.scales[i as usize] =
                less_each(spread(low >> (16 * i), 4) | spread(high >> (8 * i), 2) << 4, 32);
        }
        stored
    }

    #[inline(always)]
    fn pack_scales<S: Simd>(tile: &Tile<S, 32, 8>, _: Search, blocks: &mut Packer<S, Self>) {
        let [mut low, mut high] = [U32s::splat(tile.s, 0); 2];
        for (group, &scale) in (0..).zip(&tile.scales) {
            let biased = (scale + 32.0).truncate();
            (low, high) = (low | (biased & 15) << (4 * group), high | biased >> 4 << (2 * group));
        }
        blocks.f16(offset_of!(Self, d), tile.d);
        blocks.low_bytes::<2>(offset_of!(Self, scales_h), high);
        blocks.word(offset_of!(Self, scales_l), low);
    }

    #[inline(always)]
    fn search<S: Simd>(tile: &mut Tile<S, 32, 8>, search: Search) {
        let tuning = match search {
            Search::Ggml => return ggml::curved(tile),
            Search::Best if tile.has_importance => &best::tuning::IQ4_XS,
            Search::Best => &best::tuning::IQ4_PLAIN,
            _ => &best::tuning::IQ4_QUICK,
        };
        best::nested::<S, best::Curved, _, _>(tile, LEVELS, tuning)
    }
}
