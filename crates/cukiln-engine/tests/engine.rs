use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cukiln_engine::{
    Engine, Event, Jobs, Key, Listener, Observer, Outcome, Status, Step, Store, in_step_dir, run_graph,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Default)]
struct Counter {
    started: AtomicUsize,
    running: AtomicUsize,
    most_at_once: AtomicUsize,
}

impl Listener for Counter {
    fn hear(&self, event: Event) {
        match event {
            Event::Started { .. } => {
                self.started.fetch_add(1, SeqCst);
                self.most_at_once.fetch_max(self.running.fetch_add(1, SeqCst) + 1, SeqCst);
            }
            Event::Finished { .. } => drop(self.running.fetch_sub(1, SeqCst)),
            _ => {}
        }
    }
}

fn engine(directory: &tempfile::TempDir, jobs: Jobs) -> (Engine, Arc<Counter>) {
    let counter = Arc::<Counter>::default();
    (Engine::new(Store::open(&directory.path().join("store")).unwrap(), jobs, counter.clone()).unwrap(), counter)
}

fn shell(script: &str) -> Step {
    let args = ["-c", script, &in_step_dir("out")].map(str::to_owned).into();
    Step { program: "/bin/sh".into(), args, outputs: vec!["out".into()], ..Step::default() }
}

#[test]
fn equal_steps_run_once_and_failures_are_not_stored() {
    let directory = tempfile::tempdir().unwrap();
    let (engine, counter) = engine(&directory, Jobs::Count(4));
    let run = |_| {
        assert_eq!(engine.run(&shell("echo hello > $0"))?.outputs["out"].read()?, b"hello\n");
        Ok(())
    };
    assert!(run_graph(&vec![vec![]; 8], 8, run).is_empty());
    assert_eq!(counter.started.load(SeqCst), 1);
    assert_eq!([0, 1].map(|_| engine.run(&shell("exit 3")).unwrap().status), [Status::Exit(3); 2]);
    assert_eq!(counter.started.load(SeqCst), 3);
    assert!(engine.run(&shell(": > $0")).unwrap_err().to_string().contains("wrote no `out`"));
}

#[test]
fn no_more_steps_run_than_there_are_jobs_or_tokens() {
    let jobserver = jobserver::Client::new(2).unwrap();
    for jobs in [Jobs::Count(3), Jobs::Jobserver(jobserver.clone())] {
        let directory = tempfile::tempdir().unwrap();
        let (engine, counter) = engine(&directory, jobs);
        // The first three can finish only if they run at once.
        let (together, order) = (std::sync::Barrier::new(3), AtomicUsize::new(0));
        let work = || {
            if order.fetch_add(1, SeqCst) < 3 {
                together.wait();
            }
            Ok(())
        };
        assert!(run_graph(&vec![vec![]; 12], 12, |_| engine.work("work", "", 0, work)).is_empty());
        assert_eq!(counter.most_at_once.load(SeqCst), 3);
    }
    assert_eq!(jobserver.available().unwrap(), 2);
}

#[test]
fn idle_cores_are_borrowed_up_to_the_limit() {
    // No machine that runs these tests has a million threads running.
    for (limit, at_once) in [(1 << 20, 3), (1, 1)] {
        let directory = tempfile::tempdir().unwrap();
        let (engine, counter) = engine(&directory, Jobs::Idle(limit));
        let together = std::sync::Barrier::new(at_once);
        let work = || Ok(together.wait().is_leader());
        assert!(run_graph(&vec![vec![]; 3], 3, |_| engine.work("work", "", 0, work).map(drop)).is_empty());
        assert_eq!(counter.most_at_once.load(SeqCst), at_once);
    }
}

#[test]
fn a_result_is_reused_only_while_what_it_observed_holds() {
    let directory = tempfile::tempdir().unwrap();
    let header = directory.path().join("header");
    let computes = |during: &dyn Fn()| {
        let mut computed = false;
        let compute = |observer: &mut Observer| {
            computed = true;
            during();
            observer.file(&header);
            observer.exists(directory.path(), "deep/shadow");
            Ok(Outcome::default())
        };
        engine(&directory, Jobs::Count(1)).0.cached(&Key::new("test"), "", "", compute).unwrap();
        computed
    };
    let write = |text: &str| fs_err::write(&header, text).unwrap();
    write("one");
    assert!(computes(&|| ()) && !computes(&|| ()));
    let old_time = header.metadata().unwrap().modified().unwrap();
    write("two");
    std::fs::File::open(&header).unwrap().set_modified(old_time).unwrap();
    assert!(computes(&|| ()), "an edit that keeps the size and the time");
    write("three");
    assert!(computes(&|| write("four")) && computes(&|| ()), "an edit during the step");
    fs_err::create_dir(directory.path().join("deep")).unwrap();
    fs_err::write(directory.path().join("deep/shadow"), "").unwrap();
    assert!(computes(&|| ()) && !computes(&|| ()), "a file where there was none");
}

#[test]
fn a_large_file_is_studied_once_for_each_topic_and_each_change() {
    let directory = tempfile::tempdir().unwrap();
    let (header, calls) = (directory.path().join("header"), AtomicUsize::new(0));
    let first_byte = |topic: &str, key: &str| {
        let compute = |observer: &mut Observer| {
            let study = |text: &[u8]| (calls.fetch_add(1, SeqCst), text[0]).1;
            Ok(Outcome { stdout: Vec::from_iter(observer.study(&header, topic, study)), ..Outcome::default() })
        };
        let outcome = engine(&directory, Jobs::Count(1)).0.cached(&Key::new(key), "", "", compute).unwrap();
        (outcome.messages(), calls.swap(0, SeqCst))
    };
    assert_eq!(first_byte("topic", "one"), (String::new(), 0));
    fs_err::write(&header, "a".repeat(100_000)).unwrap();
    assert_eq!(first_byte("topic", "one"), ("a".into(), 1));
    assert_eq!(first_byte("topic", "two"), ("a".into(), 0));
    assert_eq!(first_byte("another topic", "three"), ("a".into(), 1));
    let old_time = header.metadata().unwrap().modified().unwrap();
    fs_err::write(&header, "b".repeat(100_000)).unwrap();
    std::fs::File::open(&header).unwrap().set_modified(old_time).unwrap();
    assert_eq!(first_byte("topic", "two"), ("b".into(), 1), "a result that came from memory is observed too");
}

#[test]
fn collecting_waits_for_a_build_and_removes_only_the_stores_own_files() {
    let directory = tempfile::tempdir().unwrap();
    let (engine, _) = engine(&directory, Jobs::Count(1));
    let outcome = engine.run(&shell("echo hello > $0")).unwrap();
    let stranger = directory.path().join("store/v1/blobs/notes.txt");
    fs_err::write(&stranger, "").unwrap();
    let store = Store::open(&directory.path().join("store")).unwrap();
    let before = store.usage().unwrap();
    let finish_the_build = || {
        assert_eq!(outcome.outputs["out"].read().unwrap(), b"hello\n");
        drop(engine);
    };
    assert_eq!(store.collect(0, finish_the_build).unwrap(), before);
    assert!(before.files > 0 && store.usage().unwrap().files == 0 && stranger.exists());
}

#[test]
fn the_store_is_within_its_limit_after_each_build() {
    let directory = tempfile::tempdir().unwrap();
    for round in 0..12 {
        // Ages are told apart only by the file system's clock.
        std::thread::sleep(Duration::from_millis(20));
        let (engine, counter) = engine(&directory, Jobs::Count(1));
        engine.store().keep_within(50_000);
        engine.run(&shell(&format!("printf %10000s {round} > $0"))).unwrap();
        engine.store().release();
        assert!(engine.store().usage().unwrap().bytes <= 50_000);
        engine.run(&shell(&format!("printf %10000s {round} > $0"))).unwrap();
        assert_eq!(counter.started.load(SeqCst), 1, "the newest result stays");
    }
}

#[test]
fn a_killed_step_runs_once_more_and_its_cost_is_learned() {
    let directory = tempfile::tempdir().unwrap();
    let (engine, counter) = engine(&directory, Jobs::Count(2));
    let mark = directory.path().join("mark").display().to_string();
    assert!(
        engine.run(&shell(&format!("[ -e {mark} ] || {{ : > {mark}; kill -9 $$; }}; echo > $0"))).unwrap().succeeded()
    );
    assert!(engine.last_cost("", "").unwrap().peak_bytes > 0);
    assert_eq!(engine.run(&shell("kill -9 $$")).unwrap().status, Status::Signal(9));
    assert_eq!(counter.started.load(SeqCst), 4);
}

#[test]
fn a_failed_task_skips_only_its_dependents() {
    let ran = Mutex::new(Vec::new());
    let failures = run_graph(&[vec![3], vec![], vec![1], vec![]], 1, |task| {
        ran.lock().unwrap().push(task);
        anyhow::ensure!(task != 1);
        Ok(())
    });
    assert_eq!((ran.into_inner().unwrap(), failures.len()), (vec![1, 3, 0], 1));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn keys_are_equal_only_for_equal_parts(words in prop::collection::vec("a{0,2}", 0..4), other in prop::collection::vec("a{0,2}", 0..4), cuts in (0..4usize, 0..4usize)) {
        let parts = |words: &[String], cut: usize| {
            let (first, second) = words.split_at(cut.min(words.len()));
            (first.to_vec(), second.to_vec())
        };
        let key = |(first, second): &(Vec<String>, Vec<String>)| Key::new("test").list(first).list(second).finish();
        let (one, other) = (parts(&words, cuts.0), parts(&other, cuts.1));
        prop_assert_eq!(key(&one) == key(&other), one == other);
    }
}
