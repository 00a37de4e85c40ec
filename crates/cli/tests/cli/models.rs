//! Synthetic models and importance matrices: real names and metadata, and only a few rows.

use std::path::Path;

use blockquant::{Encoder, Format};
use blockquant_gguf::{Array, Kind, Metadata, Tensor, Value, Writer, shards};

use crate::inputs::Random;

#[derive(Clone, Default)]
pub struct Model {
    pub metadata: Metadata,
    pub tensors: Vec<(Tensor, Vec<f32>)>,
}

pub const ATTENTION: [&str; 4] = ["attn_q", "attn_k", "attn_v", "attn_output"];
pub const FEED_FORWARD: [&str; 3] = ["ffn_gate", "ffn_up", "ffn_down"];

impl Model {
    /// A model with metadata and no tensors.
    pub fn empty(architecture: &str, layers: u32) -> Self {
        let mut model = Self::default();
        model.metadata.set("general.architecture", architecture.into());
        model.metadata.set("general.file_type", Value::U32(32));
        let counts = [
            ("block_count", layers),
            ("context_length", 64),
            ("embedding_length", 256),
            ("attention.head_count", 8),
        ];
        for (key, count) in counts {
            model = model.key(key, Value::U32(count));
        }
        let tokens = Array::new(Kind::String, ["a", "é"].map(Value::from)).unwrap();
        model.metadata.set("tokenizer.ggml.tokens", Value::Array(tokens));
        model
            .key("attention.layer_norm_rms_epsilon", Value::F32(1e-5))
            .key("attention.layer_norm_epsilon", Value::F32(1e-5))
    }

    /// A transformer with a tied embedding.
    pub fn transformer(architecture: &str, layers: u32, row_len: u64) -> Self {
        Self::empty(architecture, layers)
            .with("token_embd.weight", &[row_len, 3], Format::BF16)
            .with("output_norm.weight", &[row_len], Format::F32)
            .in_each_layer(&ATTENTION, &[row_len, 2])
            .in_each_layer(&FEED_FORWARD, &[row_len, 2])
    }

    pub fn llama(layers: u32) -> Self {
        Self::transformer("llama", layers, 256)
    }

    /// A model whose only tensor is `blk.0.ffn_up.weight`.
    pub fn single(shape: &[u64], format: Format) -> Self {
        Self::empty("llama", 1).with("blk.0.ffn_up.weight", shape, format)
    }

    fn full_key(&self, key: &str) -> String {
        let Some(Value::String(architecture)) = self.metadata.get("general.architecture") else {
            panic!("no architecture")
        };
        format!("{architecture}.{key}")
    }

    /// Sets one of the architecture's own keys.
    pub fn key(mut self, key: &str, value: Value) -> Self {
        self.metadata.set(self.full_key(key), value);
        self
    }

    pub fn with(mut self, name: &str, shape: &[u64], format: Format) -> Self {
        let tensor = Tensor::new(name, shape, format);
        let values = Random(self.tensors.len() as u64).weights(tensor.elements() as usize);
        self.tensors.push((tensor, values));
        self
    }

    pub fn in_each_layer(mut self, parts: &[&str], shape: &[u64]) -> Self {
        let layers = self.metadata.get(&self.full_key("block_count")).and_then(Value::as_count).unwrap();
        // Backwards, so that the file's order is not the one in which tensors are quantized.
        for (layer, part) in (0..layers).rev().flat_map(|layer| parts.iter().map(move |part| (layer, part))) {
            self = self.with(&format!("blk.{layer}.{part}.weight"), shape, Format::BF16);
        }
        self
    }

    pub fn save(&self, path: &Path) {
        let writer = Writer::create(
            path,
            &self.metadata,
            &Vec::from_iter(self.tensors.iter().map(|(tensor, _)| tensor.clone())),
        )
        .unwrap();
        for (index, (tensor, values)) in self.tensors.iter().enumerate() {
            let mut bytes = vec![0; tensor.bytes().unwrap() as usize];
            match tensor.kind.format() {
                // Every scale that these make is finite.
                _ if values.is_empty() => {
                    (0u32..).zip(&mut bytes).for_each(|(place, byte)| *byte = (place * 37 % 251) as u8 & 0xbb)
                }
                // Copied as they are, so that tests can plant NaNs.
                Some(Format::F32) => bytes.copy_from_slice(bytemuck::cast_slice(values)),
                Some(format) => {
                    Encoder::new(format).search(blockquant::Search::Ggml).encode(values, &mut bytes).unwrap()
                }
                None => bytes.fill(7),
            }
            writer.write_at(index, 0, &bytes).unwrap();
        }
        writer.finish().unwrap().publish().unwrap();
    }

    pub fn save_shards(&self, prefix: &Path, count: usize) {
        for (index, tensors) in self.tensors.chunks(self.tensors.len().div_ceil(count)).enumerate() {
            let mut metadata = if index == 0 { self.metadata.clone() } else { Metadata::default() };
            shards::mark(&mut metadata, index as u16, count as u16, self.tensors.len() as i32);
            Self { metadata, tensors: tensors.into() }.save(&shards::path(prefix, index, count));
        }
    }

    /// An imatrix in GGUF form for the matrices of every layer. Every third expert was never used.
    pub fn imatrix(&self) -> Self {
        let mut imatrix = Self::default();
        let datasets = Array::new(Kind::String, ["texts/wiki.txt".into()]).unwrap();
        imatrix.metadata.set("imatrix.datasets", Value::Array(datasets));
        imatrix.metadata.set("imatrix.chunk_count", Value::U32(5));
        imatrix.metadata.set("imatrix.chunk_size", Value::U32(512));
        for (seed, (tensor, _)) in (0..)
            .zip(&self.tensors)
            .filter(|(_, (tensor, _))| tensor.name.starts_with(b"blk.") && tensor.rank() > 1)
        {
            let sums =
                Tensor::new(format!("{}.in_sum2", tensor.name), &[tensor.dim(0), tensor.dim(2)], Format::F32);
            let counts = Tensor::new(format!("{}.counts", tensor.name), &[1, tensor.dim(2)], Format::F32);
            imatrix.tensors.push((sums.clone(), Random(seed).importance(sums.elements() as usize)));
            imatrix
                .tensors
                .push((counts, [100.0, 1.0, 0.0].into_iter().cycle().take(tensor.dim(2) as usize).collect()));
        }
        imatrix
    }

    /// The sums of [`Model::imatrix`] in the legacy form.
    pub fn legacy_imatrix(&self, with_trailer: bool) -> Vec<u8> {
        let number = |number: usize| (number as i32).to_le_bytes();
        let imatrix = self.imatrix();
        let mut bytes = Vec::from(number(imatrix.tensors.len() / 2));
        for (calls, (tensor, sums)) in imatrix.tensors.iter().step_by(2).enumerate() {
            let name = tensor.name.strip_suffix(b".in_sum2").unwrap();
            bytes.extend(
                [&number(name.len()), name, &number(calls), &number(sums.len()), bytemuck::cast_slice(sums)]
                    .concat(),
            );
        }
        if with_trailer {
            bytes.extend([&number(9)[..], &number(10), b"a/wiki.raw"].concat());
        }
        bytes
    }
}
