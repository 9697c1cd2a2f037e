//! Splits preprocessed text into tokens, and remembers where each line claims to come from.

use memchr::{memchr, memmem};
use rustc_hash::FxHashSet;

use crate::Origin;
use crate::names::*;

pub struct Source<'a> {
    pub text: &'a [u8],
    pub names: Names<'a>,
    pub symbols: Vec<Symbol>,
    /// For each token, its offset in `text`.
    pub starts: Vec<u32>,
    /// For each opening bracket, the index of its closing one.
    pub partners: Vec<u32>,
    pub origins: Vec<Origin>,
    pub lines: Vec<Line>,
    pub files: Vec<File<'a>>,
    /// Identifiers in pragmas.
    pub pragma_names: Vec<Symbol>,
    /// Suffixes of literals, which name literal operators.
    pub suffixes: FxHashSet<&'a [u8]>,
}

/// What a line marker says about the lines after it.
#[derive(Clone, Copy, PartialEq)]
pub struct File<'a> {
    pub quoted_path: &'a [u8],
    /// Empty, ` 3` or ` 3 4`.
    pub system_flags: &'a [u8],
}

/// A line that is not blank. A raw string or a comment may stretch it over several physical lines.
pub struct Line {
    pub kind: LineKind,
    pub origin: Origin,
    pub start: u32,
    pub end: u32,
    pub tokens: std::ops::Range<u32>,
    pub file: u32,
    pub number: u32,
    pub next_number: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum LineKind {
    Code,
    /// A pragma that changes the compiler's state wherever it stands.
    Stateful,
    /// A marker that enters or leaves a file, or names the main one.
    Marker,
}

const STATEFUL_PRAGMAS: &[&str] =
    &["GCC diagnostic", "GCC visibility", "GCC system_header", "clang diagnostic", "nv_diag", "diag_", "pack"];
const ATTACHED_PRAGMAS: &[&str] = &["unroll", "nounroll", "GCC unroll", "nv_exec_check_disable", "hd_warning_disable"];

const WORD_BYTES: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0;
    while byte < 256 {
        table[byte] = (byte as u8).is_ascii_alphanumeric() || matches!(byte as u8, b'_' | b'$' | b'\\' | 128..);
        byte += 1;
    }
    table
};

pub fn is_word_byte(byte: u8) -> bool {
    WORD_BYTES[usize::from(byte)]
}

pub fn lex<'a>(text: &'a [u8], origin_of: &dyn Fn(&[u8]) -> Origin) -> Option<Source<'a>> {
    u32::try_from(text.len()).ok()?;
    let expected_tokens = text.len() / 5;
    let mut lexer = Lexer {
        source: Source {
            text,
            names: Names::new(),
            symbols: Vec::with_capacity(expected_tokens),
            starts: Vec::with_capacity(expected_tokens),
            partners: Vec::new(),
            origins: Vec::with_capacity(expected_tokens),
            lines: Vec::new(),
            files: vec![File { quoted_path: b"", system_flags: b"" }],
            pragma_names: Vec::new(),
            suffixes: FxHashSet::default(),
        },
        origin_of,
        origin: Origin::User,
        number: 1,
        entered_a_file: false,
    };
    let mut at = 0;
    while at < text.len() {
        at = lexer.line(at)? + 1;
    }
    let mut source = lexer.source;
    source.partners = pair_brackets(&source.symbols)?;
    Some(source)
}

fn pair_brackets(symbols: &[Symbol]) -> Option<Vec<u32>> {
    let mut partners = vec![0; symbols.len()];
    let mut open = Vec::new();
    for (index, &symbol) in symbols.iter().enumerate() {
        match symbol {
            OPEN_PAREN => open.push((index, CLOSE_PAREN)),
            OPEN_BRACKET => open.push((index, CLOSE_BRACKET)),
            OPEN_BRACE => open.push((index, CLOSE_BRACE)),
            CLOSE_PAREN | CLOSE_BRACKET | CLOSE_BRACE => {
                let (opener, _) = open.pop().filter(|&(_, closer)| closer == symbol)?;
                partners[opener] = index as u32;
            }
            _ => {}
        }
    }
    open.is_empty().then_some(partners)
}

struct Lexer<'a, 'o> {
    source: Source<'a>,
    origin_of: &'o dyn Fn(&[u8]) -> Origin,
    origin: Origin,
    number: u32,
    entered_a_file: bool,
}

impl<'a> Lexer<'a, '_> {
    /// Reads one line and returns the offset of its end.
    fn line(&mut self, start: usize) -> Option<usize> {
        let text = self.source.text;
        let first_token = self.source.symbols.len() as u32;
        let number = self.number;
        let mut kind = LineKind::Code;
        let first = self.skip(start, |byte| byte == b' ' || byte == b'\t');
        let end = if text.get(first) == Some(&b'#') {
            let end = self.line_end(first);
            let directive = text[first + 1..end].trim_ascii();
            if directive.first()?.is_ascii_digit() {
                self.marker(directive, start, end)?;
                return Some(end);
            }
            kind = self.pragma(directive.strip_prefix(b"pragma")?.trim_ascii(), first);
            end
        } else {
            self.code(first)?
        };
        self.number = self.number.checked_add(1)?;
        if first < end {
            self.push_line(kind, start, end, first_token, number);
        }
        Some(end)
    }

    fn push_line(&mut self, kind: LineKind, start: usize, end: usize, first_token: u32, number: u32) {
        self.source.lines.push(Line {
            kind,
            origin: self.origin,
            start: start as u32,
            end: end as u32,
            tokens: first_token..self.source.symbols.len() as u32,
            file: self.source.files.len() as u32 - 1,
            number,
            next_number: self.number,
        });
    }

    fn marker(&mut self, directive: &'a [u8], start: usize, end: usize) -> Option<()> {
        let open = memchr(b'"', directive)?;
        let close = memchr::memrchr(b'"', directive).filter(|&close| close > open)?;
        self.number = str::from_utf8(directive[..open].trim_ascii()).ok()?.parse().ok()?;
        let flags = &directive[close + 1..];
        let moves = flags.starts_with(b" 1") || flags.starts_with(b" 2");
        let file = File { quoted_path: &directive[open..=close], system_flags: &flags[if moves { 2 } else { 0 }..] };
        if self.source.files.last() != Some(&file) {
            self.source.files.push(file);
            self.origin = match (self.origin_of)(&directive[open + 1..close]) {
                // GCC takes the system flag off the tokens that a user's macro puts into a system header.
                Origin::System if file.system_flags.is_empty() => Origin::User,
                origin => origin,
            };
        }
        self.entered_a_file |= moves;
        if moves || !self.entered_a_file {
            self.push_line(LineKind::Marker, start, end, self.source.symbols.len() as u32, self.number);
        }
        Some(())
    }

    fn pragma(&mut self, pragma: &'a [u8], start: usize) -> LineKind {
        let is_one_of = |known: &[&str]| known.iter().any(|name| pragma.starts_with(name.as_bytes()));
        if is_one_of(STATEFUL_PRAGMAS) {
            return LineKind::Stateful;
        }
        for word in pragma.split(|&byte| !is_word_byte(byte)).filter(|word| !word.is_empty()) {
            let symbol = self.source.names.intern(word);
            self.source.pragma_names.push(symbol);
        }
        self.push(PRAGMA, start);
        if !is_one_of(ATTACHED_PRAGMAS) {
            // An unknown pragma holds on to the declaration around or after it.
            self.source.origins.pop();
            self.source.origins.push(Origin::User);
        }
        LineKind::Code
    }

    fn code(&mut self, mut at: usize) -> Option<usize> {
        let text = self.source.text;
        while let Some(&byte) = text.get(at) {
            at = match byte {
                b'\n' => break,
                b' ' | b'\t' | b'\r' | 0x0b | 0x0c => at + 1,
                b'0'..=b'9' => self.number_literal(at),
                b'"' | b'\'' => self.quoted_literal(at, at)?,
                _ if is_word_byte(byte) => self.word(at)?,
                _ => self.punctuation(at)?,
            };
        }
        Some(at)
    }

    fn word(&mut self, start: usize) -> Option<usize> {
        let text = self.source.text;
        let end = self.skip(start, is_word_byte);
        match (text.get(end), &text[start..end]) {
            (Some(b'"'), b"R" | b"LR" | b"uR" | b"UR" | b"u8R") => self.raw_string(start, end),
            (Some(b'"' | b'\''), b"L" | b"u" | b"U" | b"u8") => self.quoted_literal(start, end),
            (_, word) => {
                let symbol = self.source.names.intern(word);
                self.push(symbol, start);
                Some(end)
            }
        }
    }

    fn number_literal(&mut self, start: usize) -> usize {
        let text = self.source.text;
        let end = self.skip(start, |byte| is_word_byte(byte) || byte == b'.' || byte == b'\'');
        let literal = &text[start..end];
        let letters = literal.iter().rev().take_while(|byte| byte.is_ascii_alphabetic()).count();
        let suffix = &literal[memchr(b'_', literal).unwrap_or(literal.len() - letters)..];
        if !suffix.is_empty() {
            self.source.suffixes.insert(suffix);
        }
        self.push(NUMBER, start);
        end
    }

    fn quoted_literal(&mut self, start: usize, open: usize) -> Option<usize> {
        let text = self.source.text;
        let mut at = open + 1;
        loop {
            match *text.get(at)? {
                b'\n' => return None,
                b'\\' => at += 2,
                byte if byte == text[open] => return Some(self.finish_string(start, at + 1)),
                _ => at += 1,
            }
        }
    }

    fn raw_string(&mut self, start: usize, open: usize) -> Option<usize> {
        let text = self.source.text;
        let paren = open + memchr(b'(', &text[open..])?;
        let end = self.skip_past(paren, &[b")", &text[open + 1..paren], b"\""].concat())?;
        Some(self.finish_string(start, end))
    }

    fn finish_string(&mut self, start: usize, suffix: usize) -> usize {
        let end = self.skip(suffix, is_word_byte);
        let declares = self.origin != Origin::User && self.source.symbols.last() == Some(&OPERATOR);
        if end > suffix && !declares {
            self.source.suffixes.insert(&self.source.text[suffix..end]);
        }
        self.push(STRING, start);
        end
    }

    fn punctuation(&mut self, at: usize) -> Option<usize> {
        let (symbol, length) = match &self.source.text[at..] {
            [b'/', b'/', ..] => return Some(self.line_end(at)),
            [b'/', b'*', ..] => return self.skip_past(at + 2, b"*/"),
            [b':', b':', ..] => (SCOPE, 2),
            [b'-', b'>', ..] => (ARROW, 2),
            [b'.', b'.', b'.', ..] => (ELLIPSIS, 3),
            [b'&', b'&', ..] => (AND, 2),
            [b'|', b'|', ..] => (OR, 2),
            [b'<', b'=', b'>', ..] | [b'<', b'<', b'=', ..] => (COMPOUND, 3),
            [b'<', b'<', ..] | [b'<' | b'>' | b'=' | b'!', b'=', ..] => (COMPOUND, 2),
            rest => (Symbol::from(rest[0]), 1),
        };
        self.push(symbol, at);
        Some(at + length)
    }

    fn push(&mut self, symbol: Symbol, start: usize) {
        self.source.symbols.push(symbol);
        self.source.starts.push(start as u32);
        self.source.origins.push(self.origin);
    }

    fn skip(&self, from: usize, skips: impl Fn(u8) -> bool) -> usize {
        from + self.source.text[from..].iter().take_while(|&&byte| skips(byte)).count()
    }

    fn skip_past(&mut self, from: usize, terminator: &[u8]) -> Option<usize> {
        let rest = &self.source.text[from..];
        let length = memmem::find(rest, terminator)? + terminator.len();
        self.number = self.number.checked_add(memchr::memchr_iter(b'\n', &rest[..length]).count() as u32)?;
        Some(from + length)
    }

    fn line_end(&self, from: usize) -> usize {
        memchr(b'\n', &self.source.text[from..]).map_or(self.source.text.len(), |length| from + length)
    }
}
