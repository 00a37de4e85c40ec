//! What the oracle says that a call gives, and how far a result is from that.

use blockquant::{bf16, f16};
use blockquant_reference as oracle;
use bytemuck::cast_slice;
use serde::{Deserialize, Serialize};

use super::tensor::Tensor;
use crate::fkc::{Dtype, Operation};
use crate::signature::Signature;
use crate::{Error, Type};

/// The largest errors that were met. An encoder's result is decoded and compared with its input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Errors {
    /// In units in the last place of the result's dtype, or of `f32` for blocks.
    pub ulp: Option<u64>,
    /// As a share of a magnitude, which is at least the smallest normal number:
    ///
    /// | Operation | The error of | The magnitude |
    /// |---|---|---|
    /// | `Quantize` | A block, as a root mean square weighted by any importance, with any errors that are carried | Its largest, or 2⁻⁷ if that is more |
    /// | `QMatMul`, `QMatMulIndexed` | A result | `Σ peakₖ·abs(wₖ)`, with the largest of each 32 activations as their peak |
    /// | `MatMul` | A result | `Σ abs(aₖ·bₖ)` |
    /// | Others | A value | Its own |
    ///
    /// A sum may overflow on the way if its magnitude is above 2¹⁰⁰, or 2¹⁴ in `f16` and 2¹⁰⁰⁰ in `f64`. It then has no
    /// error, unless it hides a NaN or an infinity.
    pub relative: Option<f64>,
    /// As a difference.
    pub absolute: Option<f64>,
    /// On ordinary inputs: the root mean square of the errors, as a share of that of the exact results.
    pub typical: Option<f64>,
}

/// Errors as they add up.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub ulp: u64,
    pub relative: f64,
    pub absolute: f64,
    pub squared_errors: f64,
    pub squares: f64,
}

impl Tally {
    pub fn typical(&self) -> Option<f64> {
        (self.squares > 0.0).then(|| (self.squared_errors / self.squares).sqrt().min(f64::MAX))
    }
}

pub(super) struct Truth {
    exact: Vec<f64>,
    /// One for each value, or for each block that is encoded.
    magnitudes: Vec<f64>,
    /// Repeated along the values.
    importance: Vec<f64>,
    /// With error feedback: the square that says how much of each earlier error of a block counts with each later one.
    carry: Vec<f64>,
    is_sum: bool,
}

impl Truth {
    pub fn of(call: &Signature, inputs: &[Tensor]) -> Result<Self, Error> {
        let (first, mut importance) = (values(&inputs[0])?, vec![1.0]);
        let (exact, magnitudes) = match call.operation {
            Operation::Quantize => {
                importance = inputs.get(1).map_or(Ok(importance), values)?;
                let blocks = first.chunks(call.output.kind.block_len());
                let magnitudes = blocks.map(|block| peak(block).max(1.0 / 128.0)).collect();
                (first, magnitudes)
            }
            Operation::QMatMul | Operation::QMatMulIndexed => quantized_product(call, first, inputs)?,
            Operation::MatMul => dense_product(call, &first, &values(&inputs[1])?)?,
            Operation::Dequantize | Operation::Contiguize | Operation::Permute | Operation::Transpose => {
                let shape = &call.inputs[0].shape;
                let axes = call.operation.axes(shape.len(), &call.axes);
                let moved = oracle::permute(&oracle::Tensor::new(shape, first)?, &axes)?.into_data();
                let magnitudes = moved.iter().map(|value| value.abs()).collect();
                (moved, magnitudes)
            }
        };
        let carry =
            inputs.get(2).filter(|_| call.operation == Operation::Quantize).map_or(Ok(Vec::new()), values)?;
        Ok(Self { exact, magnitudes, importance, carry, is_sum: call.product().is_some() })
    }

    pub fn measure(&self, result: &Tensor) -> Result<Tally, Error> {
        let dtype = if let Type::Plain(dtype) = result.form.kind { dtype } else { Dtype::F32 };
        let (found, (smallest, largest), mut tally) = (values(result)?, range(dtype), Tally::default());
        let (len, mut importance) = (result.form.kind.block_len(), self.importance.iter().cycle());
        for ((found, exact), &magnitude) in
            found.chunks(len).zip(self.exact.chunks(len)).zip(&self.magnitudes)
        {
            if self.is_sum
                && (magnitude.is_nan() || magnitude > largest)
                && (exact[0].is_finite() || !found[0].is_finite())
            {
                continue;
            }
            let (mut squared, mut weights) = (0.0, 0.0);
            let carried = |place: usize| {
                let earlier = self.carry.iter().skip(place * len).take(place).zip(found.iter().zip(exact));
                earlier.map(|(share, (found, exact))| share * (found - exact)).sum::<f64>()
            };
            for (place, ((&found, &exact), weight)) in
                found.iter().zip(exact).zip(&mut importance).enumerate()
            {
                let exact = if self.carry.is_empty() { exact } else { exact - carried(place) };
                let same = found == exact || (found.is_nan() && exact.is_nan());
                // JSON has no infinity.
                let error = if same { 0.0 } else { (found - exact).abs().min(f64::MAX) };
                let steps = if same { 0 } else { position(dtype, found).abs_diff(position(dtype, exact)) };
                (tally.ulp, tally.absolute) = (tally.ulp.max(steps), tally.absolute.max(error));
                (tally.squared_errors, tally.squares) =
                    (tally.squared_errors + weight * error * error, tally.squares + weight * exact * exact);
                let share = error / magnitude.max(smallest).min(f64::MAX);
                (squared, weights) = (squared + weight * share * share, weights + weight);
            }
            tally.relative = tally.relative.max((squared / weights).sqrt().min(f64::MAX));
        }
        Ok(tally)
    }
}

/// Blocks are decoded by the oracle.
pub(super) fn values(tensor: &Tensor) -> Result<Vec<f64>, Error> {
    fn widen<T: Copy + Into<f64>>(values: &[T]) -> Vec<f64> {
        values.iter().map(|&value| value.into()).collect()
    }
    let (kind, bytes) = (tensor.form.kind, tensor.bytes());
    match (kind.format().and_then(|format| oracle::Format::from_code(format.code())), kind.dtype()) {
        (Some(format), _) => {
            Ok(widen(oracle::dequantize_blocks(format, bytes, 1, tensor.form.len())?.data()))
        }
        (None, Dtype::F64) => Ok(cast_slice(bytes).into()),
        (None, Dtype::U32) => Ok(widen::<u32>(cast_slice(bytes))),
        (None, Dtype::U8) => Ok(widen(bytes)),
        _ => Err(Error::BadCall(format!("the oracle lacks {kind}"))),
    }
}

fn peak(values: &[f64]) -> f64 {
    values.iter().fold(0.0, |peak, value| value.abs().max(peak))
}

/// The smallest normal number, and the largest magnitude of a sum that is held to a bound.
fn range(dtype: Dtype) -> (f64, f64) {
    match dtype {
        Dtype::F16 => (f16::MIN_POSITIVE.into(), 16384.0),
        Dtype::F64 => (f64::MIN_POSITIVE, 2f64.powi(1000)),
        _ => (f32::MIN_POSITIVE.into(), 2f64.powi(100)),
    }
}

/// How many values of the dtype lie between zero and the one nearest to this.
fn position(dtype: Dtype, value: f64) -> i64 {
    let size = value.abs();
    let steps = match dtype {
        Dtype::F64 => size.to_bits() as i64,
        Dtype::F32 => (size as f32).to_bits().into(),
        Dtype::F16 => f16::from_f64(size).to_bits().into(),
        Dtype::BF16 => bf16::from_f64(size).to_bits().into(),
        _ => size as i64,
    };
    if value < 0.0 { -steps } else { steps }
}

/// Multiplies every token by every expert, and keeps what was chosen.
fn quantized_product(
    call: &Signature,
    activations: Vec<f64>,
    inputs: &[Tensor],
) -> Result<(Vec<f64>, Vec<f64>), Error> {
    let [.., n, k] = call.product().expect("it is a product");
    let (tokens, rows) = (activations.len() / k, inputs[1].form.len() / k);
    let weights = oracle::transpose_2d(&oracle::Tensor::new(&[rows, k], values(&inputs[1])?)?)?;
    let peaks = activations
        .chunks(k)
        .flat_map(|row| row.chunks(32))
        .flat_map(|run| vec![peak(run); run.len()])
        .collect();
    let audit = |left| oracle::audit_matmul(&oracle::Tensor::new(&[tokens, k], left)?, &weights);
    let choices = inputs.get(2).map_or(Ok(vec![0.0; tokens]), values)?;
    let chosen = |all: oracle::Tensor<f64>| {
        let row = |(slot, &expert): (usize, &f64)| {
            all.data()[slot * tokens / choices.len() * rows + expert as usize * n..][..n].to_vec()
        };
        choices.iter().enumerate().flat_map(row).collect()
    };
    Ok((chosen(audit(activations)?.product), chosen(audit(peaks)?.magnitude)))
}

/// The samples have at most one batch axis.
fn dense_product(call: &Signature, left: &[f64], right: &[f64]) -> Result<(Vec<f64>, Vec<f64>), Error> {
    let [batch, m, n, k] = call.product().expect("it is a product");
    let repeated = |values: &[f64], rows: usize, columns: usize| {
        let copies = batch * rows * columns / values.len();
        oracle::Tensor::new(
            &[batch, rows, columns],
            values.chunks(rows * columns).flat_map(|matrix| matrix.repeat(copies)).collect(),
        )
    };
    let audit = oracle::audit_matmul(&repeated(left, m, k)?, &repeated(right, k, n)?)?;
    Ok((audit.product.data().into(), audit.magnitude.data().into()))
}
