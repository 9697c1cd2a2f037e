//! `build`, `test`, `run` and `clean`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use cukiln_engine::Jobs;
use cukiln_problem::Problem;
use cukiln_rules::{Analysis, Execution, NodeId, OutputTree, ToolkitRepositories, Tools};
use cukiln_toolkit::Settings;
use cukiln_workspace::{Match, Mode, Options, Workspace};

use crate::log::Log;
use crate::terminal::{Terminal, render_error};
use crate::{Exit, programs, session, timings};

/// Analysis recurses once for each level of the dependency graph. Only the part that is used costs memory.
const STACK_BYTES: usize = 1 << 30;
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
fn enter_workspace() -> Result<(PathBuf, PathBuf)> {
    let typed_in = std::env::current_dir()?;
    let root = Workspace::find_root(&typed_in)?;
    std::env::set_current_dir(&root)?;
    Ok((root, typed_in))
}

pub fn clean() -> Result<Exit> {
    enter_workspace()?;
    OutputTree::open(Mode::default(), || eprintln!("Waiting for another build in this workspace"))?.remove()?;
    Ok(Exit::Success)
}

pub fn run(goal: Goal, args: &[String], jobserver: Option<jobserver::Client>) -> Result<Exit> {
    // Relative settings mean the directory that the user is in, so they are read before leaving it.
    let terminal = Arc::new(Terminal::new(Log::from_env()?));
    let reporting = terminal.clone();
    let settings = Settings::from_env()?;
    let cache = session::cache_directory()?;
    let (root, typed_in, options) = match read_command_line(goal, args) {
        Ok(read) => read,
        Err(error) => {
            eprint!("{}", render_error(&error));
            return Ok(Exit::BadCommandLine);
        }
    };
    terminal.set_detail(options.explain, options.timings);
    let jobs = options.jobs.unwrap_or_else(session::cores);
    let slots = jobserver.filter(|_| options.jobs.is_none()).map_or(Jobs::Count(jobs), Jobs::Jobserver);
    let build = Build { goal, root, typed_in, options, jobs, terminal: terminal.clone() };
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let engine = session::start_engine(&cache, slots, terminal, &build.options.remote)?;
        let configuration = &build.options.configuration;
        let repositories =
            ToolkitRepositories::new(settings, Some(&build.root), configuration, move |line| reporting.line(line))?;
        let tools = Tools::new(&engine, repositories.toolkits.clone(), configuration);
        build.run(&Workspace::open(build.root.clone(), configuration.clone(), Box::new(repositories))?, &tools)
    })?;
    let result = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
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
        let directory = self.typed_in.strip_prefix(&self.root).unwrap_or(Path::new("")).to_string_lossy();
        let matches = workspace.expand(patterns, &directory)?;
        let outputs = OutputTree::open(workspace.configuration.mode, || {
            terminal.line("Waiting for another build in this workspace")
        })?;
        let mut analysis = Analysis::new(workspace, tools, &outputs);
        let (targets, mut errors) = self.analyse(&mut analysis, &matches);
        let graph = &analysis.graph;
        if self.goal == Goal::CompileCommands && errors.is_empty() {
            fs_err::write("compile_commands.json", cukiln_rules::compile_commands(graph, tools, &self.root)?)?;
            terminal.line("Wrote compile_commands.json");
            return Ok(Exit::Success);
        }
        let execution = Execution::new(graph, tools, &**terminal, options.verify);
        if errors.is_empty() || options.keep_going {
            if let Some(arch) = analysis.default_arch_in_use()? {
                terminal.line(&format!("Building for nvcc's default architecture, {arch}; choose others with --archs"));
            }
            let wanted: Vec<_> = targets.iter().flat_map(|&target| graph.runfiles(target)).collect();
            errors.extend(execution.run(&wanted, options.keep_going));
        }
        terminal.end_progress();
        if session::stopped_by().is_some() {
            return Ok(Exit::Interrupted);
        }
        let mut seen = HashSet::new();
        errors.iter().map(render_error).filter(|text| seen.insert(text.clone())).for_each(|text| terminal.print(&text));
        let is_built = |target: &NodeId| graph.runfiles(*target).into_iter().all(|file| execution.is_built(file));
        let built: Vec<_> = targets.iter().copied().filter(is_built).collect();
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
        terminal.close(if errors.is_empty() { "Built" } else { "Failed" });
        let exit = match self.goal {
            Goal::Test if errors.is_empty() || options.keep_going => {
                programs::test(graph, &built, &outputs, options, self.jobs)?
            }
            Goal::Run if errors.is_empty() => {
                let mut command = programs::to_run(graph, &built, &outputs)?;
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

    fn analyse(&self, analysis: &mut Analysis, matches: &[Match]) -> (Vec<NodeId>, Vec<anyhow::Error>) {
        let (mut targets, mut errors) = (Vec::new(), Vec::new());
        for Match { label, explicit } in matches {
            match analysis.visit(label).map(|id| (id, &analysis.graph.nodes[id].incompatibility)) {
                Ok((id, None)) => targets.push(id),
                Ok((_, Some(why))) if *explicit => {
                    errors.push(Problem::new(format!("`{label}` cannot be built here: {why}")).into())
                }
                Ok((_, Some(why))) => self.terminal.line(&format!("Skipping `{label}`: {why}")),
                Err(error) => errors.push(error),
            }
            if !errors.is_empty() && !self.options.keep_going {
                break;
            }
        }
        (targets, errors)
    }
}
