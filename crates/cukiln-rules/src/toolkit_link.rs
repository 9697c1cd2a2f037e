//! Compiles reach the toolkit through a link in the output tree.
//!
//! Its headers' paths end up in objects, by debug information and `__FILE__`. The link's path is the same for every
//! user, wherever the toolkit is, and so the objects and their keys are too.

use std::path::{Path, PathBuf};

use anyhow::Result;
use cukiln_engine::Outcome;
use cukiln_nvcc::{flag_values, strings};
use cukiln_toolkit::{Toolkit, is_script};

use crate::graph::Language;
use crate::{OutputTree, Tools};

/// Flags that name a directory in which to look for headers or tools, joined to it or as the next word.
const SEARCH_FLAGS: [&str; 4] = ["-I", "-isystem", "-B", "--cuda-path="];
/// GCC would otherwise resolve the link wherever that makes a path shorter.
pub(crate) const KEEP_LINKS: &str = "-fno-canonical-system-headers";

pub(crate) struct ToolkitLink {
    root: PathBuf,
    link: PathBuf,
}

/// A system directory in the workspace may be reached through a link too, as every external repository is. If GCC
/// reported its headers by their real paths, a link that now leads elsewhere would go unnoticed.
pub(crate) fn keep_workspace_links(tools: &Tools, language: Language, args: &mut Vec<String>) -> Result<()> {
    if flag_values(args, "-isystem").all(|it| it.starts_with('/')) || args.iter().any(|arg| arg == KEEP_LINKS) {
        return Ok(());
    }
    match language {
        Language::Cuda if !tools.cuda_host()?.cxx.is_clang => args.extend(strings(["-Xcompiler", KEEP_LINKS])),
        Language::C | Language::Cxx if !tools.compiler_for(language)?.is_clang => args.push(KEEP_LINKS.into()),
        _ => {}
    }
    Ok(())
}

impl ToolkitLink {
    /// `None` if no target has needed the toolkit, or if it is not one directory that a link can stand for.
    pub fn make(tools: &Tools) -> std::io::Result<Option<Self>> {
        let is_whole =
            |it: &&Toolkit| it.include_dirs.iter().all(|dir| dir.starts_with(&it.root) && dir != "/usr/include");
        let Some(toolkit) = tools.toolkits.found().filter(is_whole).filter(|it| !is_script(&it.nvcc)) else {
            return Ok(None);
        };
        let link = Path::new("/proc/self/cwd").join(OutputTree::link_toolkit(&toolkit.root)?);
        Ok(Some(Self { root: toolkit.root.clone(), link }))
    }

    pub fn path(&self, real: &Path) -> Option<PathBuf> {
        Some(self.link.join(real.strip_prefix(&self.root).ok()?))
    }

    /// Changes only search paths. A macro that names the toolkit is meant to lead there when the program runs.
    pub fn args(&self, tools: &Tools, language: Language, args: &[String]) -> Result<Vec<String>> {
        let through_link = |(index, arg): (usize, &String)| {
            let is_value = index > 0 && SEARCH_FLAGS.contains(&&*args[index - 1]);
            let flag = if is_value { "" } else { SEARCH_FLAGS.into_iter().find(|flag| arg.starts_with(flag))? };
            Some(format!("{flag}{}", self.path(Path::new(&arg[flag.len()..]))?.display()))
        };
        let mut linked: Vec<_> = args.iter().enumerate().map(|it| through_link(it).unwrap_or(it.1.clone())).collect();
        match language {
            Language::Cuda if !tools.cuda_host()?.cxx.is_clang => linked.extend(strings(["-Xcompiler", KEEP_LINKS])),
            Language::Cuda => {}
            _ if linked != args && !tools.compiler_for(language)?.is_clang => linked.push(KEEP_LINKS.into()),
            _ => {}
        }
        Ok(linked)
    }

    /// Messages name files as the user can open them.
    pub fn restore_in_messages(&self, outcome: &mut Outcome) {
        for text in [&mut outcome.stdout, &mut outcome.stderr].into_iter().filter(|text| !text.is_empty()) {
            let [link, root] = [&self.link, &self.root].map(|path| path.to_string_lossy());
            *text = String::from_utf8_lossy(text).replace(&*link, &root).into_bytes();
        }
    }
}
