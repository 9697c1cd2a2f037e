//! Rules that link: programs, tests and shared libraries.

use std::path::PathBuf;

use anyhow::Result;
use cukiln_workspace::{Label, Target};

use crate::Analysis;
use crate::expand::Use;
use crate::graph::{Action, NodeId, Program, Role};
use crate::library::library_name;
use crate::sources::is_shared_library;

impl Analysis<'_> {
    pub(crate) fn program(&mut self, id: NodeId, target: &Target) -> Result<()> {
        self.compile_sources(id, target)?;
        let name = &target.label.name;
        if target.is_set("linkshared") {
            let file = if is_shared_library(name) { name.into() } else { library_name(name, "so") };
            return self.link(id, target, file, true);
        }
        self.runnable(id, target)?;
        self.link(id, target, name.into(), false)
    }

    /// Lets `run` and `test` start the target's file.
    pub(crate) fn runnable(&mut self, id: NodeId, target: &Target) -> Result<()> {
        let env = target.pairs("env").map(|(name, value)| {
            Ok((name.as_text().unwrap_or_default().to_owned(), self.expand(target, value, Use::RunTime)?))
        });
        let (args, env) = (self.words(target, "args", Use::RunTime)?, env.collect::<Result<_>>()?);
        target.size_and_timeout()?;
        self.graph.nodes[id].program = Some(Program { args, env });
        Ok(())
    }

    pub(crate) fn shared_library(&mut self, id: NodeId, target: &Target) -> Result<()> {
        let filters = target.texts("exports_filter").map(|text| self.workspace.label(text, &target.label.package));
        let filters = filters.collect::<Result<Vec<_>, _>>()?;
        let passes = |label: &Label| {
            filters.iter().any(|filter| match filter.name.as_str() {
                "__pkg__" => filter.package == label.package,
                "__subpackages__" => filter.package.contains(&label.package),
                _ => filter == label,
            })
        };
        let nodes = &self.graph.nodes;
        let mut exports = self.graph.reach(nodes[id].all_deps(), |node| node.all_deps());
        exports.retain(|dep| nodes[id].deps.contains(dep) || passes(&nodes[*dep].label));
        let (flags, inputs) =
            (self.options(target, "user_link_flags")?, self.files_in(target, "additional_linker_inputs"));
        let linking = &mut self.graph.nodes[id].linking;
        (linking.exports, linking.host_flags, linking.extra_inputs) = (exports.into_iter().collect(), flags, inputs);
        let name = target.text("shared_lib_name").map(|name| Label::parse(name, &target.label.package)).transpose()?;
        self.link(id, target, name.map_or_else(|| library_name(&target.label.name, "so"), |it| it.name.into()), true)
    }

    fn link(&mut self, id: NodeId, target: &Target, name: PathBuf, is_shared: bool) -> Result<()> {
        let spec = self.link_spec(id, target, is_shared)?;
        let file = self.add_task(id, &name, spec.needs(), Action::Link(spec))?;
        let node = &mut self.graph.nodes[id];
        node.files.push(file);
        node.role = if is_shared { Role::SharedLibrary } else { Role::Files };
        Ok(())
    }
}
