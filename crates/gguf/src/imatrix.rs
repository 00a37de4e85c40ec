//! Importance matrices, in llama.cpp's GGUF form and its legacy `.dat` form.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::path::{Path, PathBuf};

use blockquant::Format;
use bstr::{BStr, BString};

use crate::error::within;
use crate::header::MAGIC;
use crate::input::{self, Input};
use crate::{Error, Fault, MAX_ENTRIES, Reader, Tensor, Value, positioned};

/// Of all entries together: five times what a model of a trillion weights has.
const MAX_VALUES: u64 = 1 << 31;
const MAX_MATRICES: u64 = 1 << 22;

/// The mean squared activation of each input column of each weight.
///
/// Values are read when they are asked for: with many experts, an imatrix takes a gigabyte.
pub struct Imatrix {
    path: PathBuf,
    file: File,
    /// The entry of each weight, by the weight's name.
    pub entries: BTreeMap<BString, Entry>,
    /// The first text that it was computed on.
    pub dataset: Option<BString>,
    /// How many chunks of text it was computed on; 0 if the file does not say.
    pub chunks: u32,
}

/// One weight's importance: a run of columns for each of its matrices.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The dimensions as stored, the columns first. The legacy form has only the total.
    pub shape: Vec<u64>,
    offset: u64,
    /// What each equal part of the sums is divided by; 0 for an expert that was never used.
    counts: Vec<f32>,
}

impl Entry {
    /// The number of values.
    pub fn elements(&self) -> u64 {
        self.shape.iter().product()
    }

    /// Whether it has a value for each column of each of a tensor's matrices.
    pub fn fits(&self, tensor: &Tensor) -> bool {
        let columns = tensor.dim(0);
        self.elements() == columns * tensor.dim(2) * tensor.dim(3)
            && (self.shape.len() < 2 || self.shape[0] == columns)
    }
}

impl Imatrix {
    /// Opens a file of either form, and checks every value in it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let imatrix = Self::open_unchecked(path)?;
        imatrix.entries.keys().try_for_each(|name| imatrix.check(name.as_ref())).map(|()| imatrix)
    }

    /// Opens it without reading its values, which are then for the caller to [check](Self::check).
    pub fn open_unchecked(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let imatrix = match within(path, || input::open(path))? {
            (_, _, MAGIC) => Self::from_gguf(Reader::open(path)?)?,
            (file, len, _) => within(path, || Self::from_legacy(path, file, len))?,
        };
        let values = imatrix.entries.values().map(Entry::elements).sum();
        within(path, || Fault::check_limit("the number of values", values, MAX_VALUES))?;
        Ok(imatrix)
    }

    /// The path that was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Fills `out` with an entry's values from position `first` on. An unused expert's are all 1.
    pub fn read(&self, entry: &Entry, first: u64, out: &mut [f32]) -> Result<(), Error> {
        within(&self.path, || {
            Fault::check_limit(
                "the end of a read from an entry",
                first.saturating_add(out.len() as u64),
                entry.elements(),
            )?;
            positioned::read(&self.file, entry.offset + 4 * first, bytemuck::cast_slice_mut(out))
        })?;
        let part_len = entry.elements() / entry.counts.len() as u64;
        let (mut position, mut rest) = (first, out);
        while !rest.is_empty() {
            let len = (part_len - position % part_len).min(rest.len() as u64);
            let count = entry.counts[(position / part_len) as usize];
            let part;
            (part, rest) = rest.split_at_mut(len as usize);
            part.iter_mut().for_each(|sum| *sum = if count > 0.0 { *sum / count } else { 1.0 });
            position += len;
        }
        Ok(())
    }

    /// Checks that the values of an entry, if there is one of that name, are finite and not negative.
    pub fn check(&self, name: &BStr) -> Result<(), Error> {
        let Some(entry) = self.entries.get(name) else { return Ok(()) };
        let mut buffer = vec![0.0; entry.elements().min(1 << 16) as usize];
        for first in (0..entry.elements()).step_by(buffer.len()) {
            let len = (entry.elements() - first).min(buffer.len() as u64) as usize;
            self.read(entry, first, &mut buffer[..len])?;
            if let Some((index, value)) =
                (first..).zip(&buffer[..len]).find(|(_, value)| !(0.0..=f32::MAX).contains(*value))
            {
                let (matrix, column) = (index / entry.shape[0], index % entry.shape[0]);
                let place =
                    if entry.shape.len() > 1 { format!(" of matrix {matrix}") } else { String::new() };
                let problem = format!(
                    "has {value} in column {column}{place}; importance must be finite and not negative"
                );
                return within(&self.path, || Err(Fault::ImatrixEntry { name: name.into(), problem }));
            }
        }
        Ok(())
    }

    fn from_gguf(reader: Reader) -> Result<Self, Error> {
        let path = reader.path().to_owned();
        let indices: HashMap<&[u8], usize> =
            reader.tensors().iter().map(|tensor| &tensor.name[..]).zip(0..).collect();
        let counts = reader.tensors().iter().filter(|tensor| tensor.name.ends_with(b".counts"));
        let matrices = counts.map(|tensor| tensor.elements()).sum();
        within(&path, || Fault::check_limit("the number of matrices", matrices, MAX_MATRICES))?;
        let mut entries = BTreeMap::new();
        for tensor in reader.tensors() {
            let Some(name) = tensor.name.strip_suffix(b".in_sum2").or(tensor.name.strip_suffix(b".counts"))
            else {
                continue;
            };
            if !entries.contains_key(BStr::new(name)) {
                let find = |suffix: &[u8]| indices.get(&[name, suffix].concat()[..]).copied();
                entries
                    .insert(name.into(), gguf_entry(&reader, name, find(b".in_sum2").zip(find(b".counts")))?);
            }
        }
        if entries.is_empty() {
            return within(&path, || {
                Err(Fault::NotImatrix("it is a GGUF file without any .in_sum2 tensor".into()))
            });
        }
        let dataset = match reader.metadata().get("imatrix.datasets") {
            Some(Value::Array(datasets)) => match datasets.iter().next() {
                Some(Value::String(first)) => Some(first),
                _ => None,
            },
            _ => None,
        };
        let chunks = reader.metadata().get("imatrix.chunk_count").and_then(Value::as_count);
        let chunks = chunks.and_then(|count| count.try_into().ok()).unwrap_or(0);
        Ok(Self { path, entries, dataset, chunks, file: reader.into_file() })
    }

    fn from_legacy(path: &Path, file: File, len: u64) -> Result<Self, Fault> {
        let mut input = Input::new(&file, len)?;
        let mut entries = BTreeMap::new();
        for _ in 0..legacy_count(&mut input, "number of entries", MAX_ENTRIES)? {
            let name_len = legacy_count(&mut input, "length of a name", 1 << 10)?;
            let name = BString::from(input.bytes(name_len)?);
            let calls: i32 = input.number()?;
            let values = legacy_count(&mut input, "length of an entry", i32::MAX as u64)?;
            let entry =
                Entry { shape: vec![values], offset: input.position(), counts: vec![calls.max(1) as f32] };
            input.skip(4 * values)?;
            if entries.insert(name.clone(), entry).is_some() {
                return Err(Fault::Duplicate { what: "imatrix entry", name });
            }
        }
        // The oldest files end here, and some after the number of chunks.
        let chunks: i32 = if input.is_at_end() { 0 } else { input.number()? };
        let dataset_len: u32 = if input.is_at_end() { 0 } else { input.number()? };
        let dataset =
            Some(input.bytes(dataset_len.into())?).filter(|name| !name.is_empty()).map(BString::from);
        Ok(Self { path: path.into(), file, entries, dataset, chunks: chunks.max(0) as u32 })
    }
}

/// The legacy form has no magic, so an impossible count is the only sign of some other kind of file.
fn legacy_count(input: &mut Input, what: &str, limit: u64) -> Result<u64, Fault> {
    match input.number::<u32>()?.into() {
        count if (1..=limit).contains(&count) => Ok(count),
        count => Err(Fault::NotImatrix(format!(
            "it is not GGUF, and in the legacy form its {what} would be {count}"
        ))),
    }
}

fn gguf_entry(reader: &Reader, name: &[u8], sums_and_counts: Option<(usize, usize)>) -> Result<Entry, Error> {
    let refuse =
        |problem: String| within(reader.path(), || Err(Fault::ImatrixEntry { name: name.into(), problem }));
    let Some((sums_index, counts_index)) = sums_and_counts else {
        return refuse("needs both an .in_sum2 and a .counts tensor".into());
    };
    let (sums, counts) = (&reader.tensors()[sums_index], &reader.tensors()[counts_index]);
    if [sums.kind, counts.kind] != [Format::F32.into(); 2] {
        return refuse(format!("is stored as {} and {}, not as F32", sums.kind, counts.kind));
    }
    if sums.elements() == 0 || !sums.elements().is_multiple_of(counts.elements()) {
        return refuse(format!(
            "has sums of shape {:?}, which do not fit counts of shape {:?}",
            sums.shape, counts.shape
        ));
    }
    let mut values = vec![0.0f32; counts.elements() as usize];
    reader.read_at(counts_index, 0, bytemuck::cast_slice_mut(&mut values))?;
    if let Some(matrix) = values.iter().position(|count| !count.is_finite()) {
        return refuse(format!("has a count of {} for matrix {matrix}", values[matrix]));
    }
    Ok(Entry {
        shape: (0..sums.rank()).map(|axis| sums.dim(axis)).collect(),
        offset: reader.extents()[sums_index].start,
        counts: values.into_iter().map(f32::round).collect(),
    })
}
