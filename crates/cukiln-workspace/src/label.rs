//! The names of targets.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::Problem;

/// The main repository's name is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PackageId {
    pub repository: String,
    pub path: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label {
    pub package: PackageId,
    pub name: String,
}

impl PackageId {
    pub fn main(path: &str) -> Self {
        Self { repository: String::new(), path: path.to_owned() }
    }

    pub fn label(&self, name: &str) -> Label {
        Label { package: self.clone(), name: name.to_owned() }
    }

    /// Its path from the main repository's root, as Bazel's execution root has it.
    pub fn directory(&self) -> PathBuf {
        match self.repository.as_str() {
            "" => PathBuf::from(&self.path),
            repository => ["external", repository, &self.path].iter().collect(),
        }
    }

    pub fn contains(&self, other: &Self) -> bool {
        self.repository == other.repository && Path::new(&other.path).starts_with(&self.path)
    }
}

impl Label {
    /// Reads a label that is written in the package `base`.
    pub fn parse(text: &str, base: &PackageId) -> Result<Self, Problem> {
        let invalid = |why: &str| Problem::new(format!("`{text}` is not a label: {why}"));
        let (repository, rest) = match text.strip_prefix('@').map(|rest| rest.trim_start_matches('@')) {
            Some(rest) => rest.split_at(rest.find("//").unwrap_or(rest.len())),
            None => (base.repository.as_str(), text),
        };
        let (path, name) = match rest.strip_prefix("//") {
            Some(rest) => rest.split_once(':').unwrap_or((rest, rest.rsplit('/').next().unwrap_or(rest))),
            None if text.starts_with('@') => ("", repository),
            None => (base.path.as_str(), rest.strip_prefix(':').unwrap_or(rest)),
        };
        let is_path = |path: &str| path.split('/').all(|part| !["", ".", ".."].contains(&part));
        if name.contains(':') {
            return Err(invalid("a package is written after `//`, and a name has no `:`"));
        }
        if text.contains('\\') || text.contains(char::is_control) {
            return Err(invalid("it has a backslash or a control character"));
        }
        if text.trim() != text {
            return Err(invalid("it starts or ends with a space"));
        }
        if !(is_path(name) || name == ".") || !(is_path(path) || path.is_empty()) {
            return Err(invalid("a part of it is empty, `.` or `..`"));
        }
        // `@local_cuda` is the older name of `@cuda`.
        let repository = if repository == "local_cuda" { "cuda" } else { repository };
        Ok(PackageId { repository: repository.to_owned(), path: path.to_owned() }.label(name))
    }

    /// The path of the file with this label, from its repository's root.
    pub fn path(&self) -> PathBuf {
        Path::new(&self.package.path).join(&self.name)
    }
}

impl fmt::Display for PackageId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}//{}", if self.repository.is_empty() { "" } else { "@" }, self.repository, self.path)
    }
}

impl fmt::Display for Label {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.package, self.name)
    }
}
