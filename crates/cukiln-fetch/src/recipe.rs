//! All that decides the contents of a source tree. Its JSON form is the tree's key in the store.

use serde::{Serialize, Serializer};

use crate::Checksum;

#[derive(Serialize)]
pub struct Recipe {
    pub origin: Origin,
    pub strip_prefix: String,
    pub add_prefix: String,
    /// Files that are laid over the tree before it is patched.
    pub overlay: Vec<(String, RemoteFile)>,
    pub patches: Vec<Patch>,
    /// Shell commands, which run last.
    pub commands: Vec<String>,
}

#[derive(Serialize)]
pub enum Origin {
    Archive(RemoteFile),
    File { file: RemoteFile, path: String, is_executable: bool },
    Git { remote: String, revision: Revision, with_submodules: bool },
}

#[derive(Serialize)]
pub enum Revision {
    /// A hash, or the start of one.
    Commit(String),
    /// A branch, a tag or `HEAD`.
    Reference(String),
}

pub struct RemoteFile {
    /// Mirrors, tried in order.
    pub urls: Vec<String>,
    pub checksum: Option<Checksum>,
}

#[derive(Serialize)]
pub enum Patch {
    Remote { file: RemoteFile, strip: i64 },
    Local { name: String, contents: Vec<u8>, args: Vec<String> },
}

impl RemoteFile {
    /// What tells it from other files: where it came from matters only if its contents are not known.
    pub(crate) fn identity(&self) -> String {
        self.checksum.as_ref().map_or_else(|| self.urls.join("\n"), Checksum::to_string)
    }
}

impl Serialize for RemoteFile {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.identity())
    }
}

impl Recipe {
    pub fn new(origin: Origin) -> Self {
        let (strip_prefix, add_prefix, overlay, patches, commands) = Default::default();
        Self { origin, strip_prefix, add_prefix, overlay, patches, commands }
    }

    /// Whether it gives the same tree whenever it is followed.
    pub(crate) fn is_pinned(&self) -> bool {
        let origin = match &self.origin {
            Origin::Archive(file) | Origin::File { file, .. } => file.checksum.is_some(),
            Origin::Git { revision, .. } => matches!(revision, Revision::Commit(_)),
        };
        origin
            && self.overlay.iter().all(|(_, file)| file.checksum.is_some())
            && !self.patches.iter().any(|it| matches!(it, Patch::Remote { file, .. } if file.checksum.is_none()))
    }
}
