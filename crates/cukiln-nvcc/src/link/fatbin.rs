//! Lists and unpacks the code in a fat binary.
//!
//! The container has a 16-byte header: a magic number, a version, the header's size and the size of what follows. Each
//! entry's header then has its kind at 0, its own size at 4, its payload's size at 8, its compressed size at 16, its
//! architecture at 28, flags at 40 and its unpacked size at 56. NVIDIA does not document this; tests check it against
//! what nvcc writes.

use std::io::Read;

use cukiln_toolkit::{Arch, Code, CodeKind, Suffix};
use object::{Object, ObjectSection};

use super::members::RELOCATABLE_SECTION;

const MAGIC: u64 = 0xba55_ed50;
const MAX_UNPACKED_BYTES: u64 = 4 << 30;
const LZ4_FLAG: u64 = 1 << 13;
const ZSTD_FLAG: u64 = 1 << 15;
const SPECIFIC_FLAG: u64 = 1 << 20;
const FAMILY_FLAG: u64 = 1 << 21;

pub fn codes(section: &[u8]) -> Vec<Code> {
    entries(section).into_iter().filter_map(code_of).collect()
}

/// The bytes that an object stores for each code.
pub fn code_sizes(object: &[u8]) -> Vec<(Code, u64)> {
    let Ok(object) = object::File::parse(object) else { return Vec::new() };
    let sections =
        [".nv_fatbin", RELOCATABLE_SECTION].into_iter().filter_map(|name| object.section_by_name(name)?.data().ok());
    sections.flat_map(entries).filter_map(|entry| code_of(entry).zip(field(entry, 8, 8))).collect()
}

/// The cubin or the PTX for one code. LTO IR is in a form that only NVIDIA's tools read.
pub fn unpack(section: &[u8], code: Code) -> Option<Vec<u8>> {
    let entry =
        entries(section).into_iter().find(|entry| code.kind != CodeKind::Lto && code_of(entry) == Some(code))?;
    let (stored, _) = payload(entry, field(entry, 4, 4))?;
    let flags = field(entry, 40, 8)?;
    if flags & (LZ4_FLAG | ZSTD_FLAG) == 0 {
        return Some(stored.to_vec());
    }
    let packed = stored.get(..field(entry, 16, 4)? as usize)?;
    let size = field(entry, 56, 8).filter(|&size| size <= MAX_UNPACKED_BYTES)?;
    if flags & LZ4_FLAG != 0 {
        return lz4_flex::block::decompress(packed, size as usize).ok();
    }
    let mut unpacked = Vec::new();
    ruzstd::decoding::StreamingDecoder::new(packed).ok()?.take(size).read_to_end(&mut unpacked).ok()?;
    Some(unpacked)
}

/// Each entry, from its header on.
fn entries(mut section: &[u8]) -> Vec<&[u8]> {
    let mut entries = Vec::new();
    while field(section, 0, 4) == Some(MAGIC)
        && let Some((mut rest, after)) = payload(section, field(section, 6, 2))
    {
        while let Some((_, next)) = payload(rest, field(rest, 4, 4)) {
            entries.push(rest);
            rest = next;
        }
        section = after;
    }
    entries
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
