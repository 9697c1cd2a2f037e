//! What a whole build remembers of the last one in its directory, in one entry: the digests of its files.

use crate::files::Signature;
use crate::{Digest, Engine};

/// Digests that a build did not ask for are kept for other targets' builds, until they outnumber the rest by this.
const SPARE_DIGESTS: usize = 20_000;

impl Engine {
    /// Spares the reading of files that have not changed since [`Self::memorise`].
    pub fn recall(&self) {
        let digests: Vec<(Signature, Digest)> =
            self.store.read(&self.history_key("digests", "", "")).unwrap_or_default();
        self.files.recall(digests);
    }

    pub fn memorise(&self) {
        if let Some(digests) = self.files.digests_to_keep(&self.store, SPARE_DIGESTS) {
            self.store.write(&self.history_key("digests", "", ""), &digests);
        }
    }
}
