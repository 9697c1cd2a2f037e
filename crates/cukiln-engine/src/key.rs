//! Cache keys, which can also say how they differ.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::ops::Range;

use serde::{Deserialize, Serialize};

pub type Digest = blake3::Hash;

/// The version of what is stored under a key. Entries of another version are never found, and age out.
const ENTRY_FORMAT: &str = "2";
/// No part is this long, so these cannot be mistaken for the length of one.
const LIST_START: u64 = u64::MAX;
const LIST_END: u64 = u64::MAX - 1;

/// Collects everything that a result depends on. Parts are length-prefixed, so different lists never run together.
#[derive(Clone)]
pub struct Key {
    bytes: Vec<u8>,
    /// Where each topic starts.
    topics: Vec<(Cow<'static, str>, usize)>,
    /// The parts that other machines need not have in common.
    local: Vec<Range<usize>>,
}

/// A digest for each topic of a key.
#[derive(Serialize, Deserialize)]
pub(crate) struct Outline(Vec<(String, Digest)>);

impl Key {
    /// `kind` names the computation. Change it when the computation changes, and old results are left behind.
    pub fn new(kind: &str) -> Self {
        let key = Self { bytes: Vec::with_capacity(1024), topics: Vec::new(), local: Vec::new() }.about("cukiln");
        key.text(env!("CARGO_PKG_VERSION")).text(ENTRY_FORMAT).text(kind).about("its description")
    }

    /// Says what the next parts are, in words that fit before "changed".
    pub fn about(mut self, topic: impl Into<Cow<'static, str>>) -> Self {
        self.topics.push((topic.into(), self.bytes.len()));
        self
    }

    /// Adds parts that count on this machine only, since for a shared result they do not matter or are observed.
    pub fn locally(self, parts: impl FnOnce(Self) -> Self) -> Self {
        let start = self.bytes.len();
        let mut key = parts(self);
        key.local.push(start..key.bytes.len());
        key
    }

    /// Variables that only choose the language and colours of messages must not keep users from sharing.
    pub fn environment(self, variables: &[(String, String)]) -> Self {
        let is_style = |name: &str| name.starts_with("LC_") || ["LANG", "LANGUAGE", "GCC_COLORS"].contains(&name);
        let words = |style| {
            variables.iter().filter(move |(name, _)| is_style(name) == style).flat_map(|(name, value)| [name, value])
        };
        self.about("the environment").list(words(false)).locally(|key| key.list(words(true)))
    }

    pub fn bytes(self, bytes: &[u8]) -> Self {
        let mut key = self.number(bytes.len() as u64);
        key.bytes.extend_from_slice(bytes);
        key
    }

    pub fn text(self, text: impl AsRef<OsStr>) -> Self {
        self.bytes(text.as_ref().as_encoded_bytes())
    }

    pub fn list<T: AsRef<OsStr>>(self, items: impl IntoIterator<Item = T>) -> Self {
        items.into_iter().fold(self.number(LIST_START), Self::text).number(LIST_END)
    }

    pub fn digest(self, digest: &Digest) -> Self {
        self.bytes(digest.as_bytes())
    }

    fn number(mut self, number: u64) -> Self {
        self.bytes.extend(number.to_le_bytes());
        self
    }

    pub fn finish(&self) -> Digest {
        blake3::hash(&self.bytes)
    }

    pub(crate) fn finish_shared(&self) -> Digest {
        let mut bytes = self.bytes.clone();
        self.local.iter().rev().for_each(|part| drop(bytes.drain(part.clone())));
        blake3::hash(&bytes)
    }

    pub(crate) fn outline(&self) -> Outline {
        let ends = self.topics.iter().skip(1).map(|(_, start)| *start).chain([self.bytes.len()]);
        let topics = self.topics.iter().zip(ends);
        Outline(
            topics.map(|((topic, start), end)| (topic.to_string(), blake3::hash(&self.bytes[*start..end]))).collect(),
        )
    }
}

impl Outline {
    /// The topics that are new, gone or different since `earlier`.
    pub fn changes_since<'o>(&'o self, earlier: &'o Self) -> Vec<&'o str> {
        let only_in = |one: &'o Self, other: &'o Self| {
            let others: rustc_hash::FxHashSet<_> = other.0.iter().collect();
            one.0.iter().filter(move |part| !others.contains(part)).map(|(topic, _)| topic.as_str())
        };
        let mut seen = rustc_hash::FxHashSet::default();
        only_in(self, earlier).chain(only_in(earlier, self)).filter(|topic| seen.insert(*topic)).collect()
    }
}
