//! A directory to build in, with its own cache.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use proptest::test_runner::{RngAlgorithm, TestRng};

pub const CUKILN: &str = env!("CARGO_BIN_EXE_cukiln");

/// For tests that do not depend on the standard. Its headers take half the time.
pub const LIGHT_HEADERS: &str = "-std=c++14";

/// CUDA 13.0, installed on first use, unless `CUKILN_TEST_TOOLKIT` names another toolkit.
pub static TOOLKIT: LazyLock<PathBuf> =
    LazyLock::new(|| std::env::var_os("CUKILN_TEST_TOOLKIT").map_or_else(|| install("13.0"), PathBuf::from));

/// A store's entries after an empty source has been compiled with the usual flags: the tools are hashed and the headers
/// proven. A project starts with a copy, as a user's second compile does, which is twice as fast and takes more shortcuts.
static WARM_ENTRIES: LazyLock<PathBuf> = LazyLock::new(|| {
    let project = Project::with_empty_cache("warm-up");
    let build = "load('@rules_cuda//cuda:defs.bzl', 'cuda_library')\n\
        cuda_library(name = 'whole', srcs = ['empty.cu'])\ncuda_library(name = 'rdc', srcs = ['empty.cu'], rdc = True)\n\
        cuda_library(name = 'cpp14', srcs = ['empty.cu'], rdc = True, copts = ['-std=c++14'])";
    project.write("BUILD", build);
    // The second compile turns the first one's text into proofs.
    for text in ["#include <cstdio>\n", "#include <cstdio>\n\n"] {
        project.write("empty.cu", text);
        for command in ["build //...", "nvcc -c empty.cu", "nvcc -O2 -c empty.cu", "nvcc -std=c++14 -c empty.cu"] {
            project.cukiln(command).ok();
        }
    }
    project.outside.join("cache/v1/entries")
});

pub fn install(arguments: &str) -> PathBuf {
    printed_path(Command::new(CUKILN).args(["toolkit", "install"]).args(arguments.split(' ')))
}

pub fn conda_environment(name: &str, packages: &[&str]) -> PathBuf {
    printed_path(Command::new(repository().join("tools/conda-env")).arg(name).args(packages))
}

fn printed_path(command: &mut Command) -> PathBuf {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// A variable such as `CUKILN_TEST_EDITS=500`, or `=100..200`, asks for more than CI has time for.
pub fn seeds(variable: &str, count: u32) -> std::ops::Range<u32> {
    let Ok(value) = std::env::var(variable) else { return 0..count };
    let (start, end) = value.split_once("..").unwrap_or(("0", &value));
    start.parse().unwrap()..end.parse().unwrap()
}

pub fn seeded(seed: u32) -> TestRng {
    TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(8))
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub struct Project {
    pub root: PathBuf,
    /// Holds the cache and the log, outside the project.
    pub outside: PathBuf,
    pub env: BTreeMap<&'static str, PathBuf>,
}

#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    log: String,
}

impl Project {
    /// The directory stays after the test, to be looked at.
    pub fn new(name: &str) -> Self {
        let project = Self::with_empty_cache(name);
        let copy = "mkdir ../cache && mkdir -m 700 ../cache/v1 && cp -r \"$0\" ../cache/v1";
        project.run("sh", &["-c", copy, WARM_ENTRIES.to_str().unwrap()]).ok();
        project
    }

    pub fn with_cache_of(mut self, other: &Self) -> Self {
        self.env.insert("CUKILN_CACHE_DIR", other.env["CUKILN_CACHE_DIR"].clone());
        self
    }

    fn with_empty_cache(name: &str) -> Self {
        let outside = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        let _ = std::fs::remove_dir_all(&outside);
        let env = [
            ("CUKILN_CACHE_DIR", outside.join("cache")),
            ("CUKILN_LOG", outside.join("log")),
            ("CUDA_PATH", TOOLKIT.clone()),
        ];
        let project = Self { root: outside.join("project"), outside, env: env.into() };
        project.write("MODULE.bazel", "");
        project
    }

    pub fn with_files(name: &str, files: &[(&str, &str)]) -> Self {
        let project = Self::new(name);
        files.iter().for_each(|(path, text)| project.write(path, text));
        project
    }

    /// Copies a directory of the repository to `destination` in a new project.
    pub fn copy_of(name: &str, source: &str, destination: &str) -> Self {
        let project = Self::new(name);
        let mut pending = vec![PathBuf::new()];
        while let Some(relative) = pending.pop() {
            let path = repository().join(source).join(&relative).components().collect::<PathBuf>();
            if path.is_file() {
                project.write(Path::new(destination).join(relative), fs_err::read(path).unwrap());
            } else if !relative.to_string_lossy().starts_with("cukiln-") {
                pending.extend(fs_err::read_dir(path).unwrap().map(|entry| relative.join(entry.unwrap().file_name())));
            }
        }
        project
    }

    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        let path = self.root.join(path);
        fs_err::create_dir_all(path.parent().unwrap()).unwrap();
        fs_err::write(path, contents).unwrap();
    }

    pub fn write_script(&self, path: &str, body: &str) {
        self.write("script.tmp", format!("#!/bin/sh\n{body}\n"));
        // Copied by another process: a file that this one had open could still be busy when it is run.
        self.run("install", &["-D", "script.tmp", path]).ok();
    }

    pub fn read(&self, path: impl AsRef<Path>) -> Vec<u8> {
        fs_err::read(self.root.join(path)).unwrap()
    }

    pub fn edit(&self, path: &str, from: &str, to: &str) {
        let text = String::from_utf8(self.read(path)).unwrap();
        assert!(text.contains(from), "`{path}` has no `{from}`");
        self.write(path, text.replace(from, to));
    }

    pub fn command(&self, program: impl AsRef<Path>, args: &[&str]) -> Command {
        let mut command = Command::new(program.as_ref());
        command.args(args).current_dir(&self.root).envs(&self.env);
        for inherited in ["CUDA_HOME", "CC", "MAKEFLAGS", "CARGO_MAKEFLAGS", "PWD"]
            .into_iter()
            .filter(|it| !self.env.contains_key(it))
        {
            command.env_remove(inherited);
        }
        command
    }

    pub fn finish(&self, command: &mut Command) -> Run {
        fs_err::write(self.outside.join("log"), "").unwrap();
        let output = command.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(String::from_utf8_lossy_owned);
        Run { code: output.status.code().unwrap_or(-1), stdout, stderr, log: self.log() }
    }

    pub fn log(&self) -> String {
        fs_err::read_to_string(self.outside.join("log")).unwrap()
    }

    pub fn run(&self, program: impl AsRef<Path>, args: &[&str]) -> Run {
        self.finish(&mut self.command(program, args))
    }

    /// Runs cukiln with arguments that are separated by spaces.
    pub fn cukiln(&self, args: &str) -> Run {
        self.run(CUKILN, &args.split_whitespace().collect::<Vec<_>>())
    }

    /// Switches to `../toolkit`, made of links to the real one's files, which cukiln takes for the machine's own.
    pub fn use_own_copy_of_toolkit(&mut self) {
        let script = "mkdir ../toolkit && cd ../toolkit && cp -rs \"$CUDA_PATH\"/* . && rm -r bin/nvcc lib64 && ln -s lib lib64 && cp \"$CUDA_PATH/bin/nvcc\" bin";
        self.run("sh", &["-c", script]).ok();
        self.env.insert("CUDA_PATH", self.outside.join("toolkit"));
    }

    pub fn nvcc(&self) -> PathBuf {
        self.env["CUDA_PATH"].join("bin/nvcc")
    }

    /// Checks the promise: the launcher gives the status, messages and `outputs` of `nvcc --keep --frandom-seed`.
    pub fn assert_same_as_nvcc(&self, args: &[&str], outputs: &[&str]) -> Run {
        self.assert_same_as(&self.nvcc(), "nvcc", args, outputs)
    }

    /// The same, where the launcher is given `word` for that nvcc.
    pub fn assert_same_as(&self, nvcc: &Path, word: &str, args: &[&str], outputs: &[&str]) -> Run {
        let take = || {
            outputs
                .iter()
                .map(|it| self.root.join(it))
                .map(|it| (std::fs::read(&it).ok(), std::fs::remove_file(it).is_ok()))
                .collect::<Vec<_>>()
        };
        let args = [args, &["--frandom-seed=1"]].concat();
        let keep = tempfile::tempdir_in(&self.outside).unwrap();
        let mut nvcc = self.command(nvcc, &[&args[..], &["--keep", "--keep-dir", "/proc/self/fd/0"]].concat());
        let (reference, expected) = (self.finish(nvcc.stdin(std::fs::File::open(keep.path()).unwrap())), take());
        let (ours, actual) = (self.run(CUKILN, &[&[word], &args[..]].concat()), take());
        assert_eq!(
            (ours.code, &ours.stdout, &ours.stderr),
            (reference.code, &reference.stdout, &reference.stderr),
            "{args:?}"
        );
        assert!(actual == expected, "the outputs differ for {args:?}");
        assert!(ours.code != 0 || actual.iter().all(|(_, existed)| *existed), "an output is missing for {args:?}");
        assert!(!ours.noted("run whole"), "{ours:#?}");
        ours
    }
}

impl Run {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, 0, "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, phrases: &[&str]) -> Self {
        phrases.iter().for_each(|phrase| assert!(self.stderr.contains(phrase), "no `{phrase}` in:\n{}", self.stderr));
        self
    }

    #[track_caller]
    pub fn fails(self, code: i32, phrases: &[&str]) -> Self {
        assert_eq!(self.code, code, "{}", self.stderr);
        self.says(phrases)
    }

    /// The kind of each step that ran, sorted.
    pub fn steps(&self) -> Vec<&str> {
        let mut kinds: Vec<_> =
            self.log.lines().filter_map(|line| line.strip_prefix("ran\t")?.split('\t').next()).collect();
        kinds.sort();
        kinds
    }

    pub fn ran(&self, kind: &str) -> usize {
        self.steps().into_iter().filter(|step| *step == kind).count()
    }

    pub fn noted(&self, phrase: &str) -> bool {
        self.log.lines().any(|line| line.starts_with("note\t") && line.contains(phrase))
    }
}
