//! What a build shows: live progress on a terminal, plain lines elsewhere. All of it goes to standard error.

use std::collections::HashSet;
use std::io::IsTerminal;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use console::style;
use cukiln_engine::{Event, Listener, Saving};
use cukiln_problem::Problem;
use cukiln_rules::Reporter;
use indicatif::{ProgressBar, ProgressStyle};

use crate::log::Log;
use crate::summary::Summary;
use crate::timings::Span;

/// Steps too small to be worth a user's attention.
const BOOKKEEPING: [&str; 6] = ["probe", "plan", "scan", "own preprocess", "device symbols", "device code"];
/// Steps that stand for a whole file, which get a line where there is no terminal.
const MILESTONES: [(&str, &str); 4] =
    [("cudafe++", "Compiling"), ("compile", "Compiling"), ("nvlink", "Linking device code of"), ("link", "Linking")];
const RUNNING_STEPS_SHOWN: usize = 6;

pub struct Terminal {
    log: Log,
    bar: Option<ProgressBar>,
    started: Instant,
    state: Mutex<State>,
    /// What has been printed, and once the build has closed, how many steps it reused.
    transcript: Mutex<(String, Option<usize>)>,
}

/// What a build with nothing to do printed, and how many steps it reused.
pub type Report = (String, usize);

#[derive(Default)]
struct State {
    running: Vec<String>,
    summary: Summary,
    explains: bool,
    /// Present under `--timings`.
    spans: Option<Vec<Span>>,
    progress: (usize, usize),
    warnings: HashSet<String>,
}

impl Terminal {
    pub fn new(log: Log) -> Self {
        let bar = std::io::stderr().is_terminal().then(|| {
            let style =
                ProgressStyle::with_template("{bar:24} {pos}/{len} {elapsed}{msg}").expect("the template is valid");
            ProgressBar::new(0).with_style(style)
        });
        Self { log, bar, started: Instant::now(), state: Mutex::default(), transcript: Mutex::default() }
    }

    /// Prints text that has its own line ends.
    pub fn print(&self, text: &str) {
        self.transcript.lock().unwrap().0 += text;
        self.show(text);
    }

    fn show(&self, text: &str) {
        match self.bar.as_ref().filter(|bar| bar.length() != Some(0) && !bar.is_finished()) {
            Some(bar) => bar.suspend(|| eprint!("{text}")),
            None => eprint!("{text}"),
        }
    }

    pub fn line(&self, line: &str) {
        self.print(&format!("{line}\n"));
    }

    pub fn end_progress(&self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }

    pub fn set_detail(&self, explains: bool, records_timings: bool) {
        let mut state = self.state.lock().unwrap();
        (state.explains, state.spans) = (explains, records_timings.then(Vec::new));
    }

    pub fn take_spans(&self) -> Option<Vec<Span>> {
        self.state.lock().unwrap().spans.take()
    }

    /// Prints the closing lines. After a failure the notes would repeat its errors.
    pub fn close(&self, succeeded: bool) {
        let summary = &self.state.lock().unwrap().summary;
        if succeeded {
            self.print(&summary.notes());
        }
        let verdict = if succeeded { "Built" } else { "Failed" };
        self.transcript.lock().unwrap().1 = Some(summary.reused);
        self.show(&format!("{verdict} {}\n", summary.counts(self.started.elapsed())));
    }

    /// `None` unless the build has closed.
    pub fn report(&self) -> Option<Report> {
        let (text, reused) = std::mem::take(&mut *self.transcript.lock().unwrap());
        Some((text, reused?))
    }

    pub fn repeat(&self, (text, reused): Report) {
        self.log.hear(Event::Note { subject: "the build", text: "nothing that it looked at has changed" });
        self.show(&text);
        self.state.lock().unwrap().summary.reused = reused;
        self.close(true);
    }

    fn explain(&self, event: Event) {
        match event {
            Event::Missed { kind, subject, why } if !BOOKKEEPING.contains(&kind) => {
                self.line(&format!("{subject}: {kind} runs, because {why}"))
            }
            Event::Note { subject, text } | Event::Saved { subject, text, .. } => {
                self.line(&format!("{subject}: {text}"))
            }
            _ => {}
        }
    }
}

impl Listener for Terminal {
    fn warn(&self, text: &str) {
        self.warning(&Problem::new(text));
    }

    fn hear(&self, event: Event) {
        self.log.hear(event);
        let mut state = self.state.lock().unwrap();
        if state.explains {
            self.explain(event);
        }
        if let (Event::Finished { kind, subject, took, chains }, Some(spans)) = (event, &mut state.spans) {
            spans.push(Span {
                kind: kind.into(),
                subject: subject.into(),
                start: self.started.elapsed().saturating_sub(took),
                took,
                chains,
            });
        }
        match event {
            Event::Started { kind, subject } if !BOOKKEEPING.contains(&kind) => {
                state.running.push(format!("\n  {kind} {subject}"));
                let milestone = MILESTONES.iter().find(|(known, _)| *known == kind).filter(|_| self.bar.is_none());
                if let Some((_, verb)) = milestone {
                    eprintln!("[{}/{}] {verb} {subject}", state.progress.0, state.progress.1);
                }
            }
            Event::Finished { kind, subject, .. } if !BOOKKEEPING.contains(&kind) => {
                let position = state.running.iter().position(|it| *it == format!("\n  {kind} {subject}"));
                position.map(|position| state.running.remove(position));
                *state.summary.ran.entry(kind.to_owned()).or_default() += 1;
            }
            Event::Reused { kind, .. } if !BOOKKEEPING.contains(&kind) => return state.summary.reused += 1,
            Event::Saved { how: Saving::Reused, .. } => return state.summary.reused += 1,
            Event::Saved { how: Saving::Shared, .. } => return state.summary.shared += 1,
            Event::Note { subject, text } => {
                state.summary.notes.entry(text.into()).or_default().insert(subject.into());
                return;
            }
            _ => return,
        }
        if let Some(bar) = &self.bar {
            let width = usize::from(console::Term::stderr().size().1);
            let shown =
                state.running.iter().take(RUNNING_STEPS_SHOWN).map(|line| console::truncate_str(line, width, "…"));
            bar.set_message(shown.collect::<String>());
        }
    }
}

impl Reporter for Terminal {
    fn progress(&self, finished: usize, total: usize) {
        self.state.lock().unwrap().progress = (finished, total);
        if let Some(bar) = &self.bar {
            if finished == 0 {
                bar.set_length(total as u64);
                bar.enable_steady_tick(Duration::from_millis(250));
            }
            bar.set_position(finished as u64);
        }
    }

    fn messages(&self, text: &str) {
        if !text.is_empty() {
            self.print(text);
        }
    }

    fn warning(&self, warning: &Problem) {
        if self.state.lock().unwrap().warnings.insert(warning.message.clone()) {
            self.print(&render(&style("warning").yellow().bold().for_stderr().to_string(), warning));
        }
    }
}

pub fn render_error(error: &anyhow::Error) -> String {
    let problem = error.downcast_ref::<Problem>().cloned().unwrap_or_else(|| Problem::new(""));
    render(&style("error").red().bold().for_stderr().to_string(), &Problem { message: format!("{error:#}"), ..problem })
}

fn render(severity: &str, problem: &Problem) -> String {
    let mut text = format!("{severity}: {}\n", problem.message);
    text.extend(problem.location.iter().map(|location| format!("  --> {location}\n")));
    text.extend(problem.output.iter().map(|output| format!("{}\n", output.trim_end())));
    text.extend(problem.hint.iter().map(|hint| format!("{}: {hint}\n", style("hint").cyan().bold().for_stderr())));
    text
}
