//! The repositories that are built in, and those of other languages. Neither kind is fetched.

use crate::{Configuration, Label, RuleKind};

const REPOSITORIES: &str = "bazel_skylib bazel_tools host_platform local_config_platform platforms rules_cc rules_cuda rules_license rules_shell";
/// Rule sets that no CUDA or C++ target needs. They would only load with Bazel's whole API.
const FOREIGN: &str = "apple_support aspect_rules_js aspect_rules_lint aspect_rules_py aspect_rules_ts bazel_gazelle \
    bazel_toolchain build_bazel_apple_support build_bazel_rules_apple build_bazel_rules_nodejs build_bazel_rules_swift \
    buildifier_prebuilt com_github_bazelbuild_buildtools com_grail_bazel_toolchain gazelle hedron_compile_commands \
    io_bazel_rules_docker io_bazel_rules_go io_bazel_stardoc rules_android rules_apple rules_foreign_cc rules_go \
    rules_java rules_jvm_external rules_kotlin rules_nodejs rules_oci rules_pkg rules_proto rules_python rules_rust \
    rules_swift stardoc toolchains_llvm";
const CC_RULES: &str = "cc_binary cc_import cc_library cc_shared_library cc_test";
const FLAG_TYPES: [&str; 4] = ["bool", "int", "string", "string_list"];
const OPERATING_SYSTEMS: &str = "android chromiumos emscripten freebsd fuchsia haiku ios linux macos netbsd nixos none \
    openbsd osx qnx tvos uefi visionos vxworks wasi watchos windows";
const PROCESSORS: &str = "aarch32 aarch64 arm arm64 arm64_32 arm64e armv6-m armv7 armv7-m armv7e-m armv7e-mf armv7k \
    armv8-m cortex-r52 cortex-r82 i386 loongarch64 mips32 mips64 ppc ppc32 ppc64le riscv32 riscv64 s390x wasm32 wasm64 \
    x86_32 x86_64";
const COMPILERS: &str = "clang clang-cl emscripten gcc mingw mingw-gcc msvc msvc-cl";
/// The settings of `@bazel_tools//src/conditions`: a system, or a system and a processor.
const CONDITIONS: &str = "darwin darwin_arm64 darwin_x86_64 freebsd host_windows linux linux_aarch64 linux_arm \
    linux_mips64 linux_ppc linux_ppc64le linux_riscv64 linux_s390x linux_x86_64 openbsd windows windows_arm64 windows_x64 \
    windows_msvc";
const HELPERS: &str = "@bazel_tools//:helpers.bzl";

fn lists(list: &str, repository: &str) -> bool {
    list.split_whitespace().any(|name| name == repository.trim_end_matches('+'))
}

pub fn is_builtin(repository: &str) -> bool {
    lists(REPOSITORIES, repository)
}

pub fn is_foreign(repository: &str) -> bool {
    lists(FOREIGN, repository)
}

/// Whether it is a part of a built-in repository that serves only custom rules and toolchains.
pub fn is_left_out(file: &Label) -> bool {
    match file.package.repository.as_str() {
        "rules_cuda" => file.package.path.starts_with("cuda/"),
        // The rest of skylib is plain Starlark, and is fetched.
        "bazel_skylib" => file.name == "workspace.bzl",
        "platforms" => false,
        other => is_builtin(other),
    }
}

pub fn read(repository: &str, path: &str, configuration: &Configuration) -> Option<String> {
    let assign = |names: &str, value: &dyn Fn(&str) -> String| -> String {
        names.split_whitespace().map(|name| format!("{name} = {}\n", value(name))).collect()
    };
    let natives = |names: &str| assign(names, &|name| format!("native.{name}"));
    let unknowns = |names: &str| assign(names, &|_| "rule()".into());
    let helpers = |names: &str| {
        let loads = assign(names, &|name| format!("{name:?},")).lines().map(|it| format!("_{it}")).collect::<String>();
        format!("load({HELPERS:?}, {loads})\n{}", assign(names, &|name| format!("_{name}")))
    };
    let each = |names: &str, call: &str| format!("[{call} for it in {:?}]\n", Vec::from_iter(names.split_whitespace()));
    let constraints = |setting: &str, values: &str| {
        let values = each(values, &format!("constraint_value(name = it, constraint_setting = ':{setting}')"));
        format!("constraint_setting(name = '{setting}')\n{values}")
    };
    let runfiles = |prefix: &str| {
        format!(
            "load({HELPERS:?}, 'write_file')\nwrite_file(name = 'header', out = 'runfiles.h', content = [{:?}])\n\
             cc_library(name = 'runfiles', hdrs = ['runfiles.h'], include_prefix = {prefix:?}, strip_include_prefix = '.')",
            include_str!("builtin/runfiles.h")
        )
    };
    let stem = path.strip_suffix(".bzl").and_then(|it| it.rsplit('/').next()).unwrap_or_default();
    let host = format!("platform(name = 'host', constraint_values = {:?})", host_constraints());
    Some(match (repository, path) {
        ("rules_cuda", "cuda/defs.bzl") => {
            include_str!("builtin/rules_cuda.bzl").to_owned()
                + &unknowns(
                    "CudaArchsInfo cuda_archs cuda_toolchain cuda_toolchain_config_clang cuda_toolchain_config_disabled \
                     cuda_toolchain_config_nvcc cuda_toolchain_config_nvcc_msvc cuda_toolkit_info find_cuda_toolchain \
                     unsupported_cuda_platform unsupported_cuda_version use_cuda_toolchain",
                )
        }
        ("rules_cuda", "cuda/BUILD.bazel") => include_str!("builtin/rules_cuda.BUILD").to_owned(),
        ("rules_cuda", "cuda/flags.bzl") => natives("repeatable_string_flag"),
        ("rules_cuda", "cuda/repositories.bzl" | "cuda/dependencies.bzl") => {
            let inert = "cuda_component default_components_mapping register_detected_cuda_toolchains";
            helpers("rules_cuda_toolchains")
                + "rules_cuda_dependencies = rules_cuda_toolchains\n"
                + &natives("cuda_redist_json cuda_toolkit")
                + &assign(inert, &|_| "native.register_toolchains".into())
        }
        ("bazel_skylib", "rules/common_settings.bzl") => {
            let flags = FLAG_TYPES.map(|it| format!("{it}_flag = native.{it}_flag\n{it}_setting = native.{it}_flag\n"));
            flags.concat() + &unknowns("BuildSettingInfo") + &natives("repeatable_string_flag")
        }
        ("bazel_skylib", "rules/copy_file.bzl" | "rules/expand_template.bzl") => {
            natives(stem) + &unknowns("copy_bash copy_cmd")
        }
        ("bazel_skylib", "rules/write_file.bzl" | "bzl_library.bzl") | ("rules_license", "rules/license.bzl") => {
            helpers(stem) + &unknowns("StarlarkLibraryInfo")
        }
        ("bazel_skylib", "lib/selects.bzl") => include_str!("builtin/selects.bzl").to_owned(),
        ("rules_cc", "cc/defs.bzl") => {
            natives(CC_RULES)
                + &natives(
                    "cc_proto_library cc_static_library cc_toolchain cc_toolchain_suite objc_import objc_library",
                )
                + &unknowns("CcInfo CcToolchainConfigInfo DebugPackageInfo cc_common cc_flags_supplier compiler_flag")
        }
        ("rules_cc", _) if path == format!("cc/{stem}.bzl") && lists(CC_RULES, stem) => natives(stem),
        ("rules_cc", "cc/compiler/BUILD.bazel") => {
            each(COMPILERS, "config_setting(name = it, values = {'compiler': it})")
                + "alias(name = 'compiler', actual = '@bazel_tools//tools/cpp:compiler')"
        }
        ("rules_cc", "cc/runfiles/BUILD.bazel") => runfiles("rules_cc/cc/runfiles"),
        ("bazel_tools", "tools/cpp/runfiles/BUILD.bazel") => runfiles("tools/cpp/runfiles"),
        ("bazel_tools", "tools/cpp/BUILD.bazel")
        | ("rules_cc", "cc/private/toolchain/BUILD.bazel" | "cc/BUILD.bazel") => {
            format!(
                "load('@bazel_skylib//rules:common_settings.bzl', 'string_flag')\n\
                 string_flag(name = 'compiler', build_setting_default = {:?})\n{}{}",
                configuration.host_compiler(),
                constraints("cc_compiler", COMPILERS),
                each("current_cc_toolchain toolchain toolchain_type", "toolchain_type(name = it)")
            )
        }
        ("bazel_tools", "src/conditions/BUILD.bazel") => {
            let holding = format!("linux_{}", std::env::consts::ARCH);
            let constraints =
                format!("{{'linux': {:?}, {holding:?}: {:?}}}", &host_constraints()[..1], host_constraints());
            let values = format!("{constraints}.get(it, ['@platforms//:incompatible'])");
            each(CONDITIONS, &format!("config_setting(name = it, constraint_values = {values})"))
        }
        ("bazel_tools", "helpers.bzl") => include_str!("builtin/helpers.bzl").to_owned(),
        ("bazel_tools", "prelude.bzl") => include_str!("builtin/prelude.bzl").to_owned(),
        ("bazel_tools", "tools/build_defs/repo/http.bzl") => natives("http_archive http_file") + &unknowns("http_jar"),
        ("bazel_tools", "tools/build_defs/repo/git.bzl") => natives("git_repository new_git_repository"),
        ("bazel_tools", "tools/build_defs/repo/local.bzl") => natives("local_repository new_local_repository"),
        ("bazel_tools", "tools/build_defs/repo/utils.bzl") => {
            helpers("maybe")
                + &unknowns(
                    "get_auth parse_netrc patch read_netrc read_user_netrc update_attrs use_netrc workspace_and_buildfile",
                )
        }
        ("rules_shell", "shell/sh_binary.bzl" | "shell/sh_library.bzl" | "shell/sh_test.bzl") => natives(stem),
        ("platforms", "BUILD.bazel") => constraints("incompatible_setting", "incompatible"),
        ("platforms", "os/BUILD.bazel") => constraints("os", OPERATING_SYSTEMS),
        ("platforms", "cpu/BUILD.bazel") => constraints("cpu", PROCESSORS),
        ("platforms", "host/BUILD.bazel") | ("local_config_platform" | "host_platform", "BUILD.bazel") => host,
        ("platforms", "host/constraints.bzl") | ("local_config_platform" | "host_platform", "constraints.bzl") => {
            format!("HOST_CONSTRAINTS = {:?}", host_constraints())
        }
        _ => return None,
    })
}

/// The values of `@platforms` that the machine that is building has. It is also the one built for.
pub fn host_constraints() -> [String; 2] {
    ["@platforms//os:linux".to_owned(), format!("@platforms//cpu:{}", std::env::consts::ARCH)]
}

pub fn how_to_load(kind: RuleKind) -> String {
    let name = kind.name();
    match kind {
        _ if kind.is_cuda() => format!("add `load(\"@rules_cuda//cuda:defs.bzl\", \"{name}\")`"),
        _ if kind.is_native() => format!("in a .bzl file, write `native.{name}`"),
        _ if kind.is_flag() => format!("add `load(\"@bazel_skylib//rules:common_settings.bzl\", \"{name}\")`"),
        RuleKind::License => "add `load(\"@rules_license//rules:license.bzl\", \"license\")`".to_owned(),
        _ => format!("add `load(\"@bazel_skylib//rules:{name}.bzl\", \"{name}\")`"),
    }
}
