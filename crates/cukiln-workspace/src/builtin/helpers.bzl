"""Small macros of skylib, rules_license, Bazel's own tools and rules_cuda's set-up."""

def write_file(name, content = [], **more):
    native.write_file(name = name, lines = content, **more)

def license(name, **more):
    native.license(name = name, visibility = more.get("visibility"), tags = more.get("tags"))

def bzl_library(name, srcs = [], **more):
    native.filegroup(name = name, srcs = srcs, visibility = more.get("visibility"), tags = more.get("tags"))

def maybe(repo_rule, name, **more):
    if not native.existing_rule(name):
        repo_rule(name = name, **more)

def rules_cuda_toolchains(toolkit_path = None, **_others):
    if toolkit_path:
        native.cuda_toolkit(name = "cuda", toolkit_path = toolkit_path)
