//! A workspace under one configuration: labels in, targets out.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;

use crate::glob::build_file_in;
use crate::loader::Loader;
use crate::{Configuration, Label, PackageId, Problem, Repositories, RuleKind, Target, Value};

const ROOT_MARKERS: [&str; 4] = ["MODULE.bazel", "REPO.bazel", "WORKSPACE.bazel", "WORKSPACE"];

pub struct Workspace {
    pub configuration: Configuration,
    pub(crate) loader: Loader,
}

pub enum Entity {
    Rule(Rc<Target>),
    /// A source file, by its path from the root.
    File(PathBuf),
}

impl Workspace {
    /// The root of the workspace that `directory` is in.
    pub fn find_root(directory: &Path) -> Result<PathBuf, Problem> {
        let root = directory.ancestors().find(|root| ROOT_MARKERS.iter().any(|marker| root.join(marker).is_file()));
        root.map(Path::to_owned).ok_or_else(|| {
            Problem::new(format!("`{}` is not in a workspace", directory.display()))
                .hint("put a file named `MODULE.bazel`, which may be empty, at the root of the project")
        })
    }

    pub fn open(root: PathBuf, configuration: Configuration, repositories: Box<dyn Repositories>) -> Result<Self> {
        let workspace = Self { configuration, loader: Loader::new(root, repositories) };
        for (flag, _) in &workspace.configuration.flags {
            workspace.flag(flag)?;
        }
        Ok(workspace)
    }

    pub fn root(&self) -> &Path {
        &self.loader.root
    }

    pub fn get(&self, label: &Label) -> Result<Entity> {
        match self.unconfigured(label)? {
            Entity::Rule(rule) => Ok(Entity::Rule(self.configure(&rule, 0)?)),
            file => Ok(file),
        }
    }

    pub(crate) fn unconfigured(&self, label: &Label) -> Result<Entity> {
        let package = self.loader.package(&label.package)?;
        if let Some(rule) = package.rules.get(&label.name) {
            return Ok(Entity::Rule(rule.clone()));
        }
        let path = label.path();
        if !label.package.repository.is_empty() || !self.root().join(&path).exists() {
            let problem = Problem::new(format!("there is no target or file `{label}`"));
            return Err(problem.suggest(&label.name, package.rules.keys().map(String::as_str)).into());
        }
        let mut between = path.ancestors().skip(1).take(label.name.matches('/').count());
        if let Some(inner) = between.find(|directory| build_file_in(&self.root().join(directory)).is_some()) {
            let proper = format!("//{}:{}", inner.display(), path.strip_prefix(inner)?.display());
            return Err(Problem::new(format!("`{label}` reaches into another package"))
                .hint(format!("write `{proper}`"))
                .into());
        }
        Ok(Entity::File(path))
    }

    /// The features that the command line, the package and the target turn on (`x`) or off (`-x`).
    pub fn has_feature(&self, target: &Target, feature: &str, default: bool) -> Result<bool> {
        let package = self.loader.package(&target.label.package)?;
        let outer = self.configuration.features.iter().chain(&package.features).map(String::as_str);
        let last = outer.chain(target.texts("features")).filter(|it| it.trim_start_matches('-') == feature).last();
        Ok(last.map_or(default, |it| !it.starts_with('-')))
    }

    /// Checks that `user` may depend on `label`.
    pub fn check_access(&self, user: &Target, label: &Label) -> Result<()> {
        let package = self.loader.package(&label.package)?;
        let rule = package.rules.get(&label.name);
        if let Some(rule) = rule.filter(|rule| self.is_testonly(rule) && !self.is_testonly(user)) {
            let message = format!("`{}` depends on `{}`, which is only for tests", user.label, rule.label);
            return Err(user.problem(message).hint(format!("set `testonly = True` on `{}`", user.label)).into());
        }
        // The built-in repositories have nothing private.
        if label.package == user.label.package || !label.package.repository.is_empty() {
            return Ok(());
        }
        let own = rule
            .filter(|rule| *rule.get("visibility") != Value::None)
            .map(|rule| rule.labels("visibility").cloned().collect());
        let exported = package.exported_files.get(&label.name).cloned();
        for entry in own.or(exported).as_ref().unwrap_or(&package.default_visibility) {
            if self.admits(entry, &user.label.package, &mut Vec::new())? {
                return Ok(());
            }
        }
        let hint = match rule {
            Some(rule) => format!("add `\"{}:__pkg__\"` to its `visibility` at {}", user.label.package, rule.location),
            None => format!("add `exports_files([\"{}\"])` to {}", label.name, package.file),
        };
        Err(user.problem(format!("`{label}` is not visible from `{}`", user.label)).hint(hint).into())
    }

    fn is_testonly(&self, target: &Target) -> bool {
        match target.get("testonly") {
            Value::Bool(set) => *set,
            _ => {
                target.kind.is_test() || self.loader.package(&target.label.package).is_ok_and(|it| it.default_testonly)
            }
        }
    }

    fn admits(&self, entry: &Label, user: &PackageId, seen: &mut Vec<Label>) -> Result<bool> {
        match (entry.package.path.as_str(), entry.name.as_str()) {
            ("visibility", name @ ("public" | "private")) => return Ok(name == "public"),
            (_, "__pkg__") => return Ok(entry.package == *user),
            (_, "__subpackages__") => return Ok(entry.package.contains(user)),
            _ if seen.contains(entry) => return Ok(false),
            _ => seen.push(entry.clone()),
        }
        let group = match self.unconfigured(entry)? {
            Entity::Rule(group) if group.kind == RuleKind::PackageGroup => group,
            _ => return Err(Problem::new(format!("`{entry}` in a `visibility` is not a `package_group`")).into()),
        };
        let covers = |spec: &str| match spec.trim_start_matches('/').strip_suffix("...") {
            Some(top) => PackageId::main(top.trim_end_matches('/')).contains(user),
            None => spec == "public" || spec.strip_prefix("//") == Some(&user.path),
        };
        let is_excluded = group.texts("packages").filter_map(|spec| spec.strip_prefix('-')).any(covers);
        let mut admitted = group.texts("packages").any(covers) && !is_excluded;
        for included in group.labels("includes") {
            admitted |= self.admits(included, user, seen)?;
        }
        Ok(admitted)
    }
}
