//! `cukiln toolkit`.

use anyhow::Result;
use cukiln_problem::Problem;
use cukiln_toolkit::{COMPONENTS, Component, Installer, find_installed, find_or_install};

use crate::{Exit, ToolkitCommand};

pub fn run(command: ToolkitCommand) -> Result<Exit> {
    let installer = Installer::new(|line| eprintln!("{line}"))?;
    match command {
        ToolkitCommand::Path => println!("{}", find_or_install(None, &installer)?.root.display()),
        ToolkitCommand::Install { version, components } => {
            let components = components.iter().map(|name| component(name)).collect::<Result<Vec<_>, _>>()?;
            println!("{}", installer.install(&version, &components)?.root.display());
        }
        ToolkitCommand::List => {
            if let Some(toolkit) = find_installed()? {
                println!("{}\t{}\tthis machine's own", toolkit.version, toolkit.root.display());
            }
            for (release, root, components) in installer.list()? {
                println!("{release}\t{}\t{}", root.display(), components.join(","));
            }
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
