//! Cache keys.

use std::ffi::OsStr;

pub type Digest = blake3::Hash;

/// Collects everything that a result depends on. Parts are length-prefixed, so different lists never run together.
#[derive(Clone)]
pub struct Key(blake3::Hasher);

impl Key {
    /// `kind` names the computation. Change it when the computation changes, and old results are left behind.
    pub fn new(kind: &str) -> Self {
        Self(blake3::Hasher::new()).text(env!("CARGO_PKG_VERSION")).text(kind)
    }

    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.update(&(bytes.len() as u64).to_le_bytes()).update(bytes);
        self
    }

    pub fn text(self, text: impl AsRef<OsStr>) -> Self {
        self.bytes(text.as_ref().as_encoded_bytes())
    }

    pub fn list<T: AsRef<OsStr>>(self, items: impl IntoIterator<Item = T>) -> Self {
        let list = items.into_iter().fold(Self(blake3::Hasher::new()), Self::text);
        self.digest(&list.finish())
    }

    pub fn digest(self, digest: &Digest) -> Self {
        self.bytes(digest.as_bytes())
    }

    pub fn finish(&self) -> Digest {
        self.0.finalize()
    }
}
