//! Runs a plan as separate steps, and reports what nvcc would have: each step's messages in order, up to a failure.

mod cicc;
mod derive;
mod host;
mod imitate;
mod library_bodies;
mod moved_toolkit;
mod portable;
mod preprocess;
mod prove;
mod ptxas;
mod reuse;
mod share;
mod warnings;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};

use anyhow::Result;
use cukiln_engine::{Artifact, Engine, Observer, Outcome, Status, Step, run_graph};
use cukiln_slice::{Options, Origin};
use cukiln_toolkit::Toolkit;
use rustc_hash::FxHashMap;

use crate::arch_tests::ArchTests;
use crate::device_pass::reason_not_to_slice;
use crate::host::{HostCompiler, check_flags, headers_of};
use crate::includes::{IncludeGraph, SearchPath};
use crate::libraries::Libraries;
use crate::markers::FilesRead;
use crate::plan::RESULT;
use crate::source_stamps::Stamp;
use crate::{Command, Plan, Role, Unsupported, WorkingDirectory, room};

/// A compile that began earlier goes first, so that it frees its intermediates, unless a later one has far more to do.
const HEAD_START_MILLISECONDS: u32 = 2000;
const USUAL_MILLISECONDS: u32 = 100;

static COMPILES: AtomicU32 = AtomicU32::new(0);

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
    sliced_host: OnceLock<host::SlicedHost>,
    /// Emptied once the device passes have been preprocessed.
    imitator: OnceLock<Mutex<Option<imitate::Imitator>>>,
    /// For each run of cicc, what its front end says of the whole input, once it has been asked.
    whole_warnings: Vec<Mutex<Option<Option<String>>>>,
    sliced_runs: Vec<Mutex<Option<Option<Outcome>>>>,
    /// The times of sources that ptxas has put into its output.
    stamps: Mutex<Vec<Stamp>>,
    /// For each command, the milliseconds of work that must follow it.
    remaining: Vec<u32>,
    delay: u32,
    /// When the compile began, a core was idle for each run of cicc.
    has_cores_for_all: bool,
    results: Vec<OnceLock<StepResult>>,
    preprocessed: Vec<Mutex<Option<StepResult>>>,
    arch_tests: Mutex<FxHashMap<OsString, ArchTests>>,
}

#[derive(Clone, Default)]
struct StepResult {
    outcome: Outcome,
    files_read: FilesRead,
    slice: Option<share::Slice>,
    /// GCC has not run, and the output is the slice.
    is_imitated: bool,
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
            if is_host(command) { check_flags(&command.args) } else { check_no_side_files(command) }?;
        }
        let first =
            plan.commands.iter().position(is_host).ok_or_else(|| Unsupported("it compiles no source".into()))?;
        let host = HostCompiler::probe(engine, &programs[first], &plan.commands[first].args)?;
        let (results, preprocessed, whole_warnings, sliced_runs) =
            plan.commands.iter().map(|_| <(_, _, _, _)>::default()).collect();
        let (libraries, arch_tests, sliced_host, imitator, stamps, remaining) = Default::default();
        let mut pipeline = Self {
            sliced_host,
            imitator,
            whole_warnings,
            sliced_runs,
            stamps,
            remaining,
            delay: COMPILES.fetch_add(1, Ordering::Relaxed).saturating_mul(HEAD_START_MILLISECONDS),
            has_cores_for_all: engine.idle_cores() >= plan.with_role(Role::Cicc).count(),
            engine,
            plan,
            subject,
            directory,
            given,
            host,
            programs,
            libraries,
            results,
            preprocessed,
            arch_tests,
        };
        pipeline.remaining = pipeline.remaining_work();
        Ok(pipeline)
    }

    fn remaining_work(&self) -> Vec<u32> {
        let commands = &self.plan.commands;
        let mut remaining = vec![0; commands.len()];
        // A plan is printed in an order in which it can run. If it were not, only the priorities would suffer.
        for (index, command) in commands.iter().enumerate().rev() {
            let last = self.engine.last_cost(command.role.name(), &self.subject_of(command));
            let with_own = remaining[index] + last.map_or(USUAL_MILLISECONDS, |cost| cost.time.as_millis() as u32);
            for writer in self.writers_for(command) {
                remaining[writer] = with_own.max(remaining[writer]);
            }
        }
        remaining
    }

    fn slicer_options<'o>(&self, origin_of: &'o dyn Fn(&[u8]) -> Origin) -> Options<'o> {
        let has = |flag| self.plan.with_role(Role::Cicc).any(|cicc| cicc.has(flag));
        Options { origin_of, relocatable: has("--device-c"), relaxed_constexpr: has("--relaxed_constexpr") }
    }

    /// Whether the store already holds the result of exactly this step.
    fn has_run(&self, step: &Step) -> bool {
        self.engine.key_of(step).is_ok_and(|key| self.engine.find(&key).is_some())
    }

    /// Turns on slicing and sharing, where the plan allows them.
    pub fn take_shortcuts(&mut self) {
        if self.plan.index_of(Role::Cicc).is_none() {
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

    fn ciccs(&self) -> impl Iterator<Item = usize> {
        (0..self.plan.commands.len()).filter(|&index| self.plan.commands[index].role == Role::Cicc)
    }

    /// Of this process.
    fn is_first_compile(&self) -> bool {
        self.delay == 0
    }

    fn has_host_pass(&self) -> bool {
        self.plan.index_of(Role::Cudafe).is_some()
    }

    fn note_unsliced(&self, reason: &str) {
        self.engine.note(self.subject, &format!("not sliced, because {reason}"));
    }

    pub fn run(&self) -> Result<Outcome> {
        let commands = &self.plan.commands;
        let dependencies: Vec<_> = commands.iter().map(|command| self.dependencies_of(command)).collect();
        let first_failure = AtomicUsize::new(usize::MAX);
        let threads = self.engine.width() + if self.engine.cores() > 1 { self.followers() } else { 0 };
        // Commands that have not begun are spared once one fails.
        let errors = run_graph(&dependencies, threads, |index| {
            let is_ready = |writer: usize| self.outcome_of(writer).is_some_and(Outcome::succeeded);
            if index < first_failure.load(Ordering::Relaxed) && self.writers_for(&commands[index]).all(is_ready) {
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
        let corrections = self.messages_that_slices_lost()?;
        for (index, command) in self.plan.commands.iter().enumerate() {
            let Some(outcome) = corrections.get(&index).or(self.outcome_of(index)) else { continue };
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

    fn outcome_of(&self, index: usize) -> Option<&Outcome> {
        self.results[index].get().map(|result| &result.outcome)
    }

    fn writers_for(&self, command: &Command) -> impl Iterator<Item = usize> {
        command.reads.iter().filter_map(|name| self.plan.writer_of(name))
    }

    fn dependencies_of(&self, command: &Command) -> Vec<usize> {
        // cicc needs the other passes' slices too, to share work with them and to confirm warnings.
        let is_sliced = command.role == Role::Cicc && self.libraries.is_some() && self.has_host_pass();
        let others = self.plan.with_role(Role::Cicc).filter(|_| is_sliced).flat_map(|it| self.writers_for(it));
        let passes = others.filter(|&writer| self.plan.commands[writer].role == Role::Preprocess);
        self.writers_for(command).chain(passes).collect()
    }

    /// Works on texts of this size in this process, when a core and the memory for it are free.
    fn scan<T>(&self, subject: &str, bytes: u64, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.engine.work("scan", subject, u32::MAX, || {
            let _share = room::FOR_SCANS.take(bytes);
            work()
        })
    }

    /// What may be dropped from a text, unless the slicer must leave it alone.
    fn libraries_for(&self, text: &Artifact) -> Result<Option<&Libraries>> {
        if self.libraries.is_some() && text.size()? > room::MOST_SLICED_MEBIBYTES << 20 {
            self.note_unsliced(&format!("its preprocessed text is over {} MiB", room::MOST_SLICED_MEBIBYTES));
            return Ok(None);
        }
        Ok(self.libraries.as_ref())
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
                hides_failed_writes: role != Role::Cudafe,
                args: command.args.clone(),
                env: self.directory.environment(),
                ..Step::default()
            },
        };
        (step.priority, step.delay) = (self.remaining[index], self.delay);
        step.unkeyed_env.clone_from(&self.plan.variables);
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
            Role::Cicc if !self.has_host_pass() => self.lone_cicc(index, step)?,
            Role::Cicc => {
                self.dismiss_imitator();
                self.sliced_cicc(index)?.map_or_else(|| self.run_anywhere(&self.whole_step(index)?), Ok)?
            }
            Role::Ptxas => self.ptxas(index)?,
            Role::Cudafe => self.cudafe(index)?,
            Role::HostCompile => self.host_compile(index)?,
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
        self.stamps.lock().unwrap().iter().for_each(|stamp| observer.file_time(Path::new(&stamp.path), stamp.time));
        let mut files = self.files_read();
        let mut search = SearchPath::default();
        for (command, result) in self.plan.commands.iter().zip(&self.results).rev() {
            if let (Role::HostCompile, Some(result)) = (command.role, result.get()) {
                files.extend(headers_of(&result.outcome)?.into_iter().map(|file| (file.into(), false)));
            }
            if matches!(command.role, Role::Preprocess | Role::HostCompile) {
                observer.program(&command.program);
                search = SearchPath::new(&command.args, &self.host.include_dirs);
            }
        }
        Ok(search.observe(&files.into_keys().map(PathBuf::from).collect::<Vec<_>>(), observer))
    }
}

fn first_error(outcome: &Outcome) -> String {
    let messages = outcome.messages();
    messages.lines().find(|line| line.contains("error")).or(messages.lines().next()).unwrap_or_default().to_owned()
}

/// A flag passed straight to one of NVIDIA's tools can name a file that no key would cover.
fn check_no_side_files(command: &Command) -> Result<(), Unsupported> {
    let labels = ["--orig_src_file_name", "--orig_src_path_name", "--ident", "--stub_file_name", "--include_file_name"]
        .map(|flag| command.value(flag));
    let values =
        command.args.iter().map(|arg| arg.split_once('=').filter(|_| arg.starts_with('-')).map_or(&**arg, |it| it.1));
    let mut paths = values.filter(|value| !value.starts_with('-') && !value.contains(cukiln_engine::STEP_DIR));
    let is_label = |path: &str| labels.contains(&Some(path)) || command.value("--host-ccbin") == Some(path);
    match paths.find(|path| !is_label(path) && Path::new(path).is_file()) {
        Some(path) => Err(Unsupported(format!("`{}` reads `{path}`", command.role.name()))),
        None => Ok(()),
    }
}

/// Fills the slot if it is empty. Other threads wait meanwhile, so that the work is not done twice.
fn once<T: Clone>(slot: &Mutex<Option<T>>, make: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut slot = slot.lock().unwrap();
    let value = slot.take().map_or_else(make, Ok)?;
    Ok(slot.insert(value).clone())
}
