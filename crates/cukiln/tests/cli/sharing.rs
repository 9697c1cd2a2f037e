//! One run of cicc serves several architectures, where that gives nvcc's bytes.

use crate::promise::{gencodes, kernel_project};
use crate::support::{Project, Run};

/// It keeps about 28 values alive, some of which cicc can compute again to save registers.
const KERNEL: &str = "__global__ void __launch_bounds__(BOUNDS) k(int* p, const volatile int* q, int n) {\n\
    int a[21], s = 0, x = blockIdx.x, y = blockIdx.y, z = blockIdx.z, t = threadIdx.x, u = threadIdx.y, v = blockDim.x;\n\
    for (int& it : a) it = *q++;\n\
    _Pragma(\"unroll 1\") for (int k = 0; k < n; ++k) { for (int it : a) s = s * it + k; __syncthreads(); }\n\
    if (s) { p[x] = y; p[z] = t; p[u] = v; }\n\
    __syncthreads(); p[x + y + z] = s + t + u + v; }\n";

const GIVE_UP: &str = "#include <cstdio>\n\
    [[noreturn]] inline __device__ void give_up(int line, const int arch) { printf(\"%d %s %d\", line, \"on\", arch); __trap(); }\n\
    __global__ void __launch_bounds__(256, 1) unsupported() {\n#ifdef __CUDA_ARCH__\ngive_up(LINE, __CUDA_ARCH__);\n#endif\n}\n";

/// With one job, since an architecture that has a core to itself does not wait for another.
fn compile(project: &Project, archs: &[&str], source: &str) -> Run {
    project.write("k.cu", source);
    let archs = gencodes(archs);
    let args: Vec<_> = archs.iter().map(String::as_str).chain(["-t1", "-std=c++14", "-c", "k.cu"]).collect();
    project.assert_same_as_nvcc(&args, &["k.o"]).ok()
}

#[test]
fn architectures_share_work_and_keep_the_promise() {
    let project = kernel_project("sharing");
    let archs = gencodes(&["75", "80", "86", "87", "89", "90", "100", "120"]);
    let args: Vec<_> = archs.iter().map(String::as_str).chain(["-O2", "-c", "k.cu"]).collect();
    let run = project.assert_same_as_nvcc(&args, &["k.o"]).ok();
    assert_eq!((run.ran("preprocess"), run.ran("cicc"), run.ran("ptxas")), (1, 4, 8));
}

#[test]
fn launch_bounds_allow_sharing_where_occupancy_cannot_matter() {
    let project = Project::new("sharing-bounds");
    for (bounds, shared) in [("64, 1", [false, true]), ("256", [true, false])] {
        let run = compile(&project, &["80", "86", "120a", "121a"], &KERNEL.replace("BOUNDS", bounds));
        let leaders = ["80", "120a"].map(|arch| run.noted(&format!("shares cicc with compute_{arch}")));
        assert_eq!((leaders, run.ran("cicc")), (shared, 3), "{run:#?}");
    }
}

#[test]
fn code_that_only_prints_its_architecture_is_shared() {
    let project = Project::new("sharing-printed");
    assert_eq!(compile(&project, &["80", "86", "120", "121"], &GIVE_UP.replace("LINE", "7")).ran("cicc"), 2);
    // For 86, cicc loads the two equal numbers once.
    let run = compile(&project, &["80", "86"], &GIVE_UP.replace("LINE", "859 + 1"));
    assert!(run.noted("merged the `__CUDA_ARCH__`"), "{run:#?}");
}

#[test]
fn heavy_kernels_are_shared_beside_a_light_one_that_differs_unless_they_reach_other_code() {
    let mut project = Project::new("sharing-heavy");
    project.use_own_copy_of_toolkit();
    let by_arch = "inline __device__ int by_arch() {\n#if __CUDA_ARCH__ >= 890\nreturn 2;\n#endif\nreturn 1; }\n";
    project.write("../toolkit/include/cuda_by_arch.h", by_arch);
    let comment = format!("\"// {}\\n\"\n", "-".repeat(1000)).repeat(1100);
    let source = format!(
        "#include <cuda_by_arch.h>\n{}template <int N> __device__ int get() {{ return by_arch(); }}\n\
        template <> __device__ int get<0>() {{ return 0; }}\n\
        __global__ void heavy(int* p) {{ *p = get<WHICH>(); asm volatile({comment}); }}\n",
        KERNEL.replace("BOUNDS", "64, 1")
    );
    for (which, runs) in [("0", 1), ("1", 2)] {
        let run = compile(&project, &["80", "86", "89"], &source.replace("WHICH", which));
        assert_eq!(run.ran("cicc"), runs, "{run:#?}");
    }
}

#[test]
fn a_run_that_makes_lto_code_leads_no_other() {
    let archs = ["-gencode=arch=compute_89,code=sm_89", "-gencode=arch=compute_80,code=lto_80"];
    let args = [&archs[..], &["-t1", "-dc", "k.cu"]].concat();
    assert!(!kernel_project("sharing-lto").assert_same_as_nvcc(&args, &["k.o"]).ok().noted("shares cicc"));
}
