//! Several types from one run, and sets of shards that a later run can finish.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::time::SystemTime;

use crate::faults::holding;
use crate::models::Model;
use crate::sandbox::Sandbox;

const SPLIT: &str = "quantize --split-max-size 3K in.gguf s.gguf Q4_K_M";

/// The files whose names contain `part`.
pub fn files(sandbox: &Sandbox, part: &str) -> BTreeMap<String, Vec<u8>> {
    sandbox
        .names()
        .into_iter()
        .filter(|name| name.contains(part))
        .map(|name| (name.clone(), sandbox.read(&name)))
        .collect()
}

fn kept(sandbox: &Sandbox, arguments: &str) -> usize {
    sandbox.json(arguments)["shards_kept"].as_u64().unwrap() as usize
}

/// Overwrites the end of the tensor that is written last, and leaves the file's size and time as they were.
pub fn change_last_tensor(sandbox: &Sandbox, bytes: [u8; 4]) {
    let last = sandbox.json("quantize --dry-run in.gguf Q4_0")["tensors"].as_array().unwrap().last().unwrap()
        ["name"]
        .clone();
    let (reader, mut file) = (sandbox.open("in.gguf"), sandbox.read("in.gguf"));
    let index = reader.tensors().iter().position(|tensor| last == tensor.name.to_string()).unwrap();
    file[reader.extents()[index].end as usize - 4..][..4].copy_from_slice(&bytes);
    sandbox.write("in.gguf", file);
    File::options()
        .write(true)
        .open(sandbox.path("in.gguf"))
        .unwrap()
        .set_modified(SystemTime::UNIX_EPOCH)
        .unwrap();
}

pub const FINITE: [u8; 4] = [0, 0x3c, 0, 0x3c];
pub const NAN: [u8; 4] = [0xff; 4];

#[test]
fn several_types_are_the_files_of_several_runs() {
    let sandbox = holding(&Model::llama(2));
    let types = ["Q4_K_M", "Q5_K_M", "Q8_0", "Q4_0", "COPY"];
    let reports = sandbox.json(&format!(
        "quantize --imatrix i.gguf in.gguf all-{{type}}.gguf {}",
        types.join(",").to_lowercase()
    ));
    for (index, kind) in types.iter().enumerate() {
        sandbox.run(&format!("quantize --imatrix i.gguf in.gguf one.gguf {kind}"));
        assert!(sandbox.read("one.gguf") == sandbox.read(&format!("all-{kind}.gguf")), "{kind}");
        assert_eq!(reports[index]["preset"], *kind);
    }
    sandbox.refuses("quantize in.gguf out.gguf Q4_0,Q8_0", &["{type}"]);
    sandbox.refuses("quantize in.gguf Q4_0,Q8_0 2", &["{type}"]);
    sandbox.refuses("quantize in.gguf {type}.gguf Q4_0,q4_0", &["twice"]);
    sandbox.refuses("quantize in.gguf {type}.gguf Q4_0,Q2_K_S", &["needs an imatrix"]);
    change_last_tensor(&sandbox, NAN);
    sandbox.refuses("quantize in.gguf all-{type}.gguf Q4_0,Q5_0", &["NaN"]);
}

#[test]
fn shards_keep_to_their_size_and_merge_into_the_whole_file() {
    let sandbox = holding(&Model::llama(4));
    sandbox.run("quantize in.gguf whole.gguf Q4_K_M");
    for (size, bytes) in [("3K", 3000), ("0.006mb", 6000), ("1G", 1_000_000_000), ("1", 1)] {
        let report = sandbox.json(&SPLIT.replace("3K", size));
        // The set of the last size has gone.
        let shards = files(&sandbox, "s-0");
        assert_eq!(shards.len(), report["outputs"].as_array().unwrap().len());
        assert_eq!(shards.values().all(|shard| shard.len() <= bytes), report["notes"][0].is_null(), "{size}");
        assert_eq!(report["notes"][0].is_null(), bytes > 1);
        sandbox.run(&format!("quantize {} merged.gguf COPY", shards.keys().next().unwrap()));
        assert!(sandbox.read("merged.gguf") == sandbox.read("whole.gguf"), "{size}");
    }
    let first = files(&sandbox, "s-0").into_keys().next().unwrap();
    sandbox.refuses(&format!("quantize --split-max-size 1G {first} s.gguf COPY"), &["same file"]);
    sandbox.refuses(&format!("{SPLIT} --keep-split"), &["together"]);
    sandbox.refuses(&SPLIT.replace("3K", "0"), &["a size is"]);
}

#[test]
fn a_rerun_keeps_only_shards_made_in_the_same_way_from_the_same_weights() {
    let sandbox = holding(&Model::llama(4));
    assert_eq!(kept(&sandbox, SPLIT), 0);
    let shards = files(&sandbox, "s-0");
    let names = Vec::from_iter(shards.keys());
    fs::remove_file(sandbox.path(names[1])).unwrap();
    sandbox.write(names[2], &shards[names[2]][..1000]);
    assert_eq!(kept(&sandbox, &format!("{SPLIT} 400 --max-buffer-size 1")), names.len() - 2);
    assert!(files(&sandbox, "s-0") == shards);

    change_last_tensor(&sandbox, FINITE);
    assert_eq!(kept(&sandbox, SPLIT), names.len() - 1);
    for flags in [
        "--search quick",
        "--imatrix i.gguf",
        "--imatrix i.gguf --exclude-weights attn",
        "--override-kv a=int:1",
    ] {
        assert_eq!(kept(&sandbox, &format!("{SPLIT} {flags}")), 0, "{flags}");
        assert_eq!(kept(&sandbox, &format!("{SPLIT} {flags}")), files(&sandbox, "s-0").len(), "{flags}");
    }
}

#[test]
fn a_failed_run_leaves_an_old_set_whole_and_its_own_work_for_the_next() {
    let sandbox = holding(&Model::llama(4));
    let (quick, fails) = (format!("{SPLIT} --search quick"), |arguments: &str| {
        !sandbox.command(arguments).output().unwrap().status.success()
    });
    change_last_tensor(&sandbox, NAN);
    assert!(fails(SPLIT));
    let finished = files(&sandbox, "s-0").len();
    change_last_tensor(&sandbox, FINITE);
    assert!(finished > 1 && kept(&sandbox, SPLIT) == finished);

    let (old, names) = (files(&sandbox, "s-0"), sandbox.names());
    change_last_tensor(&sandbox, NAN);
    assert!(fails(&quick));
    assert!(files(&sandbox, "s-0").into_iter().filter(|(name, _)| !name.starts_with('.')).eq(old.clone()));
    change_last_tensor(&sandbox, FINITE);
    assert_eq!(kept(&sandbox, &quick), finished);
    assert_eq!(sandbox.names(), names);
    assert!(files(&sandbox, "s-0").iter().all(|(name, shard)| *shard != old[name]));
}

#[test]
fn two_runs_do_not_write_one_set() {
    let sandbox = holding(&Model::llama(1));
    let other_run = File::create(sandbox.path(".s.lock")).unwrap();
    other_run.lock().unwrap();
    sandbox.refuses(SPLIT, &["another run"]);
}
