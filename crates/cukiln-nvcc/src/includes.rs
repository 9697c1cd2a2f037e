//! Records what a compile's headers depend on: their contents, and every place where another file could shadow one.
//!
//! No compiler reports where it looked in vain, so the names are read from the files themselves and looked up again.

use std::path::{Path, PathBuf};

use cukiln_engine::Observer;
use memchr::{memmem, memrchr};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::arch_tests::without_comments;
use crate::host::flag_values;
use crate::libraries::normalise;

const CLOCK_MACROS: [&str; 3] = ["__DATE__", "__TIME__", "__TIMESTAMP__"];
/// These read a file that no compiler reports.
const EMBEDDING_DIRECTIVES: [&str; 3] = [".incbin", ".include \\\"", "#embed"];

/// Which of the user's files a compile read, and which includes which. Paths are relative and normalised.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct IncludeGraph {
    pub files: Vec<PathBuf>,
    pub includes: Vec<Include>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Include {
    pub from: PathBuf,
    pub line: usize,
    pub to: PathBuf,
    /// Outside any `#if` and any comment, so the preprocessor certainly acted on it.
    pub certain: bool,
}

#[derive(Default)]
pub struct SearchPath {
    quote_dirs: Vec<PathBuf>,
    dirs: Vec<PathBuf>,
    /// Names given to `-include`.
    forced: Vec<String>,

    defines_read_the_clock: bool,
}

impl SearchPath {
    pub fn new(args: &[String], compiler_dirs: &[PathBuf]) -> Self {
        let values = |flag: &'static str| flag_values(args, flag);
        let user_dirs = values("-I").chain(values("-isystem")).map(PathBuf::from);
        Self {
            quote_dirs: values("-iquote").map(PathBuf::from).collect(),
            dirs: user_dirs
                .chain(compiler_dirs.iter().cloned())
                .chain(values("-idirafter").map(PathBuf::from))
                .collect(),
            forced: values("-include").map(str::to_owned).collect(),
            defines_read_the_clock: values("-D")
                .any(|define| define.split_once('=').is_some_and(|(_, value)| is_untrackable(value.as_bytes()))),
        }
    }

    /// Observes `files` and their lookups, and returns the graph of those with relative paths.
    pub fn observe(&self, files: &[PathBuf], observer: &mut Observer) -> IncludeGraph {
        if self.defines_read_the_clock {
            observer.never_reuse();
        }
        let mut lookup = Lookup { search: self, observer, angled: FxHashMap::default() };
        let mut graph = IncludeGraph::default();
        let mut explained = FxHashSet::default();
        let read: FxHashSet<_> = files.iter().map(|file| normalise(file)).collect();
        for name in &self.forced {
            explained.extend(lookup.find(Some(Path::new("")), name));
        }
        for file in files {
            let text = lookup.observer.read(file);
            if is_untrackable(&text) {
                lookup.observer.never_reuse();
            }
            for directive in directives(&text) {
                let own = file.parent().filter(|_| directive.quoted);
                let beside = own.filter(|own| !directive.skips && lookup.observer.exists(own, directive.name));
                let beside = beside.map(|own| normalise(&own.join(directive.name))).filter(|it| read.contains(it));
                let found = beside.or_else(|| lookup.find(own, directive.name));
                let Some(to) = found.filter(|found| read.contains(found) && directive.includes) else { continue };
                if file.is_relative() && to.is_relative() {
                    let line = memchr::memchr_iter(b'\n', &text[..directive.offset]).count() + 1;
                    let certain = is_certain(&text[..directive.offset]);
                    graph.includes.push(Include { from: normalise(file), line, to: to.clone(), certain });
                }
                explained.insert(to);
            }
        }
        // A name that a macro built is in no file's text. It is what follows some directory in the path that it led to.
        let includers: FxHashSet<_> =
            files.iter().filter(|file| file.is_relative()).filter_map(|it| it.parent()).collect();
        for file in files.iter().skip(1).filter(|file| !explained.contains(&normalise(file))) {
            let directories = self.quote_dirs.iter().chain(&self.dirs);
            let names = directories.filter_map(|it| Some(normalise(file).strip_prefix(normalise(it)).ok()?.to_owned()));
            for name in names.filter_map(|name| name.into_string().ok()) {
                includers.iter().for_each(|includer| drop(lookup.find(Some(includer), &name)));
                lookup.find(Some(Path::new("")), &name);
            }
        }
        graph.files = files.iter().filter(|file| file.is_relative()).map(|file| normalise(file)).collect();
        graph
    }
}

struct Lookup<'a, 'e> {
    search: &'a SearchPath,
    observer: &'a mut Observer<'e>,
    angled: FxHashMap<String, Option<PathBuf>>,
}

impl Lookup<'_, '_> {
    /// Looks in every directory, not only up to the first hit: `#include_next`, and the compiler's reordering of
    /// system directories, can both reach further.
    fn find(&mut self, quoted_from: Option<&Path>, name: &str) -> Option<PathBuf> {
        let mut first_hit = |directories: &mut dyn Iterator<Item = &Path>| {
            let hits: Vec<_> = directories.filter(|directory| self.observer.exists(directory, name)).collect();
            hits.first().map(|directory| normalise(&directory.join(name)))
        };
        let quote_dirs = self.search.quote_dirs.iter().map(PathBuf::as_path);
        let quoted = quoted_from.and_then(|own| first_hit(&mut [own].into_iter().chain(quote_dirs)));
        if !self.angled.contains_key(name) {
            self.angled.insert(name.to_owned(), first_hit(&mut self.search.dirs.iter().map(PathBuf::as_path)));
        }
        quoted.or_else(|| self.angled[name].clone())
    }
}

struct Directive<'t> {
    offset: usize,
    name: &'t str,
    quoted: bool,
    /// `#include_next`.
    skips: bool,
    /// False for `__has_include`, which only looks.
    includes: bool,
}

fn directives(text: &[u8]) -> impl Iterator<Item = Directive<'_>> {
    memmem::find_iter(text, b"include").filter_map(|offset| {
        let includes = text[..offset].trim_ascii_end().ends_with(b"#");
        let rest = &text[offset + "include".len()..];
        let skips = rest.starts_with(b"_next");
        let rest = rest.trim_prefix(b"_next").trim_ascii_start();
        let rest = if includes { rest } else { rest.strip_prefix(b"(")?.trim_ascii_start() };
        let (&open, rest) = rest.split_first().filter(|(open, _)| matches!(open, b'"' | b'<'))?;
        let length = memchr::memchr2(if open == b'"' { b'"' } else { b'>' }, b'\n', rest)?;
        Some(Directive { offset, name: str::from_utf8(&rest[..length]).ok()?, quoted: open == b'"', skips, includes })
    })
}

fn line_before(text: &[u8]) -> &[u8] {
    &text[memrchr(b'\n', text).map_or(0, |newline| newline + 1)..]
}

/// Whether text makes the output depend on the clock, or on a file that cannot be tracked.
fn is_untrackable(text: &[u8]) -> bool {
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
