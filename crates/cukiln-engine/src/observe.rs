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

    pub(crate) fn finish(self) -> Option<Observations> {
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
        let mut path = if name.starts_with('/') {
            PathBuf::from("/")
        } else if directory.as_os_str().is_empty() {
            PathBuf::from(".")
        } else {
            directory.to_owned()
        };
        name.split('/').filter(|part| !part.is_empty()).all(|part| {
            let held = self.holds(&path, part);
            path.push(part);
            held
        })
    }

    fn holds(&mut self, path: &Path, name: &str) -> bool {
        let directories = &mut self.observations.directories;
        if let Some(&held) = directories.get(path.as_os_str()).and_then(|directory| directory.holds.get(name)) {
            return held;
        }
        let directory = directories.entry(path.into()).or_insert_with(|| {
            let signature = std::fs::metadata(path).ok().map(|metadata| Signature::of(&metadata));
            Directory { signature: signature.filter(|it| it.settled_before(self.started)), holds: BTreeMap::new() }
        });
        let entry = path.join(name);
        let held = std::fs::symlink_metadata(&entry).is_ok_and(|metadata| {
            // A file that appeared during the step may or may not have been seen by it.
            self.repeatable &= metadata.is_dir() || Signature::of(&metadata).settled_before(self.started);
            let dangles = metadata.is_symlink() && !entry.exists();
            if dangles {
                directory.signature = None;
            }
            !dangles
        });
        directory.holds.insert(name.to_owned(), held);
        held
    }
}
