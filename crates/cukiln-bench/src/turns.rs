//! Times several builds that take short turns, so that a machine whose speed drifts is the same for all of them.

use std::io::Seek;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::TERM_SIGNALS;

/// Long enough that refilling the processor's caches does not count.
const TURN: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(2);

/// A command and all that it starts, which form a session.
struct Build {
    leader: Child,
    messages: std::fs::File,
}

impl Build {
    fn start(command: &mut Command) -> Result<Self> {
        let messages = tempfile::tempfile()?;
        // SAFETY: the closure only makes one system call.
        unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
        let leader = command.stdout(messages.try_clone()?).stderr(messages.try_clone()?).spawn();
        Ok(Self { leader: leader.with_context(|| format!("cannot run {command:?}"))?, messages })
    }

    fn signal(&self, name: &str) -> Result<()> {
        let session = self.leader.id().to_string();
        Command::new("pkill").args(["--signal", name, "--session", &session]).status().context("cannot run `pkill`")?;
        Ok(())
    }

    /// Lets it run for one turn, and says whether it has finished.
    fn run_from(&mut self, start: Instant) -> Result<bool> {
        while start.elapsed() < TURN {
            if let Some(status) = self.leader.try_wait()? {
                self.messages.rewind()?;
                ensure!(status.success(), "a build failed:\n{}", std::io::read_to_string(&self.messages)?);
                return Ok(true);
            }
            std::thread::sleep(POLL);
        }
        self.signal("STOP")?;
        Ok(false)
    }
}

impl Drop for Build {
    fn drop(&mut self) {
        let _ = self.signal("KILL");
    }
}

/// Gives the seconds for which each command ran.
pub fn time_in_turns(mut commands: Vec<Command>) -> Result<Vec<f64>> {
    // The terminal's signals do not reach other sessions, so those must be ended from here.
    let (is_over, is_interrupted) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicBool::new(false)));
    for &signal in TERM_SIGNALS {
        signal_hook::flag::register_conditional_default(signal, is_over.clone())?;
        signal_hook::flag::register(signal, is_interrupted.clone())?;
    }
    let mut seconds = vec![0.0; commands.len()];
    let mut queue: std::collections::VecDeque<_> = (0..commands.len()).map(|index| (index, None::<Build>)).collect();
    while let Some((index, stopped)) = queue.pop_front() {
        ensure!(!is_interrupted.load(Relaxed), "interrupted");
        let mut build = match stopped {
            Some(build) => build.signal("CONT").map(|()| build)?,
            None => Build::start(&mut commands[index])?,
        };
        let start = Instant::now();
        let has_finished = build.run_from(start)?;
        seconds[index] += start.elapsed().as_secs_f64();
        if !has_finished {
            // Once more, for a process that was born while the others were being stopped.
            build.signal("STOP")?;
            queue.push_back((index, Some(build)));
        }
    }
    is_over.store(true, Relaxed);
    Ok(seconds)
}
