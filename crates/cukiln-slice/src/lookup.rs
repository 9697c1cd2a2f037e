//! Tells a member from its namesakes in namespaces: `x.swap` cannot find `std::swap`, nor the other way round.

use crate::Origin;
use crate::declaration::Declaration;
use crate::items::{Item, Parser};
use crate::lex::Source;
use crate::names::*;

/// Words that the lexer takes for identifiers, and that `::name` can follow.
const KEYWORDS: [&str; 8] = ["return", "else", "do", "case", "delete", "co_return", "co_await", "co_yield"];

/// A set of the kinds of scope.
#[derive(Clone, Copy, PartialEq)]
pub struct Scopes(u8);

impl Scopes {
    pub const NONE: Self = Self(0);
    pub const CLASSES: Self = Self(1);
    pub const NAMESPACES: Self = Self(2);
    pub const ALL: Self = Self(3);

    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Default for Scopes {
    fn default() -> Self {
        Self::ALL
    }
}

impl Parser<'_, '_> {
    /// Constructors and operators wait for their classes' names, wherever those are spelled.
    pub fn scopes_of(&self, item: &Item, declaration: &Declaration) -> Scopes {
        let is_named_function = item.is_function && declaration.has_type && !item.is_operator;
        match &declaration.path[..] {
            _ if item.parent.is_some() => Scopes::CLASSES,
            [_] if is_named_function => Scopes::NAMESPACES,
            [.., class, _] if is_named_function && !self.roles[class.symbol as usize].namespace => Scopes::CLASSES,
            _ => Scopes::ALL,
        }
    }
}

pub struct Lookup<'s, 'a> {
    source: &'s Source<'a>,
    /// For each name, where one that it qualifies is looked up.
    qualifies: Vec<Scopes>,
}

impl<'s, 'a> Lookup<'s, 'a> {
    pub fn new(source: &'s Source<'a>) -> Self {
        let mut qualifies = vec![Scopes::CLASSES; source.names.count()];
        let mut in_namespace_head = false;
        for &symbol in &source.symbols {
            in_namespace_head = symbol == NAMESPACE || in_namespace_head && !matches!(symbol, OPEN_BRACE | SEMICOLON);
            if in_namespace_head {
                qualifies[symbol as usize] = Scopes::ALL;
            }
        }
        for (word, scopes) in KEYWORDS.map(|word| (word, Scopes::ALL)).into_iter().chain([("std", Scopes::NAMESPACES)])
        {
            source.names.find(word.as_bytes()).into_iter().for_each(|symbol| qualifies[symbol as usize] = scopes);
        }
        Self { source, qualifies }
    }

    /// Where the names in an item that nothing qualifies are looked up.
    pub fn around(&self, item: &Item) -> Scopes {
        let is_outside_classes = item.found_in == Scopes::NAMESPACES && !self.source.has_class(item.tokens.clone());
        if is_outside_classes { Scopes::NAMESPACES } else { Scopes::ALL }
    }

    pub fn of_token(&self, index: usize, around: Scopes) -> Scopes {
        let source = self.source;
        let before = |count: usize| source.at(index.wrapping_sub(count));
        match before(1) {
            // Before `<`, compilers look around the expression too.
            DOT | ARROW if source.at(index + 1) != LESS => Scopes::CLASSES,
            DOT | ARROW | TEMPLATE | TILDE => Scopes::ALL,
            SCOPE if is_identifier(before(2)) => match self.qualifies[before(2) as usize] {
                // Users' code may have keywords that are not known here.
                Scopes::CLASSES if source.origins[index] == Origin::User => Scopes::ALL,
                scopes => scopes,
            },
            SCOPE => Scopes::ALL,
            _ => around,
        }
    }
}
