//! Products of activations and weights.
//!
//! Each SIMD lane works on its own row of weights, so the sums are never added across lanes. A *panel* is as
//! many rows as there are lanes. Rows are cut into *spans* of 256 weights, and those into *units* of 32.
//!
//! [`schedule`] and [`driver`] share the work out, and a [`worker`] walks over its share. [`panels`]
//! interleaves a span's bytes, [`unpack`] or [`points`] turns those into codes and scales, and [`int8`] or [`exact`]
//! multiplies them by what [`activations`] has laid out.

mod activations;
#[cfg(feature = "dense")]
mod dense;
mod dot;
mod driver;
mod exact;
mod floats;
mod indexed;
mod int8;
mod kernels;
mod matrix;
mod panels;
mod points;
mod route;
mod schedule;
mod tile;
mod unpack;
mod worker;

pub use activations::Int8Activations;
#[cfg(feature = "dense")]
pub use dense::Element;
pub(crate) use kernels::Kernels;
pub use matrix::Matrix;
pub use route::Route;
use schedule::{Input, Product, Schedule};

use crate::context::Buffer;
use crate::{Context, Error, View};

const SPAN: usize = 256;
const UNIT: usize = 32;
const UNITS: usize = SPAN / UNIT;
/// How many panels meet the activations together.
const PANELS: usize = 4;

/// Working memory that all threads see.
#[derive(Default)]
pub(crate) struct Staging {
    contiguous: Buffer,
    sorter: indexed::Sorter,
    slab: schedule::Slab,
}

impl Context {
    /// Multiplies activations of shape `[.., K]` by weights of shape `[N, K]`, giving `[.., N]`.
    ///
    /// ```
    /// use blockquant::{Context, Encoder, Format, Matrix, Route, View};
    ///
    /// let mut bytes = vec![0; Format::Q4_0.bytes_for(3 * 64)?];
    /// Encoder::new(Format::Q4_0).encode(&[0.5f32; 3 * 64], &mut bytes)?;
    /// let weights = Matrix::new(Format::Q4_0, &bytes, [3, 64])?;
    ///
    /// let mut out = [0.0; 2 * 3];
    /// Context::new().matmul(View::new(&[1.0; 2 * 64], &[2, 64])?, &weights, Route::F32, &mut out)?;
    /// assert_eq!(out, [32.0; 6]);
    /// # Ok::<(), blockquant::Error>(())
    /// ```
    pub fn matmul(
        &mut self,
        activations: View<f32>,
        weights: &Matrix,
        route: Route,
        out: &mut [f32],
    ) -> Result<(), Error> {
        let tokens = weights.check(self.isa, activations.shape(), 1, out)?;
        let values = activations.contiguous(self.isa, &mut self.pool, &mut self.staging.contiguous)?;
        let (input, weights) = (Input::Floats(values, route), std::slice::from_ref(weights));
        let product = Product { input, weights, schedule: Schedule::in_order(&tokens) };
        product.run(self.isa, &mut self.pool, &mut self.staging.slab, out)
    }

    /// [`Context::matmul`] by [`Route::Int8`], for activations that [`Context::quantize`] has rounded.
    /// For block formats, the results are the same to the bit.
    pub fn matmul_int8(
        &mut self,
        activations: &Int8Activations,
        weights: &Matrix,
        out: &mut [f32],
    ) -> Result<(), Error> {
        let tokens = weights.check(self.isa, activations.shape(), 1, out)?;
        let (input, weights) = (Input::Int8(activations), std::slice::from_ref(weights));
        let product = Product { input, weights, schedule: Schedule::in_order(&tokens) };
        product.run(self.isa, &mut self.pool, &mut self.staging.slab, out)
    }
}
