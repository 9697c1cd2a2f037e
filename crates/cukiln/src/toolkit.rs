//! `cukiln toolkit`.

use std::sync::Arc;

use anyhow::Result;
use cukiln_problem::Problem;
use cukiln_toolkit::{COMPONENTS, Component, Settings, Toolkits, find_installed};

use crate::surroundings::Surroundings;
use crate::{Exit, ToolkitCommand};

pub fn run(command: ToolkitCommand) -> Result<Exit> {
    let report = |line: &str| eprintln!("{line}");
    match command {
        ToolkitCommand::Path => {
            println!("{}", Surroundings::read(&[])?.repositories.toolkits.toolkit()?.root.display())
        }
        ToolkitCommand::Install { version, components } => {
            let components = components.iter().map(|name| component(name)).collect::<Result<Vec<_>, _>>()?;
            let mut settings = Settings::from_env()?;
            settings.version = Some(version);
            let toolkits = Toolkits::new(settings, report)?;
            components.into_iter().try_for_each(|component| toolkits.component(component).map(drop))?;
            println!("{}", toolkits.toolkit()?.root.display());
        }
        ToolkitCommand::List => {
            let toolkits = Toolkits::new(Settings::from_env()?, report)?;
            if let Some(toolkit) = find_installed(&toolkits.settings)? {
                println!("{}\t{}\tthis machine's own", toolkit.version, toolkit.root.display());
            }
            for installed in toolkits.installed()? {
                println!("{}\t{}\t{}", installed.version, installed.root.display(), installed.components.join(","));
            }
        }
        ToolkitCommand::Export { directory, options } => {
            let surroundings = Surroundings::read(&options)?;
            let engine = surroundings.engine(Arc::new(crate::log::Log::from_env()?))?;
            let names = cukiln_rules::export(
                &surroundings.repositories,
                &surroundings.tools(&engine),
                &std::path::absolute(&directory)?,
            )?;
            eprintln!("Wrote {} in {}", names.join(", "), directory.display());
        }
    }
    Ok(Exit::Success)
}

fn component(name: &str) -> Result<&'static Component, Problem> {
    Component::named(&name.trim().to_ascii_lowercase()).ok_or_else(|| {
        let known: Vec<_> = COMPONENTS.iter().map(|component| component.name).collect();
        Problem::new(format!("there is no component `{name}`")).hint(format!("there are {}", known.join(", ")))
    })
}
