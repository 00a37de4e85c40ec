//! With `--search ggml`, whole files are byte for byte those of llama-quantize f5e6915. The IQ1, IQ2 and IQ3
//! presets have no such search, so for them the headers are, and with those every tensor's type.
//!
//! To record llama-quantize's results again:
//! `LLAMA_QUANTIZE=path/to/llama-quantize cargo test -p blockquant-cli record -- --ignored`

use std::fmt::Write;
use std::process::Command;

use blockquant::Format;
use blockquant_gguf::{Array, Kind, Value};
use blockquant_model::Preset;

use crate::inputs::hash;
use crate::models::{ATTENTION, Model};
use crate::sandbox::Sandbox;

fn grouped(model: Model) -> Model {
    model.key("attention.head_count_kv", Value::U32(2))
}

fn untied(model: Model) -> Model {
    model.with("output.weight", &[256, 3], Format::BF16)
}

fn with_experts(architecture: &str, experts: u32) -> Model {
    Model::empty(architecture, 9)
        .key("expert_count", Value::U32(experts))
        .key("expert_used_count", Value::U32(2))
        .with("token_embd.weight", &[256, 3], Format::F16)
        .in_each_layer(&ATTENTION, &[256, 2])
        .in_each_layer(&["ffn_gate_inp", "ffn_down_shexp"], &[256, 2])
        .in_each_layer(&["ffn_up_exps", "ffn_down_exps"], &[256, 1, experts.into()])
}

/// Models that are quantized with every preset.
fn models() -> Vec<(&'static str, Model)> {
    let falcon = Model::empty("falcon", 32).with("token_embd.weight", &[256, 3], Format::F32);
    let mut mamba = Model::empty("mamba", 4).key("attention.head_count", Value::U32(0));
    for key in ["ssm.conv_kernel", "ssm.inner_size", "ssm.state_size", "ssm.time_step_rank"] {
        mamba = mamba.key(key, Value::U32(4));
    }
    let mamba =
        mamba.with("blk.0.ssm_a", &[16, 4], Format::F32).with("blk.0.ssm_dt.weight", &[48, 4], Format::F32);
    let per_layer =
        Array::new(Kind::I32, (0..80).map(|layer| Value::I32(if layer == 0 { 1 } else { 8 }))).unwrap();
    vec![
        ("tied", Model::llama(17)),
        ("grouped-untied", untied(grouped(Model::llama(8)))),
        ("80-layers", Model::llama(80)),
        ("80-layers-grouped", grouped(Model::llama(80))),
        (
            "80-layers-deci",
            Model::transformer("deci", 80, 256).key("attention.head_count_kv", Value::Array(per_layer)),
        ),
        ("8-experts", untied(with_experts("llama", 8))),
        ("looped", Model::transformer("nanbeige", 8, 256).key("num_loops", Value::U32(3))),
        ("3-experts", with_experts("qwen3moe", 3)),
        (
            "falcon",
            untied(falcon.in_each_layer(&["attn_qkv", "attn_output", "ffn_up", "ffn_down"], &[256, 2])),
        ),
        ("mamba", untied(mamba.in_each_layer(&["ssm_in", "ssm_conv1d", "ssm_out"], &[256, 2]))),
        (
            "rows-of-288",
            Model::transformer("llama", 8, 288).with("blk.0.odd.weight", &[14, 2, 1], Format::F32),
        ),
    ]
}

/// Flags and forms, on the inputs that [`save_inputs_for_flags`] writes.
const FLAGS: &[&str] = &[
    "--pure in.gguf out.gguf Q4_K_M",
    "--leave-output-tensor in.gguf out.gguf q4_k",
    "--output-tensor-type q5_0 --token-embedding-type bf16 in.gguf out.gguf 17",
    "--output-tensor-type q4_K tied.gguf out.gguf Q5_K_S 3",
    "--output-tensor-type q4_K --pure tied.gguf out.gguf Q5_K_S",
    "--token-embedding-type q8_0 --tensor-type attn_q=q4_0 in.gguf out.gguf F16",
    r"--tensor-type BLK\.[01]\.(attn_v|ffn_down)=q4_k --tensor-type attn_(?!q)=f16 in.gguf out.gguf Q4_K_M",
    "--tensor-type blk.1.ffn=q8_0 --tensor-type-file types.txt --tensor-type blk=q2_k in.gguf out.gguf Q3_K_M",
    "--imatrix imatrix.gguf --prune-layers 7,0,3 in.gguf out.gguf Q4_K_M",
    "--imatrix imatrix.gguf --include-weights attn_ --include-weights blk.2 in.gguf out.gguf Q4_0",
    "--imatrix imatrix.gguf --exclude-weights ffn_down in.gguf out.gguf Q5_0",
    "--imatrix imatrix.gguf --exclude-weights blk in.gguf out.gguf Q4_0",
    "--imatrix legacy.dat in.gguf out.gguf Q4_K_S",
    "--imatrix oldest.dat --max-buffer-size 1 in.gguf out.gguf Q2_K",
    "--override-kv a=int:7 --override-kv b=float:0.1 --override-kv c=bool:true --override-kv d=str:x:y=z in.gguf out.gguf Q8_0",
    "--override-kv llama.attention.head_count_kv=int:1 --override-kv general.file_type=int:3 in.gguf out.gguf Q2_K",
    "--override-kv llama.block_count=int:32 in.gguf out.gguf Q4_K_M",
    "--allow-requantize quantized.gguf out.gguf Q4_K_S",
    "--allow-requantize quantized.gguf out.gguf F32",
    "quantized.gguf out.gguf COPY",
    "--imatrix imatrix.gguf part-00001-of-00003.gguf out.gguf Q4_K_M",
    "--keep-split --prune-layers 4 part-00001-of-00003.gguf out.gguf Q4_K_M",
    "--keep-split in.gguf out Q6_K",
    "--tensor-type attn_q=nvfp4 --tensor-type attn_k=f8_e4m3 --tensor-type ffn_up=mxfp4 in.gguf out.gguf IQ4_NL",
    "--pure in.gguf out.gguf MXFP4_MOE",
    "--allow-requantize rare.gguf out.gguf F32",
    "rare.gguf out.gguf COPY",
    "--imatrix imatrix.gguf --pure in.gguf out.gguf IQ2_M",
    "--imatrix imatrix.gguf --pure in.gguf out.gguf IQ2_XXS",
    "--tensor-type attn_(q|k|v)=q4_k --tensor-type ffn_(up|gate)=q4_k in.gguf out.gguf IQ3_XXS",
    "in.gguf q5_k 2",
    "--keep-split part-00001-of-00003.gguf 12",
];

fn save_inputs_for_flags(sandbox: &Sandbox) {
    let model = untied(Model::llama(12));
    model.save(&sandbox.path("in.gguf"));
    model.save_shards(&sandbox.path("part"), 3);
    model.imatrix().save(&sandbox.path("imatrix.gguf"));
    sandbox.write("legacy.dat", model.legacy_imatrix(true));
    sandbox.write("oldest.dat", model.legacy_imatrix(false));
    sandbox.write("types.txt", "ffn_up=Q5_1 ffn_down=q6_k\nattn_k=f32\n");
    Model::llama(3).save(&sandbox.path("tied.gguf"));

    let mut quantized = Model::llama(5);
    let formats = [Format::Q4_K, Format::Q8_0, Format::Q6_K, Format::Q4_K, Format::Q5_1].into_iter().cycle();
    quantized
        .tensors
        .iter_mut()
        .skip(2)
        .zip(formats)
        .for_each(|((tensor, _), format)| tensor.kind = format.into());
    quantized.metadata.remove("general.file_type");
    quantized.save(&sandbox.path("quantized.gguf"));

    // Patterned bytes, which do not change with our searches.
    let rare = Format::ALL.iter().filter(|format| format.code() > 15 && **format != Format::BF16).cycle();
    for ((tensor, values), &format) in quantized.tensors.iter_mut().skip(2).zip(rare) {
        (tensor.kind, *values) = (format.into(), Vec::new());
    }
    quantized.save(&sandbox.path("rare.gguf"));
}

/// Runs every case, and lists the name and hash of each file that it writes.
/// `program` is told whether the weights must be ggml's too.
fn results(program: impl Fn(&Sandbox, bool) -> Command) -> String {
    let mut lines = String::new();
    let mut run = |sandbox: &Sandbox, arguments: &str| {
        let inputs = sandbox.names();
        let whole = !["IQ1", "IQ2", "IQ3"].iter().any(|family| arguments.contains(family));
        let output = program(sandbox, whole).args(arguments.split(' ')).output().unwrap();
        write!(lines, "{arguments} ->{}", if output.status.success() { "" } else { " refused" }).unwrap();
        for name in sandbox.names().into_iter().filter(|name| !inputs.contains(name)) {
            if output.status.success() {
                let bytes = sandbox.read(&name);
                let weights = || {
                    sandbox
                        .open(&name)
                        .tensors()
                        .iter()
                        .map(|tensor| tensor.bytes().unwrap().next_multiple_of(32))
                        .sum::<u64>()
                };
                write!(
                    lines,
                    " {name} {}",
                    hash(&bytes[..bytes.len() - if whole { 0 } else { weights() as usize }])
                )
                .unwrap();
            }
            std::fs::remove_file(sandbox.path(&name)).unwrap();
        }
        lines.push('\n');
    };
    for (name, model) in models() {
        let sandbox = Sandbox::new();
        model.save(&sandbox.path(name));
        model.imatrix().save(&sandbox.path("i"));
        for preset in Preset::ALL {
            run(&sandbox, &format!("--imatrix i {name} out {preset}"));
            if ["Q4_0", "Q5_0", "Q2_K", "Q4_K_M", "IQ4_XS", "IQ3_XS", "IQ3_S", "IQ2_M"]
                .contains(&preset.name())
            {
                run(&sandbox, &format!("{name} out {preset}"));
            }
        }
    }
    let sandbox = Sandbox::new();
    save_inputs_for_flags(&sandbox);
    FLAGS.iter().for_each(|arguments| run(&sandbox, arguments));
    lines
}

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/fixtures/llama-quantize.txt");

#[test]
fn files_equal_llama_quantizes() {
    let (ours, theirs) = (
        results(|sandbox, whole| sandbox.command(if whole { "quantize --search ggml" } else { "quantize" })),
        std::fs::read_to_string(FIXTURE).unwrap(),
    );
    let differences =
        Vec::from_iter(ours.lines().zip(theirs.lines()).filter(|(ours, theirs)| ours != theirs));
    assert!(differences.is_empty(), "{differences:#?}");
    assert!(theirs.matches("refused").count() < 30, "most cases must make a file");
    assert_eq!(ours.lines().count(), theirs.lines().count());
}

#[test]
#[ignore = "rewrites the fixture, and needs llama.cpp"]
fn record() {
    let program =
        std::fs::canonicalize(std::env::var_os("LLAMA_QUANTIZE").expect("LLAMA_QUANTIZE should be set"))
            .unwrap();
    let theirs = results(|sandbox, _| {
        let mut command = Command::new(&program);
        command.current_dir(sandbox.path(""));
        command
    });
    std::fs::write(FIXTURE, theirs).unwrap();
}
