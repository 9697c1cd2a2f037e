//! Digests of files, which are read only when their signatures change.

use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock, RwLock};

use cukiln_disk::{Found, Signature, Stamp, journal};
use rustc_hash::FxHashMap;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::memo::Table;
use crate::{Digest, Key, Store};

/// A larger file costs more to hash than its remembered digest costs to look up.
const REMEMBER_ABOVE_BYTES: u64 = 512 << 10;
/// The same, for a file that is also to be searched.
const REMEMBER_FACTS_ABOVE_BYTES: u64 = 24 << 10;

pub struct Files {
    pub working_directory: PathBuf,
    /// No snapshot is older than this.
    pub opened: Stamp,
    /// Absent if this process may still write files that its steps read.
    pub inputs_written_by: OnceLock<Stamp>,
    pub digests: Table<Signature, Digest>,
    /// Files that the next build will ask about.
    expected: Mutex<Vec<PathBuf>>,
    /// Of paths inside the working directory, and of those outside it.
    snapshots: [RwLock<FxHashMap<OsString, Found>>; 2],
    writes: AtomicUsize,
    /// For lists of checks on paths outside, whether they pass.
    pub verdicts: RwLock<FxHashMap<Digest, bool>>,
}

impl Files {
    pub fn new() -> Self {
        let (inputs_written_by, digests, expected, snapshots, writes, verdicts) = Default::default();
        let (working_directory, opened) = (std::env::current_dir().unwrap_or_default(), Stamp::now());
        Self { working_directory, opened, inputs_written_by, digests, expected, snapshots, writes, verdicts }
    }

    pub fn is_outside(&self, path: &Path) -> bool {
        let bytes = path.as_os_str().as_encoded_bytes();
        bytes.starts_with(b"/") && !bytes.starts_with(self.working_directory.as_os_str().as_encoded_bytes())
    }

    /// What was at `path` when this process first asked. Thousands of compiles share the same headers.
    pub fn snapshot(&self, path: &OsStr) -> Found {
        // A header is looked for as `./a.h`, and read as `a.h`.
        let plain = path.as_bytes().strip_prefix(b"./").filter(|rest| !rest.is_empty() && !rest.starts_with(b"/"));
        let path = plain.map_or(path, OsStr::from_bytes);
        let snapshots = &self.snapshots[usize::from(self.is_outside(Path::new(path)))];
        if let Some(&found) = snapshots.read().unwrap().get(path) {
            return found;
        }
        let writes = self.writes.load(SeqCst);
        let found = Found::at(Path::new(path));
        journal::record(Path::new(path), || found);
        let mut snapshots = snapshots.write().unwrap();
        // What was found before a write must not outlive `drop_snapshot`.
        if writes == self.writes.load(SeqCst) { *snapshots.entry(path.to_owned()).or_insert(found) } else { found }
    }

    /// To be called when this process has written a file, which builds do only inside their directory.
    pub fn drop_snapshot(&self) {
        self.writes.fetch_add(1, SeqCst);
        self.snapshots[0].write().unwrap().clear();
    }

    pub fn digest_in_snapshot(&self, path: &Path) -> Option<Digest> {
        let Found::Present(signature) = self.snapshot(path.as_os_str()) else { return None };
        self.known_digest(&signature)
    }

    fn known_digest(&self, signature: &Signature) -> Option<Digest> {
        self.digests.get(signature, |digest| *digest)
    }

    /// The digest of the file as it is now, and its signature after it was read.
    pub fn digest(&self, store: &Store, path: &Path) -> io::Result<(Digest, Signature)> {
        let metadata = fs_err::metadata(path);
        journal::record(path, || {
            metadata.as_ref().map_or_else(|_| Found::at(path), |it| Found::Present(Signature::of(it)))
        });
        self.digest_given(store, path, &metadata?)
    }

    pub fn digest_given(&self, store: &Store, path: &Path, metadata: &Metadata) -> io::Result<(Digest, Signature)> {
        let before = Signature::of(metadata);
        if let Some(digest) = self.known_digest(&before) {
            return Ok((digest, before));
        }
        let now = Stamp::now();
        let key =
            (metadata.len() > REMEMBER_ABOVE_BYTES).then(|| Key::new("digest").text(format!("{before:?}")).finish());
        let remembered = key.and_then(|key| store.read(&key));
        let digest = remembered.map_or_else(|| hash_file(path), Ok)?;
        let after = Signature::of(&fs_err::metadata(path)?);
        if after == before && before.settled_before(now) {
            self.digests.insert(before, digest);
            if let (Some(key), None) = (key, remembered) {
                store.write(&key, &digest);
            }
        }
        Ok((digest, after))
    }

    /// As [`Self::digest`], and also what `study` makes of the contents. `topic` must tell it from any other study.
    ///
    /// It tells the journal nothing, since a build that runs a step keeps none.
    pub fn study<T: Serialize + DeserializeOwned>(
        &self,
        store: &Store,
        path: &Path,
        topic: &Key,
        study: impl FnOnce(&[u8]) -> T,
    ) -> io::Result<(T, (Digest, Signature))> {
        let (now, mut file) = (Stamp::now(), std::fs::File::open(path)?);
        let metadata = file.metadata()?;
        let before = Signature::of(&metadata);
        let key =
            (metadata.len() > REMEMBER_FACTS_ABOVE_BYTES).then(|| topic.clone().text(format!("{before:?}")).finish());
        if let Some((facts, digest)) = key.and_then(|key| store.read(&key)) {
            self.digests.insert(before, digest);
            return Ok((facts, (digest, before)));
        }
        let mut contents = Vec::new();
        file.read_to_end(&mut contents)?;
        let after = Signature::of(&file.metadata()?);
        let (facts, digest) = (study(&contents), self.known_digest(&after).unwrap_or_else(|| blake3::hash(&contents)));
        // Otherwise it may have been written while it was read.
        if after == before && before.settled_before(now) {
            self.digests.insert(before, digest);
            key.inspect(|key| store.write(key, &(&facts, digest)));
        }
        Ok((facts, (digest, after)))
    }

    pub fn is_sound_blob(&self, store: &Store, path: &Path, digest: &Digest) -> bool {
        path.metadata().is_ok_and(|metadata| {
            let is_sound = self.digest_given(store, path, &metadata).is_ok_and(|(found, _)| found == *digest);
            crate::store::mark_used(path, &metadata);
            is_sound
        })
    }

    pub fn expect_later(&self, path: PathBuf) {
        self.expected.lock().unwrap().push(path);
    }

    pub fn digest_expected(&self, store: &Store) {
        // Large files are not worth reading twice for a build that may never come.
        let is_small = |path: &&PathBuf| path.metadata().is_ok_and(|it| it.len() <= REMEMBER_ABOVE_BYTES);
        std::mem::take(&mut *self.expected.lock().unwrap())
            .iter()
            .filter(is_small)
            .for_each(|path| drop(self.digest(store, path)));
    }
}

pub fn hash_file(path: &Path) -> io::Result<Digest> {
    Ok(blake3::Hasher::new().update_reader(fs_err::File::open(path)?)?.finalize())
}
