use super::prelude::*;

/// 256 weights in 16 groups of 16, as points of 8 from a codebook of 1024.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct BlockIQ2_S {
    /// The factor of the groups' scales.
    pub d: f16,
    /// The low 8 bits of each index.
    pub qs: [u8; 32],
    /// A sign bit for each weight.
    pub signs: [u8; 32],
    /// The high two bits of each index.
    pub qh: [u8; 8],
    /// Each group's 4-bit scale.
    pub scales: [u8; 8],
}

const _: () = assert!(size_of::<BlockIQ2_S>() == 82);

impl OnLattice for BlockIQ2_S {
    const LATTICE: &Lattice = &Lattice {
        codebook: points::IQ2_S,
        index: &[Bits::packed(offset_of!(Self, qs), 4, 8), Bits::packed(offset_of!(Self, qh), 4, 2)],
        sign_rule: SignRule::Free,
        signs: Bits::packed(offset_of!(Self, signs), 4, 8),
        scales: Bits::packed(offset_of!(Self, scales), 2, 4),
        group_len: 16,
        d: Bits::LEADING_HALF,
        factor: 0.125,
        error_bound: 0.5,
        tuning: &lattice::tuning::IQ2_S,
    };
}
