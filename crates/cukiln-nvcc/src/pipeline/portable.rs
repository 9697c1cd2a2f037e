//! cicc and ptxas as steps that need nothing of this machine, so that a worker with no toolkit gives the same bytes.

use std::os::unix::fs::MetadataExt;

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
/// Versions whose ptxas records the time and size of each source that the PTX names, and those whose does not.
const STAMPS_SOURCES: [[u32; 2]; 2] = [[12, 9], [13, 0]];
const IGNORES_SOURCES: [[u32; 2]; 1] = [[13, 5]];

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
            let portable = self.portable(step)?;
            let stays =
                |reason| self.engine.note(&step.subject, &format!("{} stays here, because {reason}", step.kind));
            Ok(portable.map_err(stays).ok())
        })
    }

    fn portable(&self, step: &Step) -> Result<Result<Step, &'static str>> {
        let is_setting =
            |name: &str| name != "CICC_PATH" && TOOL_VARIABLE_PREFIXES.iter().any(|it| name.starts_with(it));
        let is_cicc = step.kind == Role::Cicc.name();
        if is_script(&step.program) {
            return Ok(Err("it is a script"));
        } else if step.env.iter().any(|(name, _)| is_setting(name)) {
            return Ok(Err("the environment has a setting for it"));
        } else if step.args.iter().any(|arg| arg == READS_SOURCES) {
            return Ok(Err("it copies the sources into the PTX"));
        } else if is_cicc && self.directory == WorkingDirectory::Named && records_paths(step) {
            return Ok(Err("its output names the working directory"));
        }
        let mut portable = Step { search_paths: Vec::new(), ..step.clone() };
        portable.env = vec![("NVVMIR_LIBRARY_DIR".into(), TOOL_DIR.into())];
        // Only nvlink loads libnvvm.
        portable.tools.retain(|tool| tool.extension().is_some_and(|it| it == "bc"));
        let is_one_of = |versions: &[[u32; 2]]| {
            self.plan.version().is_some_and(|[major, minor, _]| versions.contains(&[major, minor]))
        };
        for (_, ptx) in portable.inputs.iter_mut().filter(|_| !is_cicc && !is_one_of(&IGNORES_SOURCES)) {
            let text = ptx.read()?;
            if lines(&text).any(names_a_source) {
                match stamp_sources(&text).filter(|_| is_one_of(&STAMPS_SOURCES)) {
                    Some(stamped) => *ptx = self.engine.artifact(&stamped)?,
                    None => return Ok(Err("it may record the times of the sources")),
                }
            }
        }
        Ok(Ok(portable))
    }
}

fn records_paths(cicc: &Step) -> bool {
    cicc.args.iter().any(|arg| RECORDS_PATHS.contains(&&**arg))
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n')
}

fn names_a_source(line: &[u8]) -> bool {
    line.trim_ascii_start().starts_with(b".file")
}

/// Adds to each `.file` line the time and size that ptxas would otherwise look up.
fn stamp_sources(ptx: &[u8]) -> Option<Vec<u8>> {
    let mut stamped = Vec::with_capacity(ptx.len());
    for line in lines(ptx) {
        if names_a_source(line) {
            let line = str::from_utf8(line).ok()?.trim_end();
            let path = line.split_once('"')?.1.strip_suffix('"').filter(|path| !path.contains('\\'))?;
            let source = std::fs::metadata(path).ok().filter(|it| it.mtime() > 0 && it.size() > 0)?;
            stamped.extend(format!("{line}, {}, {}\n", source.mtime(), source.size()).bytes());
        } else {
            stamped.extend(line);
        }
    }
    Some(stamped)
}
