//! Finds a model's files for the example programs, in a folder or on Hugging Face.

#[cfg(feature = "download")]
mod download;

use std::path::{Path, PathBuf};

#[cfg(feature = "download")]
use crate::download::Origin;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Where a model's files come from.
pub struct ModelFiles {
    folder: PathBuf,
    /// The source of the files that the folder lacks, if the folder is a snapshot in the cache.
    origin: Option<Origin>,
}

impl ModelFiles {
    /// `model` is a folder, or else a name on the hub such as `openai-community/gpt2`.
    ///
    /// # Errors
    ///
    /// If it is neither, or the model's `config.json` cannot be downloaded.
    pub fn find(model: &Path) -> Result<Self, BoxError> {
        if model.is_dir() {
            return Ok(Self { folder: model.into(), origin: None });
        }
        let name = model.to_str().filter(|name| is_model_name(name)).ok_or_else(|| {
            format!("`{}` is neither a folder nor a name like OWNER/MODEL", model.display())
        })?;
        let (origin, folder) = Origin::snapshot(name)?;
        Ok(Self { folder, origin: Some(origin) })
    }

    /// The path of one file, after downloading it if need be.
    ///
    /// # Errors
    ///
    /// If the model has no such file, or the download fails.
    pub fn get(&self, file: &str) -> Result<PathBuf, BoxError> {
        let path = self.folder.join(file);
        match &self.origin {
            _ if path.exists() => Ok(path),
            Some(origin) => origin.get(file),
            None => Err(format!("the folder {} has no {file}", self.folder.display()).into()),
        }
    }
}

/// Without downloads, a model has no origin.
#[cfg(not(feature = "download"))]
enum Origin {}

#[cfg(not(feature = "download"))]
impl Origin {
    fn snapshot(model: &str) -> Result<(Self, PathBuf), BoxError> {
        Err(format!("`{model}` is not a folder, and this build lacks the `download` feature")
            .into())
    }

    fn get(&self, _file: &str) -> Result<PathBuf, BoxError> {
        match *self {}
    }
}

/// A model's name becomes a path, so it must not be able to leave the cache.
fn is_model_name(name: &str) -> bool {
    let is_word = |part: &str| {
        part.starts_with(|letter: char| letter.is_ascii_alphanumeric())
            && part.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
    };
    name.split('/').count() <= 2 && name.split('/').all(is_word)
}
