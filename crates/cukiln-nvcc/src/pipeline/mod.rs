//! Runs a plan as separate steps, and reports what nvcc would have: each step's messages in order, up to a failure.

mod cicc;
mod moved_toolkit;
mod portable;
mod preprocess;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};

use anyhow::Result;
use cukiln_engine::{Artifact, Engine, Observer, Outcome, Status, Step, run_graph};
use cukiln_toolkit::Toolkit;
use rustc_hash::FxHashMap;

use crate::arch_tests::ArchTests;
use crate::device_pass::{Sensitivity, reason_not_to_slice};
use crate::host::{self, HostCompiler};
use crate::includes::{IncludeGraph, SearchPath};
use crate::libraries::Libraries;
use crate::markers::FilesRead;
use crate::plan::RESULT;
use crate::{Command, Plan, Role, Unsupported, WorkingDirectory};

pub struct Pipeline<'a> {
    engine: &'a Engine,
    plan: &'a Plan,
    subject: &'a str,
    directory: WorkingDirectory,
    /// Files that the caller supplies under the names that the plan reads.
    given: &'a [(String, Artifact)],
    host: HostCompiler,
    /// For each command, where its program is.
    programs: Vec<PathBuf>,
    /// Present when the device passes are sliced.
    libraries: Option<Libraries>,
    /// cicc printed something for one slice, so it would for the others, and their runs would be wasted.
    slice_was_noisy: AtomicBool,
    results: Vec<OnceLock<StepResult>>,
    preprocessed: Vec<Mutex<Option<StepResult>>>,
    arch_tests: Mutex<FxHashMap<OsString, ArchTests>>,
}

#[derive(Clone, Default)]
struct StepResult {
    outcome: Outcome,
    files_read: FilesRead,
    slice: Option<(Artifact, Sensitivity)>,
}

impl<'a> Pipeline<'a> {
    pub fn new(
        engine: &'a Engine,
        plan: &'a Plan,
        subject: &'a str,
        directory: WorkingDirectory,
        given: &'a [(String, Artifact)],
    ) -> Result<Self> {
        let mut found = FxHashMap::default();
        let mut programs = Vec::new();
        for Command { program, .. } in &plan.commands {
            let path =
                found.entry(program).or_insert_with(|| which::which_in(program, plan.variable("PATH"), ".").ok());
            programs.push(path.clone().ok_or_else(|| Unsupported(format!("`{program}` was not found")))?);
        }
        let is_host = |command: &Command| matches!(command.role, Role::Preprocess | Role::HostCompile);
        for command in &plan.commands {
            if is_host(command) { host::check_flags(&command.args) } else { check_no_side_files(command) }?;
        }
        let first =
            plan.commands.iter().position(is_host).ok_or_else(|| Unsupported("it compiles no source".into()))?;
        let host = HostCompiler::probe(engine, &programs[first], &plan.commands[first].args)?;
        let (results, preprocessed) = plan.commands.iter().map(|_| Default::default()).unzip();
        let (libraries, slice_was_noisy, arch_tests) = Default::default();
        Ok(Self {
            engine,
            plan,
            subject,
            directory,
            given,
            host,
            programs,
            libraries,
            slice_was_noisy,
            results,
            preprocessed,
            arch_tests,
        })
    }

    /// Turns on slicing and sharing, where the plan allows them.
    pub fn take_shortcuts(&mut self) {
        if self.plan.with_role(Role::Cicc).next().is_none() {
            return;
        }
        let toolkit = self.plan.variable("_HERE_").and_then(|bin| Toolkit::at(Path::new(bin).parent()?).ok());
        match (reason_not_to_slice(self.plan), toolkit) {
            (None, Some(toolkit)) => {
                self.libraries = Some(Libraries::new(&toolkit.include_dirs, &self.host.include_dirs));
            }
            (reason, _) => self.note_unsliced(reason.as_deref().unwrap_or("the toolkit's layout is unknown")),
        }
    }

    fn note_unsliced(&self, reason: &str) {
        self.engine.note(self.subject, &format!("not sliced, because {reason}"));
    }

    pub fn run(&self) -> Result<Outcome> {
        let commands = &self.plan.commands;
        let dependencies: Vec<_> = commands.iter().map(|command| self.dependencies_of(command)).collect();
        let first_failure = AtomicUsize::new(usize::MAX);
        let errors = run_graph(&dependencies, commands.len(), |index| {
            let is_ready =
                |&dependency: &usize| self.results[dependency].get().is_some_and(|it| it.outcome.succeeded());
            if index < first_failure.load(Ordering::Relaxed) && dependencies[index].iter().all(is_ready) {
                let result = self.run_command(index)?;
                if !result.outcome.succeeded() {
                    first_failure.fetch_min(index, Ordering::Relaxed);
                }
                self.results[index].get_or_init(|| result);
            }
            Ok(())
        });
        match errors.into_iter().next() {
            Some((_, error)) => Err(error),
            None => self.report(),
        }
    }

    fn report(&self) -> Result<Outcome> {
        let mut whole = Outcome { stderr: self.plan.messages.clone().into_bytes(), ..Outcome::default() };
        for (command, result) in self.plan.commands.iter().zip(&self.results) {
            let Some(StepResult { outcome, .. }) = result.get() else { continue };
            whole.stdout.extend(&outcome.stdout);
            whole.stderr.extend(&outcome.stderr);
            whole.outputs.extend(outcome.outputs.get(RESULT).map(|result| (RESULT.to_owned(), result.clone())));
            whole.status = outcome.status;
            if let Status::Signal(signal) = outcome.status {
                let cause = if signal == 9 { " (it was killed, perhaps for lack of memory)" } else { "" };
                let (tool, subject) = (command.role.name(), self.subject_of(command));
                whole
                    .stderr
                    .extend(format!("nvcc error   : '{tool}' died due to signal {signal}{cause}: {subject}\n").bytes());
            }
            if !outcome.succeeded() {
                return Ok(whole);
            }
        }
        if self.results.iter().any(|result| result.get().is_none()) {
            return Err(Unsupported("its steps depend on each other".into()).into());
        }
        Ok(whole)
    }

    fn dependencies_of(&self, command: &Command) -> Vec<usize> {
        // To find the passes that it can share with, cicc needs their slices too.
        let partners = self.partners_of(command, Sensitivity::NONE).filter(|_| self.libraries.is_some());
        let reads = partners.flat_map(|index| &self.plan.commands[index].reads).chain(&command.reads);
        reads.filter_map(|name| self.plan.writer_of(name)).collect()
    }

    fn subject_of(&self, command: &Command) -> String {
        let number = command.value("-D__CUDA_ARCH__").filter(|_| command.role == Role::Preprocess);
        let arch = command
            .arch()
            .map(str::to_owned)
            .or(number.map(|it| format!("compute_{}", &it[..it.len().saturating_sub(1)])));
        arch.map_or_else(|| self.subject.to_owned(), |arch| format!("{} for {arch}", self.subject))
    }

    fn result_that_wrote(&self, name: &str) -> Option<&StepResult> {
        self.results[self.plan.writer_of(name)?].get()
    }

    fn step(&self, index: usize) -> Step {
        let command = &self.plan.commands[index];
        let (kind, subject) = (command.role.name(), self.subject_of(command));
        let mut step = match command.role {
            Role::Preprocess | Role::HostCompile => self.host.step(kind, &subject, &command.args, self.directory),
            role => Step {
                kind,
                subject,
                program: self.programs[index].clone(),
                tools: self.data_files(role),
                args: command.args.clone(),
                env: self.directory.environment(),
                ..Step::default()
            },
        };
        // Later steps first: that finishes compiles, and frees their intermediates, before starting more.
        step.priority = command.role as u32;
        step.search_paths.clone_from(&self.plan.variables);
        step.outputs.clone_from(&command.writes);
        for name in &command.reads {
            let made = self.result_that_wrote(name).map(|result| &result.outcome.outputs[name]);
            let given = || self.given.iter().find(|(given, _)| given == name).map(|(_, artifact)| artifact);
            step.inputs.extend(made.or_else(given).map(|artifact| (name.clone(), artifact.clone())));
        }
        step
    }

    fn data_files(&self, role: Role) -> Vec<PathBuf> {
        let libdevice = self.plan.variable("NVVMIR_LIBRARY_DIR").map(Path::new);
        let names = libdevice.into_iter().flat_map(|it| [it.join("libdevice.10.bc"), it.join("../lib64/libnvvm.so")]);
        names.filter(|file| matches!(role, Role::Cicc | Role::Nvlink) && file.is_file()).collect()
    }

    fn run_command(&self, index: usize) -> Result<StepResult> {
        let step = self.step(index);
        let outcome = match self.plan.commands[index].role {
            Role::Preprocess => return self.preprocess(index),
            Role::Cicc => self.sliced_cicc(index)?.map_or_else(|| self.run_anywhere(&step), Ok)?,
            Role::Ptxas => self.run_anywhere(&step)?,
            Role::HostCompile => self.host.run_compile(self.engine, step, &self.sources())?,
            _ => self.engine.run(&step)?,
        };
        Ok(StepResult { outcome, ..StepResult::default() })
    }

    /// Every file that the finished preprocessing steps read.
    pub fn files_read(&self) -> FilesRead {
        let mut all = FilesRead::new();
        for (path, &is_system) in self.results.iter().filter_map(OnceLock::get).flat_map(|result| &result.files_read) {
            all.entry(path.clone()).or_insert(is_system);
        }
        all
    }

    fn sources(&self) -> Vec<PathBuf> {
        self.files_read().into_keys().map(PathBuf::from).collect()
    }

    /// Records all that a successful run depended on.
    pub fn observe(&self, observer: &mut Observer) -> Result<IncludeGraph> {
        let mut tools = [self.programs.clone(), self.data_files(Role::Cicc)].concat();
        tools.extend(
            self.plan.variable("_HERE_").map(|bin| Path::new(bin).join("nvcc.profile")).filter(|it| it.exists()),
        );
        tools.sort();
        tools.dedup();
        tools.iter().for_each(|tool| observer.file(tool));
        self.host.observe(observer);
        let mut files = self.files_read();
        let mut search = SearchPath::default();
        for (command, result) in self.plan.commands.iter().zip(&self.results).rev() {
            if let (Role::HostCompile, Some(result)) = (command.role, result.get()) {
                files.extend(host::headers_of(&result.outcome)?.into_iter().map(|file| (file.into(), false)));
            }
            if matches!(command.role, Role::Preprocess | Role::HostCompile) {
                observer.program(&command.program);
                search = SearchPath::new(&command.args, &self.host.include_dirs);
            }
        }
        Ok(search.observe(&files.into_keys().map(PathBuf::from).collect::<Vec<_>>(), observer))
    }
}

/// A flag passed straight to one of NVIDIA's tools can name a file that no key would cover.
fn check_no_side_files(command: &Command) -> Result<(), Unsupported> {
    let labels = ["--orig_src_file_name", "--orig_src_path_name", "--ident"].map(|flag| command.value(flag));
    let values =
        command.args.iter().map(|arg| arg.split_once('=').filter(|_| arg.starts_with('-')).map_or(&**arg, |it| it.1));
    let mut paths = values.filter(|value| !value.starts_with('-') && !value.contains(cukiln_engine::STEP_DIR));
    let is_label = |path: &str| labels.contains(&Some(path)) || command.value("--host-ccbin") == Some(path);
    match paths.find(|path| !is_label(path) && Path::new(path).is_file()) {
        Some(path) => Err(Unsupported(format!("`{}` reads `{path}`", command.role.name()))),
        None => Ok(()),
    }
}
