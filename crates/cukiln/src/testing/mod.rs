//! `cukiln test`: runs tests in parallel, or finds that they have passed before.

mod attempt;
mod gpus;
mod junit;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use cukiln_engine::{Engine, Key, Observer, Outcome, Status, run_graph};
use cukiln_rules::{OutputTree, observe_libraries};
use cukiln_workspace::{Options, Target, TestOutput, Value};

use self::attempt::{LOG, Report, UNDECLARED, Verdict, XML};
use self::gpus::Gpus;
use crate::programs::Launch;
use crate::{Exit, session};

/// What a test gets of this process's environment. One that ends in `_` is a prefix.
const INHERITED: &str = "PATH LD_LIBRARY_PATH USER CUDA_ NVIDIA_";
const UNCACHED_TAGS: [&str; 2] = ["external", "no-cache"];
const FLAKY_ATTEMPTS: usize = 3;
/// A test with a longer log is run each time.
const MAX_CACHED_BYTES: u64 = 16 << 20;
/// Written when a run that bypassed the cache fails. Its text is part of the key, which puts earlier passes aside.
/// How the CUDA runtime and the driver word and name that error.
const PTX_REFUSALS: [&str; 3] =
    ["compiled with an unsupported toolchain", "cudaErrorUnsupportedPtxVersion", "CUDA_ERROR_UNSUPPORTED_PTX_VERSION"];
const FAILED_MARK: &str = "test.failed";

struct Test {
    launch: Launch,
    target: Arc<Target>,
    timeout: Duration,
    needs_gpu: bool,
    /// What its runs have come to so far.
    reports: Mutex<Vec<(PathBuf, Report)>>,
}

/// One process: a test, or a shard or a repeat of one.
struct Run<'t> {
    test: &'t Test,
    /// Where its log goes.
    directory: PathBuf,
    variables: BTreeMap<String, String>,
    /// How many the test has.
    siblings: usize,
}

struct Runner<'r> {
    engine: &'r Engine,
    options: &'r Options,
    gpus: Gpus,
}

pub fn run(
    tests: Vec<(Launch, Arc<Target>)>,
    skipped: usize,
    engine: &Engine,
    outputs: &OutputTree,
    options: &Options,
    jobs: usize,
) -> Result<Exit> {
    if tests.is_empty() {
        eprintln!("There are no tests to run among these targets");
        return Ok(Exit::NoTests);
    }
    let tests =
        tests.into_iter().map(|(launch, target)| Test::new(launch, target, options)).collect::<Result<Vec<_>>>()?;
    let gpus = if tests.iter().any(|test| test.needs_gpu) { Gpus::find(&options.tests) } else { Gpus::default() };
    let runner = Runner { engine, options, gpus };
    let runs = tests.iter().flat_map(|test| test.runs(outputs, options.tests.runs.unwrap_or(1)));
    let is_exclusive =
        |run: &Run| run.test.target.texts("tags").any(|tag| tag == "exclusive" || tag == "exclusive-if-local");
    let (alone, together): (Vec<_>, Vec<_>) = runs.partition(is_exclusive);
    for (runs, threads) in [(together, options.tests.jobs.unwrap_or(jobs)), (alone, 1)] {
        let errors = run_graph(&vec![Vec::new(); runs.len()], threads, |index| runner.finish(&runs[index]));
        if let Some((_, error)) = errors.into_iter().next() {
            return if session::stopped_by().is_some() { Ok(Exit::Interrupted) } else { Err(error) };
        }
    }
    let failed =
        tests.iter().filter(|test| test.reports.lock().unwrap().iter().any(|(_, it)| !it.verdict.passed())).count();
    let skipped = if skipped > 0 { format!(", {skipped} skipped") } else { String::new() };
    eprintln!("Tests: {} passed, {failed} failed{skipped}", tests.len() - failed);
    Ok(if failed == 0 { Exit::Success } else { Exit::TestsFailed })
}

impl Test {
    fn new(mut launch: Launch, target: Arc<Target>, options: &Options) -> Result<Self> {
        let (size, timeout) = target.size_and_timeout()?;
        let seconds = options.tests.timeout_seconds(timeout);
        let is_inherited = |name: &str| {
            INHERITED.split(' ').any(|it| name == it || (it.ends_with('_') && name.starts_with(it)))
                || target.texts("env_inherit").any(|it| it == name)
        };
        let own =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let mut environment: BTreeMap<_, _> = own.filter(|(name, _)| is_inherited(name)).collect();
        let fixed = [("TZ", "UTC"), ("BAZEL_TEST", "1"), ("TEST_SIZE", size), ("TEST_TIMEOUT", &seconds.to_string())];
        let filter = options.tests.filter.as_deref().map(|filter| ("TESTBRIDGE_TEST_ONLY", filter));
        environment.extend(fixed.into_iter().chain(filter).map(|(name, value)| (name.to_owned(), value.to_owned())));
        environment.extend(options.configuration.action_environment.clone());
        environment.extend(options.tests.environment.clone());
        environment.append(&mut launch.environment);
        launch.environment = environment;
        launch.args.extend(options.tests.args.iter().cloned());
        let needs_gpu =
            launch.uses_cuda || target.texts("tags").any(|tag| tag == "gpu" || tag.starts_with("requires-gpu"));
        Ok(Self { launch, target, timeout: Duration::from_secs(seconds), needs_gpu, reports: Mutex::default() })
    }

    fn runs(&self, outputs: &OutputTree, repeats: usize) -> Vec<Run<'_>> {
        const MAX_SHARDS: i64 = 50;
        let shards = if let Value::Int(count) = self.target.get("shard_count") {
            (*count).clamp(1, MAX_SHARDS) as usize
        } else {
            1
        };
        let label = &self.target.label;
        let run = |shard: usize, repeat: usize| {
            let (mut parts, mut variables) = (Vec::new(), Vec::new());
            if shards > 1 {
                parts.push(format!("shard_{}_of_{shards}", shard + 1));
                variables.extend([("TEST_SHARD_INDEX", shard), ("TEST_TOTAL_SHARDS", shards)]);
                variables.extend([("GTEST_SHARD_INDEX", shard), ("GTEST_TOTAL_SHARDS", shards)]);
            }
            if repeats > 1 {
                parts.push(format!("run_{repeat}_of_{repeats}"));
                variables.extend([("TEST_RUN_NUMBER", repeat), ("TEST_RANDOM_SEED", repeat)]);
            }
            let directory = outputs.test_logs().join(label.package.directory()).join(&label.name).join(parts.join("_"));
            let variables = variables.into_iter().map(|(name, value)| (name.to_owned(), value.to_string())).collect();
            Run { test: self, directory, variables, siblings: shards * repeats }
        };
        (0..shards).flat_map(|shard| (1..=repeats).map(move |repeat| run(shard, repeat))).collect()
    }
}

impl Runner<'_> {
    /// Gets a run's result, and reports on its test if it is the last.
    fn finish(&self, run: &Run) -> Result<()> {
        let report = self.result(run)?;
        let mut reports = run.test.reports.lock().unwrap();
        reports.push((run.directory.join(LOG), report));
        if reports.len() < run.siblings {
            return Ok(());
        }
        reports.sort_by(|one, other| one.0.cmp(&other.0));
        let verdict = reports.iter().map(|(_, it)| &it.verdict).max().unwrap_or(&Verdict::Passed);
        let longest = reports.iter().map(|(_, it)| it.seconds).fold(0.0, f64::max);
        let mut text = match verdict {
            Verdict::Cached => format!("{} {verdict}\n", run.test.target.label),
            _ => format!("{} {verdict} in {longest:.1} s\n", run.test.target.label),
        };
        for (log, Report { verdict, .. }) in reports.iter() {
            let output = self.options.tests.output;
            if output == TestOutput::All || (output == TestOutput::Errors && !verdict.passed()) {
                text += &attempt::end_of(log)?;
            }
            if !verdict.passed() {
                text += &format!("  {}\n", log.display());
            }
        }
        if !verdict.passed() && run.test.needs_gpu && self.gpus.is_empty() {
            text += "note: this test uses CUDA, and no GPU was found on this machine\n";
        }
        let mut failures = reports.iter().filter(|(_, report)| !report.verdict.passed());
        if failures.any(|(log, _)| attempt::end_of(log).is_ok_and(|log| PTX_REFUSALS.iter().any(|it| log.contains(it))))
        {
            text += "note: the driver is older than the toolkit, so it runs machine code but no PTX: name this GPU's \
                architecture, as `--archs=native` does\n";
        }
        eprint!("{text}");
        Ok(())
    }

    fn result(&self, run: &Run) -> Result<Report> {
        let (Test { launch, target, .. }, options) = (run.test, &self.options.tests);
        let mark = run.directory.join(FAILED_MARK);
        let is_cached = !options.ignores_cached_passes
            && options.runs.is_none_or(|runs| runs == 1)
            && !UNCACHED_TAGS.iter().any(|tag| target.has_tag(tag));
        let key =
            Key::new("test").about("its command").text(&launch.program).list(&launch.args).list(&options.run_under);
        let variables = launch.environment.iter().chain(&run.variables).flat_map(|(name, value)| [name, value]);
        let key = key.about("its environment").list(variables).about("its list of runfiles").list(&launch.runfiles);
        let key = key.about("a GPU or its driver").text(if run.test.needs_gpu { &self.gpus.description } else { "" });
        let key = key.about("its last uncached result").text(std::fs::read_to_string(&mark).unwrap_or_default());
        let mut fresh = None;
        let mut compute = |observer: Option<&mut Observer>| {
            let (report, outcome) = self.run_anew(run, observer)?;
            fresh = Some(report);
            Ok(outcome)
        };
        let outcome = match is_cached {
            true => self.engine.cached(&key, "test", &target.label.to_string(), |observer| compute(Some(observer)))?,
            false => compute(None)?,
        };
        let Some(report) = fresh else {
            let _ = std::fs::remove_dir_all(run.directory.join(UNDECLARED));
            outcome.outputs.iter().try_for_each(|(name, file)| self.engine.publish(file, &run.directory.join(name)))?;
            return Ok(Report { verdict: Verdict::Cached, seconds: 0.0 });
        };
        if !report.verdict.passed() && !is_cached {
            fs_err::write(mark, format!("{:?}", std::time::SystemTime::now()))?;
        }
        Ok(report)
    }

    fn run_anew(&self, run: &Run, mut observer: Option<&mut Observer>) -> Result<(Report, Outcome)> {
        let (Test { launch, target, .. }, options) = (run.test, &self.options.tests);
        if let Some(observer) = &mut observer {
            let wrapper = options.run_under.first().and_then(|name| which::which(name).ok());
            launch.runfiles.iter().chain(&wrapper).for_each(|file| observer.file(file));
            let programs: Vec<_> = launch
                .runfiles
                .iter()
                .filter(|file| which::which(format!("./{}", file.display())).is_ok())
                .cloned()
                .collect();
            observe_libraries(&programs, &launch.environment, observer);
        }
        let attempts = options.attempts.unwrap_or(if target.is_set("flaky") { FLAKY_ATTEMPTS } else { 1 });
        let gpu = run.test.needs_gpu.then(|| self.gpus.take()).flatten();
        let work = || attempt::until_passed(run, attempts, &options.run_under, gpu.as_ref().map(|it| &*it.visible));
        let report = self.engine.work("test", &target.label.to_string(), 0, work)?;
        self.engine.check_cancelled()?;
        let is_small = |name| run.directory.join(name).metadata().is_ok_and(|it| it.len() <= MAX_CACHED_BYTES);
        let mut outcome = Outcome::default();
        // Only a clean pass is stored, and only if all that it left can be put back.
        if report.verdict == Verdict::Passed
            && is_small(LOG)
            && is_small(XML)
            && !run.directory.join(UNDECLARED).exists()
        {
            for name in [LOG, XML].into_iter().filter(|_| observer.is_some()) {
                outcome
                    .outputs
                    .insert(name.to_owned(), self.engine.artifact(&fs_err::read(run.directory.join(name))?)?);
            }
        } else {
            outcome.status = Status::Exit(1);
        }
        Ok((report, outcome))
    }
}
