//! Visits each target once, after its dependencies.

use std::path::{Path, PathBuf};

use anyhow::Result;

use cukiln_workspace::{Entity, Label, RuleKind, Target, Workspace};
use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use crate::graph::{Action, File, Graph, Node, NodeId, Role, Task, TaskId};

use crate::{OutputTree, Problem, Tools};

/// Every attribute that names targets to build or files to read.
const EDGES: &str = "srcs hdrs textual_hdrs deps implementation_deps dynamic_deps data actual additional_compiler_inputs \
    additional_linker_inputs static_library pic_static_library shared_library interface_library objects pic_objects";
const LOCAL_TAGS: [&str; 6] =
    ["local", "no-cache", "no-remote", "no-remote-cache", "no-remote-cache-upload", "no-remote-exec"];
const MAX_DEPTH: usize = 20_000;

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
            Entity::Rule(target) => {
                self.path.insert(label.clone());
                let analysed = self.analyse(&target);
                self.path.pop();
                // The built-in BUILD files are no place to send a user: their errors go to the target that uses them.
                analysed.map_err(|error| {
                    if label.package.repository.is_empty() { Problem::locate(error, &target.location) } else { error }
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
        let mut incompatibility = self.own_incompatibility(target)?;
        for label in EDGES.split_whitespace().flat_map(|attribute| target.labels(attribute)) {
            if incompatibility.is_none() {
                self.workspace.check_access(target, label)?;
                let id = self.visit(label)?;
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
        self.check_edges(id)?;
        match target.kind {
            RuleKind::CudaLibrary | RuleKind::CudaObjects | RuleKind::CcLibrary => self.library(id, target)?,
            RuleKind::CcImport => self.import(id, target)?,
            RuleKind::CcSharedLibrary => self.shared_library(id, target)?,
            RuleKind::CudaPtx | RuleKind::CudaCubin | RuleKind::CudaFatbin | RuleKind::CudaLtoir => {
                self.kernel_files(id, target)?
            }
            RuleKind::ToolkitLibrary => self.toolkit_library(id, target)?,
            RuleKind::ToolkitFiles => self.toolkit_files(id, target)?,
            RuleKind::WriteFile => self.write_file(id, target)?,
            RuleKind::Filegroup => self.graph.nodes[id].files = self.files_in(target, "srcs"),
            kind if kind.is_program() => self.program(id, target)?,
            _ => {}
        }
        Ok(id)
    }

    fn own_incompatibility(&self, target: &Target) -> Result<Option<String>> {
        let needs_cuda =
            target.kind.is_cuda() || [RuleKind::ToolkitLibrary, RuleKind::ToolkitFiles].contains(&target.kind);
        if needs_cuda && !self.workspace.configuration.is_cuda_enabled() {
            return Ok(Some(format!("`{}` needs CUDA, which is switched off", target.label)));
        }
        for constraint in target.labels("target_compatible_with") {
            if !self.workspace.holds(constraint)? {
                return Ok(Some(format!("`{}` needs `{constraint}`", target.label)));
            }
        }
        Ok(None)
    }

    fn check_edges(&self, id: NodeId) -> Result<(), Problem> {
        let nodes = &self.graph.nodes;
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

    pub(crate) fn declares(target: &Target, label: &Label) -> bool {
        EDGES.split_whitespace().flat_map(|attribute| target.labels(attribute)).any(|declared| declared == label)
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
