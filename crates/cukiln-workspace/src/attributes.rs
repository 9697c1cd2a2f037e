//! The rules, the attributes that each takes, and their values as plain data.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use crate::label::Home;
use crate::{Label, Problem};

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    None,
    Bool(bool),
    Int(i64),
    Text(String),
    Label(Label),
    List(Vec<Value>),
    Dict(Vec<(Value, Value)>),
    /// A sum of plain values and `select`s.
    Sum(Vec<Value>),
    Select {
        branches: Vec<(Value, Value)>,
        no_match_error: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    Bool,
    Int,
    Text,
    Label,
    Texts,
    Labels,
    TextDict,
    LabelKeyedDict,
    Any,
}

/// Attribute names, grouped by type.
type Group = &'static [(Type, &'static str)];

const COMMON: Group = &[
    (Type::Text, "name deprecation"),
    (Type::Bool, "testonly"),
    (Type::Texts, "tags features licenses distribs"),
    (Type::Labels, "visibility target_compatible_with exec_compatible_with compatible_with restricted_to toolchains"),
    (Type::Labels, "applicable_licenses package_metadata aspect_hints"),
    (Type::TextDict, "exec_properties"),
];
const COMPILED: Group = &[(Type::Labels, "srcs deps data"), (Type::Texts, "includes copts defines local_defines")];
const LIBRARY: Group =
    &[(Type::Labels, "hdrs textual_hdrs implementation_deps"), (Type::Text, "strip_include_prefix include_prefix")];
const CUDA: Group = &[(Type::Texts, "host_copts host_defines host_local_defines ptxasopts archs")];
const CUDA_LINKED: Group = &[(Type::Bool, "rdc alwayslink linkstatic"), (Type::Texts, "linkopts host_linkopts")];
const CC: Group = &[
    (Type::Texts, "cxxopts conlyopts linkopts"),
    (Type::Bool, "linkstatic"),
    (Type::Labels, "additional_compiler_inputs additional_linker_inputs"),
    (Type::Label, "win_def_file linkstamp malloc link_extra_lib"),
    (Type::Text, "hdrs_check nocopts"),
];
const PROGRAM: Group = &[
    (Type::Texts, "args output_licenses"),
    (Type::TextDict, "env"),
    (Type::Bool, "linkshared"),
    (Type::Int, "stamp"),
    (Type::Labels, "dynamic_deps"),
];
const TEST: Group = &[
    (Type::Text, "size timeout"),
    (Type::Bool, "flaky local"),
    (Type::Int, "shard_count"),
    (Type::Texts, "env_inherit"),
];
const KERNEL_FILE: &[Group] = &[COMPILED, CUDA, &[(Type::Labels, "hdrs"), (Type::Bool, "rdc")]];
const BUILD_SETTING: &[Group] =
    &[&[(Type::Any, "build_setting_default"), (Type::Texts, "values"), (Type::Text, "scope make_variable")]];
const SCRIPT: Group = &[(Type::Labels, "srcs deps data")];
const OUTPUT: Group = &[(Type::Label, "out"), (Type::Bool, "is_executable")];

/// The attributes that name targets to build or files to read, in the order in which they are followed.
#[rustfmt::skip]
pub const EDGES: [&str; 21] = [
    "srcs", "hdrs", "textual_hdrs", "deps", "implementation_deps", "dynamic_deps", "data", "actual", "src", "template",
    "tools", "exec_tools", "tests", "additional_compiler_inputs", "additional_linker_inputs", "static_library",
    "pic_static_library", "shared_library", "interface_library", "objects", "pic_objects",
];
/// Bazel's attributes that cukiln cannot honour. A target that sets one is not built.
pub const UNSUPPORTED: [&str; 5] = ["linkstamp", "malloc", "link_extra_lib", "nocopts", "output_group"];

macro_rules! rule_kinds {
    ($($kind:ident $name:literal $groups:expr,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum RuleKind { $($kind,)* }

        impl RuleKind {
            pub const ALL: &[Self] = &[$(Self::$kind,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$kind => $name,)* }
            }

            fn groups(self) -> &'static [Group] {
                match self { $(Self::$kind => $groups,)* }
            }
        }
    };
}

rule_kinds! {
    CudaLibrary "cuda_library" &[COMPILED, LIBRARY, CUDA, CUDA_LINKED, &[(Type::Bool, "dlink")]],
    CudaObjects "cuda_objects" &[COMPILED, LIBRARY, CUDA],
    CudaBinary "cuda_binary" &[COMPILED, CUDA, CUDA_LINKED, PROGRAM, &[(Type::Labels, "hdrs")]],
    CudaTest "cuda_test" &[COMPILED, CUDA, CUDA_LINKED, PROGRAM, TEST, &[(Type::Labels, "hdrs")]],
    CudaPtx "cuda_ptx" KERNEL_FILE,
    CudaCubin "cuda_cubin" KERNEL_FILE,
    CudaFatbin "cuda_fatbin" KERNEL_FILE,
    CudaLtoir "cuda_ltoir" KERNEL_FILE,
    CcLibrary "cc_library" &[COMPILED, LIBRARY, CC, &[(Type::Bool, "alwayslink")]],
    CcBinary "cc_binary" &[COMPILED, CC, PROGRAM],
    CcTest "cc_test" &[COMPILED, CC, PROGRAM, TEST],
    CcImport "cc_import" &[LIBRARY, &[
        (Type::Label, "static_library pic_static_library shared_library interface_library"),
        (Type::Labels, "deps data objects pic_objects"),
        (Type::Texts, "includes linkopts defines"),
        (Type::Bool, "alwayslink system_provided"),
    ]],
    CcSharedLibrary "cc_shared_library" &[&[
        (Type::Labels, "deps dynamic_deps additional_linker_inputs"),
        (Type::Texts, "user_link_flags exports_filter"),
        (Type::Text, "shared_lib_name"),
    ]],
    Filegroup "filegroup" &[&[(Type::Labels, "srcs data"), (Type::Text, "output_group")]],
    Alias "alias" &[&[(Type::Label, "actual")]],
    ConfigSetting "config_setting" &[&[
        (Type::TextDict, "values define_values"),
        (Type::LabelKeyedDict, "flag_values"),
        (Type::Labels, "constraint_values"),
    ]],
    ConfigSettingGroup "config_setting_group" &[&[(Type::Labels, "match_any match_all")]],
    Platform "platform" &[&[(Type::Labels, "constraint_values parents"), (Type::Texts, "flags")]],
    ConstraintSetting "constraint_setting" &[&[(Type::Label, "default_constraint_value")]],
    ConstraintValue "constraint_value" &[&[(Type::Label, "constraint_setting")]],
    PackageGroup "package_group" &[&[(Type::Texts, "packages"), (Type::Labels, "includes")]],
    BoolFlag "bool_flag" BUILD_SETTING,
    StringFlag "string_flag" BUILD_SETTING,
    IntFlag "int_flag" BUILD_SETTING,
    ListFlag "string_list_flag" BUILD_SETTING,
    RepeatableFlag "repeatable_string_flag" BUILD_SETTING,
    LabelFlag "label_flag" &[&[(Type::Label, "build_setting_default")]],
    Genrule "genrule" &[&[
        (Type::Labels, "srcs outs tools exec_tools"),
        (Type::Text, "cmd cmd_bash cmd_bat cmd_ps message"),
        (Type::Bool, "executable local output_to_bindir heuristic_label_expansion"),
        (Type::Int, "stamp"),
        (Type::Texts, "output_licenses"),
    ]],
    CopyFile "copy_file" &[OUTPUT, &[(Type::Label, "src"), (Type::Bool, "allow_symlink")]],
    ExpandTemplate "expand_template" &[OUTPUT, &[(Type::Label, "template"), (Type::TextDict, "substitutions")]],
    ShLibrary "sh_library" &[SCRIPT],
    ShBinary "sh_binary" &[SCRIPT, PROGRAM],
    ShTest "sh_test" &[SCRIPT, PROGRAM, TEST],
    TestSuite "test_suite" &[&[(Type::Labels, "tests")]],
    License "license" &[],
    ToolkitLibrary "toolkit_library" &[&[(Type::Texts, "components libraries include_prefixes linkopts"), (Type::Labels, "deps")]],
    ToolkitFiles "toolkit_files" &[&[(Type::Texts, "paths")]],
    WriteFile "write_file" &[OUTPUT, &[(Type::Text, "content newline"), (Type::Texts, "lines")]],
    Unsupported "unsupported" &[&[(Type::Text, "rule reason"), (Type::Labels, "srcs deps data outs"), (Type::Label, "out")]],
}

impl RuleKind {
    fn attributes(self) -> impl Iterator<Item = (&'static str, Type)> {
        let groups = self.groups().iter().copied().chain([COMMON]).flatten();
        groups.flat_map(|&(kind, names)| names.split(' ').map(move |name| (name, kind)))
    }

    pub(crate) fn attribute(self, name: &str) -> Result<(&'static str, Type), Problem> {
        static TABLES: LazyLock<Vec<FxHashMap<&str, Type>>> =
            LazyLock::new(|| RuleKind::ALL.iter().map(|kind| kind.attributes().collect()).collect());
        TABLES[self as usize].get_key_value(name).map(|(&name, &kind)| (name, kind)).ok_or_else(|| {
            let problem = Problem::new(format!("`{}` has no attribute `{name}`", self.name()));
            problem.suggest(name, self.attributes().map(|(known, _)| known))
        })
    }

    /// Whether BUILD files have it without a `load`.
    pub(crate) fn is_native(self) -> bool {
        use RuleKind::*;
        let loaded = [ToolkitLibrary, ToolkitFiles, WriteFile, CopyFile, ExpandTemplate, ConfigSettingGroup, License];
        self == LabelFlag || !(self.is_cuda() || self.is_flag() || loaded.contains(&self) || self == Unsupported)
    }

    pub(crate) fn is_flag(self) -> bool {
        self.name().ends_with("_flag")
    }

    pub fn is_test(self) -> bool {
        matches!(self, Self::CudaTest | Self::CcTest | Self::ShTest)
    }

    pub fn is_program(self) -> bool {
        self.is_test() || matches!(self, Self::CudaBinary | Self::CcBinary | Self::ShBinary)
    }

    pub fn is_cuda(self) -> bool {
        self.name().starts_with("cuda_")
    }
}

impl Type {
    /// Checks a value, and turns its strings into labels where the type has labels.
    pub fn convert(self, value: Value, home: &Home) -> Result<Value, Problem> {
        let each = |kind: Self, items: Vec<Value>| -> Result<Vec<_>, _> {
            items.into_iter().map(|item| kind.convert(item, home)).collect()
        };
        let pairs = |keys: Self, values: Self, pairs: Vec<(Value, Value)>| -> Result<Vec<_>, Problem> {
            pairs.into_iter().map(|(key, value)| Ok((keys.convert(key, home)?, values.convert(value, home)?))).collect()
        };
        let has_none = |items: &[Value]| items.contains(&Value::None);
        Ok(match (self, value) {
            (_, Value::Sum(parts)) => Value::Sum(each(self, parts)?),
            (_, Value::Select { branches, no_match_error }) => {
                Value::Select { branches: pairs(Self::Label, self, branches)?, no_match_error }
            }
            (_, value @ Value::None)
            | (Self::Any, value)
            | (Self::Bool, value @ Value::Bool(_))
            | (Self::Int, value @ Value::Int(_))
            | (Self::Text, value @ Value::Text(_))
            | (Self::Label, value @ Value::Label(_)) => value,
            (Self::Bool, Value::Int(number @ (0 | 1))) => Value::Bool(number == 1),
            (Self::Int, Value::Bool(truth)) => Value::Int(truth.into()),
            (Self::Label, Value::Text(text)) => Value::Label(home.label(&text)?),
            (Self::Texts, Value::List(items)) if !has_none(&items) => Value::List(each(Self::Text, items)?),
            (Self::Labels, Value::List(items)) if !has_none(&items) => Value::List(each(Self::Label, items)?),
            (Self::TextDict, Value::Dict(items)) => Value::Dict(pairs(Self::Text, Self::Text, items)?),
            (Self::LabelKeyedDict, Value::Dict(items)) => Value::Dict(pairs(Self::Label, Self::Text, items)?),
            (_, value) => {
                return Err(Problem::new(format!("expected {}, found {}", self.describe(), value.describe())));
            }
        })
    }

    fn describe(self) -> &'static str {
        match self {
            Self::Bool => "`True` or `False`",
            Self::Int => "a number",
            Self::Text | Self::Any => "a string",
            Self::Label => "a label",
            Self::Texts => "a list of strings",
            Self::Labels => "a list of labels",
            Self::TextDict | Self::LabelKeyedDict => "a dictionary of strings",
        }
    }
}

impl Value {
    fn describe(&self) -> String {
        match self {
            Self::Text(text) => format!("the string `{text}`"),
            Self::Label(label) => format!("the label `{label}`"),
            Self::Int(number) => format!("the number {number}"),
            Self::Bool(_) => "a boolean".into(),
            Self::List(items) if items.contains(&Self::None) => "a list with `None` in it".into(),
            Self::List(_) => "a list".into(),
            Self::Dict(_) => "a dictionary".into(),
            Self::None | Self::Sum(_) | Self::Select { .. } => "something else".into(),
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn as_label(&self) -> Option<&Label> {
        if let Self::Label(label) = self { Some(label) } else { None }
    }

    pub(crate) fn as_pairs(&self) -> impl Iterator<Item = (&Self, &str)> {
        let pairs = if let Self::Dict(pairs) = self { &pairs[..] } else { &[] };
        pairs.iter().filter_map(|(key, value)| Some((key, value.as_text()?)))
    }

    /// A list's items, or a single value by itself.
    pub fn items(&self) -> &[Self] {
        match self {
            Self::List(items) => items,
            Self::None => &[],
            single => std::slice::from_ref(single),
        }
    }
}
