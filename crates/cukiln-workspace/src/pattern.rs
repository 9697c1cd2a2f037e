//! Target patterns, as typed on the command line.

use anyhow::Result;
use indexmap::IndexMap;

use crate::glob::{build_file_in, walk};
use crate::{Label, PackageId, Problem, Workspace, read_text};

#[derive(Clone, Debug)]
pub struct Match {
    pub label: Label,
    /// It was named, not found by a wildcard. So it is an error if it cannot be built here.
    pub explicit: bool,
}

impl Workspace {
    /// Expands patterns that were typed in `directory`, a path from the root. One that starts with `-` takes away.
    pub fn expand(&self, patterns: &[String], directory: &str) -> Result<Vec<Match>> {
        let mut matches = IndexMap::new();
        for pattern in patterns {
            match pattern.strip_prefix('-') {
                Some(pattern) => self.expand_one(pattern, directory)?.iter().for_each(|it| {
                    matches.shift_remove(&it.label);
                }),
                None => self.expand_one(pattern, directory)?.into_iter().for_each(|it| {
                    *matches.entry(it.label).or_insert(false) |= it.explicit;
                }),
            }
        }
        Ok(matches.into_iter().map(|(label, explicit)| Match { label, explicit }).collect())
    }

    fn expand_one(&self, pattern: &str, directory: &str) -> Result<Vec<Match>> {
        let (path, name) = pattern.split_once(':').map_or((pattern, None), |(path, name)| (path, Some(name)));
        let parts =
            [directory, path.trim_start_matches("./").trim_end_matches('/')].into_iter().filter(|it| !it.is_empty());
        let path = match path.starts_with("//") || path.starts_with('@') {
            true if path.ends_with("//") => path.to_owned(),
            true => path.trim_end_matches('/').to_owned(),
            false => format!("//{}", parts.collect::<Vec<_>>().join("/")),
        };
        let parse = |text: String| Label::parse(&text, &PackageId::default());
        let packages = match (path.strip_suffix("/..."), name) {
            (Some(top), None | Some("all" | "*" | "all-targets")) => {
                self.packages_under(&parse(format!("{}:all", if top == "/" { "//" } else { top }))?.package)?
            }
            (None, Some("all" | "*" | "all-targets")) => vec![parse(format!("{path}:all"))?.package],
            (_, Some(name)) => return Ok(vec![Match { label: parse(format!("{path}:{name}"))?, explicit: true }]),
            (None, None) => {
                // A relative word that names no package is a target of the current one.
                let label = parse(path)?;
                let is_local = !pattern.contains("//")
                    && !pattern.starts_with('@')
                    && build_file_in(&self.root().join(&label.package.path)).is_none();
                let label = if is_local { Label::parse(pattern, &PackageId::main(directory))? } else { label };
                return Ok(vec![Match { label, explicit: true }]);
            }
        };
        let mut matches = Vec::new();
        for id in packages {
            let package = self.loader.package(&id)?;
            let automatic = package.rules.values().filter(|rule| rule.texts("tags").all(|tag| tag != "manual"));
            matches.extend(automatic.map(|rule| Match { label: rule.label.clone(), explicit: false }));
        }
        Ok(matches)
    }

    fn packages_under(&self, top: &PackageId) -> Result<Vec<PackageId>> {
        let ignore_file = self.root().join(".bazelignore");
        let ignored =
            ignore_file.is_file().then(|| read_text(&ignore_file, ".bazelignore")).transpose()?.unwrap_or_default();
        let ignored: Vec<_> = ignored.lines().map(|line| line.trim().trim_end_matches('/')).chain([".git"]).collect();
        let mut directories = vec![top.path.clone()];
        if top.repository.is_empty() && self.root().join(&top.path).is_dir() {
            walk(self.root(), &top.path, &mut |path, is_directory| {
                let enters = is_directory && !ignored.contains(&path);
                directories.extend(enters.then(|| path.to_owned()));
                enters
            })?;
        }
        directories.retain(|path| top.repository.is_empty() && build_file_in(&self.root().join(path)).is_some());
        directories.sort();
        if directories.is_empty() {
            return Err(Problem::new(format!("there is no package under `{top}`")).into());
        }
        Ok(directories.iter().map(|path| PackageId::main(path)).collect())
    }
}
