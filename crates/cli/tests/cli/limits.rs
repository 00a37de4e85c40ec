//! Inputs at and beyond the stated limits, and unusual names.

use std::fs::{self, File};

use blockquant::Format;
use blockquant_gguf::{Array, Kind, MAX_HEADER_BYTES, Metadata, Tensor, Value, file_size, header_bytes};

use crate::checkpoints;
use crate::faults::holding;
use crate::models::Model;

#[test]
#[cfg_attr(not(unix), ignore = "needs sparse files")]
fn an_imatrix_that_claims_too_much_is_refused_unread() {
    let sandbox = holding(&Model::llama(1));
    for (sums, counts, words) in [
        (1 << 32, 1, "number of values"),
        (1 << 23, 1 << 23, "number of matrices"),
        (1 << 31, 1, "does not fit"),
    ] {
        let tensors = [("in_sum2", sums), ("counts", counts)]
            .map(|(name, len)| Tensor::new(format!("blk.0.attn_q.weight.{name}"), &[len], Format::F32));
        // Outside the sandbox, whose files are all compared.
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, header_bytes(&Metadata::default(), &tensors).unwrap()).unwrap();
        file.as_file().set_len(file_size(&Metadata::default(), &tensors).unwrap()).unwrap();
        let output = sandbox.command("quantize in.gguf Q4_0 --imatrix").arg(file.path()).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains(words), "{output:?}");
    }
}

#[test]
fn an_override_file_has_limits() {
    let (sandbox, run) = (holding(&Model::llama(1)), "quantize in.gguf Q4_0 --tensor-type-file types");
    File::create(sandbox.path("types")).unwrap().set_len((64 << 20) + 1).unwrap();
    sandbox.refuses(run, &["types", "over the limit"]);
    sandbox.write("types", "a=f16\n".repeat(10_001));
    sandbox.refuses(run, &["line 10001", "10000"]);
    sandbox.write("types", "(a{999}){999}=f16");
    sandbox.refuses(run, &["line 1", "bad override"]);
}

#[test]
fn whole_names_and_patterns_apply_in_their_order() {
    let sandbox = holding(&Model::llama(1));
    let name = |part| format!(r"^blk\.0\.{part}\.weight$");
    let types = format!("attn_q=q5_0 {}=q8_0 {}=q4_1 attn=q5_1 {1}=f16", name("attn_q"), name("attn_k"));
    sandbox.write("types", types);
    sandbox.run("quantize in.gguf out.gguf Q4_0 --tensor-type-file types");
    let kinds =
        ["q", "k", "v"].map(|part| sandbox.tensor("out.gguf", &format!("blk.0.attn_{part}.weight")).0);
    assert_eq!(kinds, ["Q5_0", "Q4_1", "Q5_1"]);
    sandbox.refuses(
        &format!("quantize in.gguf Q4_0 --tensor-type {}=f16", name("attn")),
        &["matches no tensor"],
    );
}

#[test]
fn paths_may_have_spaces_and_other_scripts() {
    let (sandbox, folder) = (holding(&Model::llama(1)), "мои модели 模型");
    fs::create_dir(sandbox.path(folder)).unwrap();
    let [input, output, shard] =
        ["ü n.gguf", "نموذج 1.gguf", "نموذج 1-00001-of-00001.gguf"].map(|name| format!("{folder}/{name}"));
    fs::rename(sandbox.path("in.gguf"), sandbox.path(&input)).unwrap();
    for (command, paths) in
        [("quantize --shard 1/1", &[&input, &output, "Q8_0"][..]), ("compare", &[&input, &shard])]
    {
        assert!(sandbox.command(command).args(paths).output().unwrap().status.success(), "{command}");
    }
}

#[test]
fn json_has_no_control_characters() {
    let (mut model, text) = (Model::llama(1), "\u{1b}[2J\u{9b}2J\u{7f}");
    model.metadata.set("name", text.into());
    let printed = holding(&model).run("inspect in.gguf --json");
    assert!(!printed.contains(|letter: char| letter.is_control() && letter != '\n'));
    assert_eq!(serde_json::from_str::<serde_json::Value>(&printed).unwrap()["metadata"]["name"], text);
}

#[test]
fn a_checkpoint_with_too_many_values_is_refused() {
    let many = |count: usize| format!("[{}0]", "0,".repeat(count));
    for (file, field, count) in [("config.json", "a", 1 << 21), ("tokenizer.json", "normalizer", 1 << 18)] {
        let (sandbox, file) = (checkpoints::holding("llama3"), format!("m/{file}"));
        checkpoints::edit(&sandbox, &file, |json| json[field] = "MANY".into());
        sandbox
            .write(&file, String::from_utf8(sandbox.read(&file)).unwrap().replace("\"MANY\"", &many(count)));
        sandbox.refuses("quantize m out.gguf F16", &["number of JSON values"]);
    }
}

#[test]
fn a_checkpoints_names_experts_and_templates_have_limits() {
    let run = "quantize m out.gguf F16";
    let sandbox = checkpoints::holding("mistral");
    checkpoints::edit_header(&sandbox, |header| header.replace("model.norm.weight", &"n".repeat(257)));
    sandbox.refuses(run, &["length of a tensor's name", "256"]);

    let sandbox = checkpoints::holding("mixtral");
    checkpoints::edit(&sandbox, "m/config.json", |json| json["num_local_experts"] = (1 << 20).into());
    sandbox.refuses(run, &["524288", "experts"]);

    let sandbox = checkpoints::holding("qwen2");
    let template = |number: usize| format!("m/additional_chat_templates/{number}.jinja");
    (0..1024).for_each(|number| sandbox.write(&template(number), "a"));
    sandbox.refuses(run, &["number of chat templates", "1024"]);
    (0..3)
        .for_each(|number| File::create(sandbox.path(&template(number))).unwrap().set_len(30 << 20).unwrap());
    sandbox.refuses(run, &["size of the chat templates"]);
}

#[test]
fn a_huge_model_card_is_left_out_with_a_note() {
    let sandbox = checkpoints::holding("llama3");
    sandbox.write("m/README.md", format!("---\nlicense: mit\ntags:\n{}---\n", "- tag\n".repeat(200_000)));
    assert!(sandbox.run("quantize m out.gguf F16").contains("over the limit"));
    assert!(sandbox.open("out.gguf").metadata().get("general.license").is_none());
}

#[test]
fn a_header_that_could_not_be_read_is_not_written() {
    let mut metadata = Metadata::default();
    metadata.set("text", "a".repeat(MAX_HEADER_BYTES as usize).as_str().into());
    assert!(file_size(&metadata, &[]).unwrap_err().to_string().contains("over the limit"));
}

#[test]
fn a_vocabulary_of_huge_or_too_many_pieces_is_refused() {
    let sandbox = checkpoints::holding("mistral");
    sandbox.run("quantize m m.gguf F32");
    let file = sandbox.open("m.gguf");
    let tensors = file.tensors().iter().map(|tensor| (tensor.clone(), Vec::new())).collect();
    let mut model = Model { metadata: file.metadata().clone(), tensors };
    sandbox.write("text", "a b");
    for (len, count, words) in
        [(20_000, 1, "pieces are too long"), (1, (1 << 20) + 1, "more than 1048576 tokens")]
    {
        let pieces = Array::new(Kind::String, vec!["a".repeat(len).as_str().into(); count]).unwrap();
        model.metadata.set("tokenizer.ggml.tokens", Value::Array(pieces));
        model.save(&sandbox.path("odd.gguf"));
        sandbox.refuses("eval odd.gguf --text text", &[words]);
    }
}

#[test]
fn a_target_size_copes_with_odd_names_and_excluded_importance() {
    let mut model = Model::llama(2);
    for (name, len) in [(&b"A-\xfe.weight"[..], 256), (b"A-\xff.weight", 7)] {
        model.tensors.push((Tensor::new(name, &[len, 4], Format::F32), vec![1.0; 4 * len as usize]));
    }
    let run =
        "quantize in.gguf out.gguf Q4_K_M --imatrix i.gguf --exclude-weights ffn_up --target-size 3.3bpw";
    let report = holding(&model).json(run);
    assert!(report["bits_per_weight"].as_f64().unwrap() <= 3.3);
}

#[test]
fn an_override_file_is_not_overwritten() {
    let sandbox = holding(&Model::llama(1));
    sandbox.write("types", "attn=q8_0");
    sandbox.refuses("quantize in.gguf types Q4_0 --tensor-type-file types", &["same file"]);
    sandbox
        .refuses("quantize in.gguf Q4_0 --tensor-type-file types --save-tensor-types types", &["same file"]);
}
