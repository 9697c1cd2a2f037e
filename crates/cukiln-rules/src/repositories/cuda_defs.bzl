"""What `@cuda//:defs.bzl` exports."""

load("//:facts.bzl", "IS_HERMETIC", "VERSION")

def if_cuda_toolkit_version_ge(required_version, if_true, if_false = []):
    return if_true if VERSION >= tuple(required_version) else if_false

def if_local_cuda_toolkit(if_true, if_false = []):
    return if_false if IS_HERMETIC else if_true

def if_deliverable_cuda_toolkit(if_true, if_false = []):
    return if_true if IS_HERMETIC else if_false
