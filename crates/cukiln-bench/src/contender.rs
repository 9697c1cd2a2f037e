//! One way of building the project, with its own outputs and its own empty cache.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rustix::fs::{CWD, FileType, Mode, mknodat};

use crate::project::{Compile, Project};

/// How often nvcc is asked again, before a difference from its output is put down to cukiln.
const SECOND_OPINIONS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Tool {
    #[value(skip)]
    Ninja,
    /// Ninja with `nvcc --threads`
    Threads,
    Ccache,
    Sccache,
    /// `bazel build`, for a workspace that it can build with the same options
    Bazel,
    #[value(skip)]
    Launcher,
    #[value(skip)]
    Build,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ninja => "Ninja + nvcc",
            Self::Threads => "with --threads",
            Self::Ccache => "with ccache",
            Self::Sccache => "with sccache",
            Self::Bazel => "Bazel",
            Self::Launcher => "with cukiln",
            Self::Build => "cukiln build",
        }
    }

    pub fn has_cache(self) -> bool {
        !matches!(self, Self::Ninja | Self::Threads | Self::Bazel)
    }

    pub fn has_server(self) -> bool {
        matches!(self, Self::Sccache | Self::Bazel)
    }

    pub fn is_peer(self) -> bool {
        !matches!(self, Self::Launcher | Self::Build)
    }
}

pub struct Contender<'p> {
    pub tool: Tool,
    project: &'p Project,
    directory: PathBuf,
    jobs: usize,
    /// The compiles for which this tool was seen to give other bytes from run to run.
    varying: RefCell<BTreeSet<usize>>,
    /// Every tool runs under a jobserver, as under `make -j`. The tokens last while this is open.
    _jobserver: fs_err::File,
}

impl<'p> Contender<'p> {
    pub fn new(tool: Tool, project: &'p Project, scratch: &Path, jobs: usize) -> Result<Self> {
        let directory = scratch.join(format!("{tool:?}"));
        fs_err::create_dir(&directory)?;
        let fifo = directory.join("jobserver");
        mknodat(CWD, &fifo, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?;
        let mut jobserver = fs_err::OpenOptions::new().read(true).write(true).open(fifo)?;
        jobserver.write_all(&vec![b'+'; jobs - 1])?;
        let contender = Self { tool, project, directory, jobs, varying: RefCell::default(), _jobserver: jobserver };
        let mut rules = String::from(
            "ninja_required_version = 1.13\nrule run\n  command = $line\n  depfile = $out.d\n  deps = gcc\n",
        );
        let escaped = |path: &Path| path.display().to_string().replace('$', "$$").replace(' ', "$ ").replace(':', "$:");
        rules += &format!("builddir = {}\n", escaped(&contender.directory));
        for (index, compile) in project.compiles.iter().enumerate() {
            let line = contender.command_line(index, compile, &contender.output(index))?.replace('$', "$$");
            rules += &format!("build {}: run\n  line = {line}\n", escaped(&contender.output(index)));
        }
        fs_err::write(contender.directory.join("build.ninja"), rules)?;
        match tool {
            Tool::Sccache => run(contender.command("sccache").arg("--start-server"))?,
            Tool::Build => contender.remove_outputs()?,
            // This also starts its server.
            Tool::Bazel => contender.in_workspace(&["clean"], false).context("Bazel needs a workspace")??,
            _ => {}
        }
        Ok(contender)
    }

    fn output(&self, index: usize) -> PathBuf {
        self.directory.join(format!("{index}.out"))
    }

    fn command_line(&self, index: usize, compile: &Compile, output: &Path) -> Result<String> {
        let output = output.display().to_string();
        let (depfile, keep) = (format!("{output}.d"), format!("{output}.keep"));
        let (seed, threads) = (format!("--frandom-seed={index}"), format!("--threads={}", self.jobs));
        let cukiln = self.project.cukiln.display().to_string();
        let (launcher, extra) = match self.tool {
            Tool::Ccache => (Some("ccache"), vec![]),
            Tool::Sccache => (Some("sccache"), vec![]),
            Tool::Bazel => (None, vec![]),
            _ if !compile.is_nvcc() => (None, vec![]),
            // The kept files' directory is reached as standard input, under the name that cukiln gives its own.
            Tool::Ninja => (None, vec![&*seed, "--keep", "--keep-dir", "/proc/self/fd/0"]),
            Tool::Threads => (None, vec![&*threads]),
            Tool::Launcher | Tool::Build => (Some(&*cukiln), vec![&*seed]),
        };
        let words = launcher.into_iter().chain(compile.arguments.iter().map(String::as_str)).chain(extra);
        let command = shlex::try_join(words.chain(["-o", &output, "-MD", "-MF", &depfile]))?;
        let (directory, keep) = (shlex::try_quote(&compile.directory)?, shlex::try_quote(&keep)?);
        Ok(match self.tool {
            Tool::Ninja => format!("cd {directory} && mkdir -p {keep} && {command} < {keep} && rm -r {keep}"),
            _ => format!("cd {directory} && {command}"),
        })
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .envs(["CCACHE_DIR", "SCCACHE_DIR", "CUKILN_CACHE_DIR"].map(|name| (name, self.directory.join("cache"))));
        command.env("SCCACHE_SERVER_UDS", self.directory.join("socket")).env("SCCACHE_IDLE_TIMEOUT", "0");
        command.env(
            "MAKEFLAGS",
            format!("-j{} --jobserver-auth=fifo:{}", self.jobs, self.directory.join("jobserver").display()),
        );
        command.current_dir(&self.directory);
        command
    }

    /// Ninja runs where the compiles do, since dependency files may hold relative paths.
    fn ninja(&self) -> Command {
        let mut ninja = self.command("ninja");
        ninja.current_dir(&self.project.compiles[0].directory).arg("-f").arg(self.directory.join("build.ninja"));
        ninja
    }

    /// A command in the workspace, if this is Bazel or `cukiln build`.
    fn workspace_command(&self, words: &[&str], with_options: bool) -> Option<Command> {
        let (root, options) = self.project.workspace.as_ref()?;
        let mut command = match self.tool {
            Tool::Build => self.command(&self.project.cukiln),
            Tool::Bazel => self.command("bazel"),
            _ => return None,
        };
        if self.tool == Tool::Bazel {
            command.arg(format!("--output_base={}/output", self.directory.display()));
        }
        let jobs = (self.tool == Tool::Bazel && with_options).then(|| format!("--jobs={}", self.jobs));
        command.current_dir(root).args(words).args(jobs).args(options.iter().filter(|_| with_options));
        Some(command)
    }

    fn in_workspace(&self, words: &[&str], with_options: bool) -> Option<Result<()>> {
        Some(run(&mut self.workspace_command(words, with_options)?))
    }

    pub fn build_command(&self) -> Command {
        self.workspace_command(&["build"], true).unwrap_or_else(|| self.ninja())
    }

    /// Builds, and gives the seconds that it took.
    pub fn build(&self) -> Result<f64> {
        let started = Instant::now();
        run(&mut self.build_command())?;
        Ok(started.elapsed().as_secs_f64())
    }

    pub fn remove_outputs(&self) -> Result<()> {
        self.in_workspace(&["clean"], false).unwrap_or_else(|| run(self.ninja().args(["-t", "clean"])))
    }

    /// A workspace's reference is not plain nvcc, so cukiln makes that comparison itself.
    pub fn verify(&self) -> Result<()> {
        let verify = || self.in_workspace(&["build", "--verify"], true);
        (self.tool == Tool::Build).then(verify).flatten().unwrap_or(Ok(()))
    }

    /// Outputs that the reference itself cannot repeat are not compared, but counted.
    pub fn compare_with(&self, reference: &Self) -> Result<()> {
        for (index, compile) in self.project.compiles.iter().enumerate().filter(|(_, compile)| compile.is_nvcc()) {
            let is_same = fs_err::read(self.output(index))? == fs_err::read(reference.output(index))?;
            ensure!(
                is_same || reference.varies(index, compile)?,
                "cukiln's output differs from nvcc's for `{}`",
                compile.arguments.join(" ")
            );
        }
        Ok(())
    }

    fn varies(&self, index: usize, compile: &Compile) -> Result<bool> {
        let (again, mut varying) = (self.directory.join("again.out"), self.varying.borrow_mut());
        for _ in 0..SECOND_OPINIONS {
            if varying.contains(&index) {
                break;
            }
            run(self.command("sh").args(["-c", &self.command_line(index, compile, &again)?]))?;
            if fs_err::read(&again)? != fs_err::read(self.output(index))? {
                varying.insert(index);
            }
        }
        Ok(varying.contains(&index))
    }

    pub fn varying_compiles(&self) -> Vec<&Compile> {
        self.varying.borrow().iter().map(|&index| &self.project.compiles[index]).collect()
    }
}

impl Drop for Contender<'_> {
    fn drop(&mut self) {
        let stopped = match self.tool {
            Tool::Sccache => Some(run(self.command("sccache").arg("--stop-server"))),
            Tool::Bazel => self.in_workspace(&["clean", "--expunge"], false),
            _ => None,
        };
        if let Some(Err(error)) = stopped {
            eprintln!("{error:#}");
        }
    }
}

pub fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run `{program}`"))?;
    let text = [output.stdout, output.stderr].concat();
    ensure!(output.status.success(), "`{program}` failed:\n{}", String::from_utf8_lossy(&text));
    Ok(())
}
