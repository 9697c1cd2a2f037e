//! Parses Starlark as Bazel does, where the interpreter's own parser is stricter or has no limit.

use anyhow::Result;
use starlark::syntax::{AstModule, Dialect};

use crate::Problem;
use crate::loader::explain;

const MAX_NESTING: usize = 1000;
const MAX_OPERATORS: usize = 10_000;
const WORD_OPERATORS: [&[u8]; 5] = [b"not ", b"or ", b"and ", b"if ", b"for "];

pub fn parse(shown: &str, text: String, is_bzl: bool) -> Result<AstModule> {
    if text.len() > MAX_OPERATORS {
        check_depth(text.as_bytes(), shown)?;
    }
    let has_union = text.contains('|');
    let dialect = Dialect {
        enable_def: is_bzl,
        enable_keyword_only_arguments: true,
        enable_load_reexport: false,
        ..Dialect::Standard
    };
    let text = if text.contains('\t') { without_tabs(text) } else { text };
    let mut ast = AstModule::parse(shown, text, &dialect).map_err(explain)?;
    // The interpreter asks only the left side of `|`, and a dictionary knows no `select`.
    if has_union {
        ast.replace_binary_operators(&[("|".to_owned(), "_union".to_owned())].into());
    }
    Ok(ast)
}

/// The offsets of the bytes that are outside strings and comments, and not escaped.
fn code_in(text: &[u8]) -> impl Iterator<Item = usize> {
    let mut rest = text;
    std::iter::from_fn(move || {
        loop {
            rest = match *rest.first()? {
                b'#' => &rest[rest.iter().position(|&it| it == b'\n').unwrap_or(rest.len())..],
                b'"' | b'\'' => after_string(rest),
                b'\\' => rest.get(2..).unwrap_or_default(),
                _ => {
                    rest = &rest[1..];
                    return Some(text.len() - rest.len() - 1);
                }
            };
        }
    })
}

fn after_string(text: &[u8]) -> &[u8] {
    let quote = &text[..if text.starts_with(&[text[0]; 3]) { 3 } else { 1 }];
    let mut rest = &text[quote.len()..];
    while !rest.is_empty() && !rest.starts_with(quote) {
        rest = rest.get(if rest[0] == b'\\' { 2 } else { 1 }..).unwrap_or_default();
    }
    rest.get(quote.len()..).unwrap_or_default()
}

/// Bazel takes a tab for a space, except where it would indent a statement.
fn without_tabs(text: String) -> String {
    let (mut bytes, mut depth, mut is_indent) = (text.clone().into_bytes(), 0, true);
    for offset in code_in(text.as_bytes()) {
        match bytes[offset] {
            b'\t' if !is_indent || text[offset..].trim_start_matches([' ', '\t']).starts_with(['\n', '#']) => {
                bytes[offset] = b' '
            }
            b' ' | b'\t' => {}
            other => {
                depth += i32::from(b"([{".contains(&other)) - i32::from(b")]}".contains(&other));
                is_indent = other == b'\n' && depth == 0;
            }
        }
    }
    String::from_utf8(bytes).expect("one ASCII character took another's place")
}

/// Refuses an expression so deep that the parser or the compiler, which recurse, would run out of stack.
fn check_depth(text: &[u8], shown: &str) -> Result<(), Problem> {
    // For each open bracket, the operators since the last comma. Each makes the tree one level deeper.
    let (mut operators, mut total) = (vec![0], 0);
    for offset in code_in(text) {
        match text[offset] {
            b')' | b']' | b'}' if operators.len() > 1 => total -= operators.pop().unwrap_or_default(),
            byte @ (b',' | b'\n') if byte == b',' || operators.len() == 1 => {
                total -= operators.last_mut().map_or(0, std::mem::take)
            }
            byte if b"([{+-*/%|&^~<>.:".contains(&byte)
                || WORD_OPERATORS.iter().any(|it| text[offset..].starts_with(it)) =>
            {
                total += 1;
                operators.last_mut().into_iter().for_each(|count| *count += 1);
                operators.extend(b"([{".contains(&byte).then_some(0));
            }
            _ => continue,
        }
        if operators.len() > MAX_NESTING || total > MAX_OPERATORS {
            let line = text[..offset].iter().filter(|&&it| it == b'\n').count() + 1;
            let limits = format!("the limit of {MAX_NESTING} nested brackets or {MAX_OPERATORS} chained operators");
            return Err(Problem::new(format!("an expression is past {limits}")).at(format!("{shown}:{line}")));
        }
    }
    Ok(())
}
