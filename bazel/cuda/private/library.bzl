"""`cuda_library` and `cuda_objects`."""

load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load(":actions.bzl", "ACTION_ATTRIBUTES", "ACTION_RULE", "archive_name", "compile", "describe", "device_link", "files_of", "host_flags", "link_input", "runfiles_of")
load(":settings.bzl", "SettingsInfo")

_SOURCES = [".cu", ".cc", ".cpp", ".cxx"]
_HEADERS = [".cuh", ".h", ".hh", ".hpp", ".hxx", ".inc", ".inl"]
_OPTIONS = ["copts", "host_copts", "host_local_defines", "linkopts", "local_defines", "ptxasopts"]
_FALLBACK_SUFFIX = ".fallback.a"

_CudaInfo = provider("What only CUDA rules take from their dependencies.", fields = ["defines"])
_ObjectsInfo = provider(
    "What a `cuda_library` takes from a `cuda_objects`, in place of its linking context.",
    fields = {"linker_inputs": "All but the objects.", "objects": "Its own, and those of the `cuda_objects` below it."},
)

def is_fallback(linker_input):
    """Whether it is a library's own device link, which only Bazel's own `cc_` rules use."""
    return any([file.path.endswith(_FALLBACK_SUFFIX) for library in linker_input.libraries for file in files_of(library)])

def _is_source(file):
    return "." + file.extension in _SOURCES

def _directories(ctx, paths):
    """Each path from the repository's root, among the sources and among the outputs."""
    roots = [[ctx.label.workspace_root], [ctx.bin_dir.path, ctx.label.workspace_root]]
    parts = [root + path.split("/") for path in paths for root in roots]
    return depset(["/".join([part for part in path if part not in ["", "."]]) or "." for path in parts])

def _own_compilation_context(ctx):
    for include in ctx.attr.includes:
        if include.startswith("/"):
            fail("`{}` in `includes` is outside the workspace".format(include))
    return cc_common.create_compilation_context(
        headers = depset(ctx.files.hdrs + ctx.files.textual_hdrs + [file for file in ctx.files.srcs if not _is_source(file)]),
        quote_includes = _directories(ctx, ["."]),
        system_includes = _directories(ctx, [ctx.label.package + "/" + include for include in ctx.attr.includes]),
        defines = depset(ctx.attr.host_defines),
    )

def _interface(ctx, own, deps):
    """The compilation context and the CUDA defines of a target that sees these dependencies."""
    contexts = [own] + [dep[CcInfo].compilation_context for dep in deps]
    defines = depset(ctx.attr.defines, transitive = [dep[_CudaInfo].defines for dep in deps if _CudaInfo in dep])
    return cc_common.merge_compilation_contexts(compilation_contexts = contexts), defines

def _expanded(ctx, attribute):
    return [ctx.expand_location(option, ctx.attr.data) for option in getattr(ctx.attr, attribute)]

def _compile_sources(target):
    sources = [file for file in target.ctx.files.srcs if _is_source(file)]
    by_stem = {}
    for source in sources:
        by_stem.setdefault(source.basename.rpartition(".")[0], []).append(source)
    return [
        compile(target, source, "_objs/{}/{}{}.o".format(target.ctx.label.name, "%d/" % index if len(same) > 1 else "", stem))
        for stem, same in by_stem.items()
        for index, source in enumerate(same)
    ]

def _analyse(ctx, rdc):
    """What both rules do: compile, and gather what they pass on."""
    if not ctx.attr._settings[SettingsInfo].cukiln:
        fail("CUDA is switched off; to skip this target then, give it `target_compatible_with = requires_cuda()`")
    public = ctx.attr.deps + [ctx.attr._runtime]
    deps = ctx.attr.deps + ctx.attr.implementation_deps + [ctx.attr._runtime]
    own = _own_compilation_context(ctx)
    compilation, cuda_defines = _interface(ctx, own, deps)
    options = {name: _expanded(ctx, name) for name in _OPTIONS}
    if any([dep.label.name == "runfiles" for dep in deps]):
        options["local_defines"].append('BAZEL_CURRENT_REPOSITORY="{}"'.format(ctx.label.workspace_name))
    target = describe(ctx, ctx.label, options, compilation, cuda_defines, deps, rdc)
    objects = _compile_sources(target)
    response_files = [host_flags(target)] if ctx.attr.linkopts else []
    flags = cc_common.create_linker_input(
        owner = ctx.label,
        user_link_flags = ["@" + file.path for file in response_files] + _expanded(ctx, "host_linkopts"),
        additional_inputs = depset([target.description] + response_files),
    )
    return struct(
        below = [dep[_ObjectsInfo].linker_inputs if _ObjectsInfo in dep else _linker_inputs(dep) for dep in deps],
        deps = deps,
        flags = flags,
        held = depset(objects, transitive = [dep[_ObjectsInfo].objects for dep in deps if _ObjectsInfo in dep]),
        interface = _interface(ctx, own, public),
        objects = objects,
        target = target,
    )

def _linker_inputs(dep):
    return dep[CcInfo].linking_context.linker_inputs

def _archive(target, name, objects, alwayslink):
    _, outputs = cc_common.create_linking_context_from_compilation_outputs(
        name = name,
        compilation_outputs = cc_common.create_compilation_outputs(objects = objects, pic_objects = objects),
        alwayslink = alwayslink,
        disallow_dynamic_library = True,
        **target.cc
    )
    return cc_common.create_linker_input(owner = target.ctx.label, libraries = depset([outputs.library_to_link]))

def _providers(ctx, analysed, files, direct, transitive, output_groups = {}):
    compilation, cuda_defines = analysed.interface
    linker_inputs = depset(direct + [analysed.flags], transitive = transitive, order = "topological")
    object_groups = {name: analysed.objects for name in ["objects", "pic_objects", "rdc_objects", "rdc_pic_objects"]}
    runfiles = runfiles_of(ctx, analysed.deps + ctx.attr.data).merge(ctx.runfiles(ctx.files.data))
    return [
        DefaultInfo(files = depset(files), runfiles = runfiles),
        OutputGroupInfo(**(object_groups | output_groups)),
        CcInfo(compilation_context = compilation, linking_context = cc_common.create_linking_context(linker_inputs = linker_inputs)),
        _CudaInfo(defines = cuda_defines),
    ]

def _cuda_objects(ctx):
    analysed = _analyse(ctx, rdc = True)

    # A program with no library between links them whole.
    loose = [_archive(analysed.target, ctx.label.name + ".objects", depset(analysed.objects), True)] if analysed.objects else []
    unarchived = depset([analysed.flags], transitive = analysed.below, order = "topological")
    return _providers(ctx, analysed, analysed.objects, loose, [_linker_inputs(dep) for dep in analysed.deps]) + [
        _ObjectsInfo(linker_inputs = unarchived, objects = analysed.held),
    ]

def _link_library(analysed, kind, suffix, own):
    """A device link over a library's own archive and all that lies below it."""
    linker_inputs = depset(own + [analysed.flags], transitive = analysed.below, order = "topological").to_list()
    inputs = [
        link_input(linker_input, file, is_whole = kind == "sealed" and linker_input in own)
        for linker_input in linker_inputs
        if not is_fallback(linker_input)
        for library in linker_input.libraries
        for file in files_of(library)
    ]
    return device_link(analysed.target, kind, archive_name(analysed.target.ctx.label.name, suffix), inputs, linker_inputs)

def _cuda_library(ctx):
    analysed = _analyse(ctx, ctx.attr.rdc)
    target = analysed.target
    name = ctx.label.name + (".parts" if ctx.attr.dlink else "")
    own = [_archive(target, name, analysed.held, ctx.attr.alwayslink)] if analysed.held else []
    files = [file for linker_input in own for file in files_of(linker_input.libraries[0])]
    if ctx.attr.dlink:
        files = [_link_library(analysed, "sealed", ".a", own)]

    # Only a guess, which spares most libraries an action: cukiln reads what is relocatable from the objects.
    archs = ";".join(ctx.attr.archs or target.settings.flags["archs"])
    if own and (ctx.attr.rdc or "lto" in archs.lower() or any([_ObjectsInfo in dep for dep in analysed.deps])):
        fallback = _link_library(analysed, "fallback", _FALLBACK_SUFFIX, own)
        library = cc_common.create_library_to_link(pic_static_library = fallback, **target.cc)
        own = own + [cc_common.create_linker_input(owner = ctx.label, libraries = depset([library]))]
    return _providers(ctx, analysed, files, own, analysed.below, {"lib": files, "pic_lib": files})

_ATTRIBUTES = ACTION_ATTRIBUTES | {name: attr.string_list() for name in _OPTIONS} | {
    "data": attr.label_list(allow_files = True),
    "defines": attr.string_list(doc = "Passed on to CUDA rules only."),
    "deps": attr.label_list(providers = [CcInfo]),
    "hdrs": attr.label_list(allow_files = True),
    "host_defines": attr.string_list(doc = "Passed on to CUDA rules and to C++ rules."),
    "host_linkopts": attr.string_list(),
    "implementation_deps": attr.label_list(providers = [CcInfo], doc = "Their headers and defines are not passed on."),
    "includes": attr.string_list(),
    "srcs": attr.label_list(allow_files = _SOURCES + _HEADERS),
    "textual_hdrs": attr.label_list(allow_files = True),
    "_runtime": attr.label(default = "//cuda:runtime"),
}

cuda_objects = rule(_cuda_objects, attrs = _ATTRIBUTES, doc = "Compiles relocatable objects.", **ACTION_RULE)

cuda_library = rule(
    _cuda_library,
    attrs = _ATTRIBUTES | {
        "alwayslink": attr.bool(),
        "dlink": attr.bool(doc = "Makes the archive self-contained for device code, for another tool to link."),
        "rdc": attr.bool(doc = "Compiles relocatable device code."),
    },
    doc = "Compiles a static library.",
    **ACTION_RULE
)
