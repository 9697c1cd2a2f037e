//! Runs steps as cores and memory allow, and delivers their outputs.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cukiln_disk::{Found, Signature, Stamp, journal};
use rustc_hash::FxHashMap;

use crate::children::Children;
use crate::files::Files;
use crate::memo::Memo;
use crate::memory::{Need, Reservation};
use crate::remote::Attached;
use crate::slots::Slots;
use crate::truncation::{self, Completeness};
use crate::{Artifact, Cancelled, Chain, Cost, Digest, Jobs, Outcome, Step, Store};

/// What a step is taken to need until it has run once.
const USUAL_PEAK_BYTES: u64 = 128 << 20;
const TASKS_WITH_A_SERVER: usize = 64;
const MEMORY_POLL: Duration = Duration::from_millis(20);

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
        /// The longest chains of steps that end just before it, and with it.
        chains: [Chain; 2],
    },
    /// No stored result will do, so the step is about to run.
    Missed {
        kind: &'a str,
        subject: &'a str,
        why: &'a str,
    },
    Reused {
        kind: &'a str,
        subject: &'a str,
    },
    /// A shortcut made a step unnecessary.
    Saved {
        how: Saving,
        subject: &'a str,
        text: &'a str,
    },
    /// Why a shortcut was off, or something else that made the build slower.
    Note {
        subject: &'a str,
        text: &'a str,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Saving {
    /// By another step of this build.
    Shared,
    /// By an earlier build.
    Reused,
}

pub trait Listener: Send + Sync {
    fn hear(&self, event: Event);

    /// Something that the user should know, though the build goes on.
    fn warn(&self, text: &str) {
        eprintln!("cukiln: warning: {text}");
    }
}

pub struct Engine {
    /// First, so that its uploads end before the store is released.
    pub(crate) attached: OnceLock<Attached>,
    pub(crate) store: Store,
    pub(crate) files: Files,
    pub(crate) memo: Memo,
    slots: Slots,
    children: Children,
    pub(crate) listener: Arc<dyn Listener>,
    /// One lock for each key in use, so that equal work is done once.
    pub(crate) in_flight: Mutex<FxHashMap<Digest, Arc<Mutex<()>>>>,
}

impl Engine {
    pub fn new(store: Store, jobs: Jobs, listener: Arc<dyn Listener>) -> io::Result<Self> {
        let (attached, memo, children, in_flight) = Default::default();
        Ok(Self { attached, store, files: Files::new(), memo, slots: Slots::new(jobs)?, children, listener, in_flight })
    }

    pub fn cores(&self) -> usize {
        self.slots.count
    }

    pub fn idle_cores(&self) -> usize {
        self.slots.idle()
    }

    /// How many tasks to have under way. A task is not always using a core, and most may be waiting for a server.
    pub fn width(&self) -> usize {
        (2 * self.cores() - 1).max(if self.has_remote() { TASKS_WITH_A_SERVER } else { 0 })
    }

    /// Spares each step a wait for the clock's next tick. A result that reads a file written later may not be stored.
    pub fn expect_no_new_inputs(&self) {
        self.files.inputs_written_by.get_or_init(Stamp::exact);
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn saved(&self, how: Saving, subject: &str, text: &str) {
        self.listener.hear(Event::Saved { how, subject, text });
    }

    pub fn note(&self, subject: &str, text: &str) {
        self.listener.hear(Event::Note { subject, text });
    }

    /// Kills the running steps, and makes every later one fail with [`Cancelled`].
    pub fn cancel(&self) {
        self.children.cancel();
        self.attached.get().into_iter().for_each(|attached| attached.remote.cancel());
    }

    pub fn check_cancelled(&self) -> Result<(), Cancelled> {
        self.children.check()
    }

    pub fn digest(&self, path: &Path) -> io::Result<Digest> {
        Ok(self.files.digest(&self.store, path)?.0)
    }

    /// As [`Self::digest`], for a file that this process does not write, and may ask about thousands of times.
    pub fn tool_digest(&self, path: &Path) -> io::Result<Digest> {
        self.files.digest_in_snapshot(path).map_or_else(|| self.digest(path), Ok)
    }

    /// Of the program that this is.
    pub fn own_digest(&self) -> io::Result<Digest> {
        self.tool_digest(Path::new("/proc/self/exe"))
    }

    /// Runs a step when a core and its memory are free, without looking in the store.
    pub fn execute(&self, step: &Step) -> Result<Outcome> {
        let outcome = self.execute_unchecked(step)?;
        let sizes = |outcome: &Outcome| outcome.outputs.values().map(Artifact::size).collect::<io::Result<Vec<_>>>();
        let is_whole = match step.hides_failed_writes.then(|| truncation::of_outputs(&outcome)).transpose()? {
            None | Some(Completeness::Whole) => true,
            Some(Completeness::Doubtful) => sizes(&self.execute_unchecked(step)?)? == sizes(&outcome)?,
            Some(Completeness::CutShort) => false,
        };
        ensure!(
            is_whole,
            "{} wrote only part of its output for {}: is the cache's disk full?",
            step.kind,
            step.subject
        );
        Ok(outcome)
    }

    fn execute_unchecked(&self, step: &Step) -> Result<Outcome> {
        let expected = self.last_cost(step.kind, &step.subject);
        let own = expected.map_or(0, |cost| cost.time.as_millis() as u32);
        let priority = (u32::MAX / 2).saturating_sub(step.delay).saturating_add(step.priority).saturating_add(own);
        let outcome =
            self.execute_with(step, priority, Need::Bytes(expected.map_or(USUAL_PEAK_BYTES, |cost| cost.peak_bytes)))?;
        if !outcome.was_killed() {
            return Ok(outcome);
        }
        self.note(
            &step.subject,
            &format!("{} ran again alone, because it was killed, perhaps for lack of memory", step.kind),
        );
        self.execute_with(step, u32::MAX, Need::Everything)
    }

    fn execute_with(&self, step: &Step, priority: u32, need: Need) -> Result<Outcome> {
        let memory = Reservation::new(&self.store.memory_lock(), need);
        let slot = loop {
            let slot = self.slots.acquire(priority);
            if memory.try_take() {
                break slot;
            }
            // A lighter step can use the core meanwhile.
            drop(slot);
            self.check_cancelled()?;
            std::thread::sleep(MEMORY_POLL);
        };
        let ((outcome, peak_bytes), time) =
            self.timed(slot, step.kind, &step.subject, || step.execute(&self.store, &self.children))?;
        if outcome.succeeded() {
            self.record_cost(step.kind, &step.subject, Cost { time, peak_bytes });
        }
        Ok(outcome)
    }

    /// Does work in this process when a core is free. The work must not ask for another core.
    pub fn work<T>(&self, kind: &str, subject: &str, priority: u32, work: impl FnOnce() -> Result<T>) -> Result<T> {
        Ok(self.timed(self.slots.acquire(priority), kind, subject, work)?.0)
    }

    pub(crate) fn timed<T>(
        &self,
        _core: impl Sized,
        kind: &str,
        subject: &str,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<(T, Duration)> {
        self.check_cancelled()?;
        journal::abandon();
        self.listener.hear(Event::Started { kind, subject });
        let started = Instant::now();
        let result = work();
        let took = started.elapsed();
        let chains = [Chain::current(), Chain::current().extended(took)];
        chains[1].enter();
        self.listener.hear(Event::Finished { kind, subject, took, chains });
        Ok((result?, took))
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
        let is_right = |metadata: std::fs::Metadata| {
            journal::record(path, || Found::Present(Signature::of(&metadata)));
            (metadata.permissions().mode() & 0o100 != 0) == artifact.executable
                && self.files.digest_given(&self.store, path, &metadata).is_ok_and(|(it, _)| it == artifact.digest)
        };
        if path.metadata().is_ok_and(is_right) {
            return Ok(());
        }
        journal::abandon();
        fs_err::create_dir_all(path.parent().unwrap_or(Path::new(".")))?;
        self.write(artifact, path)?;
        self.files.drop_snapshot();
        self.files.expect_later(path.to_owned());
        Ok(())
    }
}
