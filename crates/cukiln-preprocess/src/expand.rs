//! Finds macro calls in the stream of tokens, and reads their expansions in their place.

use crate::definition::Macro;
use crate::pass::{Binding, MAX_DEPTH, Meaning, Pass};
use crate::token::*;
use crate::{Sure, unsure};

/// A little further on, GCC stops counting columns.
const LAST_COUNTED_COLUMN: u16 = 4000;

/// Tokens that are read before the rest of the file.
pub struct Expansion {
    tokens: Vec<Token>,
    next: usize,
    /// The macro, which cannot be called meanwhile.
    name: Option<Symbol>,
}

impl Pass<'_> {
    pub fn new_list(&mut self) -> Vec<Token> {
        self.spare_lists.pop().unwrap_or_default()
    }

    pub fn recycle(&mut self, mut list: Vec<Token>) {
        list.clear();
        self.spare_lists.push(list);
    }

    pub fn push(&mut self, tokens: Vec<Token>, name: Option<Symbol>) -> Sure<()> {
        self.spend(tokens.len() + 1)?;
        name.into_iter().for_each(|name| self.binding(name).is_expanding = true);
        self.expansions.push(Expansion { tokens, next: 0, name });
        Ok(())
    }

    pub fn pop(&mut self) {
        if let Some(Expansion { tokens, name, .. }) = self.expansions.pop() {
            name.into_iter().for_each(|name| self.binding(name).is_expanding = false);
            self.recycle(tokens);
        }
    }

    /// An end token is never passed.
    #[inline(always)]
    pub fn next_unexpanded(&mut self) -> Sure<Token> {
        let mut token = match self.expansions.last_mut() {
            None => self.next_in_file()?,
            Some(Expansion { tokens, next, .. }) if *next < tokens.len() => {
                let token = tokens[*next];
                *next += usize::from(token.kind != Kind::End);
                token
            }
            Some(_) => {
                self.pop();
                return Ok(Token::of_kind(Kind::Closing));
            }
        };
        match token.kind {
            Kind::Name if self.bindings.get(token.symbol as usize).is_some_and(|it| it.is_expanding) => {
                token.kind = Kind::Painted;
            }
            Kind::Odd => return unsure("it has a stray character, or a rare use of macros"),
            Kind::Suffix if self.is_defined(token.symbol) => return unsure("a macro's name touches a literal"),
            _ => {}
        }
        Ok(token)
    }

    #[inline(always)]
    pub fn next_expanded(&mut self) -> Sure<Token> {
        let token = self.next_unexpanded()?;
        let is_replaced = match self.meaning(token.symbol).filter(|_| token.kind == Kind::Name) {
            None => false,
            Some(Meaning::Special) => self.expand_special(token)?,
            Some(Meaning::Macro(definition, system)) => self.expand(token, &definition.clone(), *system)?,
        };
        Ok(if is_replaced { token.opening() } else { token })
    }

    /// As [`Self::next_expanded`], without the boundaries.
    pub fn next_significant(&mut self) -> Sure<Token> {
        loop {
            let token = self.next_expanded()?;
            if !token.is_boundary() {
                return Ok(token);
            }
        }
    }

    /// The next token that is not a boundary, unless a directive or the file's end comes first.
    pub fn upcoming(&self) -> Option<Token> {
        let pending = self.expansions.iter().rev().flat_map(|expansion| &expansion.tokens[expansion.next..]);
        pending.copied().find(|token| !token.is_boundary()).or_else(|| self.frame.upcoming())
    }

    pub fn deeper<T>(&mut self, work: impl FnOnce(&mut Self) -> Sure<T>) -> Sure<T> {
        if self.depth > MAX_DEPTH {
            return unsure("macros nest too deeply");
        }
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }

    /// Says whether this is a call.
    fn expand(&mut self, name: Token, definition: &Macro, system: Option<System>) -> Sure<bool> {
        if self.place.column > LAST_COUNTED_COLUMN && !self.is_in_directive {
            self.doubt();
        }
        if self.expansions.is_empty() {
            self.is_plain_call = definition.parameters.is_some();
        }
        let mut arguments = Vec::new();
        if let Some(parameters) = &definition.parameters {
            if !self.pass_opening_bracket()? {
                return Ok(false);
            }
            arguments = self.collect_arguments(parameters.len(), definition.is_variadic)?;
        }
        let tokens = self.substitute(name, definition, system, &arguments)?;
        arguments.into_iter().for_each(|argument| self.recycle(argument));
        self.push(tokens, Some(name.symbol))?;
        Ok(true)
    }

    fn pass_opening_bracket(&mut self) -> Sure<bool> {
        let mut spacing = Spacing::default();
        let is_at_boundary = |it: &Expansion| it.tokens.get(it.next).is_none_or(|token| token.is_boundary());
        while self.expansions.last().is_some_and(is_at_boundary) {
            spacing.add(self.next_unexpanded()?);
        }
        let is_call = self.upcoming().is_some_and(|token| token.is(b'('));
        self.has_looked_ahead |= self.expansions.is_empty() && self.frame.upcoming().is_some();
        if !is_call && spacing.is_at_boundary {
            let mut tokens = self.new_list();
            tokens.push(spacing.boundary());
            self.push(tokens, None)?;
        }
        Ok(is_call)
    }

    /// Reads from `(` to `)`. There is no list for variable arguments that were left out.
    fn collect_arguments(&mut self, count: usize, is_variadic: bool) -> Sure<Vec<Vec<Token>>> {
        let was_collecting = std::mem::replace(&mut self.is_collecting, true);
        let (mut arguments, mut argument, mut depth) = (Vec::with_capacity(count), self.new_list(), 0);
        self.next_unexpanded()?;
        loop {
            let takes_the_rest = is_variadic && arguments.len() + 1 == count;
            if !argument.is_empty() {
                self.copy_while(&mut argument, |token, binding| match token.kind {
                    Kind::Punctuation if depth == 0 && ends_argument(token, takes_the_rest) => false,
                    Kind::Punctuation => {
                        depth += nesting(token);
                        true
                    }
                    _ => !binding.is_some_and(|it| it.is_expanding),
                });
            }
            let token = self.next_unexpanded()?;
            if token.kind == Kind::End {
                return unsure("a macro's arguments have no end");
            } else if depth == 0 && ends_argument(token, takes_the_rest) {
                while argument.pop_if(|last| last.is_boundary()).is_some() {}
                arguments.push(std::mem::replace(&mut argument, self.new_list()));
                if token.is(b')') {
                    break;
                }
            } else if !token.is_boundary() || !argument.is_empty() {
                depth += nesting(token);
                argument.push(token);
            }
        }
        self.is_collecting = was_collecting;
        self.recycle(argument);
        // `f()` has no argument, unless it must have one.
        if count == 0 || count == 1 && is_variadic && !self.is_defined(STRICT_ANSI) {
            arguments.pop_if(|only| only.is_empty() && count < 2);
        }
        if arguments.len() + 1 == count && is_variadic {
            if self.command.is_pedantic && count > 1 {
                self.doubt_silence();
            }
        } else if arguments.len() != count {
            return unsure("a macro has the wrong number of arguments");
        }
        Ok(arguments)
    }

    /// Moves a run of pending tokens to `list` at once, which is much faster than reading each. A name has its binding.
    #[inline(always)]
    fn copy_while(&mut self, list: &mut Vec<Token>, mut passes: impl FnMut(Token, Option<&Binding>) -> bool) {
        let Some(Expansion { tokens, next, .. }) = self.expansions.last_mut() else { return };
        let run = tokens[*next..].iter().take_while(|token| match token.kind {
            Kind::End | Kind::Odd | Kind::Suffix => false,
            Kind::Name => passes(**token, self.bindings.get(token.symbol as usize)),
            _ => passes(**token, None),
        });
        let end = *next + run.count();
        list.extend_from_slice(&tokens[std::mem::replace(next, end)..end]);
    }

    /// An argument with the macros in it expanded.
    pub fn expand_argument(&mut self, argument: &[Token]) -> Sure<Vec<Token>> {
        let mut expanded = self.new_list();
        if !argument.iter().any(|token| token.kind == Kind::Name && self.is_defined(token.symbol)) {
            expanded.extend(argument);
            return Ok(expanded);
        }
        let mut tokens = self.new_list();
        tokens.extend(argument.iter().copied().chain([Token::of_kind(Kind::End)]));
        self.push(tokens, None)?;
        self.deeper(|pass| {
            loop {
                pass.copy_while(&mut expanded, |token, binding| {
                    !token.is_boundary() && binding.is_none_or(|it| it.meaning.is_none())
                });
                match pass.next_expanded()? {
                    Token { kind: Kind::End, .. } => return Ok(()),
                    token => push_unless_idle(&mut expanded, token),
                }
            }
        })?;
        self.pop();
        Ok(expanded)
    }
}

fn ends_argument(token: Token, takes_the_rest: bool) -> bool {
    token.is(b')') || token.is(b',') && !takes_the_rest
}

fn nesting(token: Token) -> i32 {
    i32::from(token.is(b'(')) - i32::from(token.is(b')'))
}

/// Leaves out a boundary that changes no spacing. Nested calls would otherwise copy more of them than of tokens.
#[inline(always)]
fn push_unless_idle(tokens: &mut Vec<Token>, token: Token) {
    match tokens[..] {
        _ if !token.is_boundary() => tokens.push(token),
        [.., last] if last.kind == token.kind => {}
        [.., before, last] if before.kind == Kind::Closing && last.kind == Kind::Opening => {
            tokens.pop_if(|last| !last.follows_space);
        }
        _ => tokens.push(token),
    }
}
