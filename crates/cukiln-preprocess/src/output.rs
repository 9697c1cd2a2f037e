//! Lays tokens out in lines, with GCC's spaces and line markers.

use std::io::Write;
use std::sync::Arc;

use crate::token::*;

/// A longer run of blank lines is written as a line marker.
const MAX_BLANK_LINES: u32 = 7;

#[derive(Clone, Copy, Default)]
pub struct Place {
    pub line: u32,
    pub column: u16,
    pub system: System,
}

#[derive(Default)]
pub struct Output {
    pub bytes: Vec<u8>,
    /// Release 13 of GCC changed where markers go.
    pub is_since_13: bool,
    path: Arc<[u8]>,
    line: u32,
    has_begun_line: bool,
    was_system: bool,
    previous: Option<Token>,
    spacing: Spacing,
}

impl Output {
    /// `change` is ` 1` to enter a file, ` 2` to return to one, or empty.
    pub fn mark(&mut self, path: &Arc<[u8]>, line: u32, change: &str, system: System) {
        self.path = path.clone();
        self.write_marker(line, change, system);
    }

    fn write_marker(&mut self, line: u32, change: &str, system: System) {
        self.end_line();
        self.line = line;
        write!(self.bytes, "# {line} \"").expect("a vector takes any write");
        escape_into(&mut self.bytes, &self.path);
        for part in ["\"", change, ["", " 3", " 3 4"][system as usize], "\n"] {
            self.bytes.extend(part.as_bytes());
        }
    }

    fn end_line(&mut self) {
        if std::mem::take(&mut self.has_begun_line) {
            self.bytes.push(b'\n');
            self.line += 1;
        }
    }

    /// Says whether that took a marker.
    pub fn go_to_line(&mut self, place: Place) -> bool {
        self.end_line();
        let gap = place.line.checked_sub(self.line).filter(|&gap| gap <= MAX_BLANK_LINES);
        match gap {
            Some(gap) => self.bytes.resize(self.bytes.len() + gap as usize, b'\n'),
            None => self.write_marker(place.line, "", place.system),
        }
        self.line = place.line;
        gap.is_none()
    }

    /// Stops one column short, since a token that is indented brings a space of its own.
    pub fn go_to(&mut self, place: Place) -> bool {
        let took_a_marker = self.go_to_line(place);
        (self.previous, self.has_begun_line) = (None, true);
        self.spacing.forget_space();
        self.bytes.resize(self.bytes.len() + usize::from(place.column.saturating_sub(2)), b' ');
        took_a_marker
    }

    /// Whether GCC places this pragma as it does a token.
    pub fn is_token_like(&self, words: &[Token], names: &Names) -> bool {
        self.is_since_13 && words.iter().take(2).map(|&word| names.spelling(word)).eq([&b"GCC"[..], b"diagnostic"])
    }

    pub fn pragma(&mut self, place: Place, words: &[Token], names: &Names) {
        if self.is_token_like(words, names) && self.was_system != (place.system != System::No) {
            self.go_to(place);
            self.was_system = !self.was_system;
        }
        self.go_to_line(place);
        self.bytes.extend(b"#pragma ");
        for (index, &word) in words.iter().enumerate() {
            self.bytes.extend((index > 0 && word.follows_space).then_some(b' '));
            self.bytes.extend(names.spelling(word));
        }
        self.bytes.push(b'\n');
        self.line += 1;
    }

    /// `place` is where it stands in the file, or where the outermost macro that it came from does.
    #[inline(always)]
    pub fn token(&mut self, token: Token, place: Place, names: &Names) {
        if token.is_boundary() {
            return self.spacing.add(token);
        }
        let (spacing, place) = (std::mem::take(&mut self.spacing), Place { system: token.system, ..place });
        let moves = (spacing.is_at_boundary || token.follows_space) && place.line != self.line;
        let would_join = || self.previous.map_or(token.is(b'#'), |previous| would_join(previous, token, names));
        let has_space = moves || spacing.has_space_before(token) || spacing.is_at_boundary && would_join();
        let took_a_marker = moves && self.go_to(place);
        if has_space {
            self.bytes.push(b' ');
            self.has_begun_line = true;
        }
        self.previous = Some(token);
        let is_system = token.system != System::No;
        let needs_a_marker = self.was_system != is_system && !took_a_marker && !token.is_built_in;
        if needs_a_marker {
            self.go_to(place);
        }
        if needs_a_marker || self.is_since_13 {
            self.was_system = is_system;
        }
        names.spell_into(&mut self.bytes, token);
        self.has_begun_line = true;
        if token.kind == Kind::Literal {
            self.line += memchr::memchr_iter(b'\n', names.spelling(token)).count() as u32;
        }
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.end_line();
        self.bytes
    }
}

/// Whether two tokens might be read as others if they touched.
fn would_join(left: Token, right: Token, names: &Names) -> bool {
    let (spelling, next) = (names.spelling(left), names.spelling(right));
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let joiners: &[u8] = match (left.kind, right.kind) {
        (Kind::Name | Kind::Painted, Kind::Number) => return next.iter().all(is_word),
        (Kind::Name | Kind::Painted, Kind::Literal) => return true,
        (Kind::Suffix, _) => return false,
        (Kind::Literal, Kind::Literal) => return spelling.ends_with(b"\"") && is_word(&next[0]),
        (Kind::Literal, Kind::Name | Kind::Painted) => return spelling.ends_with(b"\""),
        (Kind::Number, Kind::Literal) => return next[0] == b'\'',
        (Kind::Number, Kind::Number) => return true,
        (Kind::Number, Kind::Punctuation) => b".+-",
        (Kind::Punctuation, Kind::Number) => return spelling == b".",
        (Kind::Punctuation, Kind::Punctuation) => match spelling {
            b"=" | b"!" | b"*" | b"^" | b">>" | b"<<" => b"=",
            b">" => b"=>",
            b"<" => b"=<%:",
            b"+" => b"=+",
            b"-" => b"=->",
            b"/" => b"=/*",
            b"%" => b"=:%",
            b"&" => b"=&",
            b"|" => b"=|",
            b":" => b":>",
            b"->" => b"*",
            b"." => b".%",
            b"#" => b"#%",
            b"<=" => b">",
            _ => b"",
        },
        (kind, _) => return kind != Kind::Punctuation && right.is_name(),
    };
    joiners.contains(&next[0])
}
