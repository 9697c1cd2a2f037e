//! The compile database.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use crate::graph::{Action, Language};
use crate::{Graph, Tools};

/// Every compile in the graph, as a command that the compiler itself can run.
pub fn compile_commands(graph: &Graph, tools: &Tools, root: &Path) -> Result<String> {
    let mut entries = Vec::new();
    for task in &graph.tasks {
        let Action::Compile { language, source, args } = &task.action else { continue };
        let program = match language {
            Language::Cuda => &tools.toolkit()?.nvcc,
            other => &tools.compiler_for(*other)?.program,
        };
        let [directory, program, file, output] = [root, program, source, &task.output].map(Path::to_string_lossy);
        let arguments: Vec<_> =
            [&*program].into_iter().chain(args.iter().map(String::as_str)).chain([&*file, "-o", &*output]).collect();
        entries.push(json!({ "directory": directory, "file": file, "output": output, "arguments": arguments }));
    }
    Ok(serde_json::to_string_pretty(&entries)? + "\n")
}
