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

string_flag(
    name = "runtime",
    build_setting_default = "@cuda//:cuda_runtime",
)

repeatable_string_flag(name = "copts")

repeatable_string_flag(name = "host_copts")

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
        name = "compiler_is_" + compiler,
        flag_values = {":compiler": compiler},
    )
    for compiler in [
        "nvcc",
        "clang",
    ]
]
