//! The BUILD files of `@cuda`, made from the table of components.

use anyhow::Result;
use cukiln_toolkit::cuda_targets;
use cukiln_workspace::Repositories;

pub struct ToolkitRepositories;

impl Repositories for ToolkitRepositories {
    fn read(&self, repository: &str, path: &str) -> Result<Option<String>> {
        Ok(match (repository, path) {
            ("cuda", "toolkit.bzl") => Some("toolkit_library = native.toolkit_library\n".to_owned()),
            ("cuda", "BUILD.bazel") => {
                let declare = |it: cukiln_toolkit::ToolkitTarget| {
                    format!(
                        "toolkit_library(name = {:?}, component = {:?}, libraries = {:?})\n",
                        it.name, it.component, it.libraries
                    )
                };
                Some(
                    cuda_targets()
                        .map(declare)
                        .fold("load(\":toolkit.bzl\", \"toolkit_library\")\n".to_owned(), |text, it| text + &it),
                )
            }
            _ => None,
        })
    }
}
