//! Empties the toolkit's large tables of numbers in the pass that does not emit them. cuRAND's are half of a file's text.

use std::ops::Range;

use crate::Origin;
use crate::items::{Item, lives_on_device};
use crate::lex::Source;
use crate::names::*;

const FEWEST_TOKENS: usize = 1000;

pub fn hide_from_the_device<'i>(source: &Source, items: impl Iterator<Item = &'i Item>, hidden: &mut [bool]) {
    for (item, numbers) in tables(source, items) {
        if !lives_on_device(source, item) {
            hidden[numbers].fill(true);
        }
    }
}

/// Gives the names of the inline variables among them. The host compiler emits one only if something uses it.
pub fn hide_from_the_host<'i>(
    source: &Source,
    items: impl Iterator<Item = &'i Item>,
    hidden: &mut [bool],
) -> Vec<Vec<u8>> {
    let mut names = Vec::new();
    for (item, numbers) in tables(source, items) {
        if lives_on_device(source, item) {
            hidden[numbers].fill(true);
        } else if item.is_inline && !item.is_private {
            hidden[numbers].fill(true);
            names.extend(item.names.iter().map(|&name| source.names.spelling(name).to_vec()));
        }
    }
    names
}

/// Arrays with every bound given, whose values no compiler may assume, each with the tokens between its braces.
fn tables<'i>(
    source: &Source,
    items: impl Iterator<Item = &'i Item>,
) -> impl Iterator<Item = (&'i Item, Range<usize>)> {
    let large = items.filter(|item| item.is_variable && item.tokens.len() >= FEWEST_TOKENS);
    large.filter(|item| item.origin == Origin::Toolkit && !item.in_template && !item.acts_unnamed).filter_map(|item| {
        let brace = item.tokens.clone().find(|&index| source.at(index) == OPEN_BRACE)?;
        let is_in_the_way = |index: usize| {
            matches!(source.at(index), QUALIFIER | MANAGED)
                || source.is_constexpr(index)
                || source.at(index) == OPEN_BRACKET && source.at(index + 1) == CLOSE_BRACKET
        };
        let name = item.name_token?;
        let is_plain = source.at(name - 1) == BUILTIN_TYPE
            && source.at(name + 1) == OPEN_BRACKET
            && source.next(brace) + 1 == item.tokens.end
            && !(item.tokens.start..brace).any(is_in_the_way);
        let has_only_numbers =
            || source.inside(brace).all(|index| matches!(source.at(index), NUMBER | COMMA | OPEN_BRACE | CLOSE_BRACE));
        (is_plain && has_only_numbers()).then(|| (item, source.inside(brace)))
    })
}
