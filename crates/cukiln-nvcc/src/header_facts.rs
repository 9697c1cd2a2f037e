//! What the text of a source or header says about the other things that a compile of it depends on.

use std::path::Path;

use cukiln_engine::Observer;
use memchr::{memmem, memrchr};
use serde::{Deserialize, Serialize};

use crate::arch_tests::without_comments;

const CLOCK_MACROS: [&str; 3] = ["__DATE__", "__TIME__", "__TIMESTAMP__"];
/// These read a file that no compiler reports.
const EMBEDDING_DIRECTIVES: [&str; 3] = [".incbin", ".include \\\"", "#embed"];

#[derive(Default, Serialize, Deserialize)]
pub struct HeaderFacts {
    pub is_untrackable: bool,
    pub directives: Vec<Directive>,
}

#[derive(Serialize, Deserialize)]
pub struct Directive {
    pub name: String,
    pub quoted: bool,
    /// `#include_next`.
    pub skips: bool,
    /// False for `__has_include`, which only looks.
    pub includes: bool,
    /// In a file with a relative path: the line, and whether it is outside any `#if` and any comment.
    pub place: Option<(usize, bool)>,
}

impl HeaderFacts {
    /// Observes the file too.
    pub fn of(file: &Path, observer: &mut Observer) -> Self {
        let topic = if file.is_relative() { "header facts, with places" } else { "header facts" };
        let study = |text: &[u8]| Self {
            is_untrackable: is_untrackable(text),
            directives: directives(text, file.is_relative()).collect(),
        };
        observer.study(file, topic, study).unwrap_or_default()
    }
}

fn directives(text: &[u8], with_places: bool) -> impl Iterator<Item = Directive> {
    memmem::find_iter(text, b"include").filter_map(move |offset| {
        let includes = text[..offset].trim_ascii_end().ends_with(b"#");
        let rest = &text[offset + "include".len()..];
        let skips = rest.starts_with(b"_next");
        let rest = rest.trim_prefix(b"_next").trim_ascii_start();
        let rest = if includes { rest } else { rest.strip_prefix(b"(")?.trim_ascii_start() };
        let (&open, rest) = rest.split_first().filter(|(open, _)| matches!(open, b'"' | b'<'))?;
        let length = memchr::memchr2(if open == b'"' { b'"' } else { b'>' }, b'\n', rest)?;
        let (name, before) = (str::from_utf8(&rest[..length]).ok()?.to_owned(), &text[..offset]);
        let place = with_places.then(|| (memchr::memchr_iter(b'\n', before).count() + 1, is_certain(before)));
        Some(Directive { name, quoted: open == b'"', skips, includes, place })
    })
}

fn line_before(text: &[u8]) -> &[u8] {
    &text[memrchr(b'\n', text).map_or(0, |newline| newline + 1)..]
}

/// Whether text makes the output depend on the clock, or on a file that cannot be tracked.
pub fn is_untrackable(text: &[u8]) -> bool {
    let has_any =
        |text: &[u8], words: [&str; 3]| words.iter().any(|word| memmem::find(text, word.as_bytes()).is_some());
    // A comment that mentions the clock must not switch caching off.
    has_any(text, EMBEDDING_DIRECTIVES)
        || (has_any(text, CLOCK_MACROS) && without_comments(text).is_none_or(|code| has_any(&code, CLOCK_MACROS)))
}

/// Whether a directive after `before` is outside comments and conditions, an include guard aside.
fn is_certain(before: &[u8]) -> bool {
    let in_comment = memmem::rfind(before, b"/*") > memmem::rfind(before, b"*/");
    let lines = before.split(|&byte| byte == b'\n').filter_map(|line| line.trim_ascii().strip_prefix(b"#"));
    let lines: Vec<_> = lines.map(<[u8]>::trim_ascii).collect();
    let has_guard =
        matches!(lines[..], [first, second, ..] if first.starts_with(b"ifndef") && second.starts_with(b"define"));
    let count = |word: &[u8]| lines.iter().filter(|line| line.starts_with(word)).count();
    let starts_line = line_before(before).trim_ascii().ends_with(b"#") && line_before(before).trim_ascii().len() == 1;
    starts_line && !in_comment && count(b"if") <= count(b"endif") + usize::from(has_guard)
}
