use super::prelude::*;

/// 256 weights in 8 groups of 32, as points of 4 from a codebook of 512.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct BlockIQ3_S {
    /// The factor of the groups' scales.
    pub d: f16,
    /// The low 8 bits of each index.
    pub qs: [u8; 64],
    /// The high bit of each index.
    pub qh: [u8; 8],
    /// A sign bit for each weight.
    pub signs: [u8; 32],
    /// Each group's 4-bit scale.
    pub scales: [u8; 4],
}

const _: () = assert!(size_of::<BlockIQ3_S>() == 110);

impl OnLattice for BlockIQ3_S {
    const LATTICE: &Lattice = &Lattice {
        codebook: points::IQ3_S,
        index: &[Bits::packed(offset_of!(Self, qs), 8, 8), Bits::packed(offset_of!(Self, qh), 8, 1)],
        sign_rule: SignRule::Free,
        signs: Bits::packed(offset_of!(Self, signs), 4, 8),
        scales: Bits::packed(offset_of!(Self, scales), 1, 4),
        group_len: 32,
        d: Bits::LEADING_HALF,
        factor: 1.0,
        error_bound: 0.25,
        tuning: &lattice::tuning::IQ3_S,
    };
}
