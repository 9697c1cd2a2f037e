//! A real Bazel and cukiln read one workspace.
//!
//! `//gpu` needs the real rules_cuda and skylib, which no test can fetch, so Bazel is asked only about `//cpu/...`.

use std::collections::BTreeMap;

use serde_json::Value;

use super::project;
use crate::integrations::bazel::Bazel;

const FILES: &str = r#"
=== MODULE.bazel
module(name = "features", version = "1.2")
bazel_dep(name = "platforms")
bazel_dep(name = "rules_cc")
bazel_dep(name = "dep", repo_name = "renamed")
[local_path_override(module_name = name, path = "../" + name) for name in ["dep", "inner"]]
new_local = use_repo_rule("@bazel_tools//tools/build_defs/repo:local.bzl", "new_local_repository")
new_local(name = "plain", path = "../plain", build_file = "//:plain.BUILD")
=== .bazelrc
build --flag_alias=flavour=//cpu/settings:flavour --copt=-DFROM_COPT --cxxopt=-DFROM_CXXOPT --conlyopt=-DFROM_CONLYOPT
build:tuned -c opt --define speed=high --flavour=sour --platforms=//cpu/settings:server --per_file_copt=app.cc@-DONE_FILE
=== BUILD
=== plain.BUILD
cc_library(name = "plain", srcs = glob(["*.c"]), hdrs = ["include/plain.h"], includes = ["include"], defines = ["PLAIN"], visibility = ["//visibility:public"])
=== ../plain/plain.c
=== ../plain/include/plain.h
=== ../inner/MODULE.bazel
module(name = "inner", version = "3")
=== ../inner/BUILD
cc_library(name = "inner", srcs = ["inner.cc"], includes = ["."], defines = ["INNER_" + module_name()], visibility = ["//visibility:public"])
=== ../inner/inner.cc
=== ../dep/MODULE.bazel
module(name = "dep")
bazel_dep(name = "inner", repo_name = "below")
=== ../dep/sub/BUILD
cc_library(name = "sub", srcs = ["sub.cc"], hdrs = ["api/sub.h"], strip_include_prefix = "api", include_prefix = "dep", deps = ["@below//:inner"], visibility = ["//visibility:public"])
=== ../dep/sub/sub.cc
=== ../dep/sub/api/sub.h
=== cpu/settings/flag.bzl
flag = rule(implementation = lambda ctx: [], build_setting = config.string(flag = True))
=== cpu/settings/BUILD
load(":flag.bzl", "flag")
package(default_visibility = [":friends"])
package_group(name = "friends", packages = ["//cpu/...", "//gpu"])
flag(name = "flavour", build_setting_default = "sweet")
constraint_setting(name = "size")
constraint_value(name = "large", constraint_setting = ":size")
platform(name = "server", parents = ["@platforms//host"], constraint_values = [":large"])
config_setting(name = "opt", values = {"compilation_mode": "opt"})
config_setting(name = "fast", values = {"compilation_mode": "opt"}, define_values = {"speed": "high"})
config_setting(name = "sour", flag_values = {":flavour": "sour"})
=== cpu/macros.bzl
def layer(name, **more):
    native.cc_library(
        name = name,
        srcs = native.glob([name + "*.c*"]),
        includes = [name],
        defines = [name.upper(), "VERSION=\\\"%s\\\"" % native.module_version()],
        local_defines = ["LOCAL_" + name] + select({Label("//cpu/settings:opt"): ["OPT"], Label("//cpu/settings:fast"): ["FAST"], "//conditions:default": []}),
        **more
    )
=== cpu/BUILD
load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")
load(":macros.bzl", "layer")
package(default_visibility = ["//visibility:public"])
licenses(["notice"])
exports_files(["app.cc"])
genrule(name = "make", outs = ["gen/made.h", "made.cc"], cmd = "touch $(OUTS)")
cc_library(name = "made", srcs = ["made.cc"], hdrs = ["gen/made.h"], strip_include_prefix = "gen")
layer(name = "base", deps = ["@plain"])
layer(name = "hidden")
layer(name = "left", deps = [":base", ":made"], implementation_deps = [":hidden"])
layer(name = "right", deps = ["@renamed//sub", ":base"], hdrs = ["right.h"], include_prefix = "r")
alias(name = "other", actual = ":right")
label_flag(name = "chosen", build_setting_default = ":left")
cc_import(name = "imported", hdrs = ["right.h"])
filegroup(name = "sources", srcs = ["app.cc"])
cc_binary(
    name = "app",
    srcs = [":sources"],
    copts = ["-DMODE=$(COMPILATION_MODE) -Icpu/extra"] + select({"//cpu/settings:sour": ["-DSOUR"], "//conditions:default": []}),
    defines = ["APP"] + select({"//cpu/settings:large": ["LARGE"], "@platforms//os:windows": ["WINDOWS"], "//conditions:default": []}),
    includes = ["own"],
    deps = [":chosen", ":other", ":imported"],
)
cc_test(name = "test", srcs = ["test.cc"], deps = [":other", ":left"], data = [":app"])
cc_test(name = "by_hand", tags = ["manual"])
cc_library(name = "elsewhere", srcs = ["elsewhere.cc"], target_compatible_with = ["@platforms//os:macos"])
cc_shared_library(name = "shared", deps = [":hidden"])
test_suite(name = "suite")
=== gpu/BUILD
load("@bazel_skylib//lib:selects.bzl", "selects")
load("@bazel_skylib//rules:common_settings.bzl", "bool_flag")
load("@bazel_skylib//rules:copy_file.bzl", "copy_file")
load("@bazel_skylib//rules:expand_template.bzl", "expand_template")
load("@rules_cuda//cuda:defs.bzl", "cuda_binary", "cuda_library", "cuda_objects", "cuda_test", "requires_cuda")
bool_flag(name = "checked", build_setting_default = True)
config_setting(name = "is_checked", flag_values = {":checked": "true"})
selects.config_setting_group(name = "both", match_all = [":is_checked", "@rules_cuda//cuda:compiler_is_nvcc"])
copy_file(name = "copied", src = "kernel.cu", out = "copy.cu")
expand_template(name = "expanded", template = "kernel.cu", out = "gen/expanded.h", substitutions = {})
cuda_objects(name = "objects", srcs = [":copied"], hdrs = [":expanded"], includes = ["gen"], defines = ["OBJECTS"], host_defines = ["OBJECTS_HOST"], deps = ["//cpu:left"])
cuda_library(
    name = "kernel",
    srcs = ["kernel.cu"],
    copts = ["-DIN_COPTS"],
    defines = selects.with_or({(":both", "@platforms//os:windows"): ["BOTH"], "//conditions:default": []}),
    host_defines = ["KERNEL_HOST"],
    host_local_defines = ["HOST_LOCAL"],
    includes = ["own"],
    local_defines = ["LOCAL"],
    rdc = True,
    target_compatible_with = requires_cuda(),
    deps = ["//cpu:right", ":objects"],
)
cc_library(name = "between", srcs = ["between.cc"], deps = [":kernel"])
cuda_binary(name = "program", srcs = ["program.cu"], deps = [":kernel"])
cuda_test(name = "test", srcs = ["test.cu"], deps = [":between"])"#;
const SOURCES: &str =
    "cpu/{app,test,base,left,right,elsewhere}.cc cpu/hidden.c cpu/right.h gpu/{kernel,program,test}.cu gpu/between.cc";

/// For each source, its defines and then each kind of include directory, in order and in cukiln's spelling.
fn preprocessor_flags(commands: &Value) -> BTreeMap<String, Vec<String>> {
    let flags = |command: &Value| {
        let args: Vec<_> =
            command["arguments"].as_array().unwrap().iter().map(|it| it.as_str().unwrap().to_owned()).collect();
        let spelt = |path: &str| {
            let path = path.replace("bazel-out/k8-", "cukiln-out/").replace("bazel-out/aarch64-", "cukiln-out/");
            let path = path.replace("_main~_repo_rules~", "").replace(['~', '+'], "");
            path.strip_prefix("external/").map_or(path.clone(), |rest| format!("cukiln-out/external/{rest}"))
        };
        // Bazel redacts the clock, and gives programs its own tools' root. cukiln adds the way to `external/`.
        let is_own = |it: &str| it.contains("redacted") || it.contains("bazel_tools") || it.ends_with("cukiln-out");
        let values =
            |flag: &'static str| cukiln_nvcc::flag_values(&args, flag).map(move |it| format!("{flag} {}", spelt(it)));
        let source = args
            .iter()
            .find(|arg| !arg.starts_with('-') && [".c", ".cc", ".cu"].iter().any(|it| arg.ends_with(it)))
            .unwrap();
        (
            spelt(source),
            ["-D", "-iquote", "-I", "-isystem"].into_iter().flat_map(values).filter(|it| !is_own(it)).collect(),
        )
    };
    commands.as_array().unwrap().iter().map(flags).collect()
}

#[test]
fn bazel_and_cukiln_agree_on_targets_defines_and_include_order() {
    let mut project = project("against-bazel", FILES);
    project.env.remove("HOME");
    project.sh(&format!("touch {SOURCES}"));
    let bazel = Bazel::new(project, "7");
    let project = &bazel.project;
    let sorted = |text: String| std::collections::BTreeSet::from_iter(text.lines().map(str::to_owned));
    for query in ["//cpu/... --output=label_kind", "tests(//cpu:suite)", "labels(srcs,//cpu:all)"] {
        let theirs = bazel.run(&format!("query --noimplicit_deps {query}")).ok().stdout;
        assert_eq!(sorted(project.cukiln(&format!("query {query}")).ok().stdout), sorted(theirs), "{query}");
    }
    for options in ["--compilation_mode=dbg", "--config=tuned"] {
        let query = "mnemonic(CppCompile,deps(//cpu:test+//cpu:shared))";
        let actions = bazel.run(&format!("aquery {options} --output=jsonproto {query}")).ok().stdout;
        let theirs = preprocessor_flags(&serde_json::from_str::<Value>(&actions).unwrap()["actions"]);
        project.cukiln(&format!("compile-commands --raw //cpu/... {options}")).ok();
        let ours = preprocessor_flags(&serde_json::from_slice(&project.read("compile_commands.json")).unwrap());
        assert!(ours.len() == 10 && ours.keys().eq(theirs.keys()), "{:?}\n{:?}", ours.keys(), theirs.keys());
        ours.iter().for_each(|(source, flags)| assert_eq!(flags, &theirs[source], "{source} with {options}"));
    }
    // What rules_cuda e35825e gave under Bazel 8.
    project.cukiln("compile-commands --raw //gpu/...").ok();
    let ours = preprocessor_flags(&serde_json::from_slice(&project.read("compile_commands.json")).unwrap());
    let defines = |source: &str| Vec::from_iter(ours[source].iter().filter_map(|it| it.strip_prefix("-D "))).join(" ");
    let from_host = "INNER_inner PLAIN BASE VERSION=\"1.2\" RIGHT LEFT OBJECTS_HOST KERNEL_HOST";
    assert_eq!(defines("gpu/kernel.cu"), format!("LOCAL OBJECTS BOTH HOST_LOCAL {from_host} IN_COPTS"));
    assert_eq!(defines("gpu/test.cu"), from_host);
}
