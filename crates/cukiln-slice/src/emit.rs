//! Writes the kept tokens at their own files, lines and columns.
//!
//! Line markers are written afresh, so the text depends only on what stays. Two archs that differ only in dropped code
//! get equal bytes, and can share one compile.

use std::io::Write;

use crate::lex::{File, Line, LineKind, Source};

/// A longer run of blank lines is written as a line marker.
const MAX_BLANK_LINES: u32 = 8;

/// `braces` is sorted, and has what to write for each if it is kept. Only the last token of a line may grow.
pub fn emit(source: &Source, kept: &[bool], braces: &[(usize, Vec<u8>)]) -> Vec<u8> {
    let mut braces = braces.iter().filter(|(token, _)| kept[*token]).peekable();
    let mut output = Vec::with_capacity(source.text.len() / 3);
    let mut position = (source.files[0], 1);
    for line in &source.lines {
        let kept_here = &kept[line.tokens.start as usize..line.tokens.end as usize];
        if line.kind == LineKind::Code && !kept_here.contains(&true) {
            continue;
        }
        let file = source.files[line.file as usize];
        if line.kind != LineKind::Marker {
            move_to(&mut output, position, file, line.number);
        }
        let base = output.len();
        write_line(&mut output, source, line, kept_here);
        while let Some((token, text)) = braces.next_if(|(token, _)| *token < line.tokens.end as usize) {
            let place = base + (source.starts[*token] - line.start) as usize;
            output.splice(place..=place, text.iter().copied());
        }
        position = (file, line.next_number);
    }
    output
}

fn move_to(output: &mut Vec<u8>, (current_file, current_number): (File, u32), file: File, number: u32) {
    match number.checked_sub(current_number) {
        Some(gap) if file == current_file && (gap <= MAX_BLANK_LINES || file.quoted_path.is_empty()) => {
            output.resize(output.len() + gap as usize, b'\n');
        }
        _ => {
            write!(output, "# {number} ").expect("a vector takes any write");
            output.extend_from_slice(file.quoted_path);
            output.extend_from_slice(file.system_flags);
            output.push(b'\n');
        }
    }
}

fn write_line(output: &mut Vec<u8>, source: &Source, line: &Line, kept: &[bool]) {
    let base = output.len();
    output.extend_from_slice(&source.text[line.start as usize..line.end as usize]);
    let starts = &source.starts[line.tokens.start as usize..line.tokens.end as usize];
    for (index, _) in kept.iter().enumerate().filter(|(_, kept)| !**kept) {
        let end = starts.get(index + 1).copied().unwrap_or(line.end);
        let token = &mut output[base..][(starts[index] - line.start) as usize..(end - line.start) as usize];
        token.iter_mut().filter(|byte| !byte.is_ascii_whitespace()).for_each(|byte| *byte = b' ');
    }
    output.push(b'\n');
}
