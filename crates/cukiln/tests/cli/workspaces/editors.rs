//! The compile database, as a real clangd reads it.

use crate::support::{Project, conda_environment};

#[test]
fn clangd_finds_the_errors_that_nvcc_finds_and_no_others() {
    let clangd = conda_environment("clangd", &["clang-tools=21", "clang-21"]).join("bin/clangd");
    let project = Project::copy_of("workspaces/clangd", "examples", "examples");
    project.add(
        r#"
=== BUILD
load("@rules_cuda//cuda:defs.bzl", "cuda_library")
genrule(name = "make", outs = ["made.h"], cmd = "echo '#define MADE 1' > $@")
cuda_library(
    name = "own",
    srcs = ["own.cu.cc"],
    hdrs = ["made.h"],
    include_prefix = "acme",
    defines = ["PAIR=1,2"],
    copts = ["-std=c++20", "--use_fast_math", "-Xcompiler", "-DHOST=1,-fno-gnu-unique"],
    rdc = True,
)
=== own.cu.cc
#include <acme/made.h>
#include <concepts>
extern __device__ int elsewhere;
constexpr int pair[] = {PAIR};
static_assert(pair[1] == MADE + HOST);
template <std::integral T> __global__ void kernel(T* out) { *out = __shfl_sync(~0u, threadIdx.x, elsewhere); }
void launch(int* out) { kernel<<<1, 1>>>(out); }"#,
    );
    assert_eq!(project.cukiln("compile-commands").ok().ran("cicc"), 0);
    let check =
        |file: &str| project.run(&clangd, &[&format!("--check={file}"), "--check-locations=false", "--log=error"]);
    let files = project.sh(
        "grep -o '\"file\": .*[.]cu[.c]*\"' compile_commands.json | cut -d'\"' -f4; ls examples/{common,nbody}/*.cuh",
    );
    assert!(files.lines().count() >= 10);
    files.lines().for_each(|file| drop(check(file).ok()));
    project.edit("own.cu.cc", "threadIdx.x", "threadIdx.w");
    assert!(check("own.cu.cc").stderr.contains("no member named 'w'"));

    project.cukiln("compile-commands --raw own").ok();
    let entries: serde_json::Value = serde_json::from_slice(&project.read("compile_commands.json")).unwrap();
    assert_eq!(entries[0]["arguments"][0].as_str(), project.nvcc().to_str());
}
