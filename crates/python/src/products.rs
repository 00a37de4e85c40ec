//! Quantized and dense products, and rearranging.

use blockquant::{Element, Format, Matrix, Route, bf16, f16};
use bytemuck::Pod;
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;

use crate::array::Array;
use crate::codec;
use crate::error::{Result, bad_type, bad_value};
use crate::threads::compute;

/// This many multiplications take about as long as encoding one value.
const MULTIPLICATIONS: usize = 256;

/// Weights of shape [n, k], from blocks as `quantize` gives them.
///
/// With `prepare`, they are copied into a layout that multiplies faster, with the same results. Otherwise `data`
/// is used where it lies. By default a memory map or a read-only array is used in place, and any other is prepared.
#[pyclass(frozen, module = "blockquant")]
pub struct QuantizedMatrix {
    format: Format,
    shape: [usize; 2],
    weights: Weights,
}

enum Weights {
    Prepared(Matrix<'static>),
    InPlace(Py<PyUntypedArray>),
}

#[pymethods]
impl QuantizedMatrix {
    #[new]
    #[pyo3(signature = (data, qtype, prepare=None))]
    fn new(data: &Bound<PyAny>, qtype: &Bound<PyAny>, prepare: Option<bool>) -> Result<Self> {
        let (py, format) = (data.py(), codec::format(qtype)?);
        let (data, shape) = Array::blocks(data, format)?;
        let shape: [usize; 2] = shape
            .try_into()
            .map_err(|shape| bad_value(format!("weights have two axes, not the shape {shape:?}")))?;
        let is_mapped = data.0.is_instance(&py.import("numpy")?.getattr("memmap")?)?;
        let weights = if prepare.unwrap_or(data.is_writable() && !is_mapped) {
            let matrix = Matrix::new(format, data.data(), shape)?;
            Weights::Prepared(compute(py, matrix.size() / 16, |context| context.prepare(&matrix))?)
        } else {
            Weights::InPlace(data.0.unbind())
        };
        Ok(Self { format, shape, weights })
    }

    /// Multiply activations of shape [..., k] by the transposed weights, giving float32 of shape [..., n].
    ///
    /// With activations="int8" they are first rounded to 8 bits in groups of 32, which is several times as fast.
    #[pyo3(signature = (a, activations="f32", out=None))]
    fn matmul<'py>(
        &self,
        a: &Bound<'py, PyAny>,
        activations: &str,
        out: Option<&Bound<'py, PyAny>>,
    ) -> Result<Bound<'py, PyAny>> {
        let (py, route, a) = (a.py(), activations.parse::<Route>()?, Array::singles(a)?);
        let (shape, view) = (a.with_rows(|_| Ok(self.shape[0]))?, a.view()?);
        let multiply = |weights: &Matrix, inputs: &[&Array<'py>]| {
            let mut out = Array::output(py, out, &shape, inputs)?;
            let (size, results) =
                (view.len().saturating_mul(self.shape[0]) / MULTIPLICATIONS, out.data_mut());
            compute(py, size, |context| context.matmul(view, weights, route, results))?;
            Ok(out.into_any())
        };
        match &self.weights {
            Weights::Prepared(weights) => multiply(weights, &[&a]),
            Weights::InPlace(data) => {
                let data = Array(data.bind(py).clone());
                multiply(&Matrix::new(self.format, data.data(), self.shape)?, &[&a, &data])
            }
        }
    }

    /// (n, k).
    #[getter]
    fn shape(&self) -> (usize, usize) {
        self.shape.into()
    }

    /// The name of the type.
    #[getter]
    fn qtype(&self) -> &'static str {
        self.format.name()
    }

    /// Whether it has a copy of the weights in the faster layout.
    #[getter]
    fn prepared(&self) -> bool {
        matches!(self.weights, Weights::Prepared(_))
    }

    fn __repr__(&self) -> String {
        format!("<QuantizedMatrix {} {:?}>", self.format, self.shape())
    }
}

/// Multiply [..., m, k] by [..., k, n], both of float32, float64, float16 or bfloat16.
///
/// Batch axes broadcast as in NumPy. One of `a` may also be a multiple of that of `b`, whose matrices are then
/// shared by consecutive ones, as keys are by query heads. Sums of 16-bit floats are kept in float32.
#[pyfunction]
pub fn matmul<'py>(a: &Bound<'py, PyAny>, b: &Bound<'py, PyAny>) -> Result<Bound<'py, PyAny>> {
    fn of<'py, T: Element>(a: &Array<'py>, b: &Array) -> Result<Bound<'py, PyAny>> {
        let (left, right) = (a.view::<T>()?, b.view::<T>()?);
        let shape = left.product_shape(&right)?;
        let mut out = Array::empty(&shape, a.0.dtype())?;
        let results = out.data_mut();
        let size = results.len().saturating_mul(a.shape()[a.shape().len() - 1]) / MULTIPLICATIONS;
        compute(a.0.py(), size, |context| context.matmul_dense(left, right, results))?;
        Ok(out.into_any())
    }
    let (a, b) =
        (Array::of(a, Array::is_viewable, "viewable")?, Array::of(b, Array::is_viewable, "viewable")?);
    let (kind, other) = (a.0.dtype(), b.0.dtype());
    match a.format() {
        _ if !kind.is_equiv_to(&other) => Err(bad_type(format!("the types {kind} and {other} differ"))),
        Some(Format::F32) => of::<f32>(&a, &b),
        Some(Format::F16) => of::<f16>(&a, &b),
        Some(Format::BF16) => of::<bf16>(&a, &b),
        _ if kind.char() == b'd' => of::<f64>(&a, &b),
        _ => Err(bad_type(format!("only floats are multiplied, not {kind}"))),
    }
}

/// Return a contiguous copy in which axis `axes[i]` is the i-th. Without `axes`, their order is reversed.
#[pyfunction]
#[pyo3(signature = (a, axes=None))]
pub fn permute<'py>(a: &Bound<'py, PyAny>, axes: Option<Vec<isize>>) -> Result<Bound<'py, PyAny>> {
    fn of<'py, T: Pod + Send + Sync>(a: &Array<'py>, axes: &[usize]) -> Result<Bound<'py, PyAny>> {
        let view = a.view::<T>()?.permute(axes)?;
        let mut out = Array::empty(view.shape(), a.0.dtype())?;
        let copy = out.data_mut();
        compute(a.0.py(), copy.len() / 16, |context| context.copy(view, copy))?;
        Ok(out.into_any())
    }
    let a = Array::of(a, Array::is_viewable, "viewable")?;
    let rank = a.shape().len();
    let from_start = |axis: isize| {
        let wrapped = if axis < 0 { rank.checked_add_signed(axis) } else { Some(axis as usize) };
        wrapped.ok_or_else(|| bad_value(format!("the shape {:?} has no axis {axis}", a.shape())))
    };
    let axes: Vec<_> =
        axes.map_or(Ok((0..rank).rev().collect()), |axes| axes.into_iter().map(from_start).collect())?;
    match a.0.dtype().itemsize() {
        1 => of::<u8>(&a, &axes),
        2 => of::<u16>(&a, &axes),
        4 => of::<u32>(&a, &axes),
        8 => of::<u64>(&a, &axes),
        16 => of::<[u64; 2]>(&a, &axes),
        _ => Err(bad_type(format!("elements have 1, 2, 4, 8 or 16 bytes, unlike {}", a.0.dtype()))),
    }
}
