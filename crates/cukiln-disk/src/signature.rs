//! What lets an unchanged file go unread.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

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

    pub fn now() -> Self {
        Self::read(ClockId::RealtimeCoarse)
    }

    /// No write so far has a later stamp.
    pub fn exact() -> Self {
        Self::read(ClockId::Realtime)
    }

    /// Waits until the clock has ticked since this time. Writes up to then are stamped before the result, and none to come is.
    pub fn next_tick(self) -> Self {
        for _ in 0..40 {
            if Self::now() > self {
                break;
            }
            std::thread::sleep(Duration::from_micros(500));
        }
        Self::now()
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

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Found {
    Nothing,
    /// It can come to life with no change to its directory.
    DanglingLink,
    Present(Signature),
}

impl Found {
    pub fn at(path: &Path) -> Self {
        match std::fs::symlink_metadata(path) {
            Ok(link) if link.is_symlink() => {
                path.metadata().map_or(Self::DanglingLink, |it| Self::Present(Signature::of(&it)))
            }
            Ok(metadata) => Self::Present(Signature::of(&metadata)),
            Err(_) => Self::Nothing,
        }
    }

    pub fn exists(self) -> bool {
        matches!(self, Self::Present(_))
    }
}
