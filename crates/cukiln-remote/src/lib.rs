//! A shared cache and remote execution, on any server that speaks version 2 of the Remote Execution API.
//!
//! ```no_run
//! # fn attach(engine: &cukiln_engine::Engine) -> Result<(), cukiln_problem::Problem> {
//! cukiln_remote::Settings::from_env()?.attach(engine)?;
//! # Ok(()) }
//! ```
//!
//! Nothing connects until the local store misses. No failure of a server fails a build: the work is done locally, and
//! the engine's listener gets one warning. Uploads run in the background, and dropping the engine waits for them.

mod action;
mod backend;
mod blobs;
mod cache;
mod execution;
mod failure;
mod health;
mod server;
mod settings;

pub use settings::Settings;

use bazel_remote_apis::build::bazel::remote::execution::v2 as api;
