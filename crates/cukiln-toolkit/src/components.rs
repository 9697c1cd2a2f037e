//! The one table of a toolkit's components, and of how their libraries are linked.

/// A part of a toolkit that is downloaded on its own.
#[derive(Debug, PartialEq)]
pub struct Component {
    pub name: &'static str,
    pub(crate) wheel: &'static str,
    /// Its keys in NVIDIA's redistributable manifests, which have changed over time.
    pub(crate) manifest_keys: &'static [&'static str],
    pub(crate) kind: Kind,
    /// What its headers include, or its libraries load.
    pub(crate) needs: &'static [&'static str],
}

#[derive(Debug, PartialEq)]
pub(crate) enum Kind {
    /// Always installed. Before CUDA 13, some of these came inside others.
    Essential,
    /// Installed when a target needs it, and recognised by a header.
    Optional { header: &'static str },
    /// Has versions of its own, and so a directory of its own.
    AddOn { header: &'static str, default_version: &'static str },
}

type Names = &'static [&'static str];

const fn essential(name: &'static str, wheel: &'static str, manifest_keys: Names) -> Component {
    Component { name, wheel, manifest_keys, kind: Kind::Essential, needs: &[] }
}

const fn optional(
    name: &'static str,
    wheel: &'static str,
    manifest_keys: Names,
    header: &'static str,
    needs: Names,
) -> Component {
    Component { name, wheel, manifest_keys, kind: Kind::Optional { header }, needs }
}

const fn add_on(
    name: &'static str,
    wheel: &'static str,
    header: &'static str,
    default_version: &'static str,
    needs: Names,
) -> Component {
    Component { name, wheel, manifest_keys: &[], kind: Kind::AddOn { header, default_version }, needs }
}

pub const COMPONENTS: &[Component] = &[
    essential("nvcc", "nvidia-cuda-nvcc", &["cuda_nvcc"]),
    essential("nvvm", "nvidia-nvvm", &["libnvvm"]),
    essential("crt", "nvidia-cuda-crt", &["cuda_crt"]),
    essential("cudart", "nvidia-cuda-runtime", &["cuda_cudart"]),
    essential("cccl", "nvidia-cuda-cccl", &["cuda_cccl", "cccl"]),
    essential("culibos", "nvidia-cuda-culibos", &["cuda_culibos"]),
    essential("profiler", "nvidia-cuda-profiler-api", &["cuda_profiler_api"]),
    optional("cublas", "nvidia-cublas", &["libcublas"], "cublas_v2.h", &[]),
    optional("cufft", "nvidia-cufft", &["libcufft"], "cufft.h", &["nvjitlink"]),
    optional("cufile", "nvidia-cufile", &["libcufile"], "cufile.h", &[]),
    optional("cupti", "nvidia-cuda-cupti", &["cuda_cupti"], "cupti.h", &[]),
    optional("curand", "nvidia-curand", &["libcurand"], "curand.h", &[]),
    optional("cusolver", "nvidia-cusolver", &["libcusolver"], "cusolverDn.h", &["cublas", "cusparse", "nvjitlink"]),
    optional("cusparse", "nvidia-cusparse", &["libcusparse"], "cusparse.h", &["nvjitlink"]),
    optional("npp", "nvidia-npp", &["libnpp"], "npp.h", &[]),
    optional("nvjitlink", "nvidia-nvjitlink", &["libnvjitlink"], "nvJitLink.h", &[]),
    optional("nvjpeg", "nvidia-nvjpeg", &["libnvjpeg"], "nvjpeg.h", &[]),
    optional("nvml", "nvidia-nvml-dev", &["cuda_nvml_dev"], "nvml.h", &[]),
    optional("nvptxcompiler", "nvidia-nvptxcompiler", &["libnvptxcompiler", "cuda_nvcc"], "nvPTXCompiler.h", &[]),
    optional("nvrtc", "nvidia-cuda-nvrtc", &["cuda_nvrtc"], "nvrtc.h", &[]),
    optional("nvtx", "nvidia-nvtx", &["cuda_nvtx"], "nvtx3/nvToolsExt.h", &[]),
    add_on("cudnn", "nvidia-cudnn", "cudnn.h", "9.14.0.64", &["cublas", "nvrtc"]),
    add_on("nccl", "nvidia-nccl", "nccl.h", "2.28.9", &[]),
    add_on("nvshmem", "nvidia-nvshmem", "nvshmem.h", "3.4.5", &[]),
];

impl Component {
    pub fn named(name: &str) -> Option<&'static Self> {
        COMPONENTS.iter().find(|component| component.name == name)
    }

    pub fn is_essential(&self) -> bool {
        self.kind == Kind::Essential
    }

    /// The header that shows that it is there.
    pub fn marker(&self) -> &'static str {
        match self.kind {
            Kind::Essential => "cuda_runtime_api.h",
            Kind::Optional { header } | Kind::AddOn { header, .. } => header,
        }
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

impl<'s> Library<'s> {
    pub fn named(stem: &'s str) -> Self {
        let linkage = match stem {
            "cuda" | "nvidia-ml" => Linkage::Stub,
            "cudadevrt" | "culibos" | "nvshmem_device" => Linkage::Static,
            _ if stem.contains("_static") => Linkage::Static,
            _ => Linkage::Shared,
        };
        Self { stem, linkage }
    }
}
