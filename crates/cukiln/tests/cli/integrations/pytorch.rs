//! PyTorch itself is gigabytes, so only the GPU test uses it.

use crate::support::Project;

/// What PyTorch gives nvcc, with the long spellings of `-MD -MF` that some of its versions use.
const FLAGS: &str = "--generate-dependencies-with-compile --dependency-output k.cuda.o.d -DTORCH_EXTENSION_NAME=k \
    -DTORCH_API_INCLUDE_EXTENSION_H -isystem torch -D__CUDA_NO_HALF_OPERATORS__ -D__CUDA_NO_HALF_CONVERSIONS__ \
    -D__CUDA_NO_BFLOAT16_CONVERSIONS__ -D__CUDA_NO_HALF2_OPERATORS__ --expt-relaxed-constexpr \
    -gencode=arch=compute_90,code=compute_90 -gencode=arch=compute_90,code=sm_90 --compiler-options -fPIC -std=c++17 \
    -c k.cu -o k.cuda.o";

#[test]
fn pytorchs_command_line_is_split_and_cached() {
    let files = [
        ("k.cu", "#include <value.h>\n__global__ void k(int* p) { *p = VALUE; }\n"),
        ("torch/value.h", "#define VALUE 1\n"),
    ];
    let (project, args) = (Project::with_files("pytorch-flags", &files), FLAGS.split_whitespace().collect::<Vec<_>>());
    assert!(!project.assert_same_as_nvcc(&args, &["k.cuda.o", "k.cuda.o.d"]).noted("not sliced"));
    assert_eq!(project.cukiln(&format!("nvcc {FLAGS} --frandom-seed=1")).ok().steps(), [""; 0]);
}

#[test]
#[ignore = "needs a GPU, and `python3` with PyTorch"]
fn a_pytorch_extension_gives_right_answers() {
    let script = "import torch, torch.utils.cpp_extension as extension\n\
        extension.load('example', ['scale.cu'], is_python_module=False, build_directory='.')\n\
        print(torch.ops.example.scale(torch.arange(3.0, device='cuda'), 2).tolist())";
    let mut project = Project::copy_of("gpu-pytorch", "examples/pytorch", "");
    project.env.insert("PYTORCH_NVCC", format!("{} nvcc", crate::support::CUKILN).into());
    let run = project.run("python3", &["-c", script]).ok();
    assert_eq!((run.stdout.trim(), run.ran("cudafe++")), ("[0.0, 2.0, 4.0]", 1));
}
