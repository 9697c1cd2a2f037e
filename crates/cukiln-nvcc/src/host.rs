//! The host compiler: what it is made of, and compiles by it whose headers are discovered.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use cukiln_disk::journal;
use cukiln_engine::{Engine, Key, Observer, Outcome, STEP_DIR, Step, in_step_dir};
use serde::{Deserialize, Serialize};

use crate::compile::{Compiled, INCLUDE_GRAPH};
use crate::includes::SearchPath;
use crate::plan::RESULT;
use crate::{Unsupported, WorkingDirectory, parse_depfile, strings};

pub(crate) const DEPENDENCIES: &str = "cukiln-dependencies";

/// clang appends to this the headers of each of its passes over CUDA. Its dependency file has only the host pass's.
const HEADERS_OF_ALL_PASSES: &str = "cukiln-headers";

/// Variables that are known to change what a compiler does or prints. One that ends in `_` is a prefix.
const KEYED_VARIABLES: &str = "CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH LIBRARY_PATH COMPILER_PATH GCC_ CCC_ NIX_ \
    SOURCE_DATE_EPOCH LD_RUN_PATH LANG LANGUAGE LC_ NVCC_ NVVM_ NV_NVVM_ CUDAFE_FLAGS PTXAS_FLAGS CICC_ INCLUDES \
    SYSTEM_INCLUDES LIBRARIES NVVMIR_LIBRARY_DIR CONDA_BUILD_SYSROOT";

/// Flags that read or write files which no dependency list names, or that change the form of the output.
const UNTRACKED_FLAG_PREFIXES: &str = "@ -M -P -H -d -I- -imacros -iprefix -iwithprefix -specs --specs -wrapper -Xclang \
    -Xassembler -Xpreprocessor -Wp,-M -Wp,-I -Wp,-i -Wa,-a -Wa,-I -aux-info -save-temps --save-temps -coverage --coverage \
    -gsplit-dwarf -include-pch -fauto-profile -fbranch-probabilities -fcallgraph-info -fcs-profile -fdirectives-only \
    -fdump -fmem-report -fmodules -fopt-info -fpch -fplugin -fprofile -fsanitize-blacklist -fsanitize-ignorelist \
    -fsave-optimization-record -fstack-usage -ftest-coverage -ftime- -fxray --include- --config";

/// Flags that move the compiler's own tools or headers.
const SEARCH_FLAG_PREFIXES: &str = "-B --sysroot -isysroot -nostdinc -stdlib --target -target --gcc-toolchain -m32";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostCompiler {
    pub program: PathBuf,
    pub is_clang: bool,
    pub major_version: u32,
    /// Its own header directories, those that do not exist yet too.
    pub include_dirs: Vec<PathBuf>,
    pub library_dirs: Vec<PathBuf>,
    /// The programs that the driver runs to compile, and to link.
    pub compile_tools: Vec<PathBuf>,
    pub link_tools: Vec<PathBuf>,
    version: String,
}

pub(crate) fn keyed_environment() -> Vec<(String, String)> {
    static KEYED: LazyLock<Vec<(String, String)>> = LazyLock::new(read_keyed_environment);
    KEYED.clone()
}

fn read_keyed_environment() -> Vec<(String, String)> {
    let is_keyed = |name: &str| {
        KEYED_VARIABLES
            .split_whitespace()
            .any(|known| name == known || (known.ends_with('_') && name.starts_with(known)))
    };
    let all =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let mut keyed: Vec<_> = all.filter(|(name, _)| is_keyed(name)).collect();
    keyed.sort();
    keyed
}

/// A key that covers the environment in which tools are found and run, and the cukiln that runs them.
pub fn environment_key(engine: &Engine, kind: &str) -> Result<Key> {
    let own = engine.own_digest()?;
    let path = std::env::var_os("PATH").unwrap_or_default();
    let key = Key::new(kind).locally(|key| key.about("cukiln").digest(&own).about("`PATH`").text(path));
    Ok(key.environment(&keyed_environment()).about("its command"))
}

/// The values of a host compiler's flag, written as `-lx` or as `-l x`.
pub fn flag_values<'f>(flags: &'f [String], name: &'f str) -> impl Iterator<Item = &'f str> {
    flags.iter().enumerate().filter_map(move |(index, flag)| match flag.strip_prefix(name)? {
        "" => flags.get(index + 1).map(String::as_str),
        joined => Some(joined),
    })
}

pub(crate) fn check_flags(args: &[String]) -> Result<(), Unsupported> {
    let is_untracked = |arg: &&String| {
        *arg == "-v" || UNTRACKED_FLAG_PREFIXES.split_whitespace().any(|prefix| arg.starts_with(prefix))
    };
    match args.iter().find(is_untracked) {
        Some(flag) => Err(Unsupported(format!("the host compiler's `{flag}` acts outside the plan"))),
        None => Ok(()),
    }
}

impl HostCompiler {
    /// Asks the compiler about itself, once for each version of it. Of `args`, only those that move its files matter.
    pub fn probe(engine: &Engine, program: &Path, args: &[String]) -> Result<Self> {
        let is_search_flag = |arg: &str| SEARCH_FLAG_PREFIXES.split_whitespace().any(|prefix| arg.starts_with(prefix));
        let takes_value = |index: usize| matches!(&*args[index], "-B" | "--sysroot" | "-isysroot" | "-target");
        let kept = args
            .iter()
            .enumerate()
            .filter(|&(index, arg)| is_search_flag(arg) || (index > 0 && takes_value(index - 1)));
        let flags: Vec<_> = kept.map(|(_, arg)| arg.clone()).collect();
        let key = environment_key(engine, "host compiler")?.text(program).list(&flags);
        let outcome = engine.cached(&key, "probe", &program.to_string_lossy(), |observer| {
            let compiler = Self::ask(engine, program, &flags)?;
            compiler.observe(observer);
            compiler.link_tools.iter().for_each(|tool| observer.file(tool));
            observer.program("ld");
            if !flags.is_empty() {
                observer.working_directory();
            }
            Ok(Outcome { stdout: postcard::to_vec(&compiler)?, ..Outcome::default() })
        })?;
        Ok(postcard::from_bytes_exact(&outcome.stdout)?)
    }

    fn ask(engine: &Engine, program: &Path, flags: &[String]) -> Result<Self> {
        let ask = |question: Vec<String>| {
            let outcome = engine.execute(&Step {
                kind: "probe",
                subject: program.display().to_string(),
                priority: u32::MAX,
                program: program.to_owned(),
                args: [flags, &question].concat(),
                env: vec![("LC_ALL".into(), "C".into())],
                ..Step::default()
            })?;
            if !outcome.succeeded() {
                bail!("`{}` does not work as a C++ compiler:\n{}", program.display(), outcome.messages());
            }
            Ok(outcome.messages())
        };
        let report = ask(strings(["-v", "-E", "-x", "c++", "/dev/null"]))?;
        let version = report.lines().find(|line| line.starts_with("gcc version") || line.contains("clang version"));
        let version = version.with_context(|| format!("`{}` is neither GCC nor clang", program.display()))?;
        let searched = report.lines().skip_while(|line| !line.starts_with("#include <...>")).skip(1);
        let searched = searched.map_while(|line| line.strip_prefix(' '));
        let absent = report.lines().filter_map(|line| line.strip_prefix("ignoring nonexistent directory "));
        let tools = |names: &[&str]| -> Result<Vec<PathBuf>> {
            let paths = names.iter().map(|name| ask(vec![format!("-print-prog-name={name}")]));
            Ok(paths
                .collect::<Result<Vec<_>>>()?
                .iter()
                .filter_map(|path| which::which(journal::sought(path.trim())).ok())
                .collect())
        };
        let directories = ask(strings(["-print-search-dirs"]))?;
        let library_dirs = directories.lines().find_map(|line| line.strip_prefix("libraries: =")).unwrap_or_default();
        let number = version.split_once("version ").and_then(|(_, rest)| rest.split('.').next()?.parse().ok());
        Ok(Self {
            program: program.to_owned(),
            is_clang: version.contains("clang"),
            major_version: number.unwrap_or_default(),
            include_dirs: searched.chain(absent.map(|quoted| quoted.trim_matches('"'))).map(PathBuf::from).collect(),
            library_dirs: std::env::split_paths(library_dirs).collect(),
            compile_tools: tools(&["cc1plus", "cc1", "as"])?,
            link_tools: tools(&["collect2", "ld"])?,
            version: version.to_owned(),
        })
    }

    pub(crate) fn observe(&self, observer: &mut Observer) {
        self.compile_tools.iter().chain([&self.program]).for_each(|tool| observer.file(tool));
        observer.program("as");
        if cukiln_toolkit::is_script(&self.program) {
            observer.any_program();
        }
    }

    /// The programs that a link or an archive may find on `PATH`.
    pub fn observe_link_programs(&self, flags: &[String], observer: &mut Observer) {
        self.observe(observer);
        ["ar", "ld"].into_iter().for_each(|name| observer.program(name));
        flag_values(flags, "-fuse-ld=").for_each(|linker| observer.program(&format!("ld.{linker}")));
    }

    pub(crate) fn step(&self, kind: &'static str, subject: &str, args: &[String], directory: WorkingDirectory) -> Step {
        Step {
            kind,
            subject: subject.to_owned(),
            program: self.program.clone(),
            tools: self.compile_tools.clone(),
            // A pipe would take the place of the step's directory as the assembler's input. It changes no output.
            args: args.iter().filter(|arg| *arg != "-pipe").cloned().collect(),
            env: directory.environment(),
            ..Step::default()
        }
    }

    /// Compiles one C or C++ file. `args` has no `-o`.
    pub fn compile(
        &self,
        engine: &Engine,
        args: &[String],
        subject: &str,
        directory: WorkingDirectory,
    ) -> Result<Compiled> {
        let mut step =
            self.step("compile", subject, &[args, &strings(["-o", &in_step_dir(RESULT)])].concat(), directory);
        step.outputs.push(RESULT.into());
        Compiled::new(engine, self.run_compile(engine, step, &[])?)
    }

    /// Runs a compile step. Its messages may quote `quoted_sources`, which it does not otherwise read.
    pub(crate) fn run_compile(&self, engine: &Engine, mut step: Step, quoted_sources: &[PathBuf]) -> Result<Outcome> {
        let own_args = step.args.len();
        step.args.extend(strings(["-MD", "-MF", &in_step_dir(DEPENDENCIES)]));
        step.outputs.push(DEPENDENCIES.into());
        if step.args.windows(2).any(|pair| pair == ["-x", "cuda"]) {
            step.env.extend([
                ("CC_PRINT_HEADERS".into(), "1".into()),
                ("CC_PRINT_HEADERS_FILE".into(), in_step_dir(HEADERS_OF_ALL_PASSES)),
            ]);
            step.outputs.push(HEADERS_OF_ALL_PASSES.into());
        }
        let mut key = engine.key_of(&step)?.text(&self.version);
        if depends_on_processor(&step.args) {
            key = key.list(processor_features()?);
        }
        // The last step of an nvcc compile is not worth a round trip, since the whole compile is shared.
        let remember = if step.inputs.is_empty() { Engine::shared } else { Engine::cached };
        remember(engine, &key, step.kind, &step.subject, |observer: &mut Observer| {
            let mut outcome = engine.execute(&step)?;
            if outcome.succeeded() {
                let graph = SearchPath::new(&step.args, &self.include_dirs).observe(&headers_of(&outcome)?, observer);
                outcome.outputs.insert(INCLUDE_GRAPH.into(), engine.artifact(&postcard::to_vec(&graph)?)?);
                // Only a step of a larger compile is asked for its list again, and each stored file slows a hit.
                outcome.outputs.retain(|name, _| name != DEPENDENCIES || step.kind == crate::Role::HostCompile.name());
            }
            if !outcome.is_clean() {
                quoted_sources.iter().for_each(|source| observer.file(source));
            }
            let embeds_a_file = |(_, input): &(_, cukiln_engine::Artifact)| {
                input.read().is_ok_and(|text| memchr::memmem::find(&text, b".incbin").is_some())
            };
            if check_flags(&step.args[..own_args]).is_err() || step.inputs.iter().any(embeds_a_file) {
                observer.never_reuse();
            }
            Ok(outcome)
        })
    }
}

/// The files outside its own directory that a compile step read.
pub(crate) fn headers_of(outcome: &Outcome) -> Result<Vec<PathBuf>> {
    let mut files = parse_depfile(&outcome.outputs[DEPENDENCIES].read()?);
    let listed = outcome.outputs.get(HEADERS_OF_ALL_PASSES).map(|list| list.read()).transpose()?.unwrap_or_default();
    files.extend(listed.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()).map(crate::markers::unescape));
    Ok(files
        .into_iter()
        .filter(|file| !file.starts_with(STEP_DIR))
        .collect::<indexmap::IndexSet<_>>()
        .into_iter()
        .collect())
}

pub(crate) fn depends_on_processor(args: &[String]) -> bool {
    args.iter().any(|arg| arg.starts_with("-m") && arg.ends_with("=native"))
}

pub(crate) fn processor_features() -> Result<Vec<String>> {
    journal::abandon();
    let report = fs_err::read_to_string("/proc/cpuinfo")?;
    let fields = ["vendor_id", "cpu family", "model", "flags", "cache size", "Features", "CPU "];
    let first_processor = report.lines().take_while(|line| !line.is_empty());
    Ok(first_processor.filter(|line| fields.iter().any(|field| line.starts_with(field))).map(str::to_owned).collect())
}
