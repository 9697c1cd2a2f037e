//! A call of nvcc as compiles of one source each, and what nvcc then does with their objects: a link or an archive.

use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use cukiln_engine::{Outcome, run_graph};
use memchr::memmem;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::command_line::forwards_next;
use crate::{CommandLine, Compiled, Nvcc, Unsupported, strings};

const SOURCE_EXTENSIONS: [&str; 5] = [".cu", ".c", ".cc", ".cpp", ".cxx"];
/// With one of these, nvcc makes a file from each source and stops.
const COMPILE_FLAGS: &str = "-c --compile -dc --device-c -dw --device-w -ptx --ptx -cubin --cubin -fatbin --fatbin \
    -ltoir --ltoir -optix-ir --optix-ir -cuda --cuda";
const COMBINE_FLAGS: &str = "-lib --lib -link --link";
/// A device link compiles its sources differently, and a dependency file has another name when there is no object.
const UNSPLIT_FLAGS: &str = "-dlink --device-link -MF --dependency-output";
const DEPENDENCY_FLAGS: &str =
    "-MD -MMD --generate-dependencies-with-compile --generate-nonsystem-dependencies-with-compile";
/// Enough to keep the engine's cores busy.
const COMPILES_UNDER_WAY: usize = 64;

pub struct Call {
    /// Each source, with the command line that compiles it alone.
    pub compiles: Vec<(String, CommandLine)>,
    /// The call's own words, if its objects are to be combined.
    combination: Option<Vec<Word>>,
}

/// An argument, with its value if that is a separate one.
#[derive(Clone, Debug, PartialEq)]
struct Word {
    kind: Kind,
    args: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Source,
    /// An object or a library.
    Linked,
    Output,
    Language,
    Combine,
    Other,
}

fn is_listed(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|known| known == word)
}

fn has_any(line: &CommandLine, list: &str) -> bool {
    line.has(&list.split_whitespace().collect::<Vec<_>>())
}

fn looks_like_source(arg: &str) -> bool {
    !arg.starts_with('-') && SOURCE_EXTENSIONS.iter().any(|extension| arg.ends_with(extension))
}

impl Call {
    /// Tells, with no engine, that a call only links.
    pub fn check_compiles(line: &CommandLine) -> Result<(), Unsupported> {
        match has_any(line, COMPILE_FLAGS)
            || line.has(&["-x", "--x"])
            || line.args.iter().any(|it| looks_like_source(it))
        {
            true => Ok(()),
            false => Err(Unsupported("it compiles no source".into())),
        }
    }

    /// The error may be [`Unsupported`].
    pub fn read(nvcc: &Nvcc, line: CommandLine) -> Result<Self> {
        let only_compiles = has_any(&line, COMPILE_FLAGS);
        let mut sources = line.args.iter().filter(|arg| looks_like_source(arg));
        let last = sources.next_back().map_or("nvcc", String::as_str).to_owned();
        if only_compiles && sources.next().is_none() {
            return Ok(Self { compiles: vec![(last, line)], combination: None });
        }
        let help = nvcc.engine.run(&nvcc.step("probe", "nvcc", strings(["--help"])))?.messages();
        Ok(Self::split(line, &flags_with_values(&help), only_compiles)?)
    }

    fn split(line: CommandLine, with_values: &FxHashSet<&str>, only_compiles: bool) -> Result<Self, Unsupported> {
        let names_language = line.has(&["-x", "--x"]);
        let [words, expanded] = [&line.args, &line.expanded].map(|args| words(args, with_values, names_language));
        let of_kind = |kind| words.iter().filter(move |word| word.kind == kind);
        if only_compiles && let [source] = of_kind(Kind::Source).collect::<Vec<_>>()[..] {
            return Ok(Self { compiles: vec![(source.args[0].clone(), line)], combination: None });
        }
        let is_significant = |word: &&Word| word.kind != Kind::Other;
        let is_more_than_compiles =
            words.iter().any(|word| ![Kind::Source, Kind::Language, Kind::Other].contains(&word.kind));
        let refusals = [
            (
                !words.iter().filter(is_significant).eq(expanded.iter().filter(is_significant)),
                "an options file or a variable names its files",
            ),
            (of_kind(Kind::Source).next().is_none(), "it compiles no source"),
            (of_kind(Kind::Linked).any(|word| !is_object_or_library(&word.args[0])), "an input is of an unknown kind"),
            (has_any(&line, UNSPLIT_FLAGS), "its flags are for all of its sources together"),
            (only_compiles && is_more_than_compiles, "it has more than sources to compile"),
            (!only_compiles && has_any(&line, DEPENDENCY_FLAGS), "it links, and writes dependencies"),
        ];
        if let Some((_, reason)) = refusals.into_iter().find(|(applies, _)| *applies) {
            return Err(Unsupported(reason.into()));
        }
        let flags = words.iter().filter(|word| [Kind::Language, Kind::Other].contains(&word.kind));
        let flags: Vec<_> = flags.flat_map(|word| word.args.clone()).collect();
        let output = line.value(&["-o", "--output-file"]).unwrap_or("a.out");
        let mut namesakes = FxHashMap::default();
        let compile = |Word { args, .. }: &Word| {
            // Nothing is written under this name. It gives each source of each program its own seed, in any checkout.
            let name = Path::new(&args[0]).file_name().unwrap_or_default().display().to_string();
            let count = *namesakes.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
            let object = (!only_compiles).then(|| strings(["-c", "-o", &format!("{output}~{name}.{count}.o")]));
            Ok((args[0].clone(), CommandLine::parse(&[args, &object.unwrap_or_default()[..], &flags].concat())?))
        };
        let compiles = of_kind(Kind::Source).map(compile).collect::<Result<_, _>>()?;
        Ok(Self { compiles, combination: (!only_compiles).then_some(words) })
    }

    /// The results in the order of the sources, up to the first that failed, where nvcc would stop.
    pub fn compile(&self, nvcc: &Nvcc) -> Result<Vec<Compiled>> {
        let results: Vec<_> = self.compiles.iter().map(|_| OnceLock::new()).collect();
        let first_failure = AtomicUsize::new(usize::MAX);
        let errors = run_graph(&vec![Vec::new(); results.len()], COMPILES_UNDER_WAY, |index| {
            if index < first_failure.load(Ordering::Relaxed) {
                let (source, line) = &self.compiles[index];
                let result = nvcc.compile(line, source);
                if !result.as_ref().is_ok_and(|compiled| compiled.outcome.succeeded()) {
                    first_failure.fetch_min(index, Ordering::Relaxed);
                }
                let _ = results[index].set(result?);
            }
            Ok(())
        });
        let last = first_failure.into_inner();
        match errors.into_iter().find(|(index, _)| *index <= last) {
            Some((_, error)) => Err(error),
            None => Ok(results.into_iter().take(last.saturating_add(1)).filter_map(OnceLock::into_inner).collect()),
        }
    }

    /// Writes the call's files, and gives its messages and its status.
    pub fn finish(&self, nvcc: &Nvcc, compiled: &[Compiled]) -> Result<Outcome> {
        let mut combined = None;
        match &self.combination {
            Some(words) if compiled.iter().all(|it| it.outcome.succeeded()) => {
                combined = Some(combine(nvcc, words, compiled)?)
            }
            Some(_) => {}
            None => deliver(nvcc, compiled)?,
        }
        let mut whole = Outcome::default();
        for outcome in compiled.iter().map(|it| &it.outcome).chain(&combined) {
            // nvcc warns of its flags once for a call.
            let is_repeat =
                |line: &[u8]| line.starts_with(b"nvcc warning") && memmem::find(&whole.stderr, line).is_some();
            let lines = outcome.stderr.split_inclusive(|&byte| byte == b'\n').filter(|line| !is_repeat(line));
            whole.stderr.extend(lines.collect::<Vec<_>>().concat());
            whole.stdout.extend(&outcome.stdout);
            whole.status = outcome.status;
        }
        Ok(whole)
    }
}

fn deliver(nvcc: &Nvcc, compiled: &[Compiled]) -> Result<()> {
    for (path, artifact) in compiled.iter().flat_map(Compiled::deliveries) {
        // A rename would replace a link or a device where nvcc writes through it.
        if path.symlink_metadata().is_ok_and(|existing| !existing.is_file()) {
            return Err(Unsupported(format!("`{}` is not a plain file", path.display())).into());
        }
        nvcc.engine.write(artifact, path)?;
    }
    Ok(())
}

/// Runs the call with objects in place of its sources.
fn combine(nvcc: &Nvcc, words: &[Word], compiled: &[Compiled]) -> Result<Outcome> {
    let directory = nvcc.engine.store().scratch()?;
    let (mut objects, mut args) = (compiled.iter().filter_map(Compiled::result), Vec::new());
    for word in words.iter().filter(|word| word.kind != Kind::Language) {
        match (word.kind == Kind::Source).then(|| objects.next()).flatten() {
            Some(object) => {
                let path = directory.path().join(object_name(&word.args[0]));
                nvcc.engine.write(object, &path)?;
                args.push(path.to_string_lossy().into_owned());
            }
            None => args.extend(word.args.iter().cloned()),
        }
    }
    nvcc.engine.execute(&nvcc.step("link", "nvcc", args))
}

/// Distinct for each source, since `ar` replaces a member that has the same name.
fn object_name(source: &str) -> String {
    let stem = Path::new(source).file_stem().unwrap_or_default().display();
    format!("{stem}.{}.o", &blake3::hash(source.as_bytes()).to_hex()[..8])
}

fn is_object_or_library(path: &str) -> bool {
    [".o", ".obj", ".a", ".so"].iter().any(|extension| path.ends_with(extension)) || path.contains(".so.")
}

/// nvcc's help has a line such as `--output-file <file>  (-o)` for each flag.
fn flags_with_values(help: &str) -> FxHashSet<&str> {
    let entries = help.lines().filter(|line| line.starts_with("--")).filter_map(|line| {
        let (long, rest) = line.split_once(' ')?;
        let (value, short) = rest.rsplit_once("(-").map(|(value, _)| rest.split_at(value.len()))?;
        (!value.trim().is_empty()).then(|| [long, short.trim().trim_matches(['(', ')'])])
    });
    // Its help shows no value for this one.
    entries.flatten().chain(["--dependency-output", "-MF"]).collect()
}

fn words(args: &[String], with_values: &FxHashSet<&str>, names_language: bool) -> Vec<Word> {
    let (mut rest, mut words) = (args.iter(), Vec::new());
    while let Some(arg) = rest.next() {
        let kind = match arg.split_once('=').map_or(&**arg, |(flag, _)| flag) {
            "-o" | "--output-file" => Kind::Output,
            "-x" | "--x" => Kind::Language,
            flag if is_listed(COMBINE_FLAGS, flag) => Kind::Combine,
            _ if arg.starts_with('-') => Kind::Other,
            _ if names_language || looks_like_source(arg) => Kind::Source,
            _ => Kind::Linked,
        };
        let value = (with_values.contains(&**arg) || forwards_next(arg)).then(|| rest.next()).flatten();
        words.push(Word { kind, args: [arg].into_iter().chain(value).cloned().collect() });
    }
    words
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const HELP: &str = "--compile      (-c)  \n--output-file <file>   (-o)\n        text (-c)\n--pre-include <file>,... (-include)\n\
        --x {c|c++|cu} (-x)\n--no-align-double   --no-align-double\n";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn each_compile_has_one_source_and_every_flag(order in Just((0..8).collect::<Vec<usize>>()).prop_shuffle()) {
            let parts = ["a.cu", "dir/a.cu", "-include forced.cu", "-Xlinker x.o", "-DNAME=b.cu", "old.o", "-o out.cu", "-lib"];
            let line = order.iter().map(|&index| parts[index]).collect::<Vec<_>>().join(" ");
            let line = CommandLine::parse(&line.split(' ').map(str::to_owned).collect::<Vec<_>>()).unwrap();
            let call = Call::split(line, &flags_with_values(HELP), false).unwrap();
            let kept = |range: std::ops::Range<usize>| order.iter().filter(move |it| range.contains(it)).map(|&index| parts[index]);
            let flags = kept(2..5).collect::<Vec<_>>().join(" ");
            let expected = kept(0..2).zip(1..).map(|(source, count)| format!("{source} -c -o out.cu~a.cu.{count}.o {flags}"));
            prop_assert_eq!(call.compiles.iter().map(|(_, line)| line.args.join(" ")).collect::<Vec<_>>(), expected.collect::<Vec<_>>());
        }
    }
}
