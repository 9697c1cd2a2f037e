//! Whether the machine has a core to spare, for a process that no jobserver tells.

/// Whether at most `limit` threads on the whole machine want a core right now, the caller among them.
pub(crate) fn at_most_running(limit: usize) -> bool {
    running().is_some_and(|running| running <= limit)
}

pub(crate) fn running() -> Option<usize> {
    running_threads(&std::fs::read_to_string("/proc/loadavg").ok()?)
}

fn running_threads(report: &str) -> Option<usize> {
    report.split_whitespace().nth(3)?.split_once('/')?.0.parse().ok()
}

#[test]
fn the_kernels_report_has_the_count() {
    assert_eq!(running_threads("0.52 0.58 0.59 3/469 12345\n"), Some(3));
    assert!(!at_most_running(0) && at_most_running(usize::MAX));
}
