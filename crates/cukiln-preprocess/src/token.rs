//! Tokens, whose spellings are small integers.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

/// A token of one character is its ASCII code.
pub type Symbol = u32;

const FIRST_WORD: Symbol = 128;

macro_rules! words {
    ($($name:ident = $spelling:literal,)*) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        enum Index { $($name,)* }
        $(pub const $name: Symbol = FIRST_WORD + Index::$name as Symbol;)*
        const WORDS: &[&str] = &[$($spelling,)*];
    };
}

words! {
    IF = "if", IFDEF = "ifdef", IFNDEF = "ifndef", ELIF = "elif", ELIFDEF = "elifdef", ELIFNDEF = "elifndef",
    ELSE = "else", ENDIF = "endif", DEFINE = "define", UNDEF = "undef", INCLUDE = "include",
    INCLUDE_NEXT = "include_next", PRAGMA = "pragma", DEFINED = "defined", PASTE = "##", ELLIPSIS = "...",
    VA_ARGS = "__VA_ARGS__", VA_OPT = "__VA_OPT__", HAS_INCLUDE = "__has_include",
    HAS_INCLUDE_NEXT = "__has_include_next", LINE = "__LINE__", FILE = "__FILE__", COUNTER = "__COUNTER__",
    PRAGMA_OPERATOR = "_Pragma", STRICT_ANSI = "__STRICT_ANSI__", OPENMP = "_OPENMP", GNUC = "__GNUC__",
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Kind {
    Name,
    /// A name that was met inside its own macro, and so is never expanded.
    Painted,
    /// A name that touches the literal before it.
    Suffix,
    Number,
    /// A string, a character or a header's name.
    Literal,
    Punctuation,
    /// Something that may stand only in lines that are skipped.
    Odd,
    /// In a macro's body: `x` and `#x`. The symbol is the parameter's number.
    Parameter,
    QuotedParameter,
    /// Where an expansion or an argument begins. It has the white space of what that replaces.
    Opening,
    /// Where one ends.
    Closing,
    /// Of a directive, an argument or the input.
    #[default]
    End,
}

/// The flags of a line marker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum System {
    #[default]
    No,
    Cxx,
    C,
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(align(16))]
pub struct Token {
    pub symbol: Symbol,
    /// For a token from a macro, the line on which that was called.
    pub line: u32,
    pub column: u16,
    pub kind: Kind,
    /// Of the file that spells it.
    pub system: System,
    pub follows_space: bool,
    pub starts_line: bool,
    /// `##` follows.
    pub pastes: bool,
    /// The compiler spelled it.
    pub is_built_in: bool,
}

impl Token {
    pub fn of_kind(kind: Kind) -> Self {
        Self { kind, ..Self::default() }
    }

    pub fn opening(self) -> Self {
        Self { follows_space: self.follows_space, ..Self::of_kind(Kind::Opening) }
    }

    pub fn is(self, punctuation: u8) -> bool {
        self.kind == Kind::Punctuation && self.symbol == Symbol::from(punctuation)
    }

    pub fn is_name(self) -> bool {
        matches!(self.kind, Kind::Name | Kind::Painted)
    }

    pub fn is_boundary(self) -> bool {
        matches!(self.kind, Kind::Opening | Kind::Closing)
    }
}

/// What the boundaries since the last token say about the space before the next.
#[derive(Clone, Copy, Default)]
pub struct Spacing {
    pub is_at_boundary: bool,
    decided: Option<bool>,
}

impl Spacing {
    pub fn add(&mut self, boundary: Token) {
        self.is_at_boundary = true;
        match boundary.kind {
            Kind::Opening => drop(self.decided.get_or_insert(boundary.follows_space)),
            _ => drop(self.decided.take_if(|has_space| !*has_space)),
        }
    }

    pub fn forget_space(&mut self) {
        self.decided = None;
    }

    pub fn has_space_before(self, token: Token) -> bool {
        self.decided.unwrap_or(token.follows_space)
    }

    /// One boundary that stands for them all.
    pub fn boundary(self) -> Token {
        let opening = |follows_space| Token { follows_space, ..Token::of_kind(Kind::Opening) };
        self.decided.map_or(Token::of_kind(Kind::Closing), opening)
    }
}

pub struct Names(IndexSet<Box<[u8]>, FxBuildHasher>);

impl Names {
    pub fn new() -> Self {
        let mut names = IndexSet::with_capacity_and_hasher(1 << 15, FxBuildHasher);
        names.extend((0..FIRST_WORD as u8).map(|byte| Box::from([byte])));
        names.extend(WORDS.iter().map(|word| word.as_bytes().into()));
        Self(names)
    }

    pub fn intern(&mut self, spelling: &[u8]) -> Symbol {
        match spelling {
            [byte] if byte.is_ascii() => Symbol::from(*byte),
            _ => self.0.get_index_of(spelling).unwrap_or_else(|| self.0.insert_full(spelling.into()).0) as Symbol,
        }
    }

    pub fn spelling(&self, token: Token) -> &[u8] {
        &self.0[token.symbol as usize]
    }

    /// Half of all tokens are one character, which needs no lookup.
    #[inline(always)]
    pub fn spell_into(&self, text: &mut Vec<u8>, token: Token) {
        match token.symbol {
            ..FIRST_WORD => text.push(token.symbol as u8),
            _ => text.extend_from_slice(self.spelling(token)),
        }
    }
}

/// A string literal that holds `text`.
pub fn quoted(text: &[u8]) -> Vec<u8> {
    let mut literal = vec![b'"'];
    escape_into(&mut literal, text);
    literal.push(b'"');
    literal
}

pub fn escape_into(literal: &mut Vec<u8>, text: &[u8]) {
    for &byte in text {
        match byte {
            b'\n' => literal.extend(b"\\n"),
            b'"' | b'\\' => literal.extend([b'\\', byte]),
            _ => literal.push(byte),
        }
    }
}
