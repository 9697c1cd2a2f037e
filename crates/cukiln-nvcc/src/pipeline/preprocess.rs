//! Preprocesses and slices, once for all the architectures that take the same branches.
//!
//! These steps are not cached: the text is large, and the entry for the whole compile makes that unnecessary.

use std::path::Path;

use anyhow::Result;
use cukiln_engine::{Saving, Step};

use super::{Pipeline, StepResult, once};
use crate::arch_tests::{ArchTests, TARGET_MACROS};
use crate::markers::{self, FilesRead};
use crate::{Command, Role, Unsupported};

const ARCH_FLAG: &str = "-D__CUDA_ARCH__";

impl Pipeline<'_> {
    pub(super) fn preprocess(&self, index: usize) -> Result<StepResult> {
        once(&self.preprocessed[index], || self.borrow_text(index)?.map_or_else(|| self.run_preprocessor(index), Ok))
    }

    /// The result of an earlier architecture's pass, if this one's would be the same.
    fn borrow_text(&self, index: usize) -> Result<Option<StepResult>> {
        let commands = &self.plan.commands;
        let passes = commands.iter().enumerate().filter(|(_, command)| command.role == Role::Preprocess);
        let Some(arch) = arch_of(&commands[index]) else { return Ok(None) };
        let alike =
            passes.take_while(|&(other, _)| other < index).filter(|(_, it)| differ_only_in_arch(it, &commands[index]));
        let alike = alike.filter(|&(other, _)| self.checks_library_bodies(other) == self.checks_library_bodies(index));
        let alike: Vec<_> = alike.filter_map(|(other, command)| Some((other, arch_of(command)?))).collect();
        let Some(host_pass) = self.host_preprocessing().filter(|_| !alike.is_empty()) else { return Ok(None) };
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

    pub(super) fn host_preprocessing(&self) -> Option<usize> {
        let cudafe = self.plan.with_role(Role::Cudafe).next()?;
        self.writers_for(cudafe).find(|&index| self.plan.commands[index].role == Role::Preprocess)
    }

    fn run_preprocessor(&self, index: usize) -> Result<StepResult> {
        let step = self.step(index);
        let takes_a_slice = |cicc: &Command| {
            step.outputs.iter().any(|name| cicc.reads.contains(name)) && self.reason_for_whole_input(cicc).is_none()
        };
        let is_wanted = self.has_host_pass() && self.plan.with_role(Role::Cicc).any(takes_a_slice);
        let libraries = self.libraries.as_ref().filter(|_| is_wanted && !self.has_unconfirmable_warning());
        let slice_into = |result: &mut StepResult, text: &[u8]| {
            let Some(libraries) = libraries else { return Ok(()) };
            let bodies = self.library_bodies_for(index, libraries, &result.files_read)?;
            let classifier = libraries.classifier();
            let options = self.slicer_options(&classifier);
            if let Some(slice) = cukiln_slice::slice(text, &options, bodies) {
                result.slice = Some(self.store_slice(index, &slice, &options)?);
            }
            anyhow::Ok(())
        };
        if let Some(((text, files_read), _share)) = libraries.map(|_| self.imitate(index)).transpose()?.flatten() {
            let mut result = StepResult { is_imitated: true, files_read, ..StepResult::default() };
            self.scan(&step.subject, text.len() as u64, || slice_into(&mut result, &text))?;
            if let Some(slice) = &result.slice {
                result.outcome.outputs.insert(step.outputs[0].clone(), slice.text.clone());
                return Ok(result);
            }
        }
        let mut result = StepResult { outcome: self.engine.execute(&step)?, ..StepResult::default() };
        if let Some(output) = result.outcome.outputs.values().next().cloned() {
            let is_sliced = self.libraries_for(&output)?.is_some();
            self.scan(&step.subject, output.size()?, || {
                let text = output.read()?;
                result.files_read = markers::files_read(&text);
                if is_sliced { slice_into(&mut result, &text) } else { Ok(()) }
            })?;
        }
        Ok(result)
    }

    /// A step of cicc's, with its whole input as GCC makes it.
    pub(super) fn whole_step(&self, index: usize) -> Result<Step> {
        let mut step = self.step(index);
        for (name, input) in &mut step.inputs {
            let (Some(pass), Some(imitated)) =
                (self.plan.writer_of(name), self.result_that_wrote(name).filter(|it| it.is_imitated))
            else {
                continue;
            };
            let real = self.engine.execute(&self.step(pass))?;
            let files_read =
                real.outputs.get(name).map(|text| text.read()).transpose()?.map(|it| markers::files_read(&it));
            if !real.is_clean() || files_read.as_ref() != Some(&imitated.files_read) {
                return Err(Unsupported("GCC preprocesses it in an unforeseen way".into()).into());
            }
            input.clone_from(&real.outputs[name]);
        }
        Ok(step)
    }
}

pub(super) fn arch_of(pass: &Command) -> Option<u32> {
    pass.value(ARCH_FLAG)?.parse().ok()
}

fn differ_only_in_arch(one: &Command, other: &Command) -> bool {
    let is_own = |arg: &str| arg.starts_with(&format!("{ARCH_FLAG}=")) || arg.starts_with(cukiln_engine::STEP_DIR);
    let is_alike = |(one, other): (&String, &String)| {
        (is_own(one) && is_own(other)) || (one == other && !one.contains("__CUDA_ARCH__"))
    };
    one.args.len() == other.args.len() && one.args.iter().zip(&other.args).all(is_alike)
}
