//! Real builds with a second toolkit, and with clang.

use crate::linking::{ONE_SEED, SHAPES, cases, device_definitions};
use crate::promise::check_slicing_cases;
use crate::random_graphs::Graph;
use crate::support::{Project, conda_environment};

fn with_cuda_12_9(mut project: Project) -> Project {
    let packages = [
        "cuda-version=12.9",
        "cuda-nvcc-tools",
        "cuda-nvcc-impl",
        "cuda-cudart-dev",
        "cuda-cudart-static",
        "libcurand-dev",
    ];
    project.env.insert("CUDA_PATH", conda_environment("cuda-12.9", &packages));
    project
}

#[test]
fn conda_forges_toolkit_links_every_shape_and_keeps_the_promise() {
    let project = with_cuda_12_9(cases("conda"));
    project.cukiln(&format!("build {ONE_SEED} {SHAPES}")).ok();
    assert_eq!(device_definitions(&project.read("cukiln-bin/lto_diamond/test"), "counter"), 1);
    // Before CUDA 13 a device variable's host twin is exported, and another library's could take its place.
    for archs in ["sm_90", "lto_90"] {
        project.cukiln(&format!("build //two_shared_libraries:left_shared --archs={archs}")).ok();
        let table =
            project.run("readelf", &["-W", "--dyn-syms", "cukiln-bin/two_shared_libraries/libleft_shared.so"]).stdout;
        assert!(table.lines().any(|line| line.ends_with(" counter") && line.contains("PROTECTED")), "{table}");
    }
    for seed in 0..3 {
        Graph::random(seed).build_in(&with_cuda_12_9(Project::new("conda-graph")).with_cache_of(&project));
    }
    let slicing = Project::copy_of("conda-slicing", "tests/cases/slicing", "");
    check_slicing_cases(&with_cuda_12_9(slicing).with_cache_of(&project));
}

#[test]
fn clang_compiles_host_code_and_cuda_with_relocatable_code() {
    let clang = conda_environment("clang", &["clangxx=19"]).join("bin/clang");
    let project = with_cuda_12_9(cases("clang"));
    let as_host = format!("--repo_env=CC={}", clang.display());
    assert!(!project.cukiln(&format!("build //diamond:test --verify {as_host}")).ok().noted("run whole"));

    let build = format!("build //diamond:test {as_host} --@rules_cuda//cuda:compiler=clang");
    project.edit(
        "src/base.cu",
        "__device__ int counter = 0;",
        "#ifdef __CUDA_ARCH__\n#include \"src/twice.cuh\"\n#endif\n__device__ int counter = 0;",
    );
    project.edit("diamond/BUILD.bazel", "\"//src:base.cu\"", "\"//src:base.cu\", \"//src:twice.cuh\"");
    let run = project.cukiln(&build).ok();
    assert_eq!((run.ran("cicc"), run.ran("nvlink")), (0, 1));
    assert_eq!(device_definitions(&project.read("cukiln-bin/diamond/test"), "counter"), 1);
    assert_eq!(project.cukiln(&build).ok().steps(), [""; 0]);
    project.write("src/twice.cuh", "#error a header that only the device pass reads\n");
    project.cukiln(&build).fails(1, &["only the device pass reads"]);
}
