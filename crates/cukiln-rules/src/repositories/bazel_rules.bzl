"""The rules that the toolkit's repositories use, when Bazel reads them."""

def _flag(_ctx):
    return []

bool_flag = rule(_flag, build_setting = config.bool(flag = True))
string_flag = rule(_flag, build_setting = config.string(flag = True))

def _missing(ctx):
    fail(ctx.attr.message)

missing = rule(_missing, attrs = {"message": attr.string()})

def _write_file(ctx):
    output = ctx.actions.declare_file(ctx.attr.out)
    ctx.actions.write(output, ctx.attr.content, is_executable = ctx.attr.is_executable)
    return [DefaultInfo(files = depset([output]))]

write_file = rule(_write_file, attrs = {"content": attr.string(), "is_executable": attr.bool(), "out": attr.string()})
