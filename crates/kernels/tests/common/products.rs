//! Operands for products, and their judgement by the oracle.

use blockquant::{Context, Format, Isa, Matrix, Route, View};
use blockquant_reference as oracle;

use super::inputs::Random;

pub fn contexts(threads: usize) -> impl Iterator<Item = Context> {
    Isa::available().map(move |isa| Context::with_threads(threads).unwrap().isa(isa))
}

pub fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

pub fn multiply(
    context: &mut Context,
    activations: &[f32],
    tokens: usize,
    weights: &Matrix,
    route: Route,
) -> Vec<f32> {
    let [rows, columns] = weights.shape();
    let mut out = vec![f32::NAN; tokens * rows];
    context.matmul(View::new(activations, &[tokens, columns]).unwrap(), weights, route, &mut out).unwrap();
    out
}

pub struct Weights {
    pub format: Format,
    pub shape: [usize; 2],
    pub bytes: Vec<u8>,
}

impl Weights {
    pub fn encoded(format: Format, shape: [usize; 2], values: &[f32]) -> Self {
        let mut bytes = vec![0; format.bytes_for(values.len()).unwrap()];
        blockquant::Encoder::new(format).encode(values, &mut bytes).unwrap();
        Self { format, shape, bytes }
    }

    pub fn ordinary(format: Format, shape: [usize; 2], random: &mut Random) -> Self {
        Self::encoded(format, shape, &random.weights(shape[0] * shape[1]))
    }

    /// Blocks of any bytes whose weights neither overflow nor underflow in a product.
    pub fn arbitrary(format: Format, shape: [usize; 2], random: &mut Random) -> Self {
        let blocks =
            std::iter::repeat_with(|| Vec::from_iter((0..format.block_bytes()).map(|_| random.bits() as u8)));
        let tame = |block: &Vec<u8>| {
            let weights = Self { format, shape: [1, format.block_len()], bytes: block.clone() };
            weights.decoded().iter().all(|weight| *weight == 0.0 || (1e-12..1e12).contains(&weight.abs()))
        };
        Self {
            format,
            shape,
            bytes: blocks.filter(tame).take(shape[0] * shape[1] / format.block_len()).flatten().collect(),
        }
    }

    pub fn matrix(&self) -> Matrix<'_> {
        Matrix::new(self.format, &self.bytes, self.shape).unwrap()
    }

    fn oracle_format(&self) -> oracle::Format {
        oracle::Format::from_code(self.format.code()).unwrap()
    }

    pub fn decoded(&self) -> Vec<f32> {
        oracle::dequantize_blocks(self.oracle_format(), &self.bytes, self.shape[0], self.shape[1])
            .unwrap()
            .into_data()
    }

    pub fn audit(&self, activations: &[f32], tokens: usize) -> oracle::Audit {
        let activations = oracle::Tensor::new(&[tokens, self.shape[1]], activations.to_vec()).unwrap();
        oracle::audit_qmatmul(&activations, self.oracle_format(), &self.bytes, self.shape[0], self.shape[1])
            .unwrap()
    }

    /// The exact product, and what the documentation of `route` allows.
    pub fn expect(&self, activations: &[f32], tokens: usize, route: Route) -> Expected {
        let mut expected = self.expect_unrounded(activations, tokens, route);
        if route == Route::Int8 {
            let rows = activations.chunks(self.shape[1].max(1));
            let rounding = self.audit(&Vec::from_iter(rows.flat_map(|row| peaks(row, 32))), tokens).magnitude;
            expected.bounds.iter_mut().zip(rounding.data()).for_each(|(bound, more)| *bound += more / 253.0);
        }
        expected
    }

    /// [`Weights::expect`] for activations that rounding to 8 bits does not change.
    pub fn expect_unrounded(&self, activations: &[f32], tokens: usize, route: Route) -> Expected {
        let oracle::Audit { product, mut magnitude } = self.audit(activations, tokens);
        if route == Route::Int8
            && [Format::Q4_1, Format::Q5_1, Format::Q2_K, Format::Q4_K, Format::Q5_K].contains(&self.format)
        {
            // A block's largest weight stands in for its minimums, which the oracle does not give.
            let largest = Vec::from_iter(peaks(&self.decoded(), self.format.block_len()));
            magnitude = Self::encoded(Format::F32, self.shape, &largest).audit(activations, tokens).magnitude;
        }
        let share = (260.0 + self.shape[1] as f64 / 256.0) / f64::from(1 << 24);
        Expected {
            product: product.into_data(),
            bounds: magnitude.data().iter().map(|sum| share * sum).collect(),
        }
    }
}

/// For each value, the largest magnitude in its run.
fn peaks(values: &[f32], run: usize) -> impl Iterator<Item = f32> {
    values
        .chunks(run)
        .flat_map(|run| vec![run.iter().fold(0.0, |peak, value| value.abs().max(peak)); run.len()])
}

pub struct Expected {
    pub product: Vec<f64>,
    pub bounds: Vec<f64>,
}

impl Expected {
    #[track_caller]
    pub fn check(&self, found: &[f32], what: impl std::fmt::Debug) {
        assert_eq!(found.len(), self.product.len());
        for (index, ((&found, exact), bound)) in found.iter().zip(&self.product).zip(&self.bounds).enumerate()
        {
            assert!(
                (f64::from(found) - exact).abs() <= *bound,
                "{what:?}: result {index} is {found}, not {exact} ± {bound}"
            );
        }
    }
}
