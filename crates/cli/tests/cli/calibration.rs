//! Running models on text. `tests/checkpoints/forward.py` recorded what transformers and llama-imatrix find.

use std::fs;

use blockquant::{Encoder, Format};
use blockquant_calibrate::{Text, logits};
use safetensors::{Dtype, SafeTensors};
use serde_json::Value as Json;

use crate::checkpoints::{edit, fixture, holding};
use crate::inputs::Random;
use crate::sandbox::Sandbox;

fn recorded() -> Json {
    serde_json::from_slice(&fs::read(fixture("forward.json")).unwrap()).unwrap()
}

/// A checkpoint as `forward.py` changes it, in `m`, and its text in `text`.
fn sharpened(name: &str) -> Sandbox {
    let sandbox = holding(name);
    let files = fs::read_dir(sandbox.path("m")).unwrap().map(|file| file.unwrap().path());
    for file in files.filter(|file| file.extension().is_some_and(|extension| extension == "safetensors")) {
        let mut bytes = fs::read(&file).unwrap();
        let (header, described) = SafeTensors::read_metadata(&bytes).unwrap();
        for tensor in described.tensors().values() {
            let format = match tensor.dtype {
                Dtype::BF16 => Format::BF16,
                Dtype::F16 => Format::F16,
                _ => Format::F32,
            };
            let data = &mut bytes[8 + header..][tensor.data_offsets.0..tensor.data_offsets.1];
            let mut values = vec![0.0; tensor.shape.iter().product()];
            format.decode(data, &mut values).unwrap();
            values.iter_mut().for_each(|value| *value *= 4.0);
            Encoder::new(format).encode(&values, data).unwrap();
        }
        fs::write(file, bytes).unwrap();
    }
    sandbox.write("text", recorded()["text"].as_str().unwrap());
    sandbox
}

/// Also writes `words`, a longer text, and `others`, one of the same kind.
fn with_words(name: &str) -> Sandbox {
    let (sandbox, mut random) = (sharpened(name), Random(7));
    let words =
        ["weights", "share", "a", "scale,", "and", "the", "blocks", "of", "32", "or", "256.", "Blöcke\n"];
    for file in ["words", "others"] {
        sandbox.write(file, Vec::from_iter((0..600).map(|_| words[random.below(words.len())])).join(" "));
    }
    sandbox
}

fn numbers(list: &Json) -> Vec<f32> {
    serde_json::from_value(list.clone()).unwrap()
}

#[test]
fn tokens_and_predictions_are_those_of_transformers() {
    for case in recorded()["cases"].as_array().unwrap() {
        let (name, expected) = (case["name"].as_str().unwrap(), numbers(&case["predicted"]));
        let sandbox = sharpened(name);
        edit(&sandbox, "m/config.json", |config| {
            config.as_object_mut().unwrap().extend(case["config"].as_object().unwrap().clone())
        });
        sandbox.run("quantize m m.gguf F32");
        let mut text = Text::new(sandbox.path("text"));
        (text.context, text.exact) = (case["tokens"].as_array().unwrap().len(), true);
        for model in ["m", "m.gguf"] {
            let (tokens, found) = logits(&sandbox.path(model), &text).unwrap();
            assert_eq!(Json::from(tokens), case["tokens"], "{name}");
            let misses =
                found.iter().step_by(101).zip(&expected).map(|(found, expected)| (found - expected).abs());
            assert_eq!(misses.len(), expected.len());
            // Converting adds 1 to the norms of Gemma, and rounds that to the checkpoint's F16.
            let allowed = if name == "gemma3" { 5e-3 } else { 2e-4 };
            assert!(misses.clone().all(|miss| miss < allowed), "{name}: {:?}", Vec::from_iter(misses));
        }
    }
}

#[test]
fn an_imatrix_is_llama_imatrixs() {
    for case in recorded()["cases"].as_array().unwrap() {
        let expected = case["imatrix"].as_object().unwrap();
        if expected.is_empty() {
            continue;
        }
        let sandbox = sharpened(case["name"].as_str().unwrap());
        sandbox.run("calibrate m --text text -o i.gguf --ctx 32 --chunks 3 --activations f32");
        assert_eq!(sandbox.open("i.gguf").tensors().len(), expected.len());
        for (name, expected) in expected {
            let bytes = sandbox.tensor("i.gguf", name).1;
            let found = bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
            for (found, expected) in found.step_by(13).zip(numbers(expected)) {
                assert!((found - expected).abs() <= 2e-3 * expected, "{name}: {found}, not {expected}");
            }
        }
        sandbox.run("quantize m out.gguf Q4_0 --imatrix i.gguf");
    }
}

#[test]
fn a_text_gives_the_same_however_it_was_saved() {
    let sandbox = with_words("llama3");
    let text = String::from_utf8(sandbox.read("words")).unwrap();
    sandbox.write("saved", format!("\u{feff}{}\r\n", text.replace('\n', "\r\n")));
    assert_eq!(
        sandbox.json("eval m --text words -c 64 -t 1"),
        sandbox.json("eval m --text saved -c 64 -t 3")
    );
}

#[test]
fn what_cannot_be_run_is_refused() {
    let sandbox = with_words("llama3");
    sandbox.write("utf16", [0xff, 0xfe, b'a', 0]);
    sandbox.run("quantize m other.gguf F32 --override-kv general.architecture=str:mamba");
    sandbox.run(&format!("quantize {} gpt2.gguf F32", fixture("gpt2").display()));
    sandbox.refuses("calibrate m --text text -o i.gguf", &["text has", "one chunk needs 512"]);
    sandbox.refuses("calibrate m --text utf16 -o i.gguf", &["utf16", "UTF-8"]);
    sandbox.refuses("calibrate m --text words -o words", &["words"]);
    sandbox.refuses("calibrate other.gguf --text words -o i.gguf", &["mamba", "llama"]);
    sandbox.refuses("eval m gpt2.gguf --text words --ctx 16", &["gpt2.gguf", "another vocabulary"]);
    sandbox.refuses("eval gpt2.gguf --text words", &["4 to 16 tokens"]);
    sandbox.refuses("quantize m o.gguf Q4_0 --calibrate text", &["one chunk needs 512"]);
    sandbox.refuses("quantize m o.gguf Q4_0 --save-tensor-types ./o.gguf", &["names the output"]);
    sandbox.refuses("quantize m o.gguf F16 --calibrate words", &["not quantized"]);
    sandbox.refuses("quantize m o.gguf Q4_0 --target-size 1000", &["1000 bytes", "the smallest has"]);
}

#[test]
fn error_feedback_lowers_the_divergence_and_is_repeatable() {
    for name in ["llama3", "mixtral"] {
        let sandbox = with_words(name);
        sandbox.run("calibrate m --text words -o i.gguf --ctx 64 --process-output");
        let plain = sandbox.json("quantize m plain.gguf Q4_0 --pure --imatrix i.gguf");
        let report = sandbox.json("quantize m fed.gguf Q4_0 1 --pure --calibrate words --ctx 64");
        assert_eq!(report["types"].as_array().unwrap(), plain["types"].as_array().unwrap());
        assert!(report["with_feedback"].as_u64().unwrap() >= 7);
        sandbox.run("quantize m again.gguf Q4_0 3 --pure --calibrate words --ctx 64");
        assert!(sandbox.read("fed.gguf") == sandbox.read("again.gguf"));
        assert!(!sandbox.names().iter().any(|name| name.starts_with('.')));

        let found = sandbox.json("eval m plain.gguf fed.gguf m --text others --ctx 64 --html page.html");
        let [plain, fed, same] =
            [1, 2, 3].map(|model| found["models"][model]["divergence"]["mean"].as_f64().unwrap());
        assert!(same == 0.0 && 0.0 < fed && fed < 0.9 * plain, "{name}: {fed} against {plain}");
        assert_eq!(String::from_utf8(sandbox.read("page.html")).unwrap().matches("<circle").count(), 2);
    }
}

#[test]
fn a_target_size_is_nearly_filled_and_its_choice_can_be_repeated() {
    let sandbox = with_words("llama3");
    let [low, high] = ["Q4_0", "Q8_0"].map(|kind| {
        sandbox.json(&format!("quantize m o.gguf {kind} --pure --dry-run"))["output_bytes"].as_u64().unwrap()
    });
    let bits =
        sandbox.json("quantize m o.gguf Q4_0 --target-size 6.5bpw")["bits_per_weight"].as_f64().unwrap();
    assert!((6.44..=6.5).contains(&bits), "{bits}");
    let wanted = (low + high) / 2;
    for flags in ["", "--calibrate words --ctx 64"] {
        let rules = "--tensor-type blk.1.attn_v=q4_1 --save-tensor-types types";
        sandbox.run(&format!("quantize m o.gguf Q4_0 --target-size {wanted} {rules} {flags}"));
        let size = sandbox.read("o.gguf").len() as u64;
        assert!((wanted * 99 / 100..=wanted).contains(&size), "{size} of {wanted}");
        assert_eq!(sandbox.tensor("o.gguf", "blk.1.attn_v.weight").0, "Q4_1");
        sandbox.run("quantize m again.gguf Q4_0 --tensor-type-file types");
        assert_eq!(sandbox.open("again.gguf").tensors(), sandbox.open("o.gguf").tensors());
    }
}
