//! Evaluates the condition of `#if` and `#elif`.

use crate::definition::NAMED_OPERATORS;
use crate::pass::{MAX_DEPTH, Pass};
use crate::token::*;
use crate::{Sure, unsure};

/// From the loosest to the tightest.
const BINARY_OPERATORS: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", ">", "<=", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];
const OTHER_OPERATORS: [&str; 6] = ["(", ")", "!", "~", "?", ":"];

/// A result that would wrap round is not computed, so one wide integer holds both kinds.
#[derive(Clone, Copy, PartialEq)]
struct Value {
    number: i128,
    is_unsigned: bool,
}

impl From<bool> for Value {
    fn from(truth: bool) -> Self {
        Self { number: truth.into(), is_unsigned: false }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Term {
    Value(Value),
    /// A name that is no macro, and so counts as 0.
    Undefined,
    /// With its precedence, from 1, if it can be binary.
    Operator(&'static str, usize),
}

impl Pass<'_> {
    pub fn condition(&mut self) -> Sure<bool> {
        let mut terms = Vec::with_capacity(16);
        loop {
            let token = self.next_significant()?;
            let spelling = self.shared.names.spelling(token);
            terms.push(match token.kind {
                Kind::End => break,
                _ if token.symbol == DEFINED => Term::Value(self.defined()?.into()),
                Kind::Number => Term::Value(number(spelling).map_or_else(|| unsure("a number is unusual"), Ok)?),
                _ if spelling == b"true" || spelling == b"false" => Term::Value((spelling == b"true").into()),
                Kind::Name | Kind::Painted => match NAMED_OPERATORS.iter().find(|it| it.0.as_bytes() == spelling) {
                    Some((_, sign)) => operator(sign.as_bytes())?,
                    None => Term::Undefined,
                },
                _ => operator(spelling)?,
            });
        }
        let mut parser = Parser { rest: &terms, depth: 0, read_undefined: false };
        let value = parser.choice(true).filter(|_| parser.rest.is_empty());
        if parser.read_undefined && self.command.warns_of_undefined {
            self.doubt_silence();
        }
        value.map_or_else(|| unsure("a condition is unusual"), |value| Ok(value.number != 0))
    }

    fn defined(&mut self) -> Sure<bool> {
        // GCC can warn of one that a macro made.
        if self.expansions.len() > 1 {
            self.doubt_silence();
        }
        let mut next = || {
            loop {
                match self.next_unexpanded()? {
                    token if token.is_boundary() => {}
                    token => return Sure::Ok(token),
                }
            }
        };
        let first = next()?;
        let (name, is_closed) = if first.is(b'(') { (next()?, next()?.is(b')')) } else { (first, true) };
        let name = crate::definition::macro_name(name, &self.shared.names)?;
        if is_closed { Ok(self.is_defined(name)) } else { unsure("a bracket is missing") }
    }
}

fn operator(spelling: &[u8]) -> Sure<Term> {
    let levels = [&OTHER_OPERATORS[..]].into_iter().chain(BINARY_OPERATORS).enumerate();
    let mut all = levels.flat_map(|(level, signs)| signs.iter().map(move |&sign| (sign, level)));
    let found = all.find(|(sign, _)| sign.as_bytes() == spelling);
    found.map_or_else(|| unsure("a condition is unusual"), |(sign, level)| Ok(Term::Operator(sign, level)))
}

fn number(spelling: &[u8]) -> Option<Value> {
    let text = str::from_utf8(spelling).ok()?;
    let digits = text.trim_end_matches(['u', 'U', 'l', 'L']);
    let suffix = &text[digits.len()..];
    let length = suffix.strip_prefix(['u', 'U']).or(suffix.strip_suffix(['u', 'U']));
    ["", "l", "L", "ll", "LL"].contains(&length.unwrap_or(suffix)).then_some(())?;
    let (digits, radix) = match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
        Some(digits) => (digits, 16),
        None => (digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    let number = u64::from_str_radix(digits, radix).ok()?;
    let is_large = i64::try_from(number).is_err();
    (!is_large || radix != 10 || length.is_some())
        .then_some(Value { number: number.into(), is_unsigned: is_large || length.is_some() })
}

struct Parser<'t> {
    rest: &'t [Term],
    depth: usize,
    read_undefined: bool,
}

/// Each method gives `None` where GCC would object or wrap round. `counts` is false in an operand that is not evaluated.
impl Parser<'_> {
    fn take(&mut self, sign: &str) -> bool {
        let is_next = matches!(self.rest.first(), Some(Term::Operator(next, _)) if *next == sign);
        self.rest = &self.rest[usize::from(is_next)..];
        is_next
    }

    fn nested(&mut self, read: impl FnOnce(&mut Self) -> Option<Value>) -> Option<Value> {
        self.depth += 1;
        let value = (self.depth < MAX_DEPTH).then(|| read(self))?;
        self.depth -= 1;
        value
    }

    fn choice(&mut self, counts: bool) -> Option<Value> {
        let test = self.binary(1, counts)?;
        if !self.take("?") {
            return Some(test);
        }
        let holds = test.number != 0;
        let yes = self.nested(|it| it.choice(counts && holds))?;
        self.take(":").then_some(())?;
        let no = self.nested(|it| it.choice(counts && !holds))?;
        let is_unsigned = yes.is_unsigned || no.is_unsigned;
        (!is_unsigned || yes.number.min(no.number) >= 0)
            .then_some(Value { number: if holds { yes.number } else { no.number }, is_unsigned })
    }

    fn binary(&mut self, loosest: usize, counts: bool) -> Option<Value> {
        let mut left = self.unary(counts)?;
        while let [Term::Operator(sign, level), rest @ ..] = self.rest
            && *level >= loosest
        {
            self.rest = rest;
            let is_decided = *sign == if left.number == 0 { "&&" } else { "||" };
            let right = self.binary(level + 1, counts && !is_decided)?;
            left = apply(left, sign, right, counts)?;
        }
        Some(left)
    }

    fn unary(&mut self, counts: bool) -> Option<Value> {
        let (first, rest) = self.rest.split_first()?;
        self.rest = rest;
        match *first {
            Term::Value(value) => Some(value),
            Term::Undefined => {
                self.read_undefined |= counts;
                Some(false.into())
            }
            Term::Operator("(", _) => self.nested(|it| it.choice(counts)).filter(|_| self.take(")")),
            Term::Operator(sign, _) => {
                let operand = self.nested(|it| it.unary(counts))?;
                match sign {
                    "!" => Some((operand.number == 0).into()),
                    "~" if operand.is_unsigned => {
                        Some(Value { number: operand.number ^ i128::from(u64::MAX), ..operand })
                    }
                    "~" => Some(Value { number: !operand.number, ..operand }),
                    "+" | "-" => apply(false.into(), sign, operand, counts),
                    _ => None,
                }
            }
        }
    }
}

fn apply(left: Value, sign: &str, right: Value, counts: bool) -> Option<Value> {
    let (a, b, is_shift) = (left.number, right.number, matches!(sign, "<<" | ">>"));
    let is_unsigned = left.is_unsigned || right.is_unsigned && !is_shift;
    let number = match sign {
        "||" => return Some((a != 0 || b != 0).into()),
        "&&" => return Some((a != 0 && b != 0).into()),
        _ if is_unsigned && a.min(b) < 0 => return None,
        "==" => return Some((a == b).into()),
        "!=" => return Some((a != b).into()),
        "<" => return Some((a < b).into()),
        ">" => return Some((a > b).into()),
        "<=" => return Some((a <= b).into()),
        ">=" => return Some((a >= b).into()),
        "|" => Some(a | b),
        "^" => Some(a ^ b),
        "&" => Some(a & b),
        "<<" => (0..63).contains(&b).then(|| a << b),
        ">>" => (0..64).contains(&b).then(|| a >> b),
        "+" => Some(a + b),
        "-" => Some(a - b),
        "*" => a.checked_mul(b),
        "/" => a.checked_div(b),
        _ => a.checked_rem(b),
    };
    let fits = |&number: &i128| if is_unsigned { u64::try_from(number).is_ok() } else { i64::try_from(number).is_ok() };
    Some(Value { number: number.filter(fits).or((!counts).then_some(0))?, is_unsigned })
}
