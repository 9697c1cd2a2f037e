"""What `@bazel_skylib//lib:selects.bzl` exports."""

def _with_or_dict(input_dict):
    branches = {}
    for conditions, value in input_dict.items():
        for condition in conditions if type(conditions) == "tuple" else [conditions]:
            if condition in branches:
                fail("the condition %s is given twice" % condition)
            branches[condition] = value
    return branches

def _with_or(input_dict, no_match_error = ""):
    return select(_with_or_dict(input_dict), no_match_error = no_match_error)

selects = struct(config_setting_group = native.config_setting_group, with_or = _with_or, with_or_dict = _with_or_dict)
