//! Configured targets in; compiles, archives and links out.
//!
//! [`Analysis`] turns targets into a [`Graph`] of tasks without running a compiler, and [`Execution`] runs them. All
//! paths are relative to the workspace's root, which must be the working directory.

mod analysis;
pub mod bazel;
mod clang;
mod compile_commands;
mod compile_flags;
mod diagnostics;
mod execution;
mod expand;
mod generate;
mod graph;
mod host_link;
mod inherited;
mod layering;
mod library;
mod link;
mod link_spec;
mod outputs;
mod program;
mod repositories;
mod script;
mod sources;
mod toolkit_link;
mod toolkit_rules;
mod tools;

pub use analysis::Analysis;
pub use compile_commands::compile_commands;
pub use diagnostics::with_known_cause;
pub use execution::{Execution, Reporter};
pub use expand::relocate_options;
pub use graph::{File, Graph, Node, NodeId, Program};
pub use outputs::OutputTree;
pub use repositories::{ToolkitRepositories, export};
pub use script::observe_libraries;
pub use tools::Tools;

use cukiln_problem::Problem;
