//! Runs cudafe++ and the host compiler on a slice, and on the whole input if either objects.

use anyhow::Result;
use cukiln_engine::{Outcome, Step};
use cukiln_slice::{HostOptions, ProvenSlice};

use super::{Pipeline, StepResult, first_error};
use crate::host_pass::{later_text, reason_not_to_slice};
use crate::plan::RESULT;
use crate::proofs::Proofs;
use crate::{Role, Unsupported};

/// What the host compile needs to know of the slice that cudafe++ was given.
pub(super) struct SlicedHost {
    slice: ProvenSlice,
    proofs: Proofs,
}

impl Pipeline<'_> {
    pub(super) fn cudafe(&self, index: usize) -> Result<Outcome> {
        let whole = self.step(index);
        let Some((step, sliced)) = self.slice_host_pass(index, &whole)? else { return self.engine.run(&whole) };
        let outcome = self.engine.run(&step)?;
        if !outcome.succeeded() && sliced.slice.text.is_some() {
            self.note_host_unsliced(&format!("cudafe++ said: {}", first_error(&outcome)));
            return self.engine.run(&whole);
        }
        self.sliced_host.get_or_init(|| sliced);
        Ok(outcome)
    }

    fn slice_host_pass(&self, index: usize, whole: &Step) -> Result<Option<(Step, SlicedHost)>> {
        let compile = self.plan.index_of(Role::HostCompile);
        let (Some(libraries), Some(compile), [(name, input)]) = (&self.libraries, compile, &whole.inputs[..]) else {
            return Ok(None);
        };
        if let Some(reason) = reason_not_to_slice(self.plan, &self.host) {
            self.note_host_unsliced(&reason);
            return Ok(None);
        }
        let proofs = self.proofs(&[index, compile])?;
        let compile = &self.plan.commands[compile];
        self.engine.work("scan", &whole.subject, u32::MAX, || {
            let level = compile.args.iter().rfind(|arg| arg.starts_with("-O"));
            let Some(later_text) = later_text(libraries.toolkit_dirs()) else { return Ok(None) };
            let classifier = libraries.classifier();
            let options = HostOptions {
                common: self.slicer_options(&classifier),
                later_text: &later_text,
                is_proven: &|hash| proofs.holds(hash),
                inlines: level.is_some_and(|level| level != "-O0"),
            };
            let Some(slice) = cukiln_slice::slice_for_host(&input.read()?, &options) else {
                self.note_host_unsliced("the source specialises a library's template for a library's types");
                return Ok(None);
            };
            let text = slice.text.as_deref().map(|text| self.engine.artifact(text)).transpose()?;
            let step = Step { inputs: vec![(name.clone(), text.unwrap_or(input.clone()))], ..whole.clone() };
            Ok(Some((step, SlicedHost { slice, proofs })))
        })
    }

    pub(super) fn host_compile(&self, index: usize) -> Result<Outcome> {
        let run = |step| self.host.run_compile(self.engine, step, &self.sources());
        let outcome = run(self.step(index))?;
        let Some(SlicedHost { slice, proofs }) = self.sliced_host.get() else { return Ok(outcome) };
        let cudafe = self.plan.index_of(Role::Cudafe).expect("it made the slice");
        let StepResult { outcome: sliced, .. } = self.results[cudafe].get().expect("the host compile reads its output");
        if let Some(object) = outcome.outputs.get(RESULT) {
            proofs.add(self.engine, &slice.unproven, &(sliced.messages() + &outcome.messages()));
            if !slice.may_have_changed(&object.read()?) {
                return Ok(outcome);
            }
        } else if slice.text.is_none() {
            return Ok(outcome);
        }
        self.note_host_unsliced(&match outcome.succeeded() {
            true => "the object has symbols that unused code can move".into(),
            false => format!("the host compiler said: {}", first_error(&outcome)),
        });
        let whole = self.engine.run(&self.step(cudafe))?;
        if (whole.status, whole.messages()) != (sliced.status, sliced.messages()) {
            return Err(Unsupported("cudafe++ says other things of the whole input than of its slice".into()).into());
        }
        let mut step = self.step(index);
        for (name, input) in &mut step.inputs {
            input.clone_from(whole.outputs.get(name).unwrap_or(&input.clone()));
        }
        let outcome = run(step)?;
        if outcome.succeeded() {
            proofs.add(self.engine, &slice.unproven, &(whole.messages() + &outcome.messages()));
        }
        Ok(outcome)
    }

    /// What has been proven for the tools and the flags of some commands.
    pub(super) fn proofs(&self, indices: &[usize]) -> Result<Proofs> {
        let mut key = crate::environment_key(self.engine, "proven declarations")?;
        for tool in self.host.compile_tools.iter().chain(indices.iter().map(|&index| &self.programs[index])) {
            key = key.digest(&self.engine.tool_digest(tool)?);
        }
        Ok(Proofs::load(self.engine, key, &indices.iter().map(|&index| &self.plan.commands[index]).collect::<Vec<_>>()))
    }

    fn note_host_unsliced(&self, reason: &str) {
        self.engine.note(self.subject, &format!("the host pass saw everything, because {reason}"));
    }
}
