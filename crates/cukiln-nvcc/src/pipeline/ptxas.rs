//! Runs ptxas. Where its output records the sources' times, an edit that leaves the PTX alone only updates those.

use anyhow::Result;
use cukiln_engine::{Outcome, Saving};

use super::Pipeline;
use crate::source_stamps::{Stamp, restamp, stamps_for, with_stamps};

/// Under these ptxas names a section after a hash of the PTX, so that must be exactly cicc's.
const HASHING_FLAGS: [&str; 2] = ["--compile-only", "-c"];

impl Pipeline<'_> {
    pub(super) fn ptxas(&self, index: usize) -> Result<Outcome> {
        let mut step = self.step(index);
        let [(_, input)] = &step.inputs[..] else { return self.run_anywhere(&step) };
        let ptx = input.read()?;
        let stamps = stamps_for(self.plan, &ptx);
        if stamps.is_empty() {
            drop(ptx);
            return self.run_anywhere(&step);
        }
        self.stamps.lock().unwrap().extend(stamps.iter().cloned());
        let place = self.engine.key_of(&step)?.text("with any stamps");
        if let Some(outcome) = self
            .engine
            .find_noted::<Vec<_>>(&place)
            .map(|(last, old)| self.with_new_stamps(last, &old, &stamps))
            .transpose()?
            .flatten()
        {
            self.engine.saved(
                Saving::Reused,
                &step.subject,
                "machine code reused, with its sources' times brought up to date",
            );
            return Ok(outcome);
        }
        let hashes_ptx = step.args.iter().any(|arg| HASHING_FLAGS.contains(&arg.as_str()));
        let outcome = match with_stamps(self.plan, &ptx, &stamps).filter(|_| !hashes_ptx) {
            Some(stamped) => {
                step.inputs[0].1 = self.engine.artifact(&stamped)?;
                self.run_anywhere(&step)?
            }
            None => {
                if self.engine.has_remote() {
                    self.engine.note(&step.subject, "ptxas stays here, because it looks up the times of the sources");
                }
                self.engine.execute(&step)?
            }
        };
        if outcome.succeeded() && stamps == stamps_for(self.plan, &ptx) {
            self.engine.keep_noted(&place, &outcome, &stamps);
        }
        Ok(outcome)
    }

    fn with_new_stamps(&self, mut last: Outcome, old: &[Stamp], stamps: &[Stamp]) -> Result<Option<Outcome>> {
        for cubin in last.outputs.values_mut().filter(|_| old != stamps) {
            let Some(bytes) = restamp(self.plan, cubin.read()?, old, stamps) else { return Ok(None) };
            *cubin = self.engine.artifact(&bytes)?;
        }
        Ok(Some(last))
    }
}
