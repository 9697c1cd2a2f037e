//! Observations in a form that means the same on every machine: no signature, and no directory of `PATH`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Directory, Observations, Observer};
use crate::{Digest, Engine, Key};

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Questions {
    files: Vec<PathBuf>,
    names: Vec<(PathBuf, Vec<String>)>,
    working_directory: bool,
    path: PathUse,
}

/// How a computation depended on `PATH`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct PathUse {
    programs: BTreeSet<String>,
    is_whole: bool,
}

pub(crate) struct Answers {
    files: BTreeMap<PathBuf, Digest>,
    names: BTreeMap<PathBuf, BTreeMap<String, bool>>,
    working_directory: Option<PathBuf>,
    path: PathUse,
    found_on_path: Digest,
}

impl Questions {
    /// `None` if this machine lacks one of the files.
    pub fn ask(&self, engine: &Engine) -> Option<Answers> {
        let files = self.files.iter().map(|path| Some((path.clone(), engine.tool_digest(path).ok()?)));
        let names = self.names.iter().map(|(directory, names)| {
            let exists = |name: &String| engine.files.snapshot(directory.join(name).as_os_str()).exists();
            (directory.clone(), names.iter().map(|name| (name.clone(), exists(name))).collect())
        });
        Some(Answers {
            files: files.collect::<Option<_>>()?,
            names: names.collect(),
            working_directory: self.working_directory.then(|| engine.files.working_directory.clone()),
            path: self.path.clone(),
            found_on_path: self.path.look_up(engine),
        })
    }
}

impl Answers {
    /// Where the result of the computation that `key` names is, given these answers.
    pub fn key(&self, key: &Digest) -> Digest {
        let mut key = Key::new("answers").digest(key).digest(&self.found_on_path).list(&self.working_directory);
        key = self.files.iter().fold(key.list(self.files.keys()), |key, (_, digest)| key.digest(digest));
        for (directory, names) in &self.names {
            let held: Vec<u8> = names.values().map(|&held| held.into()).collect();
            key = key.text(directory).list(names.keys()).bytes(&held);
        }
        key.finish()
    }

    pub fn questions(self) -> Questions {
        Questions {
            files: self.files.into_keys().collect(),
            names: self.names.into_iter().map(|(directory, names)| (directory, names.into_keys().collect())).collect(),
            working_directory: self.working_directory.is_some(),
            path: self.path,
        }
    }
}

impl PathUse {
    /// Every program of each name counts, since one such as ccache stands in front of another.
    fn look_up(&self, engine: &Engine) -> Digest {
        let mut key = Key::new("PATH").list(self.is_whole.then(search_path).into_iter().flatten());
        for name in &self.programs {
            let places = search_path().into_iter().map(|directory| directory.join(name));
            let places = places.filter(|place| engine.files.snapshot(place.as_os_str()).exists());
            let mut found: Vec<_> = places.filter_map(|place| place.canonicalize().ok()).collect();
            found.dedup();
            let digests = found.iter().filter_map(|program| engine.tool_digest(program).ok());
            key = digests.fold(key.text(name).list(&found), |key, digest| key.digest(&digest));
        }
        key.finish()
    }
}

fn search_path() -> Vec<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect()
}

impl Observer<'_> {
    /// Records a search of `PATH`, which must also be a local part of the key.
    pub fn program(&mut self, name: &str) {
        self.path.programs.insert(name.to_owned());
    }

    /// A script ran, which may have looked for any program.
    pub fn any_program(&mut self) {
        self.path.is_whole = true;
    }

    /// On this machine, it is enough that no directory on `PATH` gains or loses the programs.
    pub(super) fn watch_path(&mut self) {
        for name in std::mem::take(&mut self.path.programs) {
            for directory in search_path() {
                self.exists(&directory, &name);
            }
        }
    }

    /// `None` if the result must not be reused, or holds times that no other checkout has.
    pub(crate) fn answers(&self) -> Option<Answers> {
        let Observations { files, times, directories, working_directory } = &self.observations;
        let names = directories.iter().filter(|(_, directory)| !directory.holds.is_empty());
        let mut paths = files.iter().map(|(path, ..)| &**path).chain(directories.keys().map(Path::new));
        (self.repeatable && times.is_empty() && paths.all(|path| path.to_str().is_some())).then(|| Answers {
            files: files.iter().map(|(path, _, digest)| (path.clone(), *digest)).collect(),
            names: names.map(|(path, directory)| (path.into(), directory.holds.clone())).collect(),
            working_directory: working_directory.clone(),
            path: self.path.clone(),
            found_on_path: self.path.look_up(self.engine),
        })
    }

    /// Takes the answers for its own observations, so that the local store can keep another machine's result.
    pub(crate) fn adopt(&mut self, answers: Answers) {
        let directory = |(path, holds): (PathBuf, _)| {
            let directory = Directory { exists: path.is_dir(), signature: None, holds };
            (path.into(), directory)
        };
        let mut observations = Observations {
            files: answers.files.into_iter().map(|(path, digest)| (path, None, digest)).collect(),
            directories: answers.names.into_iter().map(directory).collect(),
            working_directory: answers.working_directory,
            times: BTreeMap::new(),
        };
        self.repeatable &= observations.check(self.engine).is_ok();
        (self.observations, self.path) = (observations, answers.path);
    }
}
