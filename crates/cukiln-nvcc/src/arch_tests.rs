//! Tells when two architectures must get the same text from the preprocessor, so that it runs once for both.
//!
//! That is so if the files which one of them read use `__CUDA_ARCH__` only to compare it with numbers in `#if` lines,
//! and every such comparison comes out the same for both.

use std::cmp::Ordering;

use memchr::memmem;

const MACRO: &str = "__CUDA_ARCH__";

/// A comparison of the architecture with a number, as the orderings for which it holds.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Comparison {
    number: u32,
    holds_when: [bool; 3],
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ArchTests {
    comparisons: Vec<Comparison>,
    /// The value is used in some other way, so no two architectures are known to agree.
    is_opaque: bool,
}

impl ArchTests {
    pub fn in_file(text: &[u8]) -> Self {
        let mut tests = Self::default();
        if memmem::find(text, MACRO.as_bytes()).is_none() {
            return tests;
        }
        let code = without_comments(text);
        tests.is_opaque = code.is_none();
        let code = String::from_utf8_lossy(code.as_deref().unwrap_or_default());
        code.lines().filter(|line| line.contains(MACRO)).for_each(|line| tests.add_line(line));
        tests
    }

    pub fn extend(&mut self, other: &Self) {
        self.is_opaque |= other.is_opaque;
        self.comparisons.extend(&other.comparisons);
    }

    pub fn agree(&self, one: u32, other: u32) -> bool {
        let holds = |test: &Comparison, arch: u32| match arch.cmp(&test.number) {
            Ordering::Less => test.holds_when[0],
            Ordering::Equal => test.holds_when[1],
            Ordering::Greater => test.holds_when[2],
        };
        !self.is_opaque && self.comparisons.iter().all(|test| holds(test, one) == holds(test, other))
    }

    fn add_line(&mut self, line: &str) {
        let words = tokens(line);
        let is_condition = matches!(words[..], ["#", "if" | "elif", ..]);
        for index in (0..words.len()).filter(|&index| words[index] == MACRO) {
            let only_asks_if_defined =
                matches!(words[..index], [.., "defined"] | [.., "defined", "("] | ["#", "ifdef" | "ifndef"]);
            // Anything else around it could bind more tightly than the comparison does.
            let stands_alone = matches!(
                words[..index],
                [.., "if" | "elif" | "&&" | "||"] | [.., "if" | "elif" | "&&" | "||" | "(" | "!", "("]
            );
            let comparison = match words[index + 1..] {
                [] | [")" | "&&" | "||", ..] if words[index - index.min(1)] != "(" || is_whole(&words[index + 1..]) => {
                    compare("!=", "0")
                }
                [operator, number] | [operator, number, ")" | "&&" | "||", ..] => compare(operator, number),
                _ => None,
            };
            match comparison.filter(|_| is_condition && stands_alone) {
                _ if only_asks_if_defined => {}
                Some(comparison) => self.comparisons.push(comparison),
                None => self.is_opaque = true,
            }
        }
    }
}

/// Whether, after its closing brackets, an expression goes on only with `&&` or `||`.
fn is_whole(rest: &[&str]) -> bool {
    matches!(rest.iter().find(|word| **word != ")"), None | Some(&"&&" | &"||"))
}

fn compare(operator: &str, number: &str) -> Option<Comparison> {
    let holds_when = match operator {
        "<" => [true, false, false],
        "<=" => [true, true, false],
        "==" => [false, true, false],
        "!=" => [true, false, true],
        ">=" => [false, true, true],
        ">" => [false, false, true],
        _ => return None,
    };
    // A leading zero would make it octal.
    let number = Some(number).filter(|number| *number == "0" || !number.starts_with('0'))?.parse().ok()?;
    Some(Comparison { number, holds_when })
}

fn tokens(line: &str) -> Vec<&str> {
    let is_word = |it: char| it.is_alphanumeric() || it == '_';
    let (mut words, mut rest) = (Vec::new(), line.trim());
    while let Some(first) = rest.chars().next() {
        let is_pair = ["&&", "||", "==", "!=", "<=", ">=", "<<", ">>"].iter().any(|pair| rest.starts_with(pair));
        let length = match is_word(first) {
            true => rest.find(|it| !is_word(it)).unwrap_or(rest.len()),
            false => first.len_utf8() + usize::from(is_pair),
        };
        words.push(&rest[..length]);
        rest = rest[length..].trim_start();
    }
    words
}

/// The text with its lines joined, and its comments and literals blanked. `None` if a raw string makes that uncertain.
pub fn without_comments(text: &[u8]) -> Option<Vec<u8>> {
    let mut joined = Vec::with_capacity(text.len());
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        joined.extend_from_slice(line.trim_ascii_end().strip_suffix(b"\\").unwrap_or(line));
    }
    let (mut code, mut rest) = (Vec::with_capacity(joined.len()), &joined[..]);
    while let Some(start) = memchr::memchr3(b'/', b'"', b'\'', rest) {
        code.extend_from_slice(&rest[..start]);
        rest = &rest[start..];
        let line = &rest[..memchr::memchr(b'\n', rest).unwrap_or(rest.len())];
        let (length, is_comment) = match rest {
            [b'/', b'/', ..] => (line.len(), true),
            [b'/', b'*', after @ ..] => (memmem::find(after, b"*/")? + 4, true),
            [b'"', ..] if code.ends_with(b"R") => return None,
            [b'\'', ..] if code.last().is_some_and(u8::is_ascii_digit) => (1, false),
            [b'"' | b'\'', ..] => (literal_length(line), false),
            _ => (1, false),
        };
        code.extend_from_slice(if is_comment { b" " } else { &rest[..1] });
        rest = &rest[length..];
    }
    code.extend_from_slice(rest);
    Some(code)
}

/// An unclosed quote, as in `#error don't`, runs to the end of its line.
fn literal_length(line: &[u8]) -> usize {
    let mut index = 1;
    while index < line.len() && line[index] != line[0] {
        index += if line[index] == b'\\' { 2 } else { 1 };
    }
    line.len().min(index + 1)
}
