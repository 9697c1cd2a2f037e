"""TensorFlow's and XLA's helpers for CUDA."""

load("//:facts.bzl", "ARCHITECTURES", "COMPILE_FLAGS", "IS_CONFIGURED", "VERSION", "cc_library", "cc_test", "compiled_library")

def _choose(setting, if_true, if_false):
    return select({Label(setting): if_true, "//conditions:default": if_false})

def _numbers(version):
    return [int(part) for part in version.replace("_", ".").split(".")]

def if_cuda(if_true, if_false = []):
    return _choose("//:is_cuda_enabled", if_true, if_false)

def if_cuda_exec(if_true, if_false = []):
    return if_cuda(if_true, if_false)

def if_cuda_clang(if_true, if_false = []):
    return _choose("//cuda:using_clang", if_true, if_false)

def if_cuda_clang_opt(if_true, if_false = []):
    return _choose("//cuda:using_clang_opt", if_true, if_false)

def if_cuda_hermetic_clang(_if_true, if_false = []):
    return if_false

def if_static_cuda(_if_true, if_false = []):
    return if_false

if_static_nvrtc = if_static_cuda
if_static_cudnn = if_static_cuda

def cuda_compiler(if_cuda_clang, if_nvcc, neither = []):
    return select({Label("//cuda:using_clang"): if_cuda_clang, Label("//cuda:using_nvcc"): if_nvcc, "//conditions:default": neither})

def is_cuda_configured():
    return IS_CONFIGURED

def if_cuda_is_configured(x, no_cuda = []):
    return select({"//conditions:default": x if IS_CONFIGURED else no_cuda})

def if_version_equal_or_greater_than(lib_version, dist_version, if_true, if_false = []):
    return if_true if _numbers(lib_version) >= _numbers(dist_version) else if_false

def if_cuda_newer_than(wanted_ver, if_true, if_false = []):
    return select({"//conditions:default": if_true if list(VERSION) >= _numbers(wanted_ver)[:2] else if_false})

def cuda_gpu_architectures():
    return ARCHITECTURES

def cuda_default_copts():
    return if_cuda(COMPILE_FLAGS)

def cuda_header_library(name, hdrs, include_prefix = None, strip_include_prefix = None, deps = [], **kwargs):
    cc_library(name = name + "_virtual", hdrs = hdrs, include_prefix = include_prefix, strip_include_prefix = strip_include_prefix, deps = deps)
    cc_library(name = name, textual_hdrs = hdrs, deps = deps + [name + "_virtual"], **kwargs)

def cuda_library(name, copts = [], **kwargs):
    compiled_library(name = name, copts = cuda_default_copts() + copts, **kwargs)

def cuda_cc_test(name, copts = [], **kwargs):
    cc_test(name = name, copts = copts + if_cuda(["-DGOOGLE_CUDA=1"]), **kwargs)
