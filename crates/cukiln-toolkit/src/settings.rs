//! What the user said about toolkits, in the environment, on the command line or in a workspace.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::Problem;
use crate::release::numbers;

pub(crate) const MIRROR_VARIABLE: &str = "CUKILN_REDIST_URL";
const FIRST_WITH_WHEELS: u32 = 13;
const DEFAULT_CACHE_GIGABYTES: f64 = 20.0;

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

    pub(crate) fn uses_redist(&self, wanted: &str) -> Result<bool, Problem> {
        let parts = numbers(wanted);
        if parts.len() != wanted.split('.').count() {
            return Err(
                Problem::new(format!("`{wanted}` is not a CUDA version")).hint("write it as `13.0` or `12.9.1`")
            );
        }
        Ok(self.prefers_redist || self.variable(MIRROR_VARIABLE).is_some() || parts[0] < FIRST_WITH_WHEELS)
    }

    pub fn cache_directory(&self) -> Result<PathBuf> {
        self.directory("CUKILN_CACHE_DIR", "XDG_CACHE_HOME", ".cache", "cukiln")
    }

    /// In bytes.
    pub fn cache_limit(&self) -> Result<u64> {
        let gigabytes = self.variable("CUKILN_CACHE_GB").map_or(Ok(DEFAULT_CACHE_GIGABYTES), |value| value.parse());
        Ok((gigabytes.context("`CUKILN_CACHE_GB` must be a number of gigabytes")? * 1e9) as u64)
    }

    /// The directory that `variable` names, else `name` under an XDG base directory, whose default is `in_home`.
    pub fn directory(&self, variable: &str, xdg_variable: &str, in_home: &str, name: &str) -> Result<PathBuf> {
        let base = || self.path(xdg_variable).or_else(|| Some(std::env::home_dir()?.join(in_home)));
        let directory = self.path(variable).or_else(|| Some(base()?.join(name)));
        directory.with_context(|| format!("there is no home directory: set `{variable}`"))
    }
}
