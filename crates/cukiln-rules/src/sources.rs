//! Sorts a target's `srcs` by what is done with each, and works out what its headers offer to dependents.

use std::path::Path;

use anyhow::Result;
use cukiln_nvcc::normalise;
use cukiln_workspace::Target;

use crate::graph::{Action, File, Language, NodeId};
use crate::{Analysis, Problem};

const HEADER_EXTENSIONS: &str = "h hh hpp hxx h++ H cuh inc inl ipp tcc tlh tli def";

#[derive(Default)]
pub struct Sources {
    pub compiled: Vec<(File, Language)>,
    pub headers: Vec<File>,
    pub objects: Vec<File>,
    /// Each with whether it is linked whole.
    pub archives: Vec<(File, bool)>,
    pub shared_libraries: Vec<File>,
}

pub fn is_shared_library(name: &str) -> bool {
    name.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.').ends_with(".so")
}

impl Analysis<'_> {
    pub(crate) fn sources(&self, target: &Target) -> Result<Sources> {
        let mut sources = Sources::default();
        let is_cuda = target.kind.is_cuda();
        let mut seen = rustc_hash::FxHashSet::default();
        for node in self.nodes_in(target, "srcs").into_iter().map(|id| &self.graph.nodes[id]) {
            for file in node.files.iter().filter(|file| seen.insert(&file.path)).cloned() {
                let name = file.path.to_string_lossy().into_owned();
                match name.rsplit('.').next().unwrap_or_default() {
                    "cu" | "cc" | "cpp" | "cxx" | "c++" | "C" if is_cuda => {
                        sources.compiled.push((file, Language::Cuda))
                    }
                    "cc" | "cpp" | "cxx" | "c++" | "C" => sources.compiled.push((file, Language::Cxx)),
                    "c" | "S" => sources.compiled.push((file, Language::C)),
                    "o" => sources.objects.push(file),
                    "a" => sources.archives.push((file, target.is_set("alwayslink"))),
                    "lo" => sources.archives.push((file, true)),
                    _ if is_shared_library(&name) => sources.shared_libraries.push(file),
                    extension if HEADER_EXTENSIONS.split(' ').any(|it| it == extension) => sources.headers.push(file),
                    // A filegroup may hold other files too.
                    extension if extension != "cu" && node.label.path() != file.path => {}
                    extension => {
                        let hint = match extension {
                            "cu" => "CUDA sources go in a `cuda_library`, `cuda_binary` or `cuda_test`",
                            _ => "a file that is only included goes in `hdrs` or `textual_hdrs`",
                        };
                        let message = format!("`{}` cannot compile `{name}`", target.kind.name());
                        return Err(Problem::new(message).hint(hint).into());
                    }
                }
            }
        }
        Ok(sources)
    }

    /// Records a target's headers, include directories and defines.
    pub(crate) fn interface(&mut self, id: NodeId, target: &Target, sources: &Sources) -> Result<()> {
        let is_cuda = target.kind.is_cuda();
        let headers = self.files_in(target, "hdrs");
        let textual = self.files_in(target, "textual_hdrs");
        let extra = self.files_in(target, "additional_compiler_inputs");
        // rules_cuda exports the headers in `srcs` too.
        let own = sources.compiled.iter().map(|(file, _)| file).chain(&extra).map(|file| (file, false));
        let public = headers.iter().chain(&textual).map(|file| (file, true));
        for (file, is_public) in public.chain(sources.headers.iter().map(|file| (file, is_cuda))).chain(own) {
            self.graph.declared.entry(file.path.clone()).or_default().push((id, is_public));
        }
        let generated =
            headers.iter().chain(&textual).chain(&sources.headers).chain(&extra).filter_map(|file| file.task);
        self.graph.nodes[id].interface.header_tasks.extend(generated);
        self.virtual_includes(id, target, &headers)?;
        let mut system_includes = Vec::new();
        for include in self.expanded(target, "includes")? {
            let directory = normalise(&Path::new(&target.label.package.path).join(&include));
            if directory.is_absolute() || directory.starts_with("..") {
                return Err(Problem::new(format!("`{include}` in `includes` is outside the workspace")).into());
            }
            system_includes.extend(self.outputs.include_directories(&target.label.package.top(), &directory));
        }
        let package = &target.label.package;
        let repository = self.workspace.has_sources(package)?.then(|| package.repository.as_str().into());
        // Bazel's only check of a CUDA compile is its sandbox, and a dependency's files are not the user's to mend.
        self.graph.nodes[id].skips_header_check =
            !package.repository.is_empty() || (is_cuda && self.allows_undeclared_inputs(target));
        let defines = self.options(target, if is_cuda { "host_defines" } else { "defines" })?;
        let cuda_defines = if is_cuda { self.options(target, "defines")? } else { Vec::new() };
        let interface = &mut self.graph.nodes[id].interface;
        (interface.system_includes, interface.defines, interface.cuda_defines) =
            (system_includes, defines, cuda_defines);
        (interface.uses_toolkit, interface.repository) = (is_cuda, repository);
        Ok(())
    }

    /// `strip_include_prefix` and `include_prefix` give headers a second name, in a directory of links.
    fn virtual_includes(&mut self, id: NodeId, target: &Target, headers: &[File]) -> Result<()> {
        let (strip, prefix) = (target.text("strip_include_prefix"), target.text("include_prefix"));
        if (strip.is_none() && prefix.is_none()) || headers.is_empty() {
            return Ok(());
        }
        let (package, top) = (target.label.package.directory(), target.label.package.top().directory());
        let strip = strip.unwrap_or_default();
        let stripped = normalise(&strip.strip_prefix('/').map_or_else(|| package.join(strip), |it| top.join(it)));
        let prefix = normalise(Path::new(prefix.unwrap_or_default()));
        if prefix.is_absolute() || prefix.starts_with("..") {
            return Err(Problem::new("`include_prefix` must be a relative path with no `..`").into());
        }
        let mut links = Vec::new();
        for File { path, .. } in headers {
            let name = self.outputs.short_path(path).strip_prefix(&stripped).map_err(|_| {
                Problem::new(format!("the header `{}` is not under `{}/`", path.display(), stripped.display())).hint(
                    "`strip_include_prefix` is relative to the package, or to the workspace if it starts with `/`",
                )
            })?;
            links.push((prefix.join(name), path.clone()));
        }
        let name = Path::new("_virtual_includes").join(&target.label.name);
        let tree = self.add_task(id, &name, Vec::new(), Action::LinkTree(links.clone()))?;
        for (name, _) in links {
            self.graph.declared.entry(tree.path.join(name)).or_default().push((id, true));
        }
        let interface = &mut self.graph.nodes[id].interface;
        interface.includes.push(tree.path);
        interface.header_tasks.extend(tree.task);
        Ok(())
    }
}
