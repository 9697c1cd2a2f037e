//! Records what a compile's headers depend on: their contents, and every place where another file could shadow one.
//!
//! No compiler reports where it looked in vain, so the names are read from the files themselves and looked up again.

use std::path::{Path, PathBuf};

use cukiln_engine::Observer;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::header_facts::{Directive, HeaderFacts, is_untrackable};
use crate::host::flag_values;
use crate::libraries::normalise;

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
            let facts = HeaderFacts::of(file, lookup.observer);
            if facts.is_untrackable {
                lookup.observer.never_reuse();
            }
            for Directive { name, quoted, skips, includes, place } in facts.directives {
                let own = file.parent().filter(|_| quoted);
                let beside = own.filter(|own| !skips && lookup.observer.exists(own, &name));
                let beside = beside.map(|own| normalise(&own.join(&name))).filter(|it| read.contains(it));
                let found = beside.or_else(|| lookup.find(own, &name));
                let Some(to) = found.filter(|found| read.contains(found) && includes) else { continue };
                if let Some((line, certain)) = place.filter(|_| to.is_relative()) {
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
