//! Ways of calling nvcc that have made other caches return the wrong thing, or nothing.

use crate::support::Project;

const SOURCE: &str = "#include \"value.h\"\nstatic __global__ void k(int* p) { *p = VALUE; }\n\
    static int launch() { k<<<1, 1>>>(0); return VALUE; }\nstatic int launched = launch();\n";

fn project(name: &str) -> Project {
    Project::with_files(name, &[("k.cu", SOURCE), ("value.h", "#define VALUE 1\n")])
}

fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

#[test]
fn an_edit_that_only_one_pass_sees_is_seen() {
    let project = project("one-pass");
    let header = "#if !defined(__CUDA_ARCH__)\n#define VALUE 10\n#elif __CUDA_ARCH__ == 800\n#define VALUE 20\n#else\n#define VALUE 30\n#endif\n";
    project.write("value.h", header);
    let args = words("-c k.cu -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90");
    project.assert_same_as_nvcc(&args, &["k.o"]).ok();
    for (from, to, ptxas_runs) in [("VALUE 10", "VALUE 11", 0), ("VALUE 30", "VALUE 31", 1)] {
        project.edit("value.h", from, to);
        assert_eq!(project.assert_same_as_nvcc(&args, &["k.o"]).ok().ran("ptxas"), ptxas_runs);
    }
}

#[test]
fn another_list_of_architectures_reuses_those_in_common_and_lost_steps_fit_the_rest() {
    let project = project("arch-lists");
    let compile = |archs: &[u32]| {
        let gencodes = archs.iter().map(|arch| format!(" -gencode=arch=compute_{arch},code=sm_{arch}"));
        let run =
            project.assert_same_as_nvcc(&words(&format!("-c k.cu{}", gencodes.collect::<String>())), &["k.o"]).ok();
        ["cicc", "ptxas"].map(|kind| run.ran(kind))
    };
    assert_eq!(compile(&[75, 80, 90]), [3, 3]);
    assert_eq!(compile(&[80, 90]), [0, 0]);
    project.run("sh", &["-c", "rm $(grep -lr 'sm_80' ../cache/v1/blobs)"]).ok();
    assert_eq!(compile(&[80, 90]), [1, 1]);
}

#[test]
fn one_source_under_two_sets_of_macros_links_into_one_program() {
    let project = project("two-builds");
    project.write("value.h", "");
    project.write("main.cc", "int main() {}\n");
    for value in [1, 2] {
        project.cukiln(&format!("nvcc -dc k.cu -DVALUE={value} -o {value}.o")).ok();
    }
    project.cukiln("nvcc 1.o 2.o main.cc").ok();
}

#[test]
fn a_hit_brings_its_own_dependency_file() {
    let project = project("depfile-hits");
    for (output, ran) in [("one", 1), ("two", 0), ("one", 0)] {
        let (object, depfile) = (format!("{output}.o"), format!("{output}.d"));
        let run = project.assert_same_as_nvcc(&["-c", "k.cu", "-MD", "-o", &object], &[&object, &depfile]).ok();
        assert_eq!(run.ran("ptxas"), ran);
    }
}

#[test]
fn flags_with_a_separate_value_are_split_and_those_with_side_files_are_not() {
    let mut project = project("flags");
    for flags in ["--keep", "--time times.csv"] {
        assert!(project.cukiln(&format!("nvcc -c k.cu {flags}")).ok().noted("run whole"));
    }
    assert!(["k.ptx", "times.csv"].iter().all(|name| project.root.join(name).exists()));
    // Each step has a directory of its own, whatever else shares this one.
    project.env.insert("TMPDIR", project.outside.join("missing"));
    let compile = "nvcc -c k.cu -Werror all-warnings --diag-suppress 177 -Xptxas -O1 -t 2";
    assert_eq!([0, 1].map(|_| project.cukiln(compile).ok().ran("ptxas")), [1, 0]);
}

#[test]
fn native_means_the_gpus_that_are_here_now() {
    let mut project = project("native");
    project.write(
        "BUILD",
        "load('@rules_cuda//cuda:defs.bzl', 'cuda_ptx')\ncuda_ptx(name = 'p', srcs = ['k.cu', 'value.h'])",
    );
    project.use_own_copy_of_toolkit();
    let query = "../toolkit/bin/__nvcc_device_query";
    fs_err::remove_file(project.root.join(query)).unwrap();
    project.write_script(query, "cat ../gpu");
    project.cukiln("build p --archs=native").fails(1, &["needs a GPU", "--archs"]);
    for gpu in ["80", "90"] {
        project.write("../gpu", gpu);
        project.cukiln("nvcc -ptx k.cu -arch=native").ok();
        project.cukiln("build p --archs=native").ok();
        for output in ["k.ptx", "cukiln-bin/p.ptx"] {
            assert!(String::from_utf8(project.read(output)).unwrap().contains(&format!(".target sm_{gpu}\n")));
        }
    }
}
