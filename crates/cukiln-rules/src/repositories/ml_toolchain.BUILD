load("@bazel_skylib//rules:common_settings.bzl", "bool_flag")

[
    bool_flag(
        name = name,
        build_setting_default = name in ("enable_cuda", "cuda_rpath"),
    )
    for name in [
        "enable_cuda",
        "cuda_rpath",
    ]
]

config_setting(
    name = "is_cuda_rpath_enabled",
    flag_values = {":cuda_rpath": "True"},
)
