//! What a whole build remembers of the last one in its directory, in one entry, so that it opens few files.
//!
//! All of it is a copy of what is known elsewhere, and is checked in the same way before it is used.

use std::hash::Hash;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{OnceLock, RwLock};
use std::time::SystemTime;

use rustc_hash::FxHashMap;

use crate::cache::Record;
use crate::store::USE_RESOLUTION;
use crate::{Artifact, Digest, Engine};

/// Rows that a build did not ask for are kept for other targets' builds, until they outnumber the rest by this.
const SPARE_ROWS: usize = 20_000;
const SMALL_BYTES: usize = 1024;

pub(crate) struct Table<K, V> {
    /// Each with whether this process has asked for it.
    rows: RwLock<FxHashMap<K, (V, AtomicBool)>>,
    has_news: AtomicBool,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { rows: RwLock::default(), has_news: false.into() }
    }
}

impl<K: Copy + Eq + Hash, V: Clone> Table<K, V> {
    pub fn get<T>(&self, key: &K, read: impl FnOnce(&V) -> T) -> Option<T> {
        let rows = self.rows.read().unwrap();
        let (value, is_used) = rows.get(key)?;
        is_used.store(true, Relaxed);
        Some(read(value))
    }

    pub fn insert(&self, key: K, value: V) {
        if self.rows.write().unwrap().insert(key, (value, true.into())).is_none() {
            self.has_news.store(true, Relaxed);
        }
    }

    pub fn remove(&self, key: &K) {
        self.rows.write().unwrap().remove(key);
    }

    /// What this process has already learned for itself is no news, if it was known.
    fn recall(&self, rows: Vec<(K, V)>) {
        let mut all: FxHashMap<_, _> = rows.into_iter().map(|(key, value)| (key, (value, false.into()))).collect();
        let mut own = self.rows.write().unwrap();
        self.has_news.store(own.keys().any(|key| !all.contains_key(key)), Relaxed);
        all.extend(own.drain());
        *own = all;
    }

    fn rows_to_keep(&self) -> Vec<(K, V)> {
        let rows = self.rows.read().unwrap();
        let used = rows.values().filter(|(_, is_used)| is_used.load(Relaxed)).count();
        let keeps_unused = rows.len() <= 2 * used + SPARE_ROWS;
        let kept = rows.iter().filter(|(_, (_, is_used))| keeps_unused || is_used.load(Relaxed));
        kept.map(|(key, (value, _))| (*key, value.clone())).collect()
    }
}

#[derive(Default)]
pub(crate) struct Memo {
    /// For each key, the record that held last.
    pub records: Table<Digest, Record>,
    small_files: Table<Digest, Vec<u8>>,
    /// The store's own records have been marked as used since then.
    records_since: OnceLock<SystemTime>,
}

impl Engine {
    /// Spares the reading of what has not changed since [`Self::memorise`]. A second call only waits for the first.
    pub fn recall(&self) {
        self.memo.records_since.get_or_init(|| {
            let Some((digests, small_files, records, since)) = self.store.read(&self.history_key("memo", "", ""))
            else {
                return SystemTime::now();
            };
            self.files.digests.recall(digests);
            self.memo.small_files.recall(small_files);
            // Now and then the records are read from the store again, or it would take them for unused.
            if !SystemTime::elapsed(&since).is_ok_and(|age| age < USE_RESOLUTION) {
                return SystemTime::now();
            }
            self.memo.records.recall(records);
            since
        });
    }

    pub fn memorise(&self) {
        self.files.digest_expected(&self.store);
        let (Memo { records, small_files, records_since }, digests) = (&self.memo, &self.files.digests);
        let news = [&digests.has_news, &small_files.has_news, &records.has_news].map(|it| it.swap(false, Relaxed));
        if let Some(since) = records_since.get().filter(|_| news.contains(&true)) {
            let memo = (digests.rows_to_keep(), small_files.rows_to_keep(), records.rows_to_keep(), since);
            self.store.write(&self.history_key("memo", "", ""), &memo);
        }
    }

    /// As [`Artifact::read`], for one that every build reads.
    pub fn read_often(&self, artifact: &Artifact) -> io::Result<Vec<u8>> {
        if let Some(contents) = self.memo.small_files.get(&artifact.digest, Vec::clone) {
            return Ok(contents);
        }
        let contents = artifact.read()?;
        if contents.len() <= SMALL_BYTES && blake3::hash(&contents) == artifact.digest {
            self.memo.small_files.insert(artifact.digest, contents.clone());
        }
        Ok(contents)
    }
}
