//! The program against a hub of the test's own, on the loopback interface.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use tempfile::TempDir;

use crate::program::{PROMPT, assert_refused, continuation, gpt2, model, text};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// What goes wrong half-way through the weights.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Closes,
    ClosesWithNoLength,
    Stalls,
}

/// Serves the tiny model as `test/tiny`, which used to be called `tiny`.
struct Hub {
    endpoint: String,
    home: TempDir,
    fault: Arc<Mutex<Option<Fault>>>,
    /// The head of each request so far.
    requests: Arc<Mutex<Vec<String>>>,
}

fn answer(mut client: &TcpStream, request: &str, model: &Path, fault: Option<Fault>) {
    let path = request.split(' ').nth(1).unwrap_or_default();
    let file = path.rsplit('/').next().unwrap_or_default();
    let mut body = Vec::new();
    let head = if path.starts_with("/tiny/") {
        format!("307 Moved\r\nlocation: /test{path}\r\ncontent-length: 0")
    } else if path.starts_with("/test/tiny/") {
        let host = request.lines().find_map(|line| line.strip_prefix("host: ")).unwrap();
        let size = model.join(file).metadata().unwrap().len();
        format!(
            "302 Found\r\nlocation: http://{host}/store/{file}\r\nx-repo-commit: {COMMIT}\r\n\
             x-linked-etag: \"tag-of-{file}\"\r\nx-linked-size: {size}\r\ncontent-length: 0"
        )
    } else if path.starts_with("/store/") {
        body = std::fs::read(model.join(file)).unwrap();
        let (length, fault) = (body.len(), fault.filter(|_| file == "model.safetensors"));
        body.truncate(if fault.is_some() { length / 2 } else { length });
        match fault {
            Some(Fault::ClosesWithNoLength) => "200 OK".into(),
            _ => format!("200 OK\r\ncontent-length: {length}"),
        }
    } else {
        "404 Not Found\r\ncontent-length: 0".into()
    };
    // The client may have hung up, which its own exit status shows.
    let _ = write!(client, "HTTP/1.1 {head}\r\nconnection: close\r\n\r\n");
    let _ = client.write_all(&body);
}

impl Hub {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let hub = Self {
            endpoint: format!("http://{}", listener.local_addr().unwrap()),
            home: TempDir::new().unwrap(),
            fault: Arc::default(),
            requests: Arc::default(),
        };
        let (fault, requests) = (hub.fault.clone(), hub.requests.clone());
        let folder = hub.home.path().join("served");
        std::fs::rename(model(), &folder).unwrap();
        std::thread::spawn(move || {
            let mut stalled = Vec::new();
            for client in listener.incoming().flatten() {
                let lines = BufReader::new(&client).lines().map_while(Result::ok);
                let request =
                    lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
                requests.lock().unwrap().push(request.clone());
                let fault = *fault.lock().unwrap();
                answer(&client, &request, &folder, fault);
                stalled.extend((fault == Some(Fault::Stalls)).then_some(client));
            }
        });
        hub
    }

    fn gpt2(&self, name: &str) -> Command {
        let mut command = gpt2(name, PROMPT, 5);
        for (variable, _) in std::env::vars_os() {
            let name = variable.to_string_lossy().to_uppercase();
            if name.starts_with("HF_")
                || name.starts_with("HUGGINGFACE_")
                || name.ends_with("_PROXY")
            {
                command.env_remove(variable);
            }
        }
        command.env("HF_ENDPOINT", &self.endpoint).env("HF_HOME", self.home.path());
        command
    }

    fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }

    fn has_weights(&self) -> bool {
        let path = format!("hub/models--test--tiny/snapshots/{COMMIT}/model.safetensors");
        self.home.path().join(path).exists()
    }
}

#[test]
fn a_model_is_downloaded_once_into_the_usual_cache() {
    let hub = Hub::start();
    assert_refused(hub.gpt2("test/tiny").env("HF_HUB_OFFLINE", "1"), "HF_HUB_OFFLINE is set");
    assert_eq!(hub.take_requests(), [""; 0]);

    assert_eq!(text(hub.gpt2("test/tiny").env("HF_TOKEN", "made-up")), continuation(5));
    assert!(hub.has_weights());
    assert!(hub.take_requests()[0].contains("Bearer made-up"));

    let mut again = hub.gpt2("test/tiny");
    again
        .env("HF_HOME", hub.home.path().join("other"))
        .env("HF_HUB_CACHE", hub.home.path().join("hub"));
    assert_eq!(text(&mut again), continuation(5));
    assert_eq!(hub.take_requests(), [""; 0]);
}

#[test]
fn an_interrupted_download_is_never_taken_for_the_file() {
    let hub = Hub::start();
    for fault in [Fault::Closes, Fault::ClosesWithNoLength, Fault::Stalls] {
        *hub.fault.lock().unwrap() = Some(fault);
        let mut run = hub.gpt2("test/tiny");
        if fault == Fault::Stalls {
            run.env("HF_HUB_DOWNLOAD_TIMEOUT", "1");
        }
        assert_refused(&mut run, "cannot download");
        assert!(!hub.has_weights());
    }
    *hub.fault.lock().unwrap() = None;
    hub.take_requests();
    assert_eq!(text(&mut hub.gpt2("test/tiny")), continuation(5));
    assert!(hub.take_requests()[0].contains(&format!("/resolve/{COMMIT}/model.safetensors")));
}

#[test]
fn a_renamed_model_is_followed_and_an_unknown_one_is_named() {
    let hub = Hub::start();
    assert_eq!(text(&mut hub.gpt2("tiny")), continuation(5));
    assert_refused(&mut hub.gpt2("test/absent"), "no such model");
    assert_refused(&mut hub.gpt2("../absent"), "neither a folder nor");
}
