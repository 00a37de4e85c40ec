use super::prelude::*;

/// 256 weights in 8 groups of 32, as ternary points of 8 from a codebook of 2048, shifted by an eighth.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct BlockIQ1_S {
    /// The factor of the groups' scales.
    pub d: f16,
    /// The low 8 bits of each index.
    pub qs: [u8; 32],
    /// For each group: the high three bits of four indices, a 3-bit scale, and the sign of the shift.
    pub qh: [u8; 16],
}

const _: () = assert!(size_of::<BlockIQ1_S>() == 50);

impl OnLattice for BlockIQ1_S {
    const LATTICE: &Lattice = &Lattice {
        codebook: points::IQ1,
        index: &[
            Bits::packed(offset_of!(Self, qs), 4, 8),
            Bits { offset: offset_of!(Self, qh), stride: 16, gap: 0, shift: 0, step: 3, width: 3 },
        ],
        sign_rule: SignRule::Shift,
        signs: Bits { offset: offset_of!(Self, qh), stride: 16, gap: 0, shift: 15, step: 0, width: 1 },
        scales: Bits { offset: offset_of!(Self, qh), stride: 16, gap: 0, shift: 12, step: 0, width: 3 },
        group_len: 32,
        d: Bits::LEADING_HALF,
        factor: 0.125,
        error_bound: 0.5,
        tuning: &lattice::tuning::IQ1_S,
    };
}
