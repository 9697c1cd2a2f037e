//! A remote cache and remote execution.
