"""The actions. Each hands cukiln attributes and files as they are, and cukiln decides what they mean."""

load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load(":settings.bzl", "SettingsInfo")

_COMPILE_ACTION = "c++-compile"
_DESCRIPTION_SUFFIX = ".cukiln.json"

ACTION_ATTRIBUTES = {
    "archs": attr.string_list(doc = "GPU architectures, in place of the flag's."),
    "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    "_settings": attr.label(default = ":settings"),
}
ACTION_RULE = {"fragments": ["cpp"], "provides": [CcInfo], "toolchains": use_cc_toolchain()}

def describe(ctx, label, attributes = {}, compilation = None, cuda_defines = depset(), deps = [], rdc = False):
    """Writes the file from which cukiln learns about a target.

    Args:
      ctx: The target's context.
      label: What messages call it.
      attributes: Its lists of options, by name.
      compilation: The `CompilationContext` of its compiles.
      cuda_defines: The defines that reach CUDA compiles only.
      deps: Its dependencies, for messages.
      rdc: Whether it asks for relocatable code.

    Returns:
      What the other functions here take as `target`.
    """
    settings = ctx.attr._settings[SettingsInfo]
    compilation = compilation or cc_common.create_compilation_context()
    cc_toolchain = find_cc_toolchain(ctx)
    features = cc_common.configure_features(
        ctx = ctx,
        cc_toolchain = cc_toolchain,
        requested_features = ctx.features,
        unsupported_features = ctx.disabled_features,
    )
    description = ctx.actions.declare_file(ctx.label.name + _DESCRIPTION_SUFFIX)
    ctx.actions.write(description, json.encode({
        "attributes": attributes | {"archs": ctx.attr.archs},
        "copts": ctx.fragments.cpp.copts,
        "cuda_defines": cuda_defines.to_list(),
        "cxxopts": ctx.fragments.cpp.cxxopts,
        "defines": compilation.defines.to_list(),
        "deps": [str(dep.label) for dep in deps],
        "disabled_features": ctx.disabled_features,
        "features": ctx.features,
        "flags": settings.flags,
        "host_compiler": cc_common.get_tool_for_action(feature_configuration = features, action_name = _COMPILE_ACTION),
        "includes": compilation.includes.to_list(),
        "label": str(label),
        "mode": ctx.var["COMPILATION_MODE"],
        "quote_includes": compilation.quote_includes.to_list(),
        "rdc": rdc,
        "system_includes": compilation.system_includes.to_list() + compilation.external_includes.to_list(),
        "toolchain_flags": cc_common.get_memory_inefficient_command_line(
            feature_configuration = features,
            action_name = _COMPILE_ACTION,
            variables = cc_common.create_compile_variables(feature_configuration = features, cc_toolchain = cc_toolchain),
        ),
        "toolkit": settings.toolkit_root.path,
    }))
    return struct(
        cc = {"actions": ctx.actions, "cc_toolchain": cc_toolchain, "feature_configuration": features},
        ctx = ctx,
        description = description,
        headers = compilation.headers,
        settings = settings,
    )

def descriptions_in(linker_input):
    """A CUDA rule's description travels with its objects, through any rule, to the device link."""
    return [file for file in linker_input.additional_inputs if file.path.endswith(_DESCRIPTION_SUFFIX)]

def _run(target, command, outputs, arguments, inputs, mnemonic, message):
    settings = target.settings
    target.ctx.actions.run(
        executable = settings.cukiln,
        arguments = ["bazel", command] + [file.path for file in [target.description, outputs[0]] + arguments],
        inputs = depset([target.description, settings.toolkit_root] + arguments, transitive = [inputs]),
        tools = depset(settings.compilers, transitive = [target.cc["cc_toolchain"].all_files]),
        outputs = outputs,
        mnemonic = mnemonic,
        progress_message = message,
        use_default_shell_env = True,
    )
    return outputs[0]

def compile(target, source, name):
    """Compiles a source to the object `name`."""
    output = target.ctx.actions.declare_file(name)
    return _run(target, "compile", [output], [source], target.headers, "CudaCompile", "Compiling " + source.short_path)

def host_flags(target):
    """A response file with the host linker's share of `linkopts`."""
    output = target.ctx.actions.declare_file(target.ctx.label.name + ".linkopts")
    return _run(target, "host-flags", [output], [], depset(), "CudaLinkopts", "Reading the linkopts of %{label}")

def files_of(library, prefers_pic = True):
    """What a static link takes from a `LibraryToLink`: its archive, else its objects."""
    archives = [archive for archive in [library.static_library, library.pic_static_library] if archive]
    return (archives[-1:] if prefers_pic else archives[:1]) or library.pic_objects or library.objects or []

def link_input(linker_input, file, is_whole = False, is_unpacked = False):
    """One archive or object of a device link."""
    return struct(file = file, is_unpacked = is_unpacked, is_whole = is_whole, owner = str(linker_input.owner))

def device_link(target, kind, name, inputs, linker_inputs, shared_libraries = [], loaded = [], linkopts = [], summary = None):
    """Makes an archive with a device link.

    Args:
      target: From `describe`.
      kind: `program`, `shared`, `sealed` or `fallback`.
      name: The archive's name.
      inputs: Results of `link_input`, in link order.
      linker_inputs: The `LinkerInput`s whose flags apply.
      shared_libraries: Files of the shared libraries that are linked.
      loaded: For each shared library with a device link that is loaded, its label and its `summary`.
      linkopts: More flags of the host link.
      summary: A file in which to say what device code was linked.

    Returns:
      The archive.
    """
    actions = target.ctx.actions
    output = actions.declare_file(name)
    request = actions.declare_file(name + ".json")
    actions.write(request, json.encode({
        "archives": [
            {
                "is_prebuilt": input.file.is_source,
                "is_unpacked": input.is_unpacked,
                "is_whole": input.is_whole,
                "owner": input.owner,
                "path": input.file.path,
            }
            for input in inputs
        ],
        "host_flags": [flag for linker_input in linker_inputs for flag in linker_input.user_link_flags] + linkopts,
        "kind": kind,
        "loaded": [(label, file.path) for label, file in loaded],
        "rules": [file.path for linker_input in linker_inputs for file in descriptions_in(linker_input)],
        "shared_libraries": [file.path for file in shared_libraries],
        "summary": summary and summary.path,
    }))
    files = [input.file for input in inputs] + shared_libraries + [file for _, file in loaded]
    files += [file for linker_input in linker_inputs for file in linker_input.additional_inputs]
    outputs = [output] + ([summary] if summary else [])
    return _run(target, "link", outputs, [request], depset(files), "CudaDeviceLink", "Linking device code of %{label}")

def archive_name(name, suffix):
    """`dir/libname.a` for the target `dir/name` and the suffix `.a`."""
    directory, slash, base = name.rpartition("/")
    return directory + slash + "lib" + base + suffix

def runfiles_of(ctx, targets):
    """All that these targets need to run."""
    return ctx.runfiles().merge_all([target[DefaultInfo].default_runfiles for target in targets])
