//! Lists the code in a fat binary.
//!
//! The container has a 16-byte header: a magic number, a version, the header's size and the size of what follows. Each
//! entry's header then has its kind at 0, its own size at 4, its payload's size at 8, its architecture at 28 and flags
//! at 40. NVIDIA does not document this; tests check it against what nvcc writes.

use cukiln_toolkit::{Arch, Code, CodeKind, Suffix};

const MAGIC: u64 = 0xba55_ed50;
const SPECIFIC_FLAG: u64 = 1 << 20;
const FAMILY_FLAG: u64 = 1 << 21;

pub fn codes(mut section: &[u8]) -> Vec<Code> {
    let mut codes = Vec::new();
    while field(section, 0, 4) == Some(MAGIC)
        && let Some((mut entries, after)) = payload(section, field(section, 6, 2))
    {
        while let Some((_, rest)) = payload(entries, field(entries, 4, 4)) {
            codes.extend(code_of(entries));
            entries = rest;
        }
        section = after;
    }
    codes
}

fn code_of(entry: &[u8]) -> Option<Code> {
    let kind = match field(entry, 0, 2)? {
        1 => CodeKind::Ptx,
        2 => CodeKind::Machine,
        8 => CodeKind::Lto,
        _ => return None,
    };
    let suffix = match field(entry, 40, 8)? {
        flags if flags & SPECIFIC_FLAG != 0 => Suffix::Specific,
        flags if flags & FAMILY_FLAG != 0 => Suffix::Family,
        _ => Suffix::None,
    };
    Some(Arch { number: field(entry, 28, 4)? as u32, suffix }.code(kind))
}

/// What follows a header, split where its payload ends.
fn payload(bytes: &[u8], header_size: Option<u64>) -> Option<(&[u8], &[u8])> {
    let body = bytes.get(header_size.filter(|&size| size >= 16)? as usize..)?;
    body.split_at_checked(field(bytes, 8, 8)? as usize)
}

fn field(bytes: &[u8], offset: usize, size: usize) -> Option<u64> {
    Some(bytes.get(offset..offset + size)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
}
