//! What a build says about itself.

use crate::support::Project;

fn project(name: &str) -> Project {
    let build = "load(\"@rules_cuda//cuda:defs.bzl\", \"cuda_library\")\ncuda_library(name = \"k\", srcs = [\"a<b>.cu\"], hdrs = [\"value.h\"])\n";
    let kernel = "#include \"value.h\"\n__global__ void k(int* p) { *p = VALUE; }\n";
    Project::with_files(name, &[("BUILD", build), ("a<b>.cu", kernel), ("value.h", "#define VALUE 1\n")])
}

#[test]
fn explain_says_why_each_step_ran_and_the_summary_why_a_shortcut_was_off() {
    let project = project("explain");
    let build = |more: &str| project.cukiln(&format!("build //:k --archs=sm_80;sm_87 --explain {more}")).ok();
    build("").says(&["nvcc runs, because it has not run here before", "shares cicc with compute_80", "shared 2"]);
    project.write("value.h", "#define VALUE 2\n");
    build("").says(&[
        "nvcc runs, because `value.h` changed",
        "for sm_87: ptxas runs, because `a<b>.compute_87.ptx` changed",
    ]);
    build("--@rules_cuda//cuda:copts=-G")
        .says(&["nvcc runs, because its command changed", "note: a<b>.cu: not sliced, because of cicc's flag"]);
}

#[test]
fn timings_are_a_page_of_text_and_a_trace() {
    let project = project("timings");
    project.cukiln("build //:k --archs=sm_80;sm_90 --timings").ok().says(&["cukiln-out/timings.html"]);
    let page = String::from_utf8(project.read("cukiln-out/timings.html")).unwrap();
    let section = |title: &str| page.split("<h2>").find(|section| section.starts_with(title)).unwrap();
    assert!(!page.contains("a<b>") && section("Slowest").contains("a&lt;b&gt;.cu") && !page.contains("http"));
    let path = section("Critical path");
    assert!([">cicc<", ">ptxas<", ">host compile<", ">archive<"].map(|step| path.find(step).unwrap()).is_sorted());
    assert_eq!(path.matches(">ptxas<").count(), 1);
    assert!(section("Code size").contains("sm_80") && section("Code size").contains("sm_90"));
    let trace: serde_json::Value = serde_json::from_slice(&project.read("cukiln-out/timings.json")).unwrap();
    assert_eq!(trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["cat"] == "ptxas").count(), 2);
}

#[test]
fn under_a_base_directory_checkouts_share_results_and_bytes() {
    let mut project = Project::new("base-directory");
    let mut objects = Vec::new();
    for (checkout, is_cold) in [("one", true), ("two words", false)] {
        let base = project.outside.join(checkout);
        project.write(
            base.join("src/k.cu"),
            "#include <name.h>\nstatic __global__ void k() {}\nvoid launch() { k<<<1, 1>>>(); }\n",
        );
        project.write(base.join("include/name.h"), "const char* name = __FILE__;\n");
        project.write(base.join("build/includes"), format!("-I\"{}/include\"\n", base.display()));
        project.root = base.join("build");
        project.env.insert("CUKILN_BASE_DIR", base.clone());
        let source = base.join("src/k.cu").display().to_string();
        let args = [
            "nvcc",
            "--options-file",
            "includes",
            "-Xcompiler=-g1",
            "-MD",
            "-MT",
            "k.o",
            "-MF",
            "k.d",
            "-c",
            &source,
            "-o",
            "k.o",
        ];
        assert_eq!(project.run(crate::support::CUKILN, &args).ok().steps().is_empty(), !is_cold);
        assert!(String::from_utf8(project.read("k.d")).unwrap().contains(" ../include/name.h"));
        objects.push(project.read("k.o"));
    }
    assert!(objects[0] == objects[1]);
}
