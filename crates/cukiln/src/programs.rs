//! How to start a program that was built.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use cukiln_problem::Problem;
use cukiln_rules::{Graph, NodeId, OutputTree};
use cukiln_workspace::{Entity, TestOptions, Workspace};

pub struct Launch {
    /// This and the other paths start from the workspace's root.
    pub program: PathBuf,
    pub args: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub runfiles: Vec<PathBuf>,
    pub uses_cuda: bool,
    directory: PathBuf,
}

impl Launch {
    pub fn new(graph: &Graph, target: NodeId, outputs: &OutputTree, workspace: &Workspace) -> Result<Self> {
        let node = &graph.nodes[target];
        let program =
            node.program.as_ref().ok_or_else(|| Problem::new(format!("`{}` is not a program", node.label)))?;
        let mut environment: BTreeMap<_, _> = program.env.iter().cloned().collect();
        if matches!(workspace.get(&node.label)?, Entity::Rule(rule) if rule.is_test()) {
            let binary = outputs.short_path(&node.files[0].path).display().to_string();
            let own =
                [("TEST_WORKSPACE", "_main".into()), ("TEST_TARGET", node.label.to_string()), ("TEST_BINARY", binary)];
            environment.extend(own.map(|(name, value)| (name.to_owned(), value)));
        }
        Ok(Self {
            program: node.files[0].path.clone(),
            args: program.args.clone(),
            environment,
            runfiles: graph.runfiles(target).into_iter().map(|file| file.path.clone()).collect(),
            uses_cuda: node.uses_cuda,
            directory: outputs.make_runfiles(graph, target, workspace)?,
        })
    }

    /// `inherits` says whether it gets this process's environment too.
    pub fn command(&self, run_under: &[String], inherits: bool) -> Result<Command> {
        let (program, directory) = (std::path::absolute(&self.program)?, std::path::absolute(&self.directory)?);
        let mut command = Command::new(run_under.first().map_or(program.as_os_str(), |it| it.as_ref()));
        if let Some((_, own_args)) = run_under.split_first() {
            command.args(own_args).arg(&program);
        }
        if !inherits {
            command.env_clear();
        }
        let runfiles = directory.parent().unwrap_or(&directory);
        command.args(&self.args).envs(&self.environment).env("RUNFILES_DIR", runfiles).env("PWD", &directory);
        command.envs(self.environment.contains_key("TEST_TARGET").then_some(("TEST_SRCDIR", runfiles)));
        command.current_dir(&directory);
        Ok(command)
    }
}

pub fn to_run(
    graph: &Graph,
    targets: &[NodeId],
    outputs: &OutputTree,
    workspace: &Workspace,
    options: &TestOptions,
) -> Result<Command> {
    match targets {
        [target] => Launch::new(graph, *target, outputs, workspace)?.command(&options.run_under, true),
        _ => {
            Err(Problem::new(format!("`run` needs one program, and the pattern names {} targets", targets.len()))
                .into())
        }
    }
}
