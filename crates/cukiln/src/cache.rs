//! `cukiln cache`.

use anyhow::Result;
use cukiln_engine::{Store, Usage};
use indicatif::DecimalBytes;

use crate::{CacheCommand, Exit, session};

pub fn run(command: CacheCommand) -> Result<Exit> {
    let (directory, limit) = (session::cache_directory()?, session::cache_limit()?);
    let store = Store::open(&directory)?;
    let describe = |usage: Usage| format!("{} in {} files", DecimalBytes(usage.bytes), usage.files);
    let wait = || eprintln!("Waiting for the builds that are using the cache");
    match command {
        CacheCommand::Stats => {
            println!("{}: {}, limit {}", directory.display(), describe(store.usage()?), DecimalBytes(limit))
        }
        CacheCommand::Gc => println!("Removed {}", describe(store.collect(limit, wait)?)),
        CacheCommand::Clear => println!("Removed {}", describe(store.collect(0, wait)?)),
    }
    Ok(Exit::Success)
}
