//! After an edit, device code is reused exactly when nvcc would make the same.

use crate::support::{LIGHT_HEADERS, Project};

const HEADER: &str = "#pragma once\n#include <cstdio>\n#include <vector>\n\
    __device__ inline float twice(float x) { return 2 * x; }\n\
    template <int N> __global__ void scale(float* p) { *p = twice(*p) * N; }\n\
    // header\n";
const SOURCE: &str = "#include \"k.cuh\"\n\
    void launch(float* p) { scale<1><<<1, 32>>>(p); }\n\
    static __device__ int counter;\n\
    __global__ void count() { counter++; printf(\"%d\", counter); }\n\
    int report(int n) { std::vector<int> all(n); return all.size(); }\n\
    // source\n";

/// Makes each edit on top of the last, and checks the promise and whether cicc compiled the whole file.
fn check_edits(name: &str, flags: &str, edits: &[(&str, &str, &str, bool)]) {
    let project = Project::with_files(name, &[("k.cu", SOURCE), ("k.cuh", HEADER)]);
    let args: Vec<_> = flags.split_whitespace().chain(["-c", "k.cu"]).collect();
    project.assert_same_as_nvcc(&args, &["k.o"]).ok();
    for &(file, from, to, compiles) in edits {
        project.edit(file, from, to);
        let run = project.assert_same_as_nvcc(&args, &["k.o"]);
        assert_eq!(run.ran("cicc") > 0, compiles, "`{to}`: {run:#?}");
        assert!(compiles || run.ran("ptxas") == 0, "`{to}`: {run:#?}");
    }
}

#[test]
fn edits_that_cannot_reach_the_device_reuse_its_code() {
    let edits = [
        ("k.cuh", "// header", "inline int unused() { return 1; }\n// header", false),
        (
            "k.cuh",
            "#include <vector>",
            "#include <vector>\nstatic __device__ __forceinline__ int spare() { return 2; }",
            false,
        ),
        ("k.cu", "return all.size();", "\nall.push_back(unused());\nreturn all.size();", false),
        ("k.cu", "// source", "int more() { return report(3); }\n// source", false),
        ("k.cu", "// source", "int make(float** p) { cudaFree(*p); return cudaMalloc(p, 4); }\n// source", false),
        ("k.cuh", "2 * x", "3 * x", true),
        ("k.cu", "counter++", "counter += spare()", true),
        ("k.cuh", "return 2;", "return 3;", true),
        ("k.cu", "return report(3);", "scale<2><<<1, 1>>>(0); return 0;", true),
        (
            "k.cu",
            "void launch",
            "inline __host__ __device__ void both() { printf(\"both\"); } inline void between() { both(); } void launch",
            false,
        ),
        ("k.cu", "all.push_back(unused());", "between();", true),
        ("k.cu", "// source", "__device__ void emitted() { printf(\"other\"); }\n// source", true),
    ];
    check_edits("edits", "-arch=sm_80", &edits);
}

#[test]
fn a_host_call_that_makes_cicc_number_a_string_is_a_change() {
    let named = "constexpr const char* name = \"a\";\ninline __host__ __device__ int both(int n) { return name[n]; }";
    let edits = [("k.cuh", "// header", named, true), ("k.cu", "return all.size();", "return both(n);", true)];
    check_edits("named-string", LIGHT_HEADERS, &edits);
    let operator = "struct N { int n; };\ninline __host__ __device__ int operator-(N a) { return \"abc\"[a.n]; }";
    let edits = [("k.cuh", "// header", operator, true), ("k.cu", "return all.size();", "return -N{n};", true)];
    check_edits("operator-string", LIGHT_HEADERS, &edits);
    let edits = [
        ("k.cuh", "// header", "constexpr int letter(int n) { return \"abc\"[n]; }", false),
        ("k.cu", "// source", "int plain(int n) { return n; }", false),
        ("k.cu", "{ return n; }", "{ return letter(n); }", true),
    ];
    check_edits("relaxed-string", "--expt-relaxed-constexpr", &edits);
}

#[test]
fn an_edit_that_leaves_something_unused_draws_nvccs_warning() {
    let project = Project::new("left-unused");
    for (text, before, after) in [
        ("static int total; void set(int n) { total = n; } int get() { return @; }", "total", "0"),
        ("static int helper(int); int get() { return @; } static int helper(int n) { return n; }", "helper(1)", "0"),
        (
            "static int h(int) { return 1; } static int h(double) { return 2; } int get() { return h(1) + @; }",
            "h(1.)",
            "h(2)",
        ),
        ("static int h(int) { return 1; } int get() { return h(1); } @", "", "static int h(char*) { return 2; }"),
        ("namespace { struct S { int f() { return 1; } }; } int get() { S s; (void)s; return @; }", "s.f()", "0"),
        ("namespace { struct S {}; int operator-(S) { return 1; } } int get() { S s; (void)s; return @; }", "-s", "0"),
    ] {
        for (code, warns) in [(before, false), (after, true)] {
            project
                .write("k.cu", format!("void first() {{}}\n__global__ void k() {{}}\n{}\n", text.replace('@', code)));
            let run = project.assert_same_as_nvcc(&["-c", "k.cu", LIGHT_HEADERS], &["k.o"]).ok();
            assert_eq!(run.stderr.contains("warning #"), warns, "{text}: {run:#?}");
        }
    }
}

#[test]
fn an_edit_among_private_functions_that_keep_their_callers_reuses_device_code() {
    let private = "static int calls;\nstatic int inner(int n) { return n + calls++; }\n\
        static int outer(int n) { return inner(n); }\nvoid top(float* p) { scale<1><<<outer(1), 1>>>(p); }";
    let edits = [
        ("k.cu", "// source", private, true),
        ("k.cu", "n + calls++", "n - calls++", false),
        ("k.cu", "return inner(n);", "return inner(n) * 2;", false),
    ];
    check_edits("private-edits", LIGHT_HEADERS, &edits);
}

#[test]
fn what_only_a_device_pass_objects_to_is_still_reported() {
    let edits = [
        // The first mention of the macro brings the library's bodies into the slice.
        ("k.cuh", "// header", "#ifndef __CUDA_ARCH__\n#endif\n// header", true),
        ("k.cuh", "#endif", "int host_only();\n#endif", false),
        ("k.cu", "return all.size();", "return host_only();", true),
        ("k.cu", "return host_only();", "\n#ifdef __CUDA_ARCH__\nint unused;\n#endif\nreturn 0;", true),
        ("k.cu", "int unused;", "", false),
        ("k.cu", "// source", "__device__ inline int calls_the_host() { return report(1); }\n// source", false),
        ("k.cu", "// source", "__device__ void emitted() { calls_the_host(); }", true),
    ];
    check_edits("device-only-errors", LIGHT_HEADERS, &edits);
}

#[test]
fn with_line_information_a_moved_kernel_is_compiled_and_the_sources_times_are_current() {
    let flags = "-lineinfo -rdc=true -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_120,code=sm_120";
    let edits = [
        ("k.cu", "all(n)", "all(n + 1)", false),
        ("k.cuh", "// header", "inline int unused() { return 1; }", false),
        ("k.cu", "static __device__", "\nstatic __device__", true),
    ];
    check_edits("lineinfo-edits", flags, &edits);
    let project = Project::with_files("lineinfo-touch", &[("k.cu", SOURCE), ("k.cuh", HEADER)]);
    for date in ["2020-01-01", "2021-01-01"] {
        project.run("touch", &["-d", date, "k.cuh"]).ok();
        project.assert_same_as_nvcc(&["-lineinfo", "-c", "k.cu"], &["k.o"]).ok();
    }
}

#[test]
fn a_moved_kernel_gets_a_launch_stub_with_its_new_lines() {
    let edits = [
        ("k.cuh", "#include <vector>", "#include <vector>\n", false),
        ("k.cu", "static __device__", "\nstatic __device__", true),
        ("k.cu", "counter); }", "counter);\n}", true),
        ("k.cu", "int report", "\nint report", false),
    ];
    check_edits("moved-kernel", "-Xcompiler -g1,-gno-column-info", &edits);
}

#[test]
fn cicc_is_asked_about_an_edit_beside_a_launch_when_its_run_is_long() {
    let mut project = Project::with_files("asking", &[("k.cu", SOURCE), ("k.cuh", HEADER)]);
    project.use_own_copy_of_toolkit();
    let slow = "rm ../toolkit/nvvm/bin/cicc";
    project.run("sh", &["-c", slow]).ok();
    let real = crate::support::TOOLKIT.join("nvvm/bin/cicc");
    let script = format!("case \"$*\" in *Ofast*) ;; *) sleep 2;; esac\nexec '{}' \"$@\"", real.display());
    project.write_script("../toolkit/nvvm/bin/cicc", &script);
    let compile = "nvcc -c k.cu -Xcompiler -g1,-gno-column-info --frandom-seed=1";
    project.cukiln(compile).ok();
    for (from, to, asked, compiled) in
        [("1, 32", "2, 32", 2, 0), ("2, 32", "2, 64", 1, 0), ("counter++", "counter--", 0, 1)]
    {
        project.edit("k.cu", from, to);
        let run = project.cukiln(compile).ok();
        assert_eq!((run.ran("compare code"), run.ran("cicc")), (asked, compiled), "{run:#?}");
    }
    project.edit("k.cu", "static __device__", "\nstatic __device__");
    assert_eq!(
        project.assert_same_as_nvcc(&["-c", "k.cu", "-Xcompiler", "-g1,-gno-column-info"], &["k.o"]).ok().ran("cicc"),
        0
    );
    project.edit("k.cu", "scale<1>", "scale<2>");
    assert_eq!(project.assert_same_as_nvcc(&["-c", "k.cu"], &["k.o"]).ok().ran("cicc"), 1);
}

#[test]
fn a_new_module_id_matters_only_to_code_that_is_named_after_it() {
    let kernel = "template <class T> __global__ void k(T* p) { *p = 1; }\ntemplate __global__ void k(int*);\n";
    for (text, compiles) in [(kernel.to_owned(), 0), (format!("namespace {{\n{kernel}}}\n"), 1)] {
        let project = Project::with_files("module-id", &[("k.cu", &text)]);
        project.assert_same_as_nvcc(&["-c", "k.cu"], &["k.o"]).ok();
        project.write("k.cu", format!("{text}int first_external_symbol() {{ return 1; }}\n"));
        assert_eq!(project.assert_same_as_nvcc(&["-c", "k.cu"], &["k.o"]).ok().ran("cicc"), compiles);
    }
}
