//! The header's bytes: reading, checking and writing them.

use std::collections::HashSet;
use std::ops::Range;

use crate::input::Input;
use crate::value::write_string;
use crate::{Fault, Metadata, Tensor, TensorType, Value};

pub(crate) const MAGIC: [u8; 4] = *b"GGUF";

/// The largest header that is read. The largest vocabularies take about a quarter of this.
pub const MAX_HEADER_BYTES: u64 = 64 << 20;

/// The most keys, tensors or imatrix entries in one file.
pub const MAX_ENTRIES: u64 = 1 << 19;

pub(crate) struct Header {
    pub version: u32,
    pub metadata: Metadata,
    pub tensors: Vec<Tensor>,
    /// Where each tensor's data lies in the file. One of unknown type runs up to the next.
    pub extents: Vec<Range<u64>>,
}

impl Header {
    /// Reads the header of a file of `file_len` bytes, whose magic has been checked.
    pub fn read(input: &mut Input, file_len: u64) -> Result<Self, Fault> {
        let [_magic, version]: [u32; 2] = input.number()?;
        match version {
            2 | 3 => {}
            _ if (1..=3).contains(&version.swap_bytes()) => return Err(Fault::BigEndian),
            _ => return Err(Fault::Version(version)),
        }
        let tensor_count = Fault::check_limit("the number of tensors", input.number()?, MAX_ENTRIES)?;
        let key_count = Fault::check_limit("the number of metadata keys", input.number()?, MAX_ENTRIES)?;

        let mut metadata = Metadata::default();
        for _ in 0..key_count {
            let key = input.string()?;
            if metadata.set(key.clone(), Value::read(input)?).is_some() {
                return Err(Fault::Duplicate { what: "key", name: key.into() });
            }
        }
        let (mut tensors, mut offsets) = (Vec::new(), Vec::new());
        for _ in 0..tensor_count {
            let name = input.string()?.into();
            let rank = Fault::check_limit("a tensor's rank", input.number::<u32>()?.into(), 4)?;
            let shape = (0..rank).map(|_| input.number()).collect::<Result<_, _>>()?;
            tensors.push(Tensor { name, shape, kind: TensorType(input.number()?) });
            offsets.push(input.number::<u64>()?);
        }

        let alignment = check(&metadata, &tensors)?;
        let data_start = input.position().next_multiple_of(alignment);
        let (mut extents, mut expected) = (Vec::new(), 0);
        for (index, (tensor, &offset)) in tensors.iter().zip(&offsets).enumerate() {
            if offset != expected {
                return Err(tensor.fault(format!("is at offset {offset}, but should be at {expected}")));
            }
            let next = offsets.get(index + 1).copied().unwrap_or(file_len.saturating_sub(data_start));
            let bytes = tensor.bytes().unwrap_or(next.saturating_sub(offset).min(file_len));
            extents.push(data_start + offset..data_start + offset + bytes);
            expected = offset.saturating_add(bytes.next_multiple_of(alignment)).min(1 << 62);
        }
        match extents.last() {
            Some(last) if last.end > file_len => Err(Fault::Truncated { needed: last.end, actual: file_len }),
            _ => Ok(Self { version, metadata, tensors, extents }),
        }
    }
}

/// Checks what llama.cpp demands of any file, and returns the alignment.
fn check(metadata: &Metadata, tensors: &[Tensor]) -> Result<u64, Fault> {
    if metadata.get("").is_some() {
        return Err(Fault::EmptyKey);
    }
    Fault::check_limit("the number of tensors", tensors.len() as u64, MAX_ENTRIES)?;
    check_unique(tensors)?;
    tensors.iter().try_for_each(Tensor::check)?;
    metadata.alignment()
}

pub(crate) fn check_unique<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<(), Fault> {
    let mut names = HashSet::new();
    match tensors.into_iter().find(|tensor| !names.insert(&tensor.name)) {
        Some(tensor) => Err(Fault::Duplicate { what: "tensor", name: tensor.name.clone() }),
        None => Ok(()),
    }
}

/// Where everything goes in a file that is yet to be written.
pub(crate) struct Layout {
    pub header: Vec<u8>,
    pub extents: Vec<Range<u64>>,
    pub file_len: u64,
}

impl Layout {
    pub fn new(metadata: &Metadata, tensors: &[Tensor]) -> Result<Self, Fault> {
        let alignment = check(metadata, tensors)?;
        let mut header = Vec::from(MAGIC);
        header.extend(3u32.to_le_bytes());
        header.extend((tensors.len() as u64).to_le_bytes());
        header.extend((metadata.iter().len() as u64).to_le_bytes());
        for (key, value) in metadata.iter() {
            write_string(key, &mut header);
            value.write(&mut header);
        }
        let (mut extents, mut offset) = (Vec::new(), 0u64);
        for tensor in tensors {
            let bytes = tensor.bytes().ok_or_else(|| tensor.fault(format!("has {}", tensor.kind)))?;
            write_string(&tensor.name, &mut header);
            header.extend((tensor.rank() as u32).to_le_bytes());
            header.extend((0..tensor.rank()).flat_map(|axis| tensor.dim(axis).to_le_bytes()));
            header.extend(tensor.kind.0.to_le_bytes());
            header.extend(offset.to_le_bytes());
            extents.push(offset..offset + bytes);
            offset += bytes.next_multiple_of(alignment);
        }
        Fault::check_limit("the number of metadata keys", metadata.iter().len() as u64, MAX_ENTRIES)?;
        Fault::check_limit("the header's size in bytes", header.len() as u64, MAX_HEADER_BYTES)?;
        let data_start = (header.len() as u64).next_multiple_of(alignment);
        extents.iter_mut().for_each(|extent| *extent = extent.start + data_start..extent.end + data_start);
        Ok(Self { header, extents, file_len: data_start + offset })
    }

    /// Any header, and then the tensors without padding.
    pub fn packed(header: Vec<u8>, tensors: &[Tensor]) -> Result<Self, Fault> {
        let (mut extents, mut file_len) = (Vec::new(), header.len() as u64);
        for tensor in tensors {
            tensor.check()?;
            let bytes = tensor.bytes().ok_or_else(|| tensor.fault(format!("has {}", tensor.kind)))?;
            extents.push(file_len..file_len + bytes);
            file_len += bytes;
        }
        Ok(Self { header, extents, file_len })
    }
}

/// The size of the file that would hold this metadata and these tensors.
pub fn file_size(metadata: &Metadata, tensors: &[Tensor]) -> Result<u64, Fault> {
    Ok(Layout::new(metadata, tensors)?.file_len)
}

/// The header of that file.
pub fn header_bytes(metadata: &Metadata, tensors: &[Tensor]) -> Result<Vec<u8>, Fault> {
    Ok(Layout::new(metadata, tensors)?.header)
}

/// The position in the file of `len` bytes at `offset` in a tensor.
pub(crate) fn locate(extents: &[Range<u64>], tensor: usize, offset: u64, len: usize) -> Result<u64, Fault> {
    extents
        .get(tensor)
        .filter(|extent| offset.saturating_add(len as u64) <= extent.end - extent.start)
        .map(|extent| extent.start + offset)
        .ok_or(Fault::OutOfRange(tensor))
}
