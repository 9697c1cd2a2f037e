//! Finds a number that the code only hands to `printf`, directly or through one function, and puts another in its place.

use std::ops::Range;

use memchr::memmem;
use rustc_hash::FxHashSet;

use crate::items::{self, Item};
use crate::lex::{Source, lex};
use crate::names::*;
use crate::{Options, Origin};

/// The text with `stand_in` wherever `number` is only printed. `None` if it is so nowhere, or if code can see the columns.
pub fn replace_printed(text: &[u8], options: &Options, number: &str, stand_in: &str) -> Option<Vec<u8>> {
    let has = |word: &str| memmem::find(text, word.as_bytes()).is_some();
    let follows_a_comma = |start: usize| text[..start].trim_ascii_end().ends_with(b",");
    if !memmem::find_iter(text, number).any(follows_a_comma) || has("__builtin_COLUMN") || has(stand_in) {
        return None;
    }
    let source = lex(text, options.origin_of)?;
    let printed = arguments_of_printf(&source)?;
    let mut places: Vec<_> = printed.iter().copied().filter(|&token| source.spells(token, number)).collect();
    for item in &items::parse(&source).items {
        places.extend(passed_on(&source, item, &printed, number).into_iter().flatten());
    }
    places.sort_unstable();
    let (mut replaced, mut copied) = (Vec::with_capacity(text.len()), 0);
    for start in places.iter().map(|&token| source.starts[token] as usize) {
        replaced.extend([&text[copied..start], stand_in.as_bytes()].into_iter().flatten());
        copied = start + number.len();
    }
    replaced.extend_from_slice(&text[copied..]);
    (!places.is_empty()).then_some(replaced)
}

/// The tokens that are whole arguments. `None` if the user may have declared a `printf` of their own.
fn arguments_of_printf(source: &Source) -> Option<FxHashSet<usize>> {
    let mut printed = FxHashSet::default();
    for token in mentions(source, source.names.find(b"printf")?).filter(|&it| source.origins[it] == Origin::User) {
        let before = token.checked_sub(1)?;
        match arguments(source, token) {
            Some(all) => printed.extend(all.into_iter().filter(|it| it.len() == 1).map(|it| it.start)),
            None if matches!(source.at(before), SCOPE | ASSIGN | OPEN_PAREN) || source.spells(before, "return") => {}
            None => return None,
        }
    }
    Some(printed)
}

/// The arguments that every call of a function spells as `number`, for an `int` that the function only prints.
fn passed_on(source: &Source, function: &Item, printed: &FxHashSet<usize>, number: &str) -> Option<Vec<usize>> {
    let (name, body) = (function.name_token?, source.inside(function.plain_body?));
    if function.origin != Origin::User || source.at(name + 1) != OPEN_PAREN {
        return None;
    }
    let parameters = source.split_list(source.inside(name + 1))?;
    let is_only_printed = |parameter: &Range<usize>| {
        let start = parameter.start + usize::from(source.spells(parameter.start, "const"));
        let mut uses = body.clone().filter(|&token| source.at(token) == source.at(start + 1)).peekable();
        parameter.end == start + 2
            && source.spells(start, "int")
            && uses.peek().is_some()
            && uses.all(|token| printed.contains(&token))
    };
    let positions: Vec<_> = (0..parameters.len()).filter(|&at| is_only_printed(&parameters[at])).collect();
    positions.first()?;
    // Any other mention could declare a namesake. `(void)(name)` in its own body silences a warning.
    let is_idle = |at| body.contains(&at) && [source.at(at - 1), source.at(at + 1)] == [OPEN_PAREN, CLOSE_PAREN];
    let calls = mentions(source, source.at(name)).filter(|&token| token != name && !is_idle(token));
    let calls: Vec<_> =
        calls.map(|token| arguments(source, token).filter(|it| it.len() == parameters.len())).collect::<Option<_>>()?;
    let is_number = |argument: &Range<usize>| argument.len() == 1 && source.spells(argument.start, number);
    let constant = positions.into_iter().filter(|&at| calls.iter().all(|call| is_number(&call[at])));
    Some(constant.flat_map(|at| calls.iter().map(move |call| call[at].start)).collect())
}

fn mentions(source: &Source, name: Symbol) -> impl Iterator<Item = usize> {
    (0..source.symbols.len()).filter(move |&token| source.at(token) == name)
}

/// Those of a call that begins a statement, and so declares nothing.
fn arguments(source: &Source, callee: usize) -> Option<Vec<Range<usize>>> {
    let before = callee.checked_sub(1)?;
    let begins_a_statement = matches!(source.at(before), SEMICOLON | OPEN_BRACE | CLOSE_BRACE | CLOSE_PAREN | COLON)
        || source.spells(before, "else");
    (begins_a_statement && source.at(callee + 1) == OPEN_PAREN).then(|| source.split_list(source.inside(callee + 1)))?
}
