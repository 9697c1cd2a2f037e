//! The toolkit and the host compiler. Each is looked for only when a target needs it.

use std::path::Path;
use std::sync::OnceLock;

use anyhow::Result;
use cukiln_engine::Engine;
use cukiln_nvcc::{HostCompiler, Nvcc, WorkingDirectory, strings};
use cukiln_toolkit::{ArchList, Installer, Toolkit, choose_host_compilers, find_or_install};
use cukiln_workspace::{Label, PackageId, Workspace};

use crate::Problem;

pub struct Tools<'e> {
    pub(crate) engine: &'e Engine,
    pub(crate) installer: Installer,
    release: Option<String>,
    requested_compiler: Option<String>,
    allows_any_compiler: bool,
    toolkit: OnceLock<Toolkit>,
    plain_host: OnceLock<Host>,
    cuda_host: OnceLock<Host>,
    supported_archs: OnceLock<Vec<u32>>,
}

pub(crate) struct Host {
    pub c: HostCompiler,
    pub cxx: HostCompiler,
}

pub(crate) fn cuda_flag(workspace: &Workspace, name: &str) -> Result<Vec<String>> {
    workspace
        .flag(&Label { package: PackageId { repository: "rules_cuda".into(), path: "cuda".into() }, name: name.into() })
}

impl<'e> Tools<'e> {
    pub fn new(engine: &'e Engine, installer: Installer, workspace: &Workspace) -> Result<Self> {
        let configuration = &workspace.configuration;
        let (toolkit, plain_host, cuda_host, supported_archs) = Default::default();
        Ok(Self {
            engine,
            installer,
            release: cuda_flag(workspace, "version")?.pop().filter(|release| !release.is_empty()),
            requested_compiler: configuration.variable("CC"),
            allows_any_compiler: configuration.features.iter().any(|it| it == "nvcc_allow_unsupported_compiler"),
            toolkit,
            plain_host,
            cuda_host,
            supported_archs,
        })
    }

    pub fn toolkit(&self) -> Result<&Toolkit> {
        cukiln_nvcc::get_or_try(&self.toolkit, || find_or_install(self.release.as_deref(), &self.installer))
    }

    /// The compilers for C and C++ sources, and for links.
    pub(crate) fn host(&self) -> Result<&Host> {
        cukiln_nvcc::get_or_try(&self.plain_host, || self.choose_host(None))
    }

    fn choose_host(&self, toolkit: Option<&Toolkit>) -> Result<Host> {
        let probe = |program: &Path| HostCompiler::probe(self.engine, program, &[]);
        let identify = |program: &Path| probe(program).map(|compiler| (compiler.is_clang, compiler.major_version));
        let chosen = choose_host_compilers(self.requested_compiler.as_deref(), toolkit, identify)?;
        Ok(Host { c: probe(&chosen.c)?, cxx: probe(&chosen.cxx)? })
    }

    pub(crate) fn nvcc(&self) -> Result<Nvcc<'e>> {
        let toolkit = self.toolkit()?;
        let limits = Some(toolkit).filter(|_| !self.allows_any_compiler);
        let host = cukiln_nvcc::get_or_try(&self.cuda_host, || self.choose_host(limits))?;
        let mut host_args = strings(["-ccbin", &host.cxx.program.to_string_lossy()]);
        host_args.extend(self.allows_any_compiler.then(|| "--allow-unsupported-compiler".to_owned()));
        Ok(Nvcc { engine: self.engine, program: toolkit.nvcc.clone(), host_args, directory: WorkingDirectory::Hidden })
    }

    pub(crate) fn archs(&self, text: &str) -> Result<ArchList> {
        if text.trim().is_empty() {
            return Ok(ArchList::default());
        }
        let supported = cukiln_nvcc::get_or_try(&self.supported_archs, || self.nvcc()?.supported_archs())?;
        let toolkit = self.toolkit()?;
        ArchList::parse(text, supported, || toolkit.local_gpus()).map_err(Problem::into)
    }
}
