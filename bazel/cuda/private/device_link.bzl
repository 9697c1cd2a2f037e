"""The rules that stand before and after Bazel's own link of a program or a shared library."""

load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load("@rules_cc//cc/common:cc_shared_library_info.bzl", "CcSharedLibraryInfo")
load(":actions.bzl", "ACTION_ATTRIBUTES", "ACTION_RULE", "archive_name", "describe", "descriptions_in", "device_link", "files_of", "link_input", "runfiles_of")
load(":library.bzl", "is_fallback")
load(":settings.bzl", "SettingsInfo")

# Starlark has no `while`.
_FOREVER = range(2147483647)

_NodeInfo = provider("A library in the graph that a linking context has flattened.", fields = ["children", "owner"])
_LinkInfo = provider(
    "What a shared library's device link knows.",
    fields = {
        "cuda_owners": "The labels of the CUDA rules in it.",
        "exports": "The labels of the libraries that it stands for.",
        "loaded": "The label and the summary of it and of each one that it loads.",
    },
)

def _node(target, ctx):
    values = [getattr(ctx.rule.attr, name, None) for name in dir(ctx.rule.attr)]
    deps = [dep for value in values for dep in (value if type(value) == "list" else [value]) if type(dep) == "Target"]
    return [_NodeInfo(children = [dep[_NodeInfo] for dep in deps if _NodeInfo in dep], owner = str(target.label))]

_graph = aspect(_node, attr_aspects = ["*"], required_providers = [CcInfo])

def _reach(ctx, ends = {}):
    """The labels below the target, as far as `ends` and no further."""
    reached = {}
    pending = [dep[_NodeInfo] for dep in ctx.attr.deps if _NodeInfo in dep]
    for _ in _FOREVER:
        if not pending:
            break
        node = pending.pop()
        if node.owner not in reached and node.owner not in ends:
            pending.extend(node.children)
        reached[node.owner] = True
    return reached

def _loaded_libraries(ctx):
    infos = [dep[CcSharedLibraryInfo] for dep in ctx.attr.dynamic_deps]
    return infos + depset(transitive = [info.dynamic_deps for info in infos]).to_list()

def _linker_input(original, libraries, keeps_flags):
    if keeps_flags and len(libraries) == len(original.libraries):
        return original
    return cc_common.create_linker_input(
        owner = original.owner,
        libraries = depset(libraries),
        user_link_flags = original.user_link_flags if keeps_flags else [],
        additional_inputs = depset(original.additional_inputs if keeps_flags else []),
    )

def _linked_deps(ctx):
    merged = cc_common.merge_cc_infos(cc_infos = [dep[CcInfo] for dep in ctx.attr.deps])
    everything = [it for it in merged.linking_context.linker_inputs.to_list() if not is_fallback(it)]
    loaded_libraries = _loaded_libraries(ctx)
    exported = {label: True for info in loaded_libraries for label in info.exports}
    hidden = _reach(ctx) if exported else {}
    reached = _reach(ctx, exported) if exported else {}
    static, dynamic = [], []
    for linker_input in everything:
        owner = str(linker_input.owner)
        is_static = owner not in exported and (owner in reached or owner not in hidden)
        (static if is_static else dynamic).append(linker_input)

    # As in Bazel's own rule, a shared library holds all of the first libraries below it that have code.
    with_code = {str(it.owner): True for it in static if any([files_of(library) for library in it.libraries])}
    is_shared_library = ctx.attr.kind == "cc_shared_library"
    whole = {label: True for label in _reach(ctx, with_code | exported) if label in with_code} if is_shared_library else {}
    cuda_owners = {str(it.owner): True for it in static if descriptions_in(it)}

    is_shared = is_shared_library or ctx.attr.linkshared
    inputs, passed_on = [], []
    shared_libraries = [it.dynamic_library for info in loaded_libraries for it in info.linker_input.libraries]
    for linker_input in static:
        owner = str(linker_input.owner)
        kept = []
        for library in linker_input.libraries:
            files = files_of(library, prefers_pic = is_shared)

            # One of these may repeat another's objects or hold a device link, so cukiln chooses among its members.
            may_repeat = owner in cuda_owners or not (library.objects or library.pic_objects)
            is_unpacked = bool(files) and (owner in whole or (library.alwayslink and may_repeat))
            is_whole = is_unpacked or library.alwayslink or bool(library.dynamic_library and not ctx.attr.linkstatic)
            inputs += [link_input(linker_input, file, is_whole, is_unpacked) for file in files]
            shared_libraries += [] if files else [library.dynamic_library]
            kept += [] if is_unpacked else [library]
        passed_on.append(_linker_input(linker_input, kept, keeps_flags = not is_shared_library))

    loaded = depset(transitive = [dep[_LinkInfo].loaded for dep in ctx.attr.dynamic_deps if _LinkInfo in dep])
    summaries = []
    linker_inputs = everything
    if ctx.attr._settings[SettingsInfo].cukiln:
        label = ctx.label.same_package_label(ctx.attr.linked)
        target = describe(ctx, label)
        summary = ctx.actions.declare_file(ctx.label.name + ".summary")
        summaries.append((str(label), summary))
        archive = device_link(
            target,
            "shared" if is_shared else "program",
            archive_name(ctx.label.name, ".lo"),
            inputs,
            static,
            shared_libraries = [file for file in shared_libraries if file],
            loaded = loaded.to_list(),
            linkopts = [word for option in ctx.attr.linkopts for word in option.split(" ")],
            summary = summary,
        )

        # Bazel's `cc_shared_library` ignores the flags of an input with no library, such as the toolkit's.
        carried = static if is_shared_library else []
        own = cc_common.create_linker_input(
            owner = ctx.label,
            libraries = depset([cc_common.create_library_to_link(pic_static_library = archive, alwayslink = True, **target.cc)]),
            user_link_flags = [flag for it in carried for flag in it.user_link_flags],
            additional_inputs = depset([file for it in carried for file in it.additional_inputs]),
        )
        linker_inputs = [own] + passed_on + dynamic
    linking_context = cc_common.create_linking_context(linker_inputs = depset(linker_inputs, order = "topological"))
    return [
        DefaultInfo(runfiles = runfiles_of(ctx, ctx.attr.deps)),
        CcInfo(compilation_context = merged.compilation_context, linking_context = linking_context),
        coverage_common.instrumented_files_info(ctx, dependency_attributes = ["deps"]),
        _LinkInfo(
            cuda_owners = cuda_owners,
            exports = (whole | {str(dep.label): True for dep in ctx.attr.deps}).keys(),
            loaded = depset(summaries, transitive = [loaded]),
        ),
    ]

linked_deps = rule(
    _linked_deps,
    attrs = ACTION_ATTRIBUTES | {
        "deps": attr.label_list(providers = [CcInfo], aspects = [_graph]),
        "dynamic_deps": attr.label_list(providers = [CcSharedLibraryInfo]),
        "kind": attr.string(values = ["cc_binary", "cc_shared_library"]),
        "linked": attr.string(doc = "The name of the program or shared library."),
        "linkopts": attr.string_list(),
        "linkshared": attr.bool(),
        "linkstatic": attr.bool(default = True),
    },
    doc = "Its dependencies, with one device link in place of their fallbacks.",
    **ACTION_RULE
)

def _shared_library(ctx):
    inner, link = ctx.attr.inner, ctx.attr.link[_LinkInfo]
    info = inner[CcSharedLibraryInfo]
    return [
        inner[DefaultInfo],
        inner[OutputGroupInfo],
        link,
        CcSharedLibraryInfo(
            dynamic_deps = info.dynamic_deps,
            exports = depset(list(info.exports) + link.exports).to_list(),
            # Two shared libraries may each hold the same device code, and cukiln warns of that.
            link_once_static_libs = [label for label in info.link_once_static_libs if label not in link.cuda_owners],
            linker_input = info.linker_input,
        ),
    ]

shared_library = rule(
    _shared_library,
    attrs = {"inner": attr.label(providers = [CcSharedLibraryInfo]), "link": attr.label(providers = [_LinkInfo])},
    doc = "Bazel's own shared library over `linked_deps`, exporting the dependencies that the user named.",
    provides = [CcSharedLibraryInfo],
)
