use super::prelude::*;

/// 256 weights in 8 groups of 32, as points of 4 from a codebook of 256.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct BlockIQ3_XXS {
    /// The factor of the groups' scales.
    pub d: f16,
    /// Each point's index.
    pub qs: [u8; 64],
    /// For each group: four times 7 sign bits, and a 4-bit scale.
    pub signs_and_scales: [u8; 32],
}

const _: () = assert!(size_of::<BlockIQ3_XXS>() == 98);

impl OnLattice for BlockIQ3_XXS {
    const LATTICE: &Lattice = &Lattice {
        codebook: points::IQ3_XXS,
        index: &[Bits::packed(offset_of!(Self, qs), 8, 8)],
        sign_rule: SignRule::Even,
        signs: Bits {
            offset: offset_of!(Self, signs_and_scales),
            stride: 32,
            gap: 0,
            shift: 0,
            step: 7,
            width: 7,
        },
        scales: Bits {
            offset: offset_of!(Self, signs_and_scales),
            stride: 32,
            gap: 0,
            shift: 28,
            step: 0,
            width: 4,
        },
        group_len: 32,
        d: Bits::LEADING_HALF,
        factor: 0.25,
        error_bound: 0.5,
        tuning: &lattice::tuning::IQ3_XXS,
    };
}
