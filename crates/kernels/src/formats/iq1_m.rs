use super::prelude::*;

/// 256 weights in 16 groups of 16, as ternary points of 8 from a codebook of 2048, each shifted by an eighth.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
pub struct BlockIQ1_M {
    /// The low 8 bits of each index.
    pub qs: [u8; 32],
    /// For each point: the high three bits of its index, and the sign of its shift.
    pub qh: [u8; 16],
    /// For each four groups: their 3-bit scales, and four bits of those scales' `f16` factor.
    pub scales: [u8; 8],
}

const _: () = assert!(size_of::<BlockIQ1_M>() == 56);

impl OnLattice for BlockIQ1_M {
    const LATTICE: &Lattice = &Lattice {
        codebook: points::IQ1,
        index: &[
            Bits::packed(offset_of!(Self, qs), 4, 8),
            Bits { offset: offset_of!(Self, qh), stride: 16, gap: 0, shift: 0, step: 4, width: 3 },
        ],
        sign_rule: SignRule::Shift,
        signs: Bits { offset: offset_of!(Self, qh), stride: 16, gap: 0, shift: 3, step: 4, width: 1 },
        scales: Bits { offset: offset_of!(Self, scales), stride: 6, gap: 4, shift: 0, step: 3, width: 3 },
        group_len: 16,
        d: Bits { offset: offset_of!(Self, scales), stride: 0, gap: 0, shift: 12, step: 16, width: 4 },
        factor: 0.125,
        error_bound: 0.5,
        tuning: &lattice::tuning::IQ1_M,
    };
}
