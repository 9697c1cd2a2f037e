//! The actions and repositories of the rule set in `bazel/`.
//!
//! Its Starlark only gathers attributes and files, and writes them as JSON. They become the same flags and device links
//! here as a BUILD file's do. The JSON has no version: the module and the program must be of one release.

mod link;
mod rule;
mod tools;

use std::path::Path;

use anyhow::{Context, Result};
use cukiln_engine::Engine;
use cukiln_nvcc::RESULT;
use cukiln_nvcc::link::response_file;

pub use self::link::link;
use self::rule::Rule;
pub use self::tools::{TOOLS_REPOSITORY, write_tools};
use crate::graph::{Action, Graph, Linking, Task};
pub use crate::repositories::export::{extension_repositories, write_for_extension};
use crate::{Execution, Reporter};

/// What every action works with.
pub struct Invocation<'a> {
    pub engine: &'a Engine,
    pub reporter: &'a dyn Reporter,
    /// The file that describes the action's target.
    pub rule: &'a Path,
    pub output: &'a Path,
}

impl Invocation<'_> {
    /// The one task of an action's graph, whose first node is the action's target.
    fn task(&self, action: Action) -> Task {
        Task { owner: 0, output: self.output.to_owned(), needs: Vec::new(), action }
    }
}

pub fn compile(invocation: &Invocation, source: &Path, verifies: bool) -> Result<()> {
    let rule: Rule = read(invocation.rule)?;
    let configuration = rule.configuration();
    let tools = rule.tools(invocation.engine, &configuration)?;
    let flags = rule.flags(&tools, &configuration);
    let archs = flags.archs()?;
    let id = invocation.output.to_string_lossy();
    let (language, args) = flags.object_args(&rule.context(&tools)?, &archs, rule.rdc || archs.has_lto(), &id)?;
    let task = invocation.task(Action::Compile { language, source: source.to_owned(), args: args.clone() });
    let graph = Graph { nodes: vec![rule::node(&rule.label)?], ..Graph::default() };
    let compiled =
        Execution::new(&graph, &tools, invocation.reporter, verifies).compile(&task, language, source, &args)?;
    Ok(invocation.engine.write(&compiled.outcome.outputs[RESULT], invocation.output)?)
}

/// Writes the host linker's share of a CUDA rule's `linkopts` as a response file.
pub fn host_flags(invocation: &Invocation) -> Result<()> {
    let rule: Rule = read(invocation.rule)?;
    let configuration = rule.configuration();
    let mut linking = Linking::default();
    rule.flags(&rule.tools(invocation.engine, &configuration)?, &configuration).link_options(&mut linking)?;
    Ok(fs_err::write(invocation.output, response_file(&linking.host_flags))?)
}

fn read<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_slice(&fs_err::read(path)?).with_context(|| {
        format!("cannot read `{}`; the Bazel module and the program must be of one cukiln release", path.display())
    })
}
