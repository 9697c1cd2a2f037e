//! Limits, cycles, awkward paths, and commands that meet in one workspace.

use std::process::Stdio;

use super::project;
use crate::support::CUKILN;

#[test]
fn input_past_a_limit_is_refused_with_the_limit() {
    let macros = "=== m.bzl\ndef double(x):\n    for _ in range(60):\n        x = x + x\n";
    let project = project("limits", macros);
    let cases = [
        ("x = [0] * 2000000000".to_owned(), "`BUILD` needs more than the limit of 1 GiB"),
        ("x = list(range(2000000000))".to_owned(), "limit of 1 GiB"),
        ("load(':m.bzl', 'double')\ndouble('text')".to_owned(), "limit of 1 GiB"),
        (format!("x = {}", "(".repeat(1_000_000)), "1000 nested brackets"),
        (format!("x = 1{}", " + 1".repeat(1_000_000)), "10000 chained operators"),
        (format!("x = {}1", "not ".repeat(1_000_000)), "10000 chained operators"),
        ("#".repeat(33 << 20), "larger than the limit of 32 MiB"),
        ("x = []\nx.append(x)\nfilegroup(name = 'x', srcs = x)".to_owned(), "nested too deeply"),
    ];
    for (build, phrase) in cases {
        project.write("BUILD", build);
        project.cukiln("build //...").fails(1, &[phrase]);
    }
    project.write(
        "BUILD",
        format!(
            "x = {}1{}{}\ny = [{}]",
            "[".repeat(990),
            "]".repeat(990),
            " + []".repeat(4000),
            "'a.b', ".repeat(50_000)
        ),
    );
    project.cukiln("build //...").ok();
    project.write(
        ".bazelrc",
        (0..40).map(|it| format!("build:c{it} --config=c{0} --config=c{0}\n", it + 1)).collect::<String>()
            + "build:c40 -k",
    );
    project.cukiln("build //... --config=c0").fails(2, &["limit of 1000"]);
}

#[test]
fn every_cycle_is_shown_as_a_path() {
    let project = project("cycles", "");
    let cases = [
        ("genrule(name = 'x', srcs = ['out'], outs = ['out'], cmd = 'true')", "//:x -> //:out -> //:x"),
        ("test_suite(name = 'x', tests = ['y'])\ntest_suite(name = 'y', tests = ['x'])", "//:x -> //:y -> //:x"),
        (
            "alias(name = 'a', actual = 'b')\nalias(name = 'b', actual = 'a')\nfilegroup(name = 'x', srcs = select({'a': []}))",
            "//:a -> //:b -> //:a",
        ),
        ("alias(name = 'x', actual = select({'x': 'BUILD'}))", "//:x -> //:x"),
        ("alias(name = 'x', actual = '@a')", "a -> b -> a"),
    ];
    project.write("WORKSPACE", "[new_local_repository(name = a, path = '.', build_file = '@%s//:BUILD' % b) for a, b in [('a', 'b'), ('b', 'a')]]");
    for (build, path) in cases {
        project.write("BUILD", build);
        project.cukiln("build :x").fails(1, &[path]);
    }
    project.write("BUILD", "filegroup(name = 'x', srcs = glob(['**/*.txt']))");
    project.sh("mkdir a b && touch a/one.txt && ln -s .. a/up && ln -s ../b a/across && ln -s ../a b/back");
    project.cukiln("build //...").ok().says(&["a/one.txt"]);
}

#[test]
fn awkward_paths_and_links_build_and_test() {
    const AWKWARD: &str = "a b'c\"d$e,f é";
    let mut project = project(&format!("paths {AWKWARD}"), "");
    let package = "p q,t é";
    project.add(&format!(
        r#"
=== WORKSPACE
new_local_repository(name = "lib", path = "../the lib", build_file_content = "cc_library(name = 'lib', hdrs = ['i/l.h'], includes = ['i'])")
=== ../the lib/i/l.h
#define FROM_LIB 1
=== {package}/BUILD
load("@rules_cuda//cuda:defs.bzl", "cuda_library")
genrule(name = "make", srcs = ["in put"], outs = ["made é.h"], cmd = "cp $(location in put) $(location made é.h)")
cuda_library(name = "gpu é", srcs = ["k é'.cu"], hdrs = ["made é.h"], includes = ["."], rdc = True, deps = ["@lib"])
cc_binary(name = "libs.so", deps = [":gpu é"], srcs = ["s.cc"], linkshared = True)
cc_test(name = "t é", srcs = ["t.cc", "libs.so"], data = ["in put"], args = ["$(location in put)"])
=== {package}/in put
#define MADE 2
=== {package}/k é'.cu
#include <l.h>
#include <made é.h>
__device__ int state;
int sum() {{ return FROM_LIB + MADE; }}
=== {package}/s.cc
int sum();
int exported() {{ return sum(); }}
=== {package}/t.cc
#include <cstdio>
int exported();
int main(int, char** argv) {{ return exported() != 3 || !fopen(argv[1], "r"); }}"#
    ));
    project.sh("ln -s project ../link");
    project.root = project.outside.join("link");
    project.finish(project.command(CUKILN, &["test", "//..."]).env("PWD", &project.root)).ok().says(&["PASSED"]);
    project.root = project.outside.join("project");
    assert_eq!(
        project.finish(project.command(CUKILN, &["test", ":all"]).current_dir(project.root.join(package))).ok().steps(),
        [""; 0]
    );
    project.cukiln("test //... --@rules_cuda//cuda:copts=--time=/dev/null").ok().says(&["run whole"]);
    project.edit(&format!("{package}/in put"), "2", "3");
    project.cukiln("test //...").fails(3, &["FAILED"]);
    project.sh(&format!("mv '{package}' 'p$q'"));
    project.cukiln("test //...").fails(1, &["nvcc cannot read the $ in `p$q/k"]);
}

#[test]
fn clean_follows_no_link_and_spares_what_the_user_made() {
    let project = project(
        "clean",
        "=== BUILD\nsh_test(name = 't', srcs = ['t.sh'], data = ['data'])\n=== t.sh\n#!/bin/sh\ncat data/kept\n=== data/kept",
    );
    project.sh("mkdir ../disk ../mine && ln -s ../disk cukiln-out && ln -s ../mine cukiln-bin");
    project.cukiln("test t").ok();
    project.cukiln("clean").ok();
    project.sh("test -e data/kept -a -L cukiln-out -a -L cukiln-bin -a -z \"$(ls -A ../disk)\"");
    project.add("=== ../disk/CACHEDIR.TAG\nSignature: 8a477f597d28d172789f06886806bc55\n# Made by another tool.");
    project.cukiln("clean").fails(1, &["did not make"]);
}

#[test]
fn builds_and_cleans_in_one_workspace_never_overlap() {
    let project = project("turns", "");
    let busy = project.outside.join("busy");
    let command = format!("mkdir {0}; sleep 0.05; rmdir {0}; echo $(N) > $@", busy.display());
    project.write("BUILD", format!("genrule(name = 'x', outs = ['out'], cmd = {command:?}, tags = ['no-cache'])"));
    let start = |index: usize| {
        let define = format!("--define=N={index}");
        let args = if index % 3 == 1 { &["clean"][..] } else { &["build", "x", &define] };
        project.command(CUKILN, args).stderr(Stdio::piped()).spawn().unwrap()
    };
    for output in Vec::from_iter((0..12).map(start)).into_iter().map(|child| child.wait_with_output().unwrap()) {
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
