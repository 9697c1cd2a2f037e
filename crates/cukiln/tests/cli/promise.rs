//! The fast path gives nvcc's own bytes, status and messages.

use crate::support::{LIGHT_HEADERS, Project};

const KERNEL: &str = "#include <cstdio>\n#include \"scale.h\"\n\
    static __global__ void scale(float* p) { p[threadIdx.x] *= sinf(SCALE); printf(\"%f\", *p); }\n\
    void launch(float* p) { scale<<<1, 32>>>(p); }\n";

pub fn kernel_project(name: &str) -> Project {
    Project::with_files(name, &[("k.cu", KERNEL), ("scale.h", "#define SCALE 2\n")])
}

pub fn gencodes(archs: &[&str]) -> Vec<String> {
    archs.iter().map(|arch| format!("-gencode=arch=compute_{arch},code=[sm_{arch},compute_{arch}]")).collect()
}

#[test]
fn every_slicing_case_keeps_the_promise() {
    check_slicing_cases(&Project::copy_of("slicing", "tests/cases/slicing", ""));
}

pub fn check_slicing_cases(project: &Project) {
    let names = fs_err::read_dir(&project.root).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let cases: Vec<_> = names.filter(|name| name.ends_with(".cu")).collect();
    assert!(cases.len() >= 24);
    for case in &cases {
        let text = String::from_utf8(project.read(case)).unwrap();
        let flags = text.lines().next().unwrap().strip_prefix("// flags:").unwrap();
        prove_headers(project, &text, flags);
        let args: Vec<_> = flags.split_whitespace().chain(["-c", case, "-o", "out.o"]).collect();
        let run = project.assert_same_as_nvcc(&args, &["out.o"]);
        assert_eq!(run.code != 0, case.starts_with("error_"), "{case}: {}", run.stderr);
        assert!(!case.starts_with("warning_") || run.stderr.contains("warning"), "{case}");
        let is_exempt = case == "debug_host.cu" || !run.stderr.is_empty();
        assert!(is_exempt || !run.noted("not sliced"), "{case} was not on the fast path: {run:#?}");
    }
}

/// The host pass is sliced only once its headers have been seen to compile.
fn prove_headers(project: &Project, source: &str, flags: &str) {
    let includes = source.split_inclusive('\n').filter(|line| line.starts_with("#include <"));
    project.write("headers/only.cu", includes.collect::<String>());
    project.cukiln(&format!("nvcc {flags} -c headers/only.cu -o headers/only.o")).ok();
}

#[test]
fn the_first_text_is_read_once_by_the_next_compile_and_its_warnings_stay() {
    let mut project = Project::new("first-text");
    project.use_own_copy_of_toolkit();
    project.write("../toolkit/include/cuda_idle.h", "__device__ inline void idle() { 1 == 2; }\n");
    // One scan lists the headers, one slices, and one reads the first text.
    for (value, scans) in [(1, 1), (2, 3), (3, 2)] {
        project.write("k.cu", format!("#include <cuda_idle.h>\n__global__ void k(int* p) {{ *p = {value}; }}\n"));
        let run = project.assert_same_as_nvcc(&["-ptx", LIGHT_HEADERS, "k.cu"], &["k.ptx"]).ok();
        assert_eq!(run.says(&["cuda_idle.h(1): warning"]).ran("scan"), scans);
    }
}

#[test]
fn a_sliced_host_pass_emits_templates_in_nvccs_order() {
    let source = "#include <algorithm>\n#include <cmath>\n#include <iostream>\n#include <map>\n#include <string>\n#include <vector>\n\
        template <class T> T larger(T a, T b) { std::swap(a, b); return LARGER(a, b); }\n\
        enum { unnamed };\n__global__ void k(float* p) { *p = 1; }\n\
        int main(int n, char** words) { std::map<std::string, std::vector<float>> all; all[words[0]].resize(n);\n\
        std::cout << larger(1.f, n * 2.f) << std::to_string(larger(n, 3)) + \"x\" << std::stoi(words[1]) << std::pow(n, 2) << larger(VALUE, VALUE); k<<<1, 1>>>(0); }\n";
    let project = Project::with_files("host-order", &[("k.cu", source)]);
    for (flags, larger, value, falls_back) in [
        ("-O0", "std::max", "1L", false),
        ("-O2 -Xcompiler -Wall", "std::max", "1L", false),
        ("-O2 -Xcompiler -g1", "std::max", "1L", false),
        ("-std=c++20 -Xcompiler -g1", "std::max", "1L", true),
        ("-O0", "max", "unnamed", true),
    ] {
        project.write("k.cu", source.replace("LARGER(a, b)", &format!("T({larger}(a, b))")).replace("VALUE", value));
        prove_headers(&project, source, flags);
        let args: Vec<_> = flags.split(' ').chain(["-c", "k.cu"]).collect();
        let run = project.assert_same_as_nvcc(&args, &["k.o"]).ok();
        assert_eq!(run.noted("host pass saw everything"), falls_back, "{flags}: {run:#?}");
    }
}

#[test]
fn a_function_that_an_unused_template_has_asked_for_keeps_its_place() {
    let source = "#include <charconv>\n#include <fstream>\ntemplate <class T> T own(T n) { return n; }\n\
        long f(long n) { return own(n) + std::min(n, 2L) + std::__countr_zero(int(n)) + std::__countr_zero(unsigned(n)); }\n";
    let project = Project::with_files("constant-order", &[("k.cu", source)]);
    prove_headers(&project, source, "");
    assert!(!project.assert_same_as_nvcc(&["-c", "k.cu"], &["k.o"]).ok().noted("host pass saw everything"));
}

#[test]
fn code_that_needs_a_hidden_stream_body_or_table_gets_the_whole_input() {
    let mut project = Project::new("hidden-parts");
    project.use_own_copy_of_toolkit();
    let table = |head: &str| format!("{head}[600] = {{\n{}}};\n", "7, ".repeat(600));
    project.write("../toolkit/include/cuda_tables.h", table("inline int on_host") + &table("__device__ int on_device"));
    let streams = "#include <iostream>\n#include <iterator>\n\
        void f(std::istream_iterator<int, CHOICE>& it) { std::cout << *++it << 1.5 << std::endl; }\n";
    let tables = "#include <cuda_tables.h>\n__global__ void k(int* p) { *p = on_device[*p]; }\nint f(int i) { return CHOICE; }\n";
    for (source, choices) in [(streams, ["char", "char16_t"]), (tables, ["i", "on_host[i]"])] {
        prove_headers(&project, source, "-O2");
        for (choice, falls_back) in choices.into_iter().zip([false, true]) {
            project.write("k.cu", source.replace("CHOICE", choice));
            let run = project.assert_same_as_nvcc(&["-O2", "-c", "k.cu"], &["k.o"]).ok();
            assert_eq!(run.noted("host pass saw everything"), falls_back, "{choice}: {run:#?}");
        }
    }
}

#[test]
fn debug_strings_keep_their_order_at_the_count_where_gccs_table_grows() {
    let includes = "#include <iostream>\n#include <map>\n#include <vector>\n";
    let project = Project::new("debug-strings");
    prove_headers(&project, includes, "-Xcompiler -g1");
    let write = |variables: usize| {
        let unused: String = (0..variables).map(|index| format!("extern int unused_{index}; ")).collect();
        let code = "__global__ void k() {}\nvoid f(std::vector<int>& v) { v.resize(3); k<<<1, 1>>>(); }\n";
        project.write("k.cu", format!("{includes}{unused}\n{code}"));
    };
    let object_with = |variables| {
        write(variables);
        assert!(!project.cukiln("nvcc -c k.cu -Xcompiler -g1 --frandom-seed=1").ok().noted("saw everything"));
        project.read("k.o")
    };
    let (first, counts) = (object_with(0), Vec::from_iter(0..1024));
    let growth = counts.partition_point(|&variables| object_with(variables) == first);
    assert!(growth < counts.len());
    for variables in [growth - 1, growth] {
        write(variables);
        project.assert_same_as_nvcc(&["-c", "k.cu", "-Xcompiler", "-g1"], &["k.o"]).ok();
    }
}

#[test]
fn a_launch_stub_whose_longest_line_ends_where_gcc_stops_counting_columns_has_nvccs_names() {
    let project = Project::new("stub-length");
    // The line registers the header's variables too. Its made-up name has one digit less for a slice.
    for (letters, is_near) in [(66, true), (400, false)] {
        let kernel = "k".repeat(letters);
        project.write("k.cu", format!("#include <cuda/std/array>\nvoid f() {{}}\n__global__ void {kernel}() {{}}\n"));
        let run = project.assert_same_as_nvcc(&["-c", "k.cu", "-std=c++20"], &["k.o"]).ok();
        assert_eq!(run.noted("length of its launch stub"), is_near, "{run:#?}");
    }
}

#[test]
fn the_launch_stubs_numbered_names_are_nvccs_wherever_the_object_shows_them() {
    // A slice lacks the placement `new` that the vector calls, whose unnamed parameter takes a number.
    let source =
        "#include <vector>\n__global__ void k() {}\nvoid f(std::vector<int>& v) { v.resize(3); k<<<1, 1>>>(); }\n";
    let project = Project::with_files("stub-names", &[("k.cu", source)]);
    let archs = gencodes(&["80", "86"]);
    for (flags, is_recorded) in
        [("-g", true), ("-g1", true), ("-fsanitize=undefined", true), ("-g1,-gno-column-info", false)]
    {
        let args: Vec<_> = archs.iter().map(String::as_str).chain(["-c", "k.cu", "-Xcompiler", flags]).collect();
        let run = project.assert_same_as_nvcc(&args, &["k.o"]).ok();
        assert_eq!(run.noted("one architecture is not sliced"), is_recorded, "{run:#?}");
    }
    let run = project.assert_same_as_nvcc(&["-c", "k.cu", "-g"], &["k.o"]).ok();
    assert_eq!((run.ran("preprocess"), run.ran("own preprocess")), (2, 0), "nothing takes a slice: {run:#?}");
}

#[test]
fn an_nvcc_that_is_named_by_a_relative_path_keeps_it_for_its_headers() {
    let source = "#include <cuda_fp16.h>\n__global__ void k(float* p) { atomicAdd(p, __float2half(*p)); }\n";
    let mut project = Project::with_files("relative-nvcc", &[("k.cu", source)]);
    project.use_own_copy_of_toolkit();
    let nvcc = "../toolkit/bin/nvcc";
    for flag in ["-O2", "-g"] {
        let run = project.assert_same_as(nvcc.as_ref(), nvcc, &["-c", "k.cu", "-MD", flag], &["k.o", "k.d"]).ok();
        assert!(!run.noted("GCC preprocessed") && !run.noted("not sliced, because only"), "{run:#?}");
    }
}

#[test]
fn user_code_that_breaks_an_unused_library_declaration_is_still_an_error() {
    let project = Project::new("broken-library");
    let include = "#include <cuda_fp16.h>\n#include <cuComplex.h>\n";
    prove_headers(&project, include, "");
    project.cukiln("nvcc -ptx headers/only.cu").ok();
    for before in [
        "#define cuCabsf 1\n",
        "namespace mine { struct cuFloatComplex; }\nusing namespace mine;\n",
        "int make_cuFloatComplex;\n",
    ] {
        project.write("k.cu", format!("{before}{include}"));
        for mode in ["-c", "-ptx"] {
            assert_ne!(project.assert_same_as_nvcc(&[mode, "k.cu"], &[]).code, 0, "{before}");
        }
    }
}

#[test]
fn what_only_the_library_calls_still_reaches_the_device() {
    let source = "#include <algorithm>\n#include <vector>\ntemplate <class T> __global__ void k(T x) { printf(\"%d\", int(x)); }\n";
    let project = Project::new("call-backs");
    let uses = [
        "void f(std::vector<int>& v) { std::for_each(v.begin(), v.end(), [](auto x) { k<<<1, 1>>>(x); }); }",
        "struct S {};\ninline __host__ __device__ bool operator<(S, S) { return printf(\"less\"); }\n\
 void f(std::vector<S>& v) { std::sort(v.begin(), v.end()); }\n__global__ void last() { printf(\"last\"); }",
        "template <class T> struct S { S() { k<<<1, 1>>>(T()); } };\nvoid f(std::vector<S<char>>& v) { v.resize(2); }",
    ];
    for text in uses {
        project.write("k.cu", format!("#include <cstdio>\n{source}{text}\n"));
        project.assert_same_as_nvcc(&["-c", "k.cu"], &["k.o"]).ok();
    }
}

#[test]
fn every_kind_of_output_keeps_the_promise() {
    let project = kernel_project("outputs");
    let modes = [
        "-ptx",
        "-cubin -arch=sm_90",
        "-fatbin -arch=sm_90a",
        "-ltoir -dlto -arch=sm_80",
        "-dc -lineinfo -Xcompiler -g1,-pipe",
        "-dc -gencode=arch=compute_90,code=[sm_90,lto_90]",
        "-c -G -g",
        "-c -gencode=arch=compute_90,code=compute_90 -use_fast_math -Xptxas -w",
    ];
    for mode in modes {
        project.write("empty.cu", "#include <cstdio>\n");
        project.cukiln(&format!("nvcc {mode} empty.cu -o out")).ok();
        project.assert_same_as_nvcc(&mode.split(' ').chain(["k.cu", "-o", "out"]).collect::<Vec<_>>(), &["out"]).ok();
    }
}

#[test]
fn an_architecture_that_takes_another_branch_gets_its_own_text() {
    let project = kernel_project("branches");
    let archs = gencodes(&["80", "86", "89"]);
    let args: Vec<_> = archs.iter().map(String::as_str).chain(["-c", "k.cu"]).collect();
    let headers = [
        "#define SCALE __CUDA_ARCH__\n#ifndef __CUDA_ARCH__\n#undef SCALE\n#define SCALE 1\n#endif\n",
        "#if __CUDA_ARCH__ / 10 == 86\n#define SCALE 3\n#else\n#define SCALE 2\n#endif\n",
        "#ifdef __CUDA_ARCH__\n#include \"device_only.h\"\n#else\n#define SCALE 1\n#endif\n",
    ];
    project.write("device_only.h", "#if __CUDA_ARCH__ >= 890\n#define SCALE 5\n#else\n#define SCALE 4\n#endif\n");
    for header in headers {
        project.write("scale.h", header);
        project.assert_same_as_nvcc(&args, &["k.o"]).ok();
    }
}

#[test]
fn dependency_files_are_nvccs_own() {
    let project = kernel_project("depfiles");
    project.write("scale.h", "#define SCALE 2\n#ifdef __CUDA_ARCH__\n#include \"só device.h\"\n#endif\n");
    project.write("só device.h", "");
    project
        .assert_same_as_nvcc(&["-c", "k.cu", "-MD", "-MT", "target", "-MF", "deps", "-o", "a b.o"], &["a b.o", "deps"])
        .ok();
    project.assert_same_as_nvcc(&["-ptx", "k.cu", "-MMD", "-MP"], &["k.ptx", "k.d"]).ok();
    let long_forms = ["-c", "k.cu", "--generate-dependencies-with-compile", "--dependency-output", "deps", "-o", "k.o"];
    project.assert_same_as_nvcc(&long_forms, &["k.o", "deps"]).ok();
}

#[test]
fn errors_come_once_and_warnings_as_often_as_nvcc_gives_them() {
    let project = Project::with_files(
        "messages",
        &[("bad.cu", "__global__ void k(int* p) {\n  int unused;\n  *p = missing;\n}\n")],
    );
    let archs = gencodes(&["80", "86"]);
    let args: Vec<_> = archs.iter().map(String::as_str).chain(["-c", "bad.cu"]).collect();
    let run = project.assert_same_as_nvcc(&args, &["bad.o"]);
    assert_eq!(run.stderr.matches("bad.cu(3): error").count(), 1);
    project.edit("bad.cu", "missing", "1");
    project.assert_same_as_nvcc(&args, &["bad.o"]).ok().says(&["bad.cu(2): warning"]);
    let archs = gencodes(&["75", "80", "86", "89"]);
    let args: Vec<_> = archs.iter().map(String::as_str).chain(["-c", "bad.cu"]).collect();
    assert!(project.assert_same_as_nvcc(&args, &["bad.o"]).ok().noted("shares cicc"));
}

#[test]
fn a_macro_that_breaks_a_library_header_only_for_the_device_is_still_an_error() {
    let source = "#ifdef __CUDA_ARCH__\n#define frac_digits 2\n#endif\n#include <clocale>\n__global__ void k() {}\n";
    let project = Project::with_files("device-macro", &[("k.cu", source)]);
    assert_ne!(project.assert_same_as_nvcc(&["-c", "k.cu"], &["k.o"]).code, 0);
}

#[test]
fn what_cicc_says_of_code_that_only_the_cpp_library_calls_is_reported_for_every_architecture() {
    let project = Project::new("library-calls");
    let archs = gencodes(&["80", "86", "90"]);
    for (item, says) in [
        (
            "template <class T> struct Of { bool operator<(Of) const { int idle; return 1; } }; using Item = Of<int>;",
            "#177",
        ),
        ("struct Item {}; inline bool operator<(Item, Item);", "#821"),
        ("struct Item {};", "no operator \"<\" matches"),
        ("struct Item {\n#ifndef __CUDA_ARCH__\nbool operator<(Item) const;\n#endif\n};", "no operator \"<\" matches"),
        (
            "constexpr int ranks[] = {2, 1};\n\
            struct Item { int n; __host__ __device__ bool operator<(Item) const { return ranks[n]; } };",
            "undefined in device code",
        ),
    ] {
        project.write("k.cu", format!("#include <algorithm>\n{item}\nvoid f(Item* p) {{ std::sort(p, p + 2); }}\n"));
        let args: Vec<_> = archs.iter().map(String::as_str).chain(["-c", "k.cu"]).collect();
        project.assert_same_as_nvcc(&args, &["k.o"]).says(&[says]);
    }
}

#[test]
fn unnamed_types_and_library_templates_keep_their_names_and_order() {
    let source = "#include <algorithm>\n#include <cuda_fp16.h>\n#include <map>\n#include <string>\n\
        enum { first }; struct { int x; } unnamed; typedef struct { int y; } Named;\n\
        template <class T> __device__ __noinline__ int size(T) { return sizeof(T); }\n\
        __global__ void k(long* p, __half* h) { *p = size(first) + size(Named{}) + std::max(p[1], p[2]) + std::min<unsigned long>(p[3], p[4]); h[0] = h[1] + h[2]; }\n";
    let project = Project::with_files("unnamed", &[("k.cu", source)]);
    for flags in ["-c", "-dc"] {
        project.assert_same_as_nvcc(&[flags, "--expt-relaxed-constexpr", "-w", "k.cu"], &["k.o"]).ok();
    }
}

#[test]
fn sources_as_people_save_them_keep_the_promise() {
    let project = Project::new("as-saved");
    let text = KERNEL.replace("#include \"scale.h\"", "#define SCALE \\\n 2");
    let latin1 = [text.as_bytes(), b"// caf\xe9\n"].concat();
    let forms = [
        ("a b.cu", text.replace('\n', "\r\n").into_bytes()),
        ("é'.1.cu", format!("\u{feff}{text}").into_bytes()),
        ("1.cu", latin1),
    ];
    for (name, bytes) in forms {
        project.write(name, bytes);
        project.assert_same_as_nvcc(&["-c", name, "-o", "k.o"], &["k.o"]).ok();
    }
}

#[test]
fn launching_a_template_kernel_that_another_file_defines_names_the_flag() {
    let source = "template <class T> __global__ void k(T);\nvoid launch() { k<<<1, 1>>>(1); }\n";
    let project = Project::with_files("template-stub", &[("k.cu", source)]);
    project.assert_same_as_nvcc(&["-c", "k.cu"], &["k.o"]).says(&["-static-global-template-stub"]);
}

#[test]
fn gcc_preprocesses_for_the_device_only_where_it_may_have_something_to_say() {
    let project = kernel_project("device-text");
    project.write("comment.h", "/* /* */\n");
    let first = project.cukiln("nvcc -c k.cu -lineinfo -Xcompiler -Wcomment").ok();
    assert_eq!((first.ran("preprocess"), first.ran("own preprocess")), (2, 0), "nothing is proven yet");
    for (device_only, gcc_runs) in [
        ("#include <cassert>\n#undef SCALE\n#define SCALE (assert(p), _Pragma(\"nv_diag_suppress 177\") __LINE__)", 1),
        ("#warning on the device", 2),
        ("#define SCALE 3", 2),
        ("#if 1\n#endif LABEL", 2),
        ("#include \"comment.h\"", 2),
        ("#include \"missing.h\"", 2),
    ] {
        project.write("scale.h", format!("#define SCALE 2\n#ifdef __CUDA_ARCH__\n{device_only}\n#endif\n"));
        let run = project.assert_same_as_nvcc(&["-c", "k.cu", "-lineinfo", "-Xcompiler", "-Wcomment"], &["k.o"]);
        assert_eq!((run.ran("preprocess"), run.stderr.is_empty()), (gcc_runs, gcc_runs == 1), "{run:#?}");
    }
    project.write("scale.h", "#define SCALE 2\n#warning in every pass\n");
    let run = project.assert_same_as_nvcc(&["-c", "k.cu", "-lineinfo", "-Xcompiler", "-Wcomment"], &["k.o"]).ok();
    assert!(run.noted("something to say about the host pass"), "{run:#?}");
}
