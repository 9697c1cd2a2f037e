//! The commands that the rule set for Bazel calls.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use cukiln_engine::{Engine, Jobs, Store};
use cukiln_rules::bazel::{self, Invocation};
use cukiln_rules::{ToolkitRepositories, Tools};
use cukiln_toolkit::Settings;
use cukiln_workspace::Configuration;

use crate::log::Log;
use crate::terminal::Terminal;
use crate::{Exit, launcher, session};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the name of each repository that can be written
    Repositories,
    /// Write a repository in the working directory, and print the paths of this program and of nvcc
    Repository { name: String, workspace: PathBuf },
    /// Compile a source of the target that RULE describes
    Compile { rule: PathBuf, output: PathBuf, source: PathBuf },
    /// Make the device link that REQUEST describes
    Link { rule: PathBuf, output: PathBuf, request: PathBuf },
    /// Write the host linker's share of a target's `linkopts`
    HostFlags { rule: PathBuf, output: PathBuf },
}

pub fn run(command: Command) -> Result<Exit> {
    match command {
        Command::Repositories => {
            println!("{}", bazel::TOOLS_REPOSITORY);
            bazel::extension_repositories().iter().for_each(|name| println!("{name}"));
        }
        Command::Repository { name, workspace } => with_engine(|engine| repository(engine, &name, &workspace))?,
        Command::Compile { rule, output, source } => {
            act(&rule, &output, |invocation| bazel::compile(invocation, &source, launcher::verifies()))?
        }
        Command::Link { rule, output, request } => act(&rule, &output, |invocation| bazel::link(invocation, &request))?,
        Command::HostFlags { rule, output } => act(&rule, &output, bazel::host_flags)?,
    }
    Ok(Exit::Success)
}

fn repository(engine: &Engine, name: &str, workspace: &Path) -> Result<()> {
    let (configuration, folder) = (Configuration::default(), std::env::current_dir()?);
    let repositories =
        ToolkitRepositories::new(Settings::from_env()?, Some(workspace), &configuration, |line| eprintln!("{line}"))?;
    let tools = Tools::new(engine, repositories.toolkits.clone(), &configuration);
    match name {
        bazel::TOOLS_REPOSITORY => bazel::write_tools(tools.toolkit()?, &folder)?,
        _ => bazel::write_for_extension(&repositories, &tools, name, &folder)?,
    }
    println!("{}\n{}", std::env::current_exe()?.display(), tools.toolkit()?.nvcc.display());
    Ok(())
}

fn act(rule: &Path, output: &Path, action: impl FnOnce(&Invocation) -> Result<()>) -> Result<()> {
    let reporter = &Terminal::new(Log::from_env()?);
    with_engine(|engine| action(&Invocation { engine, reporter, rule, output }))
}

/// Bazel gives an action one core. Its sandbox is read-only by default, and then the store lasts for just this action.
fn with_engine(work: impl FnOnce(&Engine) -> Result<()>) -> Result<()> {
    let shared = session::cache_directory().ok().filter(|it| Store::open(it).and_then(|store| store.scratch()).is_ok());
    let private = tempfile::tempdir()?;
    let cache = shared.as_deref().unwrap_or(private.path());
    work(&*session::start_engine(cache, Jobs::Count(1), Arc::new(Log::from_env()?), &[])?)
}
