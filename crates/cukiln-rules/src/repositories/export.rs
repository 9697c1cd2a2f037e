//! Writes the toolkit's repositories for Bazel itself.

use std::path::{Path, PathBuf};

use anyhow::Result;
use cukiln_toolkit::Component;
use indexmap::IndexSet;

use super::table::{self, Package, Row};
use super::{ToolkitRepositories, build_file_of, extra_deps};
use crate::host_link::{run_directory, toolkit_library_flags};
use crate::{Problem, Tools};

/// Marks a folder as one that an export may replace.
const MARK: &str = ".exported-by-cukiln";
const SYSTEM_LIBRARIES: [&str; 3] = ["-ldl", "-lpthread", "-lrt"];
/// Starts the name of each link to one of the toolkit's own directories of headers.
pub const TOOLKIT_HEADERS: &str = "_toolkit_include";
const LOADS: &str =
    "load('@rules_cc//cc:defs.bzl', 'cc_library')\nload('//:rules.bzl', 'bool_flag', 'missing', 'write_file')\n";
const RULES: &str = include_str!("bazel_rules.bzl");

/// Writes a folder for each repository, and returns their names. Nothing is downloaded.
pub fn export(repositories: &ToolkitRepositories, tools: &Tools, directory: &Path) -> Result<Vec<&'static str>> {
    let packages = table::packages();
    let all = by_name(&packages);
    if let Some(folder) =
        all.iter().map(|(name, _)| directory.join(name)).find(|it| it.exists() && !it.join(MARK).exists())
    {
        return Err(Problem::new(format!("`{}` is not from an earlier export", folder.display()))
            .hint("choose an empty directory")
            .into());
    }
    for &(name, package) in &all {
        let folder = directory.join(name);
        if folder.exists() {
            fs_err::remove_dir_all(&folder)?;
        }
        fs_err::create_dir_all(&folder)?;
        let module = format!("module(name = {name:?})\n\nbazel_dep(name = \"rules_cc\", version = \"0.0.9\")\n");
        for (path, text) in [(MARK, ""), ("WORKSPACE", ""), ("MODULE.bazel", &module)] {
            fs_err::write(folder.join(path), text)?;
        }
        write_package(repositories, tools, package, &folder, false)?;
    }
    Ok(all.into_iter().map(|(name, _)| name).collect())
}

/// The repositories of the Bazel module's extension: the exported ones, and the parts that they refer to.
pub fn extension_repositories() -> IndexSet<String> {
    let packages = table::packages();
    let parts = packages.iter().flat_map(|package| &package.rows).filter_map(part_of);
    by_name(&packages).into_iter().map(|(name, _)| name.to_owned()).chain(parts).collect()
}

/// Writes one of [`extension_repositories`]. A part downloads its components, if the toolkit is one of cukiln's own.
pub fn write_for_extension(repositories: &ToolkitRepositories, tools: &Tools, name: &str, folder: &Path) -> Result<()> {
    let packages = table::packages();
    if let Some((_, package)) = by_name(&packages).into_iter().find(|(known, _)| *known == name) {
        return write_package(repositories, tools, package, folder, true);
    }
    let mut writer = Writer::new(tools, folder.to_owned())?;
    let mut text = format!("{LOADS}package(default_visibility = ['//visibility:public'])\n");
    for package in &packages {
        for row in package.rows.iter().filter(|row| part_of(row).as_deref() == Some(name)) {
            optional_components(row).try_for_each(|component| tools.toolkits.component(component).map(drop))?;
            text += &writer.declare(&name_in_part(row, package), row, &[]);
        }
    }
    fs_err::write(folder.join("rules.bzl"), RULES)?;
    Ok(fs_err::write(folder.join("BUILD.bazel"), text + &writer.header_targets()?)?)
}

fn by_name(packages: &[Package]) -> Vec<(&'static str, &Package)> {
    let older_name = packages.iter().filter(|it| it.repository == "cuda").map(|package| ("local_cuda", package));
    packages.iter().map(|package| (package.repository, package)).chain(older_name).collect()
}

fn optional_components(row: &Row) -> impl Iterator<Item = &'static Component> {
    row.components.iter().filter_map(|name| Component::named(name)).filter(|component| !component.is_essential())
}

/// Bazel fetches a repository only when a target in it is needed, so each set of optional components has its own.
fn part_of(row: &Row) -> Option<String> {
    let names: Vec<_> = optional_components(row).map(|component| component.name).collect();
    (!names.is_empty()).then(|| format!("cukiln_{}", names.join("_")))
}

fn name_in_part(row: &Row, package: &Package) -> String {
    format!("{}.{}", package.repository, row.name)
}

fn write_package(
    repositories: &ToolkitRepositories,
    tools: &Tools,
    package: &Package,
    folder: &Path,
    uses_parts: bool,
) -> Result<()> {
    let mut writer = Writer::new(tools, folder.join(package.path))?;
    let mut build = [LOADS, &repositories.common_targets(package)?].concat();
    for row in &package.rows {
        let mut deps: Vec<_> = extra_deps(row, package).into_iter().map(str::to_owned).collect();
        build += &match part_of(row).filter(|_| uses_parts) {
            Some(part) => {
                deps.push(format!("@{part}//:{}", name_in_part(row, package)));
                format!("cc_library(name = {:?}, deps = {deps:?})\n", row.name)
            }
            None => writer.declare(&row.name, row, &deps),
        };
    }
    let archs = super::resolve::xla_capabilities(&tools.toolkits.settings);
    let arch_flags = archs.iter().map(|arch| format!("--cuda-gpu-arch={}", arch.replace("compute_", "sm_")));
    let flags: Vec<_> = ["-x", "cuda", "-DGOOGLE_CUDA=1"].map(str::to_owned).into_iter().chain(arch_flags).collect();
    let rules = "load('@rules_cc//cc:defs.bzl', _library = 'cc_library', _test = 'cc_test')\n\
        cc_library = _library\ncc_test = _test\ncompiled_library = _library\n";
    let own_files = [
        ("rules.bzl", RULES.to_owned()),
        ("facts.bzl", rules.to_owned() + &repositories.facts(&flags)?),
        (&build_file_of(package), build + &writer.header_targets()?),
    ];
    for (path, text) in own_files.into_iter().chain(repositories.common_files(package.repository)) {
        fs_err::write(folder.join(path), text)?;
    }
    Ok(())
}

struct Writer<'a> {
    tools: &'a Tools<'a>,
    directory: PathBuf,
    /// Each directory of headers in use, with the prefix that it appears under.
    headers: IndexSet<(PathBuf, &'static str)>,
}

impl<'a> Writer<'a> {
    fn new(tools: &'a Tools, directory: PathBuf) -> Result<Self> {
        fs_err::create_dir_all(&directory)?;
        Ok(Self { tools, directory, headers: IndexSet::new() })
    }

    /// A target for each directory of headers that has been used.
    fn header_targets(&self) -> Result<String> {
        let toolkit = self.tools.toolkit()?;
        let mut text = String::new();
        for (index, (directory, prefix)) in self.headers.iter().enumerate() {
            let is_toolkit = prefix.is_empty() && toolkit.include_dirs.contains(directory);
            let name = format!("{}{index}", if is_toolkit { TOOLKIT_HEADERS } else { "_include" });
            // CCCL lies inside the toolkit's other headers, and a sandbox makes a link for each name of each file.
            let outer = self.headers.get_index_of(&(toolkit.include_dirs[0].clone(), "")).filter(|_| is_toolkit);
            let attributes = match outer.zip(directory.strip_prefix(&toolkit.include_dirs[0]).ok()) {
                Some((outer, inner)) if outer != index => {
                    format!("deps = [':headers{outer}'], includes = ['{TOOLKIT_HEADERS}{outer}/{}']", inner.display())
                }
                _ => {
                    self.link(&Path::new(&name).join(prefix).components().collect::<PathBuf>(), directory)?;
                    format!("textual_hdrs = glob(['{name}/**']), includes = ['{name}']")
                }
            };
            text += &format!("cc_library(name = 'headers{index}', {attributes})\n");
        }
        Ok(text)
    }

    /// What the toolkit lacks is an error only for whoever uses it.
    fn declare(&mut self, name: &str, row: &Row, deps: &[String]) -> String {
        self.try_declare(name, row, deps).unwrap_or_else(|error| {
            let hint = error.downcast_ref::<Problem>().and_then(|it| it.hint.clone()).map(|hint| format!(": {hint}"));
            format!("missing(name = {name:?}, message = {:?})\n", format!("{error}{}", hint.unwrap_or_default()))
        })
    }

    fn try_declare(&mut self, name: &str, row: &Row, deps: &[String]) -> Result<String> {
        if !row.files.is_empty() {
            let links: Vec<_> = row.files.iter().map(|path| format!("_files/{name}/{path}")).collect();
            for (link, path) in links.iter().zip(&row.files) {
                self.link(Path::new(link), &self.tools.toolkit_file(path)?)?;
            }
            return Ok(format!("filegroup(name = {name:?}, srcs = {links:?})\n"));
        }
        let resolved = self.tools.resolve(&row.components, &row.libraries, false, &self.directory.join("_stubs"))?;
        let plain =
            resolved.include_dirs.iter().filter(|it| *it != Path::new("/usr/include")).map(|it| (it.clone(), ""));
        let prefixed = row.prefixes.iter().map(|prefix| (resolved.include_dirs[0].clone(), *prefix));
        let headers = plain.chain(prefixed).map(|it| format!(":headers{}", self.headers.insert_full(it).0));
        let deps: IndexSet<_> = headers.chain(deps.iter().cloned()).collect();
        let paths = resolved.libraries.iter().flat_map(|(_, linkage, path)| toolkit_library_flags(*linkage, path));
        let directories = resolved.libraries.iter().filter_map(|(_, linkage, path)| run_directory(*linkage, path));
        let run_path = directories.map(|directory| format!("-Wl,-rpath,{}", directory.display()));
        let system = SYSTEM_LIBRARIES.iter().filter(|_| !resolved.libraries.is_empty());
        let linkopts: Vec<_> =
            paths.chain(run_path).chain(row.linkopts.iter().chain(system).map(|it| it.to_string())).collect();
        // Bazel expands Make variables in link options, and then splits them as a shell would.
        let linkopts =
            linkopts.iter().map(|it| Ok(shlex::try_quote(it)?.replace('$', "$$"))).collect::<Result<Vec<_>>>()?;
        Ok(format!("cc_library(name = {name:?}, deps = {:?}, linkopts = {linkopts:?})\n", Vec::from_iter(deps)))
    }

    fn link(&self, name: &Path, target: &Path) -> Result<()> {
        let link = self.directory.join(name);
        fs_err::create_dir_all(link.parent().unwrap_or(&self.directory))?;
        Ok(fs_err::os::unix::fs::symlink(target, link)?)
    }
}
