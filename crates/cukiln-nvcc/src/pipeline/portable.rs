//! cicc and ptxas as steps that need nothing of this machine, so that a worker with no toolkit gives the same bytes.

use anyhow::Result;
use cukiln_engine::{Outcome, Step, TOOL_DIR};
use cukiln_toolkit::is_script;

use super::Pipeline;
use crate::{Role, WorkingDirectory};

/// Undocumented settings of the tools, which may name files.
const TOOL_VARIABLE_PREFIXES: [&str; 3] = ["NVVM_", "NV_NVVM_", "CICC_"];
/// Under these, cicc's output names the working directory and the headers.
const RECORDS_PATHS: [&str; 5] = ["-g", "--debug_mode", "-generate-line-info", "-olto", "-lto"];
const READS_SOURCES: &str = "-show-src";

impl Pipeline<'_> {
    /// Runs cicc or ptxas, here or elsewhere.
    pub(super) fn run_anywhere(&self, step: &Step) -> Result<Outcome> {
        match self.engine.has_remote() && step.kind == Role::Cicc.name() && !records_paths(step) {
            true => self.with_toolkit_moved(step, |moved| self.run_portably(moved)),
            false => self.run_portably(step),
        }
    }

    fn run_portably(&self, step: &Step) -> Result<Outcome> {
        self.engine.run_anywhere(step, || {
            let portable = self.portable(step);
            let stays =
                |reason| self.engine.note(&step.subject, &format!("{} stays here, because {reason}", step.kind));
            Ok(portable.map_err(stays).ok())
        })
    }

    fn portable(&self, step: &Step) -> Result<Step, &'static str> {
        let is_setting =
            |name: &str| name != "CICC_PATH" && TOOL_VARIABLE_PREFIXES.iter().any(|it| name.starts_with(it));
        let is_cicc = step.kind == Role::Cicc.name();
        if is_script(&step.program) {
            return Err("it is a script");
        } else if step.env.iter().any(|(name, _)| is_setting(name)) {
            return Err("the environment has a setting for it");
        } else if step.args.iter().any(|arg| arg == READS_SOURCES) {
            return Err("it copies the sources into the PTX");
        } else if is_cicc && self.directory == WorkingDirectory::Named && records_paths(step) {
            return Err("its output names the working directory");
        }
        let mut portable = Step { unkeyed_env: Vec::new(), ..step.clone() };
        portable.env = vec![("NVVMIR_LIBRARY_DIR".into(), TOOL_DIR.into())];
        // Only nvlink loads libnvvm.
        portable.tools.retain(|tool| tool.extension().is_some_and(|it| it == "bc"));
        Ok(portable)
    }
}

fn records_paths(cicc: &Step) -> bool {
    cicc.args.iter().any(|arg| RECORDS_PATHS.contains(&&**arg))
}
