//! Finds headers as GCC does, and reads each once.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::file::File;
use crate::token::{Names, System};
use crate::{Command, Compiler, Sure, Unsure};

#[derive(Clone)]
pub struct Header {
    pub file: Arc<File>,
    pub path: Arc<[u8]>,
    pub system: System,
    /// Where its `#include_next` starts to look.
    pub next_dir: Option<usize>,
}

struct Directory {
    /// With its slash.
    path: Vec<u8>,
    system: System,
    identity: (u64, u64),
}

pub struct Headers {
    dirs: Vec<Directory>,
    /// Where a name in angle brackets starts to be looked for.
    pub first_angled: usize,
    shortens_paths: bool,
    /// By path, and by whether that is shortened.
    files: FxHashMap<(Vec<u8>, bool), Option<Header>>,
}

impl Headers {
    pub fn new(command: &Command, compiler: &Compiler) -> Self {
        let of_compiler = compiler.system_dirs.iter().map(|path| match path.iter().any(|part| part == "c++") {
            true => (path, System::Cxx),
            false => (path, System::C),
        });
        let with = |system| move |path| (path, system);
        let system = command.system_dirs.iter().map(with(System::C)).chain(of_compiler);
        let system = distinct(system.chain(command.last_dirs.iter().map(with(System::C))), &[]);
        let mut angled = distinct(command.user_dirs.iter().chain(compiler.user_dirs).map(with(System::No)), &system);
        let mut dirs = distinct(command.quote_dirs.iter().map(with(System::No)), &system);
        angled.extend(system);
        dirs.pop_if(|last| angled.first().is_some_and(|first| first.identity == last.identity));
        let first_angled = dirs.len();
        dirs.extend(angled);
        let shortens_paths = !command.compiler_flags.iter().any(|flag| flag == "-fno-canonical-system-headers");
        Self { dirs, first_angled, shortens_paths, files: FxHashMap::default() }
    }

    pub fn dir_count(&self) -> usize {
        self.dirs.len()
    }

    /// Looks in the search path, from the directory `start` on.
    pub fn search(&mut self, name: &[u8], start: usize, names: &mut Names) -> Sure<Option<Header>> {
        for index in start..self.dirs.len() {
            let Directory { path, system, .. } = &self.dirs[index];
            if let Some(header) = self.open([path, name].concat(), *system, names)? {
                return Ok(Some(Header { next_dir: Some(index + 1), ..header }));
            }
        }
        Ok(None)
    }

    pub fn open(&mut self, path: Vec<u8>, system: System, names: &mut Names) -> Sure<Option<Header>> {
        let key = (path, system != System::No && self.shortens_paths);
        let found = match self.files.get(&key) {
            Some(found) => found.clone(),
            None => {
                let path = Path::new(OsStr::from_bytes(&key.0));
                let file = read(path, names).map_err(|why| Unsure(format!("{why} ({})", path.display())))?;
                let shown = || {
                    let real =
                        key.1.then(|| path.canonicalize().ok()).flatten().map(|it| it.into_os_string().into_vec());
                    real.filter(|real| real.len() < key.0.len()).unwrap_or_else(|| key.0.clone()).into()
                };
                let found = file.map(|file| Header { file: Arc::new(file), path: shown(), system, next_dir: None });
                self.files.insert(key, found.clone());
                found
            }
        };
        Ok(found.map(|header| Header { system, ..header }))
    }
}

/// The directories that exist, each once, and none that is among `taken`.
fn distinct<'p>(paths: impl Iterator<Item = (&'p PathBuf, System)>, taken: &[Directory]) -> Vec<Directory> {
    let mut dirs = Vec::<Directory>::new();
    for (path, system) in paths {
        let Some(metadata) = path.metadata().ok().filter(|metadata| metadata.is_dir()) else { continue };
        let identity = (metadata.dev(), metadata.ino());
        if dirs.iter().chain(taken).all(|other| other.identity != identity) {
            let mut path = path.as_os_str().as_bytes().to_vec();
            path.extend((!path.ends_with(b"/")).then_some(b'/'));
            dirs.push(Directory { path, system, identity });
        }
    }
    dirs
}

fn read(path: &Path, names: &mut Names) -> Sure<Option<File>> {
    match path.metadata() {
        Ok(metadata) if metadata.is_file() => {
            let text = std::fs::read(path).map_err(|error| Unsure(error.to_string()))?;
            File::parse(&text, metadata.mtime(), names).map(Some)
        }
        Ok(metadata) if metadata.is_dir() => Ok(None),
        Ok(_) => crate::unsure("it is not a plain file"),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) => Err(Unsure(error.to_string())),
    }
}
