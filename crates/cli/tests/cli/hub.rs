//! `hf:` models, from a stand-in for the Hub on this machine.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Output;
use std::sync::{Arc, Mutex};

use crate::checkpoints::{fixture, holding};
use crate::inputs::hash;
use crate::sandbox::Sandbox;

const TOKEN: &str = "hf_secret";
const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// A server, with the heads of the requests that it has had.
struct Server(String, Arc<Mutex<Vec<String>>>);

impl Server {
    /// `answer` gets a method and a path, and gives a status with any headers, and a body.
    fn start(answer: impl Fn(&str, &str) -> (String, Vec<u8>) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (server, log) =
            (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<Vec<_>>>::default());
        let requests = log.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines =
                    BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
                let head = Vec::from_iter(lines).join(" ");
                let [method, path, ..] = Vec::from_iter(head.split(' '))[..] else { continue };
                let (status, body) = answer(method, path);
                requests.lock().unwrap().push(head.clone());
                _ = write!(
                    stream,
                    "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                    body.len()
                );
                _ = stream.write_all(if method == "GET" { &body } else { &[] });
            }
        });
        Self(server, log)
    }

    fn saw(&self, text: &str) -> bool {
        self.1.lock().unwrap().iter().any(|head| head.contains(text))
    }

    fn run(&self, sandbox: &Sandbox, input: &str, offline: &str) -> Output {
        let mut command =
            sandbox.command(&format!("quantize {input} out.gguf Q8_0 --override-kv general.name=str:M"));
        command.env_clear().env("HF_HOME", sandbox.path("home")).env("HF_ENDPOINT", &self.0);
        // Windows has no sockets without it.
        command.envs(std::env::var_os("SystemRoot").map(|root| ("SystemRoot", root)));
        command.env("HF_TOKEN", TOKEN).env("HF_HUB_OFFLINE", offline).output().unwrap()
    }

    #[track_caller]
    fn refuses(&self, input: &str, offline: &str, message: &str) {
        let output = self.run(&Sandbox::new(), input, offline);
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && said.contains(message) && !said.contains(TOKEN), "{said}");
    }
}

/// Serves the checkpoint `mixtral` as any model.
fn file(path: &str) -> (String, Vec<u8>) {
    match std::fs::read(fixture("mixtral").join(path.rsplit('/').next().unwrap())) {
        Ok(body) => (format!("200 OK\r\nETag: \"{}\"\r\nX-Repo-Commit: {COMMIT}", hash(&body)), body),
        Err(_) => ("404 Not Found".into(), Vec::new()),
    }
}

#[test]
fn a_model_is_fetched_at_one_commit_and_then_works_offline() {
    let storage = Server::start(|_, path| file(path));
    let redirect = format!("302 Found\r\nLocation: {}/model.safetensors", storage.0);
    let hub = Server::start(move |method, path| {
        if method == "GET" && path.ends_with(".safetensors") {
            (redirect.clone(), Vec::new())
        } else {
            file(path)
        }
    });
    let sandbox = holding("mixtral");
    assert!(hub.run(&sandbox, "m", "0").status.success());
    let expected = sandbox.read("out.gguf");
    for offline in ["0", "1"] {
        std::fs::remove_file(sandbox.path("out.gguf")).unwrap();
        let output = hub.run(&sandbox, "hf:lab/tiny@v2", offline);
        assert!(output.status.success() && sandbox.read("out.gguf") == expected, "{output:?}");
        if offline == "0" {
            assert!(
                hub.saw(TOKEN)
                    && hub.saw("/lab/tiny/resolve/v2/config.json")
                    && hub.saw(&format!("{COMMIT}/model.safe"))
            );
            assert!(storage.saw("model.safetensors") && !storage.saw(TOKEN));
            hub.1.lock().unwrap().clear();
        }
    }
    assert!(!hub.saw("HTTP") && sandbox.path("home/hub/models--lab--tiny/refs/v2").exists());
}

#[test]
fn a_cached_model_is_not_assumed_to_be_the_latest() {
    let (hub, sandbox) = (Server::start(|_, path| file(path)), Sandbox::new());
    assert!((0..2).all(|_| hub.run(&sandbox, "hf:lab/tiny", "0").status.success()));
    // A server may answer such a request with "not modified", and then does not name the commit.
    assert!(!hub.saw("if-none-match"));
    let offline = String::from_utf8(hub.run(&sandbox, "hf:lab/tiny", "1").stdout).unwrap();
    assert!(offline.contains("not in the cache") && offline.contains("README.md"), "{offline}");

    // No client speaks this scheme, so the Hub cannot be reached.
    let broken = Server(hub.0.replace("http", "unknown"), Arc::default());
    assert!(String::from_utf8(broken.run(&sandbox, "hf:lab/tiny", "0").stdout).unwrap().contains(COMMIT));
    broken.refuses("hf:lab/tiny", "0", "cannot reach the Hub");
}

#[test]
fn refusals_are_plain_and_come_before_the_weights() {
    let hub = Server::start(|method, path| match path.split('/').nth(2).unwrap() {
        "gated" => {
            (format!("403 Forbidden\r\nX-Error-Code: GatedRepo\r\nX-Error-Message: {TOKEN}"), Vec::new())
        }
        "private" => ("401 Unauthorized".into(), Vec::new()),
        "mamba" => (file(path).0, br#"{"architectures": ["MambaForCausalLM"]}"#.into()),
        "flaky" if method == "GET" => ("403 Forbidden".into(), b"no".into()),
        "flaky" => file(path),
        _ => file("absent"),
    });
    hub.refuses("hf:lab/gated", "0", "the model is gated");
    hub.refuses("hf:lab/private", "0", "needs HF_TOKEN");
    hub.refuses("hf:lab/absent", "0", "no such model or revision");
    hub.refuses("hf:lab/mamba", "0", "LlamaForCausalLM");
    hub.refuses("hf:lab/flaky", "0", "config.json arrived with 2 of its");
    hub.refuses("hf:lab/tiny", "1", "offline mode is on");
    for name in ["hf:tiny", "hf:../tiny", "hf:lab/tiny@../../x", "hf:lab/tiny@"] {
        hub.refuses(name, "0", "the form is hf:OWNER/NAME");
    }
    assert!(!hub.saw("safetensors"));
    let output =
        Sandbox::new().command("quantize hf:lab/tiny Q8_0").env("HF_ENDPOINT", &hub.0).output().unwrap();
    assert!(String::from_utf8(output.stderr).unwrap().contains("needs an OUTPUT"));
}
