//! Loading: Starlark, labels, visibility, `select` and `.bazelrc`. Nothing here needs a compiler.

use crate::support::{CUKILN, Project, Run};

/// The files that a build lists as its outputs.
pub fn listed(run: Run) -> Vec<String> {
    run.ok().stderr.lines().filter_map(|line| line.strip_prefix("  ")).map(str::to_owned).collect()
}

#[test]
fn macros_and_globs_see_their_own_package() {
    let macros = "def sources(name, **more):\n    native.filegroup(name = name, srcs = native.glob(['**/*.txt'], exclude = ['skip*']) + [Label(':tool.txt')], **more)\n";
    let files = [
        ("tools/BUILD", "exports_files(['tool.txt'])"),
        ("tools/tool.txt", ""),
        ("tools/macros.bzl", macros),
        (
            "app/BUILD.bazel",
            "\u{feff}load('//tools:macros.bzl', 'sources')\r\nsources(name = 'app')\r\nsources(name = 'x', tags = ['manual'])\r\n",
        ),
        ("app/b [1].txt", ""),
        ("app/deep/é.txt", ""),
        ("app/skip.txt", ""),
        ("app/sub/BUILD", ""),
        ("app/sub/other.txt", ""),
    ];
    let project = Project::with_files("macros", &files);
    let expected = ["app/b [1].txt", "app/deep/é.txt", "tools/tool.txt"];
    for pattern in ["//app", "//app:app", "app", "//...", "app/...", "//app:all", "//... -- -//tools:all"] {
        assert_eq!(listed(project.cukiln(&format!("build {pattern}"))), expected, "{pattern}");
    }
    assert_eq!(
        listed(project.finish(project.command(CUKILN, &["build", ":all"]).current_dir(project.root.join("app")))),
        expected
    );
}

#[test]
fn select_takes_the_most_specific_condition_from_bazelrc_and_the_command_line() {
    let build = "config_setting(name = 'opt', values = {'compilation_mode': 'opt'})\n\
        config_setting(name = 'fast_opt', values = {'compilation_mode': 'opt'}, define_values = {'fast': '1'})\n\
        filegroup(name = 'files', srcs = ['always'] + select({':opt': ['a'], ':fast_opt': ['b'], '//conditions:default': []}) +\n\
            select({'@rules_cuda//cuda:is_enabled': [], '@platforms//os:windows': ['missing'], '//conditions:default': ['a']}))";
    let bazelrc = "# comment\r\nbuild --flag_alias=cuda=@rules_cuda//cuda:enable --verbose_failures\r\nbuild:fast -c opt \\\r\n --define fast=1\r\ntry-import %workspace%/none\r\n";
    let project =
        Project::with_files("select", &[("BUILD", build), (".bazelrc", bazelrc), ("always", ""), ("a", ""), ("b", "")]);
    assert_eq!(listed(project.cukiln("build files")), ["always"]);
    assert_eq!(listed(project.cukiln("build files -c opt")), ["always", "a"]);
    assert_eq!(listed(project.cukiln("build files --config=fast")), ["always", "b"]);
    assert_eq!(listed(project.cukiln("build files --nocuda")), ["always", "a"]);
    project.cukiln("build files --config=fats").fails(2, &["did you mean `fast`"]);
    project.write(".bazelrc", "\nbuild --fission=yes\n");
    project.cukiln("build files").fails(2, &["`--fission` is not supported", "--> .bazelrc:2"]);
}

#[test]
fn visibility_is_enforced() {
    let library = "package_group(name = 'friends', packages = ['//friend/...', '-//friend/former'])\n\
        filegroup(name = 'lib', visibility = [':friends', '//neighbour:__pkg__'])";
    let user = "filegroup(name = 'user', srcs = ['//lib'])";
    let project = Project::with_files("visibility", &[("lib/BUILD", library)]);
    for (package, is_allowed) in
        [("friend/close", true), ("neighbour", true), ("friend/former", false), ("neighbour/sub", false)]
    {
        project.write(format!("{package}/BUILD"), user);
        let run = project.cukiln(&format!("build //{package}:user"));
        if is_allowed {
            run.ok()
        } else {
            run.fails(1, &["is not visible from", &format!("\"//{package}:__pkg__\"")])
        };
    }
}

#[test]
fn mistakes_are_reported_with_file_line_and_fix() {
    let project = Project::with_files(
        "mistakes",
        &[("a.bzl", "load(':b.bzl', 'b')\na = 1"), ("b.bzl", "load(':a.bzl', 'a')\nb = 1")],
    );
    project.write("loop.bzl", "def forever():\n    forever()\n");
    project.write("sub/BUILD", "");
    project.write("sub/file", "");
    project.write("k.cu", "");
    let cases: [(&str, &[&str]); 12] = [
        ("\ncc_library(name = 'x', src = [])", &["no attribute `src`", "--> BUILD:2", "did you mean `srcs`"]),
        ("cc_library(name = 'x', srcs = 'a.cc')", &["in `srcs`: expected a list of labels", "--> BUILD:1"]),
        ("cuda_library(name = 'x')", &["load(\"@rules_cuda//cuda:defs.bzl\", \"cuda_library\")"]),
        ("\n\ncc_library(name = 'x'", &["Parse error", "--> BUILD:3"]),
        ("filegroup(name = 'x')\nfilegroup(name = 'x')", &["already declared at BUILD:1", "--> BUILD:2"]),
        ("filegroup(name = 'x', srcs = [':y'])\nfilegroup(name = 'y', srcs = [':x'])", &["//:x -> //:y -> //:x"]),
        ("load(':a.bzl', 'a')", &["//:a.bzl -> //:b.bzl -> //:a.bzl"]),
        ("load(':loop.bzl', 'forever')\nforever()", &["call stack overflow", "loop.bzl:2"]),
        ("filegroup(name = 'x', srcs = ['sub/file'])", &["write `//sub:file`"]),
        ("filegroup(name = 'x', srcs = glob(['../*']))", &["not a glob pattern"]),
        ("cc_library(name = 'x', srcs = ['k.cu'])", &["CUDA sources go in a `cuda_library`"]),
        ("cc_library(name = 'x', deps = ['@abseil//absl/base'])", &["there is no repository `@abseil`", "--> BUILD:1"]),
    ];
    for (build, phrases) in cases {
        project.write("BUILD", build);
        project.cukiln("build :x").fails(1, phrases);
    }
}

#[test]
fn with_cuda_off_its_targets_are_skipped_and_no_toolkit_is_looked_for() {
    let build = "load('@rules_cuda//cuda:defs.bzl', 'cuda_library')\ncuda_library(name = 'gpu', srcs = ['k.cu'])\n\
        cc_library(name = 'user', deps = [':gpu'])\nfilegroup(name = 'plain', srcs = ['k.cu'])";
    let mut project = Project::with_files("cuda-off", &[("BUILD", build), ("k.cu", "")]);
    project.env.insert("CUDA_PATH", "/nowhere".into());
    assert_eq!(
        listed(project.cukiln("build //... --no@rules_cuda//cuda:enable").says(&["Skipping `//:user`"])),
        ["k.cu"]
    );
    project.cukiln("build user --@rules_cuda//cuda:enable=False").fails(1, &["switched off"]);
}

#[test]
fn clean_removes_only_what_cukiln_made() {
    let project = Project::with_files("clean", &[("cukiln-out/mine.txt", "precious")]);
    project.cukiln("clean").fails(1, &["did not make"]);
    assert_eq!(project.read("cukiln-out/mine.txt"), b"precious");
}
