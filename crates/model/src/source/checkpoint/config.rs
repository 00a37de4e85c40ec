//! `config.json`, with what transformers would fill in.

use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::families::{FAMILIES, Family};
use crate::Error;
use crate::source::folder::{CONFIG, Folder};

/// Other names of fields, as GPT-2 and Qwen have them.
const ALIASES: &[(&str, &str)] = &[
    ("n_layer", "num_hidden_layers"),
    ("n_embd", "hidden_size"),
    ("n_head", "num_attention_heads"),
    ("n_inner", "intermediate_size"),
    ("n_positions", "max_position_embeddings"),
    ("num_experts", "num_local_experts"),
];

pub(super) struct Config {
    pub family: &'static Family,
    /// An object, with the fields of any `text_config` moved to the top.
    pub fields: Value,
    /// The rows and columns that share a scale in FP8 weights, if that is stated.
    pub scale_block: Option<[u64; 2]>,
    path: PathBuf,
}

fn object(json: &str) -> Map<String, Value> {
    serde_json::from_str(json).expect("a family's JSON is an object")
}

impl Config {
    pub fn read(folder: &Folder) -> Result<Self, Error> {
        let mut fields: Map<_, _> = folder.json(CONFIG)?.ok_or_else(|| folder.lacks(CONFIG))?;
        let family = family(&fields)?;
        if let Some(Value::Object(text)) = fields.remove("text_config") {
            // The outer ids of special tokens come first, as in llama.cpp's converter.
            let outer =
                |name: &str| name.ends_with("_token_id") && fields.get(name).is_some_and(|id| !id.is_null());
            let inner = Vec::from_iter(text.into_iter().filter(|(name, _)| !outer(name)));
            fields.extend(inner);
        }
        let aliases =
            ALIASES.iter().filter_map(|&(alias, name)| Some((name.to_owned(), fields.get(alias)?.clone())));
        for (name, value) in Vec::from_iter(aliases).into_iter().chain(object(family.defaults)) {
            fields.entry(name).or_insert(value);
        }
        let mut config =
            Self { family, fields: fields.into(), scale_block: None, path: folder.path.join(CONFIG) };
        if config.fields["quantization_config"].is_null()
            && let Some(separate) = folder.json::<Value>("hf_quant_config.json")?
        {
            let algorithm = &separate["quantization"]["quant_algo"];
            config.fields["quantization_config"] =
                json!({"quant_method": "modelopt", "quant_algo": algorithm});
        }
        config.scale_block = scale_block(&config.fields["quantization_config"])?;
        config.derive()?;
        Ok(config)
    }

    fn derive(&mut self) -> Result<(), Error> {
        let (width, heads) = (self.required("hidden_size")?, self.required("num_attention_heads")?);
        let stated = self.count("head_dim")?.or(self.family.states_head_size.then_some(width / heads));
        self.fields["stated_head_dim"] = json!(stated);
        for (name, value) in [
            ("head_dim", width / heads),
            ("num_key_value_heads", heads),
            ("intermediate_size", width.saturating_mul(4)),
        ] {
            self.fields[name] = json!(self.count(name)?.unwrap_or(value));
        }
        if self.fields["sliding_window_pattern"] == 1 {
            self.fields["sliding_window"] = Value::Null;
        }
        Ok(())
    }

    pub fn fault(&self, problem: impl ToString) -> Error {
        Error::checkpoint(&self.path, problem)
    }

    pub fn count(&self, name: &str) -> Result<Option<u32>, Error> {
        let count = |value: &Value| u32::try_from(value.as_u64()?).ok().filter(|&count| count > 0);
        self.field(&self.fields, name, count, "a whole number from 1 to 2^32 - 1")
    }

    pub fn required(&self, name: &str) -> Result<u32, Error> {
        self.count(name)?.ok_or_else(|| self.fault(format!("{name} is missing")))
    }

    /// A number in this file, from `fields` or from an object within.
    pub fn number(&self, object: &Value, name: &str) -> Result<Option<f64>, Error> {
        self.field(
            object,
            name,
            |value| value.as_f64().filter(|&number| (number as f32).is_finite()),
            "a number",
        )
    }

    fn field<T>(
        &self,
        object: &Value,
        name: &str,
        read: impl Fn(&Value) -> Option<T>,
        kind: &str,
    ) -> Result<Option<T>, Error> {
        let value = Some(&object[name]).filter(|value| !value.is_null());
        value
            .map(|value| {
                read(value).ok_or_else(|| self.fault(format!("{name} is {value}, but must be {kind}")))
            })
            .transpose()
    }

    /// A note for each setting that a GGUF file has no way to pass on.
    pub fn unmet_assumptions(&self) -> Vec<String> {
        let mut assumed = object(self.family.assumes);
        if self.family.name == "gemma3" {
            assumed.extend(self.gemmas_attention());
        }
        let differing = assumed.into_iter().filter_map(|(name, assumed)| {
            let found = self.fields.get(&name).filter(|found| **found != assumed)?;
            Some(format!(
                "{CONFIG} sets {name} to {found}, but llama.cpp runs this architecture as with {assumed}"
            ))
        });
        differing.collect()
    }

    /// Every sixth layer sees all tokens, or every one; and only the size with 62 layers scales by another number.
    fn gemmas_attention(&self) -> Map<String, Value> {
        let number = |name: &str| self.fields[name].as_u64().unwrap_or(1);
        let period = if self.fields["sliding_window"].is_null() { 1 } else { 6 };
        let layers = 1..=self.fields["layer_types"].as_array().map_or(0, Vec::len);
        let types =
            layers.map(|layer| if layer % period == 0 { "full_attention" } else { "sliding_attention" });
        let scalar = match number("num_hidden_layers") {
            62 => number("hidden_size") / number("num_attention_heads"),
            _ => number("head_dim"),
        };
        let assumed = [
            ("sliding_window_pattern", period.into()),
            ("layer_types", Value::from_iter(types)),
            ("query_pre_attn_scalar", scalar.into()),
        ];
        let stated = assumed.into_iter().filter(|(name, _)| !self.fields[*name].is_null());
        stated.map(|(name, value)| (name.into(), value)).collect()
    }
}

fn family(fields: &Map<String, Value>) -> Result<&'static Family, Error> {
    let class = fields.get("architectures").and_then(|classes| classes[0].as_str());
    FAMILIES.iter().find(|family| class.is_some_and(|class| family.classes.contains(&class))).ok_or_else(
        || {
            let found =
                class.or(fields.get("model_type").and_then(Value::as_str)).unwrap_or("unnamed").into();
            let supported =
                Vec::from_iter(FAMILIES.iter().flat_map(|family| family.classes).copied()).join(", ");
            Error::UnsupportedArchitecture { found, supported }
        },
    )
}

/// Refuses every kind of quantized checkpoint but FP8.
fn scale_block(quantization: &Value) -> Result<Option<[u64; 2]>, Error> {
    let text = |name: &str| quantization[name].as_str().unwrap_or_default().to_lowercase();
    let groups = || {
        quantization["config_groups"]
            .as_object()
            .into_iter()
            .flat_map(Map::values)
            .map(|group| &group["weights"])
    };
    let method = text("quant_method");
    let is_fp8 = match &*method {
        "fp8" | "fbgemm_fp8" => true,
        "modelopt" => text("quant_algo").starts_with("fp8"),
        "compressed-tensors" => groups()
            .all(|weights| weights.is_null() || (weights["type"] == "float" && weights["num_bits"] == 8)),
        _ => quantization.is_null(),
    };
    if !is_fp8 {
        let unnamed = method.is_empty().then(|| quantization.to_string());
        let parts = [unnamed.unwrap_or(method), text("format"), text("quant_algo")];
        return Err(Error::Prequantized(parts.join(" ").trim_end().into()));
    }
    let stated = [&quantization["weight_block_size"]]
        .into_iter()
        .chain(groups().map(|weights| &weights["block_structure"]));
    Ok(stated
        .filter_map(|block| Some([block[0].as_u64()?, block[1].as_u64()?]))
        .find(|block| !block.contains(&0)))
}
