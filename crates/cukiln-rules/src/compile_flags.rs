//! The command lines of compiles, with the defaults of Bazel and of rules_cuda.

use std::path::{Path, PathBuf};

use anyhow::Result;
use cukiln_nvcc::strings;
use cukiln_toolkit::ArchList;
use cukiln_workspace::{Mode, Target};
use indexmap::IndexSet;

use crate::graph::{Language, NodeId, TaskId};
use crate::repositories::xla_archs;
use crate::tools::cuda_flag;
use crate::{Analysis, Problem};

const HOST_DEFAULTS: [&str; 5] =
    ["-U_FORTIFY_SOURCE", "-fstack-protector", "-Wall", "-fno-omit-frame-pointer", "-fPIC"];
/// Flags that choose the architectures or the kind of output, which are the rule's to choose.
const ARCH_FLAGS: &str = "--generate-code -gencode --gpu-architecture -arch --gpu-code -code -dlto --dlink-time-opt";
const RDC_FLAGS: &str = "--relocatable-device-code -rdc -dc --device-c";
const PHASE_FLAGS: &str = "-cuda --cuda -E --preprocess -c --compile -cubin --cubin -ptx --ptx -fatbin --fatbin -dlink \
    --device-link -lib --lib -M -MM -run --run -o --output-file";

/// What a compile gets from its target and from the targets that it can see.
#[derive(Default)]
pub struct Context {
    defines: IndexSet<String>,
    pub cuda_defines: IndexSet<String>,
    includes: IndexSet<PathBuf>,
    system_includes: IndexSet<PathBuf>,
    pub header_tasks: Vec<TaskId>,
}

/// nvcc splits the values of list options at commas, and then passes them through a shell in double quotes.
fn nvcc_value(text: &str) -> String {
    text.replace('\\', r"\\\\").replace('$', r"\\$").replace('`', r"\\`").replace(',', r"\,")
}

fn for_host(flags: impl IntoIterator<Item = String>) -> impl Iterator<Item = String> {
    flags.into_iter().flat_map(|flag| ["-Xcompiler".to_owned(), flag])
}

fn with_flag(flag: &str, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Vec<String> {
    paths.into_iter().flat_map(|path| [flag.to_owned(), path.as_ref().to_string_lossy().into_owned()]).collect()
}

pub fn refuse_rule_flags(flags: &[String], attribute: &str) -> Result<(), Problem> {
    let fixes = [
        (ARCH_FLAGS, "use `archs`"),
        (RDC_FLAGS, "use `rdc = True`"),
        (PHASE_FLAGS, "the rule decides what is produced"),
    ];
    let own = flags.iter().enumerate().filter(|&(index, _)| index == 0 || !flags[index - 1].starts_with("-X"));
    for flag in own.map(|(_, flag)| flag.split(['=', ' ']).next().unwrap_or(flag)) {
        if let Some((_, fix)) = fixes.iter().find(|(list, _)| list.split_whitespace().any(|known| known == flag)) {
            return Err(Problem::new(format!("`{flag}` cannot be in `{attribute}`")).hint(*fix));
        }
    }
    Ok(())
}

impl Analysis<'_> {
    pub(crate) fn context(&self, id: NodeId) -> Result<Context> {
        let mut context = Context::default();
        let nodes = &self.graph.nodes;
        let mut uses_toolkit = false;
        for interface in [id].into_iter().chain(self.graph.visible_from(&nodes[id])).map(|id| &nodes[id].interface) {
            context.defines.extend(interface.defines.iter().cloned());
            context.cuda_defines.extend(interface.cuda_defines.iter().cloned());
            context.includes.extend(interface.includes.iter().cloned());
            context.system_includes.extend(interface.system_includes.iter().cloned());
            context.header_tasks.extend(&interface.header_tasks);
            uses_toolkit |= interface.uses_toolkit;
        }
        if uses_toolkit {
            context.system_includes.extend(self.tools.toolkit()?.include_dirs.iter().cloned());
        }
        // As a system directory, /usr/include would come before the C++ library's headers, and break them.
        context.system_includes.shift_remove(Path::new("/usr/include"));
        Ok(context)
    }

    /// The target's `archs`, else the flag's, else XLA's variable's, else a feature's.
    pub(crate) fn archs(&self, target: &Target) -> Result<ArchList> {
        let mut text = target.texts("archs").collect::<Vec<_>>().join(";");
        if text.is_empty() {
            text = cuda_flag(self.workspace, "archs")?.concat();
        }
        if text.is_empty() {
            text = xla_archs(&self.tools.toolkits.settings);
        }
        for (feature, meaning) in [("arch_all", "all"), ("arch_all_major", "all-major"), ("arch_native", "native")] {
            if text.is_empty() && self.workspace.has_feature(target, feature, false)? {
                text = meaning.to_owned();
            }
        }
        self.tools.archs(&text)
    }

    pub(crate) fn host_args(&self, target: &Target, context: &Context, language: Language) -> Result<Vec<String>> {
        let configuration = &self.workspace.configuration;
        let is_cxx = language == Language::Cxx;
        let mut args = strings(HOST_DEFAULTS);
        args.extend(match configuration.mode {
            Mode::Fastbuild => Vec::new(),
            Mode::Dbg => strings(["-g"]),
            Mode::Opt => {
                strings(["-g0", "-O2", "-D_FORTIFY_SOURCE=1", "-DNDEBUG", "-ffunction-sections", "-fdata-sections"])
            }
        });
        if is_cxx {
            let standard = configuration.variable("BAZEL_CXXOPTS").unwrap_or_else(|| "-std=c++17".into());
            args.extend(standard.split(':').map(str::to_owned));
        }
        let local = self.options(target, if target.kind.is_cuda() { "host_local_defines" } else { "local_defines" })?;
        args.extend(context.defines.iter().chain(&local).map(|define| format!("-D{define}")));
        args.extend(with_flag("-iquote", [Path::new("."), &self.outputs.bin()]));
        args.extend(with_flag("-I", &context.includes));
        args.extend(with_flag("-isystem", &context.system_includes));
        args.extend(
            configuration
                .copts
                .iter()
                .chain(if is_cxx { &configuration.cxxopts } else { &configuration.conlyopts })
                .cloned(),
        );
        args.extend(self.options(target, if target.kind.is_cuda() { "host_copts" } else { "copts" })?);
        args.extend(self.options(target, if is_cxx { "cxxopts" } else { "conlyopts" })?);
        Ok(args)
    }

    /// All but the architectures, the kind of output and the files.
    pub(crate) fn cuda_args(&self, target: &Target, context: &Context) -> Result<Vec<String>> {
        let configuration = &self.workspace.configuration;
        let has = |feature, default| self.workspace.has_feature(target, feature, default);
        let mut args = [strings(["-x", "cu"]), self.tools.nvcc()?.host_args].concat();
        args.extend(has("nvcc_relaxed_constexpr", true)?.then(|| "--expt-relaxed-constexpr".to_owned()));
        args.extend(has("nvcc_extended_lambda", true)?.then(|| "--extended-lambda".to_owned()));
        let bin = self.outputs.bin();
        let includes = [Path::new("."), &bin].into_iter().chain(context.includes.iter().map(PathBuf::as_path));
        let directories = [with_flag("-I", includes), with_flag("-isystem", &context.system_includes)].concat();
        args.extend(directories.iter().map(|word| nvcc_value(word)));
        args.extend(match configuration.mode {
            Mode::Fastbuild => strings(["-O0", "-Xcompiler", "-g1"]),
            Mode::Dbg => strings(["-O0", "-g"]),
            Mode::Opt => {
                strings(["-O2", "-DNDEBUG", "--dopt", "on", "-Xcompiler", "-g0,-ffunction-sections,-fdata-sections"])
            }
        });
        let local = [self.options(target, "local_defines")?, self.options(target, "host_local_defines")?].concat();
        let defines = context.defines.iter().chain(&context.cuda_defines).chain(&local);
        args.extend(defines.map(|define| format!("-D{}", nvcc_value(define))));
        args.extend(self.device_options(target)?);
        let mut host = strings(HOST_DEFAULTS);
        host.extend(configuration.copts.iter().filter(|_| has("cuda_host_use_copts", false).unwrap_or(false)).cloned());
        host.extend(
            configuration.cxxopts.iter().filter(|_| has("cuda_host_use_cxxopts", false).unwrap_or(false)).cloned(),
        );
        args.extend(for_host(
            [host, cuda_flag(self.workspace, "host_copts")?, self.options(target, "host_copts")?].concat(),
        ));
        Ok(args)
    }

    /// The user's flags for nvcc and ptxas.
    pub(crate) fn device_options(&self, target: &Target) -> Result<Vec<String>> {
        let (global, own) = (cuda_flag(self.workspace, "copts")?, self.options(target, "copts")?);
        refuse_rule_flags(&global, "--@rules_cuda//cuda:copts")?;
        refuse_rule_flags(&own, "copts")?;
        let debug = self.workspace.has_feature(target, "cuda_device_debug", false)?.then(|| "-G".to_owned());
        let ptxas = self.options(target, "ptxasopts")?.into_iter().map(|flag| format!("-Xptxas={flag}"));
        Ok(debug.into_iter().chain(global).chain(own).chain(ptxas).collect())
    }
}

/// Those of a compile's flags that shape code again at a device link, each as one word.
pub fn code_flags(options: &[String]) -> Vec<String> {
    let mut flags = Vec::new();
    let mut rest = options.iter();
    while let Some(option) = rest.next() {
        let (name, joined) = option.split_once('=').map_or((&**option, None), |(name, value)| (name, Some(value)));
        let mut valued =
            |flag: &str| joined.or_else(|| rest.next().map(String::as_str)).map(|value| format!("{flag}={value}"));
        flags.extend(match name {
            "-G" | "--device-debug" => Some("-G".to_owned()),
            "-lineinfo" | "--generate-line-info" => Some("-lineinfo".to_owned()),
            "-maxrregcount" | "--maxrregcount" => valued("-maxrregcount"),
            "-Xptxas" | "--ptxas-options" => valued("-Xptxas"),
            _ => None,
        });
    }
    flags
}
