//! What a build shows: live progress on a terminal, plain lines elsewhere. All of it goes to standard error.

use std::collections::{BTreeMap, HashSet};
use std::io::IsTerminal;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use console::style;
use cukiln_engine::{Event, Listener};
use cukiln_problem::Problem;
use cukiln_rules::Reporter;
use indicatif::{ProgressBar, ProgressStyle};

use crate::log::Log;

/// Steps too small to be worth a user's attention.
const BOOKKEEPING: [&str; 5] = ["probe", "plan", "scan", "device symbols", "device code"];
/// Steps that stand for a whole file, which get a line where there is no terminal.
const MILESTONES: [(&str, &str); 4] =
    [("cudafe++", "Compiling"), ("compile", "Compiling"), ("nvlink", "Linking device code of"), ("link", "Linking")];
const RUNNING_STEPS_SHOWN: usize = 6;

pub struct Terminal {
    log: Log,
    bar: Option<ProgressBar>,
    started: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    running: Vec<String>,
    ran: BTreeMap<String, usize>,
    reused: usize,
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
        Self { log, bar, started: Instant::now(), state: Mutex::default() }
    }

    /// Prints text that has its own line ends.
    pub fn print(&self, text: &str) {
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

    pub fn summary(&self) -> String {
        let state = self.state.lock().unwrap();
        let kinds: Vec<_> = state.ran.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        let ran = if kinds.is_empty() { "no step".to_owned() } else { kinds.join(", ") };
        format!("in {:.2} s: ran {ran}; reused {}", self.started.elapsed().as_secs_f64(), state.reused)
    }
}

impl Listener for Terminal {
    fn warn(&self, text: &str) {
        self.warning(&Problem::new(text));
    }

    fn hear(&self, event: Event) {
        self.log.hear(event);
        let mut state = self.state.lock().unwrap();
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
                *state.ran.entry(kind.to_owned()).or_default() += 1;
            }
            Event::Reused { kind, .. } if !BOOKKEEPING.contains(&kind) => return state.reused += 1,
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
