//! Downloads a model's files from Hugging Face.
//!
//! The `hf-hub` crate speaks to the hub and keeps the cache. This module adds what that crate lacks:
//! `HF_HUB_OFFLINE`, a timeout, a progress bar, and a check of each file's length.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hf_hub::progress::{DownloadEvent, FileProgress, FileStatus, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFError, HFRepositorySync, RepoTypeModel};
use indicatif::{ProgressBar, ProgressStyle};

use crate::BoxError;

/// One revision of one model on the hub.
pub struct Origin {
    repo: HFRepositorySync<RepoTypeModel>,
    revision: String,
    /// The model's address, for messages.
    url: String,
    /// How long the server may stay silent.
    timeout: Duration,
}

impl Origin {
    /// The model's current revision, and its folder in the cache, which then has `config.json`.
    pub fn snapshot(model: &str) -> Result<(Self, PathBuf), BoxError> {
        let mut origin = Self::new(model)?;
        let config = origin
            .get("config.json")
            .map_err(|cause| format!("`{model}` is not a folder, and {cause}"))?;

        // A snapshot's folder is named after its commit. The other files are asked for by that
        // commit, so that they match the configuration even if the model has changed since.
        let folder = config.parent().ok_or("the cache has no snapshot folder")?;
        origin.revision = folder.file_name().unwrap_or_default().to_string_lossy().into();
        Ok((origin, folder.into()))
    }

    fn new(model: &str) -> Result<Self, BoxError> {
        let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").map_or(Ok(30), |seconds| {
            seconds.parse::<u32>().map_err(|_| {
                format!("HF_HUB_DOWNLOAD_TIMEOUT is `{seconds}`, not a whole number of seconds")
            })
        })?;
        let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let url = format!("{}/{model}", endpoint.trim_end_matches('/'));
        // The pauses between retries would count as silence, and a timeout would hide the cause.
        let mut client =
            HFClient::builder().endpoint(endpoint).cache_dir(cache_folder()?).retry_max_attempts(0);
        if let Some(token) = variable("HF_TOKEN") {
            client = client.token(token);
        }
        let (owner, name) = hf_hub::split_id(model);
        let repo = client.build_sync()?.model(owner, name);
        let timeout = Duration::from_secs(seconds.into());
        Ok(Self { repo, revision: "main".into(), url, timeout })
    }

    /// The cache is asked first, so that a cached model needs no network.
    pub fn get(&self, file: &str) -> Result<PathBuf, BoxError> {
        let request = self.repo.download_file().filename(file).revision(&self.revision);
        request.local_files_only(true).send().or_else(|_| {
            self.download(file).map_err(|cause| {
                format!("cannot download {file} from {}: {cause}", self.url).into()
            })
        })
    }

    /// `hf-hub` has no timeout, so it runs on a thread of its own, which is abandoned if it stalls.
    fn download(&self, file: &str) -> Result<PathBuf, BoxError> {
        if is_set("HF_HUB_OFFLINE") {
            return Err("it is not in the cache, and HF_HUB_OFFLINE is set".into());
        }
        let bar = progress_bar(file)?;
        if bar.is_hidden() {
            eprintln!("downloading {file} from {}", self.url);
        }
        let (sender, reports) = mpsc::channel();
        let (repo, revision, file) = (self.repo.clone(), self.revision.clone(), file.to_owned());
        let reporter = Arc::new(Reporter { sender, bar, is_plain_http: OnceLock::new() });
        std::thread::spawn(move || {
            let result = loop {
                let request = repo.download_file().filename(&file).revision(&revision);
                match request.progress(reporter.clone()).send() {
                    // Another process is downloading the file, and `hf-hub` waits only 10 s for it.
                    Err(HFError::CacheLockTimeout { .. }) => {}
                    result => break result,
                }
            };
            reporter.end(result.map_err(explained));
        });
        loop {
            match reports.recv_timeout(self.timeout) {
                Ok(Report::Alive) => {}
                Ok(Report::Ended(result)) => return result,
                Err(RecvTimeoutError::Timeout) => {
                    return Err(format!("the server sent nothing for {:?}", self.timeout).into());
                }
                Err(RecvTimeoutError::Disconnected) => return Err("the client panicked".into()),
            }
        }
    }
}

/// What the downloading thread tells the thread that waits for it.
enum Report {
    Alive,
    Ended(Result<PathBuf, BoxError>),
}

/// Follows one download, on the downloading thread. The bar counts bytes even when it is hidden.
struct Reporter {
    sender: Sender<Report>,
    bar: ProgressBar,
    /// Whether the file is the body of one HTTP response, as opposed to chunks from Xet storage.
    /// The first report tells: only Xet sends totals, and it sends them before any file's status.
    is_plain_http: OnceLock<bool>,
}

impl Reporter {
    fn end(&self, result: Result<PathBuf, BoxError>) {
        self.bar.finish_and_clear();
        _ = self.sender.send(Report::Ended(result));
    }

    fn follow(&self, file: &FileProgress) {
        let (received, size) = (self.bar.position(), file.total_bytes);
        match file.status {
            FileStatus::Started => _ = self.is_plain_http.set(true),
            FileStatus::InProgress => self.bar.set_position(file.bytes_completed),
            // A response that states no length ends without an error when its connection breaks.
            FileStatus::Complete if self.is_plain_http.get() == Some(&true) && received < size => {
                self.end(Err(format!("the server sent {received} of {size} bytes").into()));
                // `hf-hub` would now put the cut-off file in the cache, and only unwinding stops it.
                std::panic::resume_unwind(Box::new(()));
            }
            FileStatus::Complete => {}
        }
    }
}

impl ProgressHandler for Reporter {
    fn on_progress(&self, event: &ProgressEvent) {
        _ = self.sender.send(Report::Alive);
        let ProgressEvent::Download(event) = event else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => self.bar.set_length(*total_bytes),
            DownloadEvent::Progress { files } => files.iter().for_each(|file| self.follow(file)),
            DownloadEvent::AggregateProgress { bytes_completed, .. } => {
                _ = self.is_plain_http.set(false);
                self.bar.set_position(*bytes_completed);
            }
            DownloadEvent::Complete => {}
        }
    }
}

fn progress_bar(file: &str) -> Result<ProgressBar, BoxError> {
    let hidden = is_set("HF_HUB_DISABLE_PROGRESS_BARS");
    let bar = if hidden { ProgressBar::hidden() } else { ProgressBar::no_length() };
    let style = "{msg} {wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}";
    Ok(bar.with_style(ProgressStyle::with_template(style)?).with_message(file.to_owned()))
}

fn explained(error: HFError) -> BoxError {
    match error {
        HFError::AuthRequired { .. }
        | HFError::Forbidden { .. }
        | HFError::RepoNotFound { .. }
        | HFError::EntryNotFound { .. } => {
            format!("there is no such model or file, or it needs HF_TOKEN ({error})").into()
        }
        // A request's own message leaves out the reason, such as a certificate that is not trusted.
        HFError::Request { source, .. } => {
            let causes = std::iter::successors(Some(&source as &dyn Error), |&it| it.source());
            causes.map(ToString::to_string).collect::<Vec<_>>().join(": ").into()
        }
        other => other.into(),
    }
}

/// The cache folder that the Python client would use. `hf-hub`'s own choice differs where a variable
/// is empty, and where `HOME` is not set, as on Windows.
fn cache_folder() -> Result<PathBuf, BoxError> {
    let places = [
        ("HF_HUB_CACHE", ""),
        ("HUGGINGFACE_HUB_CACHE", ""),
        ("HF_HOME", "hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
    ];
    let named = places.into_iter().find_map(|(name, below)| {
        std::env::var_os(name).filter(|it| !it.is_empty()).map(|it| Path::new(&it).join(below))
    });
    let usual = || Some(std::env::home_dir()?.join(".cache/huggingface/hub"));
    Ok(named.or_else(usual).ok_or("there is no home folder to cache models in; set HF_HOME")?)
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn is_set(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}
