//! The processes that are running, so that a cancelled build leaves none behind.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::Mutex;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

#[derive(Debug, thiserror::Error)]
#[error("the build was stopped")]
pub struct Cancelled;

#[derive(Default)]
pub(crate) struct Children(Mutex<State>);

#[derive(Default)]
struct State {
    running: Vec<Pid>,
    cancelled: bool,
}

impl Children {
    /// Also gives the peak memory of the largest process among it and its children, in bytes.
    pub fn run(&self, command: &mut Command) -> Result<(ExitStatus, u64)> {
        self.check()?;
        let child = command.spawn().with_context(|| format!("cannot run `{}`", command.get_program().display()))?;
        let pid = Pid::from_child(&child);
        {
            let mut state = self.0.lock().unwrap();
            state.running.push(pid);
            if state.cancelled {
                kill_tree(pid);
            }
        }
        // Left unreaped until it is off the list, so that its id cannot pass to another process while it is on it.
        rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT))?;
        self.0.lock().unwrap().running.retain(|&running| running != pid);
        // SAFETY: `rusage` is plain numbers, and both results outlive the call.
        let (mut status, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
        if unsafe { libc::wait4(pid.as_raw_pid(), &mut status, 0, &mut usage) } == -1 {
            return Err(std::io::Error::last_os_error().into());
        }
        self.check()?;
        Ok((ExitStatus::from_raw(status), (usage.ru_maxrss as u64) << 10))
    }

    pub fn check(&self) -> Result<(), Cancelled> {
        if self.0.lock().unwrap().cancelled { Err(Cancelled) } else { Ok(()) }
    }

    pub fn cancel(&self) {
        let mut state = self.0.lock().unwrap();
        state.cancelled = true;
        state.running.iter().copied().for_each(kill_tree);
    }
}

/// Compiler drivers do not pass a signal on to the compiler proper.
fn kill_tree(pid: Pid) {
    // Either call fails only for a process that has just ended.
    let _ = kill_process(pid, Signal::STOP);
    let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    children.split_whitespace().filter_map(|child| Pid::from_raw(child.parse().ok()?)).for_each(kill_tree);
    let _ = kill_process(pid, Signal::KILL);
}
