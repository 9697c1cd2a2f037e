//! Pins the toolkit declarations that put something into the output although nothing uses them.
//!
//! The compiler instantiates whatever a non-template declaration mentions, used or not. If that leads to a kernel or to
//! a device variable, it is emitted: merely including CUB emits a kernel that way.

use std::ops::Range;

use crate::Origin;
use crate::items::{Item, lives_on_device};
use crate::lex::Source;
use crate::names::*;

pub fn pin(source: &Source, items: &mut [Item], relocatable: bool) {
    // What is no template is emitted or not, whoever mentions it.
    let is_goal = |item: &Item| (item.in_template || relocatable) && emits(source, item, items, relocatable);
    let leads = leading_to(source, items, |item| item.in_toolkit, is_goal, Through::Templates);
    items.iter_mut().zip(leads).for_each(|(item, leads)| item.pinned |= leads && !item.in_template);
}

/// Whose bodies lead on.
#[derive(Clone, Copy, PartialEq)]
pub enum Through {
    Templates,
    InlineFunctions,
}

/// For each item, whether it is a goal or can instantiate one. Only items in `scope` count.
pub fn leading_to(
    source: &Source,
    items: &[Item],
    scope: impl Fn(&Item) -> bool,
    is_goal: impl Fn(&Item) -> bool,
    bodies: Through,
) -> Vec<bool> {
    let in_scope = || (0..items.len()).filter(|&id| scope(&items[id]));
    let mut pending: Vec<_> = in_scope().filter(|&id| is_goal(&items[id])).map(|id| (id, GLOBAL)).collect();
    let (mut leads, mut is_passed_on) = (vec![false; items.len()], vec![false; items.len()]);
    if pending.is_empty() {
        return leads;
    }
    let mut mentioned_by = vec![Vec::new(); source.names.count()];
    for id in in_scope() {
        for &symbol in items[id].own_tokens(items).flat_map(|tokens| &source.symbols[tokens]) {
            let users = &mut mentioned_by[symbol as usize];
            if is_identifier(symbol) && users.last() != Some(&id) {
                users.push(id);
            }
        }
    }
    while let Some((id, through)) = pending.pop() {
        leads[id] = true;
        let item = &items[id];
        // Calling a function that is no template instantiates nothing, unless its signature does.
        let head = item.plain_body.map(|brace| &source.symbols[item.tokens.start..brace]).filter(|_| {
            !item.in_template
                && (bodies == Through::Templates || !item.is_inline && !item.is_private && item.parent.is_none())
        });
        if is_passed_on[id] || head.is_some_and(|head| !head.contains(&through) || item.names.contains(&through)) {
            continue;
        }
        is_passed_on[id] = true;
        // A member is reached only through its class.
        pending.extend(item.parent.map(|parent| (parent, through)));
        let qualifiers =
            item.needs.iter().filter(|name| item.names.is_empty() || !item.class_candidates.contains(name));
        let qualifiers: Vec<_> = qualifiers.copied().collect();
        for &name in
            if qualifiers.is_empty() { &item.names } else { &qualifiers }.iter().filter(|_| item.parent.is_none())
        {
            // A library reaches into another's namespace only by naming that.
            let can_see = |user: &mut usize| {
                let user = &items[*user];
                item.library.is_none_or(|library| {
                    user.library == item.library
                        || user.origin == Origin::User
                        || source.symbols[user.tokens.clone()].contains(&library)
                })
            };
            pending.extend(mentioned_by[name as usize].extract_if(.., can_see).map(|user| (user, name)));
        }
    }
    leads
}

pub fn emits(source: &Source, item: &Item, items: &[Item], relocatable: bool) -> bool {
    (item.is_variable && lives_on_device(source, item))
        || item.own_tokens(items).any(|tokens| {
            source.has_attribute(tokens.clone(), GLOBAL) || (relocatable && has_local_static(source, tokens))
        })
}

pub fn has_local_static(source: &Source, mut tokens: Range<usize>) -> bool {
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
