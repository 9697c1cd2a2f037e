//! The crate `cukiln-build`, in the build script of `examples/cargo`.

use std::path::{Path, PathBuf};

use crate::linking::device_definitions;
use crate::support::{Project, Run, repository};

/// It outlives the tests, so that the dependencies are compiled once.
fn target_directory() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("cargo-target")
}

fn example(name: &str) -> Project {
    let mut project = Project::new(name);
    let source = repository().join("examples/cargo");
    let copy = "cp -r \"$0\"/Cargo.toml \"$0\"/build.rs \"$0\"/src \"$0\"/kernels . && cp \"$0\"/../../Cargo.lock .";
    project.run("sh", &["-c", copy, source.to_str().unwrap()]).ok();
    project.edit("Cargo.toml", "../..", repository().to_str().unwrap());
    project.env.insert("CARGO_TARGET_DIR", target_directory());
    project
}

fn cargo(project: &Project, args: &str) -> Run {
    project.run(env!("CARGO"), &args.split(' ').collect::<Vec<_>>())
}

const FORMATS: &str = r#"
use cukiln_build::{Build, Format, Runtime};

fn main() {
    let mut build = Build::new();
    build.file("kernels/text.cu").include("first").include("second").define("TEXT", "\"a, $b\"").archs("sm_90;sm_80");
    let ptx = std::fs::read_to_string(&build.embed(Format::Ptx)[0]).unwrap();
    assert!(ptx.contains(".target sm_80\n") && !ptx.contains("debug"), "{ptx}");
    assert!(build.try_embed(Format::Cubin).unwrap_err().to_string().contains("one architecture"));
    assert!(build.embed(Format::Fatbin)[0].ends_with("text.fatbin"));
    assert!(std::fs::read(&build.archs("sm_90").embed(Format::Cubin)[0]).unwrap().starts_with(b"\x7fELF"));
    build.flag("-src-in-ptx").flag("-lineinfo").embed(Format::Ptx);

    let mut sum = Build::new();
    let error = sum.file("kernels/sum.cu").try_compile("sum").unwrap_err().to_string();
    assert!(error.contains("square(int)") && error.contains("rdc(true)"), "{error}");
    let error = sum.rdc(true).try_compile("sum").unwrap_err().to_string();
    assert!(error.contains("`square(int)`, which nothing defines"), "{error}");
    sum.file("kernels/square.cu").archs("lto_90").runtime(Runtime::Shared).compile("sum");
    Build::new().file("kernels/saxpy.cu").embed(Format::Ptx);
}
"#;

#[test]
fn a_build_script_tracks_headers_and_shares_the_store() {
    let mut project = example("cargo");
    project.env.insert("CXX", "ccache g++".into());
    let program = target_directory().join("debug/cukiln-example");
    let tree = cargo(&project, "tree --edges build,normal --prefix none").ok().stdout;
    assert!(!["starlark", "tonic", "rustls", "ureq"].iter().any(|name| tree.contains(name)), "{tree}");
    assert_eq!(cargo(&project, "build").ok().ran("nvlink"), 2);
    assert_eq!(device_definitions(&project.read(&program), "_Z6squarei"), 2);
    assert!(!cargo(&project, "build").ok().stderr.contains("Compiling"));
    project.edit("kernels/square.cuh", "int value);", "int value); int on_the_host();");
    let run = cargo(&project, "build").ok();
    assert_eq!(["cudafe++", "ptxas", "nvlink"].map(|kind| run.ran(kind)), [2, 0, 0]);

    let elsewhere = example("cargo-elsewhere").with_cache_of(&project);
    cargo(&elsewhere, "clean --package cukiln-example").ok();
    let run = cargo(&elsewhere, "build").ok().says(&["Compiling cukiln-example"]);
    assert_eq!(["cicc", "ptxas", "host compile"].map(|kind| run.ran(kind)), [0; 3]);

    project.write("build.rs", FORMATS);
    project
        .write("kernels/text.cu", "#include <size.h>\nstatic_assert(sizeof TEXT == SIZE);\n__global__ void k() {}\n");
    project.write("first/other.h", "");
    project.write("second/size.h", "#define SIZE 6\n");
    assert!(cargo(&project, "build").ok().says(&["nvcc's default"]).noted("run whole"));
    assert!(project.run("readelf", &["-d", program.to_str().unwrap()]).ok().stdout.contains("libcudart.so"));
    project.write("first/size.h", "#define SIZE 7\n");
    cargo(&project, "build").fails(101, &["compiling `kernels/text.cu` failed", "static assertion failed"]);

    project
        .env
        .extend([("HERMETIC_CUDA_VERSION", "13.0".into()), ("CUKILN_TOOLKIT_DIR", project.outside.join("toolkits"))]);
    cargo(&project, "build").fails(101, &["downloads are off", "cukiln toolkit install 13.0"]);
}

#[test]
#[ignore = "needs a GPU"]
fn the_crates_kernels_give_right_answers() {
    assert_eq!(cargo(&example("gpu-cargo"), "run").ok().stdout, "sum of squares: 385\nsaxpy: [12.0, 24.0, 36.0]\n");
}
