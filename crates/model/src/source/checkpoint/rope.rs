//! The rotary embedding and its scaling, from either form that transformers has had.

use blockquant_gguf::{Metadata, Value};
use serde_json::Value as Json;

use super::Config;
use crate::Error;

const MAX_HEAD_SIZE: u32 = 1 << 16;

/// Optional keys for YaRN, and their fields.
const YARN: &[(&str, &str)] = &[
    ("yarn_ext_factor", "extrapolation_factor"),
    ("yarn_attn_factor", "attn_factor"),
    ("yarn_attn_factor", "attention_factor"),
    ("yarn_beta_fast", "beta_fast"),
    ("yarn_beta_slow", "beta_slow"),
];

/// Sets the keys, and returns the contents of `rope_freqs.weight` if the scaling needs that tensor.
pub(super) fn describe(config: &Config, metadata: &mut Metadata) -> Result<Option<Vec<f32>>, Error> {
    let fields = &config.fields;
    let all =
        if fields["rope_scaling"].is_object() { &fields["rope_scaling"] } else { &fields["rope_parameters"] };
    let global = all.get("full_attention").unwrap_or(all);
    let either = |object: &Json, name: &str, outer: &str| {
        Ok::<_, Error>(config.number(object, name)?.or(config.number(fields, outer)?))
    };
    let Some(base) = either(global, "rope_theta", "rope_theta")? else { return Ok(None) };
    if either(global, "partial_rotary_factor", "partial_rotary_factor")?.is_some_and(|share| share != 1.0) {
        return Err(config.fault("a partial_rotary_factor is not supported"));
    }
    let mut set = |key: &str, value| metadata.set(format!("{}.rope.{key}", config.family.name), value);
    set("freq_base", Value::F32(base as f32));
    if let Some(local) = either(&all["sliding_attention"], "rope_theta", "rope_local_base_freq")? {
        set("freq_base_swa", Value::F32(local as f32));
    }

    let needed = |name: &str| {
        config.number(global, name)?.ok_or_else(|| config.fault(format!("the rope scaling has no {name}")))
    };
    let original = "original_max_position_embeddings";
    let original =
        either(global, original, original)?.unwrap_or(config.required("max_position_embeddings")?.into());
    match global["rope_type"].as_str().or(global["type"].as_str()).unwrap_or("default") {
        "default" => {}
        kind @ ("linear" | "yarn") => {
            set("scaling.type", kind.into());
            set("scaling.factor", Value::F32(needed("factor")? as f32));
            if kind == "yarn" {
                set("scaling.original_context_length", Value::U32(original as u32));
                if let Some(truncate) = global["truncate"].as_bool() {
                    set("scaling.yarn_truncate", Value::Bool(truncate.into()));
                }
                for (key, field) in YARN {
                    config
                        .number(global, field)?
                        .map(|number| set(&format!("scaling.{key}"), Value::F32(number as f32)));
                }
            }
        }
        "llama3" if config.family.name == "llama" => {
            let head = config.required("head_dim")?;
            if head > MAX_HEAD_SIZE {
                return Err(config.fault(format!("head_dim is {head}, over the limit of {MAX_HEAD_SIZE}")));
            }
            let bends = [needed("low_freq_factor")?, needed("high_freq_factor")?];
            return Ok(Some(llama3_factors(head, base as f32, needed("factor")? as f32, original, bends)));
        }
        other => {
            return Err(
                config.fault(format!("the rope scaling {other:?} is not supported for this architecture"))
            );
        }
    }
    Ok(None)
}

/// Llama 3 slows long waves by `factor`, leaves short ones alone, and blends between the two.
///
/// Quotients are products with a reciprocal where PyTorch makes them so, which gives the converter's bits.
fn llama3_factors(head: u32, base: f32, factor: f32, original: f64, [low, high]: [f64; 2]) -> Vec<f32> {
    let factor_at = |index: u32| {
        let frequency = (f64::from(base).powf((index as f32 / head as f32).into()) as f32).recip();
        let wavelength = frequency.recip() * std::f32::consts::TAU;
        if wavelength < (original / high) as f32 {
            1.0
        } else if wavelength > (original / low) as f32 {
            factor
        } else {
            let blend = (wavelength.recip() * original as f32 - low as f32) / (high - low) as f32;
            ((1.0 - blend) / factor + blend).recip()
        }
    };
    (0..head).step_by(2).map(factor_at).collect()
}
