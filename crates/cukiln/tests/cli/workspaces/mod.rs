//! Workspaces as Bazel users write them.
