//! The module in `bazel/`, under a real Bazel with no network.

use std::path::PathBuf;

use crate::linking::{ONE_SEED, cases, device_definitions};
use crate::support::{CUKILN, Project, Run, TOOLKIT, repository};

pub const SHAPES: &str = "-- //... -//errors/...";

/// A project, and a Bazel server for it that stops when this is dropped.
pub struct Bazel {
    pub project: Project,
    environment: PathBuf,
}

impl Bazel {
    pub fn new(project: Project, version: &str) -> Self {
        let environment =
            PathBuf::from(project.run(repository().join("tools/bazel-env"), &[version]).ok().stdout.trim());
        let real = environment.join("bin/bazel-real");
        let offline = project.run(repository().join("tools/bazel-offline"), &[real.to_str().unwrap(), "../modules"]);
        let outside = project.outside.display();
        let options = format!(
            "common --repo_env=CUKILN={CUKILN} --curses=no --color=no\n\
             build --action_env=CUKILN_CACHE_DIR --action_env=CUKILN_LOG --sandbox_add_mount_pair=/tmp\n\
             build --spawn_strategy=sandboxed\nbuild:store --sandbox_writable_path={outside}\n"
        );
        project.write("../offline.rc", offline.ok().stdout + &options);
        Self { project, environment }
    }

    /// The linking cases, with this module in place of rules_cuda.
    fn with_cases(name: &str, version: &str) -> Self {
        let project = cases(name);
        let module = format!(
            "bazel_dep(name = 'rules_cukiln', repo_name = 'rules_cuda')\n\
             local_path_override(module_name = 'rules_cukiln', path = {:?})",
            repository().join("bazel")
        );
        project.edit("MODULE.bazel", "bazel_dep(name = \"rules_cuda\", version = \"0.3.0\")", &module);
        Self::new(project, version)
    }

    /// The same, with the cases' programs and shared libraries loaded from the module too.
    pub fn with_shapes(name: &str, version: &str) -> Self {
        let bazel = Self::with_cases(name, version);
        let replace = r"s,@rules_cc//cc:\(cc_test\|cc_shared_library\|defs\).bzl,@rules_cuda//cuda:defs.bzl,";
        bazel.project.run("find", &[".", "-name", "BUILD.bazel", "-exec", "sed", "-i", replace, "{}", "+"]).ok();
        bazel
    }

    /// Runs a command whose arguments are separated by spaces.
    pub fn run(&self, args: &str) -> Run {
        let (environment, outside) = (self.environment.display(), self.project.outside.display());
        let startup = [
            format!("--output_user_root={environment}/share/bazel"),
            format!("--server_javabase={environment}/lib/jvm"),
            format!("--output_base={outside}/output"),
        ];
        let fixed = "--nosystem_rc --nohome_rc --bazelrc=../offline.rc --max_idle_secs=60 --host_jvm_args=-XX:TieredStopAtLevel=1";
        let words = startup.iter().map(String::as_str).chain(fixed.split(' ')).chain(args.split(' '));
        self.project.run(self.environment.join("bin/bazel-real"), &words.collect::<Vec<_>>())
    }

    fn counters_in(&self, output: &str) -> usize {
        device_definitions(&self.project.read(format!("bazel-bin/{output}")), "counter")
    }
}

impl Drop for Bazel {
    fn drop(&mut self) {
        self.run("shutdown");
    }
}

fn every_shape_links(version: &str) -> Bazel {
    let bazel = Bazel::with_shapes(&format!("bazel-{version}-shapes"), version);
    bazel.project.edit(".bazelrc", "archs=sm_90", &format!("archs=sm_90 {ONE_SEED}"));
    let run = bazel.run(&format!("build --config=store {SHAPES}")).ok();
    assert!(!run.noted("run whole") && !run.noted("not sliced, because of cicc's flag `--"), "{run:#?}");
    run.says(&["each have their own copy of the device variables of `//two_shared_libraries:base`"]);
    let shapes = "alwayslink cc_middle chain diamond lto_diamond lto_mixed objects_chain objects_on_library \
        objects_private private_deps private_objects sealed shared_objects";
    for shape in shapes.split_whitespace() {
        assert_eq!(bazel.counters_in(&format!("{shape}/test")), 1, "{shape}");
    }
    assert_eq!(bazel.counters_in("shared_library/libcounter.so"), 1);
    let exported = bazel.project.run("nm", &["--dynamic", "bazel-bin/shared_library/libcounter.so"]).ok().stdout;
    assert!(exported.contains("T _Z8left_addi") && !exported.contains("__fatbinwrap"), "{exported}");
    for program in ["shared_library", "two_shared_libraries"].map(|shape| format!("bazel-bin/{shape}/test")) {
        assert!(!bazel.project.read(&program).windows(10).any(|name| name == b".nv_fatbin"), "{program}");
        // With no GPU the program fails, but only after it and its libraries have loaded.
        assert!(bazel.project.run(bazel.project.root.join(program), &[]).code <= 1);
    }
    bazel
}

#[test]
fn bazel_7_links_every_shape_and_explains_what_cannot_link() {
    let bazel = every_shape_links("7");
    let errors = "arch_mismatch:test forgot_rdc:left private_header:outsider across_shared_libraries:left_shared";
    let targets: Vec<_> = errors.split(' ').map(|target| format!("//errors/{target}")).collect();
    bazel.run(&format!("build --config=store -k {}", targets.join(" "))).fails(
        1,
        &[
            "arch_mismatch:base`, which `//errors/arch_mismatch:left` depends on, has no device code for sm_90",
            "forgot_rdc:left` calls the device function `bump(int)`",
            "src/base.cuh: No such file",
            "`bump(int)`, which is in the shared library `//errors/across_shared_libraries:base_shared`",
        ],
    );

    bazel.project.edit("src/left.cu", "value = 0", "value = 1");
    let run = bazel.run("build --config=store //chain:test").ok();
    assert_eq!(["cudafe++", "ptxas", "nvlink"].map(|kind| run.ran(kind)), [1, 0, 0]);
    let runtime = format!("-L{0}/lib64 -L{0}/lib -lcudart_static", TOOLKIT.display());
    bazel.run("build --config=store //sealed:left").ok();
    let link = format!("-I. src/left_only.cc bazel-bin/sealed/libleft.a -o left {runtime} -ldl -lpthread -lrt");
    bazel.project.run("g++", &link.split(' ').collect::<Vec<_>>()).ok();
}

#[test]
fn bazel_8_links_every_shape() {
    every_shape_links("8");
}

const OPTIONS: &str = r#"
load("@rules_cc//cc:defs.bzl", "cc_import", "cc_library")
load("@rules_cuda//cuda:defs.bzl", "cc_binary", "cuda_binary", "cuda_library", "requires_cuda")

genrule(name = "generate", outs = ["generated/value.h"], cmd = "echo '#define GENERATED 1' > $@")
cuda_library(name = "values", hdrs = ["generated/value.h"], includes = ["generated"], defines = ['TEXT="a, b"'], target_compatible_with = requires_cuda())
cuda_binary(
    name = "flags", srcs = ["flags.cu"], rdc = True, deps = [":values", "@cuda//:thrust", "@cuda//:cupti"],
    linkopts = ["-Xnvlink", "--dump-callgraph", "-Wl,-rpath,/from linkopts"], host_linkopts = ["-Wl,-rpath,/from_host_linkopts"],
)

cc_import(name = "prebuilt", static_library = "libprebuilt.a", alwayslink = True)
cuda_library(name = "left", srcs = ["//src:left.cu", "unused.cu"], hdrs = ["//src:left.h", "//src:base.cuh"], rdc = True, deps = [":prebuilt"])
cc_library(name = "middle", deps = [":left"])
cc_binary(name = "members", srcs = ["//src:left_only.cc"], deps = [":middle"])
cc_binary(name = "plain", srcs = ["plain.cc"], deps = select({"@rules_cuda//cuda:is_enabled": [":values"], "//conditions:default": []}))
"#;
const FLAGS: &str = "#include <cupti.h>\n#include <value.h>\n__global__ void k() {}\n\
    static_assert(GENERATED && FROM_FLAG && FROM_HOST_FLAG && sizeof TEXT == 5);\nint main() {}\n";

#[test]
fn bazel_passes_on_options_and_libraries_and_its_own_rules_link_too() {
    crate::support::install("13.0 --components cupti");
    let bazel = Bazel::with_cases("bazel-options", "7");
    let project = &bazel.project;
    let unused =
        "__device__ void nowhere();\nvoid absent();\n__global__ void k() { nowhere(); }\nvoid f() { absent(); }\n";
    for (path, text) in [("BUILD", OPTIONS), ("flags.cu", FLAGS), ("unused.cu", unused), ("plain.cc", "int main() {}")]
    {
        project.write(path, text);
    }
    project.cukiln("nvcc -dc -arch=sm_90 -Xcompiler -fPIC -I. src/base.cu").ok();
    project.cukiln("nvcc -dlink -arch=sm_90 -Xcompiler -fPIC base.o -o inner.o").ok();
    project.run("ar", &["rcs", "libprebuilt.a", "base.o", "inner.o"]).ok();

    // The sandbox is read-only here, as it is by default.
    let flags =
        "--@rules_cuda//cuda:copts=-DFROM_FLAG --@rules_cuda//cuda:copts=-DFROM_HOST_FLAG --action_env=CUKILN_LOG=";

    bazel
        .run(&format!("build -c opt {flags} //:flags //:members //cc_middle:test //objects_chain:test"))
        .ok()
        .says(&["callgraph"]);
    assert_eq!(["members", "cc_middle/test", "objects_chain/test"].map(|program| bazel.counters_in(program)), [1; 3]);
    let dynamic = project.run("readelf", &["-d", "bazel-bin/flags"]).ok().stdout;
    assert!(
        ["/from linkopts", "/from_host_linkopts", "libcupti.so"].iter().all(|it| dynamic.contains(it)),
        "{dynamic}"
    );

    bazel
        .run("build //:members --@rules_cuda//cuda:version=11.0 --action_env=CUKILN_LOG=")
        .fails(1, &["HERMETIC_CUDA_VERSION=11.0"]);
    bazel.run("build //:plain --repo_env=CUKILN=/nowhere").fails(1, &["`/nowhere` was not found"]);
    bazel.run("build //:plain --repo_env=CUKILN=/nowhere --@rules_cuda//cuda:enable=False").ok();
}

#[test]
fn bazels_toolkit_may_be_a_release_or_archives() {
    let mut bazel = Bazel::with_cases("bazel-hermetic", "8");
    bazel.project.env.insert("CUDA_PATH", "/nowhere".into());
    let project = &bazel.project;
    let build = "build --config=store //chain:base";
    let root = || {
        String::from_utf8(project.read("../output/external/rules_cukiln++toolchain+cukiln_tools/toolkit_root")).unwrap()
    };
    bazel.run(build).fails(1, &["`CUDA_PATH` does not name a CUDA toolkit"]);
    bazel.run(&format!("{build} --repo_env=HERMETIC_CUDA_VERSION=13.0")).ok();
    assert!(root().ends_with("cuda-13.0.2") && project.root.join("cukiln.lock").exists());

    let mut tags = String::new();
    for (name, files) in [("nvcc", "bin nvvm/bin nvvm/libdevice"), ("cudart", "include lib/libcudart.so")] {
        let pack = format!("tar chf ../{name}.tar -C \"$0\" --transform=s,^,top/, {files} && sha256sum ../{name}.tar");
        let sum = project.run("sh", &["-c", &pack, &root()]).ok().stdout;
        tags +=
            &format!("cuda.component(url = 'file:///{name}.tar', sha256 = '{}', strip_prefix = 'top')\n", &sum[..64]);
    }
    project.edit("MODULE.bazel", "use_repo(", &format!("{tags}use_repo("));
    bazel.run(&format!("{build} --distdir=.. --repository_cache=")).ok();
    assert!(root().ends_with("cukiln_components"));
}
