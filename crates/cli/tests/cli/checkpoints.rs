//! Hugging Face folders. `tests/checkpoints/make.py` made them, and recorded what llama.cpp's converter writes.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use blockquant_gguf::{Metadata, Value, header_bytes};
use serde_json::{Value as Json, json};

use crate::inputs::hash;
use crate::sandbox::Sandbox;

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/checkpoints").join(name)
}

/// A sandbox with a copy of a checkpoint in the folder `m`.
pub fn holding(name: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    for file in fs::read_dir(fixture(name)).unwrap().flatten() {
        let to = sandbox.path("m").join(file.file_name());
        let inner = file
            .path()
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|inner| (inner.path(), to.join(inner.file_name())));
        for (from, to) in inner.chain(file.path().is_file().then(|| (file.path(), to.clone()))) {
            fs::create_dir_all(to.parent().unwrap()).unwrap();
            fs::copy(from, to).unwrap();
        }
    }
    sandbox
}

pub fn edit(sandbox: &Sandbox, file: &str, change: impl FnOnce(&mut Json)) {
    let mut json = serde_json::from_slice(&sandbox.read(file)).unwrap();
    change(&mut json);
    sandbox.write(file, json.to_string());
}

pub fn edit_header(sandbox: &Sandbox, change: impl FnOnce(String) -> String) {
    let bytes = sandbox.read("m/model.safetensors");
    let (header, data) = bytes[8..].split_at(bytemuck::pod_read_unaligned::<u64>(&bytes[..8]) as usize);
    let header = change(String::from_utf8(header.into()).unwrap());
    sandbox.write(
        "m/model.safetensors",
        [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat(),
    );
}

fn tensors(sandbox: &Sandbox, file: &str) -> BTreeMap<String, String> {
    let reader = sandbox.open(file);
    let described = reader.tensors().iter().map(|tensor| {
        let (kind, bytes) = sandbox.tensor(file, &tensor.name.to_string());
        (tensor.name.to_string(), format!("{kind} {:?} {}", tensor.shape, hash(&bytes)))
    });
    described.collect()
}

fn recorded() -> BTreeMap<String, BTreeMap<String, String>> {
    serde_json::from_slice(&fs::read(fixture("converter.json")).unwrap()).unwrap()
}

#[test]
fn every_tensor_and_key_is_the_converters() {
    for (name, expected) in recorded() {
        let sandbox = holding(&name);
        sandbox.run("quantize m out.gguf BF16");
        let mut found = tensors(&sandbox, "out.gguf");
        for (key, value) in
            sandbox.open("out.gguf").metadata().iter().filter(|(key, _)| *key != "general.name")
        {
            let mut alone = Metadata::default();
            alone.set("k", value.clone());
            // The value follows 24 bytes of counts, and the key with its length.
            found.insert(key.to_string(), hash(&header_bytes(&alone, &[]).unwrap()[24 + 8 + 1..]));
        }
        assert_eq!(found, expected, "{name}");
    }
}

#[test]
fn a_folder_gives_the_same_tensors_as_its_gguf_at_any_size_of_piece() {
    for name in recorded().keys() {
        let sandbox = holding(name);
        sandbox.run("quantize m own.gguf COPY");
        sandbox.run("quantize own.gguf through.gguf Q4_0");
        // With this many threads, a piece is 256 values.
        sandbox.run("quantize --max-buffer-size 1 m direct.gguf Q4_0 400");
        assert_eq!(tensors(&sandbox, "direct.gguf"), tensors(&sandbox, "through.gguf"), "{name}");
    }
}

#[test]
fn the_summary_names_what_is_left_out_and_what_llama_cpp_ignores() {
    assert!(holding("gemma3_vision").run("quantize m Q8_0").contains("left out the vision tower"));
    let sandbox = holding("gpt2");
    let file = sandbox.read("m/model.safetensors");
    let end = safetensors::SafeTensors::read_metadata(&file).unwrap().1.data_len();
    let mask = json!({"dtype": "F32", "shape": [1, 1, 16, 16], "data_offsets": [end, end + 1024]});
    sandbox.write("m/model.safetensors", [file, vec![0; 1024]].concat());
    let first = format!(r#"{{"h.0.attn.bias":{mask},"#);
    edit_header(&sandbox, |header| header.replacen('{', &first, 1).replace("transformer.", ""));
    edit(&sandbox, "m/config.json", |config| config["activation_function"] = "relu".into());
    let summary = sandbox.run("quantize m Q8_0");
    assert!(
        summary.contains("left out attention masks") && summary.contains("activation_function to \"relu\""),
        "{summary}"
    );
    assert!(sandbox.path("m/ggml-model-Q8_0.gguf").exists());

    let sandbox = holding("gemma3");
    edit(&sandbox, "m/config.json", |config| config["query_pre_attn_scalar"] = config["head_dim"].clone());
    assert!(!sandbox.run("quantize m Q8_0").contains("llama.cpp runs"));
    for (name, value) in [
        ("sliding_window_pattern", json!(2)),
        ("layer_types", json!(["full_attention"])),
        ("query_pre_attn_scalar", json!(3)),
    ] {
        edit(&sandbox, "m/config.json", |config| config[name] = value);
        assert!(sandbox.run("quantize m Q8_0").contains(&format!("sets {name}")), "{name}");
    }
}

#[test]
fn files_as_people_save_them_and_unaligned_data_change_nothing() {
    for name in ["llama3", "gpt2"] {
        let sandbox = holding(name);
        sandbox.run("quantize m clean.gguf F32");
        for file in fs::read_dir(sandbox.path("m")).unwrap().flatten().map(|file| file.path()) {
            if file.extension().is_some_and(|extension| extension != "safetensors") {
                let text = fs::read_to_string(&file).unwrap().replace('\n', "\r\n").replace("\"no\"]", "no]");
                fs::write(&file, format!("\u{feff}{text}")).unwrap();
            }
        }
        if name == "gpt2" {
            edit_header(&sandbox, |header| header + " ");
        }
        sandbox.run("quantize m saved.gguf F32");
        assert!(sandbox.read("saved.gguf") == sandbox.read("clean.gguf"), "{name}");
    }
}

#[test]
fn without_a_sentencepiece_model_the_scores_follow_the_merges() {
    let sandbox = holding("mistral");
    fs::remove_file(sandbox.path("m/tokenizer.model")).unwrap();
    let model = json!({"byte_fallback": true, "vocab": {"a": 0, "b": 1, "<0x0A>": 2, "ab": 3, "ba": 4}, "merges": [["b", "a"], "a b"]});
    sandbox.write("m/tokenizer.json", json!({"model": model}).to_string());
    sandbox.run("quantize m out.gguf F16");
    let metadata = &sandbox.json("inspect out.gguf")["metadata"];
    assert!(metadata["tokenizer.ggml.scores"][4].as_f64() > metadata["tokenizer.ggml.scores"][3].as_f64());
    assert_eq!(metadata["tokenizer.ggml.token_type"][2], 6);
    assert_eq!(
        sandbox.open("out.gguf").metadata().get("tokenizer.ggml.add_space_prefix"),
        Some(&Value::Bool(0))
    );
}

#[test]
fn what_cannot_be_converted_rightly_is_refused_by_name() {
    let index = "model.safetensors.index.json";
    let cases = [
        (
            "qwen2",
            "config.json",
            "/architectures/0",
            json!("MambaForCausalLM"),
            "\"MambaForCausalLM\" cannot be converted; those that can are Llama",
        ),
        (
            "qwen3_fp8",
            "config.json",
            "/quantization_config/quant_method",
            json!("awq"),
            "quantized with \"awq\"",
        ),
        (
            "llama_fp8",
            "config.json",
            "/quantization_config/config_groups/group_0/weights/num_bits",
            json!(4),
            "compressed-tensors",
        ),
        (
            "qwen2",
            "config.json",
            "/rope_parameters/rope_type",
            json!("longrope"),
            "rope scaling \"longrope\"",
        ),
        (
            "qwen2",
            "config.json",
            "/num_hidden_layers",
            json!(4_000_000_000u32),
            "\"layers.1.input_layernorm.weight\" is missing",
        ),
        ("llama3", "config.json", "/num_hidden_layers", json!(1), "has no place"),
        ("qwen2", "config.json", "/num_attention_heads", json!(0), "num_attention_heads is 0"),
        (
            "qwen2",
            "config.json",
            "/intermediate_size",
            json!(64),
            "shape [32, 32], but config.json makes it [64, 32]",
        ),
        ("qwen2", "config.json", "/vocab_size", json!(4_000_000_000u32), "over the limit"),
        ("qwen2", "config.json", "/vocab_size", json!(300), "token number 300"),
        ("qwen2", "config.json", "/tie_word_embeddings", json!(false), "\"lm_head.weight\" is missing"),
        ("mixtral", "config.json", "/num_local_experts", json!(4), "config.json makes it [4, 32]"),
        (
            "qwen2",
            "tokenizer.json",
            "/pre_tokenizer/pretokenizers/0/pattern/Regex",
            json!("\\w+"),
            "pre-tokenizer is none of",
        ),
        ("qwen2", "tokenizer.json", "/normalizer/type", json!("Lowercase"), "no normalizer like"),
        (
            "llama3",
            index,
            "/weight_map/lm_head.weight",
            json!("../m/model.safetensors"),
            "is outside the folder",
        ),
        ("llama3", index, "/weight_map/lm_head.weight", json!("/model.safetensors"), "is outside the folder"),
        (
            "llama3",
            index,
            "/weight_map/lm_head.weight",
            json!("absent.safetensors"),
            "has no absent.safetensors",
        ),
    ];
    for (name, file, place, value, message) in cases {
        let sandbox = holding(name);
        edit(&sandbox, &format!("m/{file}"), |json| *json.pointer_mut(place).unwrap() = value);
        sandbox.refuses("quantize m out.gguf Q8_0", &[message]);
    }
}

#[test]
fn damaged_and_missing_files_are_named() {
    let weights = fs::read(fixture("mistral/model.safetensors")).unwrap();
    let cases: [(&str, &[u8], &str); 6] = [
        ("model.safetensors", &weights[..weights.len() - 1], "truncated"),
        ("model.safetensors", &[0xff; 100], "over the limit"),
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("model.safetensors", b"\x02\0\0\0\0\0\0\0[]", "bad safetensors header"),
        ("tokenizer.model", b"text", "not a SentencePiece model"),
        ("config.json", b"{\"a\": }", "line 1 column 7"),
    ];
    for (file, bytes, message) in cases {
        let sandbox = holding("mistral");
        sandbox.write(&format!("m/{file}"), bytes);
        sandbox.refuses("quantize m out.gguf Q8_0", &[file, message]);
        fs::remove_file(sandbox.path("m").join(file)).unwrap();
        sandbox.refuses("quantize m out.gguf Q8_0", &[file, "the folder has no"]);
    }
    let sandbox = holding("mistral");
    sandbox.refuses("quantize m/model.safetensors out.gguf Q8_0", &["give the folder"]);
    sandbox.refuses("quantize m m/config.json Q8_0", &["same file"]);
}
