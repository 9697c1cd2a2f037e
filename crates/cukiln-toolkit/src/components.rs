//! The one table of a toolkit's components and libraries, and the names that `@cuda` gives them.

/// A part of a toolkit that is downloaded on its own.
#[derive(Debug, PartialEq)]
pub struct Component {
    pub name: &'static str,
    pub wheel: &'static str,
    /// Whether nvcc needs it to compile anything.
    pub essential: bool,
    /// A header by which it is recognised, if it has headers.
    pub header: Option<&'static str>,
    /// What its headers include, or its libraries load.
    pub needs: &'static [&'static str],
}

const fn essential(name: &'static str, wheel: &'static str) -> Component {
    Component { name, wheel, essential: true, header: None, needs: &[] }
}

const fn optional(name: &'static str, wheel: &'static str, header: &'static str, needs: &'static [&str]) -> Component {
    Component { name, wheel, essential: false, header: Some(header), needs }
}

pub const COMPONENTS: &[Component] = &[
    essential("nvcc", "nvidia-cuda-nvcc"),
    essential("nvvm", "nvidia-nvvm"),
    essential("crt", "nvidia-cuda-crt"),
    essential("cudart", "nvidia-cuda-runtime"),
    essential("cccl", "nvidia-cuda-cccl"),
    essential("culibos", "nvidia-cuda-culibos"),
    essential("profiler", "nvidia-cuda-profiler-api"),
    optional("cublas", "nvidia-cublas", "cublas_v2.h", &[]),
    optional("cufft", "nvidia-cufft", "cufft.h", &["nvjitlink"]),
    optional("cufile", "nvidia-cufile", "cufile.h", &[]),
    optional("cupti", "nvidia-cuda-cupti", "cupti.h", &[]),
    optional("curand", "nvidia-curand", "curand.h", &[]),
    optional("cusolver", "nvidia-cusolver", "cusolverDn.h", &["cublas", "cusparse", "nvjitlink"]),
    optional("cusparse", "nvidia-cusparse", "cusparse.h", &["nvjitlink"]),
    optional("npp", "nvidia-npp", "npp.h", &[]),
    optional("nvjitlink", "nvidia-nvjitlink", "nvJitLink.h", &[]),
    optional("nvjpeg", "nvidia-nvjpeg", "nvjpeg.h", &[]),
    optional("nvml", "nvidia-nvml-dev", "nvml.h", &[]),
    optional("nvptxcompiler", "nvidia-nvptxcompiler", "nvPTXCompiler.h", &[]),
    optional("nvrtc", "nvidia-cuda-nvrtc", "nvrtc.h", &[]),
    optional("nvtx", "nvidia-nvtx", "nvtx3/nvToolsExt.h", &[]),
];

impl Component {
    pub fn named(name: &str) -> Option<&'static Self> {
        COMPONENTS.iter().find(|component| component.name == name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Linkage {
    Shared,
    Static,
    /// The driver supplies the real library: a program links a stub, and must never load it.
    Stub,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Library<'s> {
    /// `cublas` for `libcublas.so`.
    pub stem: &'s str,
    pub linkage: Linkage,
}

/// What depending on a toolkit target brings.
#[derive(Clone, Debug, PartialEq)]
pub struct ToolkitTarget {
    pub name: &'static str,
    pub component: &'static str,
    pub libraries: Vec<&'static str>,
}

/// Target, component, then its libraries in link order.
const CUDA_TARGETS: &str = "
    cuda_headers cudart
    no_cuda_runtime cudart
    cuda_runtime cudart cudart
    cuda_runtime_static cudart cudart_static
    cuda cudart cuda
    cudadevrt_a cudart cudadevrt
    cudadevrt_lib cudart cudadevrt
    culibos_a culibos culibos
    crt crt
    libcudacxx cccl
    cub cccl
    thrust cccl
    cublas cublas cublas cublasLt
    cufft cufft cufft cufftw
    cufft_static cufft cufft_static culibos
    cufile cufile cufile
    cupti cupti cupti
    nvperf_host cupti nvperf_host
    nvperf_target cupti nvperf_target
    curand curand curand
    cusolver cusolver cusolver
    cusparse cusparse cusparse
    npp npp nppial nppicc nppidei nppif nppig nppim nppist nppisu nppitc npps nppc
    nppi npp nppial nppicc nppidei nppif nppig nppim nppist nppisu nppitc nppc
    nppc npp nppc
    nppial npp nppial nppc
    nppicc npp nppicc nppc
    nppidei npp nppidei nppc
    nppif npp nppif nppc
    nppig npp nppig nppc
    nppim npp nppim nppc
    nppist npp nppist nppc
    nppisu npp nppisu nppc
    nppitc npp nppitc nppc
    npps npp npps nppc
    nvjitlink nvjitlink nvJitLink
    nvjitlink_static nvjitlink nvJitLink
    nvjpeg nvjpeg nvjpeg
    nvjpeg_static nvjpeg nvjpeg_static culibos
    nvml nvml nvidia-ml
    nvptxcompiler nvptxcompiler nvptxcompiler_static
    nvrtc nvrtc nvrtc
    nvtx nvtx
    nvtx3 nvtx";

impl<'s> Library<'s> {
    pub fn named(stem: &'s str) -> Self {
        let linkage = match stem {
            "cuda" | "nvidia-ml" => Linkage::Stub,
            "cudadevrt" | "culibos" => Linkage::Static,
            _ if stem.contains("_static") => Linkage::Static,
            _ => Linkage::Shared,
        };
        Self { stem, linkage }
    }
}

/// The library targets of `@cuda`.
pub fn cuda_targets() -> impl Iterator<Item = ToolkitTarget> {
    CUDA_TARGETS.lines().map(str::split_whitespace).filter_map(|mut row| {
        Some(ToolkitTarget { name: row.next()?, component: row.next()?, libraries: row.collect() })
    })
}
