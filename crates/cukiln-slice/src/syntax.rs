//! Small pieces of C++ grammar, as moves from one token index to another. `None` means "not recognised".

use std::ops::Range;

use crate::lex::{Line, Source};
use crate::names::*;

impl Source<'_> {
    pub fn at(&self, index: usize) -> Symbol {
        self.symbols.get(index).copied().unwrap_or(END)
    }

    /// Steps over one token, or over a whole bracketed group.
    pub fn next(&self, index: usize) -> usize {
        match self.at(index) {
            OPEN_PAREN | OPEN_BRACKET | OPEN_BRACE => self.partners[index] as usize + 1,
            _ => index + 1,
        }
    }

    /// The tokens inside the group that opens at `index`.
    pub fn inside(&self, index: usize) -> Range<usize> {
        index + 1..self.next(index) - 1
    }

    pub fn token_text(&self, index: usize) -> &[u8] {
        let end = self.starts.get(index + 1).map_or(self.text.len(), |&next| next as usize);
        &self.text[self.starts[index] as usize..end]
    }

    /// The token with nothing after it, if it is a word or punctuation, and up to the end of its line otherwise.
    pub fn spelling_at(&self, index: usize) -> &[u8] {
        let text = self.token_text(index);
        let length = match self.at(index) {
            STRING if text.iter().take_while(|&&byte| byte != b'"').any(|&byte| byte == b'R') => return text,
            STRING | PRAGMA | NUMBER => text.iter().position(|&byte| byte == b'\n'),
            _ => text.iter().position(u8::is_ascii_whitespace),
        };
        text[..length.unwrap_or(text.len())].trim_ascii_end()
    }

    pub fn spells(&self, index: usize, word: &str) -> bool {
        index < self.symbols.len() && self.spelling_at(index) == word.as_bytes()
    }

    pub fn is_auto(&self, index: usize) -> bool {
        self.at(index) == BUILTIN_TYPE && self.spells(index, "auto")
    }

    pub fn is_constexpr(&self, index: usize) -> bool {
        self.at(index) == INLINE && self.spells(index, "constexpr")
    }

    pub fn text_of(&self, tokens: Range<usize>) -> &[u8] {
        let last = tokens.end - 1;
        &self.text[self.starts[tokens.start] as usize..self.starts[last] as usize + self.spelling_at(last).len()]
    }

    /// With its quotes.
    pub fn path_of(&self, token: usize) -> &[u8] {
        self.files[self.line_of(token).file as usize].quoted_path
    }

    pub fn line_of(&self, token: usize) -> &Line {
        &self.lines[self.lines.partition_point(|line| line.tokens.end as usize <= token)]
    }

    pub fn ends_line(&self, token: usize) -> bool {
        self.line_of(token).tokens.end as usize == token + 1
    }

    /// Steps over the angle brackets that open at `open`. A bare comparison inside leaves them unbalanced.
    pub fn after_angles(&self, open: usize) -> Option<usize> {
        let mut depth = 1;
        let mut index = open + 1;
        while depth > 0 {
            match self.at(index) {
                LESS if self.opens_angles(index) => depth += 1,
                GREATER => depth -= 1,
                OPEN_BRACE if self.at(index - 1) == CLOSE_PAREN => return None,
                SEMICOLON | CLOSE_PAREN | CLOSE_BRACKET | CLOSE_BRACE | OPERATOR | END => return None,
                _ => {}
            }
            index = self.next(index);
        }
        Some(index)
    }

    fn opens_angles(&self, index: usize) -> bool {
        let before = self.at(index - 1);
        is_identifier(before) || before == TEMPLATE
    }

    /// Steps over an identifier and its template arguments, if it has any.
    pub fn after_template_id(&self, identifier: usize) -> Option<usize> {
        if self.at(identifier + 1) == LESS { self.after_angles(identifier + 1) } else { Some(identifier + 1) }
    }

    /// Splits parameters or template arguments at their commas.
    pub fn split_list(&self, list: Range<usize>) -> Option<Vec<Range<usize>>> {
        let mut parts = Vec::new();
        let (mut start, mut index) = (list.start, list.start);
        while index < list.end {
            index = match self.at(index) {
                COMMA => {
                    parts.push(start..index);
                    start = index + 1;
                    start
                }
                LESS if self.opens_angles(index) => self.after_angles(index)?,
                _ => self.next(index),
            };
        }
        parts.push(start..list.end);
        (index == list.end).then_some(parts)
    }

    /// Steps over a requires-clause: primary expressions joined by `&&` and `||`.
    pub fn after_requires_clause(&self, keyword: usize) -> Option<usize> {
        let mut index = keyword;
        loop {
            index += 1;
            index = match self.at(index) {
                OPEN_PAREN => self.next(index),
                REQUIRES if self.at(index + 1) == OPEN_PAREN => self.next(self.next(index + 1)),
                REQUIRES => self.next(index + 1),
                _ => self.after_qualified_name(index)?,
            };
            if !matches!(self.at(index), AND | OR) {
                return Some(index);
            }
        }
    }

    fn after_qualified_name(&self, start: usize) -> Option<usize> {
        let mut index = start + usize::from(self.at(start) == SCOPE);
        loop {
            if !is_identifier(self.at(index)) {
                return None;
            }
            index = self.after_template_id(index)?;
            if self.at(index) != SCOPE {
                return Some(index);
            }
            index += 1;
        }
    }

    /// Steps over the `;` that ends the statement in which `index` stands.
    pub fn after_semicolon(&self, mut index: usize) -> Option<usize> {
        loop {
            match self.at(index) {
                SEMICOLON => return Some(index + 1),
                CLOSE_BRACE | END => return None,
                _ => index = self.next(index),
            }
        }
    }

    /// Where a declaration of unknown shape has certainly ended. It may swallow its neighbours, which keeps them.
    pub fn after_unknown(&self, start: usize) -> usize {
        let mut index = start;
        loop {
            let symbol = self.at(index);
            if index > start && matches!(symbol, CLOSE_BRACE | END) {
                return index;
            }
            index = self.next(index);
            let starts_afresh = matches!(self.at(index), TEMPLATE | NAMESPACE | USING | ACCESS);
            if symbol == SEMICOLON || (symbol == OPEN_BRACE && starts_afresh) {
                return index;
            }
        }
    }

    /// Whether the tokens hold a one-word attribute, as `__attribute__((global))` holds `global`.
    pub fn has_attribute(&self, mut tokens: Range<usize>, word: Symbol) -> bool {
        tokens.any(|index| self.symbols[index] == word && index >= 3 && self.symbols[index - 3] == ATTRIBUTE)
    }

    /// Whether the tokens hold braces after a parameter list.
    pub fn has_function_body(&self, tokens: Range<usize>) -> bool {
        let symbols = &self.symbols[tokens];
        symbols
            .iter()
            .position(|&symbol| symbol == CLOSE_PAREN)
            .is_some_and(|first| symbols[first..].contains(&OPEN_BRACE))
    }

    /// The host compiler never sees the body of such a function.
    pub fn is_device_only(&self, function: Range<usize>) -> bool {
        let head = function.start..function.clone().find(|&index| self.at(index) == OPEN_BRACE).unwrap_or(function.end);
        self.has_attribute(head.clone(), DEVICE)
            && !self.has_attribute(head.clone(), HOST)
            && !head.into_iter().any(|index| self.is_constexpr(index))
    }

    /// Whether the tokens define a class.
    pub fn has_class(&self, tokens: Range<usize>) -> bool {
        tokens.filter(|&index| self.at(index) == CLASS).any(|keyword| {
            let mut index = keyword + 1;
            loop {
                index = match self.at(index) {
                    ATTRIBUTE | SPECIFIER_CALL => self.next(index + 1),
                    symbol if is_identifier(symbol) || symbol == OPEN_BRACKET => self.next(index),
                    symbol => return matches!(symbol, OPEN_BRACE | COLON),
                };
            }
        })
    }

    /// A function with an `auto` parameter is a template too.
    pub fn has_template(&self, mut tokens: Range<usize>) -> bool {
        tokens.any(|index| match self.at(index) {
            TEMPLATE => self.at(index + 1) == LESS && self.at(index + 2) != GREATER,
            OPEN_PAREN if index > 0 => {
                let mut outermost = std::iter::successors(Some(index + 1), |&it| Some(self.next(it)))
                    .take_while(|&it| it + 1 < self.next(index));
                outermost.any(|it| self.is_auto(it))
                    && self.at(index - 1) != TYPE_CALL
                    && !["for", "if", "while", "switch", "constexpr"].iter().any(|word| self.spells(index - 1, word))
            }
            _ => false,
        })
    }

    /// An index that is followed by a call counts too.
    pub fn has_lambda(&self, mut tokens: Range<usize>) -> bool {
        tokens.any(|index| {
            self.at(index) == CLOSE_BRACKET && matches!(self.at(index + 1), OPEN_PAREN | OPEN_BRACE | ATTRIBUTE)
        })
    }

    /// A lambda with `auto` parameters, or with template parameters, is a template that no keyword marks.
    pub fn has_generic_lambda(&self, tokens: Range<usize>) -> bool {
        tokens.filter(|&index| self.at(index) == CLOSE_BRACKET).any(|bracket| {
            let mut index = bracket + 1;
            while self.at(index) == ATTRIBUTE {
                index = self.next(index + 1);
            }
            match self.at(index) {
                LESS => {
                    matches!(self.at(index + 1), CLASS | TYPENAME | BUILTIN_TYPE)
                        || (is_identifier(self.at(index + 1)) && is_identifier(self.at(index + 2)))
                }
                OPEN_PAREN => self.inside(index).any(|index| self.is_auto(index)),
                _ => false,
            }
        })
    }
}
