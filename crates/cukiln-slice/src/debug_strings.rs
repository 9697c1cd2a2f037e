//! Pins the library declarations that declare a variable or can instantiate one, for a host compile with `-g1`.
//!
//! GCC writes its debug strings in the order of a hash table. It enters the name of every external variable, and
//! when it takes the unused ones out again, the table keeps its size. Spelling cannot show every instance that a
//! library asks for, so these rules hold for the libraries and standards on which they have been checked.

use std::ops::Range;

use crate::Origin;
use crate::items::Item;
use crate::lex::Source;
use crate::names::*;

#[derive(Clone, Copy, Default)]
struct Name {
    is_in_a_namespace: bool,
    is_template: bool,
    /// It is a variable template or a class template with static data, or it derives from or stands for one.
    has_variables: bool,
}

pub fn pin(source: &Source, items: &mut [Item]) {
    let names = learn(source, items);
    for id in 0..items.len() {
        let item = &items[id];
        if item.origin == Origin::User {
            continue;
        }
        let any_part = |holds: &dyn Fn(Range<usize>) -> bool| item.own_tokens(items).any(holds);
        let declares = !item.in_template && (item.is_variable || any_part(&|part| has_static_data(source, item, part)));
        if declares || is_eager(source, item) || any_part(&|part| asks_for_an_instance(source, item, part, &names)) {
            Item::pin_with_its_classes(items, id);
        } else if item.parent.is_some_and(|class| items[class].in_template) && head_instantiates(source, item, &names) {
            items[id].pinned = true;
        }
    }
}

/// Code that instantiates variables in ways that its spelling does not show: `extern template` by its signatures,
/// `<charconv>` by calling `constexpr` templates, and the toolkit's C++ libraries by their constraints.
fn is_eager(source: &Source, item: &Item) -> bool {
    let is_for_the_device = item.is_function && item.parent.is_none() && source.is_device_only(item.tokens.clone());
    // What the toolkit adds to `std` is a plain declaration of each mathematical function.
    let is_own_library = item.in_toolkit && item.library.is_some_and(|name| source.names.spelling(name) != b"std");
    item.suppresses_instantiation
        || (item.is_function && source.path_of(item.tokens.start).ends_with(b"/charconv\""))
        || (is_own_library && !is_for_the_device)
}

fn learn(source: &Source, items: &[Item]) -> Vec<Name> {
    let mut names = vec![Name::default(); source.names.count()];
    for item in items.iter().filter(|item| item.parent.is_none() && item.needs.is_empty()) {
        let has_own = item.in_template && (item.is_variable || has_static_data(source, item, item.tokens.clone()));
        let borrows = || head(source, item).any(|index| names_variables(source, index, &names));
        let has_variables = !item.is_function && (has_own || (item.in_template || !item.is_class) && borrows());
        for &name in &item.names {
            let name = &mut names[name as usize];
            name.is_in_a_namespace = true;
            name.is_template |= item.in_template;
            name.has_variables |= has_variables;
        }
    }
    names
}

/// Whether a token can be neither a template parameter nor a member that depends on one.
fn is_fixed(source: &Source, index: usize, names: &[Name]) -> bool {
    !is_identifier(source.at(index))
        || names[source.at(index) as usize].is_in_a_namespace
        || source.spells(index, "std")
}

fn head(source: &Source, item: &Item) -> impl Iterator<Item = usize> {
    item.tokens.clone().take_while(|&index| source.at(index) != OPEN_BRACE)
}

/// Most traits come down to `true_type` and `false_type`, whose variables every use of `<type_traits>` has.
fn names_variables(source: &Source, index: usize, names: &[Name]) -> bool {
    names[source.at(index) as usize].has_variables
        && !(source.spells(index, "integral_constant") && source.spells(index + 2, "bool"))
}

/// A `static` in a class or a body that is not a member function's.
fn has_static_data(source: &Source, item: &Item, tokens: Range<usize>) -> bool {
    let body = item.tokens.start + head(source, item).count();
    let declares_data = |keyword: usize| {
        let mut index = keyword;
        while !matches!(source.at(index), OPEN_PAREN | SEMICOLON | ASSIGN | OPEN_BRACE | OPERATOR | END) {
            let takes_parentheses = matches!(source.at(index), ATTRIBUTE | TYPE_CALL | SPECIFIER_CALL);
            index = match source.after_template_id(index) {
                Some(end) if is_identifier(source.at(index)) => end,
                _ => source.next(index + usize::from(takes_parentheses)),
            };
        }
        !matches!(source.at(index), OPEN_PAREN | OPERATOR) || matches!(source.at(index + 1), STAR | AMPERSAND)
    };
    tokens.filter(|&index| index > body && source.at(index) == STATIC).any(declares_data)
}

/// Whether the tokens name an instance that depends on no template parameter. It is made even if they are not used.
fn asks_for_an_instance(source: &Source, item: &Item, tokens: Range<usize>, names: &[Name]) -> bool {
    // Outside templates so little is at stake that any look into a class template counts.
    let is_suspect = |&index: &usize| {
        let looks_inside = || source.after_template_id(index).is_some_and(|end| source.at(end) == SCOPE);
        names_variables(source, index, names)
            || !item.in_template && names[source.at(index) as usize].is_template && looks_inside()
    };
    tokens.filter(is_suspect).any(|index| {
        let end = source.after_template_id(index).unwrap_or(index + 1);
        let is_instance = match end > index + 1 {
            true => !item.in_template || (index + 2..end).all(|index| is_fixed(source, index, names)),
            false => !names[source.at(index) as usize].is_template,
        };
        let is_declared_here = item.names.contains(&source.at(index)) && source.at(end) != SCOPE;
        is_instance && !is_declared_here && !matches!(source.at(end), STAR | AMPERSAND | AND)
    })
}

/// A member's declaration is instantiated with its class, and with it every class that it looks into.
fn head_instantiates(source: &Source, member: &Item, names: &[Name]) -> bool {
    let looks_into = |index: usize| match source.at(index) {
        TYPE_CALL => true,
        SCOPE => !source.spells(index - 1, "std"),
        symbol => names[symbol as usize].has_variables && source.at(index + 1) == LESS,
    };
    !member.is_class && head(source, member).any(looks_into)
}
