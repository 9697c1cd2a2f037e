//! The store on disk, which any number of processes share without locks: every file appears by a rename.
//!
//! Under `v1/`, `blobs/` holds outputs by digest, `entries/` holds results by key, each behind a checksum, and
//! `scratch/` holds the directories of running steps. Anything damaged or missing counts as a miss.

use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tempfile::TempDir;

use crate::{Artifact, Digest};

const FORMAT: &str = "v1";
/// How stale the last-use time of a file may get, which spares most hits a write.
const USE_RESOLUTION: Duration = Duration::from_secs(3600);
/// No step runs this long, so an older scratch directory was left by a killed process.
const ABANDONED_AFTER: Duration = Duration::from_secs(2 * 24 * 3600);

pub struct Store {
    root: PathBuf,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub files: u64,
    pub bytes: u64,
}

impl Store {
    pub fn open(directory: &Path) -> io::Result<Self> {
        let store = Self { root: std::path::absolute(directory)?.join(FORMAT) };
        if !store.scratch_root().is_dir() {
            fs_err::create_dir_all(directory)?;
            // Results hold the user's code, so other users are kept out.
            std::fs::DirBuilder::new().recursive(true).mode(0o700).create(store.scratch_root())?;
        }
        Ok(store)
    }

    fn scratch_root(&self) -> PathBuf {
        self.root.join("scratch")
    }

    /// A private directory on the store's file system.
    pub fn scratch(&self) -> io::Result<TempDir> {
        tempfile::Builder::new().prefix("step-").rand_bytes(12).tempdir_in(self.scratch_root())
    }

    fn path(&self, bucket: &str, digest: &Digest) -> PathBuf {
        let hex = digest.to_hex();
        self.root.join(bucket).join(&hex[..2]).join(&hex[2..])
    }

    pub(crate) fn blob_path(&self, digest: &Digest) -> PathBuf {
        self.path("blobs", digest)
    }

    /// Outputs are in scratch directories, so a second name is all that it takes. Replaces a damaged copy too.
    pub(crate) fn add_blob(&self, artifact: &Artifact) -> io::Result<()> {
        let destination = self.blob_path(&artifact.digest);
        if artifact.path == destination {
            return Ok(());
        }
        let temporary =
            tempfile::Builder::new().rand_bytes(12).make_in(self.scratch_root(), |name| artifact.link(name))?;
        place(&temporary.into_temp_path(), &destination)
    }

    pub(crate) fn read_entry(&self, key: &Digest) -> Option<Vec<u8>> {
        let path = self.path("entries", key);
        let mut bytes = std::fs::read(&path).ok()?;
        let checksum = bytes.split_off(bytes.len().checked_sub(blake3::OUT_LEN)?);
        mark_used(&path);
        (blake3::hash(&bytes) == *checksum).then_some(bytes)
    }

    pub(crate) fn write_entry(&self, key: &Digest, bytes: &[u8]) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(self.scratch_root())?;
        file.write_all(&[bytes, blake3::hash(bytes).as_bytes()].concat())?;
        place(&file.into_temp_path(), &self.path("entries", key))
    }

    pub fn usage(&self) -> io::Result<Usage> {
        let files = self.stored_files()?;
        Ok(Usage { files: files.len() as u64, bytes: files.iter().map(|file| file.bytes).sum() })
    }

    /// Removes the least recently used files until at most `limit` bytes are left, sparing those used within `spare`.
    pub fn shrink(&self, limit: u64, spare: Duration) -> io::Result<Usage> {
        let mut files = self.stored_files()?;
        files.sort_by_key(|file| file.used);
        let mut left: u64 = files.iter().map(|file| file.bytes).sum();
        let mut removed = Usage::default();
        for file in files {
            if left <= limit || age(file.used) < spare {
                break;
            }
            left -= file.bytes;
            if std::fs::remove_file(&file.path).is_ok() {
                removed = Usage { files: removed.files + 1, bytes: removed.bytes + file.bytes };
            }
        }
        for entry in fs_err::read_dir(self.scratch_root())?.flatten() {
            if entry.metadata().and_then(|it| it.modified()).is_ok_and(|time| age(time) > ABANDONED_AFTER) {
                // Another process may be sweeping too.
                let _ = std::fs::remove_dir_all(entry.path()).or_else(|_| std::fs::remove_file(entry.path()));
            }
        }
        Ok(removed)
    }

    /// Shrinks the store at most once an hour, and never by a file that a running build may hold.
    pub fn keep_within(&self, limit: u64) -> io::Result<()> {
        let stamp = self.root.join("last-shrunk");
        if std::fs::metadata(&stamp).and_then(|it| it.modified()).is_ok_and(|time| age(time) < USE_RESOLUTION) {
            return Ok(());
        }
        fs_err::write(&stamp, "The time of this file says when the size limit was last enforced.\n")?;
        self.shrink(limit, 3 * USE_RESOLUTION).map(drop)
    }

    fn stored_files(&self) -> io::Result<Vec<StoredFile>> {
        let mut files = Vec::new();
        for bucket in ["blobs", "entries"].map(|bucket| self.root.join(bucket)).into_iter().filter(|it| it.is_dir()) {
            for shard in fs_err::read_dir(bucket)? {
                for entry in fs_err::read_dir(shard?.path())?.flatten() {
                    if let Ok(metadata) = entry.metadata() {
                        files.push(StoredFile {
                            path: entry.path(),
                            bytes: metadata.len(),
                            used: metadata.modified()?,
                        });
                    }
                }
            }
        }
        Ok(files)
    }
}

struct StoredFile {
    path: PathBuf,
    bytes: u64,
    used: SystemTime,
}

fn age(time: SystemTime) -> Duration {
    time.elapsed().unwrap_or_default()
}

pub(crate) fn mark_used(path: &Path) {
    if std::fs::metadata(path).and_then(|it| it.modified()).is_ok_and(|time| age(time) > USE_RESOLUTION) {
        // A file that cannot be marked is merely evicted sooner.
        let _ = std::fs::File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
    }
}

fn place(temporary: &Path, destination: &Path) -> io::Result<()> {
    fs_err::create_dir_all(destination.parent().expect("stored files are in shards"))?;
    fs_err::rename(temporary, destination)
}
