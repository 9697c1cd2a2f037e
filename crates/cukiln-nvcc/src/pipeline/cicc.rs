//! Runs cicc on a slice.

use anyhow::Result;
use cukiln_engine::{Artifact, Outcome, Step};
use cukiln_slice::ProvenSlice;

use super::Pipeline;
use super::share::Slice;
use crate::device_pass::makes_lto;
use crate::host_pass::{ends_near_the_last_column, flag_that_records_the_stub, optimises};
use crate::{Command, Role};

impl Pipeline<'_> {
    pub(super) fn slice_for(&self, cicc: usize) -> Option<(&String, &Slice)> {
        let mut reads = self.plan.commands[cicc].reads.iter();
        reads.find_map(|name| Some((name, self.result_that_wrote(name)?.slice.as_ref()?)))
    }

    fn compile_of_the_stub_of(&self, cicc: &Command) -> Option<&Command> {
        self.plan.with_role(Role::HostCompile).find(|it| it.reads.iter().any(|name| cicc.writes.contains(name)))
    }

    /// Why this run of cicc must read its whole input, though the other passes need not.
    pub(super) fn reason_for_whole_input(&self, cicc: &Command) -> Option<String> {
        match self.compile_of_the_stub_of(cicc).and_then(flag_that_records_the_stub) {
            _ if makes_lto(cicc) => Some("LTO".into()),
            flag => flag.map(|flag| format!("the host compiler's flag `{flag}`")),
        }
    }

    /// `None` if cicc must see its whole input after all.
    pub(super) fn sliced_cicc(&self, index: usize) -> Result<Option<Outcome>> {
        let command = &self.plan.commands[index];
        if let Some(reason) = self.reason_for_whole_input(command).filter(|_| self.libraries.is_some()) {
            self.engine.note(self.subject, &format!("one architecture is not sliced, because of {reason}"));
            return Ok(None);
        }
        let Some(outcome) = self.own_or_shared_run(index)? else { return Ok(None) };
        let is_unoptimised = self.compile_of_the_stub_of(command).is_some_and(|compile| !optimises(compile));
        let stub =
            command.file("--stub_file_name").and_then(|name| outcome.outputs.get(name)).filter(|_| is_unoptimised);
        if stub.map(Artifact::read).transpose()?.is_some_and(|stub| ends_near_the_last_column(&stub)) {
            self.engine.note(self.subject, "one architecture is not sliced, because of the length of its launch stub");
            return Ok(None);
        }
        Ok(Some(outcome))
    }

    /// The step with its slice for input, and that input's place.
    pub(super) fn sliced_step(&self, index: usize) -> Option<(Step, usize)> {
        let (command, mut step) = (&self.plan.commands[index], self.step(index));
        let (text_name, slice) = self.slice_for(index)?;
        let place = step.inputs.iter().position(|(name, _)| name == text_name)?;
        step.inputs[place].1 = slice.text.clone();
        step.outputs =
            ["-o", "--stub_file_name"].iter().filter_map(|flag| command.file(flag)).map(str::to_owned).collect();
        Some((step, place))
    }

    /// With no host pass to report errors, only declarations that cicc itself has accepted before can go.
    pub(super) fn lone_cicc(&self, index: usize, whole: Step) -> Result<Outcome> {
        let is_text = |(name, _): &(String, Artifact)| {
            self.plan.writer_of(name).is_some_and(|it| self.plan.commands[it].role == Role::Preprocess)
        };
        let takes_a_slice = self.reason_for_whole_input(&self.plan.commands[index]).is_none();
        let Some(place) = whole.inputs.iter().position(is_text).filter(|_| takes_a_slice) else {
            return self.run_anywhere(&whole);
        };
        let input = &whole.inputs[place].1;
        let Some(libraries) = self.libraries_for(input)? else { return self.run_anywhere(&whole) };
        let proofs = self.proofs(&[index])?;
        let slice = match proofs.is_empty() {
            true => Some((input.clone(), ProvenSlice::default())),
            false => self.scan(&whole.subject, input.size()?, || {
                let (text, classifier) = (input.read()?, libraries.classifier());
                let options = self.slicer_options(&classifier);
                let slice = cukiln_slice::slice_without_host_pass(&text, &options, &|it| proofs.holds(it));
                slice.map(|slice| self.put_aside(slice, input)).transpose()
            })?,
        };
        let Some((text, slice)) = slice else { return self.run_anywhere(&whole) };
        let mut step = whole.clone();
        step.inputs[place].1 = text;
        let mut outcome = self.run_anywhere(&step)?;
        if !outcome.succeeded() && slice.drops_some {
            self.note_unsliced(&format!("cicc said of the slice: {}", super::first_error(&outcome)));
            outcome = self.run_anywhere(&whole)?;
        }
        if outcome.succeeded() {
            self.prove(&proofs, &slice, input, &outcome.messages())?;
        }
        Ok(outcome)
    }
}
