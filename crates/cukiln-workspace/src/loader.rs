//! Evaluates BUILD files, and the .bzl files that they load.

use std::cell::{LazyCell, RefCell};
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;
use starlark::environment::{FrozenModule, Globals, Module};
use starlark::eval::{Evaluator, ReturnFileLoader};
use starlark::syntax::{AstModule, Dialect};
use starlark::values::FrozenHeapName;

use crate::glob::build_file_in;
use crate::package::Package;
use crate::starlark_api::{Context, build_globals, bzl_globals, file_and_line};
use crate::{Label, PackageId, Problem, builtin, read_text};

const MAX_CALL_DEPTH: usize = 200;
const MAX_STEPS: u64 = 100_000_000;
const MAX_HEAP_BYTES: usize = 1 << 30;

/// Repositories whose files are made on demand, as the toolkit's are.
pub trait Repositories {
    fn read(&self, repository: &str, path: &str) -> Result<Option<String>>;
}

pub struct Loader {
    pub root: PathBuf,
    repositories: Box<dyn Repositories>,
    build_globals: LazyCell<Globals>,
    bzl_globals: LazyCell<Globals>,
    packages: RefCell<HashMap<PackageId, Rc<Package>>>,
    modules: RefCell<HashMap<Label, FrozenModule>>,
    /// The .bzl files whose loads are being followed.
    loading: RefCell<Vec<Label>>,
    homes: Rc<RefCell<HashMap<String, PackageId>>>,
}

impl Loader {
    pub fn new(root: PathBuf, repositories: Box<dyn Repositories>) -> Self {
        let (packages, modules, loading, homes) = Default::default();
        let (build_globals, bzl_globals) = (LazyCell::new(build_globals as _), LazyCell::new(bzl_globals as _));
        Self { root, repositories, build_globals, bzl_globals, packages, modules, loading, homes }
    }

    pub fn package(&self, id: &PackageId) -> Result<Rc<Package>> {
        if let Some(package) = self.packages.borrow().get(id) {
            return Ok(package.clone());
        }
        let directory = id.repository.is_empty().then(|| self.root.join(&id.path));
        let file = id.label(directory.as_deref().and_then(build_file_in).unwrap_or("BUILD.bazel"));
        let missing =
            || Problem::new(format!("there is no package `{id}`")).hint("a package is a directory with a BUILD file");
        let (shown, text) = self.read(&file)?.ok_or_else(missing)?;
        let package = RefCell::new(Package { id: id.clone(), file: shown.clone(), ..Package::default() });
        let context = Context { package: Some(package), directory, homes: self.homes.clone() };
        Module::with_temp_heap(|module| self.evaluate(&module, &shown, text, id, &context))?;
        let package = Rc::new(context.package.expect("it was put there above").into_inner());
        self.packages.borrow_mut().insert(id.clone(), package.clone());
        Ok(package)
    }

    /// A file's name in messages, and its text.
    fn read(&self, file: &Label) -> Result<Option<(String, String)>> {
        let (repository, path) = (&file.package.repository, file.path().to_string_lossy().into_owned());
        if repository.is_empty() {
            let text = self.root.join(&path).is_file().then(|| read_text(&self.root.join(&path), &path));
            return Ok(text.transpose()?.map(|text| (path, text)));
        }
        match builtin::read(repository, &path).map_or_else(|| self.repositories.read(repository, &path), |it| Ok(Some(it)))? {
            Some(text) => Ok(Some((file.to_string(), text))),
            None => Err(Problem::new(format!("cukiln does not have `{file}`"))
                .hint("other repositories are not fetched; `@rules_cuda`, `@rules_cc`, `@platforms` and `@cuda` are built in")
                .into()),
        }
    }

    fn module(&self, file: &Label) -> Result<FrozenModule> {
        if let Some(module) = self.modules.borrow().get(file) {
            return Ok(module.clone());
        }
        if let Some(start) = self.loading.borrow().iter().position(|loading| loading == file) {
            let path: Vec<_> = self.loading.borrow()[start..].iter().chain([file]).map(Label::to_string).collect();
            return Err(Problem::new(format!("these files load each other: {}", path.join(" -> "))).into());
        }
        let (shown, text) =
            self.read(file)?.ok_or_else(|| Problem::new(format!("there is no file `{file}` to load")))?;
        let context = Context { package: None, directory: None, homes: self.homes.clone() };
        self.loading.borrow_mut().push(file.clone());
        let frozen = Module::with_temp_heap(|module| {
            self.evaluate(&module, &shown, text, &file.package, &context)?;
            module.freeze_named(FrozenHeapName::User(Box::new(shown.clone()))).map_err(|error| explain(error.into()))
        });
        self.loading.borrow_mut().pop();
        Ok(self.modules.borrow_mut().entry(file.clone()).or_insert(frozen?).clone())
    }

    fn evaluate(&self, module: &Module, shown: &str, text: String, home: &PackageId, context: &Context) -> Result<()> {
        let is_bzl = context.package.is_none();
        let dialect = Dialect {
            enable_def: is_bzl,
            enable_keyword_only_arguments: true,
            enable_load_reexport: false,
            ..Dialect::Standard
        };
        let ast = AstModule::parse(shown, text, &dialect).map_err(explain)?;
        self.homes.borrow_mut().insert(shown.to_owned(), home.clone());
        let mut loaded = Vec::new();
        for load in ast.loads() {
            let module = Label::parse(load.module_id, home).map_err(Into::into).and_then(|file| self.module(&file));
            loaded.push((
                load.module_id.to_owned(),
                module.map_err(|error| Problem::locate(error, file_and_line(&load.span)))?,
            ));
        }
        let modules = loaded.iter().map(|(name, module)| (name.as_str(), module)).collect();
        let loader = ReturnFileLoader { modules: &modules };
        let mut eval = Evaluator::new(module);
        eval.set_loader(&loader);
        eval.extra = Some(context);
        set_limits(&mut eval)?;
        eval.eval_module(ast, if is_bzl { &self.bzl_globals } else { &self.build_globals }).map_err(explain)?;
        Ok(())
    }
}

pub fn set_limits(eval: &mut Evaluator) -> Result<()> {
    eval.set_max_callstack_size(MAX_CALL_DEPTH)?;
    eval.set_max_tick_count(MAX_STEPS)?;
    eval.set_max_heap_size(MAX_HEAP_BYTES)
}

/// Puts a Starlark error at the user's own line, and says how it was reached.
pub fn explain(error: starlark::Error) -> anyhow::Error {
    let frames = error.call_stack().frames.iter().filter_map(|frame| frame.location.as_ref());
    let mut lines: Vec<_> =
        frames.chain(error.span()).map(file_and_line).filter(|line| !line.starts_with('@')).collect();
    lines.dedup();
    lines.reverse();
    lines.truncate(5);
    let message = error.without_diagnostic().to_string();
    let mut problem = match error.into_kind() {
        starlark::ErrorKind::Native(cause) | starlark::ErrorKind::Other(cause) => cause.downcast().ok(),
        _ => None,
    }
    .unwrap_or_else(|| Problem::new(message));
    if let Some(kind) =
        crate::RuleKind::ALL.iter().find(|kind| problem.message.starts_with(&format!("Variable `{}`", kind.name())))
    {
        problem = Problem::new(format!("`{}` is not loaded", kind.name())).hint(builtin::how_to_load(*kind));
    }
    problem.location = (!lines.is_empty()).then(|| lines.join(", called from "));
    problem.into()
}
