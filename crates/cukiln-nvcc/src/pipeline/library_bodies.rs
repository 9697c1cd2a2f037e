//! Finds what cicc would have said about the library bodies that slices lack, and about the code that they call.
//!
//! cudafe++ instantiates no function, so it cannot. One architecture keeps the bodies unless they can only have errors
//! that the host compiler finds too. If it or the host compiler objects, the others see their whole input.

use std::path::Path;

use anyhow::Result;
use cukiln_engine::Outcome;
use cukiln_slice::{LibraryBodies, Origin};
use rustc_hash::FxHashMap;

use super::Pipeline;
use super::warnings::NUMBERED_WARNING;
use crate::libraries::Libraries;
use crate::markers::FilesRead;
use crate::{Role, Unsupported};

/// Of an inline function. cicc says the same, wherever the use is.
const HOST_WARNING: &str = "used but never defined";

impl Pipeline<'_> {
    /// One that reads its whole input anyway, or else the one that the fewest others could share a slice with.
    fn checker(&self) -> Option<usize> {
        self.ciccs().min_by_key(|&index| {
            (self.reason_for_whole_input(&self.plan.commands[index]).is_none(), self.partners_of(index).count())
        })
    }

    /// Whether a preprocessing pass is the checker's, or that of a partner, whose slice should stay equal to it.
    pub(super) fn checks_library_bodies(&self, pass: usize) -> bool {
        let takes_a_slice = |&index: &usize| self.reason_for_whole_input(&self.plan.commands[index]).is_none();
        self.checker().filter(takes_a_slice).is_some_and(|checker| {
            let mut all = self.partners_of(checker).chain([checker]);
            all.any(|cicc| self.writers_for(&self.plan.commands[cicc]).any(|writer| writer == pass))
        })
    }

    pub(super) fn library_bodies_for(
        &self,
        pass: usize,
        libraries: &Libraries,
        files: &FilesRead,
    ) -> Result<LibraryBodies> {
        if !self.checks_library_bodies(pass) {
            return Ok(LibraryBodies::ForCode);
        }
        for file in files.keys().map(Path::new).filter(|file| libraries.origin_of(file) == Origin::User) {
            // The host compiler then sees other code than cicc does.
            if memchr::memmem::find(&fs_err::read(file)?, b"__CUDA_ARCH").is_some() {
                return Ok(LibraryBodies::Always);
            }
        }
        Ok(LibraryBodies::ForWarnings)
    }

    /// The outcomes that replace those of cicc's runs on slices, by command.
    pub(super) fn messages_that_slices_lost(&self) -> Result<FxHashMap<usize, Outcome>> {
        let checked = self.checker().and_then(|checker| self.outcome_of(checker));
        let compiled = self.plan.index_of(Role::HostCompile).and_then(|index| self.outcome_of(index));
        let is_suspect = checked.is_some_and(|it| !it.succeeded() || it.messages().contains(NUMBERED_WARNING))
            || compiled.is_some_and(|it| it.messages().contains(HOST_WARNING));
        let has_failed = |index| self.outcome_of(index).is_some_and(|it| !it.succeeded());
        let failure = (0..self.plan.commands.len()).find(|&index| has_failed(index));
        let mut corrections = FxHashMap::default();
        let reported = self.ciccs().take_while(|&index| failure.map_or(is_suspect, |failure| index < failure));
        for index in reported.filter(|&index| self.slice_for(index).is_some()) {
            // A slice's warnings have been compared with the whole input's already.
            let Some(quiet) = self.outcome_of(index).filter(|it| !it.messages().contains(NUMBERED_WARNING)) else {
                continue;
            };
            match self.whole_warnings(index)?.is_some_and(|messages| messages.is_empty()) {
                true if is_suspect => continue,
                true => break,
                false => self.note_unsliced("cicc has something to say about code that the C++ library calls"),
            }
            let whole = self.run_anywhere(&self.whole_step(index)?)?;
            let code = |it: &Outcome| Some(self.ptx_of(index, it)?.digest);
            let has_failed = !whole.succeeded();
            if !has_failed && code(&whole) != code(quiet) {
                return Err(Unsupported("cicc makes other code of the whole input than of its slice".into()).into());
            }
            corrections.insert(index, whole);
            if has_failed {
                break;
            }
        }
        Ok(corrections)
    }
}
