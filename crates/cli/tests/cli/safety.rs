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
fn an_output_must_be_a_regular_file_in_a_folder_that_exists() {
    let sandbox = holding(&Model::llama(1));
    fs::create_dir(sandbox.path("folder")).unwrap();
    sandbox.refuses("quantize in.gguf folder Q4_0", &["folder", "not a regular file"]);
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
    for signal in ["INT", "TERM", "HUP"] {
        let mut command = sandbox.command("quantize --search ggml --imatrix i.gguf in.gguf out.gguf Q2_K 1");
        let mut child = command.stderr(Stdio::null()).spawn().unwrap();
        while sandbox.names() == before {
            assert!(child.try_wait().unwrap().is_none(), "the run ended before it wrote anything");
        }
        Command::new("sh").arg("-c").arg(format!("kill -{signal} {}", child.id())).status().unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(130));
        assert_eq!((sandbox.names(), sandbox.read("out.gguf")), (before.clone(), b"old".to_vec()));
    }
}

#[test]
fn a_lack_of_disk_space_is_found_first() {
    let sandbox = Sandbox::new();
    let refusal = blockquant_gguf::Destination::new(&sandbox.path("out.gguf"))
        .unwrap()
        .check_space(u64::MAX)
        .unwrap_err();
    assert!(refusal.to_string().contains("not enough disk space"), "{refusal}");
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
