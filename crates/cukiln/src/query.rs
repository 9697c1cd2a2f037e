//! `cukiln query`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use cukiln_rules::ToolkitRepositories;
use cukiln_toolkit::Settings;
use cukiln_workspace::{Options, Query, Workspace};

use crate::build::{directory_within, enter_workspace, on_large_stack, repository_store};
use crate::terminal::render_error;
use crate::{Exit, session};

/// A workspace that is only looked at.
pub struct Inspection {
    pub options: Options,
    /// Where the user is, from the root.
    pub directory: String,
    root: PathBuf,
    settings: Settings,
    cache: PathBuf,
}

impl Inspection {
    pub fn new(args: &[String]) -> Result<Self> {
        let (settings, cache) = (Settings::from_env()?, session::cache_directory()?);
        let (root, typed_in) = enter_workspace()?;
        let options = Options::read(&root, "query", args)?;
        Ok(Self { options, directory: directory_within(&root, &typed_in), root, settings, cache })
    }

    pub fn open(&self) -> Result<Workspace> {
        let (report, configuration) = (|line: &str| eprintln!("{line}"), &self.options.configuration);
        let repositories = ToolkitRepositories::new(self.settings.clone(), Some(&self.root), configuration, report)?;
        let store = repository_store(&self.cache, &self.root, report);
        Workspace::open(self.root.clone(), configuration.clone(), Box::new(repositories), Some(store))
    }
}

pub fn run(args: &[String]) -> Result<Exit> {
    let fail = |error: &anyhow::Error, exit| {
        eprint!("{}", render_error(error));
        exit
    };
    let (query, inspection) =
        match Inspection::new(args).and_then(|it| Ok((Query::parse(&it.options.words.join(" "))?, it))) {
            Ok(read) => read,
            Err(error) => return Ok(fail(&error, Exit::BadCommandLine)),
        };
    let answered = on_large_stack(move || {
        let (workspace, options) = (inspection.open()?, &inspection.options);
        let mut answer = workspace.query(&query, &inspection.directory, options.keep_going)?;
        let text = answer.render(options.output.as_deref().unwrap_or("label"))?;
        // The reader may be `head`.
        let _ = std::io::stdout().write_all(text.as_bytes());
        let errors: std::collections::BTreeSet<_> = answer.errors.iter().map(render_error).collect();
        errors.iter().for_each(|error| eprint!("{error}"));
        Ok(if errors.is_empty() { Exit::Success } else { Exit::QueryFailed })
    });
    Ok(answered.unwrap_or_else(|error| fail(&error, Exit::QueryFailed)))
}
