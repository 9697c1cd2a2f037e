//! Inputs that are known only after a step has run: the files it read, and the places where it looked.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::files::{Signature, Stamp};
use crate::{Digest, Engine};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Observations {
    files: Vec<(PathBuf, Signature, Digest)>,
    directories: BTreeMap<OsString, Directory>,
    working_directory: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct Directory {
    #[serde(skip)]
    exists: bool,
    /// While this holds, no name in the directory has come or gone.
    signature: Option<Signature>,
    holds: BTreeMap<String, bool>,
}

impl Observations {
    pub fn still_hold(&self, engine: &Engine) -> bool {
        let file_holds = |(path, signature, digest): &(PathBuf, Signature, Digest)| {
            engine.files.snapshot(path) == Some(*signature) || engine.digest(path).is_ok_and(|now| now == *digest)
        };
        let directory_holds = |(path, directory): (&OsString, &Directory)| {
            let path = Path::new(path);
            (directory.signature.is_some() && engine.files.snapshot(path) == directory.signature)
                || directory.holds.iter().all(|(name, &held)| engine.files.snapshot(&path.join(name)).is_some() == held)
        };
        self.working_directory.as_ref().is_none_or(|then| std::env::current_dir().is_ok_and(|now| now == *then))
            && self.files.iter().all(file_holds)
            && self.directories.iter().all(directory_holds)
    }
}

/// Records what a computation depended on. Anything that changed while it ran keeps its result out of the store.
pub struct Observer<'e> {
    engine: &'e Engine,
    started: Stamp,
    observations: Observations,
    repeatable: bool,
}

impl<'e> Observer<'e> {
    pub(crate) fn start(engine: &'e Engine) -> Self {
        Self { engine, started: Stamp::next_tick(), observations: Observations::default(), repeatable: true }
    }

    pub(crate) fn finish(mut self) -> Option<Observations> {
        self.observations.directories.retain(|_, directory| !directory.holds.is_empty());
        self.repeatable.then_some(self.observations)
    }

    /// The result depends on something that cannot be recorded, such as the time.
    pub fn never_reuse(&mut self) {
        self.repeatable = false;
    }

    pub fn working_directory(&mut self) {
        self.observations.working_directory = std::env::current_dir().ok();
        self.repeatable &= self.observations.working_directory.is_some();
    }

    pub fn file(&mut self, path: &Path) {
        match self.engine.files.digest(&self.engine.store, path) {
            Ok((digest, signature)) if signature.settled_before(self.started) => {
                self.observations.files.push((path.to_owned(), signature, digest));
            }
            _ => self.repeatable = false,
        }
    }

    /// Records whether `name`, which may have several components, exists under `directory`.
    pub fn exists(&mut self, directory: &Path, name: &str) -> bool {
        let directory = if directory.as_os_str().is_empty() { Path::new(".") } else { directory };
        if let Some(relative) = name.strip_prefix('/') {
            return self.exists(Path::new("/"), relative);
        }
        if let Some(&held) = self.directory(directory).holds.get(name) {
            return held;
        }
        // Outside the project, one missing directory stands for every name below it. Inside, builds make directories.
        if directory.is_absolute()
            && !self.is_directory(directory)
            && let (Some(parent), Some(own_name)) =
                (directory.parent(), directory.file_name().and_then(|it| it.to_str()))
        {
            self.repeatable &= !self.exists(parent, own_name) || !directory.is_dir();
            return false;
        }
        if let Some((first, rest)) = name.split_once('/') {
            let inner = directory.join(first);
            if directory.is_absolute() || self.is_directory(&inner) {
                return self.exists(&inner, rest.trim_start_matches('/'));
            }
        }
        let entry = directory.join(name);
        let metadata = std::fs::symlink_metadata(&entry).ok();
        // A file that appeared during the step may or may not have been seen by it.
        self.repeatable &=
            metadata.as_ref().is_none_or(|it| it.is_dir() || Signature::of(it).settled_before(self.started));
        let dangles = metadata.as_ref().is_some_and(|it| it.is_symlink() && !entry.exists());
        let held = metadata.is_some() && !dangles;
        let record = self.directory(directory);
        record.signature.take_if(|_| dangles);
        record.holds.insert(name.to_owned(), held);
        held
    }

    fn is_directory(&mut self, path: &Path) -> bool {
        self.directory(path).exists
    }

    fn directory(&mut self, path: &Path) -> &mut Directory {
        let directories = &mut self.observations.directories;
        if !directories.contains_key(path.as_os_str()) {
            let signature = std::fs::metadata(path).ok().filter(|it| it.is_dir()).map(|it| Signature::of(&it));
            let (exists, signature) = (signature.is_some(), signature.filter(|it| it.settled_before(self.started)));
            directories.insert(path.into(), Directory { exists, signature, holds: BTreeMap::new() });
        }
        directories.get_mut(path.as_os_str()).expect("it was just added")
    }
}
