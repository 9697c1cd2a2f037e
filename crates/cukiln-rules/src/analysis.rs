//! Visits each target once, after its dependencies.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use cukiln_workspace::{Entity, Label, RuleKind, Target, Unsupported, Workspace};
use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use crate::graph::{Action, File, Graph, Node, NodeId, Role, Task, TaskId};
use crate::library::is_linker_script;
use crate::{OutputTree, Problem, Tools};

const LOCAL_TAGS: [&str; 6] =
    ["local", "no-cache", "no-remote", "no-remote-cache", "no-remote-cache-upload", "no-remote-exec"];
const MAX_DEPTH: usize = 20_000;
const FOR_BAZEL: &str =
    "only Bazel can build this; cukiln's rule set for Bazel gives it the same CUDA rules (docs/bazel.md)";

pub struct Analysis<'a> {
    pub graph: Graph,
    /// Whether some CUDA source is compiled with no architecture named.
    pub(crate) uses_default_arch: bool,
    pub(crate) workspace: &'a Workspace,
    pub(crate) tools: &'a Tools<'a>,
    pub(crate) outputs: &'a OutputTree,
    ids: FxHashMap<Label, NodeId>,
    writers: FxHashMap<PathBuf, NodeId>,
    /// The targets whose dependencies are being visited.
    path: IndexSet<Label>,
}

impl<'a> Analysis<'a> {
    pub fn new(workspace: &'a Workspace, tools: &'a Tools, outputs: &'a OutputTree) -> Self {
        let (graph, ids, writers, path) = Default::default();
        Self { graph, uses_default_arch: false, workspace, tools, outputs, ids, writers, path }
    }

    /// nvcc's default architecture, if some source will be built for it.
    pub fn default_arch_in_use(&self) -> Result<Option<String>> {
        self.uses_default_arch.then(|| self.tools.nvcc()?.default_arch()).transpose()
    }

    pub fn visit(&mut self, label: &Label) -> Result<NodeId> {
        if let Some(&id) = self.ids.get(label) {
            return Ok(id);
        }
        if let Some(start) = self.path.get_index_of(label) {
            let cycle: Vec<_> = self.path[start..].iter().chain([label]).map(Label::to_string).collect();
            return Err(Problem::new(format!("these targets depend on each other: {}", cycle.join(" -> "))).into());
        }
        if self.path.len() >= MAX_DEPTH {
            return Err(Problem::new(format!("`{label}` is more than {MAX_DEPTH} dependencies deep")).into());
        }
        let id = match self.workspace.get(label)? {
            Entity::File(path) => {
                let id = self.add_node(label, label.to_string());
                self.graph.nodes[id].files.push(File::source(path));
                id
            }
            Entity::Output(rule) => {
                self.path.insert(label.clone());
                let writer = self.visit(&rule);
                self.path.pop();
                let (writer, id) = (writer?, self.add_node(label, label.to_string()));
                let (writer, path) = (&self.graph.nodes[writer], self.outputs.path_of(label));
                let files = writer.files.iter().filter(|file| file.path == path).cloned().collect();
                (self.graph.nodes[id].incompatibility, self.graph.nodes[id].files) =
                    (writer.incompatibility.clone(), files);
                id
            }
            Entity::Rule(target) => {
                self.path.insert(label.clone());
                let analysed = self.analyse(&target);
                self.path.pop();
                // The built-in BUILD files are no place to send a user: their errors go to the target that uses them.
                analysed.map_err(|error| {
                    if target.location.starts_with('@') { error } else { Problem::locate(error, &target.location) }
                })?
            }
        };
        self.ids.insert(label.clone(), id);
        Ok(id)
    }

    fn add_node(&mut self, label: &Label, location: String) -> NodeId {
        self.graph.nodes.push(Node::new(label.clone(), location));
        self.graph.nodes.len() - 1
    }

    fn analyse(&mut self, target: &Target) -> Result<NodeId> {
        let mut incompatibility = self.own_incompatibility(target)?.map(Arc::new);
        for label in target.dependencies() {
            if incompatibility.is_none() {
                let id = self.visit(label)?;
                self.workspace.check_access(target, label)?;
                incompatibility.clone_from(&self.graph.nodes[id].incompatibility);
            }
        }
        if let (RuleKind::Alias, None) = (target.kind, &incompatibility) {
            return Ok(self
                .nodes_in(target, "actual")
                .pop()
                .ok_or_else(|| target.problem("an `alias` needs `actual`"))?);
        }
        let id = self.add_node(&target.label, target.location.clone());
        self.graph.nodes[id].stays_local = target.texts("tags").any(|tag| LOCAL_TAGS.contains(&tag));
        if incompatibility.is_some() {
            self.graph.nodes[id].incompatibility = incompatibility;
            return Ok(id);
        }
        let edges = ["deps", "implementation_deps", "dynamic_deps", "data"].map(|name| self.nodes_in(target, name));
        let node = &mut self.graph.nodes[id];
        [node.deps, node.implementation_deps, node.dynamic_deps, node.data] = edges;
        if ![RuleKind::ShLibrary, RuleKind::ShBinary, RuleKind::ShTest].contains(&target.kind) {
            self.sort_edges(id)?;
        }
        match target.kind {
            RuleKind::CudaLibrary | RuleKind::CudaObjects | RuleKind::CcLibrary => self.library(id, target)?,
            RuleKind::CcImport => self.import(id, target)?,
            RuleKind::CcSharedLibrary => self.shared_library(id, target)?,
            RuleKind::CudaPtx | RuleKind::CudaCubin | RuleKind::CudaFatbin | RuleKind::CudaLtoir => {
                self.kernel_files(id, target)?
            }
            RuleKind::ToolkitLibrary => self.toolkit_library(id, target)?,
            RuleKind::ToolkitFiles => self.toolkit_files(id, target)?,
            RuleKind::Genrule => self.genrule(id, target)?,
            RuleKind::WriteFile | RuleKind::CopyFile | RuleKind::ExpandTemplate => self.single_output(id, target)?,
            RuleKind::ShLibrary | RuleKind::ShBinary | RuleKind::ShTest => self.shell_rule(id, target)?,
            RuleKind::Filegroup => {
                self.graph.nodes[id].files = self.files_in(target, "srcs");
                // What its members need to run goes with them.
                let members = self.nodes_in(target, "srcs").into_iter();
                let with_data: Vec<_> = members.filter(|&it| !self.graph.nodes[it].with_data.is_empty()).collect();
                self.graph.nodes[id].data.extend(with_data);
            }
            kind if kind.is_program() => self.program(id, target)?,
            _ => {}
        }
        self.graph.pass_on(id);
        Ok(id)
    }

    fn own_incompatibility(&self, target: &Target) -> Result<Option<Problem>> {
        let because = |reason: &str| Problem::new(format!("`{}` {reason}", target.label));
        let for_bazel = |reason: &str| {
            let location = Some(target.location.clone()).filter(|it| !it.starts_with('@'));
            Ok(Some(Problem { location, ..because(reason).hint(FOR_BAZEL) }))
        };
        let needs_cuda =
            target.kind.is_cuda() || [RuleKind::ToolkitLibrary, RuleKind::ToolkitFiles].contains(&target.kind);
        if needs_cuda && !self.workspace.configuration.is_cuda_enabled() {
            return Ok(Some(because("needs CUDA, which is switched off")));
        }
        for constraint in target.labels("target_compatible_with") {
            match self.workspace.holds(constraint) {
                Ok(true) => {}
                Ok(false) => return Ok(Some(because(&format!("needs `{constraint}`")))),
                Err(error) => return for_bazel(&format!("needs {}", error.downcast::<Unsupported>()?.0)),
            }
        }
        target.text("reason").map_or(Ok(None), for_bazel)
    }

    /// Leaves only libraries in `deps`.
    fn sort_edges(&mut self, id: NodeId) -> Result<(), Problem> {
        let mut deps = std::mem::take(&mut self.graph.nodes[id].deps);
        let nodes = &mut self.graph.nodes;
        deps.retain(|&dep| !matches!(&nodes[dep].files[..], [file] if is_linker_script(&file.path)));
        let is_program = |&dep: &NodeId| {
            nodes[dep].interface.repository.is_some() && matches!(nodes[dep].role, Role::Files | Role::SharedLibrary)
        };
        (nodes[id].header_deps, nodes[id].deps) = deps.into_iter().partition(is_program);
        let is_library = |dep: &&Node| !matches!(dep.role, Role::Files | Role::SharedLibrary);
        if let Some(dep) = nodes[id].all_deps().map(|dep| &nodes[dep]).find(|dep| !is_library(dep)) {
            let hint = "sources and headers go in `srcs` or `hdrs`, and a `cc_shared_library` in `dynamic_deps`";
            return Err(Problem::new(format!(
                "`{}` depends on `{}`, which is not a library",
                nodes[id].label, dep.label
            ))
            .hint(hint));
        }
        match nodes[id].dynamic_deps.iter().map(|&dep| &nodes[dep]).find(|dep| dep.role != Role::SharedLibrary) {
            Some(dep) => Err(Problem::new(format!("`{}` in `dynamic_deps` is not a shared library", dep.label))),
            None => Ok(()),
        }
    }

    /// The node of a label that has been visited.
    pub(crate) fn node_of(&self, label: &Label) -> Option<NodeId> {
        self.ids.get(label).copied()
    }

    pub(crate) fn nodes_in(&self, target: &Target, attribute: &str) -> Vec<NodeId> {
        target.labels(attribute).map(|label| self.ids[label]).collect()
    }

    pub(crate) fn files_in(&self, target: &Target, attribute: &str) -> Vec<File> {
        self.nodes_in(target, attribute).into_iter().flat_map(|id| self.graph.nodes[id].files.clone()).collect()
    }

    /// Adds a task that writes `name` in its owner's package.
    pub(crate) fn add_task(
        &mut self,
        owner: NodeId,
        name: &Path,
        mut needs: Vec<TaskId>,
        action: Action,
    ) -> Result<File> {
        let label = &self.graph.nodes[owner].label;
        let output = self.outputs.bin().join(label.package.directory()).join(name);
        if let Some(other) = self.writers.insert(output.clone(), owner).map(|other| &self.graph.nodes[other].label)
            && other != label
        {
            return Err(Problem::new(format!("`{other}` and `{label}` both write `{}`", output.display())).into());
        }
        needs.sort();
        needs.dedup();
        self.graph.tasks.push(Task { owner, output: output.clone(), needs, action });
        Ok(File { path: output, task: Some(self.graph.tasks.len() - 1) })
    }
}
