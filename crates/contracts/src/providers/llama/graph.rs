//! Products, through the graph API that llama.cpp and its fork both have.

use std::ffi::{CStr, c_char, c_int};

use blockquant::Format;

use super::{Build, Handle};
use crate::Error;

/// `ggml_init_params`: the size of the arena, its address, and whether tensors get their data later.
#[repr(C)]
struct Arena(usize, Handle, bool);

impl Build {
    /// Copies of a matrix, unless they should be repacked and this format cannot be.
    pub fn weights(
        &self,
        format: Format,
        bytes: &[u8],
        columns: usize,
        copies: usize,
        repack: bool,
    ) -> Result<Option<Tensors<'_>>, Error> {
        let mut weights = self.tensors(copies, columns)?;
        for _ in 0..copies {
            weights.add(format, format.values_in(bytes.len())?)?;
        }
        weights.allocate(repack && !self.is_fork)?;
        if repack && !self.repacks(weights.list[0], format)? {
            return Ok(None);
        }
        for &tensor in &weights.list {
            self.set(tensor, bytes)?;
            if repack && self.is_fork {
                call!(self, "iqk_repack_tensor"(tensor => Handle))?;
            }
        }
        Ok(Some(weights))
    }

    fn repacks(&self, tensor: Handle, format: Format) -> Result<bool, Error> {
        if self.is_fork {
            // It would round F16 weights to BF16, which is another product.
            let repacked = call!(self, "iqk_repacked_type"(tensor => Handle) -> c_int)?;
            return Ok(format != Format::F16 && repacked as u32 != format.code());
        }
        let name = call!(self, "ggml_get_name"(tensor => Handle) -> *const u8)?;
        // SAFETY: in `ggml_tensor`, the 64 bytes of the name are followed by `extra`, the repacker if any.
        Ok(!unsafe { name.add(64).cast::<Handle>().read() }.is_null())
    }

    fn repacking_buffer_type(&self) -> Result<Handle, Error> {
        let backend = call!(self, "ggml_backend_cpu_reg"() -> Handle)?;
        let device = call!(self, "ggml_backend_reg_dev_get"(backend => Handle, 0 => usize) -> Handle)?;
        let list = call!(self, "ggml_backend_reg_get_proc_address"(
            backend => Handle, c"ggml_backend_dev_get_extra_bufts".as_ptr() => *const c_char
        ) -> Option<unsafe extern "C" fn(Handle) -> *const Handle>)?;
        // SAFETY: that is its signature in ggml-backend.h, and it gives a static list that ends with null.
        let kinds = list.iter().flat_map(|list| (0..).map(move |index| unsafe { *list(device).add(index) }));
        for kind in kinds.take_while(|kind| !kind.is_null()) {
            let name = call!(self, "ggml_backend_buft_name"(kind => Handle) -> *const c_char)?;
            // SAFETY: a name is a static string.
            if unsafe { CStr::from_ptr(name) } == c"CPU_REPACK" {
                return Ok(kind);
            }
        }
        Err(Error::file(&self.folder, "its ggml was built without GGML_CPU_REPACK"))
    }

    /// ggml checks the size.
    fn set(&self, tensor: Handle, bytes: &[u8]) -> Result<(), Error> {
        call!(self, "ggml_backend_tensor_set"(
            tensor => Handle, bytes.as_ptr() => *const u8, 0 => usize, bytes.len() => usize
        ))
    }

    fn tensors(&self, count: usize, columns: usize) -> Result<Tensors<'_>, Error> {
        let arena = Arena((1 << 16) + 2048 * count, std::ptr::null_mut(), true);
        let context = self.allocated(call!(self, "ggml_init"(arena => Arena) -> Handle)?)?;
        Ok(Tensors { build: self, context, buffer: std::ptr::null_mut(), columns, list: Vec::new() })
    }

    fn allocated(&self, handle: Handle) -> Result<Handle, Error> {
        if handle.is_null() {
            Err(Error::file(&self.folder, "its ggml could not allocate"))
        } else {
            Ok(handle)
        }
    }
}

/// Matrices with rows of one length, and the context and the buffer that hold them.
pub(crate) struct Tensors<'a> {
    build: &'a Build,
    context: Handle,
    buffer: Handle,
    columns: usize,
    list: Vec<Handle>,
}

impl<'a> Tensors<'a> {
    fn add(&mut self, format: Format, len: usize) -> Result<(), Error> {
        self.list.push(call!(self.build, "ggml_new_tensor_2d"(
            self.context => Handle, format.code() as c_int => c_int,
            self.columns as i64 => i64, (len / self.columns.max(1)) as i64 => i64
        ) -> Handle)?);
        Ok(())
    }

    fn allocate(&mut self, repack: bool) -> Result<(), Error> {
        let kind = match repack {
            true => self.build.repacking_buffer_type(),
            false => call!(self.build, "ggml_backend_cpu_buffer_type"() -> Handle),
        }?;
        self.buffer = self.build.allocated(call!(self.build, "ggml_backend_alloc_ctx_tensors_from_buft"(
            self.context => Handle, kind => Handle
        ) -> Handle)?)?;
        Ok(())
    }

    /// One graph that multiplies by the first `count` of these weights, as a model's layers would.
    pub fn graph(&'a self, count: usize, activations: &[f32], threads: usize) -> Result<Graph<'a>, Error> {
        let (build, mut tensors) = (self.build, self.build.tensors(count, self.columns)?);
        // Two inputs in turn, or ik_llama.cpp would quantize the activations only once.
        (0..2).try_for_each(|_| tensors.add(Format::F32, activations.len()))?;
        let graph = call!(build, "ggml_new_graph_custom"(
            tensors.context => Handle, count + 2 => usize, false => bool
        ) -> Handle)?;
        for (layer, &weights) in self.list[..count].iter().enumerate() {
            let product = call!(build, "ggml_mul_mat"(
                tensors.context => Handle, weights => Handle, tensors.list[layer % 2] => Handle
            ) -> Handle)?;
            call!(build, "ggml_build_forward_expand"(graph => Handle, product => Handle))?;
            tensors.list.push(product);
        }
        tensors.allocate(false)?;
        tensors.list[..2]
            .iter()
            .try_for_each(|&input| build.set(input, bytemuck::cast_slice(activations)))?;
        let backend = call!(build, "ggml_backend_cpu_init"() -> Handle)?;
        call!(build, "ggml_backend_cpu_set_n_threads"(backend => Handle, threads as c_int => c_int))?;
        let plan =
            call!(build, "ggml_backend_graph_plan_create"(backend => Handle, graph => Handle) -> Handle)?;
        Ok(Graph { tensors, backend, plan: build.allocated(plan)? })
    }
}

impl Drop for Tensors<'_> {
    fn drop(&mut self) {
        // Without these functions, the memory stays until the process ends.
        let _ = call!(self.build, "ggml_backend_buffer_free"(self.buffer => Handle));
        let _ = call!(self.build, "ggml_free"(self.context => Handle));
    }
}

pub(crate) struct Graph<'a> {
    tensors: Tensors<'a>,
    backend: Handle,
    plan: Handle,
}

impl Graph<'_> {
    pub fn run(&self) -> Result<(), Error> {
        let build = self.tensors.build;
        match call!(build, "ggml_backend_graph_plan_compute"(self.backend => Handle, self.plan => Handle) -> c_int)?
        {
            0 => Ok(()),
            status => Err(Error::file(&build.folder, format!("its graph failed with status {status}"))),
        }
    }

    /// Copies the first product.
    pub fn read(&self, out: &mut [u8]) -> Result<(), Error> {
        call!(self.tensors.build, "ggml_backend_tensor_get"(
            self.tensors.list[2] => Handle, out.as_mut_ptr() => *mut u8, 0 => usize, out.len() => usize
        ))
    }
}

impl Drop for Graph<'_> {
    fn drop(&mut self) {
        let _ = call!(self.tensors.build, "ggml_backend_graph_plan_free"(self.backend => Handle, self.plan => Handle));
        let _ = call!(self.tensors.build, "ggml_backend_free"(self.backend => Handle));
    }
}
