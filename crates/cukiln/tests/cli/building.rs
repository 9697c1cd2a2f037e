//! Builds from BUILD files.

use crate::support::{CUKILN, Project};

const LOAD: &str = "load('@rules_cuda//cuda:defs.bzl', 'cuda_binary', 'cuda_cubin', 'cuda_fatbin', 'cuda_library', 'cuda_ltoir', 'cuda_ptx')\n";
const PROGRAM: &str = "__global__ void k(int* p) { *p = 1; }\nint main() { return 0; }\n";

fn project(name: &str, build: &str, files: &[(&str, &str)]) -> Project {
    let project = Project::with_files(name, files);
    project.write("BUILD", [LOAD, build].concat());
    project
}

#[test]
fn the_examples_build_and_a_second_build_starts_no_process() {
    let project = Project::copy_of("examples", "examples", "examples");
    let run = project.cukiln("build //examples/... --verify").ok().says(&["nvcc's default architecture, sm_"]);
    assert!(!run.stderr.contains("warning") && run.ran("verify") == run.ran("cicc"), "{run:#?}");
    assert_eq!(project.cukiln("build //examples/...").ok().steps(), [""; 0]);
    crate::unchanged::assert_journal_is_complete(&project, "build //examples/...");
    project.cukiln("clean").ok();
    assert!(!project.root.join("cukiln-out").exists());
    assert_eq!(project.cukiln("build //examples/...").ok().steps(), [""; 0]);
    assert!(project.read("cukiln-bin/examples/saxpy/saxpy").starts_with(b"\x7fELF"));

    project.edit("examples/nbody/simulation.cu", "block = 128", "block = 64");
    let run = project.cukiln("build //examples/...").ok();
    assert_eq!(["ptxas", "nvlink", "host compile", "link"].map(|kind| run.ran(kind)), [0, 0, 1, 1]);
}

#[test]
fn checkouts_get_equal_bytes_on_the_fast_path_and_share_a_cache() {
    let build = "cuda_binary(name = 'app', srcs = ['app.cu'], copts = ['-lineinfo'], rdc = True)";
    let [one, other] = ["checkout", "another checkout é"].map(|name| project(name, build, &[("app.cu", PROGRAM)]));
    // Line information records the source's time, and the two may have been written in different seconds.
    other.run("touch", &["-r", one.root.join("app.cu").to_str().unwrap(), "app.cu"]).ok();
    assert!(!one.cukiln("build app").ok().noted("not sliced"));
    other.cukiln("build app").ok();
    assert!(one.read("cukiln-bin/app") == other.read("cukiln-bin/app"));
    other.cukiln("clean").ok();
    assert_eq!(other.with_cache_of(&one).cukiln("build app").ok().steps(), [""; 0]);
}

#[test]
fn an_error_or_a_warning_is_shown_once_with_the_users_path_and_line() {
    let source = "__global__ void k(int* p) {\n  int unused;\n  *p = missing;\n}\n";
    let project = project("error", "cuda_library(name = 'lib', srcs = ['dir/bad.cu'])", &[("dir/bad.cu", source)]);
    let run = project.cukiln("build lib --archs=80;86;90").fails(1, &["`//:lib`", "--> BUILD:2"]);
    assert_eq!(run.stderr.matches("dir/bad.cu(3): error: identifier \"missing\" is undefined").count(), 1);
    project.edit("dir/bad.cu", "missing", "1");
    assert_eq!(project.cukiln("build lib --archs=80;86;90").ok().stderr.matches("dir/bad.cu(2): warning").count(), 1);
    project.edit("dir/bad.cu", "= 1", "= missing");
    project.cukiln("build lib").fails(1, &[]);
    assert!(!project.root.join("cukiln-bin/_objs/lib/bad.o").exists());
}

#[test]
fn keep_going_builds_what_does_not_depend_on_a_failure() {
    let build = "cc_binary(name = 'bad', srcs = ['bad.c'])\ncc_binary(name = 'good', srcs = ['good.c'])\ncc_binary(name = 'lost', srcs = ['lost.c'])";
    let project = project("keep-going", build, &[("bad.c", "error"), ("good.c", "int main(void) { return 0; }")]);
    project.cukiln("build -k //...").fails(1, &["compiling `bad.c`", "`//:lost.c`"]);
    assert!(project.root.join("cukiln-bin/good").exists());
}

#[test]
fn defines_stay_text_and_reach_whom_they_should() {
    let build = r#"
cuda_library(name = 'lib', defines = ['TEXT="a, $$HOME `id` \\\\ \\"b\\""'], host_defines = ['BOTH'], local_defines = ['LOCAL'])
cuda_binary(name = 'cuda', srcs = ['print.cu'], deps = [':lib'])
cc_binary(name = 'cc', srcs = ['print.cc'], deps = [':lib'], local_defines = ['TEXT=\'"own"\''])"#;
    let source =
        "#include <cstdio>\n#if defined(LOCAL) || !defined(BOTH)\n#error\n#endif\nint main() { puts(TEXT); }\n";
    let project = project("defines", build, &[("print.cu", source), ("print.cc", source)]);
    let run = project.cukiln("run cuda").ok();
    assert_eq!((run.stdout.as_str(), run.noted("run whole")), ("a, $HOME `id` \\ \"b\"\n", false));
    assert_eq!(project.cukiln("run cc").ok().stdout, "own\n");
}

#[test]
fn headers_get_the_names_that_their_library_gives_them() {
    let build = "cuda_library(name = 'lib', hdrs = ['include/a.h'], textual_hdrs = ['b.inc'], strip_include_prefix = 'include', include_prefix = 'acme')\n\
        cc_library(name = 'system', hdrs = ['third/c.h'], includes = ['third'])\n\
        cc_test(name = 'test', srcs = ['test.cc'], deps = [':lib', ':system'], data = ['in put.txt'], args = ['$(location in put.txt)'], env = {'WHO': 'me'})";
    let source = "#include <acme/a.h>\n#include <c.h>\n#include <cstdio>\n#include <cstdlib>\n#include <cuda_runtime.h>\n#include \"b.inc\"\n\
        int main(int, char** argv) { return !(fopen(argv[1], \"r\") && getenv(\"WHO\") && A + B + C == 6); }\n";
    let files = [
        ("include/a.h", "#define A 1"),
        ("b.inc", "#define B 2"),
        ("third/c.h", "#define C 3"),
        ("in put.txt", ""),
        ("test.cc", source),
    ];
    let project = project("prefixes", build, &files);
    project.cukiln("test //...").ok().says(&["//:test PASSED"]);
    project.write("include/a.h", "#define A 2");
    project.cukiln("test //...").fails(3, &["//:test FAILED"]);
    project.cukiln("test lib").fails(4, &["no tests"]);
}

#[test]
fn a_header_must_be_declared_even_when_the_compile_is_reused() {
    let build = "cc_library(name = 'base', hdrs = ['base.h'], srcs = ['secret.h'])\n\
        cc_library(name = 'middle', hdrs = ['middle.h'], deps = [':base'])\n\
        cc_library(name = 'user', srcs = ['user.cc'], deps = [':middle'])";
    let user = "#include \"middle.h\"\n#include \"base.h\"\n#if 0\n#include \"secret.h\"\n#endif\n";
    let files = [
        ("base.h", "#pragma once\n#include \"secret.h\"\n"),
        ("secret.h", ""),
        ("middle.h", "#include \"base.h\"\n"),
        ("user.cc", user),
    ];
    let project = project("layering", build, &files);
    project.cukiln("build user").ok();
    project.edit("BUILD", "deps = [':base']", "implementation_deps = [':base']");
    let run = project.cukiln("build user").fails(1, &["`user.cc:2`", "`base.h`", "`implementation_deps`"]);
    assert_eq!(run.ran("compile"), 0);
    project.edit("BUILD", "implementation_deps", "deps");
    project.write("user.cc", "#include \"secret.h\"\n");
    project.cukiln("build user").fails(1, &["private to `//:base`"]);
    project.write("stray.h", "");
    project.write("user.cc", "#define NAME \"stray.h\"\n#include NAME\n");
    project.cukiln("build user").fails(1, &["`stray.h`", "none of its dependencies declares"]);
}

#[test]
fn kernel_files_come_in_each_form() {
    let build = "cuda_ptx(name = 'p', srcs = ['k.cu'])\ncuda_cubin(name = 'c', srcs = ['k.cu'], archs = ['8.0', '9.0+PTX'])\n\
        cuda_fatbin(name = 'f', srcs = ['k.cu'])\ncuda_ltoir(name = 'l', srcs = ['k.cu'])";
    let project = project("kernel-files", build, &[("k.cu", PROGRAM)]);
    assert!(!project.cukiln("build :all --archs sm_86").ok().noted("run whole"));
    assert!(String::from_utf8(project.read("cukiln-bin/p.ptx")).unwrap().contains(".target sm_86"));
    assert!(
        ["c.sm_80.cubin", "c.sm_90.cubin"]
            .iter()
            .all(|it| project.read(format!("cukiln-bin/{it}")).starts_with(b"\x7fELF"))
    );
    assert!(project.read("cukiln-bin/f.fatbin").starts_with(&[0x50, 0xed, 0x55, 0xba]));
    assert!(project.read("cukiln-bin/l.ltoir").len() > 100);
}

#[test]
fn architectures_are_checked_before_any_compile() {
    let project = project("archs", "cuda_library(name = 'lib', srcs = ['k.cu'])", &[("k.cu", PROGRAM)]);
    assert_eq!(project.cukiln("build lib --archs=sm_35").fails(1, &["`sm_35`", "it knows"]).ran("preprocess"), 0);
    project.cukiln("build lib --archs=ampere").fails(1, &["`ampere` is not a GPU architecture"]);
    project.cukiln("build lib --@rules_cuda//cuda:copts=-arch=sm_80").fails(1, &["use `archs`"]);
}

#[test]
fn two_builds_in_one_workspace_take_turns() {
    let project = project(
        "concurrent",
        "cc_binary(name = 'app', srcs = ['app.c'])",
        &[("app.c", "int main(void) { return 5; }")],
    );
    let builds =
        [0, 1].map(|_| project.command(CUKILN, &["build", "app"]).stderr(std::process::Stdio::null()).spawn().unwrap());
    assert_eq!(builds.map(|mut build| build.wait().unwrap().code()), [Some(0); 2]);
    assert_eq!(project.cukiln("run app").code, 5);
}
