//! Replays the steps of a `CUKILN_LOG` on more cores and workers than it was recorded with.
//!
//! A file's steps run in stages. The log has no edges between files, so archives and links all come last. Each step
//! takes a free core, or worker, once it is ready; of several, the one recorded first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, ensure};

#[derive(clap::Args)]
pub struct Args {
    /// The `CUKILN_LOG` of a build with an empty cache and no server
    log: PathBuf,
    /// Cores of the machine that runs the build
    #[arg(long, value_delimiter = ',', default_value = "4,16")]
    cores: Vec<NonZeroUsize>,
    #[arg(long, value_delimiter = ',', default_value = "16,64,256")]
    workers: Vec<NonZeroUsize>,
    /// Milliseconds that each remote step takes longer, during which it holds its worker
    #[arg(long, default_value = "150")]
    overhead: u64,
}

/// The kinds of step in each stage of a compile.
const STAGES: [&[&str]; 7] = [
    &["plan", "compile"],
    &["preprocess"],
    &["scan", "cudafe++"],
    &["cicc"],
    &["ptxas"],
    &["fatbinary"],
    &["host compile"],
];
const CICC: usize = 3;
const PTXAS: usize = 4;

struct Step<'l> {
    /// `None` for a step that is no part of a compile.
    stage: Option<usize>,
    file: &'l str,
    /// Its number, which `compute_80` and `sm_80` share.
    arch: Option<&'l str>,
    milliseconds: u64,
}

pub fn run(args: &Args) -> Result<()> {
    let log = fs_err::read_to_string(&args.log)?;
    let steps = read(&log);
    let total =
        |is_remote| steps.iter().filter(|it| it.is_remote() == is_remote).map(|it| it.milliseconds).sum::<u64>();
    ensure!(total(true) > 0, "`{}` has no cicc or ptxas step that ran", args.log.display());
    let share = 100 * total(true) / (total(true) + total(false));
    println!("Computed from {} steps; cicc and ptxas took {share}% of their time\n", steps.len());
    let heads: String = args.workers.iter().map(|workers| format!(" {workers} workers |")).collect();
    println!("| Local cores | No workers |{heads}\n|---|---|{}", "---|".repeat(args.workers.len()));
    for cores in args.cores.iter().map(|it| it.get()) {
        let alone = schedule(&steps, cores, 0, 0) as f64 / 1e3;
        let cells = args.workers.iter().map(|workers| {
            let seconds = schedule(&steps, cores, workers.get(), args.overhead) as f64 / 1e3;
            format!(" {seconds:.1} s ({:.1}x) |", alone / seconds)
        });
        println!("| {cores} | {alone:.1} s |{}", cells.collect::<String>());
    }
    Ok(())
}

impl Step<'_> {
    fn is_remote(&self) -> bool {
        matches!(self.stage, Some(CICC | PTXAS))
    }
}

fn read(log: &str) -> Vec<Step<'_>> {
    let steps = log.lines().filter_map(|line| {
        let ["ran", kind, subject, seconds, ..] = line.split('\t').collect::<Vec<_>>()[..] else { return None };
        let (file, arch) =
            subject.rsplit_once(" for ").map_or((subject, None), |(it, arch)| (it, arch.split('_').nth(1)));
        let stage = STAGES.iter().position(|kinds| kinds.contains(&kind));
        Some(Step { stage, file, arch, milliseconds: (seconds.parse::<f64>().ok()? * 1e3).round() as u64 })
    });
    steps.collect()
}

fn dependencies(steps: &[Step]) -> Vec<Vec<usize>> {
    let mut by_file = BTreeMap::<_, Vec<_>>::new();
    steps
        .iter()
        .enumerate()
        .filter(|(_, it)| it.stage.is_some())
        .for_each(|(index, it)| by_file.entry(it.file).or_default().push(index));
    let needs = |step: &Step| {
        if step.stage.is_none() {
            return by_file
                .values()
                .filter_map(|file| file.iter().copied().max_by_key(|&it| steps[it].stage))
                .collect();
        }
        let earlier = by_file[step.file].iter().copied().filter(|&it| steps[it].stage < step.stage);
        // ptxas needs only its own architecture's cicc, unless that was shared.
        let is_own =
            |&it: &usize| (step.stage, steps[it].stage, steps[it].arch) == (Some(PTXAS), Some(CICC), step.arch);
        let own: Vec<_> = earlier.clone().filter(is_own).collect();
        if own.is_empty() { earlier.collect() } else { own }
    };
    steps.iter().map(needs).collect()
}

/// When the last step ends, in milliseconds.
fn schedule(steps: &[Step], cores: usize, workers: usize, overhead: u64) -> u64 {
    let mut dependents = vec![Vec::new(); steps.len()];
    let mut unmet = Vec::new();
    for (index, needed) in dependencies(steps).into_iter().enumerate() {
        unmet.push(needed.len());
        needed.into_iter().for_each(|it| dependents[it].push(index));
    }
    let mut free = [cores, workers];
    let pool = |index: usize| usize::from(workers > 0 && steps[index].is_remote());
    let mut ready = [BinaryHeap::new(), BinaryHeap::new()];
    (0..steps.len()).filter(|&it| unmet[it] == 0).for_each(|it| ready[pool(it)].push(Reverse(it)));
    let (mut running, mut now) = (BinaryHeap::new(), 0);
    loop {
        for (place, extra) in [0, overhead].into_iter().enumerate() {
            while free[place] > 0
                && let Some(Reverse(index)) = ready[place].pop()
            {
                free[place] -= 1;
                running.push(Reverse((now + steps[index].milliseconds + extra, index)));
            }
        }
        let Some(Reverse((end, index))) = running.pop() else { return now };
        now = end;
        free[pool(index)] += 1;
        for &next in &dependents[index] {
            unmet[next] -= 1;
            ready[pool(next)].extend((unmet[next] == 0).then_some(Reverse(next)));
        }
    }
}

#[test]
fn workers_take_the_device_steps_and_the_rest_stays_in_order() {
    let log = "ran\tpreprocess\tk.cu\t1\nran\tcicc\tk.cu for compute_80\t4\nran\tcicc\tk.cu for compute_90\t2\n\
        note\tignored\tk.cu\nran\tptxas\tk.cu for sm_80\t1\nran\tptxas\tk.cu for sm_90\t3\n\
        ran\thost compile\tk.cu\t1\nran\tlink\t//:app\t1\n";
    let steps = read(log);
    assert_eq!(
        [(0, 0), (1, 0), (2, 0), (2, 100)].map(|(workers, it)| schedule(&steps, 1, workers, it)),
        [13_000, 13_000, 8_000, 8_200]
    );
}
