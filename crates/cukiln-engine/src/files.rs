//! Digests of files, and the signatures that let an unchanged file go unread.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, RwLock};
use std::time::Duration;

use rustc_hash::FxHashMap;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::{Digest, Key, Store};

/// A larger file costs more to hash than its remembered digest costs to look up.
const REMEMBER_ABOVE_BYTES: u64 = 512 << 10;
/// The step of the coarsest file system clock.
const WHOLE_SECOND_SLACK: i64 = 2;

/// A time on the clock that stamps files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Stamp(i64, i64);

impl Stamp {
    fn read(clock: ClockId) -> Self {
        let time = clock_gettime(clock);
        Self(time.tv_sec, time.tv_nsec)
    }

    /// Waits for the clock's next tick, so that every earlier write is stamped before the result and no later one is.
    pub fn next_tick() -> Self {
        let now = Self::read(ClockId::Realtime);
        for _ in 0..40 {
            if Self::read(ClockId::RealtimeCoarse) > now {
                break;
            }
            std::thread::sleep(Duration::from_micros(500));
        }
        Self::read(ClockId::RealtimeCoarse)
    }
}

/// Any write changes this. It includes the change time, which no tool can set back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Signature {
    device: u64,
    inode: u64,
    size: u64,
    modified: Stamp,
    changed: Stamp,
}

impl Signature {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            size: metadata.size(),
            modified: Stamp(metadata.mtime(), metadata.mtime_nsec()),
            changed: Stamp(metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    /// Whether the last write certainly came before `time`. If not, another in the same tick would go unseen.
    pub fn settled_before(&self, time: Stamp) -> bool {
        let Stamp(seconds, nanoseconds) = self.changed;
        Stamp(seconds + if nanoseconds == 0 { WHOLE_SECOND_SLACK } else { 0 }, nanoseconds) < time
    }
}

#[derive(Default)]
pub struct Files {
    digests: Mutex<FxHashMap<Signature, Digest>>,
    snapshot: RwLock<FxHashMap<PathBuf, Option<Signature>>>,
}

impl Files {
    /// The signature that `path` had when this process first asked. Thousands of compiles share the same headers.
    pub fn snapshot(&self, path: &Path) -> Option<Signature> {
        if let Some(&signature) = self.snapshot.read().unwrap().get(path) {
            return signature;
        }
        let signature = std::fs::metadata(path).ok().map(|metadata| Signature::of(&metadata));
        self.snapshot.write().unwrap().insert(path.to_owned(), signature);
        signature
    }

    /// To be called when this process has written a file.
    pub fn drop_snapshot(&self) {
        self.snapshot.write().unwrap().clear();
    }

    /// The digest of the file as it is now, and its signature after it was read.
    pub fn digest(&self, store: &Store, path: &Path) -> io::Result<(Digest, Signature)> {
        let now = Stamp::read(ClockId::RealtimeCoarse);
        let before = Signature::of(&fs_err::metadata(path)?);
        if let Some(&digest) = self.digests.lock().unwrap().get(&before) {
            return Ok((digest, before));
        }
        let key = (before.size > REMEMBER_ABOVE_BYTES).then(|| Key::new("digest").text(format!("{before:?}")).finish());
        let remembered = key.and_then(|key| store.read_entry(&key)).and_then(|bytes| Digest::from_slice(&bytes).ok());
        let digest = remembered.map_or_else(|| hash_file(path), Ok)?;
        let after = Signature::of(&fs_err::metadata(path)?);
        if after == before && before.settled_before(now) {
            self.digests.lock().unwrap().insert(before, digest);
            if let (Some(key), None) = (key, remembered) {
                store.write_entry(&key, digest.as_bytes())?;
            }
        }
        Ok((digest, after))
    }
}

pub fn hash_file(path: &Path) -> io::Result<Digest> {
    Ok(blake3::Hasher::new().update_reader(fs_err::File::open(path)?)?.finalize())
}
