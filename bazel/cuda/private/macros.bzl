"""Programs and shared libraries, each with one device link."""

load("@rules_cc//cc:defs.bzl", "cc_library", bazel_cc_binary = "cc_binary", bazel_cc_shared_library = "cc_shared_library", bazel_cc_test = "cc_test")
load(":actions.bzl", "archive_name")
load(":device_link.bzl", "linked_deps", "shared_library")
load(":library.bzl", "cuda_library")

_COMMON = ["compatible_with", "deprecation", "exec_compatible_with", "features", "restricted_to", "target_compatible_with", "testonly"]
_OF_CC_COMPILES = ["additional_compiler_inputs", "conlyopts", "copts", "cxxopts", "defines", "includes", "local_defines", "srcs"]
_OF_CUDA_LIBRARY = [
    "copts",
    "defines",
    "deps",
    "hdrs",
    "host_copts",
    "host_defines",
    "host_linkopts",
    "host_local_defines",
    "implementation_deps",
    "includes",
    "linkopts",
    "local_defines",
    "ptxasopts",
    "rdc",
    "srcs",
    "textual_hdrs",
]

def _only(attributes, names):
    return {name: value for name, value in attributes.items() if name in names}

def _without(attributes, names):
    return {name: value for name, value in attributes.items() if name not in names}

def _of_helpers(attributes):
    return _only(attributes, _COMMON) | {"tags": (attributes.get("tags") or []) + ["manual"], "visibility": ["//visibility:private"]}

def _program(rule, name, deps = None, **attributes):
    helper = _of_helpers(attributes)

    # The program's own objects decide which archive members are linked, so they are made first, in a library.
    if attributes.get("srcs"):
        compiles = _only(attributes, _OF_CC_COMPILES + ["data", "toolchains"])
        cc_library(name = name + ".srcs", deps = deps, alwayslink = True, linkstatic = True, **(helper | compiles))
        deps = [name + ".srcs"]
    link = _only(attributes, ["archs", "dynamic_deps", "linkopts", "linkshared", "linkstatic"])
    linked_deps(name = name + ".device", kind = "cc_binary", linked = name, deps = deps, **(helper | link))
    rule(name = name, deps = [name + ".device"], **_without(attributes, _OF_CC_COMPILES + ["archs"]))

def cc_binary(name, **attributes):
    """Bazel's `cc_binary`, with a device link over all the relocatable code that it links statically."""
    _program(bazel_cc_binary, name, **attributes)

def cc_test(name, testonly = True, linkstatic = False, **attributes):
    """Bazel's `cc_test`, with a device link over all the relocatable code that it links statically."""
    _program(bazel_cc_test, name, testonly = testonly, linkstatic = linkstatic, **attributes)

def cc_shared_library(name, deps, shared_lib_name = None, **attributes):
    """Bazel's `cc_shared_library`, with a device link of its own.

    Args:
      name: The target's name.
      deps: The libraries that it exports.
      shared_lib_name: The file's name, if not `libNAME.so`.
      **attributes: Bazel's other attributes, and `archs`.
    """
    helper = _of_helpers(attributes)
    link = _only(attributes, ["archs", "dynamic_deps"]) | {"linkopts": attributes.get("user_link_flags")}
    linked_deps(name = name + ".device", kind = "cc_shared_library", linked = name, deps = deps, **(helper | link))
    bazel_cc_shared_library(
        name = name + ".shared",
        deps = [name + ".device"],
        shared_lib_name = shared_lib_name or archive_name(name, ".so"),
        **(_without(attributes, ["archs"]) | helper)
    )
    shared_library(name = name, inner = name + ".shared", link = name + ".device", **_only(attributes, _COMMON + ["tags", "visibility"]))

def _cuda_program(macro, name, attributes):
    library = _of_helpers(attributes) | _only(attributes, _OF_CUDA_LIBRARY + ["archs", "data"])
    cuda_library(name = "_" + name, alwayslink = attributes.get("alwayslink", True), **library)
    macro(name = name, deps = ["_" + name], **_without(attributes, _OF_CUDA_LIBRARY + ["alwayslink"]))

def cuda_binary(name, **attributes):
    """A program from CUDA sources. It takes the attributes of `cuda_library` and of `cc_binary`."""
    _cuda_program(cc_binary, name, attributes)

def cuda_test(name, testonly = True, **attributes):
    """A test from CUDA sources. It takes the attributes of `cuda_library` and of `cc_test`."""
    _cuda_program(cc_test, name, attributes | {"testonly": testonly})
