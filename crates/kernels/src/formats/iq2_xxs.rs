use super::prelude::*;

/// 256 weights in 8 groups of 32, as points of 8 from a codebook of 256.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct BlockIQ2_XXS {
    /// The factor of the groups' scales.
    pub d: f16,
    /// For each group: four indices of 8 bits, four times 7 sign bits, and a 4-bit scale.
    pub qs: [u8; 64],
}

const _: () = assert!(size_of::<BlockIQ2_XXS>() == 66);

impl OnLattice for BlockIQ2_XXS {
    const LATTICE: &Lattice = &Lattice {
        codebook: points::IQ2_XXS,
        index: &[Bits { offset: offset_of!(Self, qs), stride: 64, gap: 0, shift: 0, step: 8, width: 8 }],
        sign_rule: SignRule::Even,
        signs: Bits { offset: offset_of!(Self, qs), stride: 64, gap: 0, shift: 32, step: 7, width: 7 },
        scales: Bits { offset: offset_of!(Self, qs), stride: 64, gap: 0, shift: 60, step: 0, width: 4 },
        group_len: 32,
        d: Bits::LEADING_HALF,
        factor: 0.125,
        error_bound: 0.75,
        tuning: &lattice::tuning::IQ2_XXS,
    };
}
