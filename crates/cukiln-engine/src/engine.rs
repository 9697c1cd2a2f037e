//! Runs steps, or finds their results in the store.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::children::Children;
use crate::files::Files;
use crate::observe::Observations;
use crate::slots::Slots;
use crate::{Artifact, Cancelled, Digest, Jobs, Key, Observer, Outcome, Step, Store};

/// How many sets of discovered inputs one key remembers, so that switching branches and back still hits.
const RECORDS_PER_KEY: usize = 8;

#[derive(Clone, Copy)]
pub enum Event<'a> {
    Started {
        kind: &'a str,
        subject: &'a str,
    },
    Finished {
        kind: &'a str,
        subject: &'a str,
        took: Duration,
    },
    Reused {
        kind: &'a str,
        subject: &'a str,
    },
    /// Why a shortcut was or was not taken.
    Note {
        subject: &'a str,
        text: &'a str,
    },
}

pub trait Listener: Send + Sync {
    fn hear(&self, event: Event);
}

pub struct Engine {
    pub(crate) store: Store,
    pub(crate) files: Files,
    slots: Slots,
    children: Children,
    listener: Arc<dyn Listener>,
    /// One lock for each key in use, so that equal work is done once.
    in_flight: Mutex<FxHashMap<Digest, Arc<Mutex<()>>>>,
}

#[derive(Serialize, Deserialize)]
struct Record {
    observations: Observations,
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    outputs: Vec<(String, Digest, bool)>,
}

impl Engine {
    pub fn new(store: Store, jobs: Jobs, listener: Arc<dyn Listener>) -> io::Result<Self> {
        let (files, children, in_flight) = Default::default();
        Ok(Self { store, files, slots: Slots::new(jobs)?, children, listener, in_flight })
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn note(&self, subject: &str, text: &str) {
        self.listener.hear(Event::Note { subject, text });
    }

    /// Kills the running steps, and makes every later one fail with [`Cancelled`].
    pub fn cancel(&self) {
        self.children.cancel();
    }

    pub fn check_cancelled(&self) -> Result<(), Cancelled> {
        self.children.check()
    }

    pub fn digest(&self, path: &Path) -> io::Result<Digest> {
        Ok(self.files.digest(&self.store, path)?.0)
    }

    /// Runs a step whose inputs are all declared, unless its result is stored.
    pub fn run(&self, step: &Step) -> Result<Outcome> {
        self.cached(&self.key_of(step)?, step.kind, &step.subject, |_| self.execute(step))
    }

    pub fn key_of(&self, step: &Step) -> Result<Key> {
        let mut key = Key::new("step").text(&step.program).list(&step.args).list(&step.outputs);
        key = key.list(step.env.iter().flat_map(|(name, value)| [name, value]));
        key = key.list(step.inputs.iter().map(|(name, _)| name));
        key = step.inputs.iter().fold(key, |key, (_, input)| key.digest(&input.digest));
        for tool in [&step.program].into_iter().chain(&step.tools) {
            key = key.digest(&self.digest(tool)?);
        }
        Ok(key)
    }

    /// Runs a step when a core is free, without looking in the store.
    pub fn execute(&self, step: &Step) -> Result<Outcome> {
        self.work(step.kind, &step.subject, step.priority, || step.execute(&self.store, &self.children))
    }

    /// Does work in this process when a core is free. The work must not ask for another core.
    pub fn work<T>(&self, kind: &str, subject: &str, priority: u32, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _slot = self.slots.acquire(priority);
        self.check_cancelled()?;
        self.listener.hear(Event::Started { kind, subject });
        let started = Instant::now();
        let result = work();
        self.listener.hear(Event::Finished { kind, subject, took: started.elapsed() });
        result
    }

    /// Gives the stored outcome for `key` whose observations still hold, or else computes one and stores it.
    pub fn cached(
        &self,
        key: &Key,
        kind: &str,
        subject: &str,
        compute: impl FnOnce(&mut Observer) -> Result<Outcome>,
    ) -> Result<Outcome> {
        let key = key.finish();
        let lock = self.in_flight.lock().unwrap().entry(key).or_default().clone();
        let _only_user = lock.lock().unwrap();
        let entry = self.store.read_entry(&key).unwrap_or_default();
        let mut records: Vec<&[u8]> = postcard::from_bytes(&entry).unwrap_or_default();
        if let Some(outcome) = records.iter().find_map(|record| self.revive(record)) {
            self.listener.hear(Event::Reused { kind, subject });
            return Ok(outcome);
        }
        let mut observer = Observer::start(self);
        let outcome = compute(&mut observer)?;
        if outcome.succeeded()
            && let Some(record) = observer.finish().and_then(|observations| encode(observations, &outcome))
        {
            outcome.outputs.values().try_for_each(|output| self.store.add_blob(output))?;
            records.truncate(RECORDS_PER_KEY - 1);
            self.store.write_entry(&key, &postcard::to_stdvec(&[&[&record[..]], &records[..]].concat())?)?;
        }
        Ok(outcome)
    }

    fn revive(&self, record: &[u8]) -> Option<Outcome> {
        let Record { observations, stdout, stderr, outputs } = postcard::from_bytes(record).ok()?;
        observations.still_hold(self).then_some(())?;
        let outputs = outputs.into_iter().map(|(name, digest, executable)| {
            let path = self.store.blob_path(&digest);
            crate::store::mark_used(&path);
            (self.digest(&path).ok()? == digest)
                .then_some((name, Artifact { digest, executable, path, _scratch: None }))
        });
        Some(Outcome { stdout, stderr, outputs: outputs.collect::<Option<_>>()?, ..Outcome::default() })
    }

    pub fn artifact(&self, contents: &[u8]) -> io::Result<Artifact> {
        let scratch = self.store.scratch()?;
        let path = scratch.path().join("contents");
        fs_err::write(&path, contents)?;
        Ok(Artifact { digest: blake3::hash(contents), executable: false, path, _scratch: Some(Arc::new(scratch)) })
    }

    /// Copies an artifact to `path` in one rename. It is a copy, so that changing an output cannot damage the store.
    pub fn write(&self, artifact: &Artifact, path: &Path) -> io::Result<()> {
        let mode = std::fs::Permissions::from_mode(if artifact.executable { 0o777 } else { 0o666 });
        let directory = path.parent().unwrap_or(Path::new("."));
        let mut file = tempfile::Builder::new().prefix(".cukiln-").permissions(mode).tempfile_in(directory)?;
        io::copy(fs_err::File::open(artifact.path())?.file_mut(), file.as_file_mut())?;
        fs_err::rename(file.into_temp_path(), path)
    }

    /// As [`Self::write`], but makes the directory, and leaves a file that is already right untouched.
    pub fn publish(&self, artifact: &Artifact, path: &Path) -> io::Result<()> {
        let is_executable = |metadata: std::fs::Metadata| metadata.permissions().mode() & 0o100 != 0;
        if self.digest(path).ok() == Some(artifact.digest) && path.metadata().map(is_executable)? == artifact.executable
        {
            return Ok(());
        }
        fs_err::create_dir_all(path.parent().unwrap_or(Path::new(".")))?;
        self.write(artifact, path)?;
        self.files.drop_snapshot();
        Ok(())
    }
}

/// Fails only for a path that is not UTF-8, whose result then stays out of the store.
fn encode(observations: Observations, outcome: &Outcome) -> Option<Vec<u8>> {
    let outputs = outcome.outputs.iter().map(|(name, it)| (name.clone(), it.digest, it.executable)).collect();
    let record = Record { observations, stdout: outcome.stdout.clone(), stderr: outcome.stderr.clone(), outputs };
    postcard::to_stdvec(&record).ok()
}
