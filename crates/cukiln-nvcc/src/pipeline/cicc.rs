//! Runs cicc on a slice, once for all the architectures that can share it.

use anyhow::{Context, Result};
use cukiln_engine::{Artifact, Outcome, Saving, Status, Step};

use super::Pipeline;
use super::reuse::SlicedRun;
use crate::device_pass::{Sensitivity, arch_number, replace_first};
use crate::{Command, Role};

/// With it, a slice that draws a warning fails before the optimiser has spent time on it.
pub(super) const STOP_AT_WARNINGS: &str = "--promote_warnings";

impl Pipeline<'_> {
    pub(super) fn partners_of(&self, cicc: &Command, sensitivity: Sensitivity) -> impl Iterator<Item = usize> {
        (0..self.plan.commands.len()).filter(move |&index| {
            let other = &self.plan.commands[index];
            cicc.role == Role::Cicc && other.role == Role::Cicc && sensitivity.allows_sharing(self.plan, cicc, other)
        })
    }

    fn slice_for(&self, cicc: usize) -> Option<(&String, &(Artifact, Sensitivity))> {
        let mut reads = self.plan.commands[cicc].reads.iter();
        reads.find_map(|name| Some((name, self.result_that_wrote(name)?.slice.as_ref()?)))
    }

    /// `None` if cicc must see its whole input after all.
    pub(super) fn sliced_cicc(&self, index: usize) -> Result<Option<Outcome>> {
        let command = &self.plan.commands[index];
        let Some((_, (slice, sensitivity))) = self.slice_for(index) else { return Ok(None) };
        // The lowest architecture leads, since whatever it accepts the others accept too.
        let is_equal = |&other: &usize| self.slice_for(other).is_some_and(|(_, (it, _))| it.digest == slice.digest);
        let partners = self.partners_of(command, *sensitivity).filter(is_equal);
        let leader = partners.min_by_key(|&other| arch_number(&self.plan.commands[other])).unwrap_or(index);
        let led = &self.plan.commands[leader];
        let Some(mut outcome) = self.run_on_slice(leader)? else { return Ok(None) };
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

    /// The step with its slice for input, and that input's place.
    fn sliced_step(&self, index: usize) -> Option<(Step, usize)> {
        let (command, mut step) = (&self.plan.commands[index], self.step(index));
        let (text_name, (slice, _)) = self.slice_for(index)?;
        let place = step.inputs.iter().position(|(name, _)| name == text_name)?;
        step.inputs[place].1 = slice.clone();
        step.outputs =
            ["-o", "--stub_file_name"].iter().filter_map(|flag| command.file(flag)).map(str::to_owned).collect();
        Some((step, place))
    }

    /// `None` unless the whole input would draw the same messages.
    fn run_on_slice(&self, index: usize) -> Result<Option<Outcome>> {
        let Some((mut step, slice)) = self.sliced_step(index) else { return Ok(None) };
        let run =
            |step: &Step| SlicedRun { pipeline: self, command: &self.plan.commands[index], step, slice }.outcome();
        // The later stages' warnings have no number, and come from code that is the same.
        let says_only = |outcome: &Outcome, warnings: &str| {
            outcome.succeeded() && outcome.messages().strip_prefix(warnings).is_some_and(|it| !it.contains("warning #"))
        };
        let mut said =
            self.plan.index_of(Role::Cudafe).and_then(|it| self.results[it].get()).map(|it| it.outcome.clone());
        if said.as_ref().is_some_and(Outcome::is_clean) {
            step.args.insert(0, STOP_AT_WARNINGS.into());
            let outcome = said.insert(run(&step)?);
            if says_only(outcome, "") {
                return Ok(said);
            }
            step.args.remove(0);
        }
        if let Some(warnings) = self.confirmed_warnings()?
            && says_only(said.insert(run(&step)?), &warnings)
        {
            return Ok(said);
        }
        let example = super::first_error(&said.unwrap_or_default());
        self.note_unsliced(&format!("only the whole input can confirm this: {example}"));
        Ok(None)
    }

    /// For one architecture, two runs of the front end would cost more than the slice saves.
    fn confirmed_warnings(&self) -> Result<Option<String>> {
        let first = self.plan.index_of(Role::Cicc).filter(|_| self.plan.with_role(Role::Cicc).count() > 1);
        let mut known = self.confirmed_warnings.lock().unwrap();
        if let (None, Some(first), Some((sliced, _))) = (&*known, first, first.and_then(|it| self.sliced_step(it))) {
            let [sliced, whole] = [self.front_end_messages(sliced)?, self.front_end_messages(self.whole_step(first)?)?];
            *known = Some(whole.filter(|whole| Some(whole) == sliced.as_ref()));
        }
        Ok(known.clone().flatten())
    }

    fn front_end_messages(&self, step: Step) -> Result<Option<String>> {
        let mut step = Step { kind: "check warnings", outputs: Vec::new(), ..step };
        step.args.insert(0, "--no_code_gen".into());
        let outcome = self.engine.keyed(&self.engine.key_of(&step)?, step.kind, &step.subject, || {
            let outcome = self.engine.execute(&step)?;
            // Having made no code, cicc reports failure even if it found no error. An error shows in the messages.
            Ok(Outcome {
                status: if outcome.status == Status::Exit(1) { Status::Success } else { outcome.status },
                ..outcome
            })
        })?;
        Ok(outcome.succeeded().then(|| outcome.messages()))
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
