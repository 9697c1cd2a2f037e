//! The longest chain of steps that led to the work of the current thread: how long a build would take with no limit
//! on cores. Each step extends it, and [`crate::run_graph`] hands it from tasks to their dependents.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Chain {
    pub length: Duration,
    /// Identifies its last step within this process.
    pub last_step: Option<usize>,
}

thread_local!(static CURRENT: Cell<Chain> = Cell::default());

impl Chain {
    pub fn current() -> Self {
        CURRENT.get()
    }

    pub(crate) fn enter(self) {
        CURRENT.set(self);
    }

    pub(crate) fn extended(self, took: Duration) -> Self {
        static STEPS: AtomicUsize = AtomicUsize::new(0);
        Self { length: self.length + took, last_step: Some(STEPS.fetch_add(1, Ordering::Relaxed)) }
    }
}
