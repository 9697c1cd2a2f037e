//! Whatever happens to a build, its store or its outputs, the next build is right with no clean-up.

use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::Duration;

use proptest::prelude::RngExt;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::support::{CUKILN, Project, seeded, seeds};

const BUILD: &str = r#"load("@rules_cuda//cuda:defs.bzl", "cuda_library")
cuda_library(name = "kernel", srcs = ["k.cu"], rdc = True, copts = ["-std=c++14"])
cc_binary(name = "program", srcs = ["main.cc"], deps = [":kernel"])
"#;
const OUTPUTS: [&str; 2] = ["cukiln-bin/program", "cukiln-bin/libkernel.a"];

/// A project that has been built, with its outputs.
fn built(name: &str) -> (Project, [Vec<u8>; 2]) {
    let kernel = "__global__ void k(int* p) { *p = 1; }\nint launch() { k<<<1, 1>>>(0); return 0; }\n";
    let project = Project::with_files(
        name,
        &[("BUILD", BUILD), ("k.cu", kernel), ("main.cc", "int launch();\nint main() { return launch(); }\n")],
    );
    let outputs = build(&project);
    (project, outputs)
}

fn build(project: &Project) -> [Vec<u8>; 2] {
    project.cukiln("build //...").ok();
    OUTPUTS.map(|path| project.read(path))
}

fn shell(project: &Project, script: &str) {
    project.run("bash", &["-c", script, CUKILN]).ok();
}

fn start(project: &Project, args: &str) -> Child {
    let mut command = project.command(CUKILN, &args.split(' ').collect::<Vec<_>>());
    command.process_group(0).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

fn has_live_process(group: u32) -> bool {
    let states = fs_err::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| std::fs::read_to_string(entry.ok()?.path().join("stat")).ok());
    states.into_iter().any(|state| {
        let fields: Vec<_> = state.rsplit(") ").next().unwrap().split(' ').collect();
        !["Z", "X"].contains(&fields[0]) && fields[2] == group.to_string()
    })
}

#[test]
fn a_build_that_is_stopped_at_any_moment_leaves_nothing_wrong() {
    let (project, expected) = built("kills");
    let steps = project.log().lines().count();
    for seed in seeds("CUKILN_TEST_KILLS", 6) {
        let mut random = seeded(seed);
        shell(&project, "rm -r ../cache; : > ../log");
        if random.random_bool(0.5) {
            shell(&project, "rm -r cukiln-out");
        }
        let mut child = start(&project, "build //...");
        let (pid, lines) = (Pid::from_child(&child), random.random_range(1..steps));
        while project.log().lines().count() < lines && child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_micros(300));
        }
        std::thread::sleep(Duration::from_micros(random.random_range(0..3000)));
        // It may have ended already.
        let _ = match seed % 3 {
            0 => kill_process_group(pid, Signal::KILL),
            1 => kill_process(pid, Signal::KILL),
            _ => kill_process(pid, Signal::INT),
        };
        child.wait().unwrap();
        let leaves_a_child = || {
            (0..200).all(|_| {
                has_live_process(child.id()) && {
                    std::thread::sleep(Duration::from_millis(1));
                    true
                }
            })
        };
        assert!(seed % 3 != 2 || !leaves_a_child(), "seed {seed}");
        for (path, expected) in OUTPUTS.iter().zip(&expected) {
            assert!(
                std::fs::read(project.root.join(path)).map_or(true, |bytes| bytes == *expected),
                "seed {seed}: `{path}`"
            );
        }
        assert!(build(&project) == expected, "seed {seed}");
    }
}

#[test]
fn outputs_that_were_changed_or_deleted_come_back_from_the_store() {
    let (project, expected) = built("outputs-changed");
    for change in [
        "rm \"$1\"",
        "echo more >> \"$1\"",
        "cp -p \"$1\" ../old; printf x | dd of=\"$1\" conv=notrunc; touch -r ../old \"$1\"",
        "chmod -x \"$1\"",
    ] {
        shell(
            &project,
            &format!("change() {{ {change}; }}; for file in $(find cukiln-bin/ -type f); do change $file; done"),
        );
        assert_eq!(project.cukiln("build //...").ok().steps(), [""; 0], "{change}");
        assert!(OUTPUTS.map(|path| project.read(path)) == expected, "{change}");
        shell(&project, "test -x cukiln-bin/program");
    }
}

#[test]
fn a_damaged_or_unwritable_store_costs_only_time() {
    let (project, expected) = built("store-damaged");
    let damages = [
        "find ../cache/v1/blobs -type f | xargs -n1 truncate -s -1",
        "for file in $(find ../cache/v1/entries -type f | sort | sed -n '1~2p'); do printf x | dd of=$file conv=notrunc; done",
        "rm -r ../cache/v1/blobs",
        // Permissions do not stop root, so a file stands where each directory should be.
        "cd ../cache/v1; for name in blobs entries scratch; do rm -rf $name; : > $name; done",
    ];
    for damage in damages {
        shell(&project, &format!("rm -r cukiln-out; {damage}"));
        assert!(build(&project) == expected, "{damage}");
    }
}

#[test]
fn a_build_whose_writes_fail_says_so_and_stores_nothing_cut_short() {
    let (project, expected) = built("disk-full");
    for kibibytes in [1, 40, 600] {
        shell(&project, "rm -r ../cache cukiln-out");
        let script = format!("trap '' XFSZ; ulimit -f {kibibytes}; CUKILN_LOG= exec \"$0\" build //...");
        project.run("bash", &["-c", &script, CUKILN]).fails(1, &["error"]);
        assert!(build(&project) == expected, "{kibibytes} KiB");
    }
}

#[test]
fn sixteen_launchers_share_a_store_that_is_being_cleared() {
    let project = Project::with_files("sixteen", &[("k.cu", "__global__ void k(int* p) { *p = VALUE; }\n")]);
    let compile = |index: usize| format!("nvcc -cubin k.cu -DVALUE={} --frandom-seed=1 -o {index}.cubin", index % 2);
    let launchers: Vec<_> = (0..16).map(|index| start(&project, &compile(index))).collect();
    project.cukiln("cache clear").ok();
    launchers.into_iter().for_each(|mut launcher| assert!(launcher.wait().unwrap().success()));
    for value in 0..2 {
        project.run(project.nvcc(), &["-cubin", "k.cu", &format!("-DVALUE={value}")]).ok();
        assert!((value..16).step_by(2).all(|index| project.read(format!("{index}.cubin")) == project.read("k.cubin")));
    }
}

#[test]
fn collecting_garbage_during_a_build_takes_nothing_from_it() {
    let (mut project, expected) = built("collected");
    project.env.insert("CUKILN_CACHE_GB", "0.00001".into());
    shell(&project, "rm -r cukiln-out");
    project.edit("main.cc", "int launch();", "int launch() ;");
    let mut child = start(&project, "build //...");
    while child.try_wait().unwrap().is_none() {
        project.cukiln("cache gc").ok();
    }
    assert!(child.wait().unwrap().success() && OUTPUTS.map(|path| project.read(path)) == expected);
    shell(&project, "test $(find ../cache/v1/{blobs,entries} -type f | xargs cat /dev/null | wc -c) -le 10000");
    shell(&project, "test $(stat -c %a ../cache/v1) = 700");
}
