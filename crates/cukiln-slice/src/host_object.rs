//! Pins the library declarations that shape the host compiler's output although nothing uses them.

use std::ops::Range;

use crate::items::Item;
use crate::lex::Source;
use crate::names::*;
use crate::{Origin, declaration};

/// The special mathematical functions instantiate large templates, but share only a few small ones with other code.
const SPECIAL_FUNCTIONS: &[u8] = b"/bits/specfun.h\"";
const SHARED_WITH_SPECIAL_FUNCTIONS: &str = "_ZSt3maxIf _ZSt3maxIe _ZSt3maxIi _ZSt3minIf _ZSt3minIe _ZSt3minIi";
/// Where the functions are declared into which GCC turns loops, and calls of other functions.
const BUILTIN_HEADERS: [&str; 5] = ["/string", "/stdio", "/stdlib", "/math", "/cmathcalls"];
/// GCC numbers unnamed types across the file.
const UNNAMED_TYPE: &str = "._anon_";

/// What mentioning a name can instantiate.
#[derive(Clone, Copy, Default)]
struct Instantiates {
    /// It is a class template, or a type, variable or function declared with one.
    members: bool,
    /// It is a function template in the C++ library's namespaces, or outside them.
    function_in_std: bool,
    function_elsewhere: bool,
    /// Such a template can be called with no `<` after its name.
    deduces: bool,
}

pub fn pin(source: &Source, items: &mut [Item], drops_special_functions: bool) {
    let mut names = vec![Instantiates::default(); source.names.count()];
    for id in 0..items.len() {
        let item = &items[id];
        let has_code = (item.is_function || item.is_class)
            && item.own_tokens(items).any(|tokens| source.has_function_body(tokens));
        let is_special = || source.path_of(item.tokens.start).ends_with(SPECIAL_FUNCTIONS);
        // Templates are emitted in the order in which they were first asked for, by used code or not.
        let instantiates = !item.in_template
            && (has_code || item.is_variable)
            && item.origin != Origin::User
            && may_instantiate(source, items, id, &names)
            && !(drops_special_functions && is_special());
        // It calls some functions of the C library unasked, but only if they are declared.
        let is_c_function =
            item.is_function && !has_code && item.origin == Origin::System && !item.is_in_std && item.parent.is_none();
        // It may be a device variable in the device pass, which the stub then registers.
        let is_in_stub = item.is_variable && item.in_toolkit && !item.in_template;

        if item.parent.is_none() && (item.needs.is_empty() || item.in_template && item.is_function) {
            learn(source, item, &mut names);
        }
        if is_c_function && may_be_called_unasked(source, item) && !item.pinned {
            (items[id].pinned, items[id].is_mute) = (true, true);
        } else if instantiates || is_in_stub {
            Item::pin_with_its_classes(items, id);
        }
    }
}

fn may_be_called_unasked(source: &Source, function: &Item) -> bool {
    let path = source.path_of(function.tokens.start);
    let name = function.names.first().map_or(&b""[..], |&name| source.names.spelling(name));
    let is_for_other_types =
        ["f32", "f32x", "f64", "f64x", "f128"].iter().any(|suffix| name.ends_with(suffix.as_bytes()));
    let is_in = |header: &&str| memchr::memmem::find(path, header.as_bytes()).is_some();
    BUILTIN_HEADERS.iter().any(is_in) && !name.starts_with(b"__") && !is_for_other_types
}

fn learn(source: &Source, item: &Item, names: &mut [Instantiates]) {
    let tokens =
        source.symbols[item.tokens.clone()].iter().take_while(|&&symbol| !item.is_function || symbol != OPEN_BRACE);
    let has_members =
        tokens.into_iter().any(|&symbol| names[symbol as usize].members || (item.is_class && symbol == TEMPLATE));
    let is_function_template = item.is_function && item.in_template;
    let takes_nothing =
        |name| source.at(name + 1) == OPEN_PAREN && source.inside(name + 1).all(|it| source.spells(it, "void"));
    let can_deduce = !item.name_token.is_some_and(takes_nothing) || source.symbols[item.head()].contains(&ASSIGN);
    for &name in &item.names {
        let name = &mut names[name as usize];
        name.members |= has_members && !is_function_template;
        name.function_in_std |= is_function_template && item.is_in_std;
        name.function_elsewhere |= is_function_template && !item.is_in_std;
        name.deduces |= is_function_template && can_deduce;
    }
}

fn may_instantiate(source: &Source, items: &[Item], id: usize, names: &[Instantiates]) -> bool {
    let item = &items[id];
    let class = item.parent.map_or(item, |parent| &items[parent]);
    let own = uses_outside_templates(source, items, item);
    let spells_std = own.iter().any(|&index| source.spells(index, "std"));
    let members = || class.members.iter().map(|&member| &items[member]);
    let calls_a_template = |&index: &usize| {
        let (symbol, name) = (source.at(index), names[source.at(index) as usize]);
        let is_member = || members().any(|member| member.names.contains(&symbol) && !member.in_template);
        (name.function_elsewhere || name.function_in_std && (item.is_in_std || spells_std))
            && (name.deduces || source.at(index + 1) == LESS)
            && (spells_std || !is_member())
    };
    let uses_members =
        |&index: &usize| names[source.at(index) as usize].members && !class.names.contains(&source.at(index));
    let is_called = |member: &Item| own.iter().any(|&index| member.names.contains(&source.at(index)));
    (own.iter().any(calls_a_template)
        || own.iter().chain(&uses_outside_templates(source, items, class)).any(uses_members)
        || members().any(|member| member.in_template && is_called(member)))
        && !(item.is_function && source.is_device_only(item.tokens.clone()))
}

/// The tokens by which an item uses names. Its member templates instantiate no function until they are called.
fn uses_outside_templates(source: &Source, items: &[Item], item: &Item) -> Vec<usize> {
    let (mut uses, mut constants) = (Vec::new(), Vec::new());
    for Range { start: mut index, end } in item.own_tokens(items) {
        while index < end {
            let symbol = source.at(index);
            let template = (symbol == TEMPLATE && source.at(index + 1) == LESS && source.at(index + 2) != GREATER)
                .then(|| declaration::recognise(source, index));
            // As `is_signed` in `numeric_limits`, which hides the trait.
            if source.at(index.wrapping_sub(1)) == BUILTIN_TYPE && source.at(index + 1) == ASSIGN {
                constants.push(symbol);
            }
            let is_constant = constants.contains(&symbol) && !matches!(source.at(index + 1), LESS | OPEN_PAREN);
            if is_identifier(symbol) && !is_constant && item.name_token != Some(index) {
                uses.push(index);
            }
            index = template.flatten().map_or(index + 1, |template| template.end);
        }
    }
    uses
}

/// Whether user code calls what the special functions do, which is then emitted unless it is inlined.
pub fn shares_with_special_functions(source: &Source) -> bool {
    let is_call = |index: usize| {
        source.at(index) == SCOPE && (source.spells(index + 1, "max") || source.spells(index + 1, "min"))
    };
    (1..source.symbols.len())
        .any(|index| source.origins[index] == Origin::User && is_call(index) && source.spells(index - 1, "std"))
}

pub fn has_movable_symbol(object: &[u8], lacks_special_functions: bool) -> bool {
    let shared = SHARED_WITH_SPECIAL_FUNCTIONS.split_whitespace().filter(|_| lacks_special_functions);
    shared.chain([UNNAMED_TYPE]).any(|mark| memchr::memmem::find(object, mark.as_bytes()).is_some())
}
