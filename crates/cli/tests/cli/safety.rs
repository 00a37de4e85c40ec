//! Whatever happens, inputs and older outputs are intact and nothing is left lying about.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Command, Stdio};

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

/// Starts a run through `wrapper`, signals it once it has begun to write, and returns its exit status.
fn signal_a_run(sandbox: &Sandbox, wrapper: &str, signal: &str) -> Option<i32> {
    let (before, run) =
        (sandbox.names(), sandbox.command("quantize --search ggml --imatrix i.gguf in.gguf out.gguf Q2_K 1"));
    let mut command = Command::new(wrapper);
    command.arg(run.get_program()).args(run.get_args()).current_dir(sandbox.path(""));
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    while sandbox.names() == before {
        assert!(child.try_wait().unwrap().is_none() || sandbox.names() != before, "the run wrote nothing");
    }
    Command::new("sh").arg("-c").arg(format!("kill -{signal} {}", child.id())).status().unwrap();
    child.wait().unwrap().code()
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
