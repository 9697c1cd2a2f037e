//! BUILD, .bzl, MODULE.bazel, WORKSPACE and .bazelrc files in, plain configured targets out. The only user of Starlark.

mod attributes;
mod bazelrc;
mod builtin;
mod configuration;
mod configure;
mod external;
mod glob;
mod label;
mod limits;
mod loader;
mod options;
mod package;
mod pattern;
mod query;
mod remote_options;
mod starlark_api;
mod starlark_values;
mod syntax;
mod target;
mod test_options;
mod unknown;
mod visibility;
mod workspace;

pub use attributes::{RuleKind, Value};
pub use configuration::{Configuration, HOST_CPU, Mode};
pub use cukiln_fetch::Store as RepositoryStore;
pub use external::{Tag, cuda_tags};
pub use label::{EXTERNAL, Label, PackageId};
pub use limits::{Metered, STACK_BYTES};
pub use loader::Repositories;
pub use options::Options;
pub use pattern::Match;
pub use query::{Answer, Query};
pub use target::Target;
pub use test_options::{TestOptions, TestOutput};
pub use unknown::Unsupported;
pub use workspace::{Entity, Workspace};

use cukiln_problem::Problem;
use limits::read_text;
