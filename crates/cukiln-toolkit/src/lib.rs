//! Finds, installs and describes CUDA toolkits, and reads lists of GPU architectures.

mod arch;
mod components;
mod discover;
mod host;
mod install;
mod layout;
mod release;

pub use arch::{Arch, ArchList, Code, CodeKind, Suffix};
pub use components::{COMPONENTS, Component, Library, Linkage, ToolkitTarget, cuda_targets};
pub use discover::{data_directory, find_installed, find_or_install, is_cukiln};
pub use host::{HostCompilers, choose_host_compilers};
pub use install::{DEFAULT_RELEASE, Installer};
pub use layout::{Toolkit, Version, is_script};

use cukiln_problem::Problem;
