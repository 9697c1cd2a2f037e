"""What `@rules_cuda//cuda:defs.bzl` exports."""

load("@rules_cc//cc:cc_library.bzl", "cc_library")

cc_binary = native.cc_binary
cc_shared_library = native.cc_shared_library
cc_test = native.cc_test
cuda_binary = native.cuda_binary
cuda_cubin = native.cuda_cubin
cuda_fatbin = native.cuda_fatbin
cuda_library = native.cuda_library
cuda_ltoir = native.cuda_ltoir
cuda_objects = native.cuda_objects
cuda_ptx = native.cuda_ptx
cuda_test = native.cuda_test

def requires_cuda():
    return select({
        "@rules_cuda//cuda:is_enabled": [],
        "//conditions:default": ["@platforms//:incompatible"],
    })

def if_linux(if_true, if_false = []):
    return select({"@platforms//os:linux": if_true, "//conditions:default": if_false})

def if_windows(if_true, if_false = []):
    return select({"@platforms//os:windows": if_true, "//conditions:default": if_false})

def requires_cuda_enabled():
    return requires_cuda()

def cc_import_versioned_sos(name, shared_library):
    cc_library(name = name, srcs = native.glob([shared_library + "*"], allow_empty = True))
