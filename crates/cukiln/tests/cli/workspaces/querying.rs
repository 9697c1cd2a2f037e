//! `cukiln query`, and completion.

use super::project;
use crate::support::CUKILN;

const FILES: &str = r#"
=== lib/BUILD
load("@rules_cuda//cuda:defs.bzl", "cuda_library")
package(default_visibility = ["//visibility:public"])
genrule(name = "make", outs = ["made.h"], cmd = "")
cuda_library(name = "base", srcs = ["base.cu"], hdrs = ["made.h"], rdc = True)
cuda_library(name = "whole", srcs = ["whole.cu"], tags = ["manual"])
cc_library(name = "middle", implementation_deps = select({"@platforms//os:linux": [":base"], "//conditions:default": ["@absent"]}))
=== app/BUILD
cc_binary(name = "linked", deps = ["//lib:middle"])
cc_test(name = 'pl"ain', deps = ["//lib:whole"])
test_suite(name = "suite")"#;

#[test]
fn queries_have_bazels_meanings_and_need_no_toolkit() {
    let mut project = project("query", FILES);
    project.env.insert("CUDA_PATH", "/nowhere".into());
    let cases = [
        ("deps(//app:linked)", "//app:linked //lib:base //lib:base.cu //lib:made.h //lib:make //lib:middle"),
        ("deps(app:linked, 1)", "//app:linked //lib:middle"),
        ("rdeps(//..., //lib:make)", "//app:linked //lib:base //lib:made.h //lib:make //lib:middle"),
        ("rdeps(//app/..., //lib:base, 1)", "//lib:base //lib:middle"),
        ("somepath(//app/..., //lib:make)", "//app:linked //lib:middle //lib:base //lib:made.h //lib:make"),
        ("somepath(//lib:base, //app:all)", ""),
        ("allpaths(//app:suite, //lib:all)", "//app:pl\"ain //app:suite //lib:whole"),
        ("kind('cuda_.* rule', //...)", "//lib:base //lib:whole"),
        ("kind(file, //lib:*) - filter(whole, //lib:*)", "//lib:base.cu //lib:made.h"),
        ("(attr(rdc, 1, //...) + attr(tags, manual, //...)) intersect set(//lib:whole //app:linked)", "//lib:whole"),
        ("labels(deps, tests(//app:suite))", "//lib:whole"),
    ];
    for (query, expected) in cases {
        assert_eq!(project.query(query).ok().stdout.lines().collect::<Vec<_>>().join(" "), expected, "{query}");
    }
    assert_eq!(project.cukiln("query //... --output=package").ok().stdout, "app\nlib\n");
    assert_eq!(
        project.cukiln("query app:linked --output location").ok().stdout,
        "app/BUILD:1: cc_binary rule //app:linked\n"
    );
    project.query("deps(//app:linked").fails(2, &["expected `)`, found the end"]);
    project.query("//app:linkd").fails(7, &["did you mean `linked`"]);
    project.edit("lib/BUILD", "os:linux", "os:macos");
    assert_eq!(
        project.cukiln("query -k deps(app:linked)").fails(7, &["`@absent`"]).stdout,
        "//app:linked\n//lib:middle\n"
    );
}

#[test]
fn the_picture_marks_device_links() {
    let picture = project("picture", FILES).cukiln("query kind(rule,deps(//app:all)) --output=graph").ok().stdout;
    let lines = [
        r#""//app:linked" [label="//app:linked\ncc_binary\ndevice link", peripheries=2"#,
        r#""//app:pl\"ain" [label="//app:pl\"ain\ncc_test", shape=box]"#,
        r#"\ncuda_library\nrelocatable device code""#,
        r#""//lib:middle" -> "//lib:base" [style=dashed];"#,
        r#""//app:linked" -> "//lib:middle";"#,
    ];
    assert!(lines.iter().all(|line| picture.contains(line)), "{picture}");
}

#[test]
fn bash_completes_commands_options_and_targets() {
    let project = project("completion", FILES);
    let cases = [
        ("qu", "qu", "query"),
        ("toolkit in", "in", "install"),
        ("test --test_f", "--test_f", "--test_filter="),
        ("build //l", "//l", "//lib/ //lib:"),
        ("build -k //lib:m", "m", "make middle"),
    ];
    for (line, word, expected) in cases {
        let script = format!(
            "source <({CUKILN} completions bash); COMP_LINE='cukiln {line}'; COMP_POINT=${{#COMP_LINE}}\n\
             _cukiln {CUKILN} '{word}' || true; echo \"${{COMPREPLY[@]}}\""
        );
        assert_eq!(project.sh(&script), expected);
    }
}
