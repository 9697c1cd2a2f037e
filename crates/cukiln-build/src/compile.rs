//! Makes a static library, or files of device code.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use cukiln_engine::{Artifact, Outcome, run_graph};
use cukiln_nvcc::link::{self, Inclusion, Input, Request};
use cukiln_nvcc::{CommandLine, RESULT, Unsupported, environment_key, escape_value, parse_depfile, strings};
use cukiln_problem::Problem;
use cukiln_toolkit::{ArchList, CodeKind, Library};

use crate::session::Session;
use crate::{Format, Runtime, cargo};

/// Enough to keep the engine's cores busy.
const COMPILES_UNDER_WAY: usize = 64;

struct Output {
    artifact: Artifact,
    files_read: Vec<PathBuf>,
    messages: String,
}

impl Session<'_> {
    pub fn library(&self, name: &str) -> Result<PathBuf> {
        ensure!(!name.is_empty() && !name.contains(['/', '\n']), "`{name}` is not the name of a library");
        let processor = cargo::variable("CARGO_CFG_TARGET_ARCH")?;
        ensure!(
            processor == std::env::consts::ARCH,
            "cannot cross-compile host code for {processor}; `embed` needs none"
        );
        let is_relocatable = self.build.rdc || self.archs.has_lto();
        let objects = self.compile_all(name, "-c", &self.archs, is_relocatable)?;
        let mut members: Vec<_> = self.build.files.iter().map(|file| file_name(file, "o")).zip(objects).collect();
        if is_relocatable {
            members.extend(self.device_link(name, &members)?.outputs);
        }
        let archive = succeeded(link::archive(self.nvcc.engine, name, members)?, || format!("archiving `{name}`"))?;
        let path = self.out_dir.join(format!("lib{name}.a"));
        self.nvcc.engine.publish(&archive.outputs[RESULT], &path)?;
        cargo::tell("rustc-link-search", format!("native={}", self.out_dir.display()));
        cargo::tell("rustc-link-lib", format!("static={name}"));
        self.link_runtime()?;
        cargo::tell("rustc-link-lib", "stdc++");
        Ok(path)
    }

    pub fn kernel_files(&self, format: Format) -> Result<Vec<PathBuf>> {
        let each = |kind| ArchList::from_codes(self.archs.codes().map(|code| code.arch.code(kind)));
        let (extension, archs) = match format {
            Format::Ptx => ("ptx", ArchList::from_codes(each(CodeKind::Ptx).codes().min())),
            Format::Cubin => ("cubin", each(CodeKind::Machine)),
            Format::Fatbin => ("fatbin", self.archs.clone()),
        };
        if format == Format::Cubin && archs.codes().count() > 1 {
            return Err(Problem::new("a cubin is for one architecture")
                .hint("name one, or use `Format::Fatbin`")
                .into());
        }
        let paths: Vec<_> = self.build.files.iter().map(|file| self.out_dir.join(file_name(file, extension))).collect();
        let mut seen = BTreeSet::new();
        if let Some(path) = paths.iter().find(|path| !seen.insert(*path)) {
            return Err(Problem::new(format!("two sources would both make `{}`", path.display()))
                .hint("rename one")
                .into());
        }
        let is_relocatable = self.build.rdc || archs.has_lto();
        for (artifact, path) in
            self.compile_all(extension, &format!("-{extension}"), &archs, is_relocatable)?.iter().zip(&paths)
        {
            self.nvcc.engine.publish(artifact, path)?;
        }
        Ok(paths)
    }

    fn compile_all(&self, group: &str, phase: &str, archs: &ArchList, is_relocatable: bool) -> Result<Vec<Artifact>> {
        let build = self.build;
        let mut args =
            [strings([phase, "-x", "cu"]), self.nvcc.host_args.clone(), archs.gencode_flags(), cargo::profile_flags()?]
                .concat();
        args.extend(is_relocatable.then(|| "-rdc=true".to_owned()));
        args.extend(build.includes.iter().map(|directory| format!("-I{}", escape_value(&directory.to_string_lossy()))));
        args.extend(build.flags.iter().cloned());
        let package = ["CARGO_PKG_NAME", "CARGO_PKG_VERSION"]
            .map(cargo::variable)
            .into_iter()
            .collect::<Result<Vec<_>>>()?
            .join("-");
        let outputs: Vec<_> = build.files.iter().map(|_| OnceLock::new()).collect();
        let errors = run_graph(&vec![Vec::new(); outputs.len()], COMPILES_UNDER_WAY, |index| {
            let _ = outputs[index].set(self.compile(&build.files[index], &args, &format!("{package}/{group}"))?);
            Ok(())
        });
        if let Some((_, error)) = errors.into_iter().next() {
            return Err(error);
        }
        let outputs: Vec<_> = outputs.into_iter().filter_map(OnceLock::into_inner).collect();
        outputs.iter().for_each(|output| cargo::tell("warning", &output.messages));
        cargo::watch(
            &outputs.iter().flat_map(|output| output.files_read.clone()).collect(),
            &build.includes,
            &self.out_dir,
        );
        Ok(outputs.into_iter().map(|output| output.artifact).collect())
    }

    fn compile(&self, source: &Path, args: &[String], group: &str) -> Result<Output> {
        let (nvcc, subject) = (&self.nvcc, source.to_string_lossy());
        let with_files = |output: &str, depfile: &str| {
            let source = if subject.starts_with('-') { format!("./{subject}") } else { subject.to_string() };
            [args, &strings([&source, "-o", output, "-MD", "-MT", "output", "-MF", depfile])].concat()
        };
        let doing = || format!("compiling `{subject}`");
        // Nothing is written under these names. Unlike `OUT_DIR`, they are the same in every project that builds this crate.
        let line = CommandLine::parse(&with_files(&format!("{group}/{subject}.out"), "depfile"));
        match line.map_err(anyhow::Error::from).and_then(|line| nvcc.compile(&line, &subject)) {
            Ok(compiled) => {
                let depfile = compiled.deliveries().find(|(path, _)| *path == Path::new("depfile"));
                let files_read = parse_depfile(&depfile.map(|(_, it)| it.read()).transpose()?.unwrap_or_default());
                let outcome = succeeded(compiled.outcome, doing)?;
                Ok(Output { artifact: outcome.outputs[RESULT].clone(), files_read, messages: outcome.messages() })
            }
            Err(error) if error.is::<Unsupported>() => {
                nvcc.engine.note(&subject, &format!("run whole, because {error}"));
                // Side files, such as those of `--coverage`, go beside the output.
                let output = self.out_dir.join(format!("{group}/{subject}.out").replace('/', "_"));
                let depfile = output.with_extension("d");
                let args = with_files(&output.to_string_lossy(), &depfile.to_string_lossy());
                let messages = succeeded(nvcc.engine.execute(&nvcc.step("nvcc", &subject, args))?, doing)?.messages();
                let artifact = nvcc.engine.artifact(&fs_err::read(output)?)?;
                Ok(Output { artifact, files_read: parse_depfile(&fs_err::read(depfile)?), messages })
            }
            Err(error) => Err(error),
        }
    }

    /// Its outputs are what a library needs beside its objects: their device link, and the device runtime if that is used.
    fn device_link(&self, name: &str, objects: &[(String, Artifact)]) -> Result<Outcome> {
        let (engine, shaping) = (self.nvcc.engine, link::code_flags(&self.build.flags));
        let key = environment_key(engine, "library's device link")?.text(&self.nvcc.program).list(&self.nvcc.host_args);
        let key = objects
            .iter()
            .fold(key.list(self.archs.gencode_flags()).list(&shaping), |key, (_, it)| key.digest(&it.digest));
        let outcome = engine.cached(&key, "device link", name, |observer| {
            let input = |(_, object): &(String, Artifact)| Input {
                path: object.path().to_owned(),
                inclusion: Inclusion::Whole,
            };
            let request = Request {
                subject: name,
                inputs: &objects.iter().map(input).collect::<Vec<_>>(),
                toolkit: self.toolkit,
                spare_nvvm: &self.out_dir.join("nvvm"),
                roots: &[],
                archs: &self.archs,
                flags: &|_, uses_lto| link::merge_code_flags(shaping.iter(), uses_lto),
            };
            let linked = link::device_link(&self.nvcc, &request, observer);
            let Some(linked) = linked.with_context(|| format!("linking the device code of `{name}` failed"))? else {
                return Ok(Outcome::default());
            };
            let runtime = linked.members.into_iter().filter(|it| it.input.is_none()).map(|it| (it.name, it.artifact));
            let dropped =
                linked.dropped_ptx.iter().map(|code| format!("`{name}` has machine code in place of the PTX {code}\n"));
            let stderr = [linked.messages].into_iter().chain(dropped).collect::<String>().into();
            Ok(Outcome {
                stderr,
                outputs: runtime.chain([("dlink.o".into(), linked.object)]).collect(),
                ..Outcome::default()
            })
        })?;
        cargo::tell("warning", outcome.messages());
        Ok(outcome)
    }

    fn link_runtime(&self) -> Result<()> {
        let (stem, kind) = match self.build.runtime {
            Runtime::Static => ("cudart_static", "static:-bundle,"),
            Runtime::Shared => ("cudart", "dylib:"),
            Runtime::None => return Ok(()),
        };
        let path =
            self.toolkit.find_library(Library::named(stem)).with_context(|| format!("the toolkit lacks `{stem}`"))?;
        cargo::tell("rustc-link-search", format!("native={}", path.parent().unwrap_or(&path).display()));
        // Wheels have only names with versions.
        cargo::tell("rustc-link-lib", format!("{kind}+verbatim={}", path.file_name().unwrap_or_default().display()));
        Ok(())
    }
}

fn file_name(source: &Path, extension: &str) -> String {
    format!("{}.{extension}", source.file_stem().unwrap_or_default().display())
}

fn succeeded(outcome: Outcome, doing: impl Fn() -> String) -> Result<Outcome, Problem> {
    if outcome.succeeded() {
        return Ok(outcome);
    }
    let messages = link::demangle_all(&outcome.messages());
    let needs_rdc =
        ["Unresolved extern function", "requires separate compilation"].iter().any(|it| messages.contains(it));
    let problem = Problem::new(format!("{} failed", doing())).output(messages);
    Err(if needs_rdc { problem.hint("that needs relocatable device code: call `rdc(true)`") } else { problem })
}
