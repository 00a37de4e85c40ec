//! Activations as the kernels read them: the first span of every token, then the second, and so on.
#![allow(unsafe_code)]

use std::fmt;
use std::mem::offset_of;

use bytemuck::{Pod, Zeroable, cast_mut, cast_slice, cast_slice_mut};
use half::bf16;

use super::unpack::STEPS;
use super::{SPAN, UNIT, UNITS};
use crate::context::{Buffer, Pool, SharedOutput};
use crate::formats::narrow;
use crate::simd::{F32s, Kernel, MAX_LANES, ROUNDER, Simd, U32s};
use crate::view::count;
use crate::{Context, Error, Isa, View};

pub(super) type F32Span = [f32; SPAN];

/// Where sums over a whole unit are, after those over its halves.
pub(super) const WHOLE: usize = 2;

/// A span of activations, each `scale · code`. The last index is always that of the unit.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Int8Span {
    /// Four signed bytes each, from −127 to 127.
    pub codes: [[u32; UNITS]; STEPS],
    pub scales: [f32; UNITS],
    /// `−Σ code`, which turns a product with the weights' codes into one with `code − zero`.
    pub negated_sums: [[u32; UNITS]; 3],
    /// `Σ scale · code`, which the weights' offsets multiply.
    pub totals: [[f32; UNITS]; 3],
    padding: [u32; UNITS],
}

// The same, as rows of a word for each unit.
pub(super) const FIELDS: usize = size_of::<Int8Span>() / (4 * UNITS);
pub(super) const SCALE: usize = offset_of!(Int8Span, scales) / (4 * UNITS);
pub(super) const NEGATED_SUMS: usize = offset_of!(Int8Span, negated_sums) / (4 * UNITS);
pub(super) const TOTALS: usize = offset_of!(Int8Span, totals) / (4 * UNITS);

impl Int8Span {
    /// Writes the values that it stands for.
    pub fn restore(&self, isa: Isa, out: &mut F32Span) {
        isa.run((self, out));
    }
}

impl Kernel for (&Int8Span, &mut F32Span) {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let (span, out) = self;
        for unit in 0..UNITS {
            let mut codes = [0; STEPS];
            for (code, step) in codes.iter_mut().zip(&span.codes) {
                *code = step[unit];
            }
            for first in (0..UNIT).step_by(S::LANES) {
                let values =
                    U32s::load_i8(s, &cast_slice(&codes)[first..]).signed_to_float() * span.scales[unit];
                values.store(cast_slice_mut(&mut out[unit * UNIT + first..]));
            }
        }
    }
}

/// The spans of some tokens.
#[derive(Clone, Copy)]
pub(super) struct Spans<'a, T> {
    pub all: &'a [T],
    /// From one span of a token to its next.
    pub stride: usize,
}

impl<'a, T: Pod + Send> Spans<'a, T> {
    /// Lays out `tokens` rows of `columns` values. `fill` gets a token, and a way to store each of its spans.
    pub fn stage(
        pool: &mut Pool,
        buffer: &'a mut Buffer,
        [tokens, columns]: [usize; 2],
        fill: impl Fn(usize, &mut TokenSpans<T>) + Sync,
    ) -> Result<Self, Error> {
        let all = buffer.resize(count(&[tokens, columns.div_ceil(SPAN)])?)?;
        let out = SharedOutput::new(all);
        pool.share(if columns == 0 { 0 } else { tokens }, (16 << 10) / columns.max(1), &|some, _| {
            some.for_each(|token| fill(token, &mut TokenSpans { out: &out, token, stride: tokens }));
        })?;
        Ok(Self { all, stride: tokens })
    }

    pub fn skip(self, tokens: usize) -> Self {
        Self { all: &self.all[tokens..], ..self }
    }

    pub fn get(self, span: usize, tokens: usize) -> &'a [T] {
        &self.all[span * self.stride..][..tokens]
    }
}

/// The places of one token's spans.
pub(super) struct TokenSpans<'a, T> {
    out: &'a SharedOutput<'a, T>,
    token: usize,
    stride: usize,
}

impl<T> TokenSpans<'_, T> {
    #[inline(always)]
    pub fn span(&mut self, span: usize) -> &mut T {
        // SAFETY: `stage` makes one of these for each token, and no two tokens share a place.
        unsafe { &mut self.out.part(span * self.stride + self.token, 1)[0] }
    }
}

impl TokenSpans<'_, F32Span> {
    pub fn copy(&mut self, values: &[f32]) {
        for (span, values) in values.chunks(SPAN).enumerate() {
            self.span(span)[..values.len()].copy_from_slice(values);
        }
    }

    /// Rounds to `bf16`, and puts two in the place of each `f32`.
    pub fn pair(&mut self, isa: Isa, values: &[f32]) {
        for (span, values) in values.chunks(2 * SPAN).enumerate() {
            narrow::<bf16>(isa, values, &mut cast_slice_mut(self.span(span))[..values.len()]);
        }
    }

    pub fn restore(&mut self, isa: Isa, rounded: Spans<Int8Span>, columns: usize) {
        for span in 0..columns.div_ceil(SPAN) {
            rounded.get(span, 1)[0].restore(isa, self.span(span));
        }
    }
}

impl TokenSpans<'_, Int8Span> {
    pub fn quantize(&mut self, isa: Isa, values: &[f32]) {
        isa.run(Quantize { values, out: self });
    }
}

struct Quantize<'a, 'b> {
    values: &'a [f32],
    out: &'a mut TokenSpans<'b, Int8Span>,
}

impl Kernel for Quantize<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        for (index, mut values) in self.values.chunks(S::LANES * UNIT).enumerate() {
            let (units, mut padded) = (values.len().div_ceil(UNIT), None);
            if values.len() < S::LANES * UNIT {
                let padded = padded.insert([0.0; MAX_LANES * UNIT]);
                padded[..values.len()].copy_from_slice(values);
                values = padded;
            }
            let (fields, width) = (round_units(s, values), S::LANES.min(UNITS));
            for lane in (0..units).step_by(width) {
                let unit = index * S::LANES + lane;
                let span: &mut [[u32; UNITS]; FIELDS] = cast_mut(self.out.span(unit / UNITS));
                for (to, field) in span.iter_mut().zip(&fields) {
                    to[unit % UNITS..][..width]
                        .copy_from_slice(&cast_slice(std::slice::from_ref(field))[lane..][..width]);
                }
            }
        }
    }
}

/// 2⁻¹¹⁹. With a lower peak, the scale would be subnormal and its inverse infinite.
const LOWEST_PEAK: f32 = 128.0 * f32::MIN_POSITIVE;

/// The fields of an [`Int8Span`], with a unit in each lane.
#[inline(always)]
fn round_units<S: Simd>(s: S, values: &[f32]) -> [S::Ints; FIELDS] {
    let zero = F32s::splat(s, 0.0);
    let (mut columns, mut peak, mut poison) = ([[zero.bits().1; 8]; UNIT / 8], zero + LOWEST_PEAK, zero);
    for (part, columns) in columns.iter_mut().enumerate() {
        *columns = s.columns(cast_slice(&values[8 * part..]), 4 * UNIT);
        let (mut part_peak, mut part_poison) = (zero, zero);
        for &column in &*columns {
            let value = U32s(s, column).as_float();
            (part_peak, part_poison) = (part_peak.max(value.abs()), value.fast_mul_add(0.0, part_poison));
        }
        (peak, poison) = (peak.max(part_peak), poison + part_poison);
    }
    // NaN or infinity makes `poison` NaN, and with it the scale and every product.
    let (scale, inverse) = (peak / 127.0 + poison, 127.0 / peak);

    let (mut fields, mut sums) = ([zero.bits(); FIELDS], [zero.bits(); 3]);
    for (step, four) in columns.as_flattened().as_chunks::<4>().0.iter().enumerate() {
        for (byte, &column) in four.iter().enumerate() {
            let rounded = U32s(s, column).as_float().fast_mul_add(inverse, zero + ROUNDER).bits();
            fields[step] |= (rounded & 0xff) << (8 * byte as u32);
            sums[2 * step / STEPS] += rounded + ROUNDER.to_bits().wrapping_neg();
        }
    }
    sums[WHOLE] = sums[0] + sums[1];
    fields[SCALE] = scale.bits();
    for (part, &sum) in sums.iter().enumerate() {
        fields[NEGATED_SUMS + part] = sum * u32::MAX;
        fields[TOTALS + part] = (sum.signed_to_float() * scale).bits();
    }
    let mut words = [zero.bits().1; FIELDS];
    for (word, field) in words.iter_mut().zip(fields) {
        *word = field.1;
    }
    words
}

/// Activations that [`Context::quantize`] has rounded to 8 bits, for use with several matrices.
///
/// They suit every format and instruction set. Start from [`Default::default`], and reuse the value to
/// reuse its memory.
#[derive(Clone, Default)]
pub struct Int8Activations {
    shape: Vec<usize>,
    tokens: usize,
    buffer: Buffer,
}

impl Int8Activations {
    /// The shape of the activations.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub(super) fn spans(&self) -> Spans<'_, Int8Span> {
        Spans { all: cast_slice(self.buffer.bytes()), stride: self.tokens }
    }
}

impl fmt::Debug for Int8Activations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Int8Activations").field("shape", &self.shape).finish()
    }
}

impl Context {
    /// Rounds activations of shape `[.., K]` as [`Route::Int8`](crate::Route::Int8) does.
    pub fn quantize(&mut self, activations: View<f32>, out: &mut Int8Activations) -> Result<(), Error> {
        let Some((&columns, outer)) = activations.shape().split_last() else {
            return Err(Error::bad_shape(&[], "has no axis"));
        };
        let (isa, tokens) = (self.isa, count(outer)?);
        let values = activations.contiguous(isa, &mut self.pool, &mut self.staging.contiguous)?;
        Spans::<Int8Span>::stage(&mut self.pool, &mut out.buffer, [tokens, columns], |token, spans| {
            spans.quantize(isa, &values[token * columns..][..columns]);
        })?;
        out.tokens = tokens;
        activations.shape().clone_into(&mut out.shape);
        Ok(())
    }
}
