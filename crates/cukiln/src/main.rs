//! Arguments, progress and messages.

mod launcher;
mod log;
mod session;

use std::process::ExitCode;

fn main() -> ExitCode {
    // SAFETY: nothing has opened a file yet, so the descriptors that the environment names are still the jobserver's.
    let jobserver = unsafe { jobserver::Client::from_env() };
    let args: Vec<_> = std::env::args_os().collect();
    match launcher::Launch::recognise(&args) {
        Some(launch) => launch.run(jobserver),
        None => ExitCode::FAILURE,
    }
}
