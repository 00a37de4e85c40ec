//! Gives each of libFuzzer's inputs to the parser that `FUZZ_TARGET` names. `run` starts it among the files that it needs.
//!
//! An error is a right answer. A panic, a hang or too much memory is a finding.
#![no_main]

use std::fs::{self, File};
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::LazyLock;

use blockquant_calibrate::{Progress, Text, evaluate};
use blockquant_contracts::Registry;
use blockquant_contracts::fkc::{Checked, Constraints, DtypeRule, Formula, Rank, ShapeRule};
use blockquant_gguf::Reader;
use blockquant_model::{KeyOverride, Options, Plan, Source, TypeOverride, inspect};

const INPUT: &str = "input";

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match &std::env::var("FUZZ_TARGET").unwrap()[..] {
    "gguf" => gguf,
    "network" => network,
    "imatrix" => |bytes| imatrix(&[b"GGUF", bytes].concat()),
    "legacy-imatrix" => imatrix,
    "contracts" => contracts,
    "checkpoint" => checkpoint,
    "overrides" => overrides,
    other => panic!("there is no target {other}"),
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));

/// Zeros follow, so that a header alone can make a whole file.
fn write_header(bytes: &[u8]) -> &'static Path {
    fs::write(INPUT, bytes).unwrap();
    File::options().write(true).open(INPUT).unwrap().set_len(1 << 20).unwrap();
    INPUT.as_ref()
}

fn plan(model: &Path, preset: &str, change: impl FnOnce(&mut Options)) {
    let mut options = Options::new(preset.parse().unwrap());
    change(&mut options);
    match Plan::new(model, Some("output".as_ref()), options) {
        Ok(plan) => drop(plan.report()),
        Err(error) => drop(error.to_string()),
    }
}

fn gguf(bytes: &[u8]) {
    let path = write_header(bytes);
    let Ok(reader) = Reader::open(path) else { return };
    for (index, extent) in reader.extents().iter().enumerate().filter(|(_, extent)| !extent.is_empty()) {
        reader.read_at(index, extent.end - extent.start - 1, &mut [0]).unwrap();
    }
    inspect(path).iter().for_each(|found| drop(serde_json::to_vec(found).unwrap()));
    plan(path, ["Q4_K_M", "IQ2_M", "Q3_K_S", "COPY"][bytes.len() % 4], |options| match bytes.len() / 4 % 4 {
        0 => options.pure = true,
        1 => options.prune_layers = vec![0],
        2 => options.split_max_size = Some(10_000),
        _ => options.shard = "2/2".parse().ok(),
    });
}

fn network(bytes: &[u8]) {
    let mut text = Text::new("text");
    (text.context, text.chunks, text.threads) = (4, NonZeroUsize::new(1), NonZeroUsize::new(1));
    _ = evaluate(&[write_header(bytes).into()], &text, &Progress::default());
}

fn imatrix(bytes: &[u8]) {
    fs::write(INPUT, bytes).unwrap();
    plan("mixtral.gguf".as_ref(), "Q4_0", |options| {
        (options.imatrix, options.split_max_size) = (Some(INPUT.into()), Some(1 << 20));
    });
}

fn contracts(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let Ok(formula) = text.parse::<Formula>() {
        _ = formula.evaluate(&|name, index| Some(name.len() as f64 - index.unwrap_or(1) as f64));
        assert_eq!(formula.to_string().parse(), Ok(formula));
    }
    _ = (
        text.parse::<ShapeRule>(),
        text.parse::<DtypeRule>(),
        text.parse::<Constraints>(),
        text.parse::<Rank>(),
    );
    let checked = Checked::parse(INPUT, &text);
    if let (Some(bundle), []) = (&checked.bundle, &checked.errors[..]) {
        drop(bundle.to_string());
        _ = Registry::new().register(&checked);
    }
}

/// The first line names a file in `checkpoints`, and the rest takes its place.
fn checkpoint(bytes: &[u8]) {
    static FILES: LazyLock<String> = LazyLock::new(|| fs::read_to_string("files").unwrap());
    let named = |name: &&str| bytes.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(b"\n"));
    let Some(name) = FILES.lines().find(named) else { return };
    let (original, mut changed) = (fs::read(name).unwrap(), bytes[name.len() + 1..].to_vec());
    if name.ends_with(".safetensors") {
        let data = &original[8 + u64::from_le_bytes(*original.first_chunk().unwrap()) as usize..];
        changed = [&(changed.len() as u64).to_le_bytes(), &changed[..], data].concat();
    }
    fs::write(name, changed).unwrap();
    if let Ok(source) = Source::open(Path::new(name).parent().unwrap(), None) {
        for (index, tensor) in source.tensors.iter().enumerate().filter(|(_, tensor)| tensor.elements() > 0) {
            let last = tensor.kind.block().unwrap().1;
            source.read_at(index, tensor.bytes().unwrap() - last, &mut vec![0; last as usize]).unwrap();
        }
    }
    fs::write(name, original).unwrap();
}

fn overrides(bytes: &[u8]) {
    fs::write(INPUT, bytes).unwrap();
    let keys = Vec::from_iter(String::from_utf8_lossy(bytes).lines().flat_map(str::parse::<KeyOverride>));
    let types = TypeOverride::read_file(INPUT.as_ref()).unwrap_or_default();
    if keys.len() + types.len() > 0 {
        plan("mixtral.gguf".as_ref(), "Q4_K_M", |options| {
            (options.tensor_types, options.override_kv) = (types, keys)
        });
    }
}
