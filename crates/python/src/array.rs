//! NumPy's arrays as slices and views.
//!
//! As in NumPy's own functions, nothing keeps another thread from writing to an array during a call. Every bit
//! pattern is a valid element, so that can spoil only the result.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::null_mut;

use blockquant::{Format, View};
use bytemuck::Pod;
use numpy::npyffi::{_PyArray_GET_ITEM_DATA, NPY_ARRAY_WRITEABLE};
use numpy::{PY_ARRAY_API, PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods, dtype};
use pyo3::PyTypeInfo;
use pyo3::prelude::*;

use crate::error::{Result, bad_type, bad_value};
use crate::memory::{LARGE, Memory};

pub struct Array<'py>(pub Bound<'py, PyUntypedArray>);

impl<'py> Array<'py> {
    /// The object itself if it is an array that `suits`, and otherwise what a function in `_arrays.py` makes of it.
    pub fn of(object: &Bound<'py, PyAny>, suits: impl Fn(&Self) -> bool, convert: &str) -> Result<Self> {
        if let Some(array) = object.cast().ok().cloned().map(Self).filter(suits) {
            return Ok(array);
        }
        let converted = object.py().import("blockquant._arrays")?.call_method1(convert, (object,))?;
        Ok(Self(converted.cast_into().map_err(PyErr::from)?))
    }

    /// Contiguous floats of 16 or 32 bits, and their format.
    pub fn floats(object: &Bound<'py, PyAny>) -> Result<(Self, Format)> {
        let array =
            Self::of(object, |array| array.0.is_c_contiguous() && array.format().is_some(), "floats")?;
        let format = array.format().expect("the conversion gives such floats");
        Ok((array, format))
    }

    /// Aligned `f32`, with any strides.
    pub fn singles(object: &Bound<'py, PyAny>) -> Result<Self> {
        Self::of(object, |array| array.is_viewable() && array.format() == Some(Format::F32), "singles")
    }

    /// Contiguous blocks of a format, and how many values their rows have.
    pub fn blocks(object: &Bound<'py, PyAny>, format: Format) -> Result<(Self, Vec<usize>)> {
        let array = Self::of(object, |array| array.0.is_c_contiguous(), "contiguous")?;
        let size = array.0.dtype().itemsize();
        let is_integer = b"iu".contains(&array.0.dtype().kind());
        if !(array.format() == Some(format)
            || is_integer && (size == 1 || (size, format) == (2, Format::BF16)))
        {
            return Err(bad_type(format!("{format} is given as uint8, not as {}", array.0.dtype())));
        }
        let shape = array.with_rows(|len| format.values_in(len * size))?;
        Ok((array, shape))
    }

    /// A new array. Its elements are what its memory held before.
    pub fn empty(shape: &[usize], dtype: Bound<'py, PyArrayDescr>) -> Result<Self> {
        let (py, rank, lengths) = (dtype.py(), shape.len() as i32, shape.as_ptr().cast_mut().cast());
        let bytes = shape.iter().try_fold(dtype.itemsize(), |bytes, &len| bytes.checked_mul(len));
        let bytes = bytes.filter(|&bytes| bytes <= isize::MAX as usize).ok_or(blockquant::Error::TooLarge)?;
        let large = (bytes >= LARGE)
            .then(|| Memory::new(bytes))
            .transpose()
            .map_err(|_| blockquant::Error::TooLarge)?;
        let (start, flags) =
            large.as_ref().map_or((null_mut(), 0), |large| (large.1.cast(), NPY_ARRAY_WRITEABLE));
        let base = large.map(|(memory, _)| Bound::new(py, memory)).transpose()?;
        // SAFETY: NumPy only reads the lengths, and takes over both references. It allocates if `start` is null;
        // otherwise the base has room for the elements, and lives as long as the array.
        unsafe {
            let (class, dtype) = (PyUntypedArray::type_object_raw(py), dtype.into_dtype_ptr());
            let array = PY_ARRAY_API.PyArray_NewFromDescr(
                py,
                class,
                dtype,
                rank,
                lengths,
                null_mut(),
                start,
                flags,
                null_mut(),
            );
            let array: Bound<PyUntypedArray> = Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked();
            match base
                .map(|base| PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_array_ptr(), base.into_ptr()))
            {
                Some(..0) => Err(PyErr::fetch(py).into()),
                _ => Ok(Self(array)),
            }
        }
    }

    /// The caller's array for a result of `f32`, if it is fit for that, or else a new one.
    pub fn output(
        py: Python<'py>,
        out: Option<&Bound<'py, PyAny>>,
        shape: &[usize],
        inputs: &[&Self],
    ) -> Result<Self> {
        let Some(out) = out else { return Self::empty(shape, dtype::<f32>(py)) };
        let array = out.cast().ok().cloned().map(Self).filter(|out| out.format() == Some(Format::F32));
        let array = array.ok_or_else(|| bad_type("out must be a NumPy array of float32"))?;
        let own = array.addresses();
        let overlaps = |other: Range<usize>| own.start.max(other.start) < own.end.min(other.end);
        if array.shape() != shape {
            Err(bad_value(format!("out has the shape {:?}, but the result has {shape:?}", array.shape())))
        } else if !(array.0.is_c_contiguous() && array.0.is_aligned() && array.is_writable()) {
            Err(bad_value("out must be writable, aligned and C-contiguous"))
        } else if inputs.iter().any(|input| overlaps(input.addresses())) {
            Err(bad_value("out shares memory with an input"))
        } else {
            Ok(array)
        }
    }

    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// The shape with another last axis.
    pub fn with_rows(
        &self,
        convert: impl FnOnce(usize) -> std::result::Result<usize, blockquant::Error>,
    ) -> Result<Vec<usize>> {
        let (&len, outer) = self.shape().split_last().ok_or_else(|| bad_value("the array needs an axis"))?;
        Ok([outer, &[convert(len)?]].concat())
    }

    /// NumPy has no bfloat16. ml_dtypes adds a type of that name, and `_arrays.py` a field.
    pub fn format(&self) -> Option<Format> {
        let dtype = self.0.dtype();
        match (dtype.char(), dtype.itemsize()) {
            _ if dtype.is_native_byteorder() == Some(false) => None,
            (b'f', 4) => Some(Format::F32),
            (b'e', 2) => Some(Format::F16),
            (_, 2) if dtype.typeobj().name().is_ok_and(|name| name == "bfloat16") => Some(Format::BF16),
            (b'V', 2) if dtype.names().is_some_and(|names| names == ["bfloat16"]) => Some(Format::BF16),
            _ => None,
        }
    }

    pub fn is_writable(&self) -> bool {
        // SAFETY: the array is alive.
        unsafe { (*_PyArray_GET_ITEM_DATA(self.0.as_array_ptr())).flags & NPY_ARRAY_WRITEABLE != 0 }
    }

    /// Whether its elements are plain, aligned, and whole elements apart.
    pub fn is_viewable(&self) -> bool {
        let (dtype, size) = (self.0.dtype(), self.0.dtype().itemsize().max(1));
        let is_plain = !dtype.has_object() && dtype.is_native_byteorder() != Some(false);
        is_plain
            && self.start().addr().is_multiple_of(size.min(8))
            && self.0.strides().iter().all(|stride| stride % size as isize == 0)
    }

    fn start(&self) -> *mut u8 {
        // SAFETY: the array is alive.
        unsafe { (*_PyArray_GET_ITEM_DATA(self.0.as_array_ptr())).data.cast() }
    }

    /// From the lowest byte of any element to past the highest.
    fn addresses(&self) -> Range<usize> {
        let (mut low, mut high) = (self.start().addr(), self.start().addr() + self.0.dtype().itemsize());
        for (&len, &stride) in self.shape().iter().zip(self.0.strides()) {
            let end = if stride < 0 { &mut low } else { &mut high };
            *end = end.wrapping_add_signed(stride.wrapping_mul(len as isize - 1));
        }
        if self.0.is_empty() { 0..0 } else { low..high }
    }

    /// The memory that the elements span, which is just those if the array is contiguous.
    pub fn data<T: Pod>(&self) -> &[T] {
        // SAFETY: NumPy keeps the elements within one allocation, which lives as long as the array.
        unsafe { &*self.span() }
    }

    /// Only for what [`Array::empty`] and [`Array::output`] give, as nothing else that the call uses is in those.
    pub fn data_mut<T: Pod>(&mut self) -> &mut [T] {
        assert!(self.is_writable());
        // SAFETY: as for `data`. New memory comes from C, with bytes that are arbitrary but fixed, and is only written.
        unsafe { &mut *self.span() }
    }

    fn span<T: Pod>(&self) -> *mut [T] {
        let addresses = self.addresses();
        let start: *mut T = if addresses.is_empty() {
            std::ptr::dangling_mut()
        } else {
            self.start().with_addr(addresses.start).cast()
        };
        assert!(start.is_aligned() && !self.0.dtype().has_object());
        std::ptr::slice_from_raw_parts_mut(start, addresses.len() / size_of::<T>())
    }

    /// For an array that [is viewable](Self::is_viewable), and a `T` of its elements' size.
    pub fn view<T: Pod>(&self) -> Result<View<'_, T>> {
        let size = size_of::<T>();
        let strides = Vec::from_iter(self.0.strides().iter().map(|stride| stride / size as isize));
        Ok(View::strided(
            self.data(),
            (self.start().addr() - self.addresses().start) / size,
            self.shape(),
            &strides,
        )?)
    }

    pub fn into_any(self) -> Bound<'py, PyAny> {
        self.0.into_any()
    }
}
