//! What the user said about toolkits, in the environment, on the command line or in a workspace.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};

#[derive(Clone, Debug)]
pub struct Settings {
    /// A release to install and use, whatever the machine has.
    pub version: Option<String>,
    /// `toolkit_path` in MODULE.bazel.
    pub root: Option<PathBuf>,
    /// Take the release from NVIDIA's redistributable archives, even if wheels have it.
    pub prefers_redist: bool,
    /// Where that release's manifest is, if not at NVIDIA or under `CUKILN_REDIST_URL`.
    pub manifest_urls: Vec<String>,
    pub manifest_sha256: Option<String>,
    /// Where the archives of a chosen release are pinned.
    pub lock_file: Option<PathBuf>,
    /// They come before the process's own environment.
    pub variables: BTreeMap<String, String>,
    /// What relative paths in variables start from.
    typed_in: PathBuf,
}

impl Settings {
    pub fn from_env() -> Result<Self> {
        let (version, root, prefers_redist, manifest_urls, manifest_sha256, lock_file, variables) = Default::default();
        Ok(Self {
            version,
            root,
            prefers_redist,
            manifest_urls,
            manifest_sha256,
            lock_file,
            variables,
            typed_in: std::env::current_dir()?,
        })
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        let value = self.variables.get(name).cloned().or_else(|| std::env::var(name).ok());
        value.map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    pub fn path(&self, variable: &str) -> Option<PathBuf> {
        self.variable(variable).map(|path| self.typed_in.join(path))
    }

    /// The version of `CUDA`, `CUDNN` and so on that TensorFlow's and XLA's variables ask for.
    pub fn hermetic_version(&self, product: &str) -> Option<String> {
        self.variable(&format!("HERMETIC_{product}_VERSION"))
            .or_else(|| self.variable(&format!("TF_{product}_VERSION")))
    }

    /// The directory that `variable` names, else `name` under an XDG base directory, whose default is `in_home`.
    pub fn directory(&self, variable: &str, xdg_variable: &str, in_home: &str, name: &str) -> Result<PathBuf> {
        let base = || self.path(xdg_variable).or_else(|| Some(std::env::home_dir()?.join(in_home)));
        let directory = self.path(variable).or_else(|| Some(base()?.join(name)));
        directory.with_context(|| format!("there is no home directory: set `{variable}`"))
    }
}
