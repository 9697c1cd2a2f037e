//! What a remote server gives: a cache, measured beside Bazel, and workers, computed from a recorded build.

mod cache;
mod relay;
mod workers;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Time cukiln and Bazel building a workspace from one remote cache
    RemoteCache(cache::Args),
    /// Compute how much sooner a recorded build would end with remote workers
    Workers(workers::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::RemoteCache(args) => cache::run(&args),
            Self::Workers(args) => workers::run(&args),
        }
    }
}
