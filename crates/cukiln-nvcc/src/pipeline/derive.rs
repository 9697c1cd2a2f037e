//! Makes a heavy file's PTX from a partner's, though their slices differ in unused code or a few light kernels are tuned apart.

use anyhow::Result;
use cukiln_engine::{Artifact, Outcome, Saving, Step};
use cukiln_slice::Outline;

use super::Pipeline;
use super::host::count_lines;
use super::reuse::{LINE_INFORMATION, SlicedRun};
use super::share::Lead;
use crate::room;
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
        let pays = lead.bytes >= FEWEST_BYTES.max(lead.unsettled_bytes * LIGHT_SHARE);
        if !pays || !lead.outcome.is_clean() || !self.reaches_the_same_code(index, &lead)? {
            return Ok(None);
        }
        let led = &self.plan.commands[lead.cicc];
        let mut outcome = self.retarget(&lead.outcome, led, command)?;
        if !unsettled.is_empty() {
            let Some(grafted) = self.graft([lead.cicc, index], &outcome.outputs[name], unsettled)? else {
                return Ok(None);
            };
            outcome.outputs.insert(name.to_owned(), grafted);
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
        let likely_pair = self.scan(&step.subject, 2 * own.text.size()?, || {
            let classifier = libraries.classifier();
            let options = self.slicer_options(&classifier);
            // The launch stub repeats the kernels' places, which the unoptimised code does not show.
            let hash = |text: &[u8]| {
                Outline::of(text, &options, false).map(|mut it| (it.device_side_hash(), it.kernel_places_hash()))
            };
            let [one, other] = align_ends([texts[0].read()?, texts[1].read()?]);
            let store = || anyhow::Ok([self.engine.artifact(&one)?, self.engine.artifact(&other)?]);
            (hash(&one) == hash(&other)).then(store).transpose()
        })?;
        let run = SlicedRun { pipeline: self, index: lead.cicc, step: &step, slice };
        likely_pair.map_or(Ok(false), |pair| run.makes_the_same_code_of(pair, &lead.outcome))
    }

    /// The leader's PTX with the follower's own code for some kernels.
    fn graft(&self, [leader, follower]: [usize; 2], shared: &Artifact, kernels: &[String]) -> Result<Option<Artifact>> {
        let light = self.light_kernels(leader, kernels)?.zip(self.light_kernels(follower, kernels)?);
        let Some((leaders, own)) = light else { return Ok(None) };
        let _share = room::FOR_SCANS.take(shared.size()?);
        let texts = [shared.read()?, leaders.read()?, own.read()?].map(String::from_utf8);
        let [Ok(shared), Ok(leaders), Ok(own)] = texts else { return Ok(None) };
        // If the leader's light kernels come out the same without the heavy ones, so will the follower's.
        let stand_alone = ptx::kernels_named(&leaders, kernels).eq(ptx::kernels_named(&shared, kernels));
        let grafted = ptx::graft(&shared, &own, kernels).filter(|_| stand_alone);
        Ok(grafted.map(|text| self.engine.artifact(text.as_bytes())).transpose()?)
    }

    /// The PTX of a slice in which only these kernels, and other instances of their templates, have bodies.
    fn light_kernels(&self, cicc: usize, kernels: &[String]) -> Result<Option<Artifact>> {
        let (Some((step, slice)), Some(libraries)) = (self.sliced_step(cicc), &self.libraries) else { return Ok(None) };
        let mut step = Step { kind: "light kernels", ..step };
        let text = &mut step.inputs[slice].1;
        let is_wanted = |name: &[u8]| {
            let name = String::from_utf8_lossy(name);
            kernels.iter().any(|kernel| *kernel == name || kernel.contains(&format!("{}{name}", name.len())))
        };
        let light = self.scan(&step.subject, text.size()?, || {
            let classifier = libraries.classifier();
            let light = cukiln_slice::with_only_kernels(&text.read()?, &self.slicer_options(&classifier), &is_wanted);
            Ok(light.map(|light| self.engine.artifact(&light)).transpose()?)
        })?;
        let Some(light) = light else { return Ok(None) };
        *text = light;
        // What the other kernels used is now unused.
        step.args.insert(0, "-w".into());
        Ok(self.ptx_of(cicc, &self.engine.run(&step)?).cloned())
    }
}

/// Puts the texts' common end on the same physical lines, which some names in unoptimised code are made from.
fn align_ends(mut texts: [Vec<u8>; 2]) -> [Vec<u8>; 2] {
    let common = texts[0].iter().rev().zip(texts[1].iter().rev()).take_while(|(one, other)| one == other).count();
    // Blank lines before a line marker move nothing else.
    let Some(marker) = memchr::memmem::find(&texts[0][texts[0].len() - common..], b"\n# ") else { return texts };
    let lines = texts.each_ref().map(|text| count_lines(text));
    for (text, own) in texts.iter_mut().zip(lines) {
        let place = text.len() - common + marker;
        text.splice(place..place, std::iter::repeat_n(b'\n', lines[0].max(lines[1]) - own));
    }
    texts
}
