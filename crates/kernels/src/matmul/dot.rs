//! The product of one row of weights and one row of activations.

use bytemuck::cast_slice;

use super::activations::{F32Span, FIELDS, Int8Span, Spans};
use super::kernels::BlockKernels;
use super::panels::{Ahead, Rows, Words};
use super::{Int8Activations, Kernels, Matrix, SPAN, UNIT, UNITS, floats, int8};
use crate::context::carve;
use crate::simd::{Dot, DotKernel, Simd, Singles};
use crate::{Context, Error, Format, Isa};

/// How many weights are decoded at a time.
const PIECE: usize = 8 * SPAN;

impl Context {
    /// One row of weights times as many activations, by [`Route::F32`](crate::Route::F32), on the calling
    /// thread. For many rows, [`Context::matmul`] is faster.
    pub fn dot(&mut self, activations: &[f32], format: Format, row: &[u8]) -> Result<f32, Error> {
        let row = Matrix::new(format, row, [1, format.values_in(row.len())?])?;
        row.tokens(&[activations.len()])?;
        Ok(self.isa.run_dot(Exact { isa: self.isa, scratch: self.pool.scratch(), activations, row }))
    }

    /// [`Context::dot`] by [`Route::Int8`](crate::Route::Int8), with row number `token` of the activations.
    pub fn dot_int8(
        &mut self,
        activations: &Int8Activations,
        token: usize,
        format: Format,
        row: &[u8],
    ) -> Result<f32, Error> {
        let row = Matrix::new(format, row, [1, format.values_in(row.len())?])?;
        if token >= row.tokens(activations.shape())? {
            return Err(Error::bad_shape(activations.shape(), format!("has no row {token}")));
        }
        if row.columns == 0 {
            return Ok(0.0);
        }
        let token = activations.spans().skip(token);
        Ok(self.isa.run_dot(Rounded { isa: self.isa, scratch: self.pool.scratch(), token, row }))
    }
}

struct Exact<'a> {
    isa: Isa,
    scratch: &'a mut [u8],
    activations: &'a [f32],
    row: Matrix<'a>,
}

impl DotKernel for Exact<'_> {
    type Output = f32;

    fn run<D: Dot>(self, d: D) -> f32 {
        let Self { isa, scratch, activations, row } = self;
        if !row.format.is_quantized() {
            return in_floats(d, isa, row.format, row.bytes(), activations, scratch);
        }
        let pieces = row.bytes().chunks(PIECE / SPAN * row.span_bytes()).zip(activations.chunks(PIECE));
        pieces.fold(0.0, |sum, (bytes, values)| sum + in_floats(d, isa, row.format, bytes, values, scratch))
    }
}

/// The product of some weights and as many values. Of a block format, it takes at most a [`PIECE`].
fn in_floats<D: Dot>(
    d: D,
    isa: Isa,
    format: Format,
    bytes: &[u8],
    values: &[f32],
    mut scratch: &mut [u8],
) -> f32 {
    if let Kernels::Floats(kernels) = format.kernels::<D>() {
        return (kernels.one_by_one)(d, bytes, values, SPAN);
    }
    let decoded = carve(&mut scratch, values.len());
    (format.codec().decode)(isa, bytes, decoded);
    floats::one_by_one::<_, f32>(Singles(d.simd()), cast_slice(decoded), values, SPAN)
}

struct Rounded<'a> {
    isa: Isa,
    scratch: &'a mut [u8],
    token: Spans<'a, Int8Span>,
    row: Matrix<'a>,
}

impl DotKernel for Rounded<'_> {
    type Output = f32;

    fn run<D: Dot>(self, d: D) -> f32 {
        match self.row.format.kernels::<D>() {
            // A shorter row would leave most lanes empty.
            Kernels::Blocks(kernels) if 2 * self.row.columns > D::Simd::LANES * SPAN => d.enter(
                #[inline(always)]
                || self.by_blocks(d, &kernels),
            ),
            _ => self.restored(d),
        }
    }
}

impl Rounded<'_> {
    fn restored<D: Dot>(self, d: D) -> f32 {
        let Self { isa, mut scratch, token, row } = self;
        let spans: &mut [F32Span] = carve(&mut scratch, PIECE / SPAN);
        let pieces = row.bytes().chunks(spans.len() * row.span_bytes()).zip((0..).step_by(PIECE));
        pieces.fold(0.0, |sum, (bytes, first)| {
            let len = PIECE.min(row.columns - first);
            for (index, values) in spans[..len.div_ceil(SPAN)].iter_mut().enumerate() {
                token.get(first / SPAN + index, 1)[0].restore(isa, values);
            }
            sum + in_floats(d, isa, row.format, bytes, &spans.as_flattened()[..len], scratch)
        })
    }

    /// Reads the row as a matrix with a span in each of its rows, and the activations likewise.
    #[inline(always)]
    fn by_blocks<D: Dot>(mut self, d: D, kernels: &BlockKernels<D>) -> f32 {
        let (s, lanes, span_bytes) = (d.simd(), D::Simd::LANES, self.row.span_bytes());
        let spare: &mut [u8] = carve(&mut self.scratch, Rows::SPARE_BYTES);
        let words = carve(&mut self.scratch, span_bytes.div_ceil(32));
        let units = &mut carve(&mut self.scratch, 1)[0];
        let fields = carve(&mut self.scratch, FIELDS);
        let mut sum = 0.0;
        for first in (0..self.row.columns.div_ceil(SPAN)).step_by(lanes) {
            let weights = Rows { bytes: &self.row.bytes()[first * span_bytes..], stride: span_bytes };
            let ahead = Ahead(weights.bytes.as_ptr().wrapping_add(lanes * span_bytes));
            weights.padded(lanes, span_bytes, spare).interleave(s, ahead, words);
            (kernels.unpack)(s, &Words { words: words.as_flattened(), units: UNITS, ahead }, units);
            let Spans { all, stride } = self.token;
            let activations =
                Rows { bytes: cast_slice(&all[first * stride..]), stride: stride * size_of::<Int8Span>() };
            activations.padded(lanes, size_of::<Int8Span>(), spare).interleave(
                s,
                Ahead(activations.bytes.as_ptr()),
                fields,
            );
            sum +=
                int8::lane_by_lane(d, kernels.coding, units, fields, self.row.columns / UNIT - first * UNITS);
        }
        sum
    }
}
