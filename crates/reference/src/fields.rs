//! Reading the fields of a block. Numbers are little-endian.

use half::f16;

/// Cuts a block into fields of these sizes in bytes.
pub fn split<const N: usize>(mut block: &[u8], sizes: [usize; N]) -> [&[u8]; N] {
    debug_assert_eq!(block.len(), sizes.iter().sum(), "the fields must fill the block");
    sizes.map(|size| {
        let field;
        (field, block) = block.split_at(size);
        field
    })
}

pub fn read_f32(field: &[u8]) -> f32 {
    f32::from_le_bytes([field[0], field[1], field[2], field[3]])
}

pub fn read_f16(field: &[u8]) -> f32 {
    f16::from_le_bytes([field[0], field[1]]).to_f32()
}

/// Number `i` of a field of signed bytes.
pub fn signed(field: &[u8], i: usize) -> f32 {
    f32::from(field[i].cast_signed())
}

/// Number `i` of a field of `BITS`-bit numbers.
///
/// They are packed for SIMD registers, in runs of `run` bytes: the first `run` numbers take the lowest bits
/// of those bytes, the next `run` take the bits above, and so on until the run is full.
pub fn packed<const BITS: usize>(field: &[u8], run: usize, i: usize) -> u8 {
    let per_run = run * 8 / BITS;
    let byte = field[i / per_run * run + i % run];
    let layer = i % per_run / run;
    (byte >> (layer * BITS)) & ((1 << BITS) - 1)
}

/// The `count` bits from bit `first` on, of a field that is one long number.
pub fn bits(field: &[u8], first: usize, count: usize) -> usize {
    (0..count).map(|bit| usize::from(field[(first + bit) / 8] >> ((first + bit) % 8) & 1) << bit).sum()
}
