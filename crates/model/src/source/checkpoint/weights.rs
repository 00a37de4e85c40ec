//! Reads any stretch of a converted tensor straight from the checkpoint's files.

use std::fs::File;
use std::path::PathBuf;

use blockquant::{Context, Format, View, f16};
use blockquant_gguf::positioned;
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use safetensors::Dtype;

use super::families::Change;
use super::stored::Entry;
use crate::Error;
use crate::pieces::first;

pub(crate) struct Weights {
    pub(super) files: Vec<(File, PathBuf)>,
    pub(super) recipes: Vec<Recipe>,
}

pub(super) enum Recipe {
    Computed(Vec<f32>),
    Stored(Arrangement),
}

/// Stored matrices of one shape, one after another. A vector has one column.
pub(super) struct Arrangement {
    pub parts: Vec<Part>,
    pub rows: u64,
    pub columns: u64,
    /// `F32`, or the format of all the parts.
    pub format: Format,
    pub change: Change,
    pub head: u64,
}

pub(super) struct Part {
    pub entry: Entry,
    pub scales: Option<Scales>,
}

/// The factors of FP8 weights, one for each `block` of rows and columns.
pub(super) struct Scales {
    pub entry: Entry,
    pub block: [u64; 2],
}

/// One thread's buffers.
#[derive(Default)]
pub(crate) struct Scratch {
    stored: Vec<u8>,
    floats: Vec<f32>,
    scales: Vec<f32>,
    columns: Vec<u32>,
    rows: Vec<u32>,
    context: Option<Context>,
}

pub(super) fn float_format(dtype: Dtype) -> Option<Format> {
    match dtype {
        Dtype::F32 => Some(Format::F32),
        Dtype::F16 => Some(Format::F16),
        Dtype::BF16 => Some(Format::BF16),
        _ => None,
    }
}

impl Weights {
    pub fn is_transposed(&self, tensor: usize) -> bool {
        matches!(&self.recipes[tensor], Recipe::Stored(arrangement) if arrangement.change == Change::Transpose)
    }

    pub fn read(
        &self,
        tensor: usize,
        offset: u64,
        mut out: &mut [u8],
        scratch: &mut Scratch,
    ) -> Result<(), Error> {
        let arrangement = match &self.recipes[tensor] {
            Recipe::Stored(arrangement) => arrangement,
            Recipe::Computed(values) => {
                out.copy_from_slice(&cast_slice(values)[offset as usize..][..out.len()]);
                return Ok(());
            }
        };
        let &Arrangement { rows, columns, head, change, .. } = arrangement;
        let size = arrangement.format.block_bytes() as u64;
        let mut next = offset / size;
        match (change, size) {
            (Change::Transpose, 2) => return self.read_transposed::<u16>(arrangement, next, out, scratch),
            (Change::Transpose, _) => return self.read_transposed::<u32>(arrangement, next, out, scratch),
            _ => {}
        }
        while !out.is_empty() {
            // The longest run that is also one in the file.
            let (part, mut start) =
                (&arrangement.parts[(next / (rows * columns)) as usize], next % (rows * columns));
            let mut len = rows * columns - start;
            if change == Change::Interleave {
                let (row, column) = (start / columns, start % columns);
                let stored_row = row - row % head + row % 2 * (head / 2) + row % head / 2;
                (start, len) = (stored_row * columns + column, columns - column);
            }
            let run = out
                .split_off_mut(..out.len().min((len * size) as usize))
                .expect("the run is within the rest");
            self.read_run(arrangement, part, start, run, scratch)?;
            next += run.len() as u64 / size;
        }
        Ok(())
    }

    fn read_bytes(&self, entry: &Entry, start: u64, out: &mut [u8]) -> Result<(), Error> {
        let (file, path) = &self.files[entry.file];
        let read = positioned::read(file, entry.offset + start * entry.size(), out);
        Ok(read.map_err(|fault| blockquant_gguf::Error { path: path.clone(), fault })?)
    }

    fn read_floats(
        &self,
        entry: &Entry,
        start: u64,
        out: &mut [f32],
        stored: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let bytes = first(stored, out.len() as u64 * entry.size());
        self.read_bytes(entry, start, bytes)?;
        if let Some(format) = float_format(entry.dtype) {
            return Ok(format.decode(bytes, out)?);
        }
        let table = fp8_values(entry.dtype);
        out.iter_mut().zip(bytes).for_each(|(out, byte)| *out = table[usize::from(*byte)]);
        Ok(())
    }

    fn read_run(
        &self,
        arrangement: &Arrangement,
        part: &Part,
        start: u64,
        out: &mut [u8],
        scratch: &mut Scratch,
    ) -> Result<(), Error> {
        let (stored_as, plus_one) = (float_format(part.entry.dtype), arrangement.change == Change::PlusOne);
        if stored_as == Some(arrangement.format) && !plus_one {
            return self.read_bytes(&part.entry, start, out);
        }
        let values = first(&mut scratch.floats, out.len() as u64 / 4);
        self.read_floats(&part.entry, start, values, &mut scratch.stored)?;
        if let Some(Scales { entry, block: [height, width] }) = &part.scales {
            let (columns, end) = (arrangement.columns, start + values.len() as u64);
            let (across, top) = (columns.div_ceil(*width), start / columns / height);
            let scales = first(&mut scratch.scales, ((end - 1) / columns / height + 1 - top) * across);
            self.read_floats(entry, top * across, scales, &mut scratch.stored)?;
            let mut next = start;
            while next < end {
                let (row, column) = (next / columns, next % columns);
                let len = (width - column % width).min(columns - column).min(end - next);
                let scale = scales[((row / height - top) * across + column / width) as usize];
                values[(next - start) as usize..][..len as usize]
                    .iter_mut()
                    .for_each(|value| *value *= scale);
                next += len;
            }
        }
        if plus_one {
            // The converter adds in `f16` if the checkpoint is `f16`.
            let round = |sum| if stored_as == Some(Format::F16) { f16::from_f32(sum).to_f32() } else { sum };
            values.iter_mut().for_each(|value| *value = round(*value + 1.0));
        }
        out.copy_from_slice(cast_slice(values));
        Ok(())
    }

    /// Reads the stored columns that hold the values from `start` on, and turns them into rows.
    fn read_transposed<T: Pod + Send + Sync>(
        &self,
        arrangement: &Arrangement,
        start: u64,
        out: &mut [u8],
        scratch: &mut Scratch,
    ) -> Result<(), Error> {
        let (height, end) = (arrangement.rows, start + (out.len() / size_of::<T>()) as u64);
        let (left, width) = (start / height, end.div_ceil(height) - start / height);
        let [columns, rows] = [&mut scratch.columns, &mut scratch.rows].map(|buffer| {
            &mut cast_slice_mut::<u32, T>(first(buffer, height * width))[..(height * width) as usize]
        });
        for (strip, row) in columns.chunks_exact_mut(width as usize).zip(0..) {
            self.read_bytes(
                &arrangement.parts[0].entry,
                row * arrangement.columns + left,
                cast_slice_mut(strip),
            )?;
        }
        let view = View::new(columns, &[height as usize, width as usize])?.transpose()?;
        scratch.context.get_or_insert_default().copy(view, rows)?;
        out.copy_from_slice(&cast_slice(&rows[(start - left * height) as usize..])[..out.len()]);
        Ok(())
    }
}

/// Both kinds are an `f16` with fewer bits. E4M3 has an exponent that is 8 lower, and no infinity.
fn fp8_values(dtype: Dtype) -> &'static [f32; 256] {
    const fn table(e4m3: bool) -> [f32; 256] {
        let (mut values, mut byte) = ([f32::NAN; 256], 0u16);
        while byte < 256 {
            if !e4m3 {
                values[byte as usize] = f16::from_bits(byte << 8).to_f32_const();
            } else if byte & 0x7f != 0x7f {
                values[byte as usize] =
                    256.0 * f16::from_bits((byte & 0x80) << 8 | (byte & 0x7f) << 7).to_f32_const();
            }
            byte += 1;
        }
        values
    }
    if dtype == Dtype::F8_E4M3 { &const { table(true) } } else { &const { table(false) } }
}
