//! After an edit, finds out cheaply that device code is as it was, and reuses the last PTX.

use std::time::Duration;

use anyhow::Result;
use cukiln_engine::{Artifact, Digest, Outcome, Saving, Step};
use cukiln_slice::{Changes, Outline, Spare};
use serde::{Deserialize, Serialize};

use super::Pipeline;
use super::warnings::STOP_AT_WARNINGS;
use crate::host::environment_key;
use crate::{Command, room, strings};

/// Asking cicc for unoptimised code costs about a third of a long run, and most of a short one.
const WORTH_ASKING_ABOVE: Duration = Duration::from_millis(1500);
const ASKING_FLAGS: [&str; 2] = ["--Ofast-compile=max", "-lto"];
/// Changed functions are compiled without their callers, and without the bodies of what they call.
const NOT_DEFINED: &str = "--diag_suppress=114";
const NOT_REFERENCED: &str = "#177-D: function \"";
pub(super) const LINE_INFORMATION: &str = "-generate-line-info";
const LAST_SLICE: &str = "cukiln-slice.lz4";

/// What is known of the last slice. A cold build leaves it to the first edit to work out.
#[derive(Default, Serialize, Deserialize)]
struct Facts {
    module_id: String,
    shape: Option<Shape>,
    unoptimised: Option<Digest>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Shape {
    outline: u128,
    device_side: u128,
    kernel_places: u128,
    spare: Vec<Spare>,
}

impl Shape {
    fn of(outline: &mut Outline) -> Self {
        let (device_side, kernel_places) = (outline.device_side_hash(), outline.kernel_places_hash());
        Self { outline: outline.hash, device_side, kernel_places, spare: outline.spare() }
    }
}

/// How a slice differs from the last.
struct Edit {
    /// Present if only spare functions differ, with a text of those that must be compiled, if any must.
    spare_changes: Option<Option<Changes>>,
    needs_only_a_stub: bool,
    keeps_device_side: bool,
}

/// One run of cicc on a slice.
pub(super) struct SlicedRun<'r> {
    pub pipeline: &'r Pipeline<'r>,
    /// Its place in the plan.
    pub index: usize,
    pub step: &'r Step,
    /// Its place among the step's inputs.
    pub slice: usize,
}

impl SlicedRun<'_> {
    pub fn outcome(&self) -> Result<Outcome> {
        let Self { pipeline: Pipeline { engine, .. }, step, .. } = self;
        // Of cicc's inputs, an edit changes the slice, and now and then the module id.
        let place = environment_key(engine, "last device code")?;
        let place = place.digest(&engine.key_of(&Step { inputs: Vec::new(), ..(*step).clone() })?.finish());
        let key =
            step.inputs.iter().fold(place.clone().about("its slice"), |key, (_, input)| key.digest(&input.digest));
        engine.keyed(&key, "device code", &step.subject, || {
            let mut facts = Facts { module_id: self.module_id()?, ..Facts::default() };
            let last = engine.find_noted(&place).filter(|_| !self.pipeline.has_run(step));
            let reused = last.map(|(last, known)| self.reuse(last, known, &mut facts)).transpose()?.flatten();
            let outcome = reused.map_or_else(|| self.pipeline.run_for_partners(self.index, step), Ok)?;
            if outcome.is_clean() {
                let mut last = outcome.clone();
                let _share = room::FOR_SCANS.take(self.text().size()?);
                let packed = lz4_flex::block::compress_prepend_size(&self.text().read()?);
                last.outputs.insert(LAST_SLICE.into(), engine.artifact(&packed)?);
                engine.keep_noted(&place, &last, &facts);
            }
            Ok(outcome)
        })
    }

    fn command(&self) -> &Command {
        &self.pipeline.plan.commands[self.index]
    }

    fn text(&self) -> &Artifact {
        &self.step.inputs[self.slice].1
    }

    /// cicc's other input.
    fn module_id(&self) -> Result<String> {
        let others = self.step.inputs.iter().enumerate().filter(|(place, _)| *place != self.slice);
        others.map(|(_, (_, input))| Ok(String::from_utf8(input.read()?)?)).collect()
    }

    /// The id comes from a file's first external symbol, and goes into the names of its private ones.
    fn is_free_of(&self, last: &Outcome, module_id: &str) -> Result<bool> {
        let id = module_id.trim().trim_start_matches('_');
        let as_numbers = id.bytes().map(|byte| byte.to_string()).collect::<Vec<_>>().join(", ");
        let texts = last.outputs.values().map(Artifact::read).collect::<std::io::Result<Vec<_>>>()?;
        let holds = |part: &str| texts.iter().any(|text| memchr::memmem::find(text, part.as_bytes()).is_some());
        // Line information spells names in pieces.
        Ok(!self.command().has(LINE_INFORMATION) && !holds(id) && !holds(&as_numbers))
    }

    /// The last outputs, if they are right for this slice too. What it learns of the slice goes into `facts`.
    fn reuse(&self, mut last: Outcome, mut known: Facts, facts: &mut Facts) -> Result<Option<Outcome>> {
        let Some(packed) = last.outputs.remove(LAST_SLICE) else { return Ok(None) };
        if known.module_id != facts.module_id {
            known.unoptimised = None;
            if known.module_id.len() != facts.module_id.len() || !self.is_free_of(&last, &known.module_id)? {
                return Ok(None);
            }
        }
        let Some(edit) = self.compare(known.shape, &packed, facts)? else { return Ok(None) };
        let spare_reason = match &edit.spare_changes {
            Some(None) => Some("only code that cannot reach the device moved or went"),
            Some(Some(changed)) if self.accepts(changed, &last)? => {
                Some("only functions that cannot reach the device changed")
            }
            _ => None,
        };
        let reason = match spare_reason {
            Some(_) => {
                facts.unoptimised = known.unoptimised;
                spare_reason
            }
            None if edit.keeps_device_side && self.asking_pays() => {
                self.ask_cicc(&edit, &mut last, known.unoptimised, &packed, facts)?
            }
            None => None,
        };
        Ok(reason.map(|reason| {
            let text = format!("device code reused, because {reason}");
            self.pipeline.engine.saved(Saving::Reused, &self.step.subject, &text);
            last
        }))
    }

    fn compare(&self, known: Option<Shape>, packed: &Artifact, facts: &mut Facts) -> Result<Option<Edit>> {
        let Some(libraries) = &self.pipeline.libraries else { return Ok(None) };
        self.pipeline.scan(&self.step.subject, self.text().size()?, || {
            let (classifier, positions) = (libraries.classifier(), self.command().has(LINE_INFORMATION));
            let options = self.pipeline.slicer_options(&classifier);
            let before = match known {
                Some(shape) => Some(shape),
                None => Outline::of(&unpack(packed)?, &options, positions).as_mut().map(Shape::of),
            };
            let text = self.text().read()?;
            let Some((before, mut outline)) = before.zip(Outline::of(&text, &options, positions)) else {
                return Ok(None);
            };
            let now = facts.shape.insert(Shape::of(&mut outline));
            let (is_outline_equal, keeps_stub) =
                (now.outline == before.outline, now.kernel_places == before.kernel_places);
            let changes = (is_outline_equal && keeps_stub).then(|| outline.changes_since(&before.spare));
            Ok(Some(Edit {
                spare_changes: changes,
                needs_only_a_stub: is_outline_equal && !keeps_stub,
                keeps_device_side: now.device_side == before.device_side,
            }))
        })
    }

    /// Says why the last PTX stands, if cicc's unoptimised code shows that it does, and gives `last` the new stub.
    fn ask_cicc(
        &self,
        edit: &Edit,
        last: &mut Outcome,
        known: Option<Digest>,
        packed: &Artifact,
        facts: &mut Facts,
    ) -> Result<Option<&'static str>> {
        let last_stub = self.stub_text(last)?;
        let Some(now) = self.unoptimised(self.text().clone(), &last_stub)? else { return Ok(None) };
        facts.unoptimised = self.code_digest(&now);
        last.outputs.extend(self.stub(&now).map(|(name, stub)| (name.clone(), stub.clone())));
        if edit.needs_only_a_stub {
            return Ok(Some("its kernels only moved"));
        }
        let before = match known {
            None => {
                let last_text = self.pipeline.engine.artifact(&unpack(packed)?)?;
                self.unoptimised(last_text, &last_stub)?.and_then(|it| self.code_digest(&it))
            }
            known => known,
        };
        Ok((before.is_some() && before == facts.unoptimised).then_some("cicc makes the same unoptimised code of it"))
    }

    /// Whether cicc makes the same unoptimised code of two texts, and the stub that `outcome` has.
    pub fn makes_the_same_code_of(&self, [one, other]: [Artifact; 2], outcome: &Outcome) -> Result<bool> {
        let stub = self.stub_text(outcome)?;
        let code = |text| anyhow::Ok(self.unoptimised(text, &stub)?.and_then(|it| self.code_digest(&it)));
        let of_one = code(one)?;
        Ok(of_one.is_some() && of_one == code(other)?)
    }

    fn stub_text(&self, outcome: &Outcome) -> Result<Vec<u8>> {
        Ok(self.stub(outcome).map(|(_, stub)| stub.read()).transpose()?.unwrap_or_default())
    }

    fn stub<'o>(&self, outcome: &'o Outcome) -> Option<(&'o String, &'o Artifact)> {
        outcome.outputs.get_key_value(self.command().file("--stub_file_name")?)
    }

    fn code_digest(&self, outcome: &Outcome) -> Option<Digest> {
        Some(self.pipeline.ptx_of(self.index, outcome)?.digest)
    }

    fn with_text(&self, text: Artifact) -> Step {
        let mut step = self.step.clone();
        step.inputs[self.slice].1 = text;
        step
    }

    /// Whether cicc has nothing to say about the changed functions, and finds no new kernel in them.
    fn accepts(&self, changed: &Changes, last: &Outcome) -> Result<bool> {
        let engine = self.pipeline.engine;
        let mut step = Step { kind: "check edit", ..self.with_text(engine.artifact(&changed.text)?) };
        step.args.retain(|arg| arg != STOP_AT_WARNINGS);
        step.args.insert(0, NOT_DEFINED.into());
        let outcome = engine.execute(&step)?;
        let read_ptx = |outcome| self.pipeline.ptx_of(self.index, outcome).map(Artifact::read).transpose();
        let (Some(ptx), Some(last_ptx)) = (read_ptx(&outcome)?, read_ptx(last)?) else { return Ok(false) };
        let is_old = |line: &&[u8]| memchr::memmem::find(&last_ptx, line).is_some();
        let mut kernels =
            ptx.split(|&byte| byte == b'\n').filter(|line| memchr::memmem::find(line, b".entry ").is_some());
        let only_lacks_callers = |line: &str| {
            let name =
                line.split_once(NOT_REFERENCED).and_then(|(_, rest)| rest.split(['"', '(']).next()?.rsplit(':').next());
            name.is_some_and(|name| changed.still_called.contains(name.as_bytes()))
        };
        let is_harmless =
            |line: &str| !line.contains("warning") || only_lacks_callers(line) || line.contains("-diag-suppress");
        Ok(kernels.all(|line| is_old(&line)) && outcome.messages().lines().all(is_harmless))
    }

    fn asking_pays(&self) -> bool {
        let time = |kind| self.pipeline.engine.last_cost(kind, &self.step.subject).map(|cost| cost.time);
        time(self.step.kind).is_some_and(|full| {
            full > WORTH_ASKING_ABOVE && time("compare code").is_none_or(|asking| asking * 4 < full * 3)
        })
    }

    /// The unoptimised code for a text, if cicc accepts that in silence and its stub is the last but for its places.
    fn unoptimised(&self, text: Artifact, last_stub: &[u8]) -> Result<Option<Outcome>> {
        let mut step = Step { kind: "compare code", ..self.with_text(text) };
        step.args.extend(strings(ASKING_FLAGS));
        let outcome = self.pipeline.engine.execute(&step)?;
        let stub = self.stub_text(&outcome)?;
        let code = |stub: &[u8]| {
            let lines = stub.split(|&byte| byte == b'\n').filter(|line| !is_marker(line));
            lines.flatten().copied().filter(|&byte| byte != b' ').collect::<Vec<_>>()
        };
        Ok((outcome.is_clean() && code(&stub) == code(last_stub)).then_some(outcome))
    }
}

fn unpack(packed: &Artifact) -> Result<Vec<u8>> {
    Ok(lz4_flex::block::decompress_size_prepended(&packed.read()?)?)
}

fn is_marker(line: &[u8]) -> bool {
    line.starts_with(b"# ") || line.starts_with(b"#line ")
}
