//! Puts a trap in place of each template body that the C++ library has compiled already: those of its streams.
//!
//! `extern template` keeps the compilers from instantiating them for `char` and `wchar_t`, but not from parsing them.
//! A trap is an error for any other type, so a slice that compiles did not need what it lacks.

use crate::Origin;
use crate::bodies::Body;
use crate::items::{Item, Unit};
use crate::lex::Source;
use crate::names::*;

/// The library itself instantiates these for other types.
const USED_WITH_OTHER_TYPES: [&str; 2] = ["allocator", "basic_string"];

/// Hides the bodies, and gives what to write for their opening braces.
pub fn set_traps(source: &Source, unit: &Unit, hidden: &mut [bool]) -> Vec<(usize, Vec<u8>)> {
    let mut is_precompiled = vec![false; source.names.count()];
    for item in unit.items.iter().filter(|it| it.suppresses_instantiation && it.is_class && it.origin == Origin::System)
    {
        let is_closed =
            |name: Symbol| !USED_WITH_OTHER_TYPES.iter().any(|it| it.as_bytes() == source.names.spelling(name));
        item.names.iter().for_each(|&name| is_precompiled[name as usize] = is_closed(name));
    }
    // Code that spells `basic_ostream` may well spring a trap, and would then be compiled twice.
    let mut tokens = source.symbols.iter().zip(&source.origins);
    if tokens.any(|(&symbol, &origin)| origin == Origin::User && is_precompiled[symbol as usize]) {
        return Vec::new();
    }
    let trap = |body: &Body| {
        let (item, brace) = (&unit.items[body.item], body.tokens.start - 1);
        let is_member = item.qualifier.is_some_and(|class| is_precompiled[class as usize]);
        let can_go = item.is_function && item.origin == Origin::System && !item.pinned && !item.is_inline;
        if !is_member || !can_go || !source.ends_line(brace) {
            return None;
        }
        let parameter = first_type_parameter(source, item)?;
        hidden[body.tokens.clone()].fill(true);
        Some((brace, [b"{ ", source.names.spelling(parameter), b"::__hidden_by_cukiln;"].concat()))
    };
    unit.bodies.iter().filter_map(trap).collect()
}

fn first_type_parameter(source: &Source, item: &Item) -> Option<Symbol> {
    match source.symbols[item.tokens.clone()] {
        [TEMPLATE, LESS, TYPENAME | CLASS, name, ..] if is_identifier(name) => Some(name),
        _ => None,
    }
}
