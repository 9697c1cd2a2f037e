//! Finds, installs and describes CUDA toolkits, and reads lists of GPU architectures.

#![cfg_attr(not(feature = "download"), allow(dead_code, reason = "only downloads read manifests"))]

mod arch;
mod components;
mod discover;
mod host;
mod install;
mod layout;
mod release;
mod settings;
#[cfg(feature = "download")]
mod sources;
mod toolkits;

pub use arch::{Arch, ArchList, Code, CodeKind, Suffix};
pub use components::{COMPONENTS, Component, Library, Linkage};
use cukiln_problem::Problem;
pub use discover::{find_installed, is_cukiln};
pub use host::{HostCompilers, choose_host_compilers};
pub use layout::{Toolkit, Version, is_script};
pub use settings::Settings;
pub use toolkits::{Installed, Toolkits};
