//! Runs the real program with the real nvcc. Tests that need a GPU are ignored unless asked for.

mod build_files;
mod building;
mod gpu;
mod launcher;
mod linking;
mod promise;
mod random_graphs;
mod support;
mod toolkits;
