//! An empty folder in which to run the command.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use blockquant_gguf::Reader;

pub struct Sandbox(tempfile::TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// `arguments` are separated by spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_blockquant"));
        command
            .current_dir(&self.0)
            .args(arguments.split_whitespace())
            .env("BLOCKQUANT_PROFILE", "profile.json");
        command
    }

    /// Returns what a successful command prints.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> String {
        let output = self.command(arguments).output().unwrap();
        assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> serde_json::Value {
        serde_json::from_str(&self.run(&format!("{arguments} --json"))).unwrap()
    }

    /// Checks that a command fails, says all of `words`, and changes no file.
    #[track_caller]
    pub fn refuses(&self, arguments: &str, words: &[&str]) {
        let before = self.files();
        let output = self.command(arguments).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1), "{arguments}: {message}");
        assert!(words.iter().all(|word| message.contains(word)), "{arguments}: {words:?} not in {message}");
        assert!(self.files() == before, "{arguments} changed the folder");
    }

    pub fn names(&self) -> Vec<String> {
        let mut names = Vec::from_iter(
            fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()),
        );
        names.sort();
        names
    }

    fn files(&self) -> BTreeMap<String, Option<Vec<u8>>> {
        self.names().into_iter().map(|name| (name.clone(), fs::read(self.path(&name)).ok())).collect()
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn open(&self, name: &str) -> Reader {
        Reader::open(self.path(name)).unwrap()
    }

    /// A tensor's type and bytes.
    pub fn tensor(&self, file: &str, name: &str) -> (String, Vec<u8>) {
        let reader = self.open(file);
        let index = reader.tensors().iter().position(|tensor| tensor.name == name).unwrap();
        let tensor = &reader.tensors()[index];
        let mut bytes = vec![0; tensor.bytes().unwrap() as usize];
        reader.read_at(index, 0, &mut bytes).unwrap();
        (tensor.kind.to_string(), bytes)
    }
}
