//! Each tool fills the cache once, then builds from it with no outputs and no local cache.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::relay::Relay;
use crate::contender;

#[derive(clap::Args)]
pub struct Args {
    /// The root of a workspace that both tools can build. Both tools' outputs in it are removed
    workspace: PathBuf,
    /// The address and port of an empty cache that needs no TLS
    #[arg(long)]
    server: SocketAddr,
    /// The command that starts Bazel, with its startup options
    #[arg(long, default_value = "bazel")]
    bazel: String,
    /// The cukiln to measure [default: the one beside this program]
    #[arg(long)]
    cukiln: Option<PathBuf>,
    /// Milliseconds to add to each round trip
    #[arg(long, value_delimiter = ',', default_value = "0,30")]
    latencies: Vec<u64>,
    /// How many builds each median is of
    #[arg(long, default_value = "7")]
    runs: NonZeroUsize,
    /// Options for Bazel's `build` alone
    #[arg(long, allow_hyphen_values = true)]
    bazel_option: Vec<String>,
    /// Targets and options for both tools' `build`
    #[arg(last = true, required = true)]
    build_options: Vec<String>,
}

struct Client<'a> {
    name: &'static str,
    start: Vec<OsString>,
    own_options: Vec<String>,
    /// What it prints only if it compiles.
    signs_of_compiling: &'static [&'static str],
    args: &'a Args,
}

pub fn run(args: &Args) -> Result<()> {
    let bazel = shlex::split(&args.bazel).filter(|words| !words.is_empty()).context("`--bazel` is not a command")?;
    let clients = [
        Client {
            name: "Bazel",
            start: bazel.into_iter().map(OsString::from).collect(),
            // Its progress lines name every strategy that an action might use.
            own_options: [&["--noshow_progress".into()], &args.bazel_option[..]].concat(),
            signs_of_compiling: &["-sandbox", " local.", " local,"],
            args,
        },
        Client {
            name: "cukiln",
            start: vec![crate::find_cukiln(args.cukiln.clone())?.into()],
            own_options: Vec::new(),
            signs_of_compiling: &["Compiling "],
            args,
        },
    ];
    println!("| Scenario | Tool | Seconds | MB down | MB up |\n|---|---|---|---|---|");
    let result = compare(args, &clients);
    contender::run(clients[0].command().arg("shutdown"))?;
    result
}

fn compare(args: &Args, clients: &[Client]) -> Result<()> {
    let row = |scenario: &str, client: &Client, (seconds, [down, up]): Figures| {
        println!("| {scenario} | {} | {seconds:.2} | {down:.2} | {up:.2} |", client.name);
    };
    let relay = Relay::start(args.server, Duration::ZERO)?;
    for client in clients {
        row("Empty cache", client, client.build_afresh(&relay, true)?);
    }
    let mut cases = Vec::new();
    for &latency in &args.latencies {
        for client in clients {
            cases.push((latency, client, Relay::start(args.server, Duration::from_millis(latency))?, Vec::new()));
        }
    }
    // In turns, since Bazel's JVM gets faster as it runs.
    for _ in 0..args.runs.get() {
        for (_, client, relay, runs) in &mut cases {
            runs.push(client.build_afresh(relay, false)?);
        }
    }
    for (latency, client, _, mut runs) in cases {
        runs.sort_by(|one, other| one.0.total_cmp(&other.0));
        row(&format!("Full cache, {latency} ms added"), client, runs[runs.len() / 2]);
    }
    Ok(())
}

/// Seconds, and megabytes down and up.
type Figures = (f64, [f64; 2]);

impl Client<'_> {
    fn command(&self) -> Command {
        let mut command = Command::new(&self.start[0]);
        command.args(&self.start[1..]).current_dir(&self.args.workspace);
        command
    }

    /// Bazel's server keeps running, so its start is not timed.
    fn build_afresh(&self, relay: &Relay, should_compile: bool) -> Result<Figures> {
        contender::run(self.command().arg("clean"))?;
        let store = tempfile::tempdir()?;
        let mut build = self.command();
        build.env("CUKILN_CACHE_DIR", store.path()).arg("build");
        build.arg(format!("--remote_cache=grpc://{}", relay.address)).args(&self.own_options);
        relay.take_megabytes();
        let started = Instant::now();
        let output = build.args(&self.args.build_options).output()?;
        let figures = (started.elapsed().as_secs_f64(), relay.take_megabytes());
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{} failed:\n{said}", self.name);
        let compiled = self.signs_of_compiling.iter().any(|sign| said.contains(sign));
        let fault = if compiled { "compiled, though the cache was full" } else { "found the cache already filled" };
        ensure!(compiled == should_compile, "{} {fault}:\n{said}", self.name);
        Ok(figures)
    }
}
