//! CMake, Make and Meson, each set up as the manual says.

use std::path::Path;

use crate::linking::{cases, device_definitions};
use crate::support::{CUKILN, Project, Run, TOOLKIT, conda_environment};

const CMAKE: &str = "cmake_minimum_required(VERSION 3.24)\nproject(app CXX CUDA)\nfind_package(CUDAToolkit REQUIRED)\n\
    set(CMAKE_CUDA_SEPARABLE_COMPILATION ON)\ninclude_directories(.)\nadd_library(left STATIC src/base.cu src/left.cu)\n\
    add_executable(app src/left_only.cc)\ntarget_link_libraries(app left CUDA::cudart)\n";
const MESON: &str = "project('app', 'cpp', 'cuda')\n\
    executable('app', 'src/base.cu', 'src/left.cu', 'src/left_only.cc', cuda_args: ['-rdc=true'])\n";
const MAKE: &str = "NVCC ?= nvcc\nbuild/app: src/base.cu src/left.cu src/left_only.cc src/base.cuh\n\
    \tmkdir -p build\n\t$(NVCC) -rdc=true -I. $(filter-out %.cuh,$^) -o $@\n";

/// A project with cukiln and the build tools on its PATH, after `first`.
fn project(name: &str, file: &str, text: &str, first: &Path) -> Project {
    let mut project = cases(name);
    project.write(file, text);
    let tools = conda_environment("build-tools", &["cmake", "ninja", "meson"]).join("bin");
    let path = [project.outside.join(first), Path::new(CUKILN).with_file_name(""), tools];
    let inherited = std::env::var_os("PATH").unwrap();
    project.env.insert(
        "PATH",
        std::env::join_paths(path.into_iter().chain(std::env::split_paths(&inherited))).unwrap().into(),
    );
    project
}

fn shell(project: &Project, line: &str) -> Run {
    project.run("sh", &["-c", line]).ok()
}

/// Builds, edits a header without changing the device code, and builds again.
fn check(project: &Project, build: &str) {
    assert_eq!(shell(project, build).ran("ptxas"), 2);
    assert_eq!(device_definitions(&project.read("build/app"), "counter"), 1);
    project.edit("src/base.cuh", "int amount);", "int amount); int on_the_host();");
    let run = shell(project, build);
    assert_eq!((run.ran("cudafe++"), run.ran("ptxas")), (2, 0));
}

#[test]
fn cmake_takes_it_as_a_launcher() {
    let project = project("cmake-launcher", "CMakeLists.txt", CMAKE, &TOOLKIT.join("bin"));
    shell(&project, "cmake -B build -G Ninja -DCMAKE_CUDA_COMPILER_LAUNCHER=cukiln");
    check(&project, "cmake --build build");
}

#[test]
fn cmake_takes_it_as_a_link_named_nvcc() {
    let project = project("cmake-link", "CMakeLists.txt", CMAKE, Path::new(""));
    fs_err::os::unix::fs::symlink(CUKILN, project.outside.join("nvcc")).unwrap();
    shell(&project, "cmake -B build -G 'Unix Makefiles'");
    check(&project, "cmake --build build -j2");
}

#[test]
fn make_compiles_and_links_in_one_call() {
    check(&project("make", "Makefile", MAKE, Path::new("")), "make -j2 NVCC='cukiln nvcc'");
}

#[test]
fn meson_takes_it_as_its_compiler() {
    let project = project("meson", "meson.build", MESON, &TOOLKIT.join("bin"));
    project.write("cukiln.ini", "[binaries]\ncuda = ['cukiln', 'nvcc']\n");
    shell(&project, "meson setup --native-file cukiln.ini --buildtype release build");
    check(&project, "meson compile -C build");
}
