//! The GGUF container, versions 2 and 3, with its shards and importance matrices.
//!
//! Opening a file validates its whole header and loads no tensor. Tensor data moves by positioned
//! reads and writes, so any number of threads can share a [`Reader`] or a [`Writer`].
//!
//! ```
//! use blockquant::Format;
//! use blockquant_gguf::{Metadata, Reader, Tensor, Value, Writer};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("tiny.gguf");
//! let mut metadata = Metadata::default();
//! metadata.set("general.name", Value::from("tiny"));
//! let writer = Writer::create(&path, &metadata, &[Tensor::new("bias", &[2], Format::F32)])?;
//! writer.write_at(0, 0, bytemuck::cast_slice(&[1.0f32, 2.0]))?;
//! writer.finish()?.publish()?;
//!
//! let reader = Reader::open(&path)?;
//! let mut second = [0; 4];
//! reader.read_at(0, 4, &mut second)?;
//! assert_eq!(f32::from_le_bytes(second), 2.0);
//! # Ok::<(), blockquant_gguf::Error>(())
//! ```

mod error;
mod header;
mod imatrix;
mod input;
mod metadata;
#[doc(hidden)]
pub mod positioned;
mod reader;
pub mod shards;
mod tensor;
mod value;
mod writer;

pub use error::{Error, Fault};
pub use header::{MAX_ENTRIES, MAX_HEADER_BYTES, file_size, header_bytes};
pub use imatrix::{Entry, Imatrix};
pub use metadata::Metadata;
pub use reader::Reader;
pub use tensor::{Tensor, TensorType};
pub use value::{Array, Kind, Value};
pub use writer::{Destination, Finished, Writer};
