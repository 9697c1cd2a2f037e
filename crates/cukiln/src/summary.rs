//! The lines that close a build: what ran, what was spared, and why a shortcut was off.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const NOTES_SHOWN: usize = 6;

#[derive(Default)]
pub struct Summary {
    pub ran: BTreeMap<String, usize>,
    pub reused: usize,
    pub shared: usize,
    /// Each with its subjects.
    pub notes: BTreeMap<String, BTreeSet<String>>,
}

impl Summary {
    pub fn counts(&self, elapsed: Duration) -> String {
        let kinds: Vec<_> = self.ran.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        let ran = if kinds.is_empty() { "no step".to_owned() } else { kinds.join(", ") };
        let shared = Some(self.shared).filter(|&count| count > 0).map(|count| format!("; shared {count}"));
        format!("in {:.2} s: ran {ran}; reused {}{}", elapsed.as_secs_f64(), self.reused, shared.unwrap_or_default())
    }

    /// The notes that concern the most files, a line each.
    pub fn notes(&self) -> String {
        let mut notes: Vec<_> = self.notes.iter().collect();
        notes.sort_by_key(|(_, subjects)| std::cmp::Reverse(subjects.len()));
        let line = |(text, subjects): &(&String, &BTreeSet<String>)| {
            let others = Some(subjects.len() - 1).filter(|&count| count > 0).map(|count| format!(" and {count} more"));
            format!("note: {}{}: {text}\n", subjects.first().map_or("", String::as_str), others.unwrap_or_default())
        };
        let rest =
            (notes.len() > NOTES_SHOWN).then(|| format!("note: --explain shows {} more\n", notes.len() - NOTES_SHOWN));
        notes.iter().take(NOTES_SHOWN).map(line).chain(rest).collect()
    }
}
