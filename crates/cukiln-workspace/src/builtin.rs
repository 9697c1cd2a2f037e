//! The repositories that are built in and never fetched.

use crate::RuleKind;

const CC_RULES: [&str; 5] = ["cc_binary", "cc_import", "cc_library", "cc_shared_library", "cc_test"];
const OPERATING_SYSTEMS: &str = "android chromiumos emscripten freebsd fuchsia haiku ios linux macos netbsd nixos none \
    openbsd osx qnx tvos visionos vxworks wasi watchos windows";
const PROCESSORS: &str = "aarch32 aarch64 arm arm64 arm64_32 arm64e armv7 armv7k i386 mips64 ppc ppc32 ppc64le riscv32 \
    riscv64 s390x wasm32 wasm64 x86_32 x86_64";

pub fn read(repository: &str, path: &str) -> Option<String> {
    let exports = |rules: &[&str]| rules.iter().map(|rule| format!("{rule} = native.{rule}\n")).collect();
    let constraints = |setting: &str, values: &str| {
        let values: Vec<_> = values.split_whitespace().collect();
        format!("[constraint_value(name = value, constraint_setting = \":{setting}\") for value in {values:?}]")
    };
    Some(match (repository, path) {
        ("rules_cuda", "cuda/defs.bzl") => include_str!("builtin/rules_cuda.bzl").to_owned(),
        ("rules_cuda", "cuda/BUILD.bazel") => include_str!("builtin/rules_cuda.BUILD").to_owned(),
        ("rules_cuda", "cuda/flags.bzl") => exports(&["repeatable_string_flag"]),
        ("bazel_skylib", "rules/common_settings.bzl") => exports(&["bool_flag", "string_flag"]),
        ("rules_cc", "cc/defs.bzl") => exports(&CC_RULES),
        ("rules_cc", _) => exports(&[CC_RULES.into_iter().find(|rule| path == format!("cc/{rule}.bzl"))?]),
        ("platforms", "BUILD.bazel") => constraints("incompatible_setting", "incompatible"),
        ("platforms", "os/BUILD.bazel") => constraints("os", OPERATING_SYSTEMS),
        ("platforms", "cpu/BUILD.bazel") => constraints("cpu", PROCESSORS),
        _ => return None,
    })
}

/// Whether the machine that is building, which is also the one built for, has a value of `@platforms`.
pub fn host_has(package: &str, value: &str) -> bool {
    let processor = if value == "arm64" { "aarch64" } else { value };
    (package == "os" && value == "linux") || (package == "cpu" && processor == std::env::consts::ARCH)
}

pub fn how_to_load(kind: RuleKind) -> String {
    let name = kind.name();
    match kind {
        _ if kind.is_cuda() => format!("add `load(\"@rules_cuda//cuda:defs.bzl\", \"{name}\")`"),
        _ if kind.is_native() => format!("in a .bzl file, write `native.{name}`"),
        _ => format!("add `load(\"@bazel_skylib//rules:common_settings.bzl\", \"{name}\")`"),
    }
}
