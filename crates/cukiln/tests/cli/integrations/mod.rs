//! cukiln inside other build tools.

pub mod bazel;
mod build_tools;
mod cargo;
mod pytorch;
