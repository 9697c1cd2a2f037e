"""The extension that makes the toolkit's repositories. cukiln finds or installs the toolkit, and writes them."""

# What cukiln reads to choose a toolkit.
_VARIABLES = [
    "CONDA_PREFIX",
    "CUDA_HOME",
    "CUDA_PATH",
    "CUKILN_REDIST_URL",
    "CUKILN_TOOLKIT_DIR",
    "HERMETIC_CUDA_COMPUTE_CAPABILITIES",
    "TF_CUDA_COMPUTE_CAPABILITIES",
    "TF_NEED_CUDA",
    "VIRTUAL_ENV",
] + [
    pattern.format(product)
    for product in ["CUDA", "CUDNN", "NCCL", "NVSHMEM"]
    for pattern in ["HERMETIC_{}_VERSION", "LOCAL_{}_PATH", "TF_{}_VERSION", "{}_LIB_DIR", "{}_PATH"]
]
_DOWNLOAD_SECONDS = 3600

def _ask_cukiln(context, arguments, environment = {}):
    name = context.getenv("CUKILN") or "cukiln"
    program = context.path(name) if name.startswith("/") else context.which(name)
    if not program or not program.exists:
        fail("`{}` was not found: install cukiln, or give its absolute path with `--repo_env=CUKILN=PATH`".format(name))
    result = context.execute([program, "bazel"] + arguments, environment = environment, timeout = _DOWNLOAD_SECONDS)
    if result.return_code != 0:
        fail(result.stderr)
    if result.stderr:
        print(result.stderr)  # buildifier: disable=print
    return result.stdout.splitlines()

def _toolkit_repository(repository_ctx):
    attributes = repository_ctx.attr
    environment = {}
    if attributes.components:
        environment["LOCAL_CUDA_PATH"] = str(repository_ctx.path(attributes.components).dirname)
    cukiln, nvcc = _ask_cukiln(repository_ctx, ["repository", attributes.repository, repository_ctx.workspace_root], environment)
    for path in [cukiln, repository_ctx.workspace_root.get_child("cukiln.lock")] + ([] if attributes.components else [nvcc]):
        repository_ctx.watch(path)

_repository = repository_rule(
    _toolkit_repository,
    attrs = {
        "components": attr.label(),
        "repository": attr.string(),
        "tags_read": attr.string(doc = "cukiln reads the tags in MODULE.bazel itself. This makes it run again when they change."),
    },
    configure = True,
    environ = _VARIABLES,
)

def _merged_components(repository_ctx):
    for text in repository_ctx.attr.archives:
        repository_ctx.download_and_extract(**json.decode(text))

    # nvcc looks for libraries in lib64, which NVIDIA's archives do not have.
    if not repository_ctx.path("lib64").exists:
        repository_ctx.symlink("lib", "lib64")
    repository_ctx.file("BUILD.bazel")

_components = repository_rule(_merged_components, attrs = {"archives": attr.string_list()})

def _archive_of(tag):
    urls = ([tag.url] if tag.url else []) + tag.urls
    return json.encode({"integrity": tag.integrity, "sha256": tag.sha256, "stripPrefix": tag.strip_prefix, "url": urls})

def _toolchain(module_ctx):
    roots = [module.tags for module in module_ctx.modules if module.is_root]
    toolkits = [tag for tags in roots for tag in tags.toolkit]
    releases = [tag for tags in roots for tag in tags.redist_json]
    archives = [_archive_of(tag) for tags in roots for tag in tags.component]
    if archives:
        _components(name = "cukiln_components", archives = archives)
    repositories = {tag.name: "cuda" for tag in toolkits} | {repository: repository for repository in _ask_cukiln(module_ctx, ["repositories"])}
    for name, repository in repositories.items():
        _repository(
            name = name,
            components = "@cukiln_components//:BUILD.bazel" if archives else None,
            repository = repository,
            tags_read = repr([tag.toolkit_path for tag in toolkits] + [(tag.version, tag.urls, tag.sha256) for tag in releases]),
        )

    # Nothing here belongs in MODULE.bazel.lock: cukiln.lock pins the toolkit.
    return module_ctx.extension_metadata(reproducible = True)

def _tag(strings, string_lists = [], **others):
    return tag_class(attrs = {name: attr.string() for name in strings} | {name: attr.string_list() for name in string_lists} | others)

toolchain = module_extension(
    _toolchain,
    tag_classes = {
        "component": _tag(["component_name", "descriptive_name", "integrity", "name", "sha256", "strip_prefix", "url", "version"], ["urls"]),
        "redist_json": _tag(["integrity", "name", "sha256", "version"], ["components", "platforms", "urls"]),
        "toolkit": _tag(["nvcc_version", "toolkit_path", "version"], name = attr.string(default = "cuda"), components_mapping = attr.string_dict()),
    },
)
