//! Tells when two architectures must get the same text from the preprocessor, so that it runs once for both.
//!
//! That is so if the files which one of them read use `__CUDA_ARCH__` only to compare it with numbers in `#if` lines,
//! and every such comparison comes out the same for both.

use std::cmp::Ordering;

use memchr::memmem;

const MACRO: &str = "__CUDA_ARCH__";

/// The toolkit's other names for it.
const ALIASES: [&str; 3] = ["__CUDA_MINIMUM_ARCH__", "_CG_CUDA_ARCH", "_CCCL_PTX_ARCH()"];
/// `<nv/target>` turns it into these tests, which end in a number, and into values that start with `TARGET_VALUES`.
const TARGET_TESTS: [(&str, &str); 2] = [("NV_PROVIDES_SM_", ">="), ("NV_IS_EXACTLY_SM_", "==")];
const TARGET_VALUES: [&str; 3] = ["NV_TARGET_MINIMUM", "_NV_TARGET", "_CCCL_PTX_ARCH"];
/// The header that defines them, and emits nothing.
pub const TARGET_MACROS: &str = "nv/detail/__target_macros";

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
        let has = |word: &&str| memmem::find(text, word.as_bytes()).is_some();
        if ![MACRO].iter().chain(&ALIASES).chain(&TARGET_TESTS.map(|it| it.0)).chain(&TARGET_VALUES).any(has) {
            return tests;
        }
        let code = without_comments(text);
        let text = String::from_utf8_lossy(code.as_deref().unwrap_or_default()).into_owned();
        let text = ALIASES.iter().fold(text, |text, alias| text.replace(alias, MACRO));
        tests.is_opaque = code.is_none() || TARGET_VALUES.iter().any(|value| text.contains(value));
        text.lines().filter(|line| line.contains(MACRO)).for_each(|line| tests.add_line(line));
        for (prefix, operator) in TARGET_TESTS {
            for rest in text.split(prefix).skip(1) {
                let number = rest.split(|it: char| !it.is_alphanumeric()).next().unwrap_or_default();
                let comparison = compare(operator, &format!("{number}0")).filter(|_| !number.is_empty());
                tests.is_opaque |= comparison.is_none();
                tests.comparisons.extend(comparison);
            }
        }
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
        let mut words = tokens(line);
        if matches!(words[..], ["#", "define", MACRO, MACRO | "0"]) {
            return;
        }
        for index in 2..words.len().saturating_sub(2) {
            // `900 <= ARCH` is `ARCH >= 900`.
            if words[index + 1..index + 3] == ["<=", MACRO] {
                words.swap(index, index + 2);
                words[index + 1] = ">=";
            }
        }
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
