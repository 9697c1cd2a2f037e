//! When one run of cicc serves several architectures.
//!
//! The classes are an allow-list. They hold only what has been seen to give nvcc's own bytes.

pub mod occupancy;
pub mod printed_arch;
pub mod ptx;

use memchr::memmem;

use crate::device_pass::makes_lto;
use crate::{Command, Plan};
use occupancy::Proviso;

/// For a compiler version, architectures for which cicc makes the same PTX from the same text.
const CLASSES: &[Class] = &[
    Class { version: [13, 0], archs: &["80", "87"], proviso: None },
    Class { version: [13, 0], archs: &["100", "120"], proviso: None },
    Class { version: [13, 0], archs: &["80", "86", "87", "89"], proviso: Some(Proviso::RegistersLimitBlocks) },
    Class { version: [13, 0], archs: &["100", "120", "121"], proviso: Some(Proviso::BoundsFixRegisters) },
    Class { version: [13, 0], archs: &["120a", "121a"], proviso: Some(Proviso::BoundsFixRegisters) },
];

struct Class {
    version: [u32; 2],
    archs: &'static [&'static str],
    proviso: Option<Proviso>,
}

/// The first class that holds both, which asks the least.
fn class_of(plan: &Plan, one: &Command, other: &Command) -> Option<&'static Class> {
    let ([major, minor, _], one, other) = (plan.version()?, target_of(one)?, target_of(other)?);
    CLASSES.iter().find(|it| it.version == [major, minor] && it.archs.contains(&one) && it.archs.contains(&other))
}

/// Whether two different runs of cicc give the same PTX for some texts.
pub fn are_partners(plan: &Plan, one: &Command, other: &Command) -> bool {
    one.arch() != other.arch() && !makes_lto(one) && !makes_lto(other) && class_of(plan, one, other).is_some()
}

/// What in a slice makes cicc's output depend on the architecture.
#[derive(Clone, Copy)]
pub struct Sensitivity {
    reflects: bool,
    has_launch_bounds: bool,
}

/// How two runs of cicc on the same slice compare, but for the `.target` line.
#[derive(Clone, Copy, PartialEq)]
pub enum Likeness {
    Equal,
    EqualIf(Proviso),
}

impl Sensitivity {
    pub fn of(slice: &[u8]) -> Self {
        let has = |word: &str| memmem::find(slice, word.as_bytes()).is_some();
        Self { reflects: has("__nvvm_reflect"), has_launch_bounds: has("launch_bounds") || has("maxnreg") }
    }

    pub fn likeness(self, plan: &Plan, one: &Command, other: &Command) -> Option<Likeness> {
        match (class_of(plan, one, other).filter(|_| !self.reflects)?.proviso, self.has_launch_bounds) {
            (None, _) | (Some(Proviso::RegistersLimitBlocks), false) => Some(Likeness::Equal),
            (Some(Proviso::BoundsFixRegisters), false) => None,
            (Some(proviso), true) => Some(Likeness::EqualIf(proviso)),
        }
    }
}

/// Such as `120a`.
pub fn target_of(cicc: &Command) -> Option<&str> {
    cicc.arch()?.strip_prefix("compute_")
}

pub fn arch_number(cicc: &Command) -> Option<u32> {
    target_of(cicc)?.trim_end_matches(char::is_alphabetic).parse().ok()
}
