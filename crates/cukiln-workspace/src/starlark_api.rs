//! The functions that BUILD and .bzl files can call.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use starlark::any::ProvidesStaticType;
use starlark::codemap::FileSpan;
use starlark::collections::SmallMap;
use starlark::environment::{Globals, GlobalsBuilder, LibraryExtension};
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::Value as Raw;
use starlark::values::list_or_tuple::UnpackListOrTuple;
use starlark::values::none::NoneType;

use crate::attributes::Type;
use crate::package::Package;
use crate::starlark_values::{LabelValue, RuleValue, SelectValue, plain};
use crate::{Label, PackageId, Problem, RuleKind, Value};

/// What the functions know of the evaluation that calls them.
#[derive(ProvidesStaticType)]
pub struct Context {
    /// Absent at the top level of a .bzl file.
    pub package: Option<RefCell<Package>>,
    /// The package's directory, unless it is built in.
    pub directory: Option<PathBuf>,
    /// The package of each file that has been loaded, by its name in messages.
    pub homes: Rc<RefCell<HashMap<String, PackageId>>>,
}

fn context<'a>(eval: &Evaluator<'_, 'a, '_>) -> &'a Context {
    eval.extra.and_then(|extra| extra.downcast_ref()).expect("every evaluator has a context")
}

pub fn package_of<'a>(eval: &Evaluator<'_, 'a, '_>) -> anyhow::Result<&'a RefCell<Package>> {
    let package = context(eval).package.as_ref();
    Ok(package
        .ok_or_else(|| Problem::new("this can be called only from a BUILD file, or from a macro that one calls"))?)
}

pub fn file_and_line(span: &FileSpan) -> String {
    format!("{}:{}", span.filename(), span.resolve_span().begin.line + 1)
}

/// The line of the BUILD file that is being evaluated, through whatever macros.
pub fn caller_location(eval: &Evaluator) -> String {
    let outermost = (0..eval.call_stack_count()).rev().find_map(|depth| eval.call_stack_nth_location(depth));
    outermost.as_ref().map(file_and_line).unwrap_or_default()
}

fn labels(raw: Option<Raw>, package: &PackageId) -> anyhow::Result<Option<Vec<Label>>> {
    let Some(raw) = raw.filter(|raw| !raw.is_none()) else { return Ok(None) };
    Ok(Some(Type::Labels.convert(plain(raw)?, package)?.items().iter().filter_map(Value::as_label).cloned().collect()))
}

#[starlark_module]
fn everywhere(builder: &mut GlobalsBuilder) {
    fn select(branches: Raw, #[starlark(default = "")] no_match_error: &str) -> anyhow::Result<SelectValue> {
        match plain(branches)? {
            Value::Dict(branches) if !branches.is_empty() => {
                Ok(SelectValue(vec![Value::Select { branches, no_match_error: no_match_error.to_owned() }]))
            }
            _ => Err(Problem::new("`select` needs a dictionary of at least one condition").into()),
        }
    }

    fn Label(label: Raw, eval: &mut Evaluator) -> anyhow::Result<LabelValue> {
        let file = eval.call_stack_top_location();
        let home = file.and_then(|span| context(eval).homes.borrow().get(span.filename()).cloned());
        let converted = Type::Label.convert(plain(label)?, &home.unwrap_or_default())?;
        Ok(LabelValue(converted.as_label().ok_or_else(|| Problem::new("`Label` needs a string"))?.clone()))
    }
}

#[starlark_module]
fn in_packages(builder: &mut GlobalsBuilder) {
    fn glob(
        #[starlark(default = UnpackListOrTuple::default())] include: UnpackListOrTuple<String>,
        #[starlark(default = UnpackListOrTuple::default())] exclude: UnpackListOrTuple<String>,
        #[starlark(default = 1)] exclude_directories: i32,
        #[starlark(default = true)] allow_empty: bool,
        eval: &mut Evaluator,
    ) -> anyhow::Result<Vec<String>> {
        package_of(eval)?;
        let Some(directory) = &context(eval).directory else { return Ok(Vec::new()) };
        let matches = crate::glob::glob(directory, &include.items, &exclude.items, exclude_directories == 0)?;
        if matches.is_empty() && !allow_empty {
            return Err(Problem::new(format!("the glob {:?} matches no file", include.items)).into());
        }
        Ok(matches)
    }

    fn exports_files<'v>(
        srcs: Raw<'v>,
        visibility: Option<Raw<'v>>,
        licenses: Option<Raw<'v>>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<NoneType> {
        let _ = licenses;
        let mut package = package_of(eval)?.borrow_mut();
        let public = || vec![PackageId::main("visibility").label("public")];
        let visibility = labels(visibility, &package.id)?.unwrap_or_else(public);
        for file in labels(Some(srcs), &package.id)?.unwrap_or_default() {
            package.exported_files.insert(file.name, visibility.clone());
        }
        Ok(NoneType)
    }

    fn package<'v>(
        #[starlark(require = named)] default_visibility: Option<Raw<'v>>,
        #[starlark(require = named)] default_testonly: Option<Raw<'v>>,
        #[starlark(require = named, default = UnpackListOrTuple::default())] features: UnpackListOrTuple<String>,
        #[starlark(kwargs)] others: SmallMap<String, Raw<'v>>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<NoneType> {
        let without_effect =
            ["default_applicable_licenses", "default_package_metadata", "default_deprecation", "licenses"];
        if let Some(name) = others.keys().find(|name| !without_effect.contains(&name.as_str())) {
            return Err(Problem::new(format!("`package` has no argument `{name}`")).into());
        }
        let mut package = package_of(eval)?.borrow_mut();
        package.default_visibility = labels(default_visibility, &package.id)?.unwrap_or_default();
        package.default_testonly = default_testonly.is_some_and(Raw::to_bool);
        package.features = features.items;
        Ok(NoneType)
    }

    fn licenses(#[starlark(require = pos)] _kinds: Raw) -> anyhow::Result<NoneType> {
        Ok(NoneType)
    }

    fn package_name(eval: &mut Evaluator) -> anyhow::Result<String> {
        Ok(package_of(eval)?.borrow().id.path.clone())
    }

    fn repository_name(eval: &mut Evaluator) -> anyhow::Result<String> {
        Ok(format!("@{}", package_of(eval)?.borrow().id.repository))
    }

    fn package_relative_label(label: &str, eval: &mut Evaluator) -> anyhow::Result<LabelValue> {
        Ok(LabelValue(Label::parse(label, &package_of(eval)?.borrow().id)?))
    }
}

fn common() -> GlobalsBuilder {
    use LibraryExtension::{Json, Print, SetType, StructType};
    GlobalsBuilder::extended_by(&[StructType, Print, Json, SetType]).with(everywhere)
}

fn add_rules(builder: &mut GlobalsBuilder, wanted: impl Fn(RuleKind) -> bool) {
    in_packages(builder);
    RuleKind::ALL.iter().filter(|&&kind| wanted(kind)).for_each(|&kind| builder.set(kind.name(), RuleValue(kind)));
}

pub fn build_globals() -> Globals {
    common().with(|builder| add_rules(builder, RuleKind::is_native)).build()
}

/// `native` has every rule, which is how the built-in .bzl files export theirs.
pub fn bzl_globals() -> Globals {
    common().with_namespace("native", |builder| add_rules(builder, |_| true)).build()
}
