//! Reads a workspace's `.bazelrc` and what it imports.

use std::path::Path;

use anyhow::Result;

use crate::{Problem, read_text};

const MAX_IMPORT_DEPTH: usize = 32;

/// One line: `build:opt --copt=-O3` has the command `build` and the config `opt`.
pub struct Line {
    pub command: String,
    pub config: Option<String>,
    pub args: Vec<String>,
    pub location: String,
}

pub fn read(root: &Path) -> Result<Vec<Line>> {
    let mut lines = Vec::new();
    if root.join(".bazelrc").is_file() {
        read_into(root, ".bazelrc", 0, &mut lines)?;
    }
    Ok(lines)
}

fn read_into(root: &Path, file: &str, depth: usize, lines: &mut Vec<Line>) -> Result<()> {
    let text = read_text(&root.join(file), file)?;
    let mut physical = text.lines().zip(1..);
    while let Some((first, number)) = physical.next() {
        let mut line = first.to_owned();
        while line.ends_with('\\') {
            line.pop();
            line.push_str(physical.next().map_or("", |(next, _)| next));
        }
        let location = format!("{file}:{number}");
        let problem = |message: &str| Problem::new(message).at(&location);
        let words = shlex::split(&line).ok_or_else(|| problem("a quote is not closed"))?;
        match words.as_slice() {
            [] => {}
            [keyword, path] if keyword == "import" || keyword == "try-import" => {
                let path = path.strip_prefix("%workspace%/").unwrap_or(path);
                if depth >= MAX_IMPORT_DEPTH {
                    return Err(problem(&format!("`{path}` imports itself")).into());
                }
                if root.join(path).is_file() {
                    read_into(root, path, depth + 1, lines)?;
                } else if keyword == "import" {
                    return Err(problem(&format!("there is no file `{path}` to import"))
                        .hint("`try-import` allows that")
                        .into());
                }
            }
            [command, ..] if command.starts_with('-') => {
                return Err(problem("the line names no command").hint(format!("write `build {command}`")).into());
            }
            [scope, args @ ..] => {
                let (command, config) =
                    scope.split_once(':').map_or((&**scope, None), |(it, config)| (it, Some(config.into())));
                lines.push(Line { command: command.to_ascii_lowercase(), config, args: args.to_vec(), location });
            }
        }
    }
    Ok(())
}
