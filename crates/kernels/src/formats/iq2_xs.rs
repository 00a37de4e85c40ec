use super::prelude::*;

/// 256 weights in 16 groups of 16, as points of 8 from a codebook of 512.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct BlockIQ2_XS {
    /// The factor of the groups' scales.
    pub d: f16,
    /// For each point: an index of 9 bits, and 7 sign bits.
    pub qs: [u8; 64],
    /// Each group's 4-bit scale.
    pub scales: [u8; 8],
}

const _: () = assert!(size_of::<BlockIQ2_XS>() == 74);

impl OnLattice for BlockIQ2_XS {
    const LATTICE: &Lattice = &Lattice {
        codebook: points::IQ2_XS,
        index: &[Bits { offset: offset_of!(Self, qs), stride: 64, gap: 0, shift: 0, step: 16, width: 9 }],
        sign_rule: SignRule::Even,
        signs: Bits { offset: offset_of!(Self, qs), stride: 64, gap: 0, shift: 9, step: 16, width: 7 },
        scales: Bits::packed(offset_of!(Self, scales), 2, 4),
        group_len: 16,
        d: Bits::LEADING_HALF,
        factor: 0.125,
        error_bound: 0.75,
        tuning: &lattice::tuning::IQ2_XS,
    };
}
