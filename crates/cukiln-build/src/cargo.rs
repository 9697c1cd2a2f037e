//! What Cargo tells a build script, and what the script tells Cargo.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use cukiln_engine::log::Log;
use cukiln_engine::{Event, Jobs, Listener};

/// Variables that choose the toolkit, the host compiler or the code.
const VARIABLES: &str = "CC CONDA_PREFIX CPATH CPLUS_INCLUDE_PATH CUDA_HOME CUDA_PATH CUKILN_ARCHS CUKILN_TOOLKIT_DIR CXX \
    HERMETIC_CUDA_VERSION LOCAL_CUDA_PATH NVCC_APPEND_FLAGS NVCC_CCBIN NVCC_PREPEND_FLAGS VIRTUAL_ENV";

// SAFETY: Cargo keeps the descriptors that it names open for the whole script, and they are taken only once.
static JOBSERVER: LazyLock<Option<jobserver::Client>> = LazyLock::new(|| unsafe { jobserver::Client::from_env() });

pub fn variable(name: &str) -> Result<String> {
    std::env::var(name).with_context(|| format!("cukiln-build runs in a build script, where Cargo sets `{name}`"))
}

pub fn jobs() -> Result<Jobs> {
    match JOBSERVER.clone() {
        Some(client) => Ok(Jobs::Jobserver(client)),
        None => Ok(Jobs::Count(variable("NUM_JOBS")?.parse()?)),
    }
}

/// The host code follows Cargo's profile. Device code is always optimised.
pub fn profile_flags() -> Result<Vec<String>> {
    let level = variable("OPT_LEVEL")?.parse().unwrap_or(2);
    let debug = (variable("DEBUG")? != "false").then(|| "-Xcompiler=-g".to_owned());
    Ok([format!("-O{level}"), "-Xcompiler=-fPIC,-ffunction-sections,-fdata-sections".into()]
        .into_iter()
        .chain(debug)
        .collect())
}

pub fn tell(key: &str, value: impl std::fmt::Display) {
    value.to_string().lines().for_each(|line| println!("cargo::{key}={line}"));
}

pub fn watch_variables() {
    VARIABLES.split_whitespace().for_each(|name| tell("rerun-if-env-changed", name));
}

/// Watches files, and the directories in which a new header could take the place of one of them.
pub fn watch(files: &BTreeSet<PathBuf>, includes: &[PathBuf], out_dir: &Path) {
    let own = files.iter().filter(|file| file.is_relative()).filter_map(|file| file.parent());
    let directories: BTreeSet<_> = own.chain(includes.iter().map(PathBuf::as_path)).collect();
    // What the build itself writes would make every build run the script again.
    let out_dir = out_dir.canonicalize().unwrap_or_default();
    let is_apart =
        |path: &&Path| path.canonicalize().is_ok_and(|it| !out_dir.starts_with(&it) && !it.starts_with(&out_dir));
    for path in files.iter().map(PathBuf::as_path).chain(directories).filter(is_apart) {
        tell("rerun-if-changed", path.display());
    }
}

/// `CUKILN_LOG`, and warnings where Cargo shows them.
pub struct CargoListener(pub Log);

impl Listener for CargoListener {
    fn hear(&self, event: Event) {
        self.0.hear(event);
    }

    fn warn(&self, text: &str) {
        tell("warning", text);
    }
}
