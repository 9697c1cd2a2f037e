//! The drop-in nvcc. Whatever cannot be split into steps is handed to nvcc itself, unchanged.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::Arc;

use anyhow::{Context, Result};
use cukiln_engine::{Event, Jobs, Listener, Status};
use cukiln_nvcc::{BaseDirectory, Call, CommandLine, Nvcc, Unsupported, WorkingDirectory};
use cukiln_toolkit::{Settings, Toolkits};

use crate::log::Log;
use crate::session;

pub struct Launch<'a> {
    /// Absent when cukiln is to find the toolkit.
    nvcc: Option<&'a Path>,
    args: &'a [OsString],
}

pub fn verifies() -> bool {
    std::env::var_os("CUKILN_VERIFY").is_some_and(|value| value == "1")
}

impl<'a> Launch<'a> {
    /// `nvcc ARGS` through a link, `cukiln nvcc ARGS`, or `cukiln /path/to/nvcc ARGS`.
    pub fn recognise(args: &'a [OsString]) -> Option<Self> {
        let is_nvcc =
            |arg: &OsString| Path::new(arg).file_name().is_some_and(|it| it.to_string_lossy().contains("nvcc"));
        match args {
            [own, args @ ..] if Path::new(own).ends_with("nvcc") => Some(Self { nvcc: None, args }),
            [_, first, args @ ..] if first == "nvcc" => Some(Self { nvcc: None, args }),
            [_, first, args @ ..] if is_nvcc(first) && !first.to_string_lossy().starts_with('-') => {
                Some(Self { nvcc: Some(Path::new(first)), args })
            }
            _ => None,
        }
    }

    pub fn run(&self, jobserver: Option<jobserver::Client>) -> ExitCode {
        self.try_run(jobserver).unwrap_or_else(|error| {
            eprintln!("cukiln: {error:#}");
            ExitCode::FAILURE
        })
    }

    fn try_run(&self, jobserver: Option<jobserver::Client>) -> Result<ExitCode> {
        let nvcc = self.find_nvcc()?;
        let log = Arc::new(Log::from_env()?);
        let error = match self.compile(&nvcc, jobserver, log.clone()) {
            Ok(code) => return Ok(code),
            Err(error) => error,
        };
        if let Some(signal) = session::stopped_by() {
            return Ok(ExitCode::from(128 + signal as u8));
        }
        log.hear(Event::Note { subject: "nvcc", text: &format!("run whole, because {error:#}") });
        Err(Command::new(&nvcc).args(self.args).exec()).with_context(|| format!("cannot run `{}`", nvcc.display()))
    }

    fn find_nvcc(&self) -> Result<PathBuf> {
        let find = |nvcc: &Path| {
            let found = which::which(nvcc).with_context(|| format!("cannot find `{}`", nvcc.display()))?;
            // nvcc reaches its headers by the path that it was called by, which messages and debug information repeat.
            anyhow::Ok(if nvcc.components().count() > 1 { nvcc.to_owned() } else { found })
        };
        match self.nvcc.map(find).transpose()?.filter(|nvcc| !cukiln_toolkit::is_cukiln(nvcc)) {
            Some(nvcc) => Ok(nvcc),
            None => Ok(Toolkits::new(Settings::from_env()?, |line| eprintln!("{line}"))?.toolkit()?.nvcc.clone()),
        }
    }

    /// Prints nothing until it is sure to finish, so that after an error nvcc can start afresh.
    fn compile(&self, program: &Path, jobserver: Option<jobserver::Client>, log: Arc<Log>) -> Result<ExitCode> {
        let args: Option<Vec<_>> = self.args.iter().map(|arg| arg.to_str().map(str::to_owned)).collect();
        let line = CommandLine::parse(&args.ok_or_else(|| Unsupported("an argument is not UTF-8".into()))?)?;
        let base = BaseDirectory::from_env();
        if let Some(stream) =
            line.args.iter().find(|arg| *arg == "-" || arg.starts_with("/dev/") && !arg.starts_with("/dev/shm/"))
        {
            return Err(Unsupported(format!("`{stream}` is not a plain file")).into());
        }
        Call::check_compiles(&line)?;
        // The build tool above decides how much runs at once. Without its word, or the user's, only idle cores are added.
        let jobs = match (jobserver, line.threads) {
            (Some(client), _) => Jobs::Jobserver(client),
            (None, Some(0)) => Jobs::Count(session::cores()),
            (None, Some(threads)) => Jobs::Count(threads),
            (None, None) => {
                // It is how PyTorch's users, and others, ask a build to leave cores alone.
                let asked = std::env::var("MAX_JOBS").ok().and_then(|count| count.trim().parse().ok());
                Jobs::Idle(session::cores().min(asked.unwrap_or(usize::MAX)))
            }
        };
        let engine = session::start_engine(&session::cache_directory()?, jobs, log, &[])?;
        engine.expect_no_new_inputs();
        let nvcc = Nvcc {
            engine: &engine,
            program: program.to_owned(),
            host_args: Vec::new(),
            directory: base.as_ref().map_or(WorkingDirectory::Named, |base| base.working_directory()),
        };
        let mut call = Call::read(&nvcc, line)?;
        // A link keeps its paths, since it may record them in the program.
        if let Some(base) = &base {
            for (_, line) in &mut call.compiles {
                *line = line.with_args(&base.rewrite(line))?;
            }
        }
        let mut compiled = call.compile(&nvcc)?;
        for ((subject, line), compiled) in call.compiles.iter().zip(&mut compiled).filter(|_| verifies()) {
            if let Some(what) = nvcc.verify(line, subject, compiled)? {
                eprintln!("cukiln: `{subject}` differs from nvcc's own result in its {what}; please report this");
                return Ok(ExitCode::FAILURE);
            }
        }
        let outcome = call.finish(&nvcc, &compiled)?;
        // The outputs are in place, whether or not anyone still reads the messages.
        let _ = std::io::stdout().write_all(&outcome.stdout);
        let _ = std::io::stderr().write_all(&outcome.stderr);
        Ok(match outcome.status {
            Status::Success => ExitCode::SUCCESS,
            Status::Exit(code) | Status::Signal(code) => ExitCode::from(code as u8),
        })
    }
}
