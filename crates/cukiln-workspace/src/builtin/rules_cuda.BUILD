load("@bazel_skylib//rules:common_settings.bzl", "bool_flag", "string_flag")
load(":flags.bzl", "repeatable_string_flag")

bool_flag(
    name = "enable",
    build_setting_default = True,
)

string_flag(
    name = "archs",
    build_setting_default = "",
)

string_flag(
    name = "compiler",
    build_setting_default = "nvcc",
    values = [
        "nvcc",
        "clang",
    ],
)

string_flag(
    name = "version",
    build_setting_default = "",
)

label_flag(
    name = "runtime",
    build_setting_default = "@cuda//:cuda_runtime",
)

repeatable_string_flag(name = "copts")

repeatable_string_flag(name = "host_copts")

repeatable_string_flag(name = "cc_host_compile_flags_to_skip")

PLATFORMS = [
    "linux-x86_64",
    "windows-x86_64",
    "linux-sbsa",
    "linux-aarch64",
]

string_flag(
    name = "exec_platform",
    build_setting_default = "",
    values = [""] + PLATFORMS,
)

ARM_VARIANTS = [
    "sbsa",
    "aarch64",
]

string_flag(
    name = "aarch64",
    build_setting_default = "sbsa",
    values = ARM_VARIANTS,
)

[
    config_setting(
        name = name,
        flag_values = {":enable": "True"},
    )
    for name in [
        "is_enabled",
        "is_valid_toolchain_found",
    ]
]

[
    config_setting(
        name = flag + "_is_" + value.replace("-", "_"),
        flag_values = {flag: value},
    )
    for flag, values in {
        "aarch64": ARM_VARIANTS,
        "compiler": [
            "nvcc",
            "clang",
        ],
        "exec_platform": PLATFORMS,
    }.items()
    for value in values
]

[
    config_setting(
        name = name,
        constraint_values = [
            "@platforms//os:" + name.split("_")[1],
            "@platforms//cpu:" + cpu,
        ],
    )
    for name, cpu in {
        "is_linux_aarch64_or_sbsa": "aarch64",
        "is_linux_x86_64": "x86_64",
        "is_windows_x86_64": "x86_64",
    }.items()
]

[
    (
        constraint_setting(name = name + "_setting"),
        constraint_value(
            name = name,
            constraint_setting = name + "_setting",
        ),
    )
    for name in [
        "rules_are_enabled",
        "valid_toolchain_is_configured",
    ]
]

toolchain_type(name = "toolchain_type")

filegroup(name = "bzl_srcs")
