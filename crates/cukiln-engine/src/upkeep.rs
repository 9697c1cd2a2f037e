//! Keeps the store within its size limit, least recently used first, without taking anything from a running build.

use std::cmp::Reverse;
use std::fs::TryLockError;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::Store;
use crate::store::{USE_RESOLUTION, age};

/// The store is measured, and cut back by this share of its limit, each time that as much has been added.
const SLACK_DIVISOR: u64 = 10;
/// A build that is running has used nothing older than this, unless it runs for hours.
const IN_USE_FOR: Duration = USE_RESOLUTION.saturating_mul(6);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub files: u64,
    pub bytes: u64,
}

struct StoredFile {
    path: PathBuf,
    bytes: u64,
    age: Duration,
}

impl Drop for Store {
    fn drop(&mut self) {
        self.release();
    }
}

impl Store {
    /// Sets the limit that [`Self::release`] enforces.
    pub fn keep_within(&self, limit: u64) {
        self.limit.store(limit, Relaxed);
    }

    /// Ends this process's use of the store, as dropping it does.
    pub fn release(&self) {
        let added = self.bytes_added.swap(0, Relaxed);
        if added > 0 {
            // The next build tries again.
            let _ = self.enforce_limit(added);
        }
    }

    fn enforce_limit(&self, added: u64) -> io::Result<()> {
        let (ledger, limit) = (self.root.join("added"), self.limit.load(Relaxed));
        let slack = limit / SLACK_DIVISOR;
        std::fs::File::options().create(true).append(true).open(&ledger)?.write_all(&added.to_le_bytes())?;
        let total =
            std::fs::read(&ledger)?.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it)).fold(0, u64::saturating_add);
        if self.lock.as_ref().is_some_and(|lock| lock.try_lock().is_ok()) {
            self.sweep_scratch()?;
            if total > slack {
                self.shrink(limit - slack, Duration::ZERO)?;
            }
            std::fs::write(ledger, if total > slack { 0 } else { total }.to_le_bytes())?;
            self.lock.iter().try_for_each(std::fs::File::unlock)?;
        } else if total > 2 * slack {
            self.shrink(limit - slack, IN_USE_FOR)?;
            // The first process to find itself alone finishes the job.
            std::fs::write(ledger, (slack + 1).to_le_bytes())?;
        }
        Ok(())
    }

    pub fn usage(&self) -> io::Result<Usage> {
        let files = self.stored_files()?;
        Ok(Usage { files: files.len() as u64, bytes: files.iter().map(|file| file.bytes).sum() })
    }

    /// Waits until no build uses the store, then removes all but `limit` bytes.
    pub fn collect(&self, limit: u64, on_wait: impl FnOnce()) -> io::Result<Usage> {
        if let Some(lock) = self.lock.as_ref().filter(|lock| matches!(lock.try_lock(), Err(TryLockError::WouldBlock))) {
            on_wait();
            lock.lock()?;
        }
        self.sweep_scratch()?;
        self.shrink(limit, Duration::ZERO)
    }

    /// With no other user, what is older than this process was left by a killed one.
    fn sweep_scratch(&self) -> io::Result<()> {
        for entry in fs_err::read_dir(self.scratch_root())?.flatten() {
            if entry
                .metadata()
                .and_then(|it| it.modified())
                .is_ok_and(|time| time + Duration::from_secs(1) < self.opened)
            {
                // A killed build's compiler may still be writing there.
                let _ = std::fs::remove_dir_all(entry.path()).or_else(|_| std::fs::remove_file(entry.path()));
            }
        }
        Ok(())
    }

    fn shrink(&self, limit: u64, spare: Duration) -> io::Result<Usage> {
        let mut files = self.stored_files()?;
        files.sort_by_key(|file| Reverse(file.age));
        let mut left: u64 = files.iter().map(|file| file.bytes).sum();
        let mut removed = Usage::default();
        for file in files {
            if (left <= limit && limit > 0) || file.age < spare {
                break;
            }
            left -= file.bytes;
            if std::fs::remove_file(&file.path).is_ok() {
                removed = Usage { files: removed.files + 1, bytes: removed.bytes + file.bytes };
            }
        }
        Ok(removed)
    }

    /// Only files that are named as the store names them: anything else is not cukiln's to remove.
    fn stored_files(&self) -> io::Result<Vec<StoredFile>> {
        let is_hex = |entry: &fs_err::DirEntry, length| {
            entry
                .file_name()
                .to_str()
                .is_some_and(|name| name.len() == length && name.bytes().all(|it| it.is_ascii_hexdigit()))
        };
        let mut files = Vec::new();
        for bucket in ["blobs", "entries"].map(|bucket| self.root.join(bucket)).into_iter().filter(|it| it.is_dir()) {
            for shard in fs_err::read_dir(bucket)?.flatten().filter(|shard| is_hex(shard, 2) && shard.path().is_dir()) {
                for entry in fs_err::read_dir(shard.path())?.flatten().filter(|it| is_hex(it, 2 * blake3::OUT_LEN - 2))
                {
                    if let Ok(metadata) = entry.metadata() {
                        files.push(StoredFile { path: entry.path(), bytes: metadata.len(), age: age(&metadata) });
                    }
                }
            }
        }
        Ok(files)
    }
}
