//! Matches a checkpoint's tensors to its family's rules, and checks their shapes.

use std::collections::BTreeMap;

use blockquant::Format;
use blockquant_gguf::{MAX_ENTRIES, Tensor};
use safetensors::Dtype;

use super::Config;
use super::families::{Change, Rule, Size};
use super::stored::{Entry, Stored};
use super::weights::{Arrangement, Part, Recipe, Scales, Weights, float_format};
use crate::Error;
use crate::source::folder::Folder;

/// Tensors that a text model does without, by how their names start or end, and what to call them.
const LEFT_OUT: &[(&[&str], &str)] = &[
    (&["vision_tower.", "vision_model.", "multi_modal_projector."], "the vision tower and its projector"),
    (&[".attn.bias", ".attn.masked_bias"], "attention masks, which llama.cpp computes"),
    (&["rotary_emb.inv_freq"], "rotary frequencies, which llama.cpp computes"),
    (&[".input_scale", ".input_scale_ub", "activation_scale"], "the scales of FP8 activations"),
    (&[".k_scale", ".v_scale"], "the scales of an FP8 key-value cache"),
];

pub(super) fn arrange(
    folder: &Folder,
    config: &Config,
    mut stored: Stored,
    rope_factors: Option<Vec<f32>>,
    notes: &mut Vec<String>,
) -> Result<(Vec<Tensor>, Weights), Error> {
    let layers = config.required("num_hidden_layers")?;
    if let Some(experts) = config.count("num_local_experts")? {
        if u64::from(experts) * u64::from(layers) > MAX_ENTRIES {
            return Err(config.fault(format!("there are more than {MAX_ENTRIES} experts in all")));
        }
        stored.separate_experts(experts.into()).map_err(|cause| config.fault(cause))?;
    }
    let mut arranger = Arranger { folder, config, entries: stored.entries, done: Vec::new() };
    if let Some(factors) = rope_factors {
        arranger.done.push((
            Tensor::new("rope_freqs.weight", &[factors.len() as u64], Format::F32),
            Recipe::Computed(factors),
        ));
    }
    config.family.outer.iter().try_for_each(|rule| arranger.apply(rule, "", ""))?;
    for layer in 0..layers {
        let (from, to) = (format!("{}{layer}.", config.family.layer_prefix), format!("blk.{layer}."));
        config
            .family
            .layer
            .iter()
            .copied()
            .flatten()
            .try_for_each(|rule| arranger.apply(rule, &from, &to))?;
    }

    for (marks, what) in LEFT_OUT {
        let is_marked = |name: &String, _: &mut Entry| {
            marks.iter().any(|mark| name.starts_with(mark) || name.ends_with(mark))
        };
        let count = arranger.entries.extract_if(.., is_marked).count();
        notes.extend(
            (count > 0)
                .then(|| format!("left out {what} ({count} tensor{})", if count == 1 { "" } else { "s" })),
        );
    }
    if let Some(name) = arranger.entries.keys().next() {
        return Err(arranger.fault(
            name,
            format!("has no place in the {} model that config.json describes", config.family.name),
        ));
    }
    let (tensors, recipes) = arranger.done.into_iter().unzip();
    Ok((tensors, Weights { files: stored.files, recipes }))
}

struct Arranger<'a> {
    folder: &'a Folder,
    config: &'a Config,
    /// Those that no rule has taken yet.
    entries: BTreeMap<String, Entry>,
    done: Vec<(Tensor, Recipe)>,
}

impl Arranger<'_> {
    fn fault(&self, name: &str, problem: impl AsRef<str>) -> Error {
        Error::checkpoint(&self.folder.path, format!("tensor {name:?} {}", problem.as_ref()))
    }

    fn apply(
        &mut self,
        &Rule(name, new_name, sizes, change): &Rule,
        prefix: &str,
        new_prefix: &str,
    ) -> Result<(), Error> {
        let (name, new_name) = (format!("{prefix}{name}"), format!("{new_prefix}{new_name}"));
        let tied = change == Change::Head && self.config.fields["tie_word_embeddings"] == true;
        if (tied || change == Change::Optional) && !self.entries.contains_key(&name) {
            return Ok(());
        }
        let shape = sizes.iter().map(|&size| self.size(size)).collect::<Result<Vec<_>, _>>()?;
        self.add(&name, &new_name, &shape, change)?;

        let bias = |name: &str| name.replace(".weight", ".bias");
        if self.entries.contains_key(&bias(&name)) {
            let (len, change) =
                if change == Change::Transpose { (shape[1], Change::Plain) } else { (shape[0], change) };
            self.add(&bias(&name), &bias(&new_name), &[len], change)?;
        }
        Ok(())
    }

    fn size(&self, size: Size) -> Result<u64, Error> {
        let field = |name| self.config.required(name).map(u64::from);
        Ok(match size {
            Size::Field(name) => field(name)?,
            Size::Heads(name) => field(name)? * field("head_dim")?,
            Size::Thrice(name) => 3 * field(name)?,
            Size::One => 1,
        })
    }

    fn add(&mut self, name: &str, new_name: &str, shape: &[u64], change: Change) -> Result<(), Error> {
        let experts = name.contains('*').then(|| self.config.required("num_local_experts")).transpose()?;
        let parts =
            (0..experts.unwrap_or(1)).map(|expert| self.take(&name.replace('*', &expert.to_string()), shape));
        let parts = parts.collect::<Result<Vec<_>, _>>()?;
        let head = self.config.required("head_dim")?.into();
        if change == Change::Interleave && head % 2 == 1 {
            return Err(self.config.fault("head_dim is odd, so it cannot be rotated in pairs"));
        }
        if change == Change::Transpose && parts[0].scales.is_some() {
            return Err(self.fault(name, "is FP8 and stored by columns, which is not supported"));
        }

        // Like the converter, keep a matrix in its own precision, and make all else `f32`.
        let own = float_format(parts[0].entry.dtype)
            .filter(|_| parts.iter().all(|part| part.entry.dtype == parts[0].entry.dtype));
        let format = own.filter(|_| shape.len() == 2 && change != Change::Single).unwrap_or(Format::F32);
        let (rows, columns) = (shape[0], shape.get(1).copied().unwrap_or(1));
        let mut new_shape =
            if change == Change::Transpose { shape.to_vec() } else { shape.iter().rev().copied().collect() };
        new_shape.extend(experts.map(u64::from));
        let recipe = Recipe::Stored(Arrangement { parts, rows, columns, format, change, head });
        self.done.push((Tensor::new(new_name, &new_shape, format), recipe));
        Ok(())
    }

    fn take(&mut self, name: &str, shape: &[u64]) -> Result<Part, Error> {
        let entry = self.entries.remove(name).ok_or_else(|| self.fault(name, "is missing"))?;
        let is_fp8 = matches!(entry.dtype, Dtype::F8_E4M3 | Dtype::F8_E5M2);
        if !is_fp8 && float_format(entry.dtype).is_none() {
            return Err(self.fault(
                name,
                format!("is stored as {}; only F32, F16, BF16 and FP8 are supported", entry.dtype),
            ));
        }
        if entry.shape != shape && !(entry.shape.is_empty() && shape == [1]) {
            return Err(self.fault(
                name,
                format!("has the shape {:?}, but config.json makes it {shape:?}", entry.shape),
            ));
        }
        let scales = is_fp8
            .then(|| self.take_scales(name, [shape[0], shape.get(1).copied().unwrap_or(1)]))
            .transpose()?;
        Ok(Part { entry, scales })
    }

    fn take_scales(&mut self, name: &str, shape: [u64; 2]) -> Result<Scales, Error> {
        // Despite its name, `weight_scale_inv` is multiplied too.
        let entry = ["_scale_inv", "_scale"]
            .iter()
            .find_map(|suffix| self.entries.remove(&format!("{name}{suffix}")));
        let entry = entry.ok_or_else(|| self.fault(name, "is FP8, but has no scale"))?;
        let counts = match entry.shape[..] {
            [] => [1, 1],
            [rows] => [rows, 1],
            [rows, columns] | [rows, 1, columns, 1] => [rows, columns],
            _ => [0, 0],
        };
        let even = [0, 1].map(|axis| shape[axis].checked_div(counts[axis]).unwrap_or(0));
        let fits = |block: &[u64; 2]| {
            (0..2).all(|axis| block[axis] > 0 && shape[axis].div_ceil(block[axis]) == counts[axis])
        };
        let block = self.config.scale_block.into_iter().chain([even]).find(fits);
        match block.filter(|_| float_format(entry.dtype).is_some()) {
            Some(block) => Ok(Scales { entry, block }),
            None => Err(self.fault(
                name,
                format!(
                    "of shape {shape:?} cannot use its {} scales of shape {:?}",
                    entry.dtype, entry.shape
                ),
            )),
        }
    }
}
