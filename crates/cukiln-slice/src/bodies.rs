//! Empties the bodies of the system libraries' host functions, for a device pass.
//!
//! No device code can run them. All that they can do there is instantiate someone else's templates, by calling back
//! into a constructor, an operator, a generic lambda or a function that they name.

use std::ops::Range;

use crate::Origin;
use crate::declaration::{Declaration, Shape};
use crate::emitters;
use crate::items::{Item, Unit};
use crate::lex::Source;
use crate::names::*;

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
pub fn of_the_system_libraries(source: &Source, unit: &Unit) -> Vec<bool> {
    let mut hidden = vec![false; source.symbols.len()];
    if !can_call_back(source, &unit.items) {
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

/// Whether the system libraries might instantiate a template that matters to the device.
fn can_call_back(source: &Source, items: &[Item]) -> bool {
    let mut in_system = vec![false; source.names.count()];
    for (&symbol, _) in source.symbols.iter().zip(&source.origins).filter(|(_, origin)| **origin == Origin::System) {
        in_system[symbol as usize] = true;
    }
    let outside = |item: &Item| item.origin != Origin::System;
    let emits = |item: &Item| emitters::emits(source, item, items, false);
    let leads = emitters::leading_to(source, items, outside, emits);
    items.iter().zip(leads).filter(|(item, _)| outside(item) && item.parent.is_none()).any(|(item, leads)| {
        let tokens = &source.symbols[item.tokens.clone()];
        let is_named = |name: &Symbol| in_system[*name as usize];
        let is_reachable =
            !item.is_function || item.is_operator || !item.needs.is_empty() || item.names.iter().any(is_named);
        let is_template =
            is_reachable && tokens.contains(&TEMPLATE) && !item.is_variable && !emits_itself(source, item);
        // Only a device pass reports the errors in a template's device side.
        let matters = leads || (item.origin == Origin::User && source.has_attribute(item.tokens.clone(), DEVICE));
        matters && (is_template || source.has_generic_lambda(item.tokens.clone()))
    })
}

/// A kernel cannot be called, only launched.
fn emits_itself(source: &Source, item: &Item) -> bool {
    item.is_function && source.has_attribute(item.tokens.clone(), GLOBAL)
}
