//! What the mixtures need to know about a model.

use blockquant_gguf::{Metadata, Value};

use crate::Error;

/// Every value of `general.architecture` that llama.cpp knows.
const KNOWN: &str = "
    afmoe apertus arcee arctic arwkv7 baichuan bailingmoe bailingmoe2 bailingmoe3 beam bert bitnet bloom
    chameleon chatglm clef clip clover_moe codeshell cogvlm cohere2 cohere2moe command-r dbrx deci deepseek
    deepseek2 deepseek2-ocr deepseek32 deepseek4 deepseek41 dflash domynedge dots1 dots3note dream eagle3
    ernie4_5 ernie4_5-moe eurobert exaone exaone-moe exaone4 falcon falcon-h1 flint gemma gemma-embedding
    gemma-embedding2 gemma2 gemma3 gemma3n gemma4 gemma4-assistant glm-dsa glm4 glm4moe glm5-next gpt-oss
    gpt2 gptj gptneox granite granite_swa granitehybrid granitemoe graniteswitch grok grovemoe hrm_text
    hunyuan-dense hunyuan-moe hunyuan_vl hy_v3 hy_v4 inkling2 inkling2_loop internlm2 jais jais2 jamba
    jina-bert-v2 jina-bert-v3 k2-horizon kimi-k3 kimi-k31 kimi-linear kokoro kolibri1 laguna lfm2 lfm2moe
    lfm3 limite llada llada-moe llama llama-embed llama4 maincoder maion-coder mamba mamba2 maple mellum
    metis16 mimo2 minicpm minicpm3 minimax-01 minimax-m2 minimax-m3 mistral-large4 mistral3 mistral4
    modern-bert moshi mpt muse-glimmer muse-spark nanbeige nemotron nemotron_h nemotron_h_moe neo-bert
    nomic-bert nomic-bert-moe olmo olmo2 olmoe openelm orion paddleocr pangu-embedded phi2 phi3 phimoe
    plamo plamo2 plamo3 plm pockettts qwen qwen2 qwen2moe qwen2vl qwen3 qwen35 qwen35moe qwen3moe qwen3next
    qwen3tts qwen3vl qwen3vlmoe qwen4exp refact ricursive rnd1 rwkv6 rwkv6qwen2 rwkv7 seed_oss sensenova_u1
    smallthinker smollm3 spark2_5 stablelm starcoder starcoder2 step35 t5 t5encoder talkie tiny-voca
    vllm-decision2 wavtokenizer-dec xing4_0 xverse zaya1 zonos3";

#[derive(Default)]
pub(crate) struct Architecture {
    pub name: String,
    /// The number of layers that llama.cpp allocates, before any pruning.
    pub(super) layers: u64,
    pub(super) experts: u64,
    /// Whether four or more heads share each KV head in the first layer.
    pub(super) grouped: bool,
    /// Whether llama.cpp calls the model a 70B.
    pub(super) large: bool,
}

impl Architecture {
    /// `metadata` is `original` with the user's overrides. Without a mixture only the name matters; with
    /// `pure`, it may be any name.
    pub fn read(original: &Metadata, metadata: &Metadata, pure: bool, mixture: bool) -> Result<Self, Error> {
        const KEY: &str = "general.architecture";
        let name = match metadata.get(KEY) {
            Some(Value::String(name)) if pure || KNOWN.split_whitespace().any(|known| name == known) => {
                name.to_string()
            }
            Some(Value::String(name)) => return Err(Error::UnknownArchitecture(name.clone())),
            _ if pure => String::new(),
            _ => return Err(Error::MissingKey(KEY.into())),
        };
        if !mixture || name == "clip" {
            return Ok(Self { name, ..Self::default() });
        }

        let count = |key: &str| first_count(metadata, format!("{name}.{key}"));
        let blocks = count("block_count")?.ok_or_else(|| Error::MissingKey(format!("{name}.block_count")))?;
        let main_layers = blocks.saturating_sub(count("nextn_predict_layers")?.unwrap_or(0));
        // llama.cpp reads an override of these only where the input has a single number to replace.
        let per_layer = |key: &str| match original.get(&format!("{name}.{key}")) {
            None | Some(Value::Array(_)) => first_count(original, format!("{name}.{key}")),
            Some(_) => count(key),
        };
        let heads = per_layer("attention.head_count")?.unwrap_or(0);
        let kv_heads = per_layer("attention.head_count_kv")?.unwrap_or(heads);
        let layers = match name.as_str() {
            "graniteswitch" => main_layers + 1,
            "nanbeige" => {
                count("num_loops")?.filter(|&loops| loops > 1).map_or(blocks, |loops| main_layers * loops)
            }
            "inkling2_loop" => {
                let core = count("loop.end")?.unwrap_or(0).saturating_sub(count("loop.start")?.unwrap_or(0));
                blocks + count("loop.count")?.unwrap_or(0).saturating_sub(1) * core
            }
            _ => blocks,
        };
        let large = match name.as_str() {
            "llama" | "llama-embed" => main_layers == 80 && heads != kv_heads,
            "qwen2" | "deci" | "olmo" => main_layers == 80,
            "jais2" => main_layers == 68,
            _ => false,
        };
        let grouped = heads.checked_div(kv_heads).is_some_and(|sharing| sharing >= 4);
        Ok(Self { layers, experts: count("expert_count")?.unwrap_or(0), grouped, large, name })
    }
}

/// A count, or the first layer's if there is one for each layer.
fn first_count(metadata: &Metadata, key: String) -> Result<Option<u64>, Error> {
    let Some(value) = metadata.get(&key) else { return Ok(None) };
    let count = match value {
        Value::Array(per_layer) => per_layer.iter().next().and_then(|first| first.as_count()),
        _ => value.as_count(),
    };
    count
        .filter(|&count| count <= u32::MAX.into())
        .map(Some)
        .ok_or_else(|| Error::BadKey { key, value: value.to_string() })
}
