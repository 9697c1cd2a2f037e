//! `--timings`: where a build's time went, as a page and as a Chrome trace.

mod page;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use cukiln_engine::Chain;
use serde_json::json;

pub const PAGE: &str = "cukiln-out/timings.html";
pub const TRACE: &str = "cukiln-out/timings.json";

/// A step that ran.
pub struct Span {
    pub kind: String,
    pub subject: String,
    pub start: Duration,
    pub took: Duration,
    pub chains: [Chain; 2],
}

impl Span {
    /// Its subject without the architecture.
    fn file(&self) -> &str {
        let parts = self.subject.rsplit_once(" for ");
        parts
            .filter(|(_, arch)| arch.starts_with("sm_") || arch.starts_with("compute_"))
            .map_or(&self.subject, |it| it.0)
    }
}

struct Timings<'s> {
    /// In order of starting, each with a lane in which no two overlap.
    spans: Vec<(usize, &'s Span)>,
    critical_path: Vec<&'s Span>,
    /// For each kind of code, its bytes in each object.
    code_sizes: BTreeMap<cukiln_toolkit::Code, Vec<(u64, String)>>,
}

/// `objects` are the compiled files, each with its source's name.
pub fn write<'o>(spans: &[Span], objects: impl Iterator<Item = (&'o Path, &'o Path)>) -> Result<()> {
    let mut code_sizes = BTreeMap::<_, Vec<_>>::new();
    for (source, object) in objects {
        for (code, bytes) in cukiln_nvcc::link::code_sizes(&fs_err::read(object)?) {
            code_sizes.entry(code).or_default().push((bytes, source.display().to_string()));
        }
    }
    let timings = Timings { spans: in_lanes(spans), critical_path: critical_path(spans), code_sizes };
    let event = |(lane, span): &(usize, &Span)| {
        let (name, start, length) =
            (format!("{} {}", span.kind, span.subject), span.start.as_micros(), span.took.as_micros());
        json!({"name": name, "cat": span.kind, "ph": "X", "pid": 1, "tid": lane, "ts": start, "dur": length})
    };
    fs_err::write(TRACE, json!({"traceEvents": timings.spans.iter().map(event).collect::<Vec<_>>()}).to_string())?;
    Ok(fs_err::write(PAGE, page::render(&timings))?)
}

fn in_lanes(spans: &[Span]) -> Vec<(usize, &Span)> {
    let mut sorted: Vec<_> = spans.iter().collect();
    sorted.sort_by_key(|span| span.start);
    let mut ends: Vec<Duration> = Vec::new();
    let place = |span: &Span| {
        let lane = ends.iter().position(|&end| end <= span.start).unwrap_or(ends.len());
        ends.resize(ends.len().max(lane + 1), Duration::ZERO);
        ends[lane] = span.start + span.took;
        lane
    };
    sorted.iter().copied().map(place).zip(sorted.iter().copied()).collect()
}

fn critical_path(spans: &[Span]) -> Vec<&Span> {
    let by_step: HashMap<_, _> = spans.iter().map(|span| (span.chains[1].last_step, span)).collect();
    let last = spans.iter().max_by_key(|span| span.chains[1]);
    let mut path: Vec<_> =
        std::iter::successors(last, |span| by_step.get(&span.chains[0].last_step).copied()).collect();
    path.reverse();
    path
}
