//! Conditions, platforms, flags and `.bazelrc`.

use super::project;
use crate::build_files::listed;

const CONDITIONS: &str = r#"
=== BUILD
load("@bazel_skylib//lib:selects.bzl", "selects")
load("@bazel_skylib//rules:common_settings.bzl", "string_list_flag")
constraint_setting(name = "gpu", default_constraint_value = ":small")
[constraint_value(name = name, constraint_setting = ":gpu") for name in ["small", "large"]]
platform(name = "base", parents = ["@platforms//host"], constraint_values = [":large"])
platform(name = "server", parents = [":base"])
platform(name = "windows", constraint_values = ["@platforms//os:windows"])
string_list_flag(name = "parts", build_setting_default = ["a"])
label_flag(name = "chosen", build_setting_default = "BUILD")
config_setting(name = "has_b", flag_values = {":parts": "b"})
selects.config_setting_group(name = "either", match_any = [":large", ":has_b"])
selects.config_setting_group(name = "both", match_all = [":large", ":has_b"])
CUDA = ["aarch64_is_sbsa", "aarch64_is_aarch64", "exec_platform_is_linux_sbsa", "is_windows_x86_64", "rules_are_enabled"]
OTHERS = [":small", ":either", ":both", "@rules_cc//cc/compiler:gcc", "@rules_cc//cc/compiler:clang", "@bazel_tools//src/conditions:linux", "@bazel_tools//src/conditions:darwin"]
[
    genrule(name = "_" + it.split(":")[1], outs = ["holds/" + it.split(":")[1]], cmd = "touch $@", target_compatible_with = selects.with_or({(it,): [], "//conditions:default": ["@platforms//:incompatible"]}))
    for it in OTHERS + ["@rules_cuda//cuda:" + name for name in CUDA]
]"#;

#[test]
fn conditions_follow_the_platform_the_compiler_and_the_flags() {
    let project = project("conditions", CONDITIONS);
    let holding = |options: &str| {
        project.cukiln("clean").ok();
        project.cukiln(&format!("build //... {options}")).ok();
        project.sh("cd cukiln-bin/holds && echo *")
    };
    assert_eq!(holding(""), "aarch64_is_sbsa gcc linux small");
    assert_eq!(holding("--platforms=//:server --repo_env=CC=/opt/clang-19"), "aarch64_is_sbsa clang either linux");
    let cuda = "--@rules_cuda//cuda:aarch64=aarch64 --@rules_cuda//cuda:exec_platform=linux-sbsa";
    let all = holding(&format!("--platforms=//:server --//:parts=a,b {cuda}"));
    assert_eq!(all, "aarch64_is_aarch64 both either exec_platform_is_linux_sbsa gcc linux");
    assert_eq!(listed(project.cukiln("build chosen --//:chosen=//:MODULE.bazel")), ["MODULE.bazel"]);
    project
        .cukiln("build //... --platforms=//:windows")
        .fails(1, &["has `@platforms//os:windows`", "the machine that it runs on"]);
    project.cukiln("build //... --@rules_cuda//cuda:aarch64=arm").fails(1, &["sbsa or aarch64"]);
}

#[test]
fn bazelrc_files_are_read_as_bazel_reads_them() {
    let project = project(
        "bazelrc",
        r#"
=== .bazelrc
startup --host_jvm_args=-Xmx1g
common --announce_rc --experimental_cc_implementation_deps --ui_event_filters=-INFO --jobs HOST_CPUS*.5
build --sandbox_writable_path /tmp --color yes --strip=never --enable_platform_specific_config
build:linux --copt -DFIRST=1 --per_file_copt=.*,-other@-DSECOND=2,-Wall
build:windows --compiler=msvc-cl
query --output=label_kind
import %workspace%/tools/more.rc
=== tools/more.rc
build:loop --config=again
build:again --config=loop
build:cross --crosstool_top=//toolchain:suite
=== BUILD
cc_binary(name = "app", srcs = ["app.c", "other.c"])
=== app.c
int main() { return FIRST + SECOND + THIRD; }
=== other.c
=== ../home/.bazelrc
build --copt=-DTHIRD=4"#,
    );
    assert_eq!(project.cukiln("run app").code, 7);
    assert_eq!(project.query("app").ok().stdout, "cc_binary rule //:app\n");
    project.cukiln("build app --nohome_rc").fails(1, &["THIRD"]);
    project.cukiln("build app --config=loop").fails(2, &["loop -> again -> loop", "--> tools/more.rc:2"]);
    project.cukiln("build app --config=cross").fails(2, &["`--crosstool_top` is not supported", "--> tools/more.rc:3"]);
    project.cukiln("build //... -//:app").fails(2, &["goes after `--`"]);
    project.write("tools/more.rc", "biuld -c opt");
    project.cukiln("build app").fails(2, &["did you mean `build`"]);
    project.write("tools/more.rc", "try-import %workspace%/.bazelrc");
    project.cukiln("build app").fails(2, &[".bazelrc -> tools/more.rc -> .bazelrc"]);
}

/// Each of these is in a module of the Bazel Central Registry.
#[test]
fn tabs_unions_with_a_select_and_the_compilers_name_work_as_in_bazel() {
    let build = "load('@bazel_skylib//rules:expand_template.bzl', 'expand_template')\n\
        load('@bazel_skylib//rules:write_file.bzl', 'write_file')\n\t\n\
        config_setting(\n\tname =\t'gcc',\n\tflag_values = {'@rules_cc//cc/compiler:compiler': 'gcc'},\n)\n\
        write_file(name = 'template', out = 'in', content = select({':gcc': ['A\tB', str(1 | 2)]}))\n\
        expand_template(name = 'x', template = 'in', out = 'out', substitutions = {'A': 'a', 'B': 'b'} | select({':gcc': {'B': 'c'}}))";
    let project = project("dialect", &format!("=== BUILD\n{build}"));
    project.cukiln("build x").ok();
    assert_eq!(project.text("cukiln-bin/out"), "a\tc\n3");
}
