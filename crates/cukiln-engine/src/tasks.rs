//! Orders a build's tasks by what they took last time: the start of the longest remaining path goes first.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::{Chain, Engine, run_graph};

impl Engine {
    /// As [`run_graph`], for tasks that come after their dependencies. `guess` stands in for one that has never run.
    pub fn run_tasks(
        &self,
        names: &[&OsStr],
        dependencies: &[Vec<usize>],
        guess: impl Fn(usize) -> Duration,

        task: impl Fn(usize) -> Result<()> + Sync,
    ) -> Vec<(usize, anyhow::Error)> {
        let place = self.history_key("tasks", "", "");
        let mut times: FxHashMap<u64, Duration> = self.store.read(&place).unwrap_or_default();
        let id = |index: usize| std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, names[index]);
        let mut remaining = vec![Duration::ZERO; names.len()];
        for index in (0..names.len()).rev() {
            remaining[index] += times.get(&id(index)).copied().unwrap_or_else(|| guess(index));
            dependencies[index]
                .iter()
                .for_each(|&earlier| remaining[earlier] = remaining[earlier].max(remaining[index]));
        }
        let mut order: Vec<_> = (0..names.len()).collect();
        order.sort_by_key(|&index| Reverse(remaining[index]));
        let mut ranks = vec![0; order.len()];
        order.iter().enumerate().for_each(|(rank, &index)| ranks[index] = rank);
        let ranked: Vec<Vec<_>> =
            order.iter().map(|&index| dependencies[index].iter().map(|&it| ranks[it]).collect()).collect();
        let measured = Mutex::new(Vec::new());
        let failures = run_graph(&ranked, self.width(), |rank| {
            let before = Chain::current().length;
            task(order[rank])?;
            let took = Chain::current().length - before;
            if !took.is_zero() {
                measured.lock().unwrap().push((id(order[rank]), took));
            }
            Ok(())
        });
        let measured = measured.into_inner().unwrap();
        if !measured.is_empty() {
            times.extend(measured);
            self.store.write(&place, &times);
        }
        let mut failures: Vec<_> = failures.into_iter().map(|(rank, error)| (order[rank], error)).collect();
        failures.sort_by_key(|&(index, _)| index);
        failures
    }
}
