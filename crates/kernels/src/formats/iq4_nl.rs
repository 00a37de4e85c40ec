use super::prelude::*;

/// 32 weights, each `d` times one of 16 values that are closer together near zero.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct BlockIQ4_NL {
    /// The scale.
    pub d: f16,
    /// Codes 0 to 15 in the low nibbles, 16 to 31 in the high.
    pub qs: [u8; 16],
}

const _: () = assert!(size_of::<BlockIQ4_NL>() == 18);

impl Layout<32, 1> for BlockIQ4_NL {
    const CODES: &[Plane] = &[Plane { offset: offset_of!(Self, qs), bits: 4, run: 16 }];
    const VALUES: Option<[i8; 16]> = Some(curve::VALUES);

    only_scale!(32);

    #[inline(always)]
    fn search<S: Simd>(tile: &mut Tile<S, 32, 1>, search: Search) {
        let tuning = match search {
            Search::Ggml => return ggml::curved(tile),
            Search::Best if tile.has_importance => &best::tuning::IQ4_NL,
            Search::Best => &best::tuning::IQ4_PLAIN,
            _ => &best::tuning::IQ4_QUICK,
        };
        best::flat::<S, best::Curved>(tile, 0.0, tuning)
    }
}
