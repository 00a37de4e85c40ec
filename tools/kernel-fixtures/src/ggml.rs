//! ggml's own kernels, from a library that is loaded at run time.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::path::Path;

use anyhow::Context;
use blockquant::Format;
use libloading::{Library, Symbol};

type QuantizeChunk = unsafe extern "C" fn(c_int, *const f32, *mut c_void, i64, i64, i64, *const f32) -> usize;
type Convert = unsafe extern "C" fn(*const c_void, *mut c_void, i64);

/// Takes the values, the row length, any importance, and the output.
type Encode<'a> = dyn Fn(&[f32], usize, Option<&[f32]>, &mut [u8]) + 'a;

pub struct Ggml(Library);

impl Ggml {
    pub fn load(folder: &Path) -> anyhow::Result<Self> {
        let path = folder.join(libloading::library_filename("ggml-base"));
        // SAFETY: the user vouches that this is ggml, whose initializers have no preconditions.
        Ok(Self(unsafe { Library::new(&path) }.with_context(|| path.display().to_string())?))
    }

    /// Returns a function that encodes rows of `row_len`, as llama-quantize does.
    pub fn encoder(&self, format: Format) -> anyhow::Result<Box<Encode<'_>>> {
        // SAFETY: this is the function's signature in ggml.h.
        let chunk: Symbol<QuantizeChunk> = unsafe { self.0.get("ggml_quantize_chunk") }?;
        let for_activations = matches!(format, Format::Q8_1 | Format::Q8_K);
        let row = for_activations
            .then(|| self.convert(format!("quantize_row_{}_ref", c_name(format))))
            .transpose()?;
        Ok(Box::new(move |values: &[f32], row_len: usize, importance: Option<&[f32]>, out: &mut [u8]| {
            assert!(format.bytes_for(row_len).is_ok() && values.len().is_multiple_of(row_len));
            assert!(
                format.bytes_for(values.len()) == Ok(out.len()) && out.as_ptr().cast::<u32>().is_aligned()
            );
            assert!(importance.is_none_or(|columns| columns.len() == row_len));
            let (from, to, rows) = (values.as_ptr(), out.as_mut_ptr().cast(), values.len() / row_len);
            let importance = importance.map_or(std::ptr::null(), <[f32]>::as_ptr);
            // SAFETY: the lengths and the alignment were just checked.
            unsafe {
                match &row {
                    Some(row) => row(from.cast(), to, values.len() as i64),
                    None => {
                        _ = chunk(
                            format.code() as c_int,
                            from,
                            to,
                            0,
                            rows as i64,
                            row_len as i64,
                            importance,
                        )
                    }
                }
            }
        }))
    }

    /// Returns a function that decodes, unless ggml has none.
    pub fn decoder(&self, format: Format) -> Option<impl Fn(&[u8], &mut [f32])> {
        let name = match format {
            Format::F16 => "ggml_fp16_to_fp32_row".into(),
            Format::BF16 => "ggml_bf16_to_fp32_row".into(),
            _ => format!("dequantize_row_{}", c_name(format)),
        };
        let decode = self.convert(name).ok()?;
        Some(move |bytes: &[u8], out: &mut [f32]| {
            assert!(
                format.bytes_for(out.len()) == Ok(bytes.len()) && bytes.as_ptr().cast::<u32>().is_aligned()
            );
            // SAFETY: the lengths and the alignment were just checked.
            unsafe { decode(bytes.as_ptr().cast(), out.as_mut_ptr().cast(), out.len() as i64) }
        })
    }

    fn convert(&self, name: String) -> anyhow::Result<Symbol<'_, Convert>> {
        // SAFETY: every row function in ggml.h and ggml-quants.h takes an input, an output and a count.
        Ok(unsafe { self.0.get(&name) }?)
    }
}

/// `q4_K` for Q4_K.
fn c_name(format: Format) -> String {
    format.name().to_lowercase().replace("_k", "_K")
}
