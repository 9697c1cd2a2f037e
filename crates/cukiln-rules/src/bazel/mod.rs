//! The actions of the rule set for Bazel.
