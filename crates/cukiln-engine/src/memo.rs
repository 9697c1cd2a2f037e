//! What a whole build remembers of the last one in its directory, in one entry: digests of files, and times of tasks.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::files::Signature;
use crate::{Digest, Engine};

/// Digests that a build did not ask for are kept for other targets' builds, until they outnumber the rest by this.
const SPARE_DIGESTS: usize = 20_000;

pub type TaskTimes = FxHashMap<String, Duration>;

impl Engine {
    /// Spares the reading of files that have not changed since [`Self::memorise`].
    pub fn recall(&self) {
        let digests: Vec<(Signature, Digest)> =
            self.store.read(&self.history_key("digests", "", "")).unwrap_or_default();
        self.files.recall(digests);
    }

    pub fn memorise(&self) {
        if let Some(digests) = self.files.digests_to_keep(&self.store, SPARE_DIGESTS) {
            self.store.write(&self.history_key("digests", "", ""), &digests);
        }
    }

    /// The longest chain of steps in each task, the last time that it ran any.
    pub fn task_times(&self) -> TaskTimes {
        self.store.read(&self.history_key("tasks", "", "")).unwrap_or_default()
    }

    pub fn record_task_times(&self, times: &TaskTimes) {
        self.store.write(&self.history_key("tasks", "", ""), times);
    }
}
