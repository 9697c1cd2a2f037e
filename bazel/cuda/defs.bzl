"""rules_cuda's rules and helpers, and C++ rules that link device code."""

load("@rules_cc//cc:defs.bzl", "cc_library")
load("//cuda/private:library.bzl", _cuda_library = "cuda_library", _cuda_objects = "cuda_objects")
load("//cuda/private:macros.bzl", _cc_binary = "cc_binary", _cc_shared_library = "cc_shared_library", _cc_test = "cc_test", _cuda_binary = "cuda_binary", _cuda_test = "cuda_test")

cc_binary = _cc_binary
cc_shared_library = _cc_shared_library
cc_test = _cc_test
cuda_binary = _cuda_binary
cuda_library = _cuda_library
cuda_objects = _cuda_objects
cuda_test = _cuda_test

def _choose(setting, if_true, if_false):
    return select({Label(setting): if_true, "//conditions:default": if_false})

def requires_cuda():
    """For `target_compatible_with`: skips a target when CUDA is off."""
    return _choose("//cuda:is_enabled", [], [Label("//cuda:rules_are_enabled")])

def if_linux(if_true, if_false = []):
    return _choose("@platforms//os:linux", if_true, if_false)

def if_windows(if_true, if_false = []):
    return _choose("@platforms//os:windows", if_true, if_false)

def cc_import_versioned_sos(name, shared_library):
    """A library of a `.so` file and of its names with versions."""
    cc_library(name = name, srcs = native.glob([shared_library + "*"], allow_empty = True))
