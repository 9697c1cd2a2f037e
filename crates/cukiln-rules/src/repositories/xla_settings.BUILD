bool_flag(
    name = "include_cuda_libs",
    build_setting_default = False,
)

bool_flag(
    name = "override_include_cuda_libs",
    build_setting_default = False,
)

[
    config_setting(
        name = name,
        flag_values = flags,
    )
    for name, flags in {
        "any_cuda_libs": {":include_cuda_libs": "True"},
        "cuda_libs": {":include_cuda_libs": "True"},
        "cuda_tools": {"//:enable_cuda": "True"},
        "cuda_tools_and_libs": {
            "//:enable_cuda": "True",
            ":include_cuda_libs": "True",
        },
        "overrided_cuda_libs": {":override_include_cuda_libs": "True"},
        "using_clang": {
            "//:cuda_compiler": "clang",
            "//:enable_cuda": "True",
        },
        "using_nvcc": {
            "//:cuda_compiler": "nvcc",
            "//:enable_cuda": "True",
        },
    }.items()
]

config_setting(
    name = "using_clang_opt",
    flag_values = {
        "//:cuda_compiler": "clang",
        "//:enable_cuda": "True",
    },
    values = {"compilation_mode": "opt"},
)

[
    config_setting(
        name = cpu,
        values = {"cpu": cpu},
    )
    for cpu in [
        "darwin",
        "freebsd",
    ]
]
