//! Whatever happens, inputs and older outputs are intact and nothing is left lying about.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Child, Command, Stdio};

use blockquant::Format;

use crate::faults::holding;
use crate::models::Model;
use crate::sandbox::Sandbox;

#[test]
fn an_output_that_is_an_input_is_refused() {
    let model = Model::llama(2);
    let sandbox = holding(&model);
    model.save_shards(&sandbox.path("m"), 2);
    symlink("in.gguf", sandbox.path("soft.gguf")).unwrap();
    fs::hard_link(sandbox.path("in.gguf"), sandbox.path("hard.gguf")).unwrap();
    for arguments in [
        "in.gguf ./in.gguf",
        "in.gguf soft.gguf",
        "soft.gguf in.gguf",
        "in.gguf hard.gguf",
        "--imatrix i.gguf in.gguf i.gguf",
        "m-00001-of-00002.gguf m-00002-of-00002.gguf",
        "--keep-split m-00001-of-00002.gguf m.gguf",
    ] {
        sandbox.refuses(&format!("quantize {arguments} Q4_0"), &["same file"]);
    }
}

#[test]
fn an_output_must_be_a_writable_file_in_a_folder_that_exists() {
    let sandbox = holding(&Model::llama(1));
    fs::create_dir(sandbox.path("folder")).unwrap();
    sandbox.refuses("quantize in.gguf folder Q4_0", &["folder", "not a regular file"]);
    sandbox.write("kept.gguf", "old");
    fs::set_permissions(sandbox.path("kept.gguf"), PermissionsExt::from_mode(0o444)).unwrap();
    sandbox.refuses("quantize in.gguf kept.gguf Q4_0", &["read-only"]);
    sandbox.refuses("quantize in.gguf absent/out.gguf Q4_0", &["absent"]);
}

#[test]
fn replacing_a_file_keeps_its_links_and_permissions() {
    let sandbox = holding(&Model::llama(1));
    sandbox.write("old.gguf", "old");
    fs::set_permissions(sandbox.path("old.gguf"), PermissionsExt::from_mode(0o640)).unwrap();
    symlink("old.gguf", sandbox.path("link.gguf")).unwrap();
    sandbox.run("quantize in.gguf link.gguf Q4_0");
    assert!(sandbox.path("link.gguf").is_symlink() && sandbox.read("old.gguf").starts_with(b"GGUF"));
    assert_eq!(fs::metadata(sandbox.path("old.gguf")).unwrap().permissions().mode() & 0o777, 0o640);

    symlink("new.gguf", sandbox.path("dangling.gguf")).unwrap();
    sandbox.run("quantize in.gguf dangling.gguf Q4_0");
    assert!(sandbox.read("new.gguf") == sandbox.read("old.gguf"));
}

/// A model with one tensor of `256 × rows` zeros that take no room on the disk.
fn sparse(rows: u64) -> Sandbox {
    let sandbox = holding(&Model::single(&[256, 2], Format::BF16));
    let start = sandbox.open("in.gguf").extents()[0].start;
    let mut header = sandbox.read("in.gguf")[..start as usize].to_vec();
    let shape = header.windows(16).rposition(|window| window == bytemuck::bytes_of(&[256u64, 2])).unwrap();
    header[shape + 8..][..8].copy_from_slice(&rows.to_le_bytes());
    sandbox.write("in.gguf", header);
    File::options().write(true).open(sandbox.path("in.gguf")).unwrap().set_len(start + 512 * rows).unwrap();
    sandbox
}

#[test]
fn a_signal_leaves_the_old_output_and_no_litter() {
    let sandbox = sparse(1 << 21);
    sandbox.write("out.gguf", "old");
    let before = sandbox.names();
    for signal in ["INT", "TERM"] {
        assert_eq!(signal_a_run(&sandbox, "env", signal), Some(130));
        assert_eq!((sandbox.names(), sandbox.read("out.gguf")), (before.clone(), b"old".to_vec()));
    }
}

#[test]
fn under_nohup_a_hangup_is_ignored() {
    assert_eq!(signal_a_run(&sparse(1 << 17), "nohup", "HUP"), Some(0));
}

#[test]
fn what_a_killed_run_leaves_is_hidden_and_not_a_model() {
    let sandbox = sparse(1 << 21);
    sandbox.write("out.gguf", "old");
    assert_eq!(signal_a_run(&sandbox, "env", "KILL"), None);
    assert_eq!(sandbox.read("out.gguf"), b"old");
    let left = sandbox.names().remove(0);
    assert!(left.starts_with('.') && blockquant_gguf::Reader::open(sandbox.path(&left)).is_err());
}

#[test]
fn an_input_that_is_cut_short_during_a_run_is_an_error() {
    let sandbox = sparse(1 << 21);
    let (before, mut run) = (sandbox.names(), begin_a_run(&sandbox, "env"));
    File::options().write(true).open(sandbox.path("in.gguf")).unwrap().set_len(4096).unwrap();
    assert_eq!((run.wait().unwrap().code(), sandbox.names()), (Some(1), before));
}

#[test]
fn a_write_that_fails_is_an_error() {
    let sandbox = sparse(1 << 12);
    sandbox.write("out.gguf", "old");
    let (before, program) = (sandbox.names(), sandbox.command("").get_program().to_owned());
    let script = r#"ulimit -f 8 && exec "$0" quantize in.gguf out.gguf Q8_0"#;
    let output =
        Command::new("sh").args(["-c", script]).arg(program).current_dir(sandbox.path("")).output().unwrap();
    assert!(output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains("out.gguf"));
    assert_eq!((sandbox.names(), sandbox.read("out.gguf")), (before, b"old".to_vec()));
}

#[test]
fn of_two_runs_at_one_output_one_wins_whole() {
    let sandbox = holding(&Model::llama(40));
    let expected = ["Q4_0", "Q8_0"].map(|kind| {
        sandbox.run(&format!("quantize in.gguf out.gguf {kind}"));
        sandbox.read("out.gguf")
    });
    let before = sandbox.names();
    for _ in 0..5 {
        std::thread::scope(|scope| {
            scope.spawn(|| sandbox.run("quantize in.gguf out.gguf Q4_0"));
            sandbox.run("quantize in.gguf out.gguf Q8_0");
        });
        assert!(expected.contains(&sandbox.read("out.gguf")) && sandbox.names() == before);
    }
}

fn signal_a_run(sandbox: &Sandbox, wrapper: &str, signal: &str) -> Option<i32> {
    let mut run = begin_a_run(sandbox, wrapper);
    Command::new("sh").arg("-c").arg(format!("kill -{signal} {}", run.id())).status().unwrap();
    run.wait().unwrap().code()
}

/// Starts a run through `wrapper`, and returns once it has begun to write.
fn begin_a_run(sandbox: &Sandbox, wrapper: &str) -> Child {
    let (before, run) =
        (sandbox.names(), sandbox.command("quantize --search ggml --imatrix i.gguf in.gguf out.gguf Q2_K 1"));
    let mut command = Command::new(wrapper);
    command.arg(run.get_program()).args(run.get_args()).current_dir(sandbox.path(""));
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    while sandbox.names() == before {
        assert!(child.try_wait().unwrap().is_none() || sandbox.names() != before, "the run wrote nothing");
    }
    child
}

#[test]
fn a_lack_of_disk_space_is_found_first() {
    // Each of 21,000 tensors would be padded to 2 GiB.
    let sandbox = holding(&Model::transformer("llama", 3000, 1));
    let arguments = "quantize --override-kv general.alignment=int:2147483648 in.gguf COPY";
    sandbox.refuses(arguments, &["not enough disk space"]);
    assert!(sandbox.run(&format!("{arguments} --dry-run")).contains("would fail"));
}

#[test]
fn a_closed_standard_output_is_no_failure() {
    let sandbox = holding(&Model::llama(40));
    for arguments in ["inspect in.gguf", "inspect in.gguf --json", "quantize in.gguf Q8_0"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = sandbox.command(arguments).stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}
