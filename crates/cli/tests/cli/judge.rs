//! `contracts` and `judge`.

use crate::sandbox::Sandbox;

fn with_bundles() -> Sandbox {
    let sandbox = Sandbox::new();
    for name in ["dequantize", "quantize", "matmul"] {
        let path =
            format!("{}/../contracts/tests/contracts/bundles/{name}.fkc.md", env!("CARGO_MANIFEST_DIR"));
        sandbox.write(name, std::fs::read(path).unwrap());
    }
    sandbox
}

#[test]
fn check_passes_slips_and_fails_errors() {
    let sandbox = with_bundles();
    let found = sandbox.json("contracts check dequantize quantize matmul");
    let len = |list: &str| found[list].as_array().unwrap().len();
    assert_eq!((len("kernels"), len("errors"), len("warnings") > 39), (39, 0, true));
    assert!(found["kernels"].as_array().unwrap().iter().all(|kernel| kernel["resolves_to"].is_string()));

    let text = String::from_utf8(sandbox.read("matmul")).unwrap();
    sandbox.write("bad", text.replacen("ggml_dtype: Q4K", "ggml_dtype: \"\\e[2J\"", 1));
    sandbox.refuses("contracts check matmul bad", &["bad:", "QuantIncoherent"]);
    sandbox.refuses("contracts check missing", &["missing:1: Unreadable"]);
    let output = sandbox.command("contracts check bad --json").output().unwrap();
    let found: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(found["errors"][0]["line"].as_u64().unwrap() > 1 && !output.stderr.contains(&0x1b));
}

#[test]
fn export_passes_check_with_every_listed_kernel() {
    let sandbox = Sandbox::new();
    sandbox.run("contracts export -o ours");
    assert_eq!(sandbox.read("ours"), sandbox.run("contracts export").as_bytes());
    let count = sandbox.json("contracts list")["kernels"].as_array().unwrap().len();
    assert_eq!(
        sandbox.run("contracts check ours"),
        format!("{count} kernels, {count} linked to ours: 0 errors, 0 warnings\n")
    );
}

#[test]
fn judge_saves_a_profile_that_counts_until_it_is_stale() {
    let sandbox = Sandbox::new();
    let passed = || sandbox.run("contracts list").matches("passed").count();
    assert_eq!(passed(), 0);
    let report = sandbox.json("judge --kernels dequantize.Q4_K --html report.html");
    let (verdicts, sets) =
        (report["verdicts"].as_array().unwrap(), report["instruction_sets"].as_array().unwrap());
    assert_eq!(verdicts.len(), sets.len() + 1);
    assert!(
        verdicts
            .iter()
            .all(|verdict| verdict["errors"]["ulp"] == 0 && verdict["speed"]["flops_per_second"].is_null())
    );
    assert!(
        String::from_utf8(sandbox.read("report.html"))
            .unwrap()
            .contains("<td>dequantize.Q4_K.simd</td><td>passed")
    );
    assert_eq!(passed(), 2);

    let profile = String::from_utf8(sandbox.read("profile.json")).unwrap();
    sandbox.write("profile.json", profile.replace("\"cpu\":\"", "\"cpu\":\"Not "));
    assert_eq!(passed(), 0);
}

#[test]
fn judge_refuses_what_it_cannot_do() {
    let sandbox = Sandbox::new();
    sandbox.write("notes.txt", "Mine");
    sandbox.refuses("judge --profile notes.txt", &["notes.txt", "not a profile"]);
    sandbox.refuses("judge --against .", &["ggml-base"]);
    sandbox.refuses("judge --kernels nothing", &["no kernel"]);
    sandbox.refuses("judge --only files", &["needs a llama.cpp build"]);
    sandbox.refuses("judge --only products --shapes 0x5", &["--shapes"]);
}

#[test]
fn benchmarks_run_without_a_peer() {
    let report = Sandbox::new()
        .json("judge --only encode,products --formats Q8_0 --shapes 64x3 --batches 2 --threads 1");
    let names = |table: usize| {
        let entries = report["tables"][table]["races"][0]["entries"].as_array().unwrap();
        Vec::from_iter(entries.iter().map(|entry| entry["name"].as_str().unwrap()))
    };
    assert_eq!(
        (names(0), names(1)),
        (vec!["quick", "best", "ggml"], vec!["int8", "not prepared", "f32", "memory"])
    );
}
