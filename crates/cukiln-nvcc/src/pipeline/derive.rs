//! Makes a heavy file's PTX from a partner's, though their slices differ in unused code or a few light kernels are tuned apart.

use anyhow::Result;
use cukiln_engine::{Outcome, Saving, Step};
use cukiln_slice::Outline;

use super::Pipeline;
use super::reuse::{LINE_INFORMATION, SlicedRun};
use super::share::Lead;
use crate::sharing::ptx;

/// For less PTX, the runs that it takes to derive it cost about as much as compiling it.
const FEWEST_BYTES: usize = 1 << 20;
/// The kernels that are compiled again may be one part in this many.
const LIGHT_SHARE: usize = 6;

impl Pipeline<'_> {
    /// `None` if this architecture must run by itself.
    pub(super) fn derive(&self, index: usize) -> Result<Option<Outcome>> {
        let command = &self.plan.commands[index];
        let leader = self.leaders_of(index).into_iter().next().filter(|_| !command.has(LINE_INFORMATION));
        let Some(lead) = leader.map(|(leader, likeness)| self.wait_for(index, leader, likeness)).transpose()?.flatten()
        else {
            return Ok(None);
        };
        let (Some(unsettled), Some(name)) = (&lead.unsettled, command.file("-o")) else { return Ok(None) };
        let light_bytes: usize = ptx::kernels_named(&lead.ptx, unsettled).map(str::len).sum();
        let pays = lead.ptx.len() >= FEWEST_BYTES.max(light_bytes * LIGHT_SHARE);
        if !pays || !lead.outcome.is_clean() || !self.reaches_the_same_code(index, &lead)? {
            return Ok(None);
        }
        let led = &self.plan.commands[lead.cicc];
        let mut outcome = self.retarget(&lead.outcome, led, command)?;
        if !unsettled.is_empty() {
            let shared = String::from_utf8(outcome.outputs[name].read()?).ok();
            // If the leader's light kernels come out the same without the heavy ones, so will this architecture's.
            let Some((shared, before)) = shared.zip(self.light_kernels(lead.cicc, unsettled)?) else { return Ok(None) };
            if !ptx::kernels_named(&before, unsettled).eq(ptx::kernels_named(&shared, unsettled)) {
                return Ok(None);
            }
            let Some(grafted) =
                self.light_kernels(index, unsettled)?.and_then(|own| ptx::graft(&shared, &own, unsettled))
            else {
                return Ok(None);
            };
            outcome.outputs.insert(name.to_owned(), self.engine.artifact(grafted.as_bytes())?);
        }
        let text = format!("takes its heavy kernels from {}", led.arch().unwrap_or_default());
        self.engine.saved(Saving::Shared, &self.subject_of(command), &text);
        Ok(Some(outcome))
    }

    /// Whether the leader's architecture would make the same PTX of this one's slice.
    fn reaches_the_same_code(&self, index: usize, lead: &Lead) -> Result<bool> {
        let (Some((_, own)), Some((step, slice)), Some(libraries)) =
            (self.slice_for(index), self.sliced_step(lead.cicc), &self.libraries)
        else {
            return Ok(false);
        };
        let texts = [&own.text, &step.inputs[slice].1];
        if texts[0].digest == texts[1].digest {
            return Ok(true);
        }
        let is_likely = self.scan(&step.subject, own.text.size()?, || {
            let classifier = libraries.classifier();
            let options = self.slicer_options(&classifier);
            let hash = |text: Vec<u8>| Outline::of(&text, &options, false).map(|mut it| it.device_side_hash());
            Ok(hash(texts[0].read()?) == hash(texts[1].read()?))
        })?;
        let run = SlicedRun { pipeline: self, index: lead.cicc, step: &step, slice };
        Ok(is_likely && run.makes_the_same_code_of(&own.text, &lead.outcome)?)
    }

    /// The PTX of a slice in which only these kernels, and other instances of their templates, have bodies.
    fn light_kernels(&self, cicc: usize, kernels: &[String]) -> Result<Option<String>> {
        let (Some((step, slice)), Some(libraries)) = (self.sliced_step(cicc), &self.libraries) else { return Ok(None) };
        let mut step = Step { kind: "light kernels", ..step };
        let text = &mut step.inputs[slice].1;
        let is_wanted = |name: &[u8]| {
            let name = String::from_utf8_lossy(name);
            kernels.iter().any(|kernel| *kernel == name || kernel.contains(&format!("{}{name}", name.len())))
        };
        let light = self.scan(&step.subject, text.size()?, || {
            let classifier = libraries.classifier();
            Ok(cukiln_slice::with_only_kernels(&text.read()?, &self.slicer_options(&classifier), &is_wanted))
        })?;
        let Some(light) = light else { return Ok(None) };
        *text = self.engine.artifact(&light)?;
        // What the other kernels used is now unused.
        step.args.insert(0, "-w".into());
        Ok(self.ptx_of(cicc, &self.engine.run(&step)?)?.and_then(|ptx| String::from_utf8(ptx).ok()))
    }
}
