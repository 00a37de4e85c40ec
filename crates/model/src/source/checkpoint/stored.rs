//! The tensors in a checkpoint's safetensors files, by name.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::PathBuf;

use blockquant_gguf::{Fault, MAX_ENTRIES, MAX_HEADER_BYTES, positioned};
use safetensors::Dtype;

use crate::Error;
use crate::source::folder::{Folder, check_values};

const SINGLE: &str = "model.safetensors";
const MAX_NAME: u64 = 256;
const INDEX: &str = "model.safetensors.index.json";

/// Where a tensor's data is.
#[derive(Clone)]
pub(super) struct Entry {
    pub file: usize,
    pub offset: u64,
    pub dtype: Dtype,
    /// The outermost axis first.
    pub shape: Vec<u64>,
}

impl Entry {
    pub fn size(&self) -> u64 {
        self.dtype.bitsize() as u64 / 8
    }
}

pub(super) struct Stored {
    pub files: Vec<(File, PathBuf)>,
    /// By their names without the wrappers that differ between classes.
    pub entries: BTreeMap<String, Entry>,
    pub bytes: u64,
}

#[derive(serde::Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

impl Stored {
    pub fn open(folder: &Folder) -> Result<Self, Error> {
        let mut stored = Self { files: Vec::new(), entries: BTreeMap::new(), bytes: 0 };
        // transformers too prefers the single file.
        if let Some(file) = folder.open(SINGLE)? {
            return stored.add(folder, SINGLE, file).map(|()| stored);
        }
        let Index { weight_map } =
            folder.json(INDEX)?.ok_or_else(|| folder.lacks(&format!("{SINGLE} or {INDEX}")))?;
        for name in BTreeSet::from_iter(weight_map.values()) {
            stored.add(folder, name, folder.open(name)?.ok_or_else(|| folder.lacks(name))?)?;
        }
        match weight_map.iter().find(|(tensor, _)| !stored.entries.contains_key(&unwrapped(tensor))) {
            Some((tensor, file)) => {
                Err(folder.fault(file, format!("the index puts tensor {tensor:?} here, but it is missing")))
            }
            None => Ok(stored),
        }
    }

    fn add(&mut self, folder: &Folder, name: &str, (file, len): (File, u64)) -> Result<(), Error> {
        let path = folder.path.join(name);
        let fail = |fault| blockquant_gguf::Error { path: path.clone(), fault };
        let need = |needed: u64| {
            if needed <= len { Ok(()) } else { Err(fail(Fault::Truncated { needed, actual: len })) }
        };
        let mut prefix = [0; 8];
        need(8)?;
        positioned::read(&file, 0, &mut prefix).map_err(fail)?;
        let header_len = Fault::check_limit(
            "the size of the safetensors header",
            u64::from_le_bytes(prefix),
            MAX_HEADER_BYTES,
        )
        .map_err(fail)?;
        need(8 + header_len)?;
        let mut header = vec![0; header_len as usize];
        positioned::read(&file, 8, &mut header).map_err(fail)?;
        // A matrix has twelve keys and values.
        check_values(&header, 12 * MAX_ENTRIES).map_err(fail)?;
        let header: safetensors::tensor::Metadata = serde_json::from_slice(&header)
            .map_err(|cause| folder.fault(name, format!("bad safetensors header: {cause}")))?;
        need((8 + header_len).saturating_add(header.data_len() as u64))?;

        for (tensor, info) in BTreeMap::from_iter(header.tensors()) {
            Fault::check_limit("the length of a tensor's name", tensor.len() as u64, MAX_NAME)
                .map_err(fail)?;
            let (offset, shape) = (
                8 + header_len + info.data_offsets.0 as u64,
                info.shape.iter().map(|&len| len as u64).collect(),
            );
            let entry = Entry { file: self.files.len(), offset, dtype: info.dtype, shape };
            if self.entries.insert(unwrapped(&tensor), entry).is_some() {
                return Err(fail(Fault::Duplicate { what: "tensor", name: tensor.into() }).into());
            }
        }
        self.files.push((file, path));
        self.bytes += len;
        Ok(())
    }

    /// Cuts experts that are stored together, as `[experts, rows, columns]`, into the usual tensors.
    pub fn separate_experts(&mut self, count: u64) -> Result<(), Fault> {
        let fused: [(&str, &[&str]); 2] =
            [("gate_up_proj", &["gate_proj", "up_proj"]), ("down_proj", &["down_proj"])];
        for (whole, parts) in fused {
            let suffix = format!(".experts.{whole}");
            let is_fused = |name: &String, entry: &mut Entry| {
                let [experts, rows, columns] = entry.shape[..] else { return false };
                let fits = experts == count && rows % parts.len() as u64 == 0 && rows.min(columns) > 0;
                fits && name.trim_end_matches(".weight").ends_with(&suffix)
            };
            let found = Vec::from_iter(self.entries.extract_if(.., is_fused));
            Fault::check_limit("the number of experts in all", found.len() as u64 * count, MAX_ENTRIES)?;
            for (name, entry) in found {
                let (prefix, shape) = (
                    name.trim_end_matches(".weight").trim_end_matches(whole),
                    [entry.shape[1] / parts.len() as u64, entry.shape[2]],
                );
                let names = (0..count).flat_map(|expert| {
                    parts.iter().map(move |part| format!("{prefix}{expert}.{part}.weight"))
                });
                for (name, index) in names.zip(0..) {
                    let offset = entry.offset + index * shape[0] * shape[1] * entry.size();
                    self.entries.insert(name, Entry { offset, shape: shape.into(), ..entry });
                }
            }
        }
        Ok(())
    }
}

fn unwrapped(name: &str) -> String {
    let wrappers = ["model", "transformer", "language_model"];
    Vec::from_iter(name.split('.').skip_while(|part| wrappers.contains(part))).join(".")
}
