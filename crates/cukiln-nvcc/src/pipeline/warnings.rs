//! Accepts cicc's work on a slice only if the whole input would draw the same messages.

use anyhow::Result;
use cukiln_engine::{Outcome, Status, Step};

use super::reuse::SlicedRun;
use super::{Pipeline, first_error, once};
use crate::Role;

/// With it, a slice that draws a warning fails before the optimiser has spent time on it.
pub(super) const STOP_AT_WARNINGS: &str = "--promote_warnings";
pub(super) const NUMBERED_WARNING: &str = "warning #";
/// A promoted warning has its number before the colon.
const TRUE_ERROR: &str = "): error: ";

impl Pipeline<'_> {
    /// `None` if cicc must see its whole input after all.
    pub(super) fn run_on_slice(&self, index: usize) -> Result<Option<Outcome>> {
        // Each partner asks, and the store keeps no run that failed.
        once(&self.sliced_runs[index], || self.run_and_confirm(index))
    }

    fn run_and_confirm(&self, index: usize) -> Result<Option<Outcome>> {
        let Some((step, slice)) = self.sliced_step(index) else { return Ok(None) };
        let run = |step: &Step| SlicedRun { pipeline: self, index, step, slice }.outcome();
        let mut last = self.outcome_of_cudafe().cloned().unwrap_or_default();
        if last.is_clean() {
            // A server keeps no failure, and one on a worker is run again here.
            let stop = Vec::from_iter((!self.engine.has_remote()).then(|| STOP_AT_WARNINGS.into()));
            last = run(&Step { args: [stop, step.args.clone()].concat(), ..step.clone() })?;
            if says_only(&last, Some(String::new())) {
                return Ok(Some(last));
            }
        }
        if let Some(first) = self.witness(&last)? {
            last = run(&step)?;
            if says_only(&last, self.whole_warnings(first)?) {
                return Ok(Some(last));
            }
            // A few numbered warnings come after the front end too, and some depend on the architecture.
            let own = last.succeeded().then(|| self.front_end_messages(step)).transpose()?.flatten();
            if own.is_some() && (own == self.whole_warnings(first)? || own == self.whole_warnings(index)?) {
                return Ok(Some(last));
            }
        }
        self.note_unconfirmed(&last);
        Ok(None)
    }

    /// Whether it is known already that [`Self::run_on_slice`] would be of no use.
    pub(super) fn has_unconfirmable_warning(&self) -> bool {
        let warned = self.outcome_of_cudafe().filter(|it| !it.is_clean() && !self.is_worth_confirming(it));
        warned.inspect(|outcome| self.note_unconfirmed(outcome)).is_some()
    }

    fn outcome_of_cudafe(&self) -> Option<&Outcome> {
        self.outcome_of(self.plan.index_of(Role::Cudafe)?)
    }

    fn note_unconfirmed(&self, outcome: &Outcome) {
        let what = if outcome.messages().contains(TRUE_ERROR) { first_error(outcome) } else { "a warning".into() };
        self.note_unsliced(&format!("only the whole input can confirm {what}"));
    }

    /// For one architecture, two more runs of the front end would cost more than the slice saves.
    fn is_worth_confirming(&self, so_far: &Outcome) -> bool {
        self.plan.with_role(Role::Cicc).count() > 1 && !so_far.messages().contains(TRUE_ERROR)
    }

    /// The first architecture's cicc, if its slice draws the warnings of its whole input. So the others' likely do.
    fn witness(&self, so_far: &Outcome) -> Result<Option<usize>> {
        let first = self.plan.index_of(Role::Cicc).filter(|_| self.is_worth_confirming(so_far));
        let Some((first, (sliced, _))) = first.and_then(|first| Some((first, self.sliced_step(first)?))) else {
            return Ok(None);
        };
        let of_slice = self.front_end_messages(sliced)?;
        Ok((of_slice.is_some() && of_slice == self.whole_warnings(first)?).then_some(first))
    }

    pub(super) fn whole_warnings(&self, index: usize) -> Result<Option<String>> {
        once(&self.whole_warnings[index], || self.front_end_messages(self.whole_step(index)?))
    }

    /// `None` if the front end could not finish.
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
}

/// The later stages' warnings come from code that is the same, and most have no number.
fn says_only(outcome: &Outcome, front_end: Option<String>) -> bool {
    let is_all =
        |start: String| outcome.messages().strip_prefix(&start).is_some_and(|rest| !rest.contains(NUMBERED_WARNING));
    outcome.succeeded() && front_end.is_some_and(is_all)
}
