//! Device linking, seen through the files that it makes.

use object::{Object, ObjectSection, ObjectSymbol};

use crate::support::{Project, TOOLKIT};

pub const SHAPES: &str = "//... -- -//errors/...";
/// The shapes compile the same few sources, and with one seed they share that work.
pub const ONE_SEED: &str = "--@rules_cuda//cuda:copts=--frandom-seed=1";
pub const STATIC_RUNTIME: &str = "--@rules_cuda//cuda:runtime=@cuda//:cuda_runtime_static";

pub fn cases(name: &str) -> Project {
    Project::copy_of(name, "tests/cases/linking", "")
}

/// How often the linked device code in a program defines a symbol.
pub fn device_definitions(program: &[u8], name: &str) -> usize {
    let fatbins = object::File::parse(program).unwrap().section_by_name(".nv_fatbin").unwrap().data().unwrap().to_vec();
    let cubins: Vec<_> = (0..fatbins.len())
        .filter(|&at| fatbins[at..].starts_with(b"\x7fELF"))
        .map(|at| fatbins[at..].to_vec())
        .collect();
    let count = |cubin: &Vec<u8>| {
        object::File::parse(&cubin[..])
            .unwrap()
            .symbols()
            .filter(|it| it.name() == Ok(name) && !it.is_undefined())
            .count()
    };
    cubins.iter().map(count).sum()
}

fn dynamic_symbols(file: &[u8]) -> Vec<String> {
    object::File::parse(file).unwrap().dynamic_symbols().map(|symbol| symbol.name().unwrap().to_owned()).collect()
}

#[test]
fn every_shape_links_with_one_counter() {
    let project = cases("shapes");
    assert_eq!(project.cukiln("build //header_only:twice").ok().steps(), [""; 0]);
    assert_eq!(project.cukiln("build //diamond:test").ok().ran("nvlink"), 1);
    let lto = format!("--archs=lto_90 {ONE_SEED}");
    for (options, uses_shared_runtime) in [("", true), (STATIC_RUNTIME, false), (&lto, true)] {
        let run = project.cukiln(&format!("build {options} {SHAPES}")).ok();
        assert_eq!(run.stderr.matches("warning").count(), 1, "{}", run.stderr);
        run.says(&["each have their own copy of the device variables of `//two_shared_libraries:base`"]);
        for shape in ["alwayslink", "diamond", "lto_diamond", "sealed", "shared_objects", "objects_private"] {
            let program = project.read(format!("cukiln-bin/{shape}/test"));
            assert_eq!(device_definitions(&program, "counter"), 1, "{shape} {options}");
            assert_eq!(dynamic_symbols(&program).contains(&"cudaGetLastError".to_owned()), uses_shared_runtime);
        }
    }
    let exported = dynamic_symbols(&project.read("cukiln-bin/shared_library/libcounter.so"));
    assert!(exported.contains(&"_Z8left_addi".to_owned()));
    assert!(!exported.iter().any(|name| name.contains("__fatbinwrap") || name.contains("RegisterLinkedBinary")));
    // With no GPU the program fails, but only after it and its libraries have loaded.
    assert!(
        project
            .run("sh", &["-c", "cd / && \"$0\"", project.root.join("cukiln-bin/shared_library/test").to_str().unwrap()])
            .code
            <= 1
    );
}

#[test]
fn what_cannot_link_is_explained() {
    let project = cases("link-errors");
    let fails = |target: &str, phrases: &[&str]| {
        let run = project.cukiln(&format!("build //errors/{target}")).fails(1, phrases);
        assert!(!run.stderr.contains("nvlink error") && !run.stderr.contains("ptxas fatal"), "{}", run.stderr);
    };
    fails(
        "arch_mismatch:test",
        &[
            "arch_mismatch:base`, which `//errors/arch_mismatch:left`",
            "no device code for sm_90",
            "arch_mismatch:test`",
        ],
    );
    fails("forgot_rdc:left", &["forgot_rdc:left` calls the device function `bump(int)`", "set `rdc = True`"]);
    fails(
        "private_header:outsider",
        &[":outsider` includes `src/base.cuh`", "`implementation_deps` edge from `//errors/private_header:left`"],
    );
    fails(
        "across_shared_libraries:left_shared",
        &[":left` uses `bump(int)`", "shared library `//errors/across_shared_libraries:base_shared`"],
    );
    project.edit("errors/arch_mismatch/BUILD.bazel", "name = \"left\",", "name = \"left\", archs = [\"sm_80\"],");
    project.cukiln("build //errors/arch_mismatch:test --archs=").fails(1, &["no architecture in common"]);

    project.edit("chain/BUILD.bazel", "srcs = [\"//src:base.cu\"],", "");
    project
        .cukiln("build //chain:test")
        .fails(1, &["`//chain:left` uses `bump(int)`, which nothing in `//chain:test` defines"]);
    project.edit("alwayslink/BUILD.bazel", "\"//src:left.cu\"", "\"//src:left.cu\", \"//src:base.cu\"");
    project.cukiln("build //alwayslink:test").fails(1, &["the same module id", "two builds of one source file"]);
    project.write("src/again.cu", "__device__ int counter;\n");
    project.edit("alwayslink/BUILD.bazel", "left.cu\", \"//src:base.cu", "left.cu\", \"//src:again.cu");
    project
        .cukiln("build //alwayslink:test")
        .fails(1, &["`//alwayslink:left` and `//alwayslink:base` both define the device symbol"]);
    project.write("src/left.cu", "extern __device__ int counter;\n__global__ void k() { ++counter; }\n");
    fails("forgot_rdc:left", &["`extern` device variable `counter`", "private copy", "set `rdc = True`"]);
}

pub fn link_sealed_with_gxx(project: &Project) {
    project.edit("nested_launch/BUILD.bazel", "cuda_test", "cuda_library");
    project.edit("nested_launch/BUILD.bazel", "rdc = True", "rdc = True, dlink = True");
    project.cukiln("build //sealed:left //nested_launch:test").ok();
    let runtime = format!("-L{0}/lib64 -L{0}/lib -lcudart_static -ldl -lpthread -lrt", TOOLKIT.display());
    for inputs in
        ["-I. src/left_only.cc cukiln-bin/sealed/libleft.a -o left", "cukiln-bin/nested_launch/libtest.a -o nested"]
    {
        project.run("g++", &inputs.split(' ').chain(runtime.split(' ')).collect::<Vec<_>>()).ok();
    }
}

#[test]
fn a_sealed_archive_links_with_plain_gxx_and_the_runtime_alone() {
    let project = cases("sealed");
    link_sealed_with_gxx(&project);
    assert_eq!(device_definitions(&project.read("left"), "counter"), 1);
    assert_eq!(device_definitions(&project.read("nested"), "result"), 1);
}

#[test]
fn device_links_are_split_by_architecture_and_take_compatible_code() {
    let project = cases("link-archs");
    assert_eq!(project.cukiln("build //chain:test --archs=sm_80;sm_90a;sm_100f").ok().ran("nvlink"), 3);
    project.edit("chain/BUILD.bazel", "name = \"base\",", "name = \"base\", archs = [\"sm_80\", \"compute_90\"],");
    assert!(!project.cukiln("build //chain:test --archs=sm_86;9.0+PTX").ok().stderr.contains("warning"));
    project.cukiln("build //chain:test --archs=8.6+PTX").ok().says(&["machine code in place of the PTX compute_86"]);
    project.edit("chain/BUILD.bazel", "\"compute_90\"", "\"sm_90a\"");
    project.cukiln("build //chain:test --archs=sm_90").fails(1, &["it has only sm_80, sm_90a"]);
}

#[test]
fn flags_reach_the_link_that_they_are_meant_for() {
    let project = cases("linkopts");
    project.run(project.nvcc(), &["-lib", "-rdc=true", "-arch=sm_90", "-I.", "src/base.cu", "-o", "libbump.a"]).ok();
    let build = "load('@rules_cuda//cuda:defs.bzl', 'cuda_binary')\n\
        cuda_binary(name = 'libleft.so', srcs = ['//src:left.cu', '//src:left.h', '//src:base.cuh'], rdc = True, linkshared = True,\n\
            archs = ['lto_90'], ptxasopts = ['-v'], linkopts = ['-L.', '-lbump', '-Xnvlink', '--dump-callgraph', '-Wl,--no-undefined'])\n\
        cc_binary(name = 'app', srcs = ['//src:left_only.cc', '//src:left.h', ':libleft.so'])";
    project.write("BUILD", build);
    project.cukiln("build app").ok().says(&["callgraph", "registers"]);
    assert_eq!(device_definitions(&project.read("cukiln-bin/libleft.so"), "counter"), 1);
}

#[test]
fn a_template_kernel_in_two_libraries_with_different_architectures_draws_a_warning() {
    let build = "load('@rules_cuda//cuda:defs.bzl', 'cuda_library')\n\
        [cuda_library(name = name, srcs = ['k.cu'], archs = [arch], local_defines = ['NAME=' + name],\n\
            copts = ['-static-global-template-stub=false']) for name, arch in [('one', 'sm_80'), ('two', 'sm_90')]]\n\
        cc_binary(name = 'app', srcs = ['main.cc'], deps = [':one', ':two'])";
    let source = "template <class T> __global__ void k(T) {}\nvoid NAME() { k<<<1, 1>>>(1); }\n";
    let main = "void one(), two();\nint main() { one(), two(); }\n";
    let project = Project::with_files("mixed-kernel", &[("BUILD", build), ("k.cu", source), ("main.cc", main)]);
    for _fresh_and_cached in 0..2 {
        project.cukiln("build app").ok().says(&["`void k<int>(int)`", "`//:one` for sm_80", "`//:two` for sm_90"]);
    }
    project.edit("BUILD", "sm_90", "sm_80");
    assert!(!project.cukiln("build app").ok().stderr.contains("warning"));
}

#[test]
fn hundreds_of_relocatable_objects_link() {
    let build = "load('@rules_cuda//cuda:defs.bzl', 'cuda_binary')\n\
        cuda_binary(name = 'app', srcs = ['main.cu'] + glob(['*.o']), rdc = True)";
    let files = [("BUILD", build), ("main.cu", "int main() {}\n"), ("m000.cu", "__device__ int m000;\n")];
    let project = Project::with_files("many-objects", &files);
    project.cukiln("nvcc -dc m000.cu --no-compress -Xcompiler -fPIC").ok();
    let first = project.read("m000.o");
    for number in 1..600 {
        let mut copy = first.clone();
        for at in (0..first.len()).filter(|&at| first[at..].starts_with(b"m000")) {
            copy[at..at + 4].copy_from_slice(format!("m{number:03}").as_bytes());
        }
        project.write(format!("m{number:03}.o"), copy);
    }
    project.cukiln("build app").ok();
    assert_eq!(device_definitions(&project.read("cukiln-bin/app"), "m599"), 1);
}

#[test]
fn dynamic_shared_memory_keeps_no_object_out_of_a_sealed_archive() {
    let build = "load('@rules_cuda//cuda:defs.bzl', 'cuda_library')\n\
        cuda_library(name = 'base', srcs = ['k.cu'], rdc = True)\ncuda_library(name = 'top', deps = [':base'], dlink = True)";
    let source = "__device__ int counter;\nextern __shared__ int scratch[];\n__global__ void k() { counter = scratch[1]; }\n\
        int main() { k<<<1, 1, 8>>>(); }\n";
    let project = Project::with_files("dynamic-shared", &[("BUILD", build), ("k.cu", source)]);
    project.cukiln("build top").ok();
    project.run("g++", &["cukiln-bin/libtop.a", &format!("-L{}/lib64", TOOLKIT.display()), "-lcudart"]).ok();
    assert_eq!(device_definitions(&project.read("a.out"), "counter"), 1);
}
