//! The repositories under which projects know the toolkit: rules_cuda's, XLA's and the small `cuda_configure` rule's.
//!
//! cukiln and Bazel get the same files from the same table, but for how a library is declared. cukiln's find their
//! component when a target needs it, and Bazel's are written out with the paths of what is there.

pub(crate) mod export;
mod resolve;
mod table;

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use cukiln_toolkit::{Settings, Toolkits, Version};
use cukiln_workspace::{Configuration, Repositories, cuda_tags};

pub use self::export::export;
pub(crate) use self::resolve::xla_archs;
use self::table::{Package, Row};

const LOCK_FILE: &str = "cukiln.lock";
const XLA: &str = "local_config_cuda";
const CONFIG_HEADER: &str = "third_party/gpus/cuda/cuda_config.h";

#[derive(Clone)]
pub struct ToolkitRepositories {
    pub toolkits: Arc<Toolkits>,
    /// With CUDA off, XLA's targets exist and are empty.
    is_enabled: bool,
}

impl Repositories for ToolkitRepositories {
    fn read(&self, repository: &str, path: &str) -> Result<Option<String>> {
        match (repository, path) {
            ("xla" | "local_xla", "xla/tsl/platform/default/cuda_build_defs.bzl") => {
                return Ok(Some(include_str!("rpath.bzl").into()));
            }
            ("rules_ml_toolchain", "common/BUILD.bazel") => return Ok(Some(include_str!("ml_toolchain.BUILD").into())),
            _ => {}
        }
        let packages = table::packages();
        let Some(package) = packages.iter().find(|package| package.repository == repository) else { return Ok(None) };
        Ok(Some(match path {
            "rules.bzl" => include_str!("cukiln_rules.bzl").to_owned(),
            "facts.bzl" => {
                let compiled = if self.is_configured() { "cuda_library" } else { "cc_library" };
                let rules = format!(
                    "cc_library = native.cc_library\ncc_test = native.cc_test\ncompiled_library = native.{compiled}\n"
                );
                rules + &self.facts(&["-DGOOGLE_CUDA=1".to_owned()])?
            }
            _ if path == build_file_of(package) => {
                let is_empty = !self.is_configured() && !["cuda", "cuda_configure"].contains(&repository);
                let rows = package.rows.iter().map(|row| declare(row, package, is_empty)).collect::<String>();
                let loads = "load('//:rules.bzl', 'bool_flag', 'toolkit_files', 'toolkit_library', 'write_file')\n";
                [loads, &self.common_targets(package)?, &rows].concat()
            }
            _ => {
                return Ok(self
                    .common_files(repository)
                    .into_iter()
                    .find(|(name, _)| *name == path)
                    .map(|(_, text)| text));
            }
        }))
    }
}

fn build_file_of(package: &Package) -> String {
    [package.path, "BUILD.bazel"].join("/").trim_start_matches('/').to_owned()
}

/// XLA's `cuda_headers` brings `cuda_config.h` too.
fn extra_deps(row: &Row, package: &Package) -> Vec<&'static str> {
    Vec::from_iter((package.repository == XLA && row.name == "cuda_headers").then_some(":cuda_config"))
}

fn declare(row: &Row, package: &Package, is_empty: bool) -> String {
    let Row { name, components, libraries, prefixes, linkopts, files } = row;
    match (is_empty, files.is_empty()) {
        (true, _) => format!("cc_library(name = {name:?})\n"),
        (false, false) => format!("toolkit_files(name = {name:?}, paths = {files:?})\n"),
        (false, true) => format!(
            "toolkit_library(name = {name:?}, components = {components:?}, libraries = {libraries:?}, include_prefixes = {prefixes:?}, \
             linkopts = {linkopts:?}, deps = {:?})\n",
            extra_deps(row, package)
        ),
    }
}

impl ToolkitRepositories {
    /// Adds to the settings what the options and the workspace at `root` say. The command line comes first, then
    /// XLA's variables, then MODULE.bazel.
    pub fn new(
        mut settings: Settings,
        root: Option<&Path>,
        configuration: &Configuration,
        report: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<Self> {
        settings.variables.clone_from(&configuration.environment);
        settings.version =
            configuration.given("@rules_cuda//cuda:version").filter(|it| !it.is_empty()).map(str::to_owned);
        settings.lock_file = root.map(|root| root.join(LOCK_FILE));
        let tags = root.map(|root| cuda_tags(root, configuration)).transpose()?.unwrap_or_default();
        let path = tags.iter().find_map(|tag| tag.texts("toolkit_path").next());
        settings.root = root.zip(path).map(|(root, path)| root.join(path));
        let wanted = settings.version.clone().or_else(|| settings.hermetic_version("CUDA"));
        let declared = tags
            .iter()
            .filter(|tag| tag.name == "redist_json")
            .filter_map(|tag| Some((tag.texts("version").next()?, tag)));
        let numbers = |version: &str| version.split('.').map(|part| part.parse::<u32>().ok()).collect::<Vec<_>>();
        let fitting = declared
            .filter(|(version, _)| wanted.as_ref().is_none_or(|wanted| numbers(version).starts_with(&numbers(wanted))));
        if let Some((version, tag)) = fitting.max_by_key(|(version, _)| numbers(version)) {
            (settings.version, settings.prefers_redist) = (Some(version), true);
            (settings.manifest_urls, settings.manifest_sha256) =
                (tag.texts("urls").collect(), tag.texts("sha256").next());
        }
        Ok(Self { toolkits: Arc::new(Toolkits::new(settings, report)?), is_enabled: configuration.is_cuda_enabled() })
    }

    fn is_configured(&self) -> bool {
        self.is_enabled && self.toolkits.settings.variable("TF_NEED_CUDA").as_deref() != Some("0")
    }

    fn version(&self) -> Result<Version> {
        Ok(if self.is_configured() { self.toolkits.toolkit()?.version } else { Version(0, 0) })
    }

    /// The constants that the .bzl files load.
    fn facts(&self, compile_flags: &[String]) -> Result<String> {
        let Version(major, minor) = self.version()?;
        let [configured, hermetic] =
            [self.is_configured(), self.toolkits.is_hermetic()].map(|it| if it { "True" } else { "False" });
        let architectures = resolve::xla_capabilities(&self.toolkits.settings);
        Ok(format!(
            "VERSION = ({major}, {minor})\nIS_CONFIGURED = {configured}\nIS_HERMETIC = {hermetic}\n\
             ARCHITECTURES = {architectures:?}\nCOMPILE_FLAGS = {compile_flags:?}\n"
        ))
    }

    /// Files that are the same for cukiln and for Bazel.
    fn common_files(&self, repository: &str) -> Vec<(&'static str, String)> {
        match repository {
            "cuda" => vec![("defs.bzl", include_str!("cuda_defs.bzl").to_owned())],
            XLA => {
                let enabled = if self.is_configured() { "True" } else { "False" };
                let settings = [
                    ("is_cuda_enabled", "enable_cuda", "True"),
                    ("is_cuda_disabled", "enable_cuda", "False"),
                    ("is_cuda_compiler_clang", "cuda_compiler", "clang"),
                    ("is_cuda_compiler_nvcc", "cuda_compiler", "nvcc"),
                ];
                let build = format!(
                    "load('//:rules.bzl', 'bool_flag', 'string_flag')\npackage(default_visibility = ['//visibility:public'])\n\
                     bool_flag(name = 'enable_cuda', build_setting_default = {enabled})\n\
                     string_flag(name = 'cuda_compiler', build_setting_default = 'nvcc')\n\
                     [config_setting(name = name, flag_values = {{flag: value}}) for name, flag, value in {settings:?}]\n"
                );
                vec![("BUILD.bazel", build), ("cuda/build_defs.bzl", include_str!("build_defs.bzl").to_owned())]
            }
            _ => Vec::new(),
        }
    }

    /// Targets that are the same for cukiln and for Bazel: settings, and files that describe the toolkit.
    fn common_targets(&self, package: &Package) -> Result<String> {
        let write = |name: &str, out: &str, content: &str| {
            let executable = if content.starts_with("#!") { "True" } else { "False" };
            format!("write_file(name = {name:?}, out = {out:?}, content = {content:?}, is_executable = {executable})\n")
        };
        let mut text = String::from("package(default_visibility = ['//visibility:public'])\n");
        match package.repository {
            "cuda" => {}
            "cuda_configure" if self.is_configured() => {
                let nvcc = shlex::try_quote(&self.toolkits.toolkit()?.nvcc.to_string_lossy())?.into_owned();
                let script = format!("#!/bin/sh\nexec {nvcc} -ccbin \"${{CC:-gcc}}\" -Xcompiler -fPIC -I. \"$@\"\n");
                text += &write("nvcc", "nvcc.sh", &script);
            }
            XLA => {
                text += include_str!("xla_settings.BUILD");
                let version @ Version(major, _) = self.version()?;
                let root = if self.is_configured() {
                    self.toolkits.toolkit()?.root.display().to_string()
                } else {
                    String::new()
                };
                let capabilities = resolve::xla_capabilities(&self.toolkits.settings);
                let numbers: Vec<_> =
                    capabilities.iter().map(|it| it.trim_matches(|it: char| !it.is_ascii_digit())).collect();
                let header = format!(
                    "#pragma once\n#define TF_CUDA_VERSION \"{version}\"\n#define TF_CUDART_VERSION \"{major}\"\n\
                     #define TF_CUDA_TOOLKIT_PATH {root:?}\n#define TF_CUDA_COMPUTE_CAPABILITIES {}\n{}",
                    numbers.join(", "),
                    resolve::soname_defines(self.is_configured().then_some(&*self.toolkits))
                );
                text += &write("cuda_config_h", &format!("config/{CONFIG_HEADER}"), &header);
                text += "cc_library(name = 'cuda_config', hdrs = [':cuda_config_h'], includes = ['config'])\n";
                let python = format!(
                    "config = {{'cuda_version': '{version}', 'cuda_compute_capabilities': {capabilities:?}}}\n"
                );
                text += &write("cuda_config_py", "cuda_config.py", &python);
            }
            _ => {
                let component = package.rows.first().map_or("", |row| row.components[0]);
                let version = self.is_configured().then(|| resolve::version_of(&self.toolkits, component)).flatten();
                text += &write("version.txt", "version/version.txt", &version.unwrap_or_default());
            }
        }
        Ok(text)
    }
}
