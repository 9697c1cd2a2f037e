//! The compiles to time, and edits to their sources.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

/// Flags that name an output or a thread count, which each tool sets for itself.
const REPLACED_WITH_VALUE: [&str; 7] = ["-o", "--output-file", "-MF", "-MT", "--dependency-output", "-t", "--threads"];
const REPLACED_ALONE: [&str; 4] = ["-MD", "-MMD", "-MP", "--generate-dependencies-with-compile"];

pub struct Project {
    pub compiles: Vec<Compile>,
    pub cukiln: PathBuf,
    /// The root and the build options.
    pub workspace: Option<(PathBuf, Vec<String>)>,
}

#[derive(Deserialize)]
pub struct Compile {
    pub directory: String,
    #[serde(default)]
    pub arguments: Vec<String>,
    command: Option<String>,
}

impl Compile {
    pub fn is_nvcc(&self) -> bool {
        self.arguments.first().is_some_and(|program| program.ends_with("nvcc"))
    }
}

impl Project {
    pub fn read(input: &Path, every: usize, cukiln: PathBuf, build_options: Vec<String>) -> Result<Self> {
        let mut database = input.to_owned();
        let workspace = input.is_dir().then(|| (input.to_owned(), build_options));
        if let Some((root, options)) = &workspace {
            ensure!(
                Command::new(&cukiln)
                    .args(["compile-commands", "--raw"])
                    .args(options)
                    .current_dir(root)
                    .status()?
                    .success()
            );
            database.push("compile_commands.json");
        }
        let mut compiles: Vec<Compile> = serde_json::from_str(&fs_err::read_to_string(database)?)?;
        for compile in &mut compiles {
            let from_command =
                compile.command.as_deref().map(|it| shlex::split(it).context("a command has an unclosed quote"));
            let mut words = from_command.transpose()?.unwrap_or(std::mem::take(&mut compile.arguments)).into_iter();
            while let Some(word) = words.next() {
                match REPLACED_WITH_VALUE.contains(&&*word) {
                    true => drop(words.next()),
                    false if REPLACED_ALONE.contains(&&*word) || word.starts_with("--threads=") => {}
                    false => compile.arguments.push(word),
                }
            }
        }
        if workspace.is_none() {
            compiles = compiles.into_iter().filter(Compile::is_nvcc).step_by(every).collect();
        }
        ensure!(compiles.iter().any(Compile::is_nvcc), "`{}` has no nvcc command", input.display());
        Ok(Self { compiles, cukiln, workspace })
    }
}

/// Text added to the end of a file, until this is dropped. Nothing that was in the file is ever rewritten.
pub struct Edit {
    file: fs_err::File,
    length: u64,
}

impl Edit {
    pub fn start(path: PathBuf) -> Result<Self> {
        let file = fs_err::OpenOptions::new().append(true).open(path)?;
        Ok(Self { length: file.metadata()?.len(), file })
    }

    pub fn append(&self, text: &str) -> Result<()> {
        Ok((&self.file).write_all(text.as_bytes())?)
    }
}

impl Drop for Edit {
    fn drop(&mut self) {
        if let Err(error) = self.file.set_len(self.length) {
            eprintln!("remove the lines added to the end of the file: {error}");
        }
    }
}
