"""The flags, and the one target that brings their values and the tools to every rule."""

_FlagInfo = provider("A flag's values.", fields = ["values"])

SettingsInfo = provider(
    "What every action needs.",
    fields = {
        "compilers": "The toolkit's programs.",
        "cukiln": "The program, or None if CUDA is off.",
        "flags": "The values of each flag, by its name.",
        "toolkit_root": "A file that holds the toolkit's path.",
    },
)

def _flag(ctx):
    value = ctx.build_setting_value
    allowed = getattr(ctx.attr, "values", [])
    if allowed and value not in allowed:
        fail("`--{}` must be one of {}, not `{}`".format(ctx.label, allowed, value))
    return [_FlagInfo(values = value if type(value) == "list" else [value])]

bool_flag = rule(_flag, build_setting = config.bool(flag = True))
string_flag = rule(_flag, build_setting = config.string(flag = True), attrs = {"values": attr.string_list()})
repeatable_flag = rule(_flag, build_setting = config.string_list(flag = True, repeatable = True))

def _settings(ctx):
    return [SettingsInfo(
        compilers = ctx.files.compilers,
        cukiln = ctx.file.cukiln,
        flags = {flag.label.name: flag[_FlagInfo].values for flag in ctx.attr.flags},
        toolkit_root = ctx.file.toolkit_root,
    )]

settings = rule(
    _settings,
    attrs = {
        "compilers": attr.label_list(allow_files = True),
        "cukiln": attr.label(allow_single_file = True),
        "flags": attr.label_list(providers = [_FlagInfo]),
        "toolkit_root": attr.label(allow_single_file = True),
    },
)
