//! Sets up the engine for one run of the program.

use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};

use anyhow::{Context, Result};
use cukiln_engine::{Engine, Jobs, Listener, Store};
use cukiln_problem::Problem;
use cukiln_remote::Settings as Remote;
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
    remote_options: &[(String, String)],
) -> Result<Arc<Engine>> {
    let store = Store::open(cache).context("cannot open the cache; `CUKILN_CACHE_DIR` can move it")?;
    store.keep_within(cache_limit()?);
    // A launcher that stopped here would hand over to nvcc, and nobody would learn why nothing is cached.
    let warn = |problem: Problem| listener.warn(&format!("{problem}; the build goes on without a remote server"));
    let mut remote = Remote::from_env().map_err(warn).unwrap_or_default();
    remote_options.iter().try_for_each(|(name, value)| remote.set(name, value))?;
    let jobs = match jobs {
        // As in Bazel, such a count is chosen for the workers.
        Jobs::Count(count) if remote.has_executor() => Jobs::Count(count.min(cores())),
        jobs => jobs,
    };
    let engine = Arc::new(Engine::new(store, jobs, listener.clone())?);
    remote.attach(&engine).unwrap_or_else(warn);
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
