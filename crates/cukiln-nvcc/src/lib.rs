//! A compile or a device link in, cached steps out.

mod arch_tests;
mod base_directory;
mod call;
mod command_line;
mod compile;
mod depfile;
mod device_pass;
mod header_facts;
mod host;
mod host_pass;
mod includes;
mod libraries;
pub mod link;
mod markers;
mod pipeline;
mod plan;
mod proofs;
mod room;
mod sharing;
mod shell;
mod source_stamps;
mod stand_in;
mod verify;

pub use base_directory::BaseDirectory;
pub use call::Call;
pub use command_line::{CommandLine, escape_value};
pub use compile::{Compiled, Nvcc, Unsupported, WorkingDirectory};
pub use cukiln_preprocess::IS_OPTIMISED;
pub use depfile::parse_depfile;
pub use host::{HostCompiler, environment_key, flag_values};
pub use includes::{Include, IncludeGraph};
pub use libraries::normalise;
pub use plan::{Command, Plan, RESULT, Role};

/// `OnceLock::get_or_try_init`, which is not stable yet.
pub fn get_or_try<T>(cell: &std::sync::OnceLock<T>, make: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

pub fn strings<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(str::to_owned).into()
}

#[cfg(test)]
mod tests;
