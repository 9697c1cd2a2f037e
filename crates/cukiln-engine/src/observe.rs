//! Inputs that are known only after a step has run: the files it read, and the places where it looked.

mod questions;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cukiln_disk::{Found, Signature, Stamp};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use self::questions::Questions;

use crate::summary::{Checks, Expected, Summary};
use crate::{Digest, Engine, Key};

/// Builds write into their own directories, so with few names to check it is better not to rely on the signature.
const NAMES_CHECKED_SINGLY: usize = 32;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Observations {
    /// While a signature holds, the file need not be read.
    files: Vec<(PathBuf, Option<Signature>, Digest)>,
    /// Files whose modification time, in seconds, is in the result. Each is among `files` too.
    times: BTreeMap<PathBuf, u64>,
    directories: IndexMap<OsString, Directory, FxBuildHasher>,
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
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.directories.is_empty() && self.working_directory.is_none()
    }

    /// Says what no longer holds, if anything, and otherwise brings the signatures up to date.
    pub fn check(&mut self, engine: &Engine) -> Result<(), String> {
        let files = &engine.files;
        let settled = |found: Found| match found {
            Found::Present(signature) => Some(signature).filter(|it| it.settled_before(files.opened)),
            _ => None,
        };
        if self.working_directory.as_ref().is_some_and(|then| *then != files.working_directory) {
            return Err("the working directory changed".into());
        }
        for (path, signature, digest) in &mut self.files {
            if signature.map(Found::Present) != Some(files.snapshot(path.as_os_str())) {
                match files.digest(&engine.store, path) {
                    Ok((now, read)) if now == *digest => *signature = settled(Found::Present(read)),
                    Ok(_) => return Err(format!("`{}` changed", path.display())),
                    Err(_) => return Err(format!("`{}` is gone", path.display())),
                }
            }
        }
        if let Some((path, _)) = self.times.iter().find(|(path, time)| modified(path) != **time) {
            return Err(format!("the time of `{}` changed, which line information records", path.display()));
        }
        for (path, directory) in &mut self.directories {
            let now = files.snapshot(path);
            if directory.signature.map(Found::Present) == Some(now) {
                continue;
            }
            directory.signature = settled(now);
            for (name, &held) in &directory.holds {
                let entry = Path::new(path).join(name);
                let found = files.snapshot(entry.as_os_str());
                if found.exists() != held {
                    return Err(format!("`{}` {}", entry.display(), if held { "is gone" } else { "appeared" }));
                }
                // A longer name can appear inside a directory that did not exist when it was observed.
                let is_deeper = name.split_once('/').is_some_and(|(first, _)| {
                    files.snapshot(Path::new(path).join(first).as_os_str()) != Found::Nothing
                });
                directory.signature.take_if(|_| is_deeper || found == Found::DanglingLink);
            }
        }
        Ok(())
    }

    pub fn summary(&self, engine: &Engine) -> Option<Summary> {
        let mut checks = Checks::new();
        for (path, signature, _) in &self.files {
            checks.push((path.to_str()?.to_owned(), Expected::Untouched((*signature)?)));
        }
        for (path, Directory { signature, holds, .. }) in &self.directories {
            let path = path.to_str()?;
            let has_many = holds.len() > NAMES_CHECKED_SINGLY || engine.files.is_outside(Path::new(path));
            match signature.filter(|_| has_many) {
                Some(signature) => checks.push((path.to_owned(), Expected::Untouched(signature))),
                None if !holds.values().any(|&held| held) && has_many && !Path::new(path).exists() => {
                    checks.push((path.to_owned(), Expected::Exists(false)))
                }
                None => {
                    checks.extend(holds.iter().map(|(name, &held)| (format!("{path}/{name}"), Expected::Exists(held))))
                }
            }
        }
        self.working_directory.is_none().then(|| Summary::new(engine, checks))
    }
}

/// Records what a computation depended on. Anything that changed while it ran keeps its result out of the store.
pub struct Observer<'e> {
    engine: &'e Engine,
    started: Stamp,
    observations: Observations,
    path: questions::PathUse,
    repeatable: bool,
}

impl<'e> Observer<'e> {
    pub(crate) fn start(engine: &'e Engine) -> Self {
        let (observations, path) = Default::default();
        let started = engine.files.inputs_written_by.get().copied().unwrap_or_else(Stamp::exact).next_tick();
        Self { engine, started, observations, path, repeatable: true }
    }

    pub(crate) fn finish(mut self) -> Option<Observations> {
        self.watch_path();
        self.observations.directories.retain(|_, directory| !directory.holds.is_empty());
        // The store holds only paths that are UTF-8.
        let is_storable = self.observations.files.iter().all(|(path, ..)| path.to_str().is_some());
        (self.repeatable && is_storable).then_some(self.observations)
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
        self.record(path, self.engine.files.digest(&self.engine.store, path).ok());
    }

    /// As [`Self::file`], and also gives what `study` makes of the contents, unless they cannot be read.
    ///
    /// That is remembered for a large file, so `topic` must cover everything else that it depends on.
    pub fn study<T: Serialize + DeserializeOwned>(
        &mut self,
        path: &Path,
        topic: &str,
        study: impl FnOnce(&[u8]) -> T,
    ) -> Option<T> {
        let Engine { files, store, .. } = self.engine;
        let key = self.engine.own_digest().map(|own| Key::new(topic).digest(&own));
        let (facts, found) = key.and_then(|key| files.study(store, path, &key, study)).ok().unzip();
        self.record(path, found);
        facts
    }

    fn record(&mut self, path: &Path, found: Option<(Digest, Signature)>) {
        match found {
            Some((digest, signature)) if signature.settled_before(self.started) => {
                self.observations.files.push((path.to_owned(), Some(signature), digest));
            }
            _ => self.repeatable = false,
        }
    }

    /// The result holds the file's modification time, which is 0 if it is missing.
    pub fn file_time(&mut self, path: &Path, time: u64) {
        if self.observations.times.insert(path.to_owned(), time).is_none() && time > 0 {
            self.file(path);
        }
        self.repeatable &= modified(path) == time;
    }

    /// Records whether `name`, which may have several components, exists under `directory`.
    pub fn exists(&mut self, directory: &Path, name: &str) -> bool {
        let directory = if directory.is_empty() { Path::new(".") } else { directory };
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
        // What follows a link can come and go with no change to the link's directory.
        let first = directory.join(name.split('/').next().unwrap_or(name));
        let leaves = if first == entry { dangles } else { first.is_symlink() };
        let held = metadata.is_some() && !dangles;
        let record = self.directory(directory);
        record.signature.take_if(|_| leaves);
        record.holds.insert(name.to_owned(), held);
        held
    }

    fn is_directory(&mut self, path: &Path) -> bool {
        self.directory(path).exists
    }

    fn directory(&mut self, path: &Path) -> &mut Directory {
        let directories = &mut self.observations.directories;
        let index = directories.get_index_of(path.as_os_str()).unwrap_or_else(|| {
            let signature = std::fs::metadata(path).ok().filter(|it| it.is_dir()).map(|it| Signature::of(&it));
            let (exists, signature) = (signature.is_some(), signature.filter(|it| it.settled_before(self.started)));
            directories.insert_full(path.into(), Directory { exists, signature, holds: BTreeMap::new() }).0
        });
        &mut directories[index]
    }
}

fn modified(path: &Path) -> u64 {
    path.metadata().map_or(0, |metadata| std::os::unix::fs::MetadataExt::mtime(&metadata).max(0) as u64)
}
