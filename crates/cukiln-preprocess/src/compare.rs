//! Compares two preprocessed texts by what a compiler sees in them.

use memchr::{memchr, memchr_iter, memrchr};

#[derive(PartialEq)]
struct Line<'t> {
    path: &'t [u8],
    number: u32,
    system_flags: &'t [u8],
    text: &'t [u8],
}

/// The first line whose tokens, spacing, place or system flags differ. Blank lines do not count.
pub fn first_difference(one: &[u8], other: &[u8]) -> Option<String> {
    let (mut ones, mut others) = (lines(one), lines(other));
    loop {
        let (one, other) = (ones.next(), others.next());
        if one != other || one.is_none() {
            return one.or(other).map(|line| format!("{}:{}", String::from_utf8_lossy(line.path), line.number));
        }
    }
}

/// The markers before the first header, which vary with GCC's release and its debug flags.
pub fn opening(text: &[u8]) -> &[u8] {
    let first_header = memchr::memmem::find(text, b"\" 1").unwrap_or_default();
    &text[..memrchr(b'\n', &text[..first_header]).map_or(0, |newline| newline + 1)]
}

fn lines(text: &[u8]) -> impl Iterator<Item = Line<'_>> {
    let (mut start, mut path, mut number, mut system_flags) = (0, &b""[..], 0u32, &b""[..]);
    memchr_iter(b'\n', text).chain([text.len()]).filter_map(move |end| {
        let line = &text[std::mem::replace(&mut start, end + 1)..end];
        if let Some(marker) = marker(line) {
            (number, path, system_flags) = marker;
            return None;
        }
        number = number.wrapping_add(1);
        let text = line.trim_ascii_end();
        (!text.is_empty()).then_some(Line { path, number: number.wrapping_sub(1), system_flags, text })
    })
}

fn marker(line: &[u8]) -> Option<(u32, &[u8], &[u8])> {
    let line = line.strip_prefix(b"# ")?;
    let (open, close) = (memchr(b'"', line)?, memrchr(b'"', line)?);
    let flags = &line[close + 1..];
    let system_flags = flags.strip_prefix(b" 1").or(flags.strip_prefix(b" 2")).unwrap_or(flags);
    Some((str::from_utf8(line[..open].trim_ascii()).ok()?.parse().ok()?, line.get(open + 1..close)?, system_flags))
}
