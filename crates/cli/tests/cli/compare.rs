//! The errors between two models, and their page.

use blockquant::Format;

use crate::dequantize::floats;
use crate::faults::holding;
use crate::inputs::error;
use crate::models::Model;

#[test]
fn the_errors_are_those_of_the_decoded_values_worst_first() {
    let sandbox = holding(&Model::llama(2).with("blk.1.ffn_gate_exps.weight", &[256, 600, 2], Format::F32));
    sandbox.run("quantize in.gguf q.gguf Q3_K_M");
    let found = sandbox.json("compare in.gguf q.gguf --imatrix i.gguf");
    let (mut last, imatrix) =
        (f64::INFINITY, blockquant_gguf::Imatrix::open(sandbox.path("i.gguf")).unwrap());
    for tensor in found["tensors"].as_array().unwrap() {
        let name = tensor["name"].as_str().unwrap();
        let [base, other] = ["in.gguf", "q.gguf"].map(|file| floats(&sandbox, file, name));
        let relative =
            |weights| (error(&base, &other, weights) / error(&base, &vec![0.0; base.len()], weights)).sqrt();
        let weights = imatrix.entries.get(name.as_bytes()).map(|entry| {
            let mut columns = vec![0.0; entry.elements() as usize];
            imatrix.read(entry, 0, &mut columns).unwrap();
            let matrices = columns.chunks(entry.shape[0] as usize);
            Vec::from_iter(matrices.flat_map(|matrix| matrix.repeat(base.len() / columns.len())))
        });
        let largest = base.iter().zip(&other).map(|(a, b)| f64::from((a - b).abs())).fold(0.0, f64::max);
        let expected =
            [Some(relative(None)), Some(largest), weights.as_deref().map(|weights| relative(Some(weights)))];
        for (field, expected) in ["relative_rmse", "max_error", "weighted_error"].into_iter().zip(expected) {
            assert!(
                (tensor[field].as_f64().unwrap_or(-1.0) - expected.unwrap_or(-1.0)).abs() < 1e-6,
                "{name}: {field}"
            );
        }
        let headline = tensor["weighted_error"].as_f64().or(tensor["relative_rmse"].as_f64()).unwrap();
        assert!(headline <= std::mem::replace(&mut last, headline));
    }
    assert_eq!(found["tensors"].as_array().unwrap().len(), sandbox.open("in.gguf").tensors().len());
}

#[test]
fn a_folder_can_be_the_base() {
    let sandbox = crate::checkpoints::holding("mixtral");
    sandbox.run("quantize m q.gguf F32");
    assert_eq!(sandbox.json("compare m q.gguf")["overall"]["max_error"], 0.0);
}

#[test]
fn models_that_differ_in_their_tensors_are_told_apart() {
    let sandbox = holding(&Model::llama(2));
    sandbox.run("quantize --prune-layers 1 in.gguf short.gguf COPY");
    assert!(sandbox.run("compare in.gguf short.gguf").contains("only in the base, such as \"blk.1."));
    Model::single(&[32, 2], Format::F32).save(&sandbox.path("small.gguf"));
    sandbox.refuses("compare in.gguf small.gguf", &["blk.0.ffn_up.weight", "[32, 2] in the other"]);
    Model::empty("llama", 1).save(&sandbox.path("none.gguf"));
    sandbox.refuses("compare in.gguf none.gguf", &["share no tensor"]);
    sandbox.refuses("compare in.gguf short.gguf --html short.gguf", &["same file"]);
}

#[test]
fn the_page_has_a_cell_for_each_layer_and_keeps_names_as_text() {
    let sandbox = holding(&Model::llama(3).with("blk.0.\"><script>\u{1b}.weight", &[32, 2], Format::F32));
    sandbox.run("quantize in.gguf <b>.gguf Q4_0");
    assert!(!sandbox.run("compare in.gguf <b>.gguf --html page.html").contains('\u{1b}'));
    let page = String::from_utf8(sandbox.read("page.html")).unwrap();
    assert!(["<script", "<b>", "\u{1b}", "://"].iter().all(|text| !page.contains(text)));
    assert!((0..3).all(|layer| page.contains(&format!("title=\"blk.{layer}.ffn_up.weight, Q4_0: "))));
}
