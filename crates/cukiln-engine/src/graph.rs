//! Runs tasks in dependency order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::{Condvar, Mutex};

use anyhow::Result;

use crate::{Cancelled, Chain};

struct State {
    ready: BinaryHeap<Reverse<usize>>,
    unmet: Vec<usize>,
    /// For each task, the longest chain that leads to it.
    chains: Vec<Chain>,
    longest: Chain,
    running: usize,
    waiting: usize,
    failures: Vec<(usize, anyhow::Error)>,
    stopped: bool,
}

/// Calls `task` for each index once all of `dependencies[index]` have succeeded, lowest index first.
///
/// Returns the failures in index order. What depends on a failed task is skipped; a cancelled task stops everything.
pub fn run_graph(
    dependencies: &[Vec<usize>],
    threads: usize,
    task: impl Fn(usize) -> Result<()> + Sync,
) -> Vec<(usize, anyhow::Error)> {
    let mut dependents = vec![Vec::new(); dependencies.len()];
    for (index, needed) in dependencies.iter().enumerate() {
        needed.iter().for_each(|&dependency| dependents[dependency].push(index));
    }
    let state = Mutex::new(State {
        ready: (0..dependencies.len()).filter(|&index| dependencies[index].is_empty()).map(Reverse).collect(),
        unmet: dependencies.iter().map(Vec::len).collect(),
        chains: vec![Chain::current(); dependencies.len()],
        longest: Chain::current(),
        running: 0,
        waiting: 0,
        failures: Vec::new(),
        stopped: false,
    });
    let changed = Condvar::new();
    let worker = || {
        loop {
            let must_wait = |state: &mut State| state.ready.is_empty() && state.running > 0;
            let mut guard = state.lock().unwrap();
            guard.waiting += 1;
            let mut guard = changed.wait_while(guard, must_wait).unwrap();
            guard.waiting -= 1;
            let Some(Reverse(index)) = guard.ready.pop().filter(|_| !guard.stopped) else { return };
            guard.running += 1;
            guard.chains[index].enter();
            drop(guard);
            // Without this, the other threads would wait for ever for a task that panicked.
            let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| task(index)));
            let mut guard = state.lock().unwrap();
            guard.running -= 1;
            guard.longest = guard.longest.max(Chain::current());
            match result.unwrap_or_else(|_| Err(anyhow::anyhow!("cukiln panicked; please report this"))) {
                Ok(()) => dependents[index].iter().for_each(|&dependent| {
                    guard.chains[dependent] = guard.chains[dependent].max(Chain::current());
                    guard.unmet[dependent] -= 1;
                    if guard.unmet[dependent] == 0 {
                        guard.ready.push(Reverse(dependent));
                    }
                }),
                Err(error) => {
                    guard.stopped |= error.is::<Cancelled>();
                    guard.failures.push((index, error));
                }
            }
            // This thread takes one task itself, and waking another costs a system call.
            if guard.waiting > 0 && (guard.ready.len() != 1 || guard.stopped) {
                changed.notify_all();
            }
        }
    };
    let stays_local = crate::remote::STAYS_LOCAL.get();
    std::thread::scope(|scope| {
        for _ in 1..threads.min(dependencies.len()) {
            scope.spawn(move || crate::keeping_local(stays_local, worker));
        }
        worker();
    });
    let State { mut failures, longest, .. } = state.into_inner().unwrap();
    longest.enter();
    failures.sort_by_key(|&(index, _)| index);
    failures
}
