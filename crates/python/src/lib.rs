//! `blockquant._native`: arrays and arguments in, arrays and exceptions out.

mod array;
mod codec;
mod command;
mod error;
mod files;
mod memory;
mod metadata;
mod products;
mod threads;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use crate::{
        codec::{block_size, dequantize, formats, quantize, type_name},
        command::{main, run},
        files::{Input, Output},
        products::{QuantizedMatrix, matmul, permute},
        threads::{chosen_threads, get_num_threads, instruction_set, set_num_threads},
    };

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
