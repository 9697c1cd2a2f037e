//! Runs cicc once for all the architectures that can share it.

use anyhow::{Context, Result};
use cukiln_engine::{Artifact, Outcome, Saving, Step};
use cukiln_slice::Options;

use super::Pipeline;
use super::preprocess::arch_of;
use super::reuse::LINE_INFORMATION;
use crate::sharing::occupancy::{Proviso, REPORT_FLAGS, take_report};
use crate::sharing::printed_arch::{STAND_IN, fill_in};
use crate::sharing::{Likeness, Sensitivity, arch_number, are_partners, ptx, target_of};
use crate::{Command, Role, room, strings};

/// Among cicc's outputs.
const REPORT: &str = "cukiln-live-values";

/// What cicc reads in place of a device pass's text.
#[derive(Clone)]
pub(super) struct Slice {
    pub text: Artifact,
    sensitivity: Sensitivity,
    /// The value that the stand-in has replaced, if it is there.
    printed_arch: Option<u32>,
}

/// A lower partner's finished run.
pub(super) struct Lead {
    pub cicc: usize,
    pub outcome: Outcome,
    /// The kernels that cicc may tune differently for the follower. `None` if there may be more to it.
    pub unsettled: Option<Vec<String>>,
    /// The size of the PTX, and of those kernels in it.
    pub bytes: usize,
    pub unsettled_bytes: usize,
}

impl Pipeline<'_> {
    pub(super) fn partners_of(&self, cicc: usize) -> impl Iterator<Item = usize> {
        let commands = &self.plan.commands;
        self.ciccs().filter(move |&other| are_partners(self.plan, &commands[cicc], &commands[other]))
    }

    /// How many runs of cicc may wait for another, and use no core meanwhile.
    pub(super) fn followers(&self) -> usize {
        self.ciccs().filter(|&cicc| self.partners_of(cicc).any(|other| other < cicc)).count()
    }

    /// Stores the slice of a preprocessing pass, in the form most likely to equal a partner's.
    pub(super) fn store_slice(&self, pass: usize, text: &[u8], options: &Options) -> Result<Slice> {
        let commands = &self.plan.commands;
        let mut readers = self.ciccs().filter(|&cicc| self.writers_for(&commands[cicc]).any(|writer| writer == pass));
        // The stand-in is longer, so it moves the columns after it.
        let may_stand_in =
            readers.any(|it| self.partners_of(it).next().is_some() && !commands[it].has(LINE_INFORMATION));
        let arch = arch_of(&commands[pass]).filter(|_| may_stand_in);
        let replace =
            |arch: u32| cukiln_slice::replace_printed(text, options, &arch.to_string(), &STAND_IN.to_string());
        let replaced = arch.and_then(replace);
        Ok(Slice {
            text: self.engine.artifact(replaced.as_deref().unwrap_or(text))?,
            sensitivity: Sensitivity::of(text),
            printed_arch: replaced.and(arch),
        })
    }

    /// `None` if cicc must see its whole input after all.
    pub(super) fn own_or_shared_run(&self, index: usize) -> Result<Option<Outcome>> {
        let (command, Some((_, slice))) = (&self.plan.commands[index], self.slice_for(index)) else { return Ok(None) };
        let Some((leader, mut outcome)) = self.leader_and_its_run(index)? else { return Ok(None) };
        let led = &self.plan.commands[leader];
        if leader != index {
            outcome = self.retarget(&outcome, led, command)?;
        }
        if let Some((arch, ptx)) = slice.printed_arch.zip(command.file("-o").and_then(|it| outcome.outputs.get_mut(it)))
        {
            let _share = room::FOR_SCANS.take(ptx.size()?);
            let Some(filled) = String::from_utf8(ptx.read()?).ok().and_then(|it| fill_in(&it, arch)) else {
                self.note_unsliced("cicc has merged the `__CUDA_ARCH__` that it prints with other code");
                return Ok(None);
            };
            *ptx = self.engine.artifact(filled.as_bytes())?;
        }
        if leader != index {
            let text = format!("shares cicc with {}", led.arch().unwrap_or_default());
            self.engine.saved(Saving::Shared, &self.subject_of(command), &text);
        }
        Ok(Some(outcome))
    }

    fn likeness_of(&self, one: usize, other: usize) -> Option<Likeness> {
        self.slice_for(one)?.1.sensitivity.likeness(self.plan, &self.plan.commands[one], &self.plan.commands[other])
    }

    /// The lower partners, lowest first, since whatever that accepts the others accept too.
    pub(super) fn leaders_of(&self, index: usize) -> Vec<(usize, Likeness)> {
        let number = |cicc: usize| arch_number(&self.plan.commands[cicc]);
        let lower = self.partners_of(index).filter(|&other| number(other) < number(index));
        let mut leaders: Vec<_> = lower.filter_map(|other| Some((other, self.likeness_of(index, other)?))).collect();
        leaders.sort_by_key(|&(other, _)| number(other));
        leaders
    }

    fn leader_and_its_run(&self, index: usize) -> Result<Option<(usize, Outcome)>> {
        let digest = |cicc| self.slice_for(cicc).map(|(_, slice)| slice.text.digest);
        let mut leaders = self.leaders_of(index);
        leaders.retain(|&(other, _)| digest(other) == digest(index));
        if let Some(&(leader, likeness @ Likeness::EqualIf(_))) = leaders.first()
            && let Some(lead) = self.wait_for(index, leader, likeness)?
            && lead.unsettled.is_some_and(|kernels| kernels.is_empty())
        {
            return Ok(Some((leader, lead.outcome)));
        }
        let leader = leaders.iter().find(|(_, likeness)| *likeness == Likeness::Equal).map_or(index, |it| it.0);
        Ok(self.run_on_slice(leader)?.map(|outcome| (leader, outcome)))
    }

    /// `None` if waiting does not pay, or the leader's slice was of no use.
    pub(super) fn wait_for(&self, follower: usize, leader: usize, likeness: Likeness) -> Result<Option<Lead>> {
        let outcome = self.is_worth_waiting(follower, leader).then(|| self.run_on_slice(leader)).transpose()?;
        let Some(outcome) = outcome.flatten() else { return Ok(None) };
        let code = self.ptx_of(leader, &outcome).context("cicc made no PTX")?;
        let _share = room::FOR_SCANS.take(code.size()?);
        let code = String::from_utf8_lossy_owned(code.read()?);
        let report = outcome.outputs.get(REPORT).map(Artifact::read).transpose()?.map(String::from_utf8_lossy_owned);
        let unsettled = match likeness {
            Likeness::Equal => Some(Vec::new()),
            Likeness::EqualIf(proviso) => proviso.unsettled(&code, report.as_deref()),
        };
        let unsettled_bytes = ptx::kernels_named(&code, unsettled.as_deref().unwrap_or_default()).map(str::len).sum();
        Ok(Some(Lead { cicc: leader, outcome, unsettled, bytes: code.len(), unsettled_bytes }))
    }

    pub(super) fn ptx_of<'o>(&self, cicc: usize, outcome: &'o Outcome) -> Option<&'o Artifact> {
        outcome.outputs.get(self.plan.commands[cicc].file("-o")?)
    }

    /// Waiting in vain doubles the time if every architecture has a core. One that shared last time has no code to reuse.
    fn is_worth_waiting(&self, follower: usize, leader: usize) -> bool {
        let has_run = |cicc: usize| {
            self.engine.last_cost(Role::Cicc.name(), &self.subject_of(&self.plan.commands[cicc])).is_some()
        };
        !self.has_cores_for_all || self.engine.has_remote() || (has_run(leader) && !has_run(follower))
    }

    /// Gives the outcome of a step on a slice, with cicc's live values if a partner will need them.
    pub(super) fn run_for_partners(&self, index: usize, step: &Step) -> Result<Outcome> {
        if let Some(outcome) = self.derive(index)? {
            return Ok(outcome);
        }
        let needs_them = (index, Likeness::EqualIf(Proviso::RegistersLimitBlocks));
        if self.partners_of(index).any(|other| self.leaders_of(other).contains(&needs_them)) {
            let args = [step.args.clone(), strings(REPORT_FLAGS)].concat();
            let mut outcome = self.run_anywhere(&Step { args, ..step.clone() })?;
            if let Some(report) = take_report(&mut outcome.stderr) {
                outcome.outputs.insert(REPORT.into(), self.engine.artifact(report.as_bytes())?);
                return Ok(outcome);
            }
        }
        self.run_anywhere(step)
    }

    /// Turns the outputs of one run of cicc into those of another.
    pub(super) fn retarget(&self, outcome: &Outcome, from: &Command, to: &Command) -> Result<Outcome> {
        let mut retargeted = Outcome { outputs: Default::default(), ..outcome.clone() };
        let target_line = |cicc| format!("\n.target sm_{}\n", target_of(cicc).unwrap_or_default());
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

/// Replaces the first `from` in `text`. `None` if there is none.
fn replace_first(text: &[u8], from: &str, to: &str) -> Option<Vec<u8>> {
    let start = memchr::memmem::find(text, from.as_bytes())?;
    Some([&text[..start], to.as_bytes(), &text[start + from.len()..]].concat())
}
