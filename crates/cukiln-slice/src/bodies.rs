//! Empties the bodies of the system libraries' host functions, for a device pass.
//!
//! No device code can run them. All that they can do there is bring in someone else's code, by calling back
//! into a constructor, an operator, a lambda or a function that they name.

use std::ops::Range;

use crate::Origin;
use crate::declaration::{Declaration, Shape};
use crate::emitters::{self, Through};
use crate::items::{Item, Unit};
use crate::lex::Source;
use crate::names::*;
use crate::traces::leading_to_traces;

/// A function body that no declaration depends on: the function is not `constexpr`, and states its return type.
pub struct Body {
    /// Between the braces.
    pub tokens: Range<usize>,
    pub name: Option<Symbol>,
    /// The item that is the function, or else the class that holds it.
    pub item: usize,
}

impl Body {
    pub fn of(source: &Source, start: usize, declaration: &Declaration, item: usize) -> Option<Self> {
        let (Shape::Function { .. }, Some(brace)) = (&declaration.shape, declaration.body) else { return None };
        let ties_it = |index: usize| {
            matches!(source.at(index), INLINE | BUILTIN_TYPE)
                && ["constexpr", "consteval", "auto"].iter().any(|word| source.spells(index, word))
        };
        // The toolkit makes the library's `operator new` a device function.
        let allocates = declaration
            .operator
            .is_some_and(|index| source.spells(index + 1, "new") || source.spells(index + 1, "delete"));
        let is_free = !(start..brace).any(ties_it) && !allocates && !source.has_attribute(start..brace, DEVICE);
        let name = declaration.path.last().filter(|_| declaration.operator.is_none()).map(|name| name.symbol);
        is_free.then(|| Self { tokens: source.inside(brace), name, item })
    }
}

/// For each token, whether it is in a body that can go.
pub fn of_the_system_libraries(source: &Source, unit: &Unit, relocatable: bool) -> Vec<bool> {
    let mut hidden = vec![false; source.symbols.len()];
    if !can_call_back(source, &unit.items, relocatable) {
        let on_device = declared_for_the_device(source, &unit.items);
        for body in unit.bodies.iter().filter(|body| unit.items[body.item].origin == Origin::System) {
            let item = &unit.items[body.item];
            let is_member = item.parent.is_some() || item.is_class;
            if is_member || !body.name.is_some_and(|name| on_device[name as usize]) {
                hidden[body.tokens.clone()].fill(true);
            }
        }
    }
    hidden
}

/// For each name, whether some declaration makes it a device function. Its body may be in another, with no attribute.
pub fn declared_for_the_device(source: &Source, items: &[Item]) -> Vec<bool> {
    let mut on_device = vec![false; source.names.count()];
    for item in items.iter().filter(|item| item.origin != Origin::System && item.parent.is_none() && !item.is_class) {
        if [DEVICE, GLOBAL].iter().any(|&word| source.has_attribute(item.tokens.clone(), word)) {
            item.names.iter().for_each(|&name| on_device[name as usize] = true);
        }
    }
    on_device
}

/// Whether the system libraries might call something that matters to the device.
fn can_call_back(source: &Source, items: &[Item], relocatable: bool) -> bool {
    let (mut in_system, mut in_user_code) = (vec![false; source.names.count()], vec![false; source.names.count()]);
    for (&symbol, &origin) in source.symbols.iter().zip(&source.origins) {
        in_system[symbol as usize] |= origin == Origin::System;
        in_user_code[symbol as usize] |= origin == Origin::User;
    }
    let outside = |item: &Item| item.origin != Origin::System;
    let emits = |item: &Item| emitters::emits(source, item, items, false);
    let (leads, traces) = (
        emitters::leading_to(source, items, outside, emits, Through::Templates),
        leading_to_traces(source, items, relocatable),
    );
    items.iter().enumerate().filter(|(_, item)| outside(item) && item.parent.is_none()).any(|(id, item)| {
        let has = |word| source.has_attribute(item.tokens.clone(), word);
        let is_in = |names: &[bool]| item.names.iter().any(|&name| names[name as usize]);
        let is_callable = (!item.is_function || item.is_operator || !item.needs.is_empty() || is_in(&in_system))
            && !item.is_variable
            && !emits_itself(source, item);
        let is_users = item.origin == Origin::User;
        // Only a device pass reports the errors in a template's device side.
        let instantiates = (leads[id] || (is_users && has(DEVICE)))
            && (is_callable && source.symbols[item.tokens.clone()].contains(&TEMPLATE)
                || source.has_generic_lambda(item.tokens.clone()));
        let leaves_a_trace = traces[id]
            && match is_users {
                true => is_callable || source.has_lambda(item.tokens.clone()) && !emits_itself(source, item),
                false => item.is_class && has(HOST) && is_in(&in_user_code),
            };
        instantiates || leaves_a_trace
    })
}

/// A kernel cannot be called, only launched.
fn emits_itself(source: &Source, item: &Item) -> bool {
    item.is_function && source.has_attribute(item.tokens.clone(), GLOBAL)
}
