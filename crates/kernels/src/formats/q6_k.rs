use super::prelude::*;

/// 256 weights in 16 groups of 16, each `d · scale · (code − 32)`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct BlockQ6_K {
    /// The low four bits of each code, in runs of 64.
    pub ql: [u8; 128],
    /// The high two bits, in runs of 32.
    pub qh: [u8; 64],
    /// Each group's scale.
    pub scales: [i8; 16],
    /// The factor of the groups' scales.
    pub d: f16,
}

const _: () = assert!(size_of::<BlockQ6_K>() == 210);

const LEVELS: Levels = Levels { code: 32.0, scale: 128.0 };

impl Layout<16, 16> for BlockQ6_K {
    const CODES: &[Plane] = &[
        Plane { offset: offset_of!(Self, ql), bits: 4, run: 64 },
        Plane { offset: offset_of!(Self, qh), bits: 2, run: 32 },
    ];
    const ZERO: u32 = 32;
    const SCALE_BOUND: f32 = LEVELS.scale;

    #[inline(always)]
    fn unpack_scales<W: Word>(block: impl Fields<W>) -> Scales<W> {
        Scales {
            scales: block.words(offset_of!(Self, scales)),
            ..Scales::of(block.half(offset_of!(Self, d)))
        }
    }

    #[inline(always)]
    fn pack_scales<S: Simd>(tile: &Tile<S, 16, 16>, _: Search, blocks: &mut Packer<S, Self>) {
        blocks.f16(offset_of!(Self, d), tile.d);
        blocks.codes(&[Plane { offset: offset_of!(Self, scales), bits: 8, run: 16 }], &tile.scales);
    }

    #[inline(always)]
    fn search<S: Simd>(tile: &mut Tile<S, 16, 16>, search: Search) {
        match search {
            Search::Best => best::nested::<S, best::Symmetric, _, _>(tile, LEVELS, &best::tuning::Q6_K),
            Search::Ggml => ggml::fine_symmetric(tile, LEVELS, ggml::Sweep),
            Search::Quick => ggml::fine_symmetric(tile, LEVELS, quick::Refit),
        }
    }
}
