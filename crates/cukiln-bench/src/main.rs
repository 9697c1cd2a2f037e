//! Times cukiln beside Ninja, ccache, sccache and Bazel on one project, and checks its outputs against nvcc's.

mod contender;
mod project;
mod remote;
mod turns;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::contender::{Contender, Tool};
use crate::project::{Edit, Project};

/// Of a build with nothing to do. The median of this many is past the warming of a server.
const REPEATS: usize = 21;

#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    remote: Option<remote::Command>,
    #[command(flatten)]
    local: Option<Args>,
}

#[derive(clap::Args)]
struct Args {
    /// A compile_commands.json, or the root of a workspace
    input: PathBuf,
    /// Options for `cukiln build`, if the input is a workspace
    #[arg(last = true)]
    build_options: Vec<String>,
    /// The cukiln to measure [default: the one beside this program]
    #[arg(long)]
    cukiln: Option<PathBuf>,
    /// The job count of every tool [default: one for each core]
    #[arg(short, long)]
    jobs: Option<usize>,
    /// The peers beside Ninja with nvcc, which always runs since it makes the reference
    #[arg(long, value_delimiter = ',', default_value = "threads,ccache,sccache", num_args = 0..)]
    peers: Vec<Tool>,
    /// Take only every Nth compile of a compile_commands.json
    #[arg(long, default_value = "1")]
    every: std::num::NonZeroUsize,
    /// Only build cold, with the tools taking turns of a second. It is for a machine whose speed drifts
    #[arg(long, conflicts_with_all = ["header", "source", "replay"])]
    turns: bool,
    /// A shared header to add an unused function to, twice. It is put back afterwards
    #[arg(long)]
    header: Option<PathBuf>,
    /// A source to make a host-only edit in, twice. It is put back afterwards
    #[arg(long)]
    source: Option<PathBuf>,
    /// A shell command that edits the project, such as by checking out the next commit. `$1` counts from 1
    #[arg(long)]
    replay: Option<String>,
    /// How many times to run that command and build
    #[arg(long, default_value = "2")]
    rounds: usize,
}

fn main() -> Result<()> {
    let Cli { remote, local } = Cli::parse();
    remote.map_or_else(|| local.map_or(Ok(()), compare), remote::Command::run)
}

fn find_cukiln(named: Option<PathBuf>) -> Result<PathBuf> {
    let cukiln = std::path::absolute(named.unwrap_or(std::env::current_exe()?.with_file_name("cukiln")))?;
    ensure!(cukiln.is_file(), "there is no `{}`: build it, or name another with --cukiln", cukiln.display());
    Ok(cukiln)
}

fn compare(args: Args) -> Result<()> {
    ensure!(
        !args.turns || !args.peers.iter().any(|peer| peer.has_server()),
        "the servers of sccache and Bazel cannot take turns: use `--peers threads,ccache`"
    );
    let cukiln = find_cukiln(args.cukiln)?;
    let jobs = args.jobs.unwrap_or(std::thread::available_parallelism()?.get());
    let project = Project::read(&args.input, args.every.get(), cukiln, args.build_options)?;
    let scratch = tempfile::tempdir()?;
    let own = [Tool::Launcher].into_iter().chain(project.workspace.as_ref().map(|_| Tool::Build));
    let tools = [Tool::Ninja].into_iter().chain(args.peers).chain(own);
    let contenders =
        tools.map(|tool| Contender::new(tool, &project, scratch.path(), jobs)).collect::<Result<Vec<_>>>()?;

    let names: Vec<_> = contenders.iter().map(|contender| contender.tool.name()).collect();
    println!(
        "{} compiles, {jobs} jobs; seconds, and for cukiln how many times as fast as the best peer\n",
        project.compiles.len()
    );
    println!("| Scenario | {} |\n|---{}|", names.join(" | "), "|---".repeat(names.len()));
    if args.turns {
        let seconds = turns::time_in_turns(contenders.iter().map(Contender::build_command).collect())?;
        report("Cold, in turns", &contenders, &Vec::from_iter(seconds.into_iter().map(Some)))?;
        return conclude(&contenders);
    }
    measure("Cold", &contenders)?;
    measure("No change, first time", &contenders)?;
    let medians = contenders.iter().map(|it| median_time(it).map(Some)).collect::<Result<Vec<_>>>()?;
    print_row("No change, from then on", &contenders, &medians);
    // For a tool with no cache, this would be the cold build again.
    contenders.iter().filter(|it| it.tool.has_cache()).try_for_each(Contender::remove_outputs)?;
    measure_only("Full cache, no outputs", &contenders, Tool::has_cache)?;
    let edits = [
        (args.header, "Unused function in a header", "inline int cukiln_bench_unused_N() { return N; }"),
        (args.source, "Host-only edit", "int cukiln_bench_host_N() { return N; }"),
    ];
    let mut edits = edits.into_iter().filter_map(|(file, scenario, code)| Some((file?, scenario, code))).peekable();
    while let Some((file, scenario, code)) = edits.next() {
        let edit = Edit::start(file)?;
        for (number, ordinal) in [("1", "first"), ("2", "second")] {
            let guard = format!("CUKILN_BENCH_{}_{number}", code.len());
            edit.append(&format!("\n#ifndef {guard}\n#define {guard}\n{}\n#endif\n", code.replace('N', number)))?;
            measure(&format!("{scenario}, {ordinal} time"), &contenders)?;
        }
        // Putting the file back is an edit too, which the next scenario must not pay for.
        drop(edit);
        if edits.peek().is_some() || args.replay.is_some() {
            contenders.iter().try_for_each(|contender| contender.build().map(drop))?;
        }
    }
    if let Some(command) = args.replay {
        let mut totals = vec![Some(0.0); contenders.len()];
        for round in 1..=args.rounds {
            let status =
                std::process::Command::new("sh").args(["-c", &command, "replay", &round.to_string()]).status()?;
            ensure!(status.success(), "`{command}` failed in round {round}");
            let times = measure(&format!("Round {round}"), &contenders)?;
            totals
                .iter_mut()
                .zip(times)
                .for_each(|(total, time)| *total = total.zip(time).map(|(total, time)| total + time));
        }
        print_row("All rounds", &contenders, &totals);
    }
    conclude(&contenders)
}

fn conclude(contenders: &[Contender]) -> Result<()> {
    contenders.iter().try_for_each(Contender::verify)?;
    let varying = contenders[0].varying_compiles();
    let exception = if varying.is_empty() { "." } else { ", but for these, where nvcc's own differ from run to run:" };
    println!("\nIn every scenario, each of cukiln's outputs had the same bytes as nvcc's{exception}");
    varying.iter().for_each(|compile| println!("- `{}`", compile.arguments.join(" ")));
    Ok(())
}

fn median_time(contender: &Contender) -> Result<f64> {
    let mut times = (0..REPEATS).map(|_| contender.build()).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[REPEATS / 2])
}

fn measure(scenario: &str, contenders: &[Contender]) -> Result<Vec<Option<f64>>> {
    measure_only(scenario, contenders, |_| true)
}

/// Gives each contender's seconds.
fn measure_only(scenario: &str, contenders: &[Contender], takes_part: fn(Tool) -> bool) -> Result<Vec<Option<f64>>> {
    let times =
        contenders.iter().map(|it| takes_part(it.tool).then(|| it.build()).transpose()).collect::<Result<Vec<_>>>()?;
    report(scenario, contenders, &times)?;
    Ok(times)
}

/// Also checks the launcher's outputs.
fn report(scenario: &str, contenders: &[Contender], times: &[Option<f64>]) -> Result<()> {
    print_row(scenario, contenders, times);
    contenders.iter().filter(|it| it.tool == Tool::Launcher).try_for_each(|it| it.compare_with(&contenders[0]))
}

fn print_row(scenario: &str, contenders: &[Contender], times: &[Option<f64>]) {
    let times = || contenders.iter().map(|it| it.tool).zip(times.iter().copied());
    let best_peer = times().filter(|(tool, _)| tool.is_peer()).filter_map(|(_, seconds)| seconds).reduce(f64::min);
    let cells = times().map(|(tool, seconds)| {
        let Some(seconds) = seconds else { return "-".to_owned() };
        let ratio = best_peer.filter(|_| !tool.is_peer()).map(|best| format!(" (**{:.2}x**)", best / seconds));
        format!("{seconds:.*}{}", if seconds < 1.0 { 3 } else { 1 }, ratio.unwrap_or_default())
    });
    println!("| {scenario} | {} |", cells.collect::<Vec<_>>().join(" | "));
}
