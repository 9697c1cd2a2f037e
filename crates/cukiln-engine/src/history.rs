//! What happened the last time that a step of the same kind and subject ran here: its key, its time and its memory.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::key::Outline;
use crate::{Digest, Engine, Key};

const TOPICS_NAMED: usize = 3;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Cost {
    pub time: Duration,
    pub peak_bytes: u64,
}

impl Engine {
    pub fn last_cost(&self, kind: &str, subject: &str) -> Option<Cost> {
        self.store.read(&self.history_key("cost", kind, subject))
    }

    pub(crate) fn record_cost(&self, kind: &str, subject: &str, cost: Cost) {
        self.store.write(&self.history_key("cost", kind, subject), &cost);
    }

    /// Says how `key` differs from the last one that was computed, and records it in that one's place.
    pub(crate) fn explain_key(&self, key: &Key, kind: &str, subject: &str) -> String {
        let (place, outline) = (self.history_key("key", kind, subject), key.outline());
        let earlier: Option<Outline> = self.store.read(&place);
        self.store.write(&place, &outline);
        let Some(earlier) = earlier else { return "it has not run here before".into() };
        match outline.changes_since(&earlier).as_slice() {
            [] => "its last run left no result that can be reused".into(),
            topics if topics.len() <= TOPICS_NAMED => format!("{} changed", topics.join(" and ")),
            topics => format!("{} and {} more changed", topics[..TOPICS_NAMED].join(", "), topics.len() - TOPICS_NAMED),
        }
    }

    pub(crate) fn history_key(&self, what: &str, kind: &str, subject: &str) -> Digest {
        Key::new("history").text(what).text(&self.files.working_directory).text(kind).text(subject).finish()
    }
}
