//! Arguments and reports.

use blockquant::Format;
use blockquant_gguf::Value;
use serde_json::json;

use crate::faults::holding;
use crate::models::Model;

#[test]
fn type_must_match_whole() {
    let sandbox = holding(&Model::llama(1));
    assert_eq!(sandbox.json("quantize in.gguf 7b.gguf 15 3")["preset"], "Q4_K");
    assert_eq!(sandbox.json("quantize in.gguf 7b.gguf 8")["preset"], "Q5_0");
    assert!(sandbox.path("7b.gguf").exists());
    sandbox.refuses("quantize in.gguf out.gguf 7b", &["unknown type \"7b\"", "Q4_K_M"]);
    sandbox.refuses("quantize in.gguf Q4_K_X 8", &["unknown type \"Q4_K_X\""]);
    sandbox.refuses("quantize in.gguf fp16 2", &["unknown type \"fp16\""]);
    sandbox.refuses("quantize in.gguf Q4_K_M Q8_0", &["THREADS"]);
    assert_eq!(sandbox.json("quantize in.gguf iq4_xs 8")["preset"], "IQ4_XS");
}

#[test]
fn bad_arguments_are_named() {
    let sandbox = holding(&Model::llama(2));
    for (arguments, cause) in [
        ("", "TYPE"),
        ("out.gguf Q4_0 2x", "THREADS"),
        ("out.gguf Q4_0 2 3", "too many"),
        ("Q4_0 --search slow", "quick, ggml, best"),
        ("Q4_0 --tensor-type attn_v", "REGEX=TYPE"),
        ("Q4_0 --tensor-type attn_(=q4_0", "attn_("),
        ("Q4_0 --tensor-type attn=q8_k", "activations"),
        ("Q4_0 --output-tensor-type q4_k_m", "unknown format"),
        ("Q4_0 --tensor-type-file absent.txt", "absent.txt"),
        ("Q4_0 --override-kv a=int:1x", "not a valid int"),
        ("Q4_0 --override-kv a=u32:1", "int, float, bool or str"),
        ("Q4_0 --override-kv split.count=int:2", "split"),
        ("Q4_0 --override-kv llama.block_count=str:two", "llama.block_count"),
        ("Q4_0 --prune-layers 2", "no such layer"),
        ("Q4_0 --prune-layers 0,1", "no layer"),
        ("Q4_0 --include-weights a --exclude-weights b", "together"),
        ("Q4_0 --max-buffer-size 0", "--max-buffer-size"),
    ] {
        sandbox.refuses(&format!("quantize in.gguf {arguments}"), &[cause]);
    }
    let output = sandbox.command("inspect in.gguf").env("BLOCKQUANT_ISA", "avx3").output().unwrap();
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("BLOCKQUANT_ISA"));
}

#[test]
fn flags_may_stand_anywhere() {
    let sandbox = holding(&Model::llama(1));
    sandbox.run("quantize --imatrix i.gguf --pure in.gguf first.gguf Q4_K 2");
    sandbox.run("quantize in.gguf --pure second.gguf Q4_K -1 --imatrix=i.gguf");
    assert!(sandbox.read("first.gguf") == sandbox.read("second.gguf"));
}

#[test]
fn an_override_without_effect_is_noted() {
    let sandbox = holding(&Model::llama(1));
    let notes =
        |flags: &str| sandbox.json(&format!("quantize --dry-run {flags} in.gguf Q4_0"))["notes"].clone();
    assert_eq!(notes("--tensor-type attn_v=q8_0 --output-tensor-type q8_0"), json!([]));
    assert_eq!(notes("--tensor-type norm=q8_0"), json!(["--tensor-type norm decided no tensor's type"]));
    assert_eq!(
        notes("--pure --output-tensor-type q8_0"),
        json!(["--output-tensor-type decided no tensor's type"])
    );
}

#[test]
fn integer_overrides_keep_their_value() {
    let sandbox = holding(&Model::llama(1));
    sandbox.run("quantize --override-kv a=int:-5 --override-kv b=int:5000000000 in.gguf out.gguf COPY");
    let output = sandbox.open("out.gguf");
    assert_eq!(
        ["a", "b"].map(|key| output.metadata().get(key).cloned()),
        [Some(Value::I32(-5)), Some(Value::I64(5_000_000_000))]
    );
}

#[test]
fn an_unknown_architecture_needs_pure() {
    let sandbox = holding(&Model::transformer("novel", 1, 256));
    sandbox.refuses("quantize in.gguf Q4_K_M", &["\"novel\"", "--pure"]);
    assert_eq!(sandbox.json("quantize --pure in.gguf Q4_K_M")["types"][0]["tensors"], 8);
}

#[test]
fn an_override_file_may_be_saved_in_any_way() {
    let sandbox = holding(&Model::llama(1));
    let types = |text: &str| {
        sandbox.write("types.txt", text);
        sandbox.json("quantize --dry-run --tensor-type-file types.txt in.gguf Q4_0")["tensors"].clone()
    };
    assert_eq!(types("\u{feff}ATTN_V=Q8_0\r\n\r\n\tffn_up=F16 \r\n"), types("attn_v=q8_0 ffn_up=f16"));
    sandbox.write("types.txt", "attn_v=q8_0\nffn_up=q9\n");
    sandbox.refuses("quantize --tensor-type-file types.txt in.gguf Q4_0", &["types.txt, line 2", "q9"]);
    sandbox.write("types.txt", b"\xff\xfea\0=\0");
    sandbox.refuses("quantize --tensor-type-file types.txt in.gguf Q4_0", &["types.txt", "UTF-8"]);
}

#[test]
fn a_dry_run_gives_each_rule_and_the_exact_size_and_writes_nothing() {
    let sandbox = holding(&Model::llama(8));
    let (before, arguments) = (sandbox.names(), "quantize --tensor-type ffn_up=q8_0 in.gguf out.gguf Q4_K_M");
    let listing = sandbox.run(&format!("{arguments} --dry-run"));
    for (tensor, kind, rule) in [
        ("output_norm", "F32", "not a matrix"),
        ("token_embd", "Q6_K", "output head"),
        ("blk.0.attn_v", "Q6_K", "outer or every third layer"),
        ("blk.1.attn_v", "Q4_K", "base type"),
        ("blk.1.ffn_up", "Q8_0", "--tensor-type ffn_up"),
    ] {
        assert!(
            listing
                .lines()
                .any(|line| line.starts_with(tensor) && line.contains(kind) && line.contains(rule)),
            "{listing}"
        );
    }
    let predicted = sandbox.json(&format!("{arguments} --dry-run"))["output_bytes"].clone();
    assert_eq!(sandbox.names(), before);
    sandbox.run(arguments);
    assert_eq!(predicted, sandbox.read("out.gguf").len());
}

#[test]
fn inspect_lists_metadata_tensors_and_sizes_across_shards() {
    let model = Model::single(&[256, 4], Format::Q4_K).with("bias", &[8], Format::F32);
    let sandbox = holding(&model);
    model.save_shards(&sandbox.path("m"), 2);
    for file in ["in.gguf", "m-00001-of-00002.gguf"] {
        let found = sandbox.json(&format!("inspect {file}"));
        assert_eq!(found["metadata"]["tokenizer.ggml.tokens"], json!(["a", "é"]));
        assert_eq!(found["metadata"]["llama.block_count"], 1);
        assert_eq!(found["tensors"][0]["shape"], json!([256, 4]));
        let types = json!([
            {"type": "Q4_K", "tensors": 1, "weights": 1024, "bytes": 576},
            {"type": "F32", "tensors": 1, "weights": 8, "bytes": 32},
        ]);
        assert_eq!(found["types"], types);
    }
    assert!(
        sandbox
            .run("inspect m-00002-of-00002.gguf")
            .contains("1 tensor, 8 weights, 32 B, 32.00 bits per weight")
    );
}

#[test]
fn terminal_escapes_in_a_file_stay_text() {
    let mut model = Model::llama(1).with("\x1b[2J\n.weight", &[256, 2], Format::F32);
    model.metadata.set("\x1b]0;key", "\u{9b}31m".into());
    let sandbox = holding(&model);
    for arguments in ["inspect in.gguf", "quantize --dry-run in.gguf Q4_0"] {
        let listing = sandbox.run(arguments);
        assert!(
            listing.contains(r"\u{1b}[2J\n.weight") && !listing.contains(['\x1b', '\u{9b}']),
            "{listing}"
        );
    }
}

/// The expected types are llama-quantize's.
#[test]
fn some_architectures_have_rules_of_their_own() {
    for (architecture, part, special) in [
        ("glm5-next", "attn_q_a", "Q8_0"),
        ("glm5-next", "hc_attn_fn", "BF16"),
        ("muse-spark", "ffn_latent_down", "Q8_0"),
        ("limite", "attn_gate", "BF16"),
    ] {
        for (architecture, expected) in [(architecture, special), ("llama", "Q4_K")] {
            let sandbox = holding(&Model::empty(architecture, 1).in_each_layer(&[part], &[256, 2]));
            assert_eq!(
                sandbox.json("quantize --dry-run in.gguf Q4_K_M")["tensors"][0]["type"],
                expected,
                "{architecture} {part}"
            );
        }
    }
}
