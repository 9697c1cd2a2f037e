//! The files that a preprocessor read, from the line markers in its output.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use indexmap::IndexMap;
use memchr::{memchr, memmem};

/// Each file in the order of its first use, the source first, with whether it is a system header.
pub type FilesRead = IndexMap<OsString, bool>;

pub fn files_read(preprocessed: &[u8]) -> FilesRead {
    let mut files = FilesRead::new();
    for start in [0].into_iter().chain(memmem::find_iter(preprocessed, b"\n# ").map(|newline| newline + 1)) {
        let rest = &preprocessed[start..];
        let line = &rest[..memchr(b'\n', rest).unwrap_or(rest.len())];
        let (Some(open), Some(close)) = (memchr(b'"', line), memchr::memrchr(b'"', line)) else { continue };
        let flags = &line[close + 1..];
        // Other markers only move within a file, or come from `#line`, which may name anything.
        if open < close && (start == 0 || flags.starts_with(b" 1")) && line[open + 1] != b'<' {
            files.entry(unescape(&line[open + 1..close]).into()).or_insert(flags.starts_with(b" 1 3"));
        }
    }
    files
}

/// Undoes the C string escapes in a marker's path.
pub fn unescape(escaped: &[u8]) -> PathBuf {
    let mut path = Vec::with_capacity(escaped.len());
    let mut rest = escaped;
    while let [first, after @ ..] = rest {
        let (byte, after) = match (first, after) {
            (b'\\', [high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', after @ ..]) => {
                ((high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'), after)
            }
            (b'\\', [b'n', after @ ..]) => (b'\n', after),
            (b'\\', [b't', after @ ..]) => (b'\t', after),
            (b'\\', [byte, after @ ..]) | (byte, after) => (*byte, after),
        };
        path.push(byte);
        rest = after;
    }
    OsString::from_vec(path).into()
}
