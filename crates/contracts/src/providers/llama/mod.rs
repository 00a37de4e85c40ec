//! A build of llama.cpp, or of its fork ik_llama.cpp, loaded at run time.
#![allow(unsafe_code)]

/// Calls a function of a [`Build`], whose signature is spelled out by the casts.
macro_rules! call {
    ($build:expr, $name:literal($($value:expr => $type:ty),*) $(-> $output:ty)?) => {
        // SAFETY: each use gives the signature in ggml's headers, live handles, and buffers whose sizes are
        // those of the tensors.
        unsafe { $build.function::<unsafe extern "C" fn($($type),*) $(-> $output)?>($name).map(|call| call($($value),*)) }
    };
}

pub(crate) mod graph;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use blockquant::{Context, Format};
use libloading::{Library, library_filename};

use super::draft;
use super::ours::operands;
use crate::dispatch::registry::Origin;
use crate::fkc::{Contract, Provider};
use crate::{Call, Error, Kernel, KernelError, Out, Registry};

type Handle = *mut c_void;
/// Every row function in ggml.h and ggml-quants.h takes an input, an output and a count.
type Convert = unsafe extern "C" fn(*const u8, *mut u8, i64);

pub(crate) struct Build {
    pub folder: PathBuf,
    pub is_fork: bool,
    /// Never unloaded, since OpenMP's threads outlive the calls that start them.
    libraries: Vec<ManuallyDrop<Library>>,
}

impl Build {
    pub fn load(folder: &Path) -> Result<Arc<Self>, Error> {
        let path = |name: &str| folder.join(library_filename(name));
        // The fork has not split its library.
        let is_fork = !path("ggml-base").exists() && path("ggml").exists();
        let open = |&name: &&str| {
            let file = path(name).canonicalize().map_err(|cause| Error::file(path(name), cause))?;
            // SAFETY: `Options::against` says that the folder's code is run, as a program that is named would be.
            // ggml's initializers have no preconditions.
            unsafe { Library::new(&file) }.map(ManuallyDrop::new).map_err(|cause| {
                let detail = std::error::Error::source(&cause).map(|detail| format!(": {detail}"));
                Error::file(path(name), format!("{cause}{}", detail.unwrap_or_default()))
            })
        };
        let names: &[&str] = if is_fork { &["ggml"] } else { &["ggml-base", "ggml-cpu"] };
        let libraries = names.iter().map(open).collect::<Result<_, _>>()?;
        let build = Self { folder: folder.into(), is_fork, libraries };
        if is_fork {
            // SAFETY: it is not called.
            unsafe { build.function::<Convert>("iqk_repack_tensor") }?;
        } else {
            // It would log each tensor that it repacks.
            extern "C" fn ignore(_: c_int, _: *const u8, _: Handle) {}
            call!(build, "ggml_log_set"(ignore => extern "C" fn(c_int, *const u8, Handle), std::ptr::null_mut() => Handle))?;
        }
        Ok(Arc::new(build))
    }

    pub fn name(&self) -> &'static str {
        if self.is_fork { "ik_llama.cpp" } else { "llama.cpp" }
    }

    /// # Safety
    ///
    /// `F` must be the function's type, and must not outlive the build.
    unsafe fn function<F: Copy>(&self, name: &str) -> Result<F, Error> {
        // SAFETY: the caller's.
        let found = self.libraries.iter().find_map(|library| unsafe { library.get::<F>(name) }.ok());
        found
            .map(|symbol| *symbol)
            .ok_or_else(|| Error::file(&self.folder, format!("its ggml has no function {name}")))
    }

    /// `pattern` has `{}` for the format, which is `q4_K` for Q4_K.
    fn converter(&self, pattern: &str, format: Format) -> Option<Convert> {
        let name = pattern.replace("{}", &format.name().to_lowercase().replace("_k", "_K"));
        // SAFETY: the patterns name row functions, and whoever keeps one keeps the build.
        unsafe { self.function(&name) }.ok()
    }

    fn decoder(&self, format: Format) -> Option<Convert> {
        match format {
            Format::F16 => self.converter("ggml_fp16_to_fp32_row", format),
            Format::BF16 => self.converter("ggml_bf16_to_fp32_row", format),
            _ => self.converter("dequantize_row_{}", format),
        }
    }

    /// Whether it has the format, under our code and at our size. Older builds and forks may not.
    fn knows(&self, format: Format) -> bool {
        let code = format.code() as c_int;
        let exists = self.decoder(format).or(self.converter("quantize_row_{}_ref", format)).is_some();
        let named = |name: *const c_char| {
            // SAFETY: a type's name is null or a static string.
            !name.is_null()
                && unsafe { CStr::from_ptr(name) }.to_bytes().eq_ignore_ascii_case(format.name().as_bytes())
        };
        (exists || format == Format::F32)
            && call!(self, "ggml_type_name"(code => c_int) -> *const c_char).is_ok_and(named)
            && call!(self, "ggml_type_size"(code => c_int) -> usize)
                .is_ok_and(|size| size == format.block_bytes())
    }

    pub fn multiplies(&self, format: Format) -> bool {
        !format.is_for_activations() && self.knows(format)
    }

    /// Binds its kernels. They promise no bound, so the Judge only measures them.
    pub fn register(self: &Arc<Self>, registry: &mut Registry) -> Result<(), Error> {
        let name = self.name();
        let provider = Provider {
            name: name.into(),
            backend: "Cpu".into(),
            kernel_source: name.into(),
            link_registry: None,
            revision_base: Some(self.folder.display().to_string()),
        };
        let mut add = |contract: Contract, kernel: Arc<dyn Kernel>| {
            registry.add(&provider, contract, kernel, Origin::Peer)
        };
        // The fork's own work is in its products.
        for &format in Format::ALL.iter().filter(|&&format| !self.is_fork && self.knows(format)) {
            if self.decoder(format).is_some() {
                add(draft::dequantize(name, format, name), Arc::new(self.clone().dequantize(format)));
            }
            let needs =
                call!(self, "ggml_quantize_requires_imatrix"(format.code() as c_int => c_int) -> bool)?;
            for (weighted, _) in
                [(false, !needs), (true, format.uses_importance())].into_iter().filter(|case| case.1)
            {
                add(draft::quantize(name, format, weighted, name), Arc::new(self.clone().quantize(format)));
            }
        }
        for &format in Format::ALL.iter().filter(|&&format| self.multiplies(format)) {
            add(draft::qmatmul(name, format, name), Arc::new(self.clone().qmatmul(format)));
        }
        Ok(())
    }

    fn dequantize(self: Arc<Self>, format: Format) -> impl Kernel {
        let decode = self.decoder(format);
        move |_: &mut Context, call: Call, out: Out| {
            let (_loaded, bytes, len) = (&self, call.inputs[0].bytes()?, out.bytes.len() / 4);
            let decode =
                decode.filter(|_| format.bytes_for(len) == Ok(bytes.len())).ok_or("the lengths differ")?;
            check_aligned([bytes, out.bytes])?;
            // SAFETY: the lengths and the alignment were just checked.
            unsafe { decode(bytes.as_ptr(), out.bytes.as_mut_ptr(), len as i64) };
            Ok(())
        }
    }

    /// As llama-quantize encodes.
    fn quantize(self: Arc<Self>, format: Format) -> impl Kernel {
        let by_row = self.converter("quantize_row_{}_ref", format).filter(|_| format.is_for_activations());
        type Chunk = unsafe extern "C" fn(c_int, *const f32, *mut u8, i64, i64, i64, *const f32) -> usize;
        // SAFETY: this is its signature in ggml.h, and the kernel keeps the build.
        let chunk = unsafe { self.function::<Chunk>("ggml_quantize_chunk") }.ok();
        move |_: &mut Context, call: Call, out: Out| {
            let (_loaded, values) = (&self, call.inputs[0].elements::<f32>()?);
            let importance = call.inputs.get(1).map(|columns| columns.elements::<f32>()).transpose()?;
            let row_len = importance.map_or(call.inputs[0].row_len(), <[f32]>::len).max(1);
            let rows = values.len() / row_len;
            let chunk =
                chunk.filter(|_| format.bytes_for(row_len).map(|bytes| rows * bytes) == Ok(out.bytes.len()));
            let (chunk, importance) =
                (chunk.ok_or("the lengths differ")?, importance.map_or(std::ptr::null(), <[f32]>::as_ptr));
            check_aligned([out.bytes])?;
            let (from, to) = (values.as_ptr(), out.bytes.as_mut_ptr());
            // SAFETY: the lengths and the alignment were just checked.
            unsafe {
                match by_row {
                    Some(encode) => encode(from.cast(), to, (rows * row_len) as i64),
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
            Ok(())
        }
    }

    /// This copies the weights in each call, so it tells nothing of llama.cpp's speed.
    fn qmatmul(self: Arc<Self>, format: Format) -> impl Kernel {
        move |context: &mut Context, call: Call, out: Out| {
            let [activations, weights] = operands(call)?;
            let tensors = self
                .weights(format, weights.bytes()?, activations.row_len(), 1, false)?
                .ok_or("it cannot hold them")?;
            let graph = tensors.graph(1, activations.elements()?, context.threads())?;
            graph.run()?;
            Ok(graph.read(out.bytes)?)
        }
    }
}

fn check_aligned<const N: usize>(buffers: [&[u8]; N]) -> Result<(), KernelError> {
    let aligned = buffers.iter().all(|bytes| bytes.as_ptr().cast::<u32>().is_aligned());
    if aligned { Ok(()) } else { Err("ggml needs an alignment of 4".into()) }
}
