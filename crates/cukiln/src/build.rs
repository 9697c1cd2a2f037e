//! `build`, `test`, `run`, `compile-commands` and `clean`.

use std::collections::{HashMap, HashSet};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use cukiln_engine::{Jobs, Key, Repeatable, Store};
use cukiln_problem::Problem;
use cukiln_rules::{Analysis, Execution, NodeId, OutputTree, ToolkitRepositories, Tools};
use cukiln_toolkit::Settings;
use cukiln_workspace::{Entity, Match, Mode, Options, RepositoryStore, STACK_BYTES, Workspace};

use crate::log::Log;
use crate::terminal::{Terminal, render_error};
use crate::{Exit, programs, session, testing, timings};

/// With more targets than this, their outputs are not listed.
const OUTPUTS_SHOWN: usize = 12;

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Build,
    Test,
    Run,
    CompileCommands,
}

/// Moves to the workspace's root, and returns it with the directory that the user was in.
pub fn enter_workspace() -> Result<(PathBuf, PathBuf)> {
    let typed_in = std::env::current_dir()?;
    let root = Workspace::find_root(&typed_in)?;
    std::env::set_current_dir(&root)?;
    Ok((root, typed_in))
}

/// The directory that the user was in, as a path from the root.
pub fn directory_within(root: &Path, typed_in: &Path) -> String {
    typed_in.strip_prefix(root).unwrap_or(Path::new("")).to_string_lossy().into_owned()
}

pub fn repository_store(cache: &Path, root: &Path, report: impl Fn(&str) + Send + Sync + 'static) -> RepositoryStore {
    let mut store = RepositoryStore::new(&cache.join("repositories"), root, report);
    store.is_stopped = || session::stopped_by().is_some();
    store
}

pub fn on_large_stack<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(work)?;
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

pub fn clean(forgets_unpinned: bool) -> Result<Exit> {
    let cache = session::cache_directory()?;
    let (root, _) = enter_workspace()?;
    let outputs = OutputTree::open(Mode::default(), || eprintln!("Waiting for another build in this workspace"))?;
    if forgets_unpinned {
        repository_store(&cache, &root, |_| {}).forget_unpinned()?;
    }
    outputs.remove()?;
    Ok(Exit::Success)
}

pub fn run(goal: Goal, args: &[String], jobserver: Option<jobserver::Client>) -> Result<Exit> {
    // Relative settings mean the directory that the user is in, so they are read before leaving it.
    let terminal = Arc::new(Terminal::new(Log::from_env()?));
    let reporting = terminal.clone();
    let settings = Settings::from_env()?;
    let cache = session::cache_directory()?;
    let command = Key::new("build").text(std::env::current_dir()?).list(args);
    let repeatable = Repeatable::begin(command.bytes(&[console::colors_enabled_stderr().into()]))?;
    let (root, typed_in, options) = match read_command_line(goal, args) {
        Ok(read) => read,
        Err(error) => {
            eprint!("{}", render_error(&error));
            return Ok(Exit::BadCommandLine);
        }
    };
    terminal.set_detail(options.explain, options.timings);
    let last_report = || repeatable.last_report(&Store::open(&cache).ok()?, session::cores());
    if goal != Goal::Build || options.explain || options.timings || options.verify {
        cukiln_disk::journal::abandon();
    } else if let Some(report) = last_report() {
        terminal.repeat(report);
        return Ok(Exit::Success);
    }
    let jobs = options.jobs.unwrap_or_else(session::cores);
    let slots = jobserver.filter(|_| options.jobs.is_none()).map_or(Jobs::Count(jobs), Jobs::Jobserver);
    let build = Build { goal, root, typed_in, options, jobs, terminal: terminal.clone() };
    let result = on_large_stack(move || {
        let engine = session::start_engine(&cache, slots, terminal, &build.options.remote)?;
        // Loading leaves a core idle.
        let recalling = Arc::downgrade(&engine);
        std::thread::spawn(move || recalling.upgrade().inspect(|engine| engine.recall()).is_some());
        let configuration = &build.options.configuration;
        let fetching = reporting.clone();
        let store = repository_store(&cache, &build.root, move |line| fetching.line(line));
        let repositories =
            ToolkitRepositories::new(settings, Some(&build.root), configuration, move |line| reporting.line(line))?;
        let tools = Tools::new(&engine, repositories.toolkits.clone(), configuration);
        let mut workspace =
            Workspace::open(build.root.clone(), configuration.clone(), Box::new(repositories), Some(store))?;
        cukiln_rules::relocate_options(&mut workspace);
        // Freeing the targets and their graph would take a good part of a build that has nothing to do.
        let exit = build.run(&ManuallyDrop::new(workspace), &tools)?;
        if let Some(report) = build.terminal.report().filter(|_| exit == Exit::Success) {
            repeatable.finish(engine.store(), report);
        }
        Ok(exit)
    });
    if session::stopped_by().is_some() {
        eprintln!("Interrupted");
        return Ok(Exit::Interrupted);
    }
    result
}

fn read_command_line(goal: Goal, args: &[String]) -> Result<(PathBuf, PathBuf, Options)> {
    let (root, typed_in) = enter_workspace()?;
    let command = match goal {
        Goal::Build | Goal::CompileCommands => "build",
        Goal::Test => "test",
        Goal::Run => "run",
    };
    let mut options = Options::read(&root, command, args)?;
    if goal == Goal::CompileCommands && options.words.is_empty() {
        options.words.push("//...".into());
    }
    if options.words.is_empty() {
        return Err(Problem::new("no target was named")
            .hint(format!("`cukiln {command} //...` names them all"))
            .into());
    }
    Ok((root, typed_in, options))
}

struct Build {
    goal: Goal,
    root: PathBuf,
    typed_in: PathBuf,
    options: Options,
    jobs: usize,
    terminal: Arc<Terminal>,
}

impl Build {
    fn run(&self, workspace: &Workspace, tools: &Tools) -> Result<Exit> {
        let Self { options, terminal, .. } = self;
        let (patterns, program_args) =
            options.words.split_at(if self.goal == Goal::Run { 1 } else { options.words.len() });
        let mut errors = Vec::new();
        let matches = workspace.expand(
            patterns,
            &directory_within(&self.root, &self.typed_in),
            options.keep_going.then_some(&mut errors),
        )?;
        let outputs = OutputTree::open(workspace.configuration.mode, || {
            cukiln_disk::journal::abandon();
            terminal.line("Waiting for another build in this workspace");
        })?;
        let mut analysis = ManuallyDrop::new(Analysis::new(workspace, tools, &outputs));
        let Chosen { targets, tests, skipped_tests } = self.analyse(workspace, &mut analysis, &matches, &mut errors);
        outputs.link_repositories(workspace)?;
        let graph = &analysis.graph;
        let generated = (self.goal == Goal::CompileCommands).then(|| graph.compile_inputs());
        if generated.is_some() && (errors.is_empty() || options.keep_going) {
            let commands = cukiln_rules::compile_commands(graph, tools, &self.root, options.raw)?;
            fs_err::write("compile_commands.json", commands)?;
            terminal.line("Wrote compile_commands.json");
        }
        if options.only_analyses {
            self.report(&errors);
            terminal.line(&format!("Analysed {} targets", targets.len()));
            return Ok(if errors.is_empty() { Exit::Success } else { Exit::BuildFailed });
        }
        let execution = Execution::new(graph, tools, &**terminal, options.verify);
        if errors.is_empty() || options.keep_going {
            if let Some(arch) = analysis.default_arch_in_use()? {
                terminal.line(&format!("Building for nvcc's default architecture, {arch}; choose others with --archs"));
            }
            let wanted: Vec<_> = match &generated {
                Some(files) => files.iter().collect(),
                None => targets.iter().flat_map(|&target| graph.runfiles(target)).collect(),
            };
            errors.extend(execution.run(&wanted, options.keep_going));
        }
        terminal.end_progress();
        if session::stopped_by().is_some() {
            return Ok(Exit::Interrupted);
        }
        self.report(&errors);
        let is_built = |target: &NodeId| graph.runfiles(*target).into_iter().all(|file| execution.is_built(file));
        let built: Vec<_> = targets.iter().copied().filter(is_built).collect();
        // A program that is started from `cukiln-bin` finds its `data` too.
        let has_data = |&&target: &&NodeId| graph.nodes[target].program.is_some() && graph.runfiles(target).len() > 1;
        for &program in built.iter().filter(|_| self.goal == Goal::Build).filter(has_data) {
            outputs.make_runfiles(graph, program, workspace)?;
        }
        if errors.is_empty() && self.goal == Goal::Build && built.len() <= OUTPUTS_SHOWN {
            let files = built.iter().flat_map(|&target| &graph.nodes[target].files);
            files.for_each(|file| terminal.line(&format!("  {}", outputs.shown(&file.path).display())));
        }
        if let Some(summary) = tools.engine.finish_remote() {
            terminal.line(&format!("Remote: {summary}"));
        }
        if let Some(spans) = terminal.take_spans() {
            timings::write(&spans, execution.objects())?;
            terminal.line(&format!("Timings: {}, and {} for a trace viewer", timings::PAGE, timings::TRACE));
        }
        terminal.close(errors.is_empty());
        let exit = match self.goal {
            Goal::Test if errors.is_empty() || options.keep_going => {
                let programs = built.iter().filter_map(|id| Some((*id, tests.get(id)?)));
                let tests =
                    programs.map(|(id, it)| Ok((programs::Launch::new(graph, id, &outputs, workspace)?, it.clone())));
                testing::run(tests.collect::<Result<_>>()?, skipped_tests, tools.engine, &outputs, options, self.jobs)?
            }
            Goal::Run if errors.is_empty() => {
                let mut command = programs::to_run(graph, &built, &outputs, workspace, &options.tests)?;
                command
                    .args(program_args)
                    .env("BUILD_WORKSPACE_DIRECTORY", &self.root)
                    .env("BUILD_WORKING_DIRECTORY", &self.typed_in);
                tools.engine.store().release();
                return Err(std::os::unix::process::CommandExt::exec(&mut command).into());
            }
            _ => Exit::Success,
        };
        Ok(if errors.is_empty() { exit } else { Exit::BuildFailed })
    }

    fn report(&self, errors: &[anyhow::Error]) {
        let mut seen = HashSet::new();
        errors
            .iter()
            .map(render_error)
            .filter(|text| seen.insert(text.clone()))
            .for_each(|text| self.terminal.print(&text));
    }

    fn analyse(
        &self,
        workspace: &Workspace,
        analysis: &mut Analysis,
        matches: &[Match],
        errors: &mut Vec<anyhow::Error>,
    ) -> Chosen {
        let mut chosen = Chosen::default();
        for found in matches {
            if (!errors.is_empty() && !self.options.keep_going) || session::stopped_by().is_some() {
                break;
            }
            errors.extend(self.choose(workspace, analysis, found, &mut chosen).err());
        }
        // An alias stands for the same node as its target.
        let mut seen = HashSet::new();
        chosen.targets.retain(|&target| seen.insert(target));
        chosen
    }

    fn choose(&self, workspace: &Workspace, analysis: &mut Analysis, found: &Match, chosen: &mut Chosen) -> Result<()> {
        let (Match { label, explicit }, filters) = (found, &self.options.tests);
        let mut test = None;
        if let Entity::Rule(rule) = workspace.get(label)? {
            let is_tested = (self.goal == Goal::Test || filters.builds_only_tests) && filters.runs(&rule)?;
            if !is_tested && !filters.builds(&rule) {
                return Ok(());
            }
            test = is_tested.then_some(rule);
        }
        let id = analysis.visit(label)?;
        match &analysis.graph.nodes[id].incompatibility {
            None => {
                chosen.targets.push(id);
                chosen.tests.extend(test.map(|test| (id, test)));
            }
            Some(why) if *explicit => {
                return Err(Problem {
                    message: format!("`{label}` cannot be built here: {why}"),
                    ..Problem::clone(why)
                }
                .into());
            }
            Some(why) => {
                self.terminal.line(&format!("Skipping `{label}`: {why}"));
                chosen.skipped_tests += usize::from(test.is_some());
            }
        }
        Ok(())
    }
}

/// What the patterns and the filters leave to do.
#[derive(Default)]
struct Chosen {
    targets: Vec<NodeId>,
    tests: HashMap<NodeId, Arc<cukiln_workspace::Target>>,
    skipped_tests: usize,
}
