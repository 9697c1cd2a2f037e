//! What analysis makes: a node for each target, and the tasks that build their files.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cukiln_toolkit::{ArchList, Linkage};
use cukiln_workspace::Label;
use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use crate::Problem;
use crate::inherited::Offer;
use crate::script::Script;

pub type NodeId = usize;
pub type TaskId = usize;

#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub(crate) tasks: Vec<Task>,
    /// For each source and header, the targets that declare it, and whether they let dependents include it.
    pub(crate) declared: FxHashMap<PathBuf, Vec<(NodeId, bool)>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct File {
    pub path: PathBuf,
    pub(crate) task: Option<TaskId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Role {
    /// It only stands for files.
    #[default]
    Files,
    Library,
    /// A `cuda_library`, which archives the objects of the `cuda_objects` below it.
    CudaLibrary,
    CudaObjects,
    SharedLibrary,
}

pub struct Node {
    pub label: Label,
    pub location: String,
    /// What building it by name yields.
    pub files: Vec<File>,
    /// Why it cannot be built in this configuration.
    pub incompatibility: Option<Arc<Problem>>,
    pub program: Option<Program>,
    /// Its tags keep it away from remote servers.
    pub(crate) stays_local: bool,
    /// Whether it, or anything that it needs to run, links the toolkit's libraries.
    pub uses_cuda: bool,
    pub(crate) role: Role,
    pub(crate) deps: Vec<NodeId>,
    pub(crate) implementation_deps: Vec<NodeId>,
    /// Programs in its `deps`. As in Bazel, they give their dependencies' headers and nothing to link.
    pub(crate) header_deps: Vec<NodeId>,
    pub(crate) dynamic_deps: Vec<NodeId>,
    pub(crate) data: Vec<NodeId>,
    pub(crate) interface: Interface,
    pub(crate) linking: Linking,
    /// What a compile gets by depending on it.
    pub(crate) offer: Offer,
    /// It and the targets that it needs to run, as far as they have `data`.
    pub(crate) with_data: Arc<[NodeId]>,
    /// Its compiles may include what no target declares.
    pub(crate) skips_header_check: bool,
}

/// What a target passes on to the compiles that depend on it.
#[derive(Default)]
pub struct Interface {
    pub defines: Vec<String>,
    /// They reach CUDA compiles only.
    pub cuda_defines: Vec<String>,
    pub includes: Vec<PathBuf>,
    pub system_includes: Vec<PathBuf>,
    /// Tasks that make its headers.
    pub header_tasks: Vec<TaskId>,
    pub uses_toolkit: bool,
    /// Its repository, unless that is built in.
    pub repository: Option<Arc<str>>,
}

/// What a target passes on to links.
#[derive(Default)]
pub struct Linking {
    pub objects: Vec<File>,
    /// Each with whether it is linked whole.
    pub archives: Vec<(File, bool)>,
    pub shared_libraries: Vec<File>,
    pub toolkit_libraries: Vec<(String, Linkage, PathBuf)>,
    pub host_flags: Vec<String>,
    pub device_flags: Vec<String>,
    /// Those of its compile flags that shape code again at a device link.
    pub code_flags: Vec<String>,
    /// Files that its flags name.
    pub extra_inputs: Vec<File>,
    pub needs_runtime: bool,
    /// For a shared library, the targets that its dependents must not link again.
    pub exports: Vec<NodeId>,
}

pub struct Program {
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
}

pub struct Task {
    pub owner: NodeId,
    pub output: PathBuf,
    pub needs: Vec<TaskId>,
    pub action: Action,
}

impl Task {
    /// Before a task has ever run, only its language and the size of its source tell how long it will take.
    pub(crate) fn guess_time(&self) -> Duration {
        let Action::Compile { language, source, .. } = &self.action else { return Duration::ZERO };
        let weight = if matches!(language, Language::C | Language::Cxx) { 10 } else { 100 };
        Duration::from_micros(weight * (10_000 + source.metadata().map_or(0, |it| it.len())))
    }
}

pub enum Action {
    Compile {
        language: Language,
        source: PathBuf,
        args: Vec<String>,
    },
    Archive(Vec<File>),
    Write {
        content: String,
        executable: bool,
    },
    /// A file's contents, with each first string replaced by the second.
    Copy {
        source: PathBuf,
        substitutions: Vec<[String; 2]>,
        executable: bool,
    },
    /// One of a command's outputs, by its index.
    Script(Arc<Script>, usize),
    /// An archive that holds its own device link.
    Seal(LinkSpec),
    Link(LinkSpec),
    /// A directory of links, each by its name in there and the file that it leads to.
    LinkTree(Vec<(PathBuf, PathBuf)>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Language {
    C,
    Cxx,
    Cuda,
    CudaByClang,
}

#[derive(Debug, Default)]
pub struct LinkSpec {
    pub is_shared: bool,
    pub archs: ArchList,
    /// Objects, then archives, in link order.
    pub inputs: Vec<LinkInput>,
    pub shared_libraries: Vec<File>,
    pub toolkit_libraries: Vec<(Linkage, PathBuf)>,
    pub host_flags: Vec<String>,
    pub device_flags: Vec<String>,
    pub extra_inputs: Vec<File>,
}

#[derive(Clone, Debug)]
pub struct LinkInput {
    pub owner: NodeId,
    pub file: File,
    pub is_archive: bool,
    pub whole: bool,
}

impl File {
    pub(crate) fn source(path: PathBuf) -> Self {
        Self { path, task: None }
    }
}

impl Node {
    pub(crate) fn new(label: Label, location: String) -> Self {
        let (files, incompatibility, program, role, interface, linking) = Default::default();
        let (deps, implementation_deps, header_deps, dynamic_deps, data) = Default::default();
        let (uses_cuda, offer, with_data, skips_header_check) = Default::default();
        Self {
            label,
            location,
            files,
            incompatibility,
            program,
            stays_local: false,
            role,
            deps,
            implementation_deps,
            header_deps,
            dynamic_deps,
            data,
            uses_cuda,
            offer,
            with_data,
            skips_header_check,
            interface,
            linking,
        }
    }

    /// Both kinds of edge.
    pub(crate) fn all_deps(&self) -> impl DoubleEndedIterator<Item = NodeId> + '_ {
        self.deps.iter().chain(&self.implementation_deps).copied()
    }

    /// The edges over which it passes headers on.
    pub(crate) fn public_deps(&self) -> impl DoubleEndedIterator<Item = NodeId> + '_ {
        self.deps.iter().chain(&self.header_deps).copied()
    }

    /// The edges over which its own compiles get headers.
    pub(crate) fn compile_deps(&self) -> impl DoubleEndedIterator<Item = NodeId> + '_ {
        self.public_deps().chain(self.implementation_deps.iter().copied())
    }

    pub(crate) fn problem(&self, message: impl Into<String>) -> Problem {
        Problem::new(message).at(&self.location)
    }
}

impl Graph {
    /// `start` and all that `edges` lead to from there, each node before what it leads to first.
    pub(crate) fn reach<'g, I: DoubleEndedIterator<Item = NodeId>>(
        &'g self,
        start: impl DoubleEndedIterator<Item = NodeId>,
        edges: impl Fn(&'g Node) -> I,
    ) -> IndexSet<NodeId> {
        let (mut reached, mut pending) = (IndexSet::new(), start.rev().collect::<Vec<_>>());
        while let Some(id) = pending.pop() {
            if reached.insert(id) {
                pending.extend(edges(&self.nodes[id]).rev());
            }
        }
        reached
    }

    /// Bazel's order for the link of `linked[0]`: each library before those that it uses, and otherwise as `deps` lists
    /// them. Projects rely on it, when a library calls one that is listed after it and is no dependency of its own.
    pub(crate) fn link_order(&self, linked: &IndexSet<NodeId>) -> Vec<NodeId> {
        let (mut finished, mut seen) = (Vec::new(), IndexSet::new());
        let mut pending = vec![(linked[0], false)];
        while let Some((id, is_finished)) = pending.pop() {
            if is_finished {
                finished.push(id);
            } else if linked.contains(&id) && seen.insert(id) {
                pending.push((id, true));
                pending.extend(self.nodes[id].all_deps().map(|dep| (dep, false)));
            }
        }
        // What no edge leads to, such as the runtime, comes last. A node is made after its dependencies.
        let mut others: Vec<_> = linked.difference(&seen).copied().collect();
        others.sort();
        others.into_iter().chain(finished).rev().collect()
    }

    /// The targets whose headers a target may include: one edge of either kind, and then `deps`.
    pub(crate) fn visible_from(&self, node: &Node) -> IndexSet<NodeId> {
        self.reach(node.compile_deps(), Node::public_deps)
    }

    /// A target's files, and all that it needs to run.
    pub fn runfiles(&self, id: NodeId) -> Vec<&File> {
        let data = self.nodes[id].with_data.iter().flat_map(|&id| &self.nodes[id].data).chain([&id]);
        data.flat_map(|&id| &self.nodes[id].files).collect()
    }
}
