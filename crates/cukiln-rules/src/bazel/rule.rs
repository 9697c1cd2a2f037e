//! A target, as `bazel/cuda/private/actions.bzl` describes it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use cukiln_engine::Engine;
use cukiln_toolkit::{Settings, Toolkits};
use cukiln_workspace::{Configuration, Label, Mode, PackageId};
use indexmap::IndexSet;
use serde::Deserialize;

use crate::compile_flags::{self, Context, Flags};
use crate::graph::Node;
use crate::repositories::export::TOOLKIT_HEADERS;
use crate::toolkit_link::KEEP_LINKS;
use crate::{Problem, Tools};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub label: String,
    pub deps: Vec<String>,
    pub rdc: bool,
    attributes: BTreeMap<String, Vec<String>>,
    /// The values of `--@rules_cuda//cuda:NAME`.
    flags: BTreeMap<String, Vec<String>>,
    features: Vec<String>,
    disabled_features: Vec<String>,
    mode: String,
    copts: Vec<String>,
    cxxopts: Vec<String>,
    host_compiler: String,
    /// What Bazel's C++ toolchain gives every compile.
    toolchain_flags: Vec<String>,
    /// A file that holds the toolkit's root.
    toolkit: PathBuf,
    defines: Vec<String>,
    cuda_defines: Vec<String>,
    quote_includes: Vec<PathBuf>,
    includes: Vec<PathBuf>,
    system_includes: Vec<PathBuf>,
}

/// Bazel itself says where a failed target is declared.
pub fn node(label: &str) -> Result<Node> {
    let label = Label::parse(label, &PackageId::default())?;
    Ok(Node::new(label.clone(), label.to_string()))
}

impl Rule {
    pub fn configuration(&self) -> Configuration {
        let mut configuration = Configuration::default();
        configuration.mode = [Mode::Dbg, Mode::Opt].into_iter().find(|it| it.name() == self.mode).unwrap_or_default();
        configuration.copts.clone_from(&self.copts);
        configuration.cxxopts.clone_from(&self.cxxopts);
        configuration.features.clone_from(&self.features);
        configuration.environment.insert("CC".into(), self.host_compiler.clone());
        configuration.defines.insert("using_cuda_clang".into(), self.uses_clang().to_string());
        configuration
    }

    pub fn tools<'e>(&self, engine: &'e Engine, configuration: &Configuration) -> Result<Tools<'e>> {
        let root = PathBuf::from(fs_err::read_to_string(&self.toolkit)?);
        if !root.is_dir() {
            return Err(Problem::new(format!("this action cannot see the toolkit at `{}`", root.display()))
                .hint("a sandbox hides /tmp unless `--sandbox_add_mount_pair` names it, and a remote worker needs the toolkit at the same path")
                .into());
        }
        let mut settings = Settings::from_env()?;
        settings.root = Some(root);
        let tools = Tools::new(engine, Arc::new(Toolkits::offline(settings)?), configuration);
        let (wanted, version) = (self.flag("version").concat(), tools.toolkit()?.version);
        if !wanted.is_empty() && !format!("{wanted}.").starts_with(&format!("{version}.")) {
            return Err(Problem::new(format!(
                "`--@rules_cuda//cuda:version` is {wanted}, and the toolkit is {version}"
            ))
            .hint(format!(
                "a toolkit is chosen before flags are read: pass `--repo_env=HERMETIC_CUDA_VERSION={wanted}`"
            ))
            .into());
        }
        Ok(tools)
    }

    pub fn flags<'a>(&'a self, tools: &'a Tools, configuration: &'a Configuration) -> Flags<'a> {
        Flags { tools, configuration, rule: Box::new((self, tools)) }
    }

    pub fn context(&self, tools: &Tools) -> Result<Context> {
        // The slicer knows the toolkit's headers by their real paths, so those replace the repositories' links to them.
        let is_link = |path: &Path| path.iter().any(|part| part.to_string_lossy().starts_with(TOOLKIT_HEADERS));
        let own = |paths: &[PathBuf]| paths.iter().filter(|path| !is_link(path)).cloned().collect::<IndexSet<_>>();
        // nvcc escapes a define for the shell, which it does not do for the host compiler's flags.
        let from_toolchain = self.toolchain_flags().filter_map(|flag| flag.strip_prefix("-D"));
        let mut context = Context {
            defines: from_toolchain.map(str::to_owned).chain(self.defines.iter().cloned()).collect(),
            cuda_defines: self.cuda_defines.iter().cloned().collect(),
            quote_includes: own(&self.quote_includes),
            includes: own(&self.includes),
            system_includes: own(&self.system_includes),
            ..Context::default()
        };
        context.add_toolkit(tools)?;
        Ok(context)
    }

    fn uses_clang(&self) -> bool {
        self.flag("compiler") == ["clang"]
    }

    fn flag(&self, name: &str) -> &[String] {
        self.flags.get(name).map_or(&[], Vec::as_slice)
    }

    /// nvcc chooses the language standard for its host passes itself.
    fn toolchain_flags(&self) -> impl Iterator<Item = &String> {
        let is_used = self.has_feature("cuda_host_use_toolchain_flags", true);
        let skipped = self.flag("cc_host_compile_flags_to_skip");
        let is_kept =
            move |flag: &&String| is_used && *flag != "-c" && !flag.starts_with("-std=") && !skipped.contains(flag);
        self.toolchain_flags.iter().filter(is_kept)
    }

    fn has_feature(&self, name: &str, default: bool) -> bool {
        let is_in = |list: &[String]| list.iter().any(|feature| feature == name);
        !is_in(&self.disabled_features) && (default || is_in(&self.features))
    }
}

impl compile_flags::Rule for (&Rule, &Tools<'_>) {
    fn is_cuda(&self) -> bool {
        true
    }

    fn options(&self, attribute: &str) -> Result<Vec<String>> {
        Ok(self.0.attributes.get(attribute).cloned().unwrap_or_default())
    }

    fn cuda_flag(&self, name: &str) -> Result<Vec<String>> {
        let (rule, tools) = self;
        let mut values = Vec::new();
        if name == "host_copts" {
            values
                .extend(rule.toolchain_flags().filter(|flag| !flag.starts_with("-D") && *flag != KEEP_LINKS).cloned());
            values.extend((!rule.uses_clang() && !tools.cuda_host()?.cxx.is_clang).then(|| KEEP_LINKS.to_owned()));
        }
        Ok([&values, rule.flag(name)].concat())
    }

    fn has_feature(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.0.has_feature(name, default))
    }
}
