//! Floats to blocks and back, with gguf-py's shapes and types.

use blockquant::{Encoder, Format, Search};
use blockquant_gguf::TensorType;
use numpy::{PyArrayDescr, PyUntypedArrayMethods, dtype};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyString};

use crate::array::Array;
use crate::error::{Result, bad_type, bad_value};
use crate::threads::compute;

/// From a name, ggml's code, or a member of an enum such as gguf-py's.
pub fn tensor_type(qtype: &Bound<PyAny>) -> Result<TensorType> {
    if let Ok(name) = qtype.cast::<PyString>() {
        return Ok(TensorType::named(name.to_str()?)?);
    }
    // By its name, since the numbers of gguf-py's file types mean other things.
    if let Some(name) = qtype.getattr_opt(intern!(qtype.py(), "_name_"))? {
        return Ok(TensorType::named(name.str()?.to_str()?)?);
    }
    if !qtype.is_exact_instance_of::<PyInt>() {
        return Err(bad_type(format!("a type is a name such as 'Q4_K', not {qtype:?}")));
    }
    let known = qtype.extract().ok().map(TensorType).filter(|kind| kind.block().is_some());
    known.ok_or_else(|| bad_value(format!("unknown type {qtype}")))
}

pub fn format(qtype: &Bound<PyAny>) -> Result<Format> {
    let kind = tensor_type(qtype)?;
    kind.format().ok_or_else(|| bad_value(format!("{kind} has no kernels")))
}

/// Return the names of the types that can be encoded, decoded and multiplied.
#[pyfunction]
pub fn formats() -> Vec<&'static str> {
    Format::ALL.iter().map(|format| format.name()).collect()
}

/// Return how many values a block of this type holds, and how many bytes it takes.
#[pyfunction]
pub fn block_size(qtype: &Bound<PyAny>) -> Result<Option<(u64, u64)>> {
    Ok(tensor_type(qtype)?.block())
}

#[pyfunction]
pub fn type_name(qtype: &Bound<PyAny>) -> Result<String> {
    Ok(tensor_type(qtype)?.to_string())
}

/// Encode floats of shape [..., k] as uint8 of shape [..., row_bytes].
///
/// `qtype` is a name such as "Q4_K", or a member of gguf-py's enum. As there, "F32" and "F16" give arrays of
/// those floats. `imatrix` has the importance of each column: [k], or [..., k] with a row for each matrix, as
/// for experts. `search` is "best", "ggml" for ggml's own bytes, or "quick".
#[pyfunction]
#[pyo3(signature = (data, qtype, imatrix=None, search="best"))]
pub fn quantize<'py>(
    data: &Bound<'py, PyAny>,
    qtype: &Bound<PyAny>,
    imatrix: Option<&Bound<'py, PyAny>>,
    search: &str,
) -> Result<Bound<'py, PyAny>> {
    let (py, format, (data, from)) = (data.py(), format(qtype)?, Array::floats(data)?);
    let (encoder, shape) = (
        Encoder::new(format).search(search.parse::<Search>()?),
        data.with_rows(|len| format.bytes_for(len))?,
    );
    let mut out = match format {
        Format::F32 => Array::empty(data.shape(), dtype::<f32>(py))?,
        Format::F16 => Array::empty(data.shape(), PyArrayDescr::new(py, "float16")?)?,
        _ => Array::empty(&shape, dtype::<u8>(py))?,
    };
    let imatrix = imatrix.map(|imatrix| importance(imatrix, data.shape())).transpose()?;
    let (len, columns) = (data.0.len(), data.shape()[shape.len() - 1]);
    let (values, bytes) = (data.data::<u8>(), out.data_mut::<u8>());
    let importance = imatrix.as_ref().filter(|_| len > 0).map(Array::data::<f32>);
    let failure = compute(py, len, |context| {
        let Some(importance) = importance else {
            return located(0, context.encode(&encoder, from, values, bytes));
        };
        let count = importance.len() / columns;
        let matrices = values.chunks(values.len() / count).zip(bytes.chunks_mut(bytes.len() / count));
        for (matrix, ((values, bytes), row)) in matrices.zip(importance.chunks(columns)).enumerate() {
            let result = context.encode(&encoder.clone().importance(row)?, from, values, bytes);
            if let Some(failure) = located(matrix * (len / count), result)? {
                return Ok(Some(failure));
            }
        }
        Ok(None)
    })?;
    match failure {
        Some((index, problem)) => {
            Err(bad_value(format!("row {}, column {} {problem}", index / columns, index % columns)))
        }
        None => Ok(out.into_any()),
    }
}

/// Sets apart the errors that are about one value, with its position if the call's first value is at `first`.
fn located(
    first: usize,
    result: std::result::Result<(), blockquant::Error>,
) -> std::result::Result<Option<(usize, String)>, blockquant::Error> {
    match result {
        Err(blockquant::Error::NotFinite { index }) => Ok(Some((first + index, "is NaN or infinite".into()))),
        Err(blockquant::Error::Overflow { index, value, format }) => {
            Ok(Some((first + index, format!("has {value:e}, which is too large for {format}"))))
        }
        other => other.map(|()| None),
    }
}

fn importance<'py>(imatrix: &Bound<'py, PyAny>, shape: &[usize]) -> Result<Array<'py>> {
    let imatrix = Array::of(
        imatrix,
        |array| array.is_viewable() && array.0.is_c_contiguous() && array.format() == Some(Format::F32),
        "contiguous_singles",
    )?;
    let (matrices, columns) = (&shape[..shape.len().saturating_sub(2)], shape[shape.len() - 1]);
    match imatrix.shape().split_last() {
        Some((&len, outer)) if len == columns && (outer.iter().all(|&len| len == 1) || outer == matrices) => {
            Ok(imatrix)
        }
        _ => Err(bad_value(format!(
            "the imatrix has the shape {:?}, which does not fit data of {shape:?}",
            imatrix.shape()
        ))),
    }
}

/// Decode what `quantize` gives, or gguf-py's reader, to float32 of shape [..., k].
///
/// `out` takes the result, and must be contiguous.
#[pyfunction]
#[pyo3(signature = (data, qtype, out=None))]
pub fn dequantize<'py>(
    data: &Bound<'py, PyAny>,
    qtype: &Bound<PyAny>,
    out: Option<&Bound<'py, PyAny>>,
) -> Result<Bound<'py, PyAny>> {
    let (py, format) = (data.py(), format(qtype)?);
    let (data, shape) = Array::blocks(data, format)?;
    let mut out = Array::output(py, out, &shape, &[&data])?;
    let (blocks, values) = (data.data(), out.data_mut());
    compute(py, values.len() / 16, |context| context.decode(format, blocks, values))?;
    Ok(out.into_any())
}
