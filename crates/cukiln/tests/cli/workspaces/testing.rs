//! `cukiln test`. Most of these tests are shell scripts, which need no compiler.

use super::project;
use crate::support::{CUKILN, Project, Run};

fn scripts(name: &str, build: &str, scripts: &[(&str, &str)]) -> Project {
    let project = project(name, &format!("=== BUILD\n{build}"));
    scripts.iter().for_each(|(path, body)| project.write(path, format!("#!/bin/bash\nset -e\n{body}\n")));
    project.write(".bazelrc", format!("test --test_env=OUTSIDE={}", project.outside.display()));
    project
}

/// The names of the tests that got a verdict.
fn judged(run: Run) -> String {
    let stderr = run.ok().stderr;
    let mut names: Vec<_> = stderr.lines().filter_map(|line| line.strip_prefix("//:")?.split(' ').next()).collect();
    names.sort();
    names.join(" ")
}

#[test]
fn a_pass_is_reused_until_something_that_it_could_see_changes() {
    let project = project(
        "cached-pass",
        r#"
=== BUILD
cc_binary(name = "libvalue.so", srcs = ["value.cc"], linkshared = True)
cc_test(name = "test", srcs = ["test.cc", "libvalue.so"], data = ["data.txt"], deps = ["@bazel_tools//tools/cpp/runfiles"], env_inherit = ["KEPT"])
=== value.cc
int value() { return 0; }
=== data.txt
ok
=== test.cc
#include <cstdio>
#include "tools/cpp/runfiles/runfiles.h"
int value();
int main() {
  auto runfiles = bazel::tools::cpp::runfiles::Runfiles::CreateForTest(BAZEL_CURRENT_REPOSITORY);
  puts("a <b> & \x01");
  return value() || getenv("DROPPED") || fgetc(fopen(runfiles->Rlocation("_main/data.txt").c_str(), "r")) != 'o';
}"#,
    );
    let with =
        |variable: &str| project.finish(project.command(CUKILN, &["test", "test"]).env(variable, "1")).ok().ran("test");
    assert_eq!([with("DROPPED"), with("OTHER"), with("KEPT"), with("CUDA_LAUNCH_BLOCKING")], [1, 0, 1, 1]);
    project.cukiln("clean").ok();
    assert_eq!(
        project.cukiln("test test --test_output=all").ok().says(&["//:test PASSED (cached)\na <b>"]).steps(),
        [""; 0]
    );
    let xml = project.text("cukiln-out/fastbuild/testlogs/test/test.xml");
    assert!(xml.contains("a &lt;b&gt; &amp; \u{fffd}") && xml.contains("failures=\"0\""), "{xml}");
    for options in ["--nocache_test_results", "--test_arg=1", "--test_filter=x", "--test_env=A=b", "--run_under=env"] {
        assert_eq!(project.cukiln(&format!("test test {options}")).ok().ran("test"), 1, "{options}");
    }
    for (file, good, bad) in [("data.txt", "ok", "no"), ("value.cc", "0", "1")] {
        project.edit(file, good, bad);
        assert_eq!(
            [0, 1].map(|_| project.cukiln("test test").fails(3, &["FAILED", "testlogs/test/test.log"]).ran("test")),
            [1, 1]
        );
        assert!(project.text("cukiln-out/fastbuild/testlogs/test/test.xml").contains("<failure"));
        project.edit(file, bad, good);
    }
}

#[test]
fn suites_tags_and_sizes_choose_the_tests() {
    let build = "[sh_test(name = name, srcs = ['pass.sh'], tags = tags, size = size) for name, tags, size in \
        [('a', ['fast'], 'small'), ('b', ['fast', 'odd'], 'large'), ('c', [], 'small'), ('d', ['manual'], 'small')]]\n\
        test_suite(name = 'quick', tags = ['fast', '-large', 'manual'])\n\
        test_suite(name = 'listed', tests = [':quick', ':d'], tags = ['manual'])\n\
        genrule(name = 'broken', outs = ['never'], cmd = 'false', tags = ['broken'])";
    let project = scripts("filters", build, &[("pass.sh", "")]);
    let cases = [
        ("//... --build_tests_only", "a b c"),
        ("//... --build_tag_filters=-broken --test_tag_filters=fast,-odd", "a"),
        ("//... --test_size_filters=small -- -//:broken", "a c"),
        ("listed", "a d"),
        ("--build_tests_only -- //... -//:quick", "b c"),
    ];
    for (args, expected) in cases {
        assert_eq!(judged(project.cukiln(&format!("test {args}"))), expected, "{args}");
    }
    project.cukiln("test //...").fails(1, &["`//:broken`"]);
}

#[test]
fn shards_repeats_flaky_tests_and_timeouts() {
    let build = "sh_test(name = 'sharded', srcs = ['sharded.sh'], shard_count = 2, args = [\"'one word'\"], env = {'A': '$(COMPILATION_MODE)'})\n\
        sh_test(name = 'flaky', srcs = ['flaky.sh'], flaky = True)\nsh_test(name = 'slow', srcs = ['slow.sh'])";
    let project = scripts(
        "verdicts",
        build,
        &[
            (
                "sharded.sh",
                "echo $TEST_SHARD_INDEX/$TEST_TOTAL_SHARDS $# $A; echo own > $XML_OUTPUT_FILE; test ! -e $OUTSIDE/spoil",
            ),
            (
                "flaky.sh",
                "test -e $OUTSIDE/tried || { touch $OUTSIDE/tried; exit 1; }; touch $TEST_UNDECLARED_OUTPUTS_DIR/kept",
            ),
            ("slow.sh", "sleep 100 & echo $! > $OUTSIDE/child; wait"),
        ],
    );
    let run = project
        .cukiln("test //... --test_timeout=1")
        .fails(3, &["//:sharded PASSED", "//:flaky FLAKY", "//:slow TIMEOUT"]);
    run.says(&["Tests: 2 passed, 1 failed"]);
    let logs = "cukiln-out/fastbuild/testlogs";
    assert_eq!(project.sh(&format!("cat {logs}/sharded/shard_2_of_2/test.*")), "1/2 1 fastbuild\nown");
    project.sh(&format!("test -e {logs}/flaky/test.outputs/kept -a -e {logs}/flaky/test_attempts/attempt_1.log"));
    project.sh("! grep -qs 'State:.[RS]' /proc/$(cat ../child)/status");
    assert_eq!(project.cukiln("test sharded --runs_per_test=3").ok().ran("test"), 6);
    // A failure that bypassed the cache is not hidden by the pass before it.
    project.cukiln("test sharded").ok();
    project.write("../spoil", "");
    project.cukiln("test sharded --nocache_test_results").fails(3, &[]);
    project.cukiln("test sharded").fails(3, &[]);
}

#[test]
fn tests_are_spread_over_gpus_and_a_failure_with_none_says_so() {
    let build = "[sh_test(name = 't%d' % it, srcs = ['t.sh'], tags = ['gpu']) for it in range(4)]\n\
        sh_test(name = 'alone', srcs = ['alone.sh'], tags = ['exclusive'])";
    let hold = "first=${CUDA_VISIBLE_DEVICES%%,*}; test -n \"$first\"; mkdir $OUTSIDE/busy$first; echo $CUDA_VISIBLE_DEVICES >> $OUTSIDE/seen\n\
        until (( $(wc -l < $OUTSIDE/seen) >= 2 )); do sleep 0.01; done; sleep 0.1; rmdir $OUTSIDE/busy$first";
    let mut project = scripts("gpus", build, &[("t.sh", hold), ("alone.sh", "! ls $OUTSIDE/busy*")]);
    project.env.insert("PATH", format!("{}/bin:{}", project.outside.display(), std::env::var("PATH").unwrap()).into());
    let test = |devices: Option<&str>| {
        let mut command = project.command(CUKILN, &["test", "//...", "-j5", "--tests_per_gpu=1", "--test_timeout=20"]);
        project.finish(command.env_remove("CUDA_VISIBLE_DEVICES").envs(devices.map(|it| ("CUDA_VISIBLE_DEVICES", it))))
    };
    project.write_script("../bin/nvidia-smi", "exit 9");
    test(None).fails(3, &["no GPU was found on this machine", "Tests: 1 passed, 4 failed"]);
    project.write_script("../bin/nvidia-smi", "for gpu in 0 1 2; do echo 'Model, 580'; done");
    test(Some("2,1")).ok();
    assert_eq!(project.sh("sort -u ../seen"), "1,2\n2,1");
    assert_eq!(test(Some("2,1")).ok().ran("test"), 0);
    project.write_script("../bin/nvidia-smi", "for gpu in 0 1 2; do echo 'Model, 590'; done");
    assert_eq!(test(Some("2,1")).ok().ran("test"), 4);
}

#[test]
fn ptx_that_is_too_new_for_the_driver_is_explained() {
    let refusal = "echo 'the provided PTX was compiled with an unsupported toolchain.'; exit 1";
    let project = scripts("old-driver", "sh_test(name = 't', srcs = ['t.sh'], tags = ['gpu'])", &[("t.sh", refusal)]);
    project.cukiln("test t").fails(3, &["older than the toolkit", "--archs=native"]);
}
