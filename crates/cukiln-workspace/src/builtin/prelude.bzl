"""Bazel's functions that macros use, and that are simplest to write in Starlark."""

def depset(direct = None, order = "default", *, transitive = None):
    below = [item for other in transitive or [] for item in other.to_list()]
    own = list(direct or [])
    items = own + below if order in ["preorder", "topological"] else below + own
    return struct(to_list = lambda: list({item: None for item in items}))

def provider(*_doc, **settings):
    def make(**fields):
        return struct(**fields)

    init = settings.get("init")
    return (lambda *args, **kwargs: make(**init(*args, **kwargs)), make) if init else make

def module_extension(implementation, **_settings):
    return struct(implementation = implementation)
