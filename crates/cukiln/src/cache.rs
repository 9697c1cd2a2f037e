//! `cukiln cache`.

use std::time::Duration;

use anyhow::Result;
use cukiln_engine::{Store, Usage};
use indicatif::DecimalBytes;

use crate::{CacheCommand, Exit, session};

pub fn run(command: CacheCommand) -> Result<Exit> {
    let (directory, limit) = (session::cache_directory()?, session::cache_limit()?);
    let store = Store::open(&directory)?;
    let describe = |usage: Usage| format!("{} in {} files", DecimalBytes(usage.bytes), usage.files);
    match command {
        CacheCommand::Stats => {
            println!("{}: {}, limit {}", directory.display(), describe(store.usage()?), DecimalBytes(limit))
        }
        CacheCommand::Gc => println!("Removed {}", describe(store.shrink(limit, Duration::ZERO)?)),
        CacheCommand::Clear => println!("Removed {}", describe(store.shrink(0, Duration::ZERO)?)),
    }
    Ok(Exit::Success)
}
