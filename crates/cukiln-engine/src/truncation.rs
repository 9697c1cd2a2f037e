//! Notices an output that a full disk or quota cut short, for tools that report success all the same.

use std::io;

use object::Endianness;
use object::elf::FileHeader64;
use object::read::elf::FileHeader;

use crate::Outcome;

/// A write that runs out of space ends with a whole block.
const BLOCK_BYTES: u64 = 512;
const PAGE_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Completeness {
    Whole,
    /// Only a second run, beside the first one's outputs, can tell.
    Doubtful,
    CutShort,
}

pub(crate) fn of_outputs(outcome: &Outcome) -> io::Result<Completeness> {
    let mut worst = Completeness::Whole;
    for output in outcome.outputs.values() {
        if output.size()?.is_multiple_of(BLOCK_BYTES) {
            worst = worst.max(of_contents(&output.read()?));
        }
    }
    Ok(worst)
}

fn of_contents(bytes: &[u8]) -> Completeness {
    let Ok(header) = FileHeader64::<Endianness>::parse(bytes) else {
        return if (bytes.len() as u64).is_multiple_of(PAGE_BYTES) {
            Completeness::Doubtful
        } else {
            Completeness::Whole
        };
    };
    // These tables come last.
    let has_tables =
        |order| header.section_headers(order, bytes).is_ok() && header.program_headers(order, bytes).is_ok();
    if header.endian().is_ok_and(has_tables) { Completeness::Whole } else { Completeness::CutShort }
}
