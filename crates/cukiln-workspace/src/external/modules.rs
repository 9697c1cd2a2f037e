//! Bazel's modules: which version of each is used, where it is, and what it calls its dependencies.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use starlark::environment::Module;
use starlark::eval::Evaluator;

use super::module_file::{Dependency, Extension, FILE, ModuleFile};
use super::registry::{self, Source};
use super::{Declaration, Declarations, Externals, Repository, existing, while_fetching};
use crate::label::{Home, Names, repository_name};
use crate::limits::limited;
use crate::loader::{Loader, explain, in_parallel};
use crate::starlark_api::{Context, Purpose};
use crate::unknown::{Unknown, Unsupported, forget_branches};
use crate::{EXTERNAL, PackageId, Problem, builtin};

/// Where a repository will come from, once a label needs it.
#[derive(Clone)]
pub enum Promise {
    Module,
    Declared(Rc<Declaration>, Home),
    Generated(Rc<Usage>),
}

/// One repository of a module extension.
pub struct Usage {
    extension: Extension,
    repository: String,
    user: Home,
}

/// The name of a repository that the module in the repository `owner` declares.
fn owned_by(owner: &str, name: &str) -> String {
    if owner.is_empty() { name.to_owned() } else { format!("{}+{name}", owner.trim_end_matches('+')) }
}

impl Externals {
    pub(super) fn module_repository(&self, module: &str) -> String {
        match &self.root_module {
            _ if builtin::is_builtin(module) => module.to_owned(),
            root if root.name == module => String::new(),
            root if root.dependencies.iter().any(|it| it.name == module) => module.to_owned(),
            _ => format!("{module}+"),
        }
    }

    /// Takes note of the repositories that a module names, and returns its names for them.
    pub(super) fn admit(&self, repository: &str, module: &ModuleFile) -> Result<Arc<Names>> {
        let is_module = !module.name.is_empty() || !repository.is_empty();
        let mut names = Names {
            module_name: is_module.then(|| module.name.clone()),
            module_version: is_module.then(|| module.version.clone()),
            ..Names::default()
        };
        let mut promises = self.promises.borrow_mut();
        let own = module.own_alias.as_ref().unwrap_or(&module.name);
        names
            .aliases
            .extend((!own.is_empty() && !builtin::is_builtin(own)).then(|| (own.clone(), repository.to_owned())));
        for Dependency { name, alias, .. } in &module.dependencies {
            names.aliases.insert(alias.clone(), self.module_repository(name));
            promises.insert(self.module_repository(name), Promise::Module);
        }
        let declared = module.repositories.iter().map(|it| (it.attributes.text("name").unwrap_or_default(), it));
        let declared = declared.map(|(name, it)| Ok((repository_name(name)?, it))).collect::<Result<Vec<_>>>()?;
        names.aliases.extend(declared.iter().map(|(name, _)| ((*name).to_owned(), owned_by(repository, name))));
        for extension in &module.extensions {
            let meaning = |name| if extension.is_for_cuda() { "cuda".to_owned() } else { owned_by(repository, name) };
            names.aliases.extend(extension.imports.iter().map(|(alias, _)| (alias.clone(), meaning(alias))));
        }
        let home = Home {
            package: PackageId { repository: repository.to_owned(), path: String::new() },
            names: Arc::new(names),
        };
        for (name, declaration) in declared {
            promises.insert(owned_by(repository, name), Promise::Declared(declaration.clone(), home.clone()));
        }
        for extension in module.extensions.iter().filter(|it| !it.is_for_cuda()) {
            for (alias, name) in &extension.imports {
                let usage = Usage { extension: extension.clone(), repository: name.clone(), user: home.clone() };
                promises.insert(owned_by(repository, alias), Promise::Generated(Rc::new(usage)));
            }
        }
        Ok(home.names)
    }
}

impl Loader {
    pub(super) fn open_module(&self, repository: &str, given: Option<PathBuf>) -> Result<Repository> {
        let name = repository.trim_end_matches('+');
        let (directory, module) = match given.map_or_else(|| self.overridden(name), |it| Ok(Some(it)))? {
            Some(directory) => (directory.clone(), ModuleFile::read(&directory, &format!("{EXTERNAL}/{repository}"))?),
            None => {
                let declared = self.externals.root_module.dependencies.iter().find(|it| it.name == name);
                let location = declared.map_or(FILE, |it| &it.location);
                self.fetch_from_registry(name).map_err(|error| while_fetching(error, name, location))?
            }
        };
        Ok(Repository { directory, build_file: None, names: self.externals.admit(repository, &module)? })
    }

    /// The directory of a module that does not come from a registry.
    fn overridden(&self, name: &str) -> Result<Option<PathBuf>> {
        let options = &self.configuration.externals;
        if let Some(directory) = options.module_overrides.get(name).or(options.repository_overrides.get(name)) {
            return existing(directory, name).map(Some);
        }
        let declared =
            self.externals.root_module.overrides.get(name).filter(|it| !it.rule.ends_with("version_override"));
        let home = self.externals.root_home(PackageId::default());
        let fetch = |it: &Rc<Declaration>| {
            self.fetch(name, it, &home).map_err(|error| while_fetching(error, name, &it.location))
        };
        declared.map(fetch).transpose()
    }

    fn version_override(&self, name: &str, attribute: &str) -> Option<&str> {
        self.externals.root_module.overrides.get(name)?.attributes.text(attribute)
    }

    fn registries(&self, name: &str) -> Vec<String> {
        match (self.version_override(name, "registry"), &self.configuration.externals.registries[..]) {
            (Some(own), _) => vec![own.to_owned()],
            (None, []) => vec![registry::CENTRAL.to_owned()],
            (None, given) => given.to_vec(),
        }
    }

    fn fetch_from_registry(&self, name: &str) -> Result<(PathBuf, ModuleFile)> {
        let Externals { versions, root_module, .. } = &self.externals;
        if versions.get().is_none() {
            let selected = self.select_versions()?;
            versions.get_or_init(|| selected);
        }
        let version = versions.get().and_then(|versions| versions.get(name));
        let version = version.ok_or_else(|| Problem::new(format!("no module depends on `{name}`")))?;
        let store = self.externals.store()?;
        let entry = registry::find(store, &self.registries(name), name, version)?;
        let directory = match entry.source(store)? {
            Source::Directory(directory) => existing(&directory, name)?,
            Source::Fetched(mut recipe) => {
                if let Some(declaration) = root_module.overrides.get(name) {
                    self.add_patches(
                        &mut recipe,
                        &declaration.attributes,
                        &self.externals.root_home(PackageId::default()),
                    )?;
                }
                store.tree(&format!("@{name} {version}"), &recipe)?
            }
        };
        Ok((directory, entry.module_file()?))
    }

    /// Bazel's minimal version selection: the highest version of each module that any module in the graph asks for.
    fn select_versions(&self) -> Result<FxHashMap<String, String>> {
        let (root, store) = (&self.externals.root_module, self.externals.store()?);
        let (mut selected, mut seen) = (FxHashMap::<String, String>::default(), FxHashSet::default());
        let mut level = root.dependencies.clone();
        while !level.is_empty() {
            let (mut modules, mut wanted) = (Vec::new(), Vec::new());
            for Dependency { name, version, location, .. } in level {
                let version = self.version_override(&name, "version").map_or(version, str::to_owned);
                if name == root.name || builtin::is_foreign(&name) || !seen.insert((name.clone(), version.clone())) {
                    continue;
                }
                let highest = selected.entry(name.clone()).or_insert_with(|| version.clone());
                if precedence(&version) > precedence(highest) {
                    highest.clone_from(&version);
                }
                if !builtin::is_builtin(&name) {
                    match self.overridden(&name)? {
                        Some(directory) => modules.push(ModuleFile::read(&directory, &format!("{EXTERNAL}/{name}"))?),
                        None => wanted.push((self.registries(&name), name, version, location)),
                    }
                }
            }
            let find = |(registries, name, version, location): (Vec<String>, String, String, String)| {
                registry::find(store, &registries, &name, &version).map_err(|error| Problem::locate(error, location))
            };
            for entry in in_parallel(wanted, find)? {
                modules.push(entry.module_file()?);
            }
            level = modules.into_iter().flat_map(|it| it.dependencies).filter(|it| !it.is_for_development).collect();
        }
        Ok(selected)
    }

    /// Runs an extension that only calls repository rules. One that reads its context needs Bazel.
    pub(super) fn run_extension(&self, usage: &Usage) -> Result<(Rc<Declaration>, Home)> {
        let Usage { extension, repository, user } = usage;
        let unsupported =
            || Unsupported(format!("`@{repository}`, which the module extension `{}` makes", extension.name));
        let file = user.label(&extension.file)?;
        let defined =
            self.module(&file).map_err(|error| if error.is::<Unsupported>() { unsupported().into() } else { error })?;
        let declarations = Rc::<RefCell<Declarations>>::default();
        let context = Context { purpose: Purpose::Repositories(declarations.clone()), homes: self.homes.clone() };
        let value = defined.get(&extension.name)?;
        Module::with_temp_heap(|module| {
            let heap = module.heap();
            let implementation =
                heap.access_owned_frozen_value(&value).get_attr("implementation", heap).map_err(explain)?;
            let mut eval = Evaluator::new(&module);
            eval.extra = Some(&context);
            forget_branches();
            let arguments = [heap.alloc(Unknown::new("module_ctx"))];
            limited(&mut eval, &file.to_string(), |eval| {
                eval.eval_function(implementation.ok_or_else(unsupported)?, &arguments, &[])
                    .map_err(|_| unsupported())?;
                Ok(())
            })
        })?;
        // Its repositories see the defining module's names, and each other.
        let mut home = self.repository(&file.package.repository)?.home(&file.package);
        let declared = declarations.take().by_name;
        let full_name = |name: &String| match extension.imports.iter().find(|(_, own)| own == name) {
            Some((alias, _)) => owned_by(&user.package.repository, alias),
            None => format!("{}+{name}", owned_by(&user.package.repository, &extension.name)),
        };
        Arc::make_mut(&mut home.names).aliases.extend(declared.keys().map(|name| (name.clone(), full_name(name))));
        let promises = declared.iter().map(|(name, it)| (full_name(name), Promise::Declared(it.clone(), home.clone())));
        self.externals.promises.borrow_mut().extend(promises);
        Ok((declared.get(repository).ok_or_else(unsupported)?.clone(), home))
    }
}

/// Orders versions as Bazel does: part by part, numbers before words, and a pre-release before its release.
fn precedence(version: &str) -> impl Ord {
    let parts = |text: &'_ str| -> Vec<_> {
        text.split('.').map(|part| part.parse::<u64>().map_err(|_| part.to_owned())).collect()
    };
    let version = version.split('+').next().unwrap_or(version);
    let (release, early) = version.split_once('-').map_or((version, None), |(release, early)| (release, Some(early)));
    (parts(release), Reverse(early.map(|early| Reverse(parts(early)))))
}

#[test]
fn versions_are_ordered_as_in_bazel() {
    let ascending = ["1.2-alpha", "1.2-rc.2", "1.2-rc.10", "1.2", "1.2.0", "1.2.0.bcr.1", "1.2.1", "1.10", "1.x"];
    assert!(ascending.windows(2).all(|pair| precedence(pair[0]) < precedence(pair[1])));
}
