//! The rules that the toolkit's repositories are written in.

use std::path::{Path, PathBuf};

use anyhow::Result;
use cukiln_workspace::Target;

use crate::Analysis;
use crate::graph::{Action, File, NodeId, Role};

impl Analysis<'_> {
    pub(crate) fn toolkit_library(&mut self, id: NodeId, target: &Target) -> Result<()> {
        let [components, libraries] = ["components", "libraries"].map(|name| target.texts(name).collect::<Vec<_>>());
        let resolved = self.tools.resolve(&components, &libraries, true, &self.outputs.stubs())?;
        let links: Vec<_> =
            target.texts("include_prefixes").map(|prefix| (prefix.into(), resolved.include_dirs[0].clone())).collect();
        let prefixed = (!links.is_empty()).then(|| self.link_tree(id, target, links)).transpose()?;
        let node = &mut self.graph.nodes[id];
        node.role = Role::Library;
        node.interface.header_tasks.extend(prefixed.as_ref().and_then(|tree| tree.task));
        node.interface.system_includes =
            resolved.include_dirs.into_iter().chain(prefixed.map(|tree| tree.path)).collect();
        node.linking.toolkit_libraries = resolved.libraries;
        node.linking.host_flags = target.texts("linkopts").map(str::to_owned).collect();
        Ok(())
    }

    /// The files appear among the outputs, as links, so that every path in a build is relative.
    pub(crate) fn toolkit_files(&mut self, id: NodeId, target: &Target) -> Result<()> {
        let links = target
            .texts("paths")
            .map(|path| Ok((path.into(), self.tools.toolkit_file(path)?)))
            .collect::<Result<Vec<_>>>()?;
        let tree = self.link_tree(id, target, links)?;
        self.graph.nodes[id].files =
            target.texts("paths").map(|path| File { path: tree.path.join(path), task: tree.task }).collect();
        Ok(())
    }

    fn link_tree(&mut self, id: NodeId, target: &Target, links: Vec<(PathBuf, PathBuf)>) -> Result<File> {
        self.add_task(id, &Path::new("_links").join(&target.label.name), Vec::new(), Action::LinkTree(links))
    }
}
