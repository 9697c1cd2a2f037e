//! Tokens as small integers: punctuation, the words that the slicer knows, then every other identifier.

use rustc_hash::FxHashMap;

/// Single-character punctuation is its ASCII code.
pub type Symbol = u32;

pub const OPEN_PAREN: Symbol = b'(' as Symbol;
pub const CLOSE_PAREN: Symbol = b')' as Symbol;
pub const OPEN_BRACKET: Symbol = b'[' as Symbol;
pub const CLOSE_BRACKET: Symbol = b']' as Symbol;
pub const OPEN_BRACE: Symbol = b'{' as Symbol;
pub const CLOSE_BRACE: Symbol = b'}' as Symbol;
pub const LESS: Symbol = b'<' as Symbol;
pub const GREATER: Symbol = b'>' as Symbol;
pub const SEMICOLON: Symbol = b';' as Symbol;
pub const COLON: Symbol = b':' as Symbol;
pub const COMMA: Symbol = b',' as Symbol;
pub const ASSIGN: Symbol = b'=' as Symbol;
pub const STAR: Symbol = b'*' as Symbol;
pub const AMPERSAND: Symbol = b'&' as Symbol;
pub const DOT: Symbol = b'.' as Symbol;
pub const TILDE: Symbol = b'~' as Symbol;

pub const END: Symbol = 128;
pub const SCOPE: Symbol = 129;
pub const ARROW: Symbol = 130;
pub const ELLIPSIS: Symbol = 131;
pub const AND: Symbol = 132;
pub const OR: Symbol = 133;
/// An operator such as `<=`, which must not be mistaken for a bracket or an initialiser.
pub const COMPOUND: Symbol = 134;
pub const NUMBER: Symbol = 135;
pub const STRING: Symbol = 136;
/// A whole pragma line that belongs to the code after it.
pub const PRAGMA: Symbol = 137;
const FIRST_WORD: Symbol = 138;

macro_rules! words {
    ($($name:ident = $($spelling:literal)|+,)*) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        enum Index { $($name,)* }
        $(pub const $name: Symbol = FIRST_WORD + Index::$name as Symbol;)*
        const WORDS: &[&[&str]] = &[$(&[$($spelling),+],)*];
    };
}

words! {
    ASM = "asm" | "__asm" | "__asm__",
    ATTRIBUTE = "__attribute__" | "__attribute",
    BUILTIN_TYPE = "bool" | "char" | "char16_t" | "char32_t" | "double" | "float" | "int" | "long" | "short" | "signed"
        | "unsigned" | "void" | "wchar_t" | "auto" | "__int128" | "__signed__" | "_Complex" | "__complex__",
    CLASS = "class" | "struct" | "union",
    CONCEPT = "concept",
    ENUM = "enum",
    EXPRESSION_WORD = "sizeof" | "new" | "not" | "and" | "or" | "xor" | "bitand" | "bitor" | "compl" | "not_eq",
    EXTERN = "extern",
    FRIEND = "friend",
    IGNORED = "__extension__" | "mutable",
    INLINE = "inline" | "__inline" | "__inline__" | "constexpr" | "consteval",
    NAMESPACE = "namespace",
    OPERATOR = "operator",
    ACCESS = "public" | "protected" | "private",
    QUALIFIER = "const" | "volatile" | "__const" | "__restrict" | "__restrict__" | "__volatile__",
    REQUIRES = "requires",
    SPECIFIER_CALL = "noexcept" | "throw" | "explicit" | "alignas",
    STATIC = "static",
    STATIC_ASSERT = "static_assert" | "_Static_assert",
    TEMPLATE = "template",
    TRY = "try",
    TYPEDEF = "typedef",
    TYPENAME = "typename",
    TYPE_CALL = "decltype" | "__decltype" | "typeof" | "__typeof" | "__typeof__" | "__underlying_type",
    USING = "using",
    VIRTUAL = "virtual",
    // From here on the words are ordinary identifiers with a meaning in some places.
    FINAL = "final",
    OVERRIDE = "override",
    GLOBAL = "global",
    DEVICE = "device",
    HOST = "host",
    CONSTANT = "constant",
    MANAGED = "managed",
    SHARED = "shared",
    DEVICE_BUILTIN = "device_builtin",
}

pub fn is_identifier(symbol: Symbol) -> bool {
    symbol >= FINAL
}

pub struct Names<'a> {
    symbols: FxHashMap<&'a [u8], Symbol>,
    spellings: Vec<&'a [u8]>,
}

impl<'a> Names<'a> {
    pub fn new() -> Self {
        let mut symbols = FxHashMap::with_capacity_and_hasher(1 << 14, Default::default());
        let mut spellings = vec![&b""[..]; FIRST_WORD as usize];
        for word in WORDS {
            symbols.extend(word.iter().map(|spelling| (spelling.as_bytes(), spellings.len() as Symbol)));
            spellings.push(word[0].as_bytes());
        }
        Self { symbols, spellings }
    }

    pub fn intern(&mut self, spelling: &'a [u8]) -> Symbol {
        if let Some(&symbol) = self.symbols.get(spelling) {
            return symbol;
        }
        let symbol = self.spellings.len() as Symbol;
        self.symbols.insert(spelling, symbol);
        self.spellings.push(spelling);
        symbol
    }

    pub fn find(&self, spelling: &[u8]) -> Option<Symbol> {
        self.symbols.get(spelling).copied()
    }

    pub fn spelling(&self, symbol: Symbol) -> &'a [u8] {
        self.spellings[symbol as usize]
    }

    pub fn count(&self) -> usize {
        self.spellings.len()
    }
}
