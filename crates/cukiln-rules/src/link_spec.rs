//! Gathers what goes into a link from the targets below it.

use anyhow::Result;
use cukiln_toolkit::Linkage;
use cukiln_workspace::{Label, PackageId, RuleKind, Target};
use indexmap::IndexSet;

use crate::Analysis;
use crate::graph::{File, LinkInput, LinkSpec, NodeId, Role, TaskId};
use crate::tools::cuda_flag;

impl LinkSpec {
    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.inputs.iter().map(|input| &input.file).chain(&self.shared_libraries).chain(&self.extra_inputs)
    }

    pub fn needs(&self) -> Vec<TaskId> {
        self.files().filter_map(|file| file.task).collect()
    }
}

impl Analysis<'_> {
    pub(crate) fn link_spec(&mut self, id: NodeId, target: &Target, is_shared: bool) -> Result<LinkSpec> {
        let nodes = &self.graph.nodes;
        let everything = self.graph.reach([id].into_iter(), |node| node.all_deps());
        let dynamic =
            self.graph.reach(nodes[id].dynamic_deps.iter().copied(), |node| node.dynamic_deps.iter().copied());
        let provided: IndexSet<_> =
            dynamic.iter().flat_map(|&library| &nodes[library].linking.exports).copied().collect();
        let mut roots = vec![id];
        let uses_cuda = everything.iter().any(|&node| nodes[node].linking.needs_runtime);
        if uses_cuda {
            roots.push(
                self.visit(&Label::parse(&cuda_flag(self.workspace, "runtime")?.concat(), &PackageId::default())?)?,
            );
        }
        let nodes = &self.graph.nodes;
        // A library's objects may be in a shared library, but its headers' inline code still calls into the toolkit.
        roots.extend(everything.iter().filter(|&&node| !nodes[node].linking.toolkit_libraries.is_empty()));
        let linked = self.graph.reach(roots.into_iter(), |node| node.all_deps().filter(|dep| !provided.contains(dep)));
        let whole = if target.kind == RuleKind::CcSharedLibrary { &nodes[id].deps[..] } else { &[] };
        let mut spec = self.gather(&linked, whole);
        spec.shared_libraries.extend(dynamic.iter().flat_map(|&library| nodes[library].files.clone()));
        spec.host_flags.extend(self.workspace.configuration.linkopts.iter().cloned());
        spec.is_shared = is_shared;
        if uses_cuda && spec.host_flags.iter().any(|flag| flag == "-lcuda") {
            spec.host_flags.retain(|flag| flag != "-lcuda");
            let driver = self.tools.resolve(&[], &["cuda"], false, &self.outputs.stubs())?.libraries;
            spec.toolkit_libraries.extend(driver.into_iter().map(|(_, linkage, path)| (linkage, path)));
        }
        // Plain C++ needs no toolkit. A prebuilt archive with device code comes with a dependency on the runtime.
        if uses_cuda || !spec.toolkit_libraries.is_empty() {
            spec.archs = self.flags(target).archs()?;
        }
        Ok(spec)
    }

    /// What a `dlink = True` library may take relocatable code from. Its own archive is linked whole.
    pub(crate) fn seal_spec(&self, id: NodeId, target: &Target, own: Option<&File>) -> Result<LinkSpec> {
        let mut spec = self.gather(&self.graph.reach([id].into_iter(), |node| node.all_deps()), &[]);
        spec.inputs.iter_mut().for_each(|input| input.whole |= Some(&input.file) == own);
        spec.shared_libraries.clear();
        if !spec.inputs.is_empty() {
            spec.archs = self.flags(target).archs()?;
        }
        Ok(spec)
    }

    fn gather(&self, linked: &IndexSet<NodeId>, whole: &[NodeId]) -> LinkSpec {
        let nodes = &self.graph.nodes;
        let order = self.graph.link_order(linked);
        let archives_objects = |id: &&NodeId| matches!(nodes[**id].role, Role::CudaLibrary | Role::CudaObjects);
        let loose: IndexSet<_> =
            order.iter().filter(|id| !archives_objects(id)).flat_map(|&id| self.objects_below(id)).collect();
        let mut spec = LinkSpec::default();
        let mut seen = rustc_hash::FxHashSet::default();
        let mut toolkit_libraries = Vec::new();
        for owner in order {
            let linking = &nodes[owner].linking;
            let objects =
                linking.objects.iter().filter(|_| nodes[owner].role != Role::CudaObjects || loose.contains(&owner));
            let objects = objects.map(|file| LinkInput { owner, file: file.clone(), is_archive: false, whole: true });
            let archives = linking.archives.iter().map(|(file, always)| LinkInput {
                owner,
                file: file.clone(),
                is_archive: true,
                whole: *always || whole.contains(&owner),
            });
            spec.inputs.extend(objects.chain(archives).filter(|input| seen.insert(input.file.path.clone())));
            spec.shared_libraries
                .extend(linking.shared_libraries.iter().filter(|file| seen.insert(file.path.clone())).cloned());
            spec.host_flags.extend(linking.host_flags.iter().cloned());
            spec.device_flags.extend(linking.device_flags.iter().cloned());
            spec.extra_inputs.extend(linking.extra_inputs.iter().cloned());
            toolkit_libraries.extend(&linking.toolkit_libraries);
        }
        spec.inputs.sort_by_key(|input| input.is_archive);
        // One runtime for each program: whoever asks for the static one gets it.
        let is_static = toolkit_libraries.iter().any(|(stem, ..)| stem == "cudart_static");
        toolkit_libraries.retain(|(stem, _, path)| !(is_static && stem == "cudart") && seen.insert(path.clone()));
        // Other static libraries call the runtime, so it comes after them.
        toolkit_libraries.sort_by_key(|(stem, linkage, _)| {
            (*linkage != Linkage::Static, stem == "culibos", stem == "cudart_static")
        });
        spec.toolkit_libraries =
            toolkit_libraries.into_iter().map(|(_, linkage, path)| (*linkage, path.clone())).collect();
        spec
    }
}
