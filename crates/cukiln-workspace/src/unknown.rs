//! What stands in for the things that cukiln does not evaluate: custom rules, and the rule sets of other languages.
//!
//! A file that uses them still loads. A target that is made from one is kept, marked as unsupported.

use std::cell::RefCell;
use std::fmt;
use std::sync::OnceLock;

use allocative::Allocative;
use starlark::any::ProvidesStaticType;
use starlark::collections::StarlarkHasher;
use starlark::eval::{Arguments, Evaluator};
use starlark::starlark_simple_value;
use starlark::values::{Heap, NoSerialize, StarlarkValue, Value, ValueLike, starlark_value};

use crate::starlark_api::{Purpose, caller_location, context};
use crate::starlark_values::plain;
use crate::{Problem, RuleKind};

/// Starts the text of an unknown value, so that a string that was formatted from one is known for what it is.
const MARK: &str = "<not evaluated: ";

/// Something that only Bazel can provide. The text names it, as in "needs ...".
#[derive(Debug)]
pub struct Unsupported(pub String);

impl fmt::Display for Unsupported {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "this needs {}", self.0)
    }
}

impl std::error::Error for Unsupported {}

thread_local! {
    /// An unknown value that this thread's evaluation has branched on. What follows may be the wrong branch.
    static BRANCHED_ON: RefCell<Option<String>> = const { RefCell::new(None) };
}

pub fn forget_branches() {
    BRANCHED_ON.set(None);
}

pub fn check_branches() -> Result<(), Unsupported> {
    BRANCHED_ON.with_borrow(|name| name.as_deref().map_or(Ok(()), |name| Err(value_of(name))))
}

pub fn check_text(text: &str) -> Result<(), Unsupported> {
    let marked = text.contains('<').then(|| text.split_once(MARK)).flatten();
    marked.map_or(Ok(()), |(_, rest)| Err(value_of(rest.split('>').next().unwrap_or(rest))))
}

fn value_of(name: &str) -> Unsupported {
    Unsupported(format!("the value of `{name}`, which cukiln does not evaluate"))
}

/// A value that can be called with anything, and has every attribute.
#[derive(Debug, ProvidesStaticType, NoSerialize, Allocative)]
pub struct Unknown {
    /// How it was reached, such as `attr.string()`.
    origin: String,
    /// The variable that a rule was first assigned to.
    #[allocative(skip)]
    exported_as: OnceLock<String>,
    /// A custom rule that is a build setting is one of the flags.
    #[allocative(skip)]
    flag: Option<RuleKind>,
}
starlark_simple_value!(Unknown);

impl Unknown {
    pub fn new(origin: impl Into<String>) -> Self {
        Self { origin: origin.into(), exported_as: OnceLock::new(), flag: None }
    }

    fn name(&self) -> &str {
        self.exported_as.get().unwrap_or(&self.origin)
    }

    pub fn as_error(&self) -> Unsupported {
        value_of(self.name())
    }

    fn derived<'v>(&self, suffix: &str, heap: Heap<'v>) -> Value<'v> {
        heap.alloc(Self::new(format!("{}{suffix}", self.name())))
    }
}

impl fmt::Display for Unknown {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{MARK}{}>", self.name())
    }
}

#[starlark_value(type = "unknown")]
impl<'v> StarlarkValue<'v> for Unknown {
    fn get_attr(&self, attribute: &str, heap: Heap<'v>) -> Option<Value<'v>> {
        Some(self.derived(&format!(".{attribute}"), heap))
    }

    fn at(&self, _index: Value<'v>, heap: Heap<'v>) -> starlark::Result<Value<'v>> {
        Ok(self.derived("", heap))
    }

    fn add(&self, _right: Value<'v>, heap: Heap<'v>) -> Option<starlark::Result<Value<'v>>> {
        Some(Ok(self.derived("", heap)))
    }

    fn radd(&self, _left: Value<'v>, heap: Heap<'v>) -> Option<starlark::Result<Value<'v>>> {
        Some(Ok(self.derived("", heap)))
    }

    fn bit_or(&self, _other: Value<'v>, heap: Heap<'v>) -> starlark::Result<Value<'v>> {
        Ok(self.derived("", heap))
    }

    fn to_bool(&self) -> bool {
        BRANCHED_ON.set(Some(self.name().to_owned()));
        true
    }

    fn write_hash(&self, hasher: &mut StarlarkHasher) -> starlark::Result<()> {
        std::hash::Hash::hash(&self.origin, hasher);
        Ok(())
    }

    fn export_as(&self, variable: &str, _eval: &mut Evaluator<'v, '_, '_>) -> starlark::Result<()> {
        if ["rule()", "repository_rule()", "macro()"].contains(&self.origin.as_str()) {
            self.exported_as.get_or_init(|| variable.to_owned());
        }
        Ok(())
    }

    fn invoke(
        &self,
        _me: Value<'v>,
        args: &Arguments<'v, '_>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Value<'v>> {
        let named = args.names_map()?;
        let argument = |wanted: &str| named.iter().find(|(name, _)| name.as_str() == wanted).map(|(_, value)| *value);
        if let Some(name) = argument("name").and_then(Value::unpack_str) {
            let known = named.iter().filter_map(|(name, value)| Some((name.as_str(), plain(*value).ok()?)));
            let location = caller_location(eval);
            let declared: Result<(), Problem> = match &context(eval).purpose {
                Purpose::Package(package) => match self.flag {
                    Some(kind) => package.borrow_mut().declare_flag(kind, self.name(), known, location),
                    None => {
                        let reason = format!("uses the rule `{}`, which cukiln does not have", self.name());
                        package.borrow_mut().declare_unsupported(self.name(), reason, known, location)
                    }
                },
                // Many macros take a `name` too, and declare no repository by it.
                Purpose::Repositories(declarations) if self.exported_as.get().is_some() => {
                    declarations.borrow_mut().declare(name, self.name(), Default::default(), location)
                }
                Purpose::Repositories(_) | Purpose::Library => Ok(()),
            };
            declared.map_err(anyhow::Error::from)?;
        }
        let setting = argument("build_setting").and_then(|it| it.downcast_ref::<Self>()).and_then(|it| it.flag);
        let is_repeatable = argument("repeatable").or(argument("allow_multiple")).is_some_and(Value::to_bool);
        let flag = match self.origin.as_str() {
            "rule" => setting,
            "config.string" | "config.string_list" if is_repeatable => Some(RuleKind::RepeatableFlag),
            "config.bool" => Some(RuleKind::BoolFlag),
            "config.int" => Some(RuleKind::IntFlag),
            "config.string" => Some(RuleKind::StringFlag),
            "config.string_list" => Some(RuleKind::ListFlag),
            _ => None,
        };
        Ok(eval.heap().alloc(Self { flag, ..Self::new(format!("{}()", self.name())) }))
    }
}
