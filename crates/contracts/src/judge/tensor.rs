//! Tensors that own their data, and the seeded values that the Judge fills them with.

use blockquant::{Encoder, Format, Search, View, bf16, f16};
use bytemuck::{cast_slice, cast_slice_mut};
use fastrand::Rng;

use crate::dispatch::operand::with_element;
use crate::fkc::{Dtype, Operation};
use crate::signature::{Form, Signature};
use crate::{Error, Operand, Type};

/// A kind of values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Style {
    /// Like a model's weights and activations.
    Ordinary,
    /// Runs of zeros, constants, spikes and one-sided values, of any size.
    Patchy,
    Zeros,
    /// One magnitude throughout, which fills every code and every sum.
    Saturated,
    Tiny,
    /// Whose sums are beyond an `f16`.
    Large,
    /// Beyond most formats.
    Huge,
    /// Any bits at all, except in what is encoded and in the left side of a product.
    Noise,
}

impl Style {
    pub const EXTREME: [Self; 7] =
        [Self::Patchy, Self::Zeros, Self::Saturated, Self::Tiny, Self::Large, Self::Huge, Self::Noise];

    fn values(self, random: &mut Rng, len: usize) -> Vec<f32> {
        let mut run = (0, 0.0);
        Vec::from_iter((0..len).map(|index| {
            if index % 16 == 0 && (index == 0 || random.bool()) {
                run = (random.u8(0..6), 2f32.powi(random.i32(-20..3)) * (1.0 + random.f32()) * sign(random));
            }
            match (self, run) {
                (Self::Zeros, _) | (Self::Patchy, (0, _)) => 0.0 * sign(random),
                (Self::Patchy, (1, size)) => size,
                (Self::Patchy, (2, size)) => size * sign(random),
                (Self::Patchy, (3, size)) => size * random.f32(),
                (Self::Patchy, (4, size)) => size * f32::from(random.u8(0..12) == 0),
                (Self::Patchy, (_, size)) => size * bell(random),
                (Self::Saturated, _) => {
                    if index / 256 % 2 == 0 {
                        -1.0
                    } else {
                        1.0
                    }
                }
                (Self::Tiny, _) => bell(random) * if index / 256 % 2 == 0 { 1e-7 } else { 1e-12 },
                (Self::Large, _) => 2100.0 + bell(random),
                (Self::Huge, _) => 1e12 * bell(random),
                (Self::Ordinary | Self::Noise, _) => {
                    0.02 * bell(random) * (0.7 + random.f32() * random.f32())
                }
            }
        }))
    }
}

fn sign(random: &mut Rng) -> f32 {
    if random.bool() { 1.0 } else { -1.0 }
}

/// Nearly normal, with a variance of 1.
fn bell(random: &mut Rng) -> f32 {
    (random.f32() + random.f32() + random.f32() + random.f32() - 2.0) * 1.732
}

/// Contiguous, and on a cache line as ggml's tensors are.
#[derive(Clone)]
pub(super) struct Tensor {
    pub form: Form,
    lines: Vec<Line>,
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct Line([u8; 64]);

impl Tensor {
    pub fn zeros(form: &Form) -> Result<Self, Error> {
        let (mut lines, count) = (Vec::new(), form.bytes().div_ceil(64));
        lines.try_reserve_exact(count).map_err(|_| blockquant::Error::TooLarge)?;
        lines.resize(count, Line([0; 64]));
        Ok(Self { form: form.clone(), lines })
    }

    /// Filled with some values, over and over. What the type cannot hold becomes as large as it can.
    pub fn of(form: &Form, values: &[f32]) -> Result<Self, Error> {
        fn each<T: bytemuck::Pod>(values: &[f32], convert: impl Fn(f32) -> T) -> Vec<u8> {
            cast_slice(&Vec::from_iter(values.iter().map(|&value| convert(value)))).into()
        }
        let bytes = match form.kind {
            Type::Blocks(format) => encode(format, values)?,
            Type::Plain(Dtype::F64) => each(values, |value| f64::from(value) * (1.0 + 1e-9)),
            Type::Plain(Dtype::F16) => each(values, |value| f16::from_f32(value.clamp(-65504.0, 65504.0))),
            Type::Plain(Dtype::BF16) => each(values, bf16::from_f32),
            Type::Plain(_) => each(values, |value| value),
        };
        let mut tensor = Self::zeros(form)?;
        tensor
            .bytes_mut()
            .chunks_mut(bytes.len().max(1))
            .for_each(|part| part.copy_from_slice(&bytes[..part.len()]));
        Ok(tensor)
    }

    /// The operands of a call.
    pub fn inputs(call: &Signature, style: Style, random: &mut Rng) -> Result<Vec<Self>, Error> {
        // Large operands repeat. This is a whole number of blocks, and not of rows.
        const MOST: usize = 251 * 256;
        let (encodes, is_product) = (call.operation == Operation::Quantize, call.product().is_some());
        let input = |(index, form): (usize, &Form)| {
            let len = form.len().min(MOST);
            let mut values = style.values(random, len);
            match (index, style) {
                (0, Style::Ordinary) if is_product => {
                    values
                        .iter_mut()
                        .for_each(|value| *value *= if random.u8(0..200) == 0 { 1500.0 } else { 50.0 });
                }
                (1, Style::Patchy) if encodes => values.fill_with(|| 2f32.powi(random.i32(-20..20))),
                (1, _) if encodes => {
                    values.fill_with(|| (0.2 + random.f32()) * if random.u8(0..50) == 0 { 40.0 } else { 1.0 })
                }
                // The next column makes up for a part of each error, and all later ones for a little.
                (2, _) if encodes => {
                    let side = form.shape[0];
                    let most = |place: usize| {
                        if place / side == place % side + 1 { 0.25 } else { 0.25 / side as f32 }
                    };
                    values = (0..form.len()).map(|place| most(place) * random.f32() * sign(random)).collect();
                }
                _ => {}
            }
            let mut tensor = Self::of(form, &values)?;
            if index == 2 && !encodes {
                let experts = call.inputs[1].shape[0] as u32;
                cast_slice_mut(tensor.bytes_mut()).fill_with(|| random.u32(0..experts));
            } else if style == Style::Noise && !encodes && !(is_product && index == 0) {
                random.fill(tensor.bytes_mut());
            }
            Ok(tensor)
        };
        call.inputs.iter().enumerate().map(input).collect()
    }

    pub fn bytes(&self) -> &[u8] {
        &cast_slice(&self.lines)[..self.form.bytes()]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut cast_slice_mut(&mut self.lines)[..self.form.bytes()]
    }

    /// Its shape, with the rows of blocks in bytes.
    pub fn stored_shape(&self) -> Vec<usize> {
        let mut shape = self.form.shape.clone();
        if let (Type::Blocks(format), Some(row)) = (self.form.kind, shape.last_mut()) {
            *row = *row / format.block_len() * format.block_bytes();
        }
        shape
    }

    pub fn operand(&self) -> Result<Operand<'_>, Error> {
        Operand::contiguous(self.form.kind, self.bytes(), &self.stored_shape())
    }

    pub fn operands(tensors: &[Self]) -> Result<Vec<Operand<'_>>, Error> {
        tensors.iter().map(Self::operand).collect()
    }

    /// Some of its elements, as [`View::strided`] picks them.
    pub fn strided(&self, offset: usize, shape: &[usize], strides: &[isize]) -> Result<Operand<'_>, Error> {
        match self.form.kind {
            Type::Blocks(format) => {
                Ok(Operand::Blocks(format, View::strided(self.bytes(), offset, shape, strides)?))
            }
            Type::Plain(dtype) => with_element!(dtype,
                T => Ok(View::<T>::strided(cast_slice(self.bytes()), offset, shape, strides)?.into()),
                else Err(Error::BadCall(format!("no operand is of {dtype}")))),
        }
    }
}

fn encode(format: Format, values: &[f32]) -> Result<Vec<u8>, Error> {
    let (encoder, mut bytes) =
        (Encoder::new(format).search(Search::Quick), vec![0; format.bytes_for(values.len())?]);
    if encoder.encode(values, &mut bytes).is_err() {
        encoder.encode(&Vec::from_iter(values.iter().map(|value| value.clamp(-400.0, 400.0))), &mut bytes)?;
    }
    Ok(bytes)
}
