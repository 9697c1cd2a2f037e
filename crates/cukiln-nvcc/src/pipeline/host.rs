//! Runs cudafe++ and the host compiler on a slice, and on the whole input if either objects.

use anyhow::Result;
use cukiln_engine::{Artifact, Outcome, Step};
use cukiln_slice::{HostOptions, ProvenSlice, Sliced};

use super::{Pipeline, StepResult, first_error};
use crate::device_pass::is_checked;
use crate::host_pass::{has_debug_information, later_text, may_lose_columns, optimises, reason_not_to_slice};
use crate::plan::RESULT;
use crate::proofs::Proofs;
use crate::{Role, Unsupported, room, stand_in};

const TOO_LONG: &str = "GCC may run out of numbers for its columns";

/// What the host compile needs to know of the slice that cudafe++ was given.
pub(super) struct SlicedHost {
    slice: ProvenSlice,
    proofs: Proofs,
    whole: Artifact,
    /// Of the whole input, if anything was dropped.
    lines: usize,
}

impl Pipeline<'_> {
    pub(super) fn cudafe(&self, index: usize) -> Result<Outcome> {
        let whole = self.step(index);
        let Some((step, sliced)) = self.slice_host_pass(index, &whole)? else { return self.run_cudafe(index, whole) };
        let outcome = self.run_cudafe(index, step)?;
        if !outcome.succeeded() && sliced.slice.drops_some {
            self.note_host_unsliced(&format!("cudafe++ said: {}", first_error(&outcome)));
            return self.run_cudafe(index, whole);
        }
        self.sliced_host.get_or_init(|| sliced);
        Ok(outcome)
    }

    fn run_cudafe(&self, index: usize, step: Step) -> Result<Outcome> {
        self.run_with_stand_in(index, step.clone())?.map_or_else(|| self.engine.run(&step), Ok)
    }

    /// `None` if cudafe++ must read the text as it is.
    fn run_with_stand_in(&self, index: usize, mut step: Step) -> Result<Option<Outcome>> {
        let generated = self.plan.commands[index].file("--gen_c_file_name").filter(|_| is_checked(self.plan));
        let (Some(generated), [(_, input)]) = (generated, &mut step.inputs[..]) else { return Ok(None) };
        let edit = |artifact: &mut Artifact, change: fn(&mut [u8]) -> bool| {
            let _share = room::FOR_SCANS.take(artifact.size()?);
            let mut text = artifact.read()?;
            let has_changed = change(&mut text);
            if has_changed {
                *artifact = self.engine.artifact(&text)?;
            }
            anyhow::Ok(has_changed)
        };
        if !edit(input, stand_in::put_in)? {
            return Ok(None);
        }
        let mut outcome = self.engine.run(&step)?;
        if outcome.outputs.get_mut(generated).map(|it| edit(it, stand_in::take_out)).transpose()? == Some(false) {
            return Ok(None);
        }
        Ok(Some(outcome).filter(|outcome| !stand_in::may_have_caused(&outcome.messages())))
    }

    fn slice_host_pass(&self, index: usize, whole: &Step) -> Result<Option<(Step, SlicedHost)>> {
        let compile = self.plan.index_of(Role::HostCompile);
        let (Some(compile), [(name, input)]) = (compile, &whole.inputs[..]) else { return Ok(None) };
        let Some(libraries) = self.libraries_for(input)? else { return Ok(None) };
        if let Some(reason) = reason_not_to_slice(self.plan, &self.host) {
            self.note_host_unsliced(&reason);
            return Ok(None);
        }
        let proofs = self.proofs(&[index, compile])?;
        if proofs.is_empty() {
            let unsliced = SlicedHost { slice: ProvenSlice::default(), proofs, whole: input.clone(), lines: 0 };
            return Ok(Some((whole.clone(), unsliced)));
        }
        let compile = &self.plan.commands[compile];
        self.scan(&whole.subject, input.size()?, || {
            let Some(later_text) = later_text(libraries.toolkit_dirs()) else { return Ok(None) };
            let classifier = libraries.classifier();
            let options = HostOptions {
                common: self.slicer_options(&classifier),
                later_text: &later_text,
                is_proven: &|hash| proofs.holds(hash),
                inlines: optimises(compile),
                describes_variables: has_debug_information(compile),
            };
            let whole_text = input.read()?;
            let lines = count_lines(&whole_text);
            if may_lose_columns(compile, lines) {
                self.note_host_unsliced(TOO_LONG);
                return Ok(None);
            }
            let Some(slice) = cukiln_slice::slice_for_host(&whole_text, &options) else {
                self.note_host_unsliced("the source specialises a library's template for a library's types");
                return Ok(None);
            };
            let (text, slice) = self.put_aside(slice, input)?;
            let step = Step { inputs: vec![(name.clone(), text)], ..whole.clone() };
            Ok(Some((step, SlicedHost { slice, proofs, whole: input.clone(), lines })))
        })
    }

    pub(super) fn host_compile(&self, index: usize) -> Result<Outcome> {
        let Some(sliced) = self.sliced_host.get() else { return self.run_host_compiler(self.step(index)) };
        let cudafe = self.plan.index_of(Role::Cudafe).expect("it made the slice");
        let StepResult { outcome: of_slice, .. } = self.results[cudafe].get().expect("this step reads its output");
        let outcome = match self.compile_slice(index, sliced)? {
            Ok(outcome) => outcome,
            Err(reason) => {
                self.note_host_unsliced(&reason);
                let whole = self.run_cudafe(cudafe, self.step(cudafe))?;
                if (whole.status, whole.messages()) != (of_slice.status, of_slice.messages()) {
                    let why = "cudafe++ says other things of the whole input than of its slice";
                    return Err(Unsupported(why.into()).into());
                }
                let mut step = self.step(index);
                for (name, input) in &mut step.inputs {
                    input.clone_from(whole.outputs.get(name).unwrap_or(&input.clone()));
                }
                self.run_host_compiler(step)?
            }
        };
        if outcome.succeeded() {
            self.prove(&sliced.proofs, &sliced.slice, &sliced.whole, &(of_slice.messages() + &outcome.messages()))?;
        }
        Ok(outcome)
    }

    /// The inner error says why the whole input must be compiled after all.
    fn compile_slice(&self, index: usize, sliced: &SlicedHost) -> Result<Result<Outcome, String>> {
        let (command, step) = (&self.plan.commands[index], self.step(index));
        if !sliced.slice.drops_some {
            return self.run_host_compiler(step).map(Ok);
        }
        let mut lines = sliced.lines;
        for (_, input) in step.inputs.iter().filter(|_| may_lose_columns(command, usize::MAX)) {
            lines += count_lines(&input.read()?);
        }
        if may_lose_columns(command, lines) {
            return Ok(Err(TOO_LONG.into()));
        }
        let outcome = self.run_host_compiler(step)?;
        Ok(match outcome.outputs.get(RESULT).map(Artifact::read).transpose()? {
            None => Err(format!("the host compiler said: {}", first_error(&outcome))),
            Some(object) if sliced.slice.may_have_changed(&object) => {
                Err("the object has symbols that dropped code can change".into())
            }
            Some(_) => Ok(outcome),
        })
    }

    fn run_host_compiler(&self, step: Step) -> Result<Outcome> {
        self.host.run_compile(self.engine, step, &self.sources())
    }

    /// Moves a slice's text out of memory. Where it has none, the whole input stands for it.
    pub(super) fn put_aside(&self, (text, slice): Sliced, whole: &Artifact) -> Result<(Artifact, ProvenSlice)> {
        Ok((text.map_or_else(|| Ok(whole.clone()), |text| self.engine.artifact(&text))?, slice))
    }

    fn note_host_unsliced(&self, reason: &str) {
        self.engine.note(self.subject, &format!("the host pass saw everything, because {reason}"));
    }
}

pub(super) fn count_lines(text: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', text).count()
}
