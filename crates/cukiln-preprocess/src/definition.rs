//! Reads what follows `#define`.

use crate::token::*;
use crate::{Sure, unsure};

/// C++ takes these for operators, in a directive too.
pub const NAMED_OPERATORS: [(&str, &str); 11] = [
    ("and", "&&"),
    ("or", "||"),
    ("not", "!"),
    ("not_eq", "!="),
    ("bitand", "&"),
    ("bitor", "|"),
    ("xor", "^"),
    ("compl", "~"),
    ("and_eq", "&="),
    ("or_eq", "|="),
    ("xor_eq", "^="),
];

#[derive(Default)]
pub struct Macro {
    /// Absent if it takes no arguments in brackets.
    pub parameters: Option<Vec<Symbol>>,
    pub is_variadic: bool,
    pub body: Vec<Token>,
    /// Those of the literals in it.
    pub suffixes: Vec<Symbol>,
    /// Its definition can draw a warning.
    pub is_unusual: bool,
}

/// The name that a directive is about.
pub fn macro_name(token: Token, names: &Names) -> Sure<Symbol> {
    let is_operator = NAMED_OPERATORS.iter().any(|(word, _)| word.as_bytes() == names.spelling(token));
    match token.is_name() && !is_operator && !matches!(token.symbol, DEFINED | VA_ARGS | VA_OPT) {
        true => Ok(token.symbol),
        false => unsure("a macro has no proper name"),
    }
}

impl Macro {
    /// `tokens` are those between the macro's name and the end token.
    pub fn parse(mut tokens: &[Token]) -> Sure<Self> {
        let mut new = Self::default();
        match tokens {
            [paren, rest @ ..] if paren.is(b'(') && !paren.follows_space => tokens = new.read_parameters(rest)?,
            [first, ..] => new.is_unusual = !first.follows_space,
            [] => {}
        }
        let number = |token: &Token| {
            let is_name = matches!(token.kind, Kind::Name | Kind::Suffix);
            Some(new.parameters.as_ref()?.iter().position(|&name| is_name && name == token.symbol)? as Symbol)
        };
        let (mut rest, mut body) = (tokens.iter(), Vec::<Token>::with_capacity(tokens.len()));
        while let Some(&(mut token)) = rest.next() {
            if token.symbol == PASTE {
                match body.last_mut().filter(|last| !last.pastes && !rest.as_slice().is_empty()) {
                    Some(last) => last.pastes = true,
                    None => return unsure("`##` lacks an operand"),
                }
                continue;
            }
            if token.is(b'#') && new.parameters.is_some() {
                let Some(symbol) = rest.next().and_then(number) else { return unsure("`#` lacks a parameter") };
                token = Token { kind: Kind::QuotedParameter, symbol, ..token };
            } else if let Some(symbol) = number(&token) {
                token =
                    Token { kind: if token.kind == Kind::Name { Kind::Parameter } else { Kind::Odd }, symbol, ..token };
            } else if matches!(token.symbol, VA_ARGS | VA_OPT) {
                token.kind = Kind::Odd;
            }
            new.is_unusual |= token.kind == Kind::Odd;
            body.push(Token { follows_space: token.follows_space && !body.is_empty(), ..token });
        }
        let suffixes = body.iter().filter(|token| token.kind == Kind::Suffix).map(|token| token.symbol).collect();
        Ok(Self { body, suffixes, ..new })
    }

    /// Returns what follows them.
    fn read_parameters<'t>(&mut self, tokens: &'t [Token]) -> Sure<&'t [Token]> {
        let Some(end) = tokens.iter().position(|token| token.is(b')')) else { return unsure("a `(` has no end") };
        let parameters = self.parameters.insert(Vec::new());
        for parameter in tokens[..end].split(|token| token.is(b',')).filter(|_| end > 0) {
            let name = match *parameter {
                _ if self.is_variadic => None,
                [dots] if dots.symbol == ELLIPSIS => Some(VA_ARGS),
                [name] if name.is_name() && name.symbol != VA_ARGS => Some(name.symbol),
                [name, dots] if name.is_name() && dots.symbol == ELLIPSIS => Some(name.symbol),
                _ => None,
            };
            let Some(name) = name.filter(|name| !parameters.contains(name)) else {
                return unsure("a macro has a bad parameter");
            };
            parameters.push(name);
            self.is_variadic = parameter.last().is_some_and(|last| last.symbol == ELLIPSIS);
            self.is_unusual |= parameter.len() > 1;
        }
        Ok(&tokens[end + 1..])
    }

    /// Whether one may be defined again as the other.
    pub fn is_like(&self, other: &Self) -> bool {
        let essence = |token: &Token| (token.kind, token.symbol, token.follows_space, token.pastes);
        self.parameters == other.parameters
            && self.is_variadic == other.is_variadic
            && self.body.iter().map(essence).eq(other.body.iter().map(essence))
    }
}
