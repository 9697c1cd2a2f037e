//! Runs cicc on a slice, once for all the architectures that can share it.

use std::time::Duration;

use anyhow::{Context, Result};
use cukiln_engine::{Artifact, Outcome, Saving, Status, Step};

use super::Pipeline;
use super::reuse::SlicedRun;
use crate::device_pass::{Sensitivity, arch_number, replace_first};
use crate::{Command, Role};

const SHORT_RUN: Duration = Duration::from_secs(1);

impl Pipeline<'_> {
    pub(super) fn partners_of(&self, cicc: &Command, sensitivity: Sensitivity) -> impl Iterator<Item = usize> {
        (0..self.plan.commands.len()).filter(move |&index| {
            let other = &self.plan.commands[index];
            cicc.role == Role::Cicc && other.role == Role::Cicc && sensitivity.allows_sharing(self.plan, cicc, other)
        })
    }

    pub(super) fn first_cicc(&self) -> usize {
        self.plan.commands.iter().position(|command| command.role == Role::Cicc).unwrap_or_default()
    }

    fn slice_for(&self, cicc: usize) -> Option<(&String, &(Artifact, Sensitivity))> {
        let mut reads = self.plan.commands[cicc].reads.iter();
        reads.find_map(|name| Some((name, self.result_that_wrote(name)?.slice.as_ref()?)))
    }

    /// `None` if cicc must see its whole input after all.
    pub(super) fn sliced_cicc(&self, index: usize) -> Result<Option<Outcome>> {
        let command = &self.plan.commands[index];
        let Some((_, (slice, sensitivity))) = self.slice_for(index) else { return Ok(None) };
        let host_pass = self.plan.commands.iter().position(|command| command.role == Role::Cudafe);
        let has_warnings =
            !host_pass.and_then(|index| self.results[index].get()).is_some_and(|it| it.outcome.is_clean());
        if has_warnings && self.plan.with_role(Role::Cicc).count() == 1 {
            self.note_unsliced("it has warnings, which only the whole input can confirm");
            return Ok(None);
        }
        // The lowest architecture leads, since whatever it accepts the others accept too.
        let is_equal = |&other: &usize| self.slice_for(other).is_some_and(|(_, (it, _))| it.digest == slice.digest);
        let partners = self.partners_of(command, *sensitivity).filter(is_equal);
        let leader = partners.min_by_key(|&other| arch_number(&self.plan.commands[other])).unwrap_or(index);
        let led = &self.plan.commands[leader];
        let mut step = self.step(leader);
        let (text_name, _) = self.slice_for(leader).expect("the leader has an equal slice");
        let place = step.inputs.iter().position(|(name, _)| name == text_name).expect("cicc reads its text");
        step.inputs[place].1 = slice.clone();
        step.outputs = ["-o", "--stub_file_name"].iter().filter_map(|flag| led.file(flag)).map(str::to_owned).collect();
        let mut outcome = SlicedRun { pipeline: self, command: led, step: &step, slice: place }.outcome()?;
        if (has_warnings || !outcome.is_clean()) && !self.has_the_same_warnings(&outcome)? {
            self.note_unsliced(&format!("cicc said of the slice: {}", super::first_error(&outcome)));
            return Ok(None);
        }
        if leader != index {
            self.engine.saved(
                Saving::Shared,
                &self.subject_of(command),
                &format!("shares cicc with {}", led.arch().unwrap_or_default()),
            );
            outcome = self.retarget(&outcome, led, command)?;
        }
        Ok(Some(outcome))
    }

    /// Whether a slice drew exactly the warnings that cicc's front end has for the first architecture's whole input.
    fn has_the_same_warnings(&self, sliced: &Outcome) -> Result<bool> {
        // For one architecture, the front end is most of a short run, so it is no cheaper than the whole.
        let last = self.engine.last_cost(Role::Cicc.name(), &self.subject_of(&self.plan.commands[self.first_cicc()]));
        let is_short = self.plan.with_role(Role::Cicc).count() == 1 && last.is_some_and(|cost| cost.time < SHORT_RUN);
        if !sliced.succeeded() || is_short {
            return Ok(false);
        }
        let mut step = Step { kind: "check warnings", outputs: Vec::new(), ..self.step(self.first_cicc()) };
        step.args.insert(0, "--no_code_gen".into());
        let whole = self.engine.keyed(&self.engine.key_of(&step)?, step.kind, &step.subject, || {
            let outcome = self.engine.execute(&step)?;
            // Having made no code, cicc reports failure even if it found no error. An error shows in the messages.
            Ok(Outcome {
                status: if outcome.status == Status::Exit(1) { Status::Success } else { outcome.status },
                ..outcome
            })
        })?;
        // The later stages' warnings have no number, and come from code that is the same.
        let is_same =
            sliced.messages().strip_prefix(&whole.messages()).is_some_and(|later| !later.contains("warning #"));
        Ok(whole.succeeded() && is_same)
    }

    /// With no host pass to report errors, only declarations that cicc itself has accepted before can go.
    pub(super) fn lone_cicc(&self, index: usize, whole: Step) -> Result<Outcome> {
        let is_text = |(name, _): &(String, Artifact)| {
            self.plan.writer_of(name).is_some_and(|it| self.plan.commands[it].role == Role::Preprocess)
        };
        let (Some(libraries), Some(place)) = (&self.libraries, whole.inputs.iter().position(is_text)) else {
            return self.run_anywhere(&whole);
        };
        let proofs = self.proofs(&[index])?;
        let slice = self.engine.work("scan", &whole.subject, u32::MAX, || {
            let (text, classifier) = (whole.inputs[place].1.read()?, libraries.classifier());
            Ok(cukiln_slice::slice_without_host_pass(&text, &self.slicer_options(&classifier), &|hash| {
                proofs.holds(hash)
            }))
        })?;
        let Some(slice) = slice else { return self.run_anywhere(&whole) };
        let mut step = whole.clone();
        step.inputs[place].1 =
            slice.text.as_deref().map_or(Ok(whole.inputs[place].1.clone()), |text| self.engine.artifact(text))?;
        let mut outcome = self.run_anywhere(&step)?;
        if !outcome.succeeded() && slice.text.is_some() {
            self.note_unsliced(&format!("cicc said of the slice: {}", super::first_error(&outcome)));
            outcome = self.run_anywhere(&whole)?;
        }
        if outcome.succeeded() {
            proofs.add(self.engine, &slice.unproven, &outcome.messages());
        }
        Ok(outcome)
    }

    /// Turns the outputs of one run of cicc into those of another.
    fn retarget(&self, outcome: &Outcome, from: &Command, to: &Command) -> Result<Outcome> {
        let mut retargeted = Outcome { outputs: Default::default(), ..outcome.clone() };
        let target_line = |cicc| format!("\n.target sm_{}\n", arch_number(cicc).unwrap_or_default());
        for flag in ["-o", "--stub_file_name"] {
            let (Some(old_name), Some(name)) = (from.file(flag), to.file(flag)) else { continue };
            let text = outcome.outputs[old_name].read()?;
            let text = match flag {
                "-o" => {
                    replace_first(&text, &target_line(from), &target_line(to)).context("cicc's PTX has no target")?
                }
                // The stub names itself in a line marker after each kernel.
                _ => text.split_inclusive(|&byte| byte == b'\n').fold(Vec::new(), |mut stub, line| {
                    stub.extend(
                        replace_first(line, &format!("/{old_name}\""), &format!("/{name}\""))
                            .as_deref()
                            .unwrap_or(line),
                    );
                    stub
                }),
            };
            retargeted.outputs.insert(name.to_owned(), self.engine.artifact(&text)?);
        }
        Ok(retargeted)
    }
}
