//! The Starlark types that BUILD files need, and the way from Starlark values to plain ones.

use std::fmt;
use std::hash::Hash;

use allocative::Allocative;
use starlark::any::ProvidesStaticType;
use starlark::collections::{SmallMap, StarlarkHasher};
use starlark::environment::{Methods, MethodsBuilder};
use starlark::eval::{Arguments, Evaluator};
use starlark::values::dict::{AllocDict, DictRef};
use starlark::values::list::{AllocList, ListRef};
use starlark::values::tuple::TupleRef;
use starlark::values::{self, Heap, NoSerialize, StarlarkValue, StringValue, UnpackValue, ValueLike, starlark_value};
use starlark::{starlark_module, starlark_simple_value, values::Value as Raw};

use crate::external::Attributes;
use crate::starlark_api::{Purpose, caller_location, context, package_of};
use crate::unknown::{Unknown, Unsupported, check_branches, check_text};
use crate::{Label, Problem, RuleKind, Value};

/// No attribute nests this deep, but a list can hold itself.
const MAX_NESTING: usize = 16;

pub fn plain(raw: Raw) -> anyhow::Result<Value> {
    plain_within(raw, MAX_NESTING)
}

fn plain_within(raw: Raw, depth: usize) -> anyhow::Result<Value> {
    let depth = depth.checked_sub(1).ok_or_else(|| Problem::new("a value is nested too deeply"))?;
    let sequence = ListRef::from_value(raw).map(|it| it.content()).or(TupleRef::from_value(raw).map(|it| it.content()));
    Ok(if let Some(text) = raw.unpack_str() {
        check_text(text)?;
        Value::Text(text.to_owned())
    } else if let Some(items) = sequence {
        Value::List(items.iter().map(|&item| plain_within(item, depth)).collect::<Result<_, _>>()?)
    } else if raw.is_none() {
        Value::None
    } else if let Some(truth) = raw.unpack_bool() {
        Value::Bool(truth)
    } else if let Ok(Some(number)) = i64::unpack_value(raw) {
        Value::Int(number)
    } else if let Some(dictionary) = DictRef::from_value(raw) {
        let pairs = dictionary.iter().map(|(key, value)| Ok((plain_within(key, depth)?, plain_within(value, depth)?)));
        Value::Dict(pairs.collect::<anyhow::Result<_>>()?)
    } else if let Some(label) = raw.downcast_ref::<LabelValue>() {
        Value::Label(label.0.clone())
    } else if let Some(select) = raw.downcast_ref::<SelectValue>() {
        Value::Sum(select.0.clone())
    } else if let Some(unknown) = raw.downcast_ref::<Unknown>() {
        return Err(unknown.as_error().into());
    } else {
        return Err(Problem::new(format!("a {} cannot be the value of an attribute", raw.get_type())).into());
    })
}

/// The named arguments of a call. It fails with [`Unsupported`] if the call rests on an unknown value.
fn plain_arguments<'v>(named: &SmallMap<StringValue<'v>, Raw<'v>>) -> anyhow::Result<Vec<(&'v str, Value)>> {
    check_branches()?;
    named.iter().map(|(name, value)| Ok((name.as_str(), plain(*value)?))).collect()
}

/// The way back, for `existing_rule`.
pub fn starlark_of<'v>(value: &Value, heap: Heap<'v>) -> Raw<'v> {
    match value {
        Value::None => Raw::new_none(),
        Value::Bool(truth) => Raw::new_bool(*truth),
        Value::Int(number) => heap.alloc(*number),
        Value::Text(text) => heap.alloc(text.as_str()),
        Value::Label(label) => heap.alloc(label.to_string()),
        Value::List(items) => heap.alloc(AllocList(items.iter().map(|item| starlark_of(item, heap)))),
        Value::Dict(pairs) => {
            let keyed = pairs.iter().filter(|(key, _)| matches!(key, Value::Text(_) | Value::Label(_)));
            heap.alloc(AllocDict(keyed.map(|(key, value)| (starlark_of(key, heap), starlark_of(value, heap)))))
        }
        Value::Sum(_) | Value::Select { .. } => heap.alloc(SelectValue(vec![value.clone()])),
    }
}

#[derive(Debug, ProvidesStaticType, NoSerialize, Allocative)]
pub struct LabelValue(#[allocative(skip)] pub Label);
starlark_simple_value!(LabelValue);

impl fmt::Display for LabelValue {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "@@{}//{}:{}", self.0.package.repository, self.0.package.path, self.0.name)
    }
}

#[starlark_module]
fn label_methods(builder: &mut MethodsBuilder) {
    fn relative(this: &LabelValue, #[starlark(require = pos)] label: &str) -> anyhow::Result<LabelValue> {
        Ok(LabelValue(Label::parse(label, &this.0.package)?))
    }

    fn same_package_label(this: &LabelValue, #[starlark(require = pos)] name: &str) -> anyhow::Result<LabelValue> {
        Ok(LabelValue(Label::parse(&format!(":{name}"), &this.0.package)?))
    }
}
starlark::methods_static!(LABEL_METHODS = label_methods);

#[starlark_value(type = "Label")]
impl<'v> StarlarkValue<'v> for LabelValue {
    fn get_methods() -> Option<&'static Methods> {
        Some(LABEL_METHODS.methods())
    }

    fn get_attr(&self, attribute: &str, heap: Heap<'v>) -> Option<values::Value<'v>> {
        let text = match attribute {
            "name" => &self.0.name,
            "package" => &self.0.package.path,
            "repo_name" | "workspace_name" => &self.0.package.repository,
            "workspace_root" => &self.0.package.top().directory().to_string_lossy().into_owned(),
            _ => return None,
        };
        Some(heap.alloc(text.as_str()))
    }

    fn equals(&self, other: values::Value<'v>) -> starlark::Result<bool> {
        Ok(other.downcast_ref::<Self>().is_some_and(|other| other.0 == self.0))
    }

    fn write_hash(&self, hasher: &mut StarlarkHasher) -> starlark::Result<()> {
        self.0.hash(hasher);
        Ok(())
    }
}

/// The terms of a sum that has a `select` in it.
#[derive(Debug, ProvidesStaticType, NoSerialize, Allocative)]
pub struct SelectValue(#[allocative(skip)] pub Vec<Value>);
starlark_simple_value!(SelectValue);

impl fmt::Display for SelectValue {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("select(...)")
    }
}

impl SelectValue {
    pub fn joined<'v>(&self, other: Raw<'v>, other_first: bool, heap: Heap<'v>) -> starlark::Result<Raw<'v>> {
        let terms = match plain(other) {
            Err(error) if error.is::<Unsupported>() => return Ok(other),
            Ok(Value::Sum(terms)) => terms,
            term => vec![term?],
        };
        let parts = if other_first { [&terms[..], &self.0] } else { [&self.0[..], &terms] };
        Ok(heap.alloc(Self(parts.concat())))
    }
}

#[starlark_value(type = "select")]
impl<'v> StarlarkValue<'v> for SelectValue {
    fn add(&self, right: values::Value<'v>, heap: Heap<'v>) -> Option<starlark::Result<values::Value<'v>>> {
        Some(self.joined(right, false, heap))
    }

    fn radd(&self, left: values::Value<'v>, heap: Heap<'v>) -> Option<starlark::Result<values::Value<'v>>> {
        Some(self.joined(left, true, heap))
    }

    fn bit_or(&self, right: values::Value<'v>, heap: Heap<'v>) -> starlark::Result<values::Value<'v>> {
        self.joined(right, false, heap)
    }
}

/// A rule such as `cc_library`, which declares a target when it is called.
#[derive(Debug, ProvidesStaticType, NoSerialize, Allocative)]
pub struct RuleValue(#[allocative(skip)] pub RuleKind);
starlark_simple_value!(RuleValue);

impl fmt::Display for RuleValue {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.0.name())
    }
}

#[starlark_value(type = "rule")]
impl<'v> StarlarkValue<'v> for RuleValue {
    fn invoke(
        &self,
        _me: values::Value<'v>,
        args: &Arguments<'v, '_>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<values::Value<'v>> {
        args.no_positional_args(eval.heap())?;
        let (named, location) = (args.names_map()?, caller_location(eval));
        let mut package = package_of(eval)?.borrow_mut();
        let declared = match plain_arguments(&named) {
            Ok(arguments) => package.declare(self.0, arguments.into_iter(), location),
            Err(error) => {
                let reason = format!("needs {}", error.downcast::<Unsupported>()?.0);
                let known = named.iter().filter_map(|(name, value)| Some((name.as_str(), plain(*value).ok()?)));
                package.declare_unsupported(self.0.name(), reason, known, location)
            }
        };
        declared.map_err(anyhow::Error::from)?;
        Ok(Raw::new_none())
    }
}

/// A rule such as `http_archive`, which declares a repository when it is called.
#[derive(Debug, ProvidesStaticType, NoSerialize, Allocative)]
pub struct RepositoryRule(pub &'static str);
starlark_simple_value!(RepositoryRule);

impl fmt::Display for RepositoryRule {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.0)
    }
}

#[starlark_value(type = "repository_rule")]
impl<'v> StarlarkValue<'v> for RepositoryRule {
    fn invoke(
        &self,
        _me: values::Value<'v>,
        args: &Arguments<'v, '_>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<values::Value<'v>> {
        args.no_positional_args(eval.heap())?;
        let fail = |message: String| anyhow::Error::from(Problem::new(message));
        let Purpose::Repositories(declarations) = &context(eval).purpose else {
            return Err(fail(format!("`{self}` belongs in WORKSPACE or MODULE.bazel")).into());
        };
        let arguments: Attributes = plain_arguments(&args.names_map()?)?.into_iter().collect();
        let name = arguments.text("name").ok_or_else(|| fail(format!("`{self}` needs a `name`")))?.to_owned();
        let declared = declarations.borrow_mut().declare(&name, self.0, arguments, caller_location(eval));
        declared.map_err(anyhow::Error::from)?;
        Ok(Raw::new_none())
    }
}
