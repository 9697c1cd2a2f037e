//! Finds the code whose mere use by host code changes a device pass's output.
//!
//! cicc translates an inline function with a device side as soon as any needed function calls it, on the host too. The
//! optimiser removes it again, but not before it has taken numbers for its strings, or declared what it calls.

use crate::Origin;
use crate::emitters::{self, Through};
use crate::items::Item;
use crate::lex::Source;
use crate::names::*;

/// The functions that stay external in PTX, besides the device runtime's.
const EXTERNAL: [&str; 8] = ["printf", "vprintf", "malloc", "free", "new", "delete", "__assert_fail", "__assertfail"];

/// For each item, whether using it can leave such a trace.
pub fn leading_to_traces(source: &Source, items: &[Item], relocatable: bool) -> Vec<bool> {
    let is_goal = |item: &Item| {
        let own = || item.own_tokens(items);
        let has_body = own().any(|tokens| source.has_function_body(tokens));
        own().any(|tokens| source.has_attribute(tokens, DEVICE))
            && match has_body {
                true => own().any(|tokens| {
                    has_trace(source, tokens.start, tokens.end) || emitters::has_local_static(source, tokens)
                }),
                false => relocatable && item.is_function && item.origin == Origin::User,
            }
    };
    emitters::leading_to(source, items, |item| item.origin != Origin::System, is_goal, Through::InlineFunctions)
}

fn has_trace(source: &Source, mut index: usize, end: usize) -> bool {
    while index < end {
        match source.at(index) {
            ASM | ATTRIBUTE | STATIC_ASSERT => {
                index = source.next((index..end).find(|&it| source.at(it) == OPEN_PAREN).unwrap_or(end))
            }
            OPEN_BRACKET if source.at(index + 1) == OPEN_BRACKET => index = source.next(index),
            STRING if source.at(index.wrapping_sub(1)) != EXTERN && source.token_text(index).contains(&b'"') => {
                return true;
            }
            symbol if symbol == EXPRESSION_WORD || is_identifier(symbol) => {
                let word = source.spelling_at(index);
                if EXTERNAL.iter().any(|it| word == it.as_bytes())
                    || (word.starts_with(b"cuda") && source.at(index + 1) == OPEN_PAREN)
                {
                    return true;
                }
                index += 1;
            }
            _ => index += 1,
        }
    }
    false
}
