//! Pins the toolkit declarations that put something into the output although nothing uses them.
//!
//! The compiler instantiates whatever a non-template declaration mentions, used or not. If that leads to a kernel or to
//! a device variable, it is emitted: merely including CUB emits a kernel that way.

use std::ops::Range;

use crate::items::{Item, lives_on_device};
use crate::lex::Source;
use crate::names::*;

pub fn pin(source: &Source, items: &mut [Item], relocatable: bool) {
    let toolkit = || (0..items.len()).filter(|&id| items[id].in_toolkit);
    let mut pending: Vec<usize> = toolkit().filter(|&id| emits(source, &items[id], items, relocatable)).collect();
    if pending.is_empty() {
        return;
    }
    let mut mentioned_by = vec![Vec::new(); source.names.count()];
    for id in toolkit() {
        for &symbol in items[id].own_tokens(items).flat_map(|tokens| &source.symbols[tokens]) {
            let users = &mut mentioned_by[symbol as usize];
            if is_identifier(symbol) && users.last() != Some(&id) {
                users.push(id);
            }
        }
    }
    let mut leads_to_output = vec![false; items.len()];
    while let Some(id) = pending.pop() {
        if std::mem::replace(&mut leads_to_output[id], true) {
            continue;
        }
        let item = &mut items[id];
        item.pinned |= !item.in_template;
        pending.extend(item.parent);
        for &name in item.names.iter().chain(&item.needs) {
            pending.append(&mut mentioned_by[name as usize]);
        }
    }
}

fn emits(source: &Source, item: &Item, items: &[Item], relocatable: bool) -> bool {
    (item.is_variable && lives_on_device(source, item))
        || item.own_tokens(items).any(|tokens| {
            source.has_attribute(tokens.clone(), GLOBAL) || (relocatable && has_local_static(source, tokens))
        })
}

fn has_local_static(source: &Source, mut tokens: Range<usize>) -> bool {
    let end = tokens.end;
    tokens.any(|index| {
        // A brace that closes beyond these tokens opens a class whose members are items of their own.
        let is_body = source.at(index) == OPEN_BRACE && source.next(index) <= end && !opens_class(source, index);
        is_body && {
            let body = source.inside(index);
            source.symbols[body.clone()].contains(&STATIC) || source.has_attribute(body, SHARED)
        }
    })
}

fn opens_class(source: &Source, brace: usize) -> bool {
    let head = source.symbols[..brace].iter().rev();
    head.copied().find(|&symbol| matches!(symbol, CLASS | CLOSE_PAREN | SEMICOLON | OPEN_BRACE)) == Some(CLASS)
}
