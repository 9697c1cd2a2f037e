//! Decides which toolkit to use.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::{DEFAULT_RELEASE, Installer, Problem, Toolkit};

const STANDARD_ROOT: &str = "/usr/local/cuda";

/// The toolkit that this machine already has, if any. A setting that names no toolkit is an error.
pub fn find_installed() -> Result<Option<Toolkit>> {
    for variable in ["CUDA_PATH", "CUDA_HOME"] {
        if let Some(root) = setting(variable) {
            return at_root(&root).map(Some).map_err(|error| match error.is::<Problem>() {
                true => error,
                false => Problem::new(format!("`{variable}` does not name a CUDA toolkit: {error:#}"))
                    .hint(format!("set `{variable}` to the directory above nvcc's `bin`, or unset it"))
                    .into(),
            });
        }
    }
    let on_path = which::which_all("nvcc").into_iter().flatten().find(|nvcc| !is_cukiln(nvcc));
    let standard = Some(Path::new(STANDARD_ROOT).join("bin/nvcc")).filter(|nvcc| nvcc.is_file());
    on_path.or(standard).map(|nvcc| Toolkit::of_nvcc(&nvcc)).transpose()
}

fn at_root(root: &Path) -> Result<Toolkit> {
    // Under Debian's /usr, and in some conda environments, bin/nvcc only leads to the toolkit.
    Toolkit::at(root).or_else(|error| Toolkit::of_nvcc(&root.join("bin/nvcc")).map_err(|_| error))
}

/// The given release, else the machine's own toolkit, else the default release. A release is installed on first use.
pub fn find_or_install(release: Option<&str>, installer: &Installer) -> Result<Toolkit> {
    match release {
        Some(release) => installer.install(release, &[]),
        None => find_installed()?.map_or_else(|| installer.install(DEFAULT_RELEASE, &[]), Ok),
    }
}

/// A link named nvcc that leads back to this program.
pub fn is_cukiln(nvcc: &Path) -> bool {
    nvcc.canonicalize()
        .is_ok_and(|real| real.ends_with("cukiln") || std::env::current_exe().is_ok_and(|own| own == real))
}

fn setting(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The directory that `variable` names, else `name` under an XDG base directory, whose default is `in_home`.
pub fn data_directory(variable: &str, xdg_variable: &str, in_home: &str, name: &str) -> Result<PathBuf> {
    let base = || setting(xdg_variable).or_else(|| Some(std::env::home_dir()?.join(in_home)));
    let directory = setting(variable).or_else(|| Some(base()?.join(name)));
    Ok(std::path::absolute(directory.with_context(|| format!("there is no home directory: set `{variable}`"))?)?)
}
