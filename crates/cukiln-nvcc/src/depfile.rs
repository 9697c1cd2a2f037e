//! Make-style dependency files: reading the host compiler's, and writing nvcc's.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::CommandLine;
use crate::markers::FilesRead;

/// The prerequisites of the first rule.
pub fn parse_depfile(text: &[u8]) -> Vec<PathBuf> {
    let colon = memchr::memmem::find(text, b": ").map_or(text.len(), |colon| colon + 1);
    let (mut rest, mut words) = (&text[colon..], vec![Vec::new()]);
    loop {
        let (byte, after) = match rest {
            [] | [b'\n', ..] => break,
            [b'\\', b'\n', after @ ..] | [b' ' | b'\t', after @ ..] => (None, after),
            [b'\\', byte @ (b' ' | b'#' | b':'), after @ ..] | [b'$', byte @ b'$', after @ ..] => (Some(*byte), after),
            [byte, after @ ..] => (Some(*byte), after),
        };
        match byte {
            Some(byte) => words.last_mut().expect("there is always a word").push(byte),
            None => words.push(Vec::new()),
        }
        rest = after;
    }
    words.into_iter().filter(|word| !word.is_empty()).map(|word| OsString::from_vec(word).into()).collect()
}

/// What nvcc itself writes for `-MD` and `-MMD`.
pub fn nvcc_depfile(line: &CommandLine, output: &str, files: &FilesRead) -> Vec<u8> {
    let skips_system = line.has(&["-MMD", "--generate-nonsystem-dependencies-with-compile"]);
    let wanted = files.iter().filter(|(_, is_system)| !(skips_system && **is_system));
    let escaped = wanted.map(|(path, _)| path.as_encoded_bytes().split(|&byte| byte == b' ').collect::<Vec<_>>());
    let paths: Vec<_> = escaped.map(|parts| parts.join(&b"\\ "[..])).collect();
    // With no output named, the target is the object, even if the compile stops before there is one.
    let object = Path::new(output).with_extension("o").to_string_lossy().into_owned();
    let target =
        line.value(&["-MT", "--dependency-target-name"]).or(line.value(&["-o", "--output-file"])).unwrap_or(&object);
    let mut text = [target.as_bytes(), b" : ", &paths.join(&b" \\\n    "[..]), b"\n"].concat();
    if line.has(&["-MP", "--generate-dependency-targets"]) {
        paths.iter().skip(1).for_each(|path| text.extend([b"\n", &path[..], b":\n"].concat()));
    }
    text
}
