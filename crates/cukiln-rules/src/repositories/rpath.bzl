"""Run paths for a library that is shipped in a wheel beside NVIDIA's."""

def cuda_rpath_flags(relpath):
    return select({
        "@rules_ml_toolchain//common:is_cuda_rpath_enabled": ["-Wl,-rpath,$$ORIGIN/../../" + relpath, "-Wl,-rpath,$$ORIGIN/../" + relpath],
        "//conditions:default": [],
    })
