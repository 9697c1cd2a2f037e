//! `cukiln doctor`: checks the toolkit, the host compiler, the driver and the GPUs, and downloads nothing.

use std::sync::Arc;

use anyhow::{Result, bail};
use cukiln_nvcc::strings;
use cukiln_problem::Problem;
use cukiln_rules::Tools;
use cukiln_toolkit::{COMPONENTS, Toolkits, find_installed};

use crate::log::Log;
use crate::surroundings::Surroundings;
use crate::terminal::render_error;
use crate::{Exit, session};

const DRIVER_REPORT: &str = "/proc/driver/nvidia/version";
/// The first driver series of each major CUDA version.
const OLDEST_DRIVERS: [(u32, u32); 2] = [(12, 525), (13, 580)];

pub fn run(options: &[String]) -> Result<Exit> {
    let surroundings = Surroundings::read(options)?;
    let toolkits = &surroundings.repositories.toolkits;
    let engine = surroundings.engine(Arc::new(Log::from_env()?))?;
    let tools = surroundings.tools(&engine);
    let mut exit = Exit::Success;
    let mut show = |subject: &str, finding: Result<String>| match finding {
        Ok(text) => println!("{subject}: {text}"),
        Err(error) => {
            print!("{subject}: {}", render_error(&error));
            exit = Exit::BuildFailed;
        }
    };
    show("cache", Ok(session::cache_directory()?.display().to_string()));
    let own = find_installed(&toolkits.settings);
    if matches!(own, Ok(None)) && !toolkits.is_hermetic() && toolkits.installed()?.is_empty() {
        show("toolkit", Ok("none yet; the first build installs one".into()));
    } else {
        show("toolkit", describe_toolkit(toolkits));
        if let Ok(toolkit) = toolkits.toolkit() {
            show("host compiler", try_compiling(&tools));
            show("driver", describe_driver(toolkit.version.0));
            let gpus: Vec<_> = toolkit.local_gpus().iter().map(|number| format!("sm_{number}")).collect();
            show("GPUs", Ok(if gpus.is_empty() { "none; building needs none".into() } else { gpus.join(", ") }));
        }
    }
    Ok(exit)
}

fn describe_toolkit(toolkits: &Toolkits) -> Result<String> {
    let toolkit = toolkits.toolkit()?;
    let present: Vec<_> =
        COMPONENTS.iter().filter(|it| toolkits.present_component(it).is_ok()).map(|it| it.name).collect();
    Ok(format!("CUDA {} at {}, with {}", toolkit.version, toolkit.root.display(), present.join(", ")))
}

fn try_compiling(tools: &Tools) -> Result<String> {
    let nvcc = tools.nvcc()?;
    let args = [nvcc.host_args.clone(), strings(["-c", "-x", "cu", "/dev/null", "-o", "/dev/null"])].concat();
    let outcome = nvcc.engine.execute(&nvcc.step("probe", "an empty file", args))?;
    let compiler = &nvcc.host_args[1];
    if !outcome.succeeded() {
        bail!(cukiln_rules::with_known_cause(
            Problem::new(format!("nvcc cannot compile with `{compiler}`")).output(outcome.messages())
        ));
    }
    Ok(format!("{compiler} works with this toolkit"))
}

fn describe_driver(cuda_major: u32) -> Result<String> {
    let report = std::fs::read_to_string(DRIVER_REPORT).unwrap_or_default();
    let series = |word: &str| word.split_once('.')?.0.parse::<u32>().ok();
    let Some((version, series)) = report.split_whitespace().find_map(|word| Some((word, series(word)?))) else {
        return Ok("none; building needs none".into());
    };
    match OLDEST_DRIVERS.iter().find(|&&(major, oldest)| major == cuda_major && series < oldest) {
        Some((_, oldest)) => {
            Err(Problem::new(format!("the driver {version} cannot run programs of CUDA {cuda_major}"))
                .hint(format!("install driver {oldest} or later, or build with an older toolkit"))
                .into())
        }
        None => Ok(version.to_owned()),
    }
}
