//! BUILD, .bzl and .bazelrc files in, plain configured targets out. The only user of Starlark.

mod attributes;
mod bazelrc;
mod builtin;
mod configure;
mod glob;
mod label;
mod loader;
mod module_file;
mod options;
mod package;
mod pattern;
mod remote_options;
mod starlark_api;
mod starlark_values;
mod workspace;

pub use attributes::{RuleKind, Value};
pub use configure::Target;
pub use label::{Label, PackageId};
pub use loader::Repositories;
pub use module_file::{Tag, cuda_tags};
pub use options::{Configuration, Mode, Options};
pub use pattern::Match;
pub use workspace::{Entity, Workspace};

use cukiln_problem::Problem;

/// Larger than any BUILD, .bzl or .bazelrc file in real use.
const MAX_FILE_BYTES: u64 = 32 << 20;

/// Reads a text file as any editor may have saved it. `shown` is its name in messages.
fn read_text(path: &std::path::Path, shown: &str) -> anyhow::Result<String> {
    if fs_err::metadata(path)?.len() > MAX_FILE_BYTES {
        return Err(Problem::new(format!("`{shown}` is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)).into());
    }
    let bytes = fs_err::read(path)?;
    if bytes.contains(&0) {
        return Err(Problem::new(format!("`{shown}` is not UTF-8 text")).hint("save it as UTF-8").into());
    }
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}
