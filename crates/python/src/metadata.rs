//! Metadata values to and from Python, each beside the name of its type. `_metadata.py` does the rest.

use blockquant_gguf::{Array, Kind, Metadata, Value};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyString};

use crate::error::{Result, bad_value};

/// A key, the type of its value or of that's elements, and the value or a list.
pub type Entry<'py> = (Bound<'py, PyAny>, String, Bound<'py, PyAny>);

/// Bytes that are not UTF-8 survive as lone surrogates, as in file names.
pub fn text<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    match str::from_utf8(bytes) {
        Ok(text) => Ok(PyString::new(py, text).into_any()),
        Err(_) => PyBytes::new(py, bytes).call_method1("decode", ("utf-8", "surrogateescape")),
    }
}

pub fn bytes(text: &Bound<PyAny>) -> PyResult<Vec<u8>> {
    if let Ok(bytes) = text.cast::<PyBytes>() {
        return Ok(bytes.as_bytes().into());
    }
    text.cast::<PyString>()?.call_method1("encode", ("utf-8", "surrogateescape"))?.extract()
}

fn to_python<'py>(py: Python<'py>, value: &Value) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Value::F32(number) => number.into_bound_py_any(py),
        Value::F64(number) => number.into_bound_py_any(py),
        Value::Bool(byte) => (*byte != 0).into_bound_py_any(py),
        Value::U64(number) => number.into_bound_py_any(py),
        Value::String(bytes) => text(py, bytes),
        Value::Array(array) => array
            .iter()
            .map(|element| to_python(py, &element))
            .collect::<PyResult<Vec<_>>>()?
            .into_bound_py_any(py),
        integer => integer.as_integer().map(|number| number as i64).into_bound_py_any(py),
    }
}

pub fn entries<'py>(py: Python<'py>, metadata: &Metadata) -> PyResult<Vec<Entry<'py>>> {
    let entry = |(key, value): (&[u8], &Value)| {
        let kind = if let Value::Array(array) = value { array.kind() } else { value.kind() };
        Ok((text(py, key)?, kind.name().into(), to_python(py, value)?))
    };
    metadata.iter().map(|(key, value)| entry((key, value))).collect()
}

type Extract = fn(&Bound<PyAny>) -> PyResult<Value>;

const KINDS: [(Kind, Extract); 12] = [
    (Kind::U8, |value| value.extract().map(Value::U8)),
    (Kind::I8, |value| value.extract().map(Value::I8)),
    (Kind::U16, |value| value.extract().map(Value::U16)),
    (Kind::I16, |value| value.extract().map(Value::I16)),
    (Kind::U32, |value| value.extract().map(Value::U32)),
    (Kind::I32, |value| value.extract().map(Value::I32)),
    (Kind::U64, |value| value.extract().map(Value::U64)),
    (Kind::I64, |value| value.extract().map(Value::I64)),
    (Kind::F32, |value| value.extract().map(Value::F32)),
    (Kind::F64, |value| value.extract().map(Value::F64)),
    (Kind::Bool, |value| value.extract::<bool>().map(|truth| Value::Bool(truth.into()))),
    (Kind::String, |value| bytes(value).map(|bytes| Value::String(bytes.into()))),
];

pub fn from_entries(entries: &[Entry]) -> Result<Metadata> {
    let mut metadata = Metadata::default();
    for (key, name, value) in entries {
        let known = KINDS.into_iter().find(|(kind, _)| kind.name() == name);
        let (kind, extract) =
            known.ok_or_else(|| bad_value(format!("{key:?} has the unknown type {name}")))?;
        let value = match value.cast::<PyList>() {
            Ok(list) => Value::Array(Array::new(
                kind,
                list.iter().map(|element| extract(&element)).collect::<PyResult<Vec<_>>>()?,
            )?),
            Err(_) => extract(value)?,
        };
        metadata.set(bytes(key)?, value);
    }
    Ok(metadata)
}
