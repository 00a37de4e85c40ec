use super::prelude::*;
use super::q4_k::{pack_six_bit, unpack_six_bit};

/// 256 weights in 8 groups of 32, each `d · scale · code − dmin · min`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct BlockQ5_K {
    /// The factor of the groups' scales.
    pub d: f16,
    /// The factor of the groups' minimums.
    pub dmin: f16,
    /// Each group's 6-bit scale and minimum.
    pub scales: [u8; 12],
    /// The fifth bit of each code, in runs of 32.
    pub qh: [u8; 32],
    /// The low four bits, in runs of 32.
    pub qs: [u8; 128],
}

const _: () = assert!(size_of::<BlockQ5_K>() == 176);

const LEVELS: Levels = Levels { code: 31.0, scale: 63.0 };

impl Layout<32, 8> for BlockQ5_K {
    const CODES: &[Plane] = &[
        Plane { offset: offset_of!(Self, qs), bits: 4, run: 32 },
        Plane { offset: offset_of!(Self, qh), bits: 1, run: 32 },
    ];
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
            Search::Best => best::nested::<S, best::Affine, _, _>(tile, LEVELS, &best::tuning::Q5_K),
            _ if tile.has_importance => ggml::weighted_affine(tile, LEVELS, 2.0, ggml::Spill::None),
            Search::Ggml => ggml::plain_affine(tile, LEVELS, &ggml::PLAIN_5_BIT),
            Search::Quick => quick::affine(tile, LEVELS),
        }
    }
}
