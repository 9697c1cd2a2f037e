//! The tree that outputs go in: `cukiln-out/MODE/bin`, with `cukiln-bin` leading to the one last built.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use cukiln_workspace::Mode;

use crate::{Graph, NodeId, Problem};

const TREE: &str = "cukiln-out";
const SHORTCUT: &str = "cukiln-bin";
/// Marks the tree as cukiln's own, and tells backup tools to pass it over.
const TAG: &str = "CACHEDIR.TAG";
const TAG_TEXT: &str = "Signature: 8a477f597d28d172789f06886806bc55\n# Made by cukiln. `cukiln clean` removes it.\n";

/// Held for the length of a build: two builds in one workspace take turns.
pub struct OutputTree {
    mode: Mode,
    _lock: std::fs::File,
}

impl OutputTree {
    pub fn open(mode: Mode, report_waiting: impl FnOnce()) -> Result<Self> {
        let tree = Path::new(TREE);
        if std::fs::read_dir(tree).is_ok_and(|mut entries| entries.next().is_some()) && !tree.join(TAG).exists() {
            return Err(Problem::new(format!("`{TREE}` holds files that cukiln did not make"))
                .hint("move it away")
                .into());
        }
        fs_err::create_dir_all(tree)?;
        let lock = fs_err::OpenOptions::new().create(true).append(true).open(tree.join(TAG))?.into_file();
        if lock.try_lock().is_err() {
            report_waiting();
            lock.lock()?;
        }
        if lock.metadata()?.len() == 0 {
            fs_err::write(tree.join(".gitignore"), "*\n")?;
            fs_err::write(tree.join(TAG), TAG_TEXT)?;
        }
        let outputs = Self { mode, _lock: lock };
        fs_err::create_dir_all(outputs.bin())?;
        if Path::new(SHORTCUT).is_symlink() || !Path::new(SHORTCUT).exists() {
            set_link(Path::new(SHORTCUT), &outputs.bin())?;
        }
        Ok(outputs)
    }

    pub fn remove(self) -> io::Result<()> {
        if std::fs::read_link(SHORTCUT).is_ok_and(|target| target.starts_with(TREE)) {
            fs_err::remove_file(SHORTCUT)?;
        }
        fs_err::remove_dir_all(TREE)
    }

    pub fn bin(&self) -> PathBuf {
        Path::new(TREE).join(self.mode.name()).join("bin")
    }

    /// Libraries that programs link in place of the driver's, and never load.
    pub(crate) fn stubs(&self) -> PathBuf {
        Path::new(TREE).join("stubs")
    }

    pub(crate) fn link_toolkit(root: &Path) -> io::Result<PathBuf> {
        let link = Path::new(TREE).join("toolkit");
        set_link(&link, root).map(|()| link)
    }

    pub(crate) fn spare_nvvm() -> PathBuf {
        Path::new(TREE).join("nvvm")
    }

    /// Whether a file was reached through one of the toolkit's repositories.
    pub(crate) fn is_external(path: &Path) -> bool {
        path.starts_with(TREE) && path.iter().nth(3).is_some_and(|part| part == "external")
    }

    pub fn test_logs(&self) -> PathBuf {
        self.bin().with_file_name("testlogs")
    }

    /// A file's path as if outputs lay among the sources.
    pub fn short_path<'p>(&self, path: &'p Path) -> &'p Path {
        path.strip_prefix(self.bin()).unwrap_or(path)
    }

    /// The path that users see.
    pub fn shown(&self, path: &Path) -> PathBuf {
        path.strip_prefix(self.bin()).map_or_else(|_| path.to_owned(), |short| Path::new(SHORTCUT).join(short))
    }
}

fn set_link(link: &Path, target: &Path) -> io::Result<()> {
    if std::fs::read_link(link).is_ok_and(|current| current == target) {
        return Ok(());
    }
    if link.is_symlink() {
        fs_err::remove_file(link)?;
    }
    fs_err::os::unix::fs::symlink(target, link)
}

/// The way from the directory of `file` to `path`, both being relative to the workspace unless `path` is absolute.
pub(crate) fn relative_to(file: &Path, path: &Path) -> PathBuf {
    if path.is_absolute() {
        return path.to_owned();
    }
    let directory = file.parent().unwrap_or(file);
    let shared = directory.components().zip(path.components()).take_while(|(one, other)| one == other).count();
    let up = directory.components().skip(shared).map(|_| std::path::Component::ParentDir);
    up.chain(path.components().skip(shared)).collect()
}

/// Makes `directory` hold exactly these links, leaving alone those that are right.
pub(crate) fn make_link_tree(directory: &Path, links: &[(PathBuf, PathBuf)]) -> io::Result<()> {
    let wanted: rustc_hash::FxHashSet<_> = links.iter().map(|(name, _)| directory.join(name)).collect();
    let mut pending = vec![directory.to_owned()];
    while let Some(current) = pending.pop() {
        for path in std::fs::read_dir(current).into_iter().flatten().flatten().map(|entry| entry.path()) {
            match (path.is_symlink(), path.is_dir(), wanted.contains(&path)) {
                (true, _, true) => {}
                (false, true, false) => pending.push(path),
                (false, true, true) => fs_err::remove_dir_all(path)?,
                _ => fs_err::remove_file(path)?,
            }
        }
    }
    for (name, target) in links {
        let link = directory.join(name);
        fs_err::create_dir_all(link.parent().unwrap_or(directory))?;
        set_link(&link, &relative_to(&link, target))?;
    }
    Ok(())
}

/// Makes the directory that a program runs in, with its `data` at their paths in the workspace, and returns it.
pub fn make_runfiles(graph: &Graph, program: NodeId, outputs: &OutputTree) -> io::Result<PathBuf> {
    let directory = graph.nodes[program].files[0].path.with_added_extension("runfiles").join("_main");
    let links =
        graph.runfiles(program).into_iter().map(|file| (outputs.short_path(&file.path).to_owned(), file.path.clone()));
    make_link_tree(&directory, &links.collect::<Vec<_>>())?;
    Ok(directory)
}
