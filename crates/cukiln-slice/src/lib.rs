//! Preprocessed C++ in, the reachable part out.
//!
//! nvcc spends most of its time parsing library headers that the code never uses. This crate blanks the library
//! declarations that no kept name reaches. Names are compared by spelling alone, so every overload and every namesake
//! of a used name stays. User code, and any shape that is not positively recognised, is never dropped from a slice.
//!
//! Every function here gives `None` for text that is not balanced, preprocessed C++: the compiler should see that whole.

mod bodies;
mod callbacks;
mod constants;
mod conversions;
mod debug_strings;
mod declaration;
mod emit;
mod emitters;
mod host_object;
mod items;
mod kernels;
mod lex;
mod lookup;
mod names;
mod outline;
mod precompiled;
mod printed;
mod proven;
mod reach;
mod syntax;
mod tables;
mod traces;
mod waiting;

pub use kernels::with_only_kernels;
pub use printed::replace_printed;
pub use proven::{
    HostOptions, ProvenSlice, Sliced, Unproven, library_declarations, slice_for_host, slice_without_host_pass,
};

pub use outline::{Changes, Outline, Spare};

/// Who wrote a file. The order is from least to most droppable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// The project or a third party: never dropped.
    #[default]
    User,
    /// The CUDA toolkit, whose unused code can still emit kernels.
    Toolkit,
    /// The C and C++ libraries, which know nothing of kernels.
    System,
}

pub struct Options<'a> {
    /// Classifies the path in a line marker.
    pub origin_of: &'a dyn Fn(&[u8]) -> Origin,
    /// Relocatable code emits the local statics of functions that nothing calls.
    pub relocatable: bool,
    /// Every `constexpr` function has a device side, in the system libraries too.
    pub relaxed_constexpr: bool,
}

/// When a device pass keeps the bodies of the system libraries' host functions.
#[derive(Clone, Copy, PartialEq)]
pub enum LibraryBodies {
    /// If they might change device code.
    ForCode,
    /// Also if they might make cicc look at more of the user's code.
    ForWarnings,
    Always,
}

/// Slices the input of a device pass, keeping the file, line and column of every token that stays.
pub fn slice(text: &[u8], options: &Options, wanted: LibraryBodies) -> Option<Vec<u8>> {
    let source = lex::lex(text, options.origin_of)?;
    let mut unit = items::parse(&source);
    emitters::pin(&source, &mut unit.items, options.relocatable);
    let mut hidden = bodies::of_the_system_libraries(&source, &unit, options, wanted);
    let traps = if hidden.contains(&true) { Vec::new() } else { precompiled::set_traps(&source, &unit, &mut hidden) };
    tables::hide_from_the_device(&source, unit.items.iter(), &mut hidden);
    let kept = reach::kept_tokens(&source, &unit.items, hidden, b"");
    drop(unit);
    Some(emit::emit(&source, &kept, &traps))
}
