//! Pins the library templates that make GCC instantiate a function as soon as it has parsed them.
//!
//! It does so to evaluate a constant that depends on no parameter, as in `const long n = std::min(a, b);`. That
//! gives the instance its place in the object, whoever calls it later.

use crate::Origin;
use crate::items::Item;
use crate::lex::Source;
use crate::names::*;

#[derive(Clone, Copy, Default)]
struct Name {
    is_constexpr_template: bool,
    /// At namespace scope, and no template.
    is_plain_type: bool,
}

pub fn pin(source: &Source, items: &mut [Item]) {
    let mut names = vec![Name::default(); source.names.count()];
    for item in items.iter().filter(|item| item.origin == Origin::System && item.parent.is_none()) {
        let is_constexpr = || item.head().any(|index| source.is_constexpr(index));
        for &name in &item.names {
            names[name as usize].is_constexpr_template |= item.is_function && item.in_template && is_constexpr();
            names[name as usize].is_plain_type |= !(item.in_template || item.is_function || item.is_variable);
        }
    }
    for id in 0..items.len() {
        let item = &items[id];
        let is_one = |index| source.at(index) == ASSIGN && calls_for_a_constant(source, item, index, &names);
        if item.origin == Origin::System && item.in_template && item.own_tokens(items).flatten().any(is_one) {
            Item::pin_with_its_classes(items, id);
        }
    }
}

/// Whether `= std::f(a, b)` stands here, for a constant, with every type in it known already.
fn calls_for_a_constant(source: &Source, item: &Item, sign: usize, names: &[Name]) -> bool {
    let function = if source.at(sign + 2) == SCOPE { sign + 3 } else { sign + 1 };
    let is_type = |index: usize| source.at(index) == BUILTIN_TYPE || names[source.at(index) as usize].is_plain_type;
    let is_constant = |index: usize| source.at(index) == QUALIFIER || source.is_constexpr(index);
    let has_known_type = |argument: usize| {
        let is_its_declaration = |index: usize| source.at(index + 1) == source.at(argument) && is_type(index);
        !is_identifier(source.at(argument)) || (item.tokens.start..sign).any(is_its_declaration)
    };
    names[source.at(function) as usize].is_constexpr_template
        && source.at(function + 1) == OPEN_PAREN
        && !source.inside(function + 1).is_empty()
        && (item.tokens.start..sign.saturating_sub(1)).rev().find(|&index| !is_type(index)).is_some_and(is_constant)
        && source.inside(function + 1).all(has_known_type)
}
