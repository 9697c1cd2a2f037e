//! Reads what MODULE.bazel says about the toolkit. Its other declarations are evaluated, and have no effect.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use allocative::Allocative;
use anyhow::Result;
use starlark::any::ProvidesStaticType;
use starlark::environment::{GlobalsBuilder, LibraryExtension, Module};
use starlark::eval::{Arguments, Evaluator};
use starlark::starlark_simple_value;
use starlark::syntax::{AstModule, Dialect};
use starlark::values::{self, Heap, NoSerialize, StarlarkValue, starlark_value};

use crate::loader::{explain, set_limits};
use crate::starlark_values::plain;
use crate::{Value, read_text};

const FILE: &str = "MODULE.bazel";
const FUNCTIONS: &str = "archive_override bazel_dep flag_alias git_override include inject_repo local_path_override module \
    multiple_version_override override_repo register_execution_platforms register_toolchains single_version_override \
    use_extension use_repo use_repo_rule";
const CUDA_EXTENSION: &str = "//cuda:extensions.bzl";

/// A tag of rules_cuda's `toolchain` extension, such as `redist_json`.
#[derive(Debug)]
pub struct Tag {
    pub name: String,
    attributes: BTreeMap<String, Value>,
}

impl Tag {
    pub fn texts(&self, attribute: &str) -> impl Iterator<Item = String> {
        let items = self.attributes.get(attribute).map_or(&[][..], Value::items);
        items.iter().filter_map(Value::as_text).filter(|text| !text.is_empty()).map(str::to_owned)
    }
}

#[derive(Default, ProvidesStaticType)]
struct Tags(RefCell<Vec<Tag>>);

pub fn cuda_tags(root: &Path) -> Result<Vec<Tag>> {
    let text = root.join(FILE).is_file().then(|| read_text(&root.join(FILE), FILE)).transpose()?;
    let Some(text) = text.filter(|text| text.contains(CUDA_EXTENSION)) else { return Ok(Vec::new()) };
    let ast = AstModule::parse(FILE, text, &Dialect::Standard).map_err(explain)?;
    let mut globals = GlobalsBuilder::extended_by(&[LibraryExtension::Print]);
    FUNCTIONS.split_whitespace().for_each(|name| globals.set(name, Anything::Inert));
    let (globals, tags) = (globals.build(), Tags::default());
    Module::with_temp_heap(|module| {
        let mut eval = Evaluator::new(&module);
        eval.extra = Some(&tags);
        set_limits(&mut eval)?;
        eval.eval_module(ast, &globals).map(drop).map_err(explain)
    })?;
    Ok(tags.0.into_inner())
}

/// A value that can be called with anything, and has every attribute.
#[derive(Debug, ProvidesStaticType, NoSerialize, Allocative)]
enum Anything {
    Inert,
    CudaExtension,
    CudaTag(String),
}
starlark_simple_value!(Anything);

impl fmt::Display for Anything {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("<module extension>")
    }
}

#[starlark_value(type = "module_extension_proxy")]
impl<'v> StarlarkValue<'v> for Anything {
    fn get_attr(&self, attribute: &str, heap: Heap<'v>) -> Option<values::Value<'v>> {
        Some(heap.alloc(if matches!(self, Self::CudaExtension) {
            Self::CudaTag(attribute.to_owned())
        } else {
            Self::Inert
        }))
    }

    fn invoke(
        &self,
        _me: values::Value<'v>,
        args: &Arguments<'v, '_>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<values::Value<'v>> {
        if let (Self::CudaTag(name), Some(tags)) = (self, eval.extra.and_then(|extra| extra.downcast_ref::<Tags>())) {
            let attributes =
                args.names_map()?.into_iter().map(|(name, value)| Ok((name.as_str().to_owned(), plain(value)?)));
            tags.0.borrow_mut().push(Tag { name: name.clone(), attributes: attributes.collect::<Result<_>>()? });
        }
        let first = args.positions(eval.heap())?.next().and_then(values::Value::unpack_str);
        Ok(eval.heap().alloc(if first.is_some_and(|it| it.ends_with(CUDA_EXTENSION)) {
            Self::CudaExtension
        } else {
            Self::Inert
        }))
    }
}
