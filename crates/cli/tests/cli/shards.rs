//! `--shard`: jobs that each write one shard of a set.

use std::fs;

use crate::faults::holding;
use crate::models::Model;
use crate::outputs::{FINITE, NAN, change_last_tensor, files};

const JOB: &str = "quantize --imatrix i.gguf in.gguf s.gguf Q4_K_M";

#[test]
fn shards_from_anywhere_merge_into_the_whole_file() {
    let model = Model::llama(2);
    for count in [1, 3, model.tensors.len()] {
        let shared = holding(&model);
        // Copying puts the keys in another order.
        shared.run(JOB);
        shared.run("quantize s.gguf whole.gguf COPY");
        let jobs = (1..=count).map(|number| shared.command(&format!("{JOB} --shard {number}/{count}")));
        let running =
            Vec::from_iter(jobs.map(|mut job| job.stdout(std::process::Stdio::null()).spawn().unwrap()));
        assert!(running.into_iter().all(|mut job| job.wait().unwrap().success()));
        let shards = files(&shared, "s-0");
        assert_eq!((shards.len(), shared.names().len()), (count, count + 4));
        shared.run(&format!("quantize {} merged.gguf COPY", shards.keys().next().unwrap()));
        assert!(shared.read("merged.gguf") == shared.read("whole.gguf"));

        for (shard, number) in shards.into_iter().zip(1..) {
            assert!(!shared.open(&shard.0).tensors().is_empty());
            let apart = holding(&model);
            apart.run(&format!("{JOB} 3 --shard {number}/{count}"));
            assert!(files(&apart, "s-0") == [shard].into());
        }
    }
}

#[test]
fn a_job_reads_only_its_own_tensors_and_keeps_its_finished_shard() {
    let sandbox = holding(&Model::llama(2));
    assert_eq!(sandbox.json(&format!("{JOB} --shard 1/2"))["shards_kept"], 0);
    change_last_tensor(&sandbox, NAN);
    assert_eq!(sandbox.json(&format!("{JOB} --shard 1/2"))["shards_kept"], 1);
    sandbox.refuses(&format!("{JOB} --shard 2/2"), &["NaN"]);
}

#[test]
fn a_job_does_not_write_beside_shards_of_other_options_or_weights() {
    let mut model = Model::llama(2);
    let sandbox = holding(&model);
    sandbox.run(&format!("{JOB} --shard 2/2"));
    let foreign = ["s-00002-of-00002.gguf", "another fingerprint"];
    for flags in ["1/2 --search quick", "2/2 --pure", "1/2 --exclude-weights attn", "1/3"] {
        sandbox.refuses(&format!("{JOB} --shard {flags}"), &foreign);
    }
    change_last_tensor(&sandbox, FINITE);
    sandbox.refuses(&format!("{JOB} --shard 2/2"), &foreign);
    model.tensors.iter_mut().for_each(|(_, values)| values.iter_mut().for_each(|value| *value *= 1.5));
    model.save(&sandbox.path("in.gguf"));
    sandbox.refuses(&format!("{JOB} --shard 1/2"), &foreign);
    fs::remove_file(sandbox.path(foreign[0])).unwrap();
    sandbox.run(&format!("{JOB} --shard 1/2"));
}

#[test]
fn jobs_that_begin_together_leave_no_mixed_set() {
    let model = Model::llama(20);
    for _ in 0..10 {
        let sandbox = holding(&model);
        let mut other = sandbox.command(&format!("{JOB} --shard 1/2 --search quick"));
        std::thread::scope(|scope| {
            scope.spawn(|| other.output().unwrap());
            sandbox.command(&format!("{JOB} --shard 2/2")).output().unwrap();
        });
        assert!(files(&sandbox, "s-0").len() < 2);
    }
}

#[test]
fn what_cannot_be_sharded_is_refused() {
    let sandbox = holding(&Model::llama(1));
    for flags in [
        "--keep-split",
        "--split-max-size 1G",
        "--target-size 4bpw",
        "--calibrate i.gguf",
        "--save-tensor-types t",
    ] {
        sandbox.refuses(&format!("quantize in.gguf s.gguf Q4_0 --shard 1/2 {flags}"), &["--shard"]);
    }
    for shard in ["0/2", "3/2", "1", "1/0", "a/b", "1/70000"] {
        sandbox.refuses(&format!("{JOB} --shard {shard}"), &["I/N"]);
    }
    // Only the last shard has that tensor.
    let uncovered = "quantize in.gguf s.gguf IQ2_XS --imatrix i.gguf --exclude-weights ffn_up --shard 1/9";
    sandbox.refuses(uncovered, &["needs an imatrix entry", "ffn_up"]);
    sandbox.refuses(&format!("{JOB} --shard 1/10"), &["9 tensors cannot make 10 shards"]);
}
