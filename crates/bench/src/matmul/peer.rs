//! Products by llama.cpp or ik_llama.cpp, through the graph API that both have.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::path::Path;

use anyhow::Context;
use libloading::Library;

use super::case::Case;

type Handle = *mut c_void;

/// Calls a function of the library, whose signature is spelled out by the casts.
macro_rules! call {
    ($peer:expr, $name:literal($($value:expr => $type:ty),*) $(-> $output:ty)?) => {
        // SAFETY: each use gives the signature in ggml's headers, live handles, and buffers whose sizes are
        // those of the tensors.
        unsafe {
            let function = $peer.library.get::<unsafe extern "C" fn($($type),*) $(-> $output)?>($name);
            function.expect(concat!("the library has no ", $name))($($value),*)
        }
    };
}

/// `ggml_init_params`: the size of the arena, its address, and whether tensors get their data later.
#[repr(C)]
struct Arena(usize, Handle, bool);

#[derive(Clone, Copy, PartialEq)]
pub enum Fork {
    Llama,
    Ik,
}

pub struct Peer {
    library: Library,
    fork: Fork,
}

impl Peer {
    pub fn load(fork: Fork, folder: &Path) -> anyhow::Result<Self> {
        let path =
            folder.join(libloading::library_filename(if fork == Fork::Ik { "ggml" } else { "ggml-cpu" }));
        // SAFETY: the user vouches that this is ggml, whose initializers have no preconditions.
        let library = unsafe { Library::new(&path) }.with_context(|| path.display().to_string())?;
        let peer = Self { library, fork };
        if fork == Fork::Llama {
            // It would log each tensor that it repacks.
            extern "C" fn ignore(_: c_int, _: *const u8, _: Handle) {}
            call!(peer, "ggml_log_set"(ignore => extern "C" fn(c_int, *const u8, Handle), std::ptr::null_mut() => Handle));
        }
        Ok(peer)
    }

    /// The case's copies of the weights, unless they should be repacked and this format cannot be.
    pub fn weights(&self, case: &Case, repack: bool) -> Option<Tensors<'_>> {
        let mut weights = self.tensors(case.copies);
        for _ in 0..case.copies {
            weights.add(case.format.code(), case.shape.columns, case.shape.rows);
        }
        weights.allocate(repack && self.fork == Fork::Llama);
        if repack && !self.repacks(weights.list[0], case) {
            return None;
        }
        for &tensor in &weights.list {
            self.set(tensor, case.weights(0));
            if repack && self.fork == Fork::Ik {
                call!(self, "iqk_repack_tensor"(tensor => Handle));
            }
        }
        Some(weights)
    }

    fn repacks(&self, tensor: Handle, case: &Case) -> bool {
        if self.fork == Fork::Ik {
            // It would round F16 weights to BF16, which is another product.
            let repacked = call!(self, "iqk_repacked_type"(tensor => Handle) -> c_int);
            return case.format != blockquant::Format::F16 && repacked as u32 != case.format.code();
        }
        let name = call!(self, "ggml_get_name"(tensor => Handle) -> *const u8);
        // SAFETY: in `ggml_tensor`, the 64 bytes of the name are followed by `extra`, the repacker if any.
        !unsafe { name.add(64).cast::<Handle>().read() }.is_null()
    }

    fn set(&self, tensor: Handle, bytes: &[u8]) {
        call!(self, "ggml_backend_tensor_set"(
            tensor => Handle, bytes.as_ptr() => *const u8, 0 => usize, bytes.len() => usize
        ));
    }

    fn tensors(&self, count: usize) -> Tensors<'_> {
        let arena = Arena((1 << 20) + 2048 * count, std::ptr::null_mut(), true);
        let context = call!(self, "ggml_init"(arena => Arena) -> Handle);
        Tensors { peer: self, context, buffer: std::ptr::null_mut(), list: Vec::new() }
    }
}

/// Tensors with the context and the buffer that hold them.
pub struct Tensors<'a> {
    peer: &'a Peer,
    context: Handle,
    buffer: Handle,
    list: Vec<Handle>,
}

impl<'a> Tensors<'a> {
    fn add(&mut self, code: u32, columns: usize, rows: usize) {
        self.list.push(call!(self.peer, "ggml_new_tensor_2d"(
            self.context => Handle, code as c_int => c_int, columns as i64 => i64, rows as i64 => i64
        ) -> Handle));
    }

    fn allocate(&mut self, repack: bool) {
        let kind = match repack {
            true => call!(self.peer, "_Z35ggml_backend_cpu_repack_buffer_typev"() -> Handle),
            false => call!(self.peer, "ggml_backend_cpu_buffer_type"() -> Handle),
        };
        self.buffer = call!(self.peer, "ggml_backend_alloc_ctx_tensors_from_buft"(
            self.context => Handle, kind => Handle
        ) -> Handle);
        assert!(!self.buffer.is_null(), "ggml could not allocate");
    }

    /// One graph that multiplies by the first `count` of these weights, as a model's layers would.
    pub fn graph(&'a self, count: usize, activations: &[f32], columns: usize, threads: usize) -> Graph<'a> {
        let (peer, mut tensors) = (self.peer, self.peer.tensors(count));
        // Two inputs in turn, or ik_llama.cpp would quantize the activations only once.
        (0..2).for_each(|_| tensors.add(0, columns, activations.len() / columns));
        let graph = call!(peer, "ggml_new_graph_custom"(
            tensors.context => Handle, count + 2 => usize, false => bool
        ) -> Handle);
        for (layer, &weights) in self.list[..count].iter().enumerate() {
            let product = call!(peer, "ggml_mul_mat"(
                tensors.context => Handle, weights => Handle, tensors.list[layer % 2] => Handle
            ) -> Handle);
            call!(peer, "ggml_build_forward_expand"(graph => Handle, product => Handle));
            tensors.list.push(product);
        }
        tensors.allocate(false);
        tensors.list[..2].iter().for_each(|&input| peer.set(input, bytemuck::cast_slice(activations)));
        let backend = call!(peer, "ggml_backend_cpu_init"() -> Handle);
        call!(peer, "ggml_backend_cpu_set_n_threads"(backend => Handle, threads as c_int => c_int));
        let plan =
            call!(peer, "ggml_backend_graph_plan_create"(backend => Handle, graph => Handle) -> Handle);
        Graph { tensors, backend, plan }
    }
}

impl Drop for Tensors<'_> {
    fn drop(&mut self) {
        call!(self.peer, "ggml_backend_buffer_free"(self.buffer => Handle));
        call!(self.peer, "ggml_free"(self.context => Handle));
    }
}

pub struct Graph<'a> {
    tensors: Tensors<'a>,
    backend: Handle,
    plan: Handle,
}

impl Graph<'_> {
    pub fn run(&self) {
        let status = call!(self.tensors.peer, "ggml_backend_graph_plan_compute"(
            self.backend => Handle, self.plan => Handle
        ) -> c_int);
        assert_eq!(status, 0, "ggml's graph failed");
    }

    /// The first product.
    pub fn result(&self) -> Vec<f32> {
        let (peer, product) = (self.tensors.peer, self.tensors.list[2]);
        let mut values = vec![0.0; call!(peer, "ggml_nelements"(product => Handle) -> i64) as usize];
        call!(peer, "ggml_backend_tensor_get"(
            product => Handle, values.as_mut_ptr() => *mut f32, 0 => usize, 4 * values.len() => usize
        ));
        values
    }
}

impl Drop for Graph<'_> {
    fn drop(&mut self) {
        call!(self.tensors.peer, "ggml_backend_graph_plan_free"(self.backend => Handle, self.plan => Handle));
        call!(self.tensors.peer, "ggml_backend_free"(self.backend => Handle));
    }
}
