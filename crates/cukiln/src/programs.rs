//! Runs what was built: a program, or tests.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::Result;
use cukiln_engine::run_graph;
use cukiln_problem::Problem;
use cukiln_rules::{Graph, NodeId, OutputTree, make_runfiles};
use cukiln_workspace::Options;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::{Exit, session};

const POLL_INTERVAL: Duration = Duration::from_millis(5);

pub fn to_run(graph: &Graph, targets: &[NodeId], outputs: &OutputTree) -> Result<Command> {
    match targets {
        [target] => command(graph, *target, outputs),
        _ => {
            Err(Problem::new(format!("`run` needs one program, and the pattern names {} targets", targets.len()))
                .into())
        }
    }
}

fn command(graph: &Graph, target: NodeId, outputs: &OutputTree) -> Result<Command> {
    let node = &graph.nodes[target];
    let program = node.program.as_ref().ok_or_else(|| Problem::new(format!("`{}` is not a program", node.label)))?;
    let directory = std::path::absolute(make_runfiles(graph, target, outputs)?)?;
    let runfiles = directory.parent().unwrap_or(&directory);
    let mut command = Command::new(std::path::absolute(&node.files[0].path)?);
    command.args(&program.args).envs(program.env.iter().cloned()).env("RUNFILES_DIR", runfiles).current_dir(&directory);
    if program.is_test {
        command.env("TEST_SRCDIR", runfiles).env("TEST_WORKSPACE", "_main").env("TEST_TARGET", node.label.to_string());
    }
    Ok(command)
}

pub fn test(graph: &Graph, targets: &[NodeId], outputs: &OutputTree, options: &Options, jobs: usize) -> Result<Exit> {
    let timeout = |&target: &NodeId| {
        Some((target, graph.nodes[target].program.as_ref().filter(|it| it.is_test)?.timeout_seconds))
    };
    let tests: Vec<_> = targets.iter().filter_map(timeout).collect();
    if tests.is_empty() {
        eprintln!("There are no tests among these targets");
        return Ok(Exit::NoTests);
    }
    let failures = run_graph(&vec![Vec::new(); tests.len()], jobs, |index| {
        let (target, timeout_seconds) = tests[index];
        let label = &graph.nodes[target].label;
        let log = outputs.test_logs().join(label.path()).join("test.log");
        let started = Instant::now();
        let verdict = command(graph, target, outputs)
            .and_then(|mut command| {
                run_test(command.args(&options.test_args), &log, Duration::from_secs(timeout_seconds))
            })
            .unwrap_or_else(|error| format!("FAILED ({error:#})"));
        let passed = verdict == "PASSED";
        let output = std::fs::read(&log).ok().filter(|_| !passed || options.shows_all_test_output).unwrap_or_default();
        eprint!("{label} {verdict} in {:.1} s\n{}", started.elapsed().as_secs_f64(), String::from_utf8_lossy(&output));
        anyhow::ensure!(passed);
        Ok(())
    });
    eprintln!("Tests: {} passed, {} failed", tests.len() - failures.len(), failures.len());
    Ok(if failures.is_empty() { Exit::Success } else { Exit::TestsFailed })
}

fn run_test(command: &mut Command, log: &Path, timeout: Duration) -> Result<String> {
    let directory = log.parent().unwrap_or(log);
    fs_err::create_dir_all(directory)?;
    let scratch = tempfile::tempdir_in(directory)?;
    let output = fs_err::File::create(log)?.into_file();
    command.env("TEST_TMPDIR", scratch.path()).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
    let (mut child, started) = (command.process_group(0).spawn()?, Instant::now());
    loop {
        match child.try_wait()? {
            Some(status) if status.success() => return Ok("PASSED".into()),
            Some(status) => return Ok(format!("FAILED ({status})")),
            None if started.elapsed() < timeout && session::stopped_by().is_none() => std::thread::sleep(POLL_INTERVAL),
            None => {
                kill_process_group(Pid::from_child(&child), Signal::KILL)?;
                child.wait()?;
                return Ok(if started.elapsed() < timeout { "STOPPED" } else { "TIMEOUT" }.into());
            }
        }
    }
}
