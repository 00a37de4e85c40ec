//! GGUF files as tensors' bytes. `_gguf.py` gives those their shapes.
#![allow(unsafe_code)]

use std::path::PathBuf;

use blockquant_gguf::{Metadata, Reader, Tensor, Writer, shards};
use memmap2::{Mmap, MmapOptions};
use numpy::dtype;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::array::Array;
use crate::error::{Result, bad_value};
use crate::{codec, metadata};

/// How many bytes are moved between two looks for signals.
const PIECE: usize = 64 << 20;

/// A file's index among the shards, and a tensor's in that file.
type Place = (usize, usize);
/// A name, a shape that starts with the row length, and a type.
type Described<'py, Kind> = (Bound<'py, PyAny>, Vec<u64>, Kind);

#[pyclass(frozen)]
pub struct Input {
    shards: Vec<Reader>,
    metadata: Metadata,
}

#[pymethods]
impl Input {
    #[new]
    fn new(py: Python, path: PathBuf) -> Result<Self> {
        let mut shards = py.detach(|| shards::open_any(path))?;
        let mut metadata = shards[0].take_metadata();
        // They are wrong for any other file that this metadata is written to.
        shards::unmark(&mut metadata);
        Ok(Self { shards, metadata })
    }

    fn metadata<'py>(&self, py: Python<'py>) -> PyResult<Vec<metadata::Entry<'py>>> {
        metadata::entries(py, &self.metadata)
    }

    fn tensors<'py>(&self, py: Python<'py>) -> PyResult<Vec<(Place, Described<'py, String>)>> {
        let files = self.shards.iter().enumerate();
        let all = files.flat_map(|(file, shard)| {
            shard.tensors().iter().enumerate().map(move |(index, tensor)| ((file, index), tensor))
        });
        all.map(|(place, tensor)| {
            Ok((place, (metadata::text(py, &tensor.name)?, tensor.shape.clone(), tensor.kind.to_string())))
        })
        .collect()
    }

    fn read<'py>(
        &self,
        py: Python<'py>,
        file: usize,
        index: usize,
        start: u64,
        len: usize,
    ) -> Result<Bound<'py, PyAny>> {
        let mut out = Array::empty(&[len], dtype::<u8>(py))?;
        for (offset, piece) in (start..).step_by(PIECE).zip(out.data_mut().chunks_mut(PIECE)) {
            py.detach(|| self.shards[file].read_at(index, offset, piece))?;
            py.check_signals()?;
        }
        Ok(out.into_any())
    }

    fn map(&self, file: usize, index: usize) -> Result<Mapped> {
        let (shard, extent) = (&self.shards[file], &self.shards[file].extents()[index]);
        if !extent.is_empty() {
            // An error here is better than the signal that a file would cause if it had already shrunk.
            shard.read_at(index, extent.end - extent.start - 1, &mut [0])?;
        }
        // SAFETY: the bytes are only lent to NumPy, and `Tensor.map` tells its caller that the file must stay as it is.
        let map = unsafe {
            MmapOptions::new()
                .offset(extent.start)
                .len((extent.end - extent.start) as usize)
                .map(shard.file())
        };
        Ok(Mapped(map.map_err(PyErr::from)?))
    }
}

/// An array that NumPy makes of this keeps it alive.
#[pyclass(frozen)]
struct Mapped(Mmap);

#[pymethods]
impl Mapped {
    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (interface, read_only) = (PyDict::new(py), true);
        interface.set_item("version", 3)?;
        interface.set_item("typestr", "|u1")?;
        interface.set_item("shape", (self.0.len(),))?;
        interface.set_item("data", (self.0.as_ptr().expose_provenance(), read_only))?;
        Ok(interface)
    }
}

/// Dropping one that is not finished removes its file.
#[pyclass]
pub struct Output {
    writer: Option<Writer>,
    process: u32,
}

impl Drop for Output {
    fn drop(&mut self) {
        self.discard();
    }
}

fn closed() -> crate::error::Error {
    bad_value("the writer is closed")
}

#[pymethods]
impl Output {
    #[new]
    fn new(
        path: PathBuf,
        entries: Vec<metadata::Entry>,
        tensors: Vec<Described<Bound<PyAny>>>,
    ) -> Result<Self> {
        let tensors = tensors.iter().map(|(name, shape, kind)| {
            Ok(Tensor::new(metadata::bytes(name)?, shape, codec::tensor_type(kind)?))
        });
        let tensors = tensors.collect::<Result<Vec<_>>>()?;
        let writer = Some(Writer::create(path, &metadata::from_entries(&entries)?, &tensors)?);
        Ok(Self { writer, process: std::process::id() })
    }

    fn write(&self, py: Python, index: usize, data: &Bound<PyAny>) -> Result<()> {
        let (writer, data) =
            (self.writer.as_ref().ok_or_else(closed)?, Array::of(data, |_| false, "contiguous")?);
        for (offset, piece) in (0..).step_by(PIECE).zip(data.data().chunks(PIECE)) {
            py.detach(|| writer.write_at(index, offset, piece))?;
            py.check_signals()?;
        }
        Ok(())
    }

    fn finish(&mut self, py: Python) -> Result<()> {
        let writer = self.writer.take().ok_or_else(closed)?;
        Ok(py.detach(|| writer.finish()?.publish())?)
    }

    fn discard(&mut self) {
        // After a fork, the file is still the parent's.
        std::mem::forget(self.writer.take().filter(|_| self.process != std::process::id()));
    }
}
