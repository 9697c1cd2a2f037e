//! Preprocesses and slices, once for all the architectures that take the same branches.
//!
//! The text is never stored: it is large, and the entry for the whole compile makes that unnecessary.

use cukiln_engine::Saving;
use std::path::Path;

use anyhow::Result;

use super::{Pipeline, StepResult};
use crate::arch_tests::{ArchTests, TARGET_MACROS};
use crate::device_pass::Sensitivity;
use crate::markers::{self, FilesRead};
use crate::{Command, Role};

const ARCH_FLAG: &str = "-D__CUDA_ARCH__";

impl Pipeline<'_> {
    pub(super) fn preprocess(&self, index: usize) -> Result<StepResult> {
        let mut slot = self.preprocessed[index].lock().unwrap();
        if slot.is_none() {
            *slot = Some(self.borrow_text(index)?.map_or_else(|| self.run_preprocessor(index), Ok)?);
        }
        Ok(slot.clone().unwrap_or_default())
    }

    /// The result of an earlier architecture's pass, if this one's would be the same.
    fn borrow_text(&self, index: usize) -> Result<Option<StepResult>> {
        let commands = &self.plan.commands;
        let passes = || commands.iter().enumerate().filter(|(_, command)| command.role == Role::Preprocess);
        let Some(arch) = arch_of(&commands[index]) else { return Ok(None) };
        let alike = passes()
            .take_while(|&(other, _)| other < index)
            .filter(|(_, it)| differ_only_in_arch(it, &commands[index]));
        let alike: Vec<_> = alike.filter_map(|(other, command)| Some((other, arch_of(command)?))).collect();
        let host_pass = passes().find(|(_, command)| arch_of(command).is_none());
        let Some((host_pass, _)) = host_pass.filter(|_| !alike.is_empty()) else { return Ok(None) };
        // The host pass reads nearly the same files, so it predicts which passes agree, and the others need not wait.
        let predicted = self.arch_tests_in(&self.preprocess(host_pass)?.files_read)?;
        let Some(&(leader, leader_arch)) = alike.iter().find(|(_, other)| predicted.agree(arch, *other)) else {
            return Ok(None);
        };
        let mut result = self.preprocess(leader)?;
        if !result.outcome.succeeded() || !self.arch_tests_in(&result.files_read)?.agree(arch, leader_arch) {
            return Ok(None);
        }
        self.engine.saved(
            Saving::Shared,
            &self.subject_of(&commands[index]),
            &format!("shares preprocessing with compute_{}", leader_arch / 10),
        );
        result.outcome.outputs =
            commands[index].writes.iter().cloned().zip(result.outcome.outputs.into_values()).collect();
        Ok(Some(result))
    }

    fn arch_tests_in(&self, files: &FilesRead) -> Result<ArchTests> {
        let (mut all, mut known) = (ArchTests::default(), self.arch_tests.lock().unwrap());
        for file in files.keys().filter(|file| self.libraries.is_none() || !Path::new(file).ends_with(TARGET_MACROS)) {
            if !known.contains_key(file) {
                known.insert(file.clone(), ArchTests::in_file(&fs_err::read(file)?));
            }
            all.extend(&known[file]);
        }
        Ok(all)
    }

    fn run_preprocessor(&self, index: usize) -> Result<StepResult> {
        let step = self.step(index);
        let mut result = StepResult { outcome: self.engine.execute(&step)?, ..StepResult::default() };
        let Some((name, output)) = result.outcome.outputs.first_key_value() else { return Ok(result) };
        let is_for_cicc = self.has_host_pass() && self.plan.with_role(Role::Cicc).any(|cicc| cicc.reads.contains(name));
        self.engine.work("scan", &step.subject, u32::MAX, || {
            let text = output.read()?;
            result.files_read = markers::files_read(&text);
            let libraries = self.libraries.as_ref().filter(|_| is_for_cicc);
            if let Some(slice) =
                libraries.and_then(|it| cukiln_slice::slice(&text, &self.slicer_options(&it.classifier())))
            {
                result.slice = Some((self.engine.artifact(&slice)?, Sensitivity::of(&slice)));
            }
            Ok(())
        })?;
        Ok(result)
    }
}

fn arch_of(pass: &Command) -> Option<u32> {
    pass.value(ARCH_FLAG)?.parse().ok()
}

fn differ_only_in_arch(one: &Command, other: &Command) -> bool {
    let is_own = |arg: &str| arg.starts_with(&format!("{ARCH_FLAG}=")) || arg.starts_with(cukiln_engine::STEP_DIR);
    let is_alike = |(one, other): (&String, &String)| {
        (is_own(one) && is_own(other)) || (one == other && !one.contains("__CUDA_ARCH__"))
    };
    one.args.len() == other.args.len() && one.args.iter().zip(&other.args).all(is_alike)
}
