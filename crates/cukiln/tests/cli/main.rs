//! Runs the real program with the real nvcc. Tests that need a GPU are ignored unless asked for.

mod build_files;
mod building;
mod edits;
mod faults;
mod gpu;
mod incremental;
mod integrations;
mod keys;
mod launcher;
mod linking;
mod other_compilers;
mod promise;
mod random_graphs;
mod redist;
mod remote;
mod reports;
mod repositories;
mod sharing;
mod support;
mod toolkits;
mod unchanged;
mod workspaces;
