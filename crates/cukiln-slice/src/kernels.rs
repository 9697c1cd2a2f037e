//! Empties kernels, so that the others can be compiled by themselves.

use crate::names::GLOBAL;
use crate::{Options, emit, items, lex};

/// The text with an empty body for each kernel whose name is not wanted.
pub fn with_only_kernels(text: &[u8], options: &Options, is_wanted: &dyn Fn(&[u8]) -> bool) -> Option<Vec<u8>> {
    let source = lex::lex(text, options.origin_of)?;
    let unit = items::parse(&source);
    let mut kept = vec![true; source.symbols.len()];
    for body in &unit.bodies {
        let item = &unit.items[body.item];
        let is_kernel = item.is_function && source.has_attribute(item.tokens.start..body.tokens.start, GLOBAL);
        if is_kernel && body.name.is_some_and(|name| !is_wanted(source.names.spelling(name))) {
            kept[body.tokens.clone()].fill(false);
        }
    }
    Some(emit::emit(&source, &kept, &[]))
}
