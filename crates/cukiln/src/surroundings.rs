//! What a command that builds no targets takes from the workspace, if it is run in one.

use std::sync::Arc;

use anyhow::Result;
use cukiln_engine::{Engine, Jobs, Listener};
use cukiln_rules::{ToolkitRepositories, Tools};
use cukiln_toolkit::Settings;
use cukiln_workspace::{Configuration, Options, Workspace};

use crate::session;

pub struct Surroundings {
    pub configuration: Configuration,
    pub repositories: ToolkitRepositories,
}

impl Surroundings {
    pub fn read(args: &[String]) -> Result<Self> {
        let here = std::env::current_dir()?;
        let root = Workspace::find_root(&here).ok();
        let configuration = Options::read(root.as_ref().unwrap_or(&here), "build", args)?.configuration;
        let report = |line: &str| eprintln!("{line}");
        let repositories = ToolkitRepositories::new(Settings::from_env()?, root.as_deref(), &configuration, report)?;
        Ok(Self { configuration, repositories })
    }

    pub fn engine(&self, listener: Arc<dyn Listener>) -> Result<Arc<Engine>> {
        session::start_engine(&session::cache_directory()?, Jobs::Count(session::cores()), listener, &[])
    }

    pub fn tools<'e>(&self, engine: &'e Engine) -> Tools<'e> {
        Tools::new(engine, self.repositories.toolkits.clone(), &self.configuration)
    }
}
