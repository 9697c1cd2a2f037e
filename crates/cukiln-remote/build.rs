//! Names this build of cukiln by its sources, which unlike its executable are the same wherever it is compiled.

use std::path::PathBuf;

use sha2::{Digest, Sha256};

/// The crates that decide what an entry holds. A package from a registry has no such neighbours, and its version is enough.
const CRATES: [&str; 7] = ["engine", "nvcc", "preprocess", "remote", "rules", "slice", "toolkit"];

fn main() -> std::io::Result<()> {
    let mut hasher = Sha256::new_with_prefix(env!("CARGO_PKG_VERSION"));
    let roots = CRATES.iter().map(|name| PathBuf::from(format!("../cukiln-{name}/src")));
    let mut pending: Vec<_> = roots.filter(|root| root.is_dir()).collect();
    pending.iter().for_each(|root| println!("cargo::rerun-if-changed={}", root.display()));
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(path.read_dir()?.flatten().map(|entry| entry.path()));
            pending.sort();
        } else if path.is_file() {
            hasher.update(Sha256::digest(std::fs::read(path)?));
        }
    }
    println!("cargo::rustc-env=CUKILN_SOURCES={}", hex::encode(hasher.finalize()));
    Ok(())
}
