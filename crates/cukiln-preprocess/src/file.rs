//! A source as tokens, with its directives indexed so that a branch which is not taken costs nothing.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::definition::Macro;
use crate::lex::lex;
use crate::token::*;
use crate::{Sure, unsure};

pub struct File {
    pub tokens: Vec<Token>,
    pub directives: Vec<Directive>,
    /// The macro whose definition makes the whole file empty.
    pub guard: Option<Symbol>,
    /// `#pragma once` takes files with the same contents and the same time, in seconds, for one.
    pub identity: (u128, i64),
}

pub struct Directive {
    /// From the `#` to the end token.
    pub tokens: Range<usize>,
    pub name: Symbol,
    /// The index of the `#elif`, `#else` or `#endif` that ends this branch.
    pub next_branch: usize,
    pub definition: OnceLock<Sure<Arc<Macro>>>,
}

impl File {
    pub fn parse(text: &[u8], time: i64, names: &mut Names) -> Sure<Self> {
        let tokens = lex(text, names)?;
        let (mut directives, mut open, mut start) = (Vec::<Directive>::new(), Vec::new(), 0);
        for (index, token) in tokens.iter().enumerate() {
            if token.starts_line {
                start = index;
            } else if token.kind == Kind::End {
                let name = tokens[start + 1].symbol;
                if matches!(name, ELIF | ELSE | ENDIF) {
                    let follows = |&earlier: &usize| directives[earlier].name != ELSE || name == ENDIF;
                    let Some(earlier) = open.pop().filter(follows) else { return unsure("a branch has no `#if`") };
                    directives[earlier].next_branch = directives.len();
                } else if matches!(name, ELIFDEF | ELIFNDEF) {
                    return unsure("it has `#elifdef`");
                }
                open.extend(matches!(name, IF | IFDEF | IFNDEF | ELIF | ELSE).then_some(directives.len()));
                directives.push(Directive {
                    tokens: start..index + 1,
                    name,
                    next_branch: 0,
                    definition: OnceLock::new(),
                });
            }
        }
        if !open.is_empty() {
            return unsure("an `#if` has no end");
        }
        let mut file = Self { tokens, directives, guard: None, identity: (xxhash_rust::xxh3::xxh3_128(text), time) };
        file.guard = file.find_guard();
        Ok(file)
    }

    /// What follows a directive's name, the end token included.
    pub fn operands(&self, directive: &Directive) -> &[Token] {
        &self.tokens[(directive.tokens.start + 2).min(directive.tokens.end - 1)..directive.tokens.end]
    }

    fn find_guard(&self) -> Option<Symbol> {
        let first = self.directives.first().filter(|first| first.tokens.start == 0 && first.next_branch != 0)?;
        let name = match (first.name, self.operands(first)) {
            (IFNDEF, [name, _]) => name,
            (IF, [not, defined, name, _]) if not.is(b'!') && defined.symbol == DEFINED => name,
            (IF, [not, defined, _, name, _, _]) if not.is(b'!') && defined.symbol == DEFINED => name,
            _ => return None,
        };
        let last = &self.directives[first.next_branch];
        (last.name == ENDIF && last.tokens.end == self.tokens.len() && name.is_name()).then_some(name.symbol)
    }
}
