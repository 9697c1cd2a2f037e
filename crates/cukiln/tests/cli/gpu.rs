//! Runs what the other tests only inspect. `cargo test -- --ignored` runs these, on a GPU of compute capability 9.0.

use crate::integrations::bazel::{self, Bazel};
use crate::linking::{SHAPES, STATIC_RUNTIME, cases, link_sealed_with_gxx};
use crate::random_graphs::{Graph, seeds};
use crate::support::Project;

#[test]
#[ignore = "needs a GPU"]
fn the_examples_give_right_answers() {
    Project::copy_of("gpu-examples", "examples", "examples").cukiln("test //examples/... --archs=native").ok();
}

#[test]
#[ignore = "needs a GPU"]
fn every_link_shape_gives_right_answers() {
    let project = cases("gpu-shapes");
    for options in ["", STATIC_RUNTIME, "--archs=lto_90"] {
        project.cukiln(&format!("test {options} {SHAPES}")).ok().says(&["18 passed"]);
    }
    link_sealed_with_gxx(&project);
    ["left", "nested"].into_iter().for_each(|program| drop(project.run(project.root.join(program), &[]).ok()));
}

#[test]
#[ignore = "needs a GPU"]
fn every_link_shape_gives_right_answers_under_bazel() {
    let shapes = Bazel::with_shapes("gpu-bazel-shapes", "7");
    shapes.run(&format!("build --config=store {}", bazel::SHAPES)).ok();
    let packages = fs_err::read_dir(shapes.project.root.join("bazel-bin")).unwrap();
    let programs = packages.map(|package| package.unwrap().path().join("test")).filter(|program| program.exists());
    assert_eq!(programs.map(|program| shapes.project.run(program, &[]).code).collect::<Vec<_>>(), [0; 18]);
}

#[test]
#[ignore = "needs a GPU"]
fn random_graphs_give_right_answers() {
    for seed in seeds() {
        let project = Project::new(&format!("gpu-graph-{seed}"));
        Graph::random(seed).build_in(&project);
        project.cukiln("test //:test").ok();
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_toolkits_libraries_work_from_an_empty_toolkit_directory() {
    let mut project = Project::copy_of("gpu-libraries", "tests/cases/libraries", "");
    project.env.insert("CUKILN_TOOLKIT_DIR", project.outside.join("toolkits"));
    project.cukiln("test //... --cuda_version=13.0").ok().says(&["3 passed"]);
}
