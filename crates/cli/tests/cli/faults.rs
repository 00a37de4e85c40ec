//! Models and importance matrices on which other tools have gone wrong.

use blockquant::{Encoder, Format};
use blockquant_gguf::{Array, Kind, TensorType, Value};

use crate::models::Model;
use crate::sandbox::Sandbox;

const UP: &str = "blk.0.ffn_up.weight";

/// A sandbox with the model as `in.gguf` and an imatrix for it as `i.gguf`.
pub fn holding(model: &Model) -> Sandbox {
    let sandbox = Sandbox::new();
    model.save(&sandbox.path("in.gguf"));
    model.imatrix().save(&sandbox.path("i.gguf"));
    sandbox
}

#[test]
fn a_nan_or_infinity_in_the_weights_is_located_whether_encoded_or_copied() {
    for bad in [f32::NAN, f32::NEG_INFINITY] {
        let mut model = Model::single(&[256, 3000], Format::F32);
        model.tensors[0].1[2500 * 256 + 77] = bad;
        model.tensors[0].1[2999 * 256] = bad;
        let sandbox = holding(&model);
        sandbox.write("out.gguf", "an older output");
        for preset in ["Q4_K_M", "Q4_0 7 --imatrix i.gguf", "F16", "COPY"] {
            sandbox.refuses(&format!("quantize in.gguf out.gguf {preset}"), &[UP, "row 2500, column 77"]);
        }
    }
}

#[test]
fn a_bad_value_in_the_imatrix_is_located() {
    let model = Model::single(&[256, 1, 3], Format::F32);
    let sandbox = holding(&model);
    for bad in [f32::NAN, f32::INFINITY, -1.0] {
        let mut imatrix = model.imatrix();
        imatrix.tensors[0].1[256 + 9] = bad;
        imatrix.save(&sandbox.path("i.gguf"));
        sandbox.refuses("quantize --imatrix i.gguf in.gguf Q4_K", &[UP, "column 9 of matrix 1"]);
    }
}

#[test]
fn overflow_is_located() {
    for (value, preset) in [(1e5, "F16"), (6e5, "Q4_0")] {
        let mut model = Model::single(&[256, 2], Format::BF16);
        model.tensors[0].1[300] = value;
        holding(&model)
            .refuses(&format!("quantize in.gguf {preset}"), &[UP, "row 1, column 44", "overflows", preset]);
    }
}

#[test]
fn each_expert_has_its_own_importance_and_an_unused_one_is_even() {
    let model = Model::single(&[256, 1, 3], Format::F32);
    let sandbox = holding(&model);
    sandbox.run("quantize --imatrix i.gguf in.gguf out.gguf Q4_K");
    let (values, sums) = (&model.tensors[0].1, &model.imatrix().tensors[0].1);
    let importance =
        [sums[..256].iter().map(|sum| sum / 100.0).collect(), sums[256..512].to_vec(), vec![1.0; 256]];
    let mut expected = [0; 3 * 144];
    for ((row, columns), out) in values.chunks(256).zip(importance).zip(expected.chunks_mut(144)) {
        Encoder::new(Format::Q4_K).importance(&columns).unwrap().encode(row, out).unwrap();
    }
    assert_eq!(sandbox.tensor("out.gguf", UP).1, expected);
}

#[test]
fn an_imatrix_that_does_not_fit_is_refused_before_any_work() {
    let sandbox = holding(&Model::single(&[256, 2, 2], Format::F32));
    let refuses = |imatrix: Model, words: &[&str]| {
        imatrix.save(&sandbox.path("i.gguf"));
        sandbox.refuses("quantize --dry-run --imatrix i.gguf in.gguf Q4_K", words);
    };
    refuses(Model::single(&[768, 2], Format::F32).imatrix(), &[UP, "[256, 2, 2]", "[768]"]);
    refuses(Model::single(&[128, 2, 4], Format::F32).imatrix(), &[UP, "[256, 2, 2]", "[128, 4]"]);
    refuses(
        Model::empty("mamba", 1).in_each_layer(&["ssm_in"], &[512, 2]).imatrix(),
        &["another model", "ssm_in", "[512]"],
    );
    let deeper = Model::empty("llama", 2).in_each_layer(&["ffn_up"], &[256, 2, 2]);
    refuses(deeper.imatrix(), &["another model", "blk.1.ffn_up.weight"]);
    refuses(Model::llama(1), &["not an imatrix"]);
    refuses(Model::default().with("w.in_sum2", &[256], Format::F32), &["\"w\"", ".counts"]);
    refuses(
        Model::default().with("w.in_sum2", &[256], Format::F16).with("w.counts", &[1], Format::F32),
        &["F16"],
    );
    refuses(
        Model::default().with("w.in_sum2", &[256], Format::F32).with("w.counts", &[0], Format::F32),
        &["do not fit"],
    );

    let legacy = Model::llama(1).legacy_imatrix(false);
    for (bytes, cause) in
        [(&legacy[..legacy.len() - 1], "truncated"), (b"Some calibration text", "not an imatrix")]
    {
        sandbox.write("i.dat", bytes);
        sandbox.refuses("quantize --imatrix i.dat in.gguf Q4_K", &["i.dat", cause]);
    }
}

#[test]
fn only_a_row_with_importance_has_a_length_limit() {
    let sandbox = holding(&Model::single(&[blockquant_model::MAX_WEIGHTED_ROW + 32, 2], Format::BF16));
    sandbox.refuses("quantize --imatrix i.gguf in.gguf Q4_0", &[UP, "over the limit"]);
    sandbox.run("quantize in.gguf Q4_0");
}

#[test]
fn q2_k_s_needs_an_entry_for_every_tensor() {
    let sandbox = holding(&Model::llama(1));
    sandbox.refuses("quantize in.gguf Q2_K_S", &["Q2_K_S", "imatrix"]);
    sandbox.refuses("quantize --imatrix i.gguf --exclude-weights ffn_up in.gguf Q2_K_S", &[UP]);
    assert!(sandbox.run("quantize --dry-run in.gguf Q2_K_S").contains("needs an imatrix"));
    assert!(sandbox.json("quantize --dry-run in.gguf Q2_K_S")["obstacle"].is_string());
}

#[test]
fn odd_rows_fall_back_and_the_summary_says_so() {
    let sandbox =
        holding(&Model::single(&[288, 7], Format::F32).with("blk.0.attn_q.weight", &[14, 16], Format::F32));
    for choice in ["Q4_K_S", "Q8_0 --tensor-type blk=q4_k"] {
        let summary = sandbox.run(&format!("quantize in.gguf out.gguf {choice}"));
        for part in
            ["(90.0% of the weights) fell back from Q4_K to Q5_0", "from Q4_K to F16", "6.55 bits per weight"]
        {
            assert!(summary.contains(part), "{summary}");
        }
        assert_eq!(sandbox.tensor("out.gguf", UP).0, "Q5_0");
    }
    let sandbox = holding(&Model::transformer("llama", 1, 288));
    sandbox
        .refuses("quantize --token-embedding-type q4_k in.gguf Q8_0", &["token_embd.weight", "288", "256"]);
}

#[test]
fn an_override_to_the_base_type_wins_and_one_that_matches_nothing_is_refused() {
    let sandbox = holding(&Model::llama(1));
    for (flags, expected) in [("", "Q6_K"), ("--tensor-type attn_v=q4_k", "Q4_K")] {
        sandbox.run(&format!("quantize {flags} in.gguf out.gguf Q4_K_M"));
        assert_eq!(sandbox.tensor("out.gguf", "blk.0.attn_v.weight").0, expected);
    }
    sandbox.refuses("quantize --tensor-type atn_v=q4_k in.gguf Q4_K_M", &["atn_v", "matches no tensor"]);
}

#[test]
fn merged_shards_equal_the_whole_model_without_split_keys() {
    let model = Model::llama(2);
    let sandbox = holding(&model);
    model.save_shards(&sandbox.path("in"), 2);
    sandbox.run("quantize in-00001-of-00002.gguf merged.gguf Q4_0");
    sandbox.run("quantize in.gguf whole.gguf Q4_0");
    assert!(sandbox.open("merged.gguf").metadata().iter().all(|(key, _)| !key.starts_with(b"split.")));
    assert!(sandbox.read("merged.gguf") == sandbox.read("whole.gguf"));
}

#[test]
fn broken_inputs_are_named() {
    let sandbox = holding(&Model::llama(2));
    Model::llama(2).save_shards(&sandbox.path("m"), 3);
    Model::llama(3).save_shards(&sandbox.path("other"), 3);
    let refuses =
        |input: &str, words: &[&str]| sandbox.refuses(&format!("quantize {input} out.gguf Q4_0"), words);
    let (first, last) = ("m-00001-of-00003.gguf", "m-00003-of-00003.gguf");

    refuses(last, &["shard 3 of 3", "first"]);
    sandbox.write("renamed.gguf", sandbox.read(first));
    refuses("renamed.gguf", &["-00001-of-00003.gguf"]);
    sandbox.write(last, sandbox.read("other-00003-of-00003.gguf"));
    refuses(first, &["do not belong together"]);
    std::fs::remove_file(sandbox.path(last)).unwrap();
    refuses(first, &[last, "missing"]);

    sandbox.write("cut.gguf", &sandbox.read("in.gguf")[..5000]);
    refuses("cut.gguf", &["cut.gguf", "truncated"]);
    sandbox.write("lfs.gguf", "version https://git-lfs.github.com/spec/v1\n");
    refuses("lfs.gguf", &["Git LFS"]);
    sandbox.write("big.gguf", include_bytes!("../../../gguf/tests/fixtures/big.gguf"));
    refuses("big.gguf", &["big-endian"]);
    refuses("absent.gguf", &["absent.gguf"]);
    refuses(".", &["no config.json"]);
}

#[test]
fn other_alignments_are_honoured() {
    let mut model = Model::transformer("llama", 1, 32);
    let sandbox = holding(&model);
    sandbox.run("quantize in.gguf expected.gguf Q4_0");
    for alignment in [16, 64] {
        model.metadata.set("general.alignment", Value::U32(alignment));
        model.save(&sandbox.path("in.gguf"));
        sandbox.run("quantize in.gguf out.gguf Q4_0");
        let output = sandbox.open("out.gguf");
        assert_eq!(output.metadata().alignment().unwrap(), u64::from(alignment));
        assert!(output.extents().iter().all(|extent| extent.start % u64::from(alignment) == 0));
        assert_eq!(sandbox.tensor("out.gguf", UP), sandbox.tensor("expected.gguf", UP));
    }
    for alignment in [0, 24] {
        sandbox.refuses(
            &format!("quantize --override-kv general.alignment=int:{alignment} in.gguf Q4_0"),
            &["alignment"],
        );
    }
}

#[test]
fn strings_survive_byte_for_byte() {
    let strings = [&b"\x80"[..], b"\0", b"a\0"].map(|bytes| Value::String(bytes.into()));
    let tokens = Value::Array(Array::new(Kind::String, strings.clone()).unwrap());
    let mut model = Model::llama(1);
    model.metadata.set("tokenizer.ggml.tokens", tokens.clone());
    model.metadata.set("general.name", strings[2].clone());
    let sandbox = holding(&model);
    sandbox.run("quantize in.gguf out.gguf Q4_0");
    assert_eq!(sandbox.open("out.gguf").metadata().get("tokenizer.ggml.tokens"), Some(&tokens));
    assert_eq!(sandbox.open("out.gguf").metadata().get("general.name"), Some(&strings[2]));
}

#[test]
fn an_unknown_type_is_listed_by_inspect_and_named_by_quantize() {
    let sandbox =
        holding(&Model::single(&[256, 2], Format::BF16).with("blk.0.attn_q.weight", &[256, 2], Format::F32));
    let mut bytes = sandbox.read("in.gguf");
    let name = bytes.windows(UP.len()).position(|window| window == UP.as_bytes()).unwrap();
    bytes[name + UP.len() + 4 + 2 * 8] = 99;
    sandbox.write("in.gguf", bytes);
    let listing = sandbox.run("inspect in.gguf");
    assert!(listing.contains("unknown type 99") && listing.contains("blk.0.attn_q.weight"), "{listing}");
    sandbox.refuses("quantize in.gguf Q4_0", &[UP, "type 99"]);
    sandbox.refuses("quantize in.gguf COPY", &[UP, "type 99"]);
}

#[test]
fn a_type_without_kernels_is_copied_but_not_converted() {
    let mut model = Model::single(&[256, 2], Format::F32);
    model.tensors[0].0.kind = TensorType(28);
    let sandbox = holding(&model);
    sandbox.run("quantize in.gguf out.gguf COPY");
    assert_eq!(sandbox.tensor("out.gguf", UP), ("F64".into(), vec![7; 2 * 256 * 8]));
    sandbox.refuses("quantize --allow-requantize in.gguf Q4_0", &[UP, "F64"]);
    holding(&Model::single(&[256, 2], Format::Q8_0))
        .refuses("quantize in.gguf Q4_0", &[UP, "Q8_0", "--allow-requantize"]);
}

#[test]
fn the_bytes_do_not_depend_on_threads_buffers_or_instruction_set() {
    let sandbox = holding(&Model::llama(2).with("blk.0.ffn_up_exps.weight", &[768, 45, 3], Format::BF16));
    for preset in ["Q4_K_M", "Q5_0"] {
        sandbox.run(&format!("quantize --imatrix i.gguf in.gguf expected.gguf {preset} 1"));
        for isa in ["avx512vnni", "avx2", "portable"] {
            let arguments =
                format!("quantize --imatrix i.gguf --max-buffer-size 1 in.gguf out.gguf {preset} 7");
            assert!(
                sandbox.command(&arguments).env("BLOCKQUANT_ISA", isa).output().unwrap().status.success()
            );
            assert!(sandbox.read("out.gguf") == sandbox.read("expected.gguf"), "{preset} on {isa}");
        }
    }
}

#[test]
fn empty_tensors_and_models_pass_through() {
    let sandbox =
        holding(&Model::single(&[256, 0], Format::F32).with("blk.0.attn_q.weight", &[0, 2], Format::F32));
    sandbox.run("quantize in.gguf out.gguf Q4_K");
    assert_eq!(sandbox.tensor("out.gguf", UP), ("Q4_K".into(), vec![]));
    assert_eq!(holding(&Model::empty("llama", 1)).json("quantize in.gguf Q4_K")["weights"], 0);
}

#[test]
fn a_lattice_format_is_refused_before_any_work_without_its_imatrix_or_with_ggmls_search() {
    let model = Model::llama(2).with("output.weight", &[256, 3], Format::F16);
    let sandbox = holding(&model);
    model.imatrix().save(&sandbox.path("i.gguf"));
    sandbox.refuses("quantize in.gguf IQ2_M", &["IQ2_M", "needs an imatrix", "blk.0"]);
    sandbox.refuses("quantize --tensor-type ffn_up=iq1_m in.gguf Q4_0", &["needs an imatrix", UP]);
    sandbox.refuses(
        "quantize --imatrix i.gguf --token-embedding-type iq2_xs in.gguf Q4_0",
        &["needs an imatrix", "token_embd"],
    );
    sandbox.refuses(
        "quantize --imatrix i.gguf --output-tensor-type iq1_s in.gguf Q4_0",
        &["needs an imatrix", "output.weight"],
    );
    sandbox.refuses("quantize --search ggml --dry-run in.gguf IQ3_M", &["IQ3_S has no ggml search"]);
    sandbox.refuses("dequantize --type f8_e4m3 in.gguf out.gguf", &["f32, f16 or bf16"]);
}
