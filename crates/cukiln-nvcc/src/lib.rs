//! A compile or a device link in, cached steps out.

mod command_line;
mod compile;
mod depfile;
mod device_pass;
mod host;
mod includes;
mod libraries;
mod markers;
mod pipeline;
mod plan;
mod shell;

pub use command_line::CommandLine;
pub use compile::{Compiled, Nvcc, Unsupported, WorkingDirectory};
pub use depfile::parse_depfile;
pub use host::HostCompiler;
pub use includes::{Include, IncludeGraph};
pub use plan::{Command, Plan, Role};

pub(crate) fn strings<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(str::to_owned).into()
}
