//! Checkouts, made by the user's own `git`, which knows their credentials.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use cukiln_problem::Problem;

use crate::{Revision, run, without_credentials};

/// A hook runs with these set, and they would point every command at the user's own repository.
const LOCATING_VARIABLES: [&str; 5] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"];

/// Fills an empty directory with the files of a revision, and returns its commit.
pub fn check_out(remote: &str, revision: &Revision, with_submodules: bool, directory: &Path) -> Result<String> {
    let shown = without_credentials(remote);
    let git = |args: &[&str]| {
        let mut command = Command::new("git");
        LOCATING_VARIABLES.iter().for_each(|name| _ = command.env_remove(name));
        run(command.current_dir(directory).args(args), &format!("`git {}` of {shown}", args[0]))
    };
    git(&["init", "--quiet"])?;
    git(&["remote", "add", "--", "origin", remote])?;
    let (Revision::Commit(wanted) | Revision::Reference(wanted)) = revision;
    let commit = match (git(&["fetch", "--quiet", "--depth=1", "--", "origin", wanted]), revision) {
        (Ok(_), _) => git(&["rev-parse", "FETCH_HEAD^{commit}"])?,
        // Servers find no commit by the start of its hash.
        (Err(_), Revision::Commit(_)) => {
            git(&["fetch", "--quiet", "--tags", "origin"])?;
            git(&["rev-parse", "--verify", &format!("{wanted}^{{commit}}")]).unwrap_or_default()
        }
        (Err(error), Revision::Reference(_)) => return Err(error),
    };
    if matches!(revision, Revision::Commit(_)) && !commit.starts_with(wanted) {
        return Err(Problem::new(format!("{shown} has no commit `{wanted}`")).into());
    }
    git(&["checkout", "--quiet", "--detach", commit.trim()])?;
    if with_submodules {
        git(&["submodule", "update", "--quiet", "--init", "--recursive"])?;
    }
    fs_err::remove_dir_all(directory.join(".git"))?;
    Ok(commit.trim().to_owned())
}
