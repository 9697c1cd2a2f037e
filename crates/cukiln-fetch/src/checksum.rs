//! Checksums, as Bazel's `sha256` and `integrity` write them.

use std::fmt;
use std::io::{self, Read};
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cukiln_problem::Problem;
use sha2::{Digest, Sha256, Sha384, Sha512};

/// A SHA-2 digest. Its length tells which.
#[derive(Clone, Debug, PartialEq)]
pub struct Checksum(Vec<u8>);

impl Checksum {
    /// Reads a SHA-256 in hexadecimal, or `sha256-`, `sha384-` or `sha512-` and a digest in base 64.
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let (algorithm, digest) = match text.trim().split_once('-') {
            Some((algorithm, digest)) => (algorithm, STANDARD.decode(digest).ok()),
            None => ("sha256", hex::decode(text.trim()).ok()),
        };
        let fits = |it: &Vec<u8>| matches!((algorithm, it.len()), ("sha256", 32) | ("sha384", 48) | ("sha512", 64));
        digest.filter(fits).map(Self).ok_or_else(|| {
            Problem::new(format!("`{text}` is not a checksum"))
                .hint("`sha256` takes 64 hexadecimal digits, and `integrity` takes `sha256-` and base 64")
        })
    }

    pub(crate) fn of_file(path: &Path) -> io::Result<Self> {
        digest_of::<Sha256>(path).map(Self)
    }

    /// A file's checksum by the algorithm of this one.
    pub(crate) fn alike(&self, path: &Path) -> io::Result<Self> {
        match self.0.len() {
            32 => digest_of::<Sha256>(path),
            48 => digest_of::<Sha384>(path),
            _ => digest_of::<Sha512>(path),
        }
        .map(Self)
    }

    pub(crate) fn of_text(text: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(text).to_vec())
    }

    pub(crate) fn integrity(&self) -> String {
        format!("sha{}-{}", self.0.len() * 8, STANDARD.encode(&self.0))
    }
}

impl fmt::Display for Checksum {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&hex::encode(&self.0))
    }
}

pub(crate) fn digest_of<D: Digest>(path: &Path) -> io::Result<Vec<u8>> {
    let (mut file, mut hasher, mut buffer) = (fs_err::File::open(path)?, D::new(), vec![0; 1 << 16]);
    while let length @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..length]);
    }
    Ok(hasher.finalize().to_vec())
}
