//! Sets up the engine for one run of the program.

use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};

use anyhow::{Context, Result};
use cukiln_engine::{Engine, Jobs, Listener, Store};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

static STOPPED_BY: AtomicI32 = AtomicI32::new(0);

pub fn cache_directory() -> Result<std::path::PathBuf> {
    cukiln_toolkit::Settings::from_env()?.cache_directory()
}

pub fn cache_limit() -> Result<u64> {
    cukiln_toolkit::Settings::from_env()?.cache_limit()
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Opens the store. From here on, a signal cancels the engine's steps instead of ending the process under them.
pub fn start_engine(
    cache: &std::path::Path,
    jobs: Jobs,
    listener: Arc<dyn Listener>,
    _remote_options: &[(String, String)],
) -> Result<Arc<Engine>> {
    let store = Store::open(cache).context("cannot open the cache; `CUKILN_CACHE_DIR` can move it")?;
    store.keep_within(cache_limit()?);
    let engine = Arc::new(Engine::new(store, jobs, listener)?);
    let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    let watched = Arc::downgrade(&engine);
    std::thread::spawn(move || {
        for signal in &mut signals {
            let is_second = STOPPED_BY.swap(signal, Ordering::Relaxed) != 0;
            match watched.upgrade().filter(|_| !is_second) {
                Some(engine) => engine.cancel(),
                None => std::process::exit(128 + signal),
            }
        }
    });
    Ok(engine)
}

/// The signal that stopped this run, if one did.
pub fn stopped_by() -> Option<i32> {
    Some(STOPPED_BY.load(Ordering::Relaxed)).filter(|&signal| signal != 0)
}
