//! Encoding and decoding on a context's threads.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use super::SharedOutput;
use crate::simd::{MAX_LANES, STREAM_FROM};
use crate::{Context, Encoder, Error, Format};

/// Whole tiles of every format.
const PIECE: usize = MAX_LANES * 256;
/// Fewer values than these are not worth another thread's while.
const ENCODE_FROM: usize = 16 << 10;
const DECODE_FROM: usize = 128 << 10;

/// Where some values lie in a format. Both ends are between blocks.
fn bytes(format: Format, values: &Range<usize>) -> Range<usize> {
    let at = |value: usize| value / format.block_len() * format.block_bytes();
    at(values.start)..at(values.end)
}

impl Context {
    /// [`Encoder::encode_bytes`] on all threads, with the same result.
    pub fn encode(
        &mut self,
        encoder: &Encoder,
        from: Format,
        values: &[u8],
        out: &mut [u8],
    ) -> Result<(), Error> {
        let (len, piece) =
            (encoder.check(from, values, out)?.len(), encoder.row_len().unwrap_or(PIECE).max(1));
        let (shared, first_fault) = (SharedOutput::new(out), Mutex::new(None));
        self.pool.share(len.div_ceil(piece), ENCODE_FROM / piece, &|pieces, _| {
            let some = pieces.start * piece..len.min(pieces.end * piece);
            let to = bytes(encoder.format, &some);
            // SAFETY: each piece has its own bytes, and is given to one thread.
            let out = unsafe { shared.part(to.start, to.len()) };
            if let Err(fault) = encoder.encode_bytes(from, &values[bytes(from, &some)], out) {
                let mut first = first_fault.lock().unwrap_or_else(PoisonError::into_inner);
                if first.as_ref().is_none_or(|&(start, _)| some.start < start) {
                    *first = Some((some.start, fault));
                }
            }
        })?;
        let Some((start, mut fault)) = first_fault.into_inner().unwrap_or_else(PoisonError::into_inner)
        else {
            return Ok(());
        };
        if let Error::Overflow { index, .. } = &mut fault {
            *index += start;
        }
        out.fill(0);
        // As on one thread, a NaN anywhere goes before an overflow.
        from.check_finite(values).and(Err(fault))
    }

    /// [`Format::decode`] on all threads.
    pub fn decode(&mut self, format: Format, blocks: &[u8], out: &mut [f32]) -> Result<(), Error> {
        Error::check_output(format.values_in(blocks.len())?, out.len(), "values")?;
        // Only a large part is written past the caches.
        let streams = size_of_val(out) >= 2 * STREAM_FROM * self.threads();
        let fewest = if streams { STREAM_FROM / size_of::<f32>() } else { DECODE_FROM };
        let (isa, len, out) = (self.isa, out.len(), SharedOutput::new(out));
        self.pool.share(len.div_ceil(PIECE), fewest / PIECE, &|pieces, _| {
            let some = pieces.start * PIECE..len.min(pieces.end * PIECE);
            // SAFETY: each piece has its own values, and is given to one thread.
            let out = unsafe { out.part(some.start, some.len()) };
            (format.codec().decode)(isa, &blocks[bytes(format, &some)], out);
        })
    }
}
