//! Puts the arguments into a macro's body, with `#` and `##`.

use crate::definition::Macro;
use crate::lex::single;
use crate::pass::Pass;
use crate::token::*;
use crate::{Sure, unsure};

impl Pass<'_> {
    /// `system` is absent for the compiler's own macros.
    pub fn substitute(
        &mut self,
        name: Token,
        definition: &Macro,
        system: Option<System>,
        arguments: &[Vec<Token>],
    ) -> Sure<Vec<Token>> {
        let (mut tokens, mut has_pastes) = (self.new_list(), false);
        let mut expanded = vec![None; definition.parameters.as_ref().map_or(0, Vec::len)];
        for (index, &token) in definition.body.iter().enumerate() {
            has_pastes |= token.pastes;
            if !matches!(token.kind, Kind::Parameter | Kind::QuotedParameter) {
                tokens.push(Token { system: system.unwrap_or(name.system), is_built_in: system.is_none(), ..token });
                continue;
            }
            let number = token.symbol as usize;
            let argument = arguments.get(number).map_or(&[][..], Vec::as_slice);
            let follows_paste = index > 0 && definition.body[index - 1].pastes;
            tokens.extend((index > 0 && !follows_paste).then(|| token.opening()));
            let start = tokens.len();
            if token.kind == Kind::QuotedParameter {
                tokens.push(self.quote(argument)?);
            } else if token.pastes || follows_paste {
                let is_rest = definition.is_variadic && number + 1 == expanded.len();
                // GNU's `, ## __VA_ARGS__` pastes nothing, and drops the comma if the arguments were left out.
                let follows_comma = is_rest && tokens.last().is_some_and(|last| last.is(b','));
                if !token.pastes && follows_comma && number == arguments.len() {
                    tokens.pop();
                } else if let Some(last) = tokens.last_mut().filter(|_| !token.pastes) {
                    last.pastes &= !follows_comma && !argument.is_empty();
                }
                tokens.extend(argument);
            } else {
                if expanded[number].is_none() {
                    expanded[number] = Some(self.expand_argument(argument)?);
                }
                tokens.extend_from_slice(expanded[number].as_deref().unwrap_or_default());
                self.spend(tokens.len() - start)?;
            }
            match token.pastes {
                true => tokens[start..].last_mut().into_iter().for_each(|last| last.pastes = true),
                false => tokens.push(Token::of_kind(Kind::Closing)),
            }
        }
        expanded.into_iter().flatten().for_each(|list| self.recycle(list));
        tokens.iter_mut().for_each(|token| token.line = name.line);
        if has_pastes { self.paste_all(tokens) } else { Ok(tokens) }
    }

    fn paste_all(&mut self, tokens: Vec<Token>) -> Sure<Vec<Token>> {
        let (mut pasted, mut rest) = (self.new_list(), tokens.iter());
        while let Some(&(mut token)) = rest.next() {
            if !token.pastes {
                pasted.push(token);
                continue;
            }
            while token.pastes {
                let is_plain = |it: &Token| {
                    matches!(it.kind, Kind::Name | Kind::Painted | Kind::Number | Kind::Punctuation | Kind::Literal)
                };
                let Some(&right) = rest.next().filter(|right| is_plain(right) && is_plain(&token)) else {
                    return unsure("`##` has an unusual operand");
                };
                let names = &mut self.shared.names;
                let Token { kind, symbol, .. } =
                    single(&[names.spelling(token), names.spelling(right)].concat(), names)?;
                token = Token { kind, symbol, pastes: right.pastes, ..token };
                self.spend(self.shared.names.spelling(token).len())?;
            }
            pasted.extend([token.opening(), token, Token::of_kind(Kind::Closing)]);
        }
        self.recycle(tokens);
        Ok(pasted)
    }

    fn quote(&mut self, argument: &[Token]) -> Sure<Token> {
        let (mut text, mut spacing) = (vec![b'"'], Spacing::default());
        for &token in argument {
            if token.is_boundary() {
                spacing.add(token);
                continue;
            }
            if std::mem::take(&mut spacing).has_space_before(token) && text.len() > 1 {
                text.push(b' ');
            }
            escape_into(&mut text, self.shared.names.spelling(token));
        }
        text.push(b'"');
        self.spend(text.len())?;
        let symbol = self.shared.names.intern(&text);
        // GCC gives the string the place of the last token that it made, which need not be in this file.
        let system = self.computed_in.unwrap_or(self.frame.header.system);
        if system != self.frame.header.system {
            self.doubt();
        }
        Ok(Token { symbol, system, ..Token::of_kind(Kind::Literal) })
    }
}
