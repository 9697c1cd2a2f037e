//! Writes the toolkit's repositories for Bazel itself.

use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexSet;

use super::table::{self, Package, Row};
use super::{ToolkitRepositories, build_file_of, extra_deps};
use crate::host_link::{run_directory, toolkit_library_flags};
use crate::{Problem, Tools};

/// Marks a folder as one that an export may replace.
const MARK: &str = ".exported-by-cukiln";
const SYSTEM_LIBRARIES: [&str; 3] = ["-ldl", "-lpthread", "-lrt"];

/// Writes a folder for each repository, and returns their names. Nothing is downloaded.
pub fn export(repositories: &ToolkitRepositories, tools: &Tools, directory: &Path) -> Result<Vec<&'static str>> {
    let packages = table::packages();
    let older_name = packages.iter().filter(|it| it.repository == "cuda").map(|package| ("local_cuda", package));
    let all: Vec<_> = packages.iter().map(|package| (package.repository, package)).chain(older_name).collect();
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
        let mut writer = Writer { tools, directory: folder.join(package.path), headers: IndexSet::new() };
        fs_err::create_dir_all(&writer.directory)?;
        fs_err::write(folder.join(MARK), "")?;
        let archs = super::resolve::xla_capabilities(&tools.toolkits.settings);
        let arch_flags = archs.iter().map(|arch| format!("--cuda-gpu-arch={}", arch.replace("compute_", "sm_")));
        let flags: Vec<_> =
            ["-x", "cuda", "-DGOOGLE_CUDA=1"].map(str::to_owned).into_iter().chain(arch_flags).collect();
        let rules = "load('@rules_cc//cc:defs.bzl', _library = 'cc_library', _test = 'cc_test')\n\
            cc_library = _library\ncc_test = _test\ncompiled_library = _library\n";
        let loads = "load('@rules_cc//cc:defs.bzl', 'cc_library')\nload('//:rules.bzl', 'bool_flag', 'missing', 'write_file')\n";
        let build = [loads, &repositories.common_targets(package)?, &writer.targets(package)?].concat();
        let own_files = [
            (
                "MODULE.bazel",
                format!("module(name = {name:?})\n\nbazel_dep(name = \"rules_cc\", version = \"0.0.9\")\n"),
            ),
            ("WORKSPACE", String::new()),
            ("rules.bzl", include_str!("bazel_rules.bzl").to_owned()),
            ("facts.bzl", rules.to_owned() + &repositories.facts(&flags)?),
            (&build_file_of(package), build),
        ];
        for (path, text) in own_files.into_iter().chain(repositories.common_files(package.repository)) {
            fs_err::write(folder.join(path), text)?;
        }
    }
    Ok(all.into_iter().map(|(name, _)| name).collect())
}

struct Writer<'a> {
    tools: &'a Tools<'a>,
    directory: PathBuf,
    /// Each directory of headers in use, with the prefix that it appears under.
    headers: IndexSet<(PathBuf, &'static str)>,
}

impl Writer<'_> {
    fn targets(&mut self, package: &Package) -> Result<String> {
        let mut text = String::new();
        for row in &package.rows {
            // What the toolkit lacks is an error only for whoever uses it.
            text += &self.declare(row, package).unwrap_or_else(|error| {
                let hint =
                    error.downcast_ref::<Problem>().and_then(|it| it.hint.clone()).map(|hint| format!(": {hint}"));
                format!(
                    "missing(name = {:?}, message = {:?})\n",
                    row.name,
                    format!("{error}{}", hint.unwrap_or_default())
                )
            });
        }
        for (index, (directory, prefix)) in self.headers.iter().enumerate() {
            let name = format!("_include{index}");
            self.link(&Path::new(&name).join(prefix).components().collect::<PathBuf>(), directory)?;
            text += &format!(
                "cc_library(name = 'headers{name}', textual_hdrs = glob(['{name}/**']), includes = ['{name}'])\n"
            );
        }
        Ok(text)
    }

    fn declare(&mut self, row: &Row, package: &Package) -> Result<String> {
        let name = &row.name;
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
        let headers = plain.chain(prefixed).map(|it| format!(":headers_include{}", self.headers.insert_full(it).0));
        let deps: IndexSet<_> = headers.chain(extra_deps(row, package).into_iter().map(str::to_owned)).collect();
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
