//! Who may depend on what: `visibility` and `testonly`.

use anyhow::Result;

use crate::unknown::Unsupported;
use crate::{Entity, Label, PackageId, Problem, RuleKind, Target, Value, Workspace};

impl Workspace {
    /// Checks that `user` may depend on `label`.
    pub fn check_access(&self, user: &Target, label: &Label) -> Result<()> {
        let package = match self.loader.package(&label.package) {
            Err(error) if error.is::<Unsupported>() => return Ok(()),
            package => package?,
        };
        let rule = package.rules.get(package.outputs.get(&label.name).unwrap_or(&label.name));
        if let Some(rule) = rule.filter(|rule| self.is_testonly(rule) && !self.is_testonly(user)) {
            let message = format!("`{}` depends on `{}`, which is only for tests", user.label, rule.label);
            return Err(user.problem(message).hint(format!("set `testonly = True` on `{}`", user.label)).into());
        }
        // What another repository keeps private is not the user's to change.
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
                target.is_test()
                    || target.kind == RuleKind::TestSuite
                    || self.loader.package(&target.label.package).is_ok_and(|it| it.default_testonly)
            }
        }
    }

    fn admits(&self, entry: &Label, user: &PackageId, seen: &mut Vec<Label>) -> Result<bool> {
        match (entry.package.path.as_str(), entry.name.as_str()) {
            ("visibility", name @ ("public" | "private")) => return Ok(name == "public"),
            (_, "__pkg__") => return Ok(entry.package == *user),
            (_, "__subpackages__") => return Ok(entry.package.contains(user)),
            // Another repository's groups name its own packages, and it may not have been fetched.
            _ if seen.contains(entry) || !entry.package.repository.is_empty() => return Ok(false),
            _ => seen.push(entry.clone()),
        }
        let group = match self.unconfigured(entry)? {
            Entity::Rule(group) if group.kind == RuleKind::PackageGroup => group,
            _ => return Err(Problem::new(format!("`{entry}` in a `visibility` is not a `package_group`")).into()),
        };
        let covers = |spec: &str| match spec.trim_start_matches('/').strip_suffix("...") {
            Some(top) => PackageId::main(top.trim_end_matches('/')).contains(user),
            None => spec == "public" || (user.repository.is_empty() && spec.strip_prefix("//") == Some(&user.path)),
        };
        let is_excluded = group.texts("packages").filter_map(|spec| spec.strip_prefix('-')).any(covers);
        let mut admitted = group.texts("packages").any(covers) && !is_excluded;
        for included in group.labels("includes") {
            admitted |= self.admits(included, user, seen)?;
        }
        Ok(admitted)
    }
}
