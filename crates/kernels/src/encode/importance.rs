//! A row of importance, checked and laid out for tiles.

use std::ops::RangeInclusive;

use crate::simd::MAX_LANES;
use crate::{Error, Format};

#[derive(Clone, Debug)]
pub(super) struct Importance {
    pub row_len: usize,
    /// The row and then its start again, so that a tile which runs into later rows reads one slice.
    /// Empty if the importance makes no difference.
    cycle: Vec<f32>,
}

impl Importance {
    pub fn new(format: Format, columns: &[f32]) -> Result<Self, Error> {
        let row_len = columns.len();
        format.bytes_for(row_len)?;
        if let Some(column) = columns.iter().position(|value| !(0.0..=f32::MAX).contains(value)) {
            return Err(Error::BadImportance { column, value: columns[column] });
        }
        if !format.uses_importance() || columns.iter().all(|&value| value == 0.0) {
            return Ok(Self { row_len, cycle: Vec::new() });
        }

        let tile_len = MAX_LANES * format.block_len();
        let mut cycle = Vec::with_capacity(row_len + tile_len);
        cycle.extend_from_slice(columns);
        for block in cycle.chunks_mut(format.block_len()) {
            make_usable(block, format.codec().group_len);
        }
        while cycle.len() < row_len + tile_len {
            cycle.extend_from_within(..row_len.min(row_len + tile_len - cycle.len()));
        }
        Ok(Self { row_len, cycle })
    }

    pub fn matters(&self) -> bool {
        !self.cycle.is_empty()
    }

    /// The importance of the `len` values from position `first` on; at most a tile's.
    pub fn of(&self, first: usize, len: usize) -> &[f32] {
        &self.cycle[first % self.row_len..][..len]
    }
}

/// Importance whose products with weights neither underflow nor overflow.
const USABLE: RangeInclusive<f32> = 1e-30..=1e16;

/// Leaves ordinary importance as it is. Anything else would make a group decode to zeros.
fn make_usable(block: &mut [f32], group_len: usize) {
    let highest = block.iter().copied().fold(0.0, f32::max);
    if !USABLE.contains(&highest) {
        // Only the ratios within a block matter.
        block.iter_mut().for_each(|value| *value = if highest > 0.0 { *value / highest } else { 1.0 });
    }
    // The groups compete for the precision of one scale, so a silent one weighs as much as the others.
    let mean = block.iter().sum::<f32>() / block.len() as f32;
    for group in block.chunks_mut(group_len) {
        if group.iter().all(|value| value < USABLE.start()) {
            group.fill(mean);
        }
    }
}
