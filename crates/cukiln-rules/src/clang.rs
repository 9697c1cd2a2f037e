//! The command line for clang as the CUDA compiler.

use std::path::Path;

use anyhow::Result;
use cukiln_nvcc::strings;
use cukiln_toolkit::{ArchList, CodeKind, Component};
use indexmap::IndexSet;

use crate::Problem;
use crate::compile_flags::{Context, Flags};
use crate::graph::Language;

impl Flags<'_> {
    pub(crate) fn clang_args(&self, context: &Context, archs: &ArchList, is_relocatable: bool) -> Result<Vec<String>> {
        if archs.has_lto() {
            return Err(Problem::new("clang cannot make NVIDIA's LTO code")
                .hint("use `sm_` architectures, or nvcc")
                .into());
        }
        let toolkit = self.tools.toolkit()?;
        // clang's own CUDA header includes one of cuRAND's.
        Component::named("curand").map(|curand| self.tools.toolkits.component(curand)).transpose()?;
        self.tools.clang()?;
        let text = |path: &Path| path.display().to_string();
        let mut args = strings([
            "-x",
            "cuda",
            "--no-offload-new-driver",
            "-Wno-unknown-cuda-version",
            "--no-cuda-include-ptx=all",
        ]);
        args.push(format!("--cuda-path={}", text(toolkit.include_dirs[0].parent().unwrap_or(&toolkit.root))));
        args.push(format!("-B{}", text(&toolkit.root.join("bin"))));
        let archs = if archs.is_empty() {
            self.tools.archs(&self.tools.nvcc()?.default_arch()?.replace("sm_", "compute_"))?
        } else {
            archs.clone()
        };
        args.extend(archs.codes().map(|code| format!("--cuda-gpu-arch=sm_{}", code.arch)).collect::<IndexSet<_>>());
        args.extend(
            archs
                .codes()
                .filter(|code| code.kind == CodeKind::Ptx)
                .map(|code| format!("--cuda-include-ptx=sm_{}", code.arch)),
        );
        args.extend(is_relocatable.then(|| "-fgpu-rdc".to_owned()));
        args.extend(self.host_args(context, Language::Cxx)?);
        args.extend(
            context.cuda_defines.iter().chain(&self.rule.options("local_defines")?).map(|define| format!("-D{define}")),
        );
        args.extend(
            [self.rule.cuda_flag("copts")?, self.rule.cuda_flag("host_copts")?, self.rule.options("copts")?].concat(),
        );
        args.extend(self.rule.options("ptxasopts")?.into_iter().flat_map(|flag| ["-Xcuda-ptxas".to_owned(), flag]));
        Ok(args)
    }
}
